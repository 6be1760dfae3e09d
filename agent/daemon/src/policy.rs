//! The plugins that are in force. A reload replaces all of them or none, and an operation keeps the set it began with.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use hostler_core::operation::Operation;
use hostler_core::request::{Request, Verb};
use hostler_policy::{LoadError, PluginSet, Reach, Runtime};

use crate::access::was_sent_locally;
use crate::memory;
use crate::settings::Settings;
use crate::sync::lock;

pub struct Plugins {
    runtime: Runtime,
    current: Mutex<Arc<PluginSet>>,
}

impl Plugins {
    /// Blocks, for as long as compiling takes.
    pub fn load(settings: &Settings, cache: Option<PathBuf>) -> Result<Self, LoadError> {
        let runtime = Runtime::new(cache)?;
        let current = Mutex::new(load_set(&runtime, settings)?);
        Ok(Self { runtime, current })
    }

    pub fn current(&self) -> Arc<PluginSet> {
        lock(&self.current).clone()
    }

    /// The current set, with what the operation's request overrides.
    pub fn for_operation(&self, operation: &Operation, request: &Request) -> Arc<PluginSet> {
        let Some(overrides) = request.overrides.clone() else {
            return self.current();
        };
        // With these two, an administrator can always take a guest down, or take it out of a broken plugin's scope.
        let is_way_out = was_sent_locally(operation) && matches!(operation.verb, Verb::Stop | Verb::Label);
        let reach = if is_way_out {
            Reach::FailuresToo
        } else {
            Reach::OverridableRules
        };
        Arc::new(self.current().with_overrides(overrides, reach))
    }

    /// Blocks, for as long as compiling takes.
    pub fn reload(&self, settings: &Settings) -> Result<(), LoadError> {
        let set = load_set(&self.runtime, settings)?;
        *lock(&self.current) = set;
        Ok(())
    }
}

fn load_set(runtime: &Runtime, settings: &Settings) -> Result<Arc<PluginSet>, LoadError> {
    let set = runtime.load(&settings.plugins, &settings.rules, &settings.bundled);
    // Compiling can take more than all the rest of the agent.
    memory::give_back();
    set.map(Arc::new)
}
