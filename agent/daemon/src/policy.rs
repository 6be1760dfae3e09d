//! The plugins that are in force. A reload replaces all of them or none, and an operation keeps the set it began with.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use hostler_policy::{LoadError, PluginSet, Runtime};

use crate::lock;
use crate::settings::Settings;

pub struct Plugins {
    runtime: Runtime,
    current: Mutex<Arc<PluginSet>>,
}

impl Plugins {
    /// Blocks, for as long as compiling takes.
    pub fn load(settings: &Settings, cache: Option<PathBuf>) -> Result<Self, LoadError> {
        let runtime = Runtime::new(cache)?;
        let current = Mutex::new(Arc::new(runtime.load(&settings.plugins, &settings.bundled)?));
        Ok(Self { runtime, current })
    }

    pub fn current(&self) -> Arc<PluginSet> {
        lock(&self.current).clone()
    }

    /// Blocks, for as long as compiling takes.
    pub fn reload(&self, settings: &Settings) -> Result<(), LoadError> {
        let set = self.runtime.load(&settings.plugins, &settings.bundled)?;
        *lock(&self.current) = Arc::new(set);
        Ok(())
    }
}
