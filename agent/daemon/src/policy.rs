//! The plugins that are in force. A reload replaces all of them or none, and an operation keeps the set it began with.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use hostler_policy::{LoadError, PluginSet, Runtime};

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

    /// Blocks, for as long as compiling takes.
    pub fn reload(&self, settings: &Settings) -> Result<(), LoadError> {
        let set = load_set(&self.runtime, settings)?;
        *lock(&self.current) = set;
        Ok(())
    }
}

fn load_set(runtime: &Runtime, settings: &Settings) -> Result<Arc<PluginSet>, LoadError> {
    let set = runtime.load(&settings.plugins, &settings.bundled);
    // Compiling can take more than all the rest of the agent.
    memory::give_back();
    set.map(Arc::new)
}
