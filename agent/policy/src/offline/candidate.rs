//! One plugin that is being tried, apart from any set.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostler_core::facts::Facts;
use hostler_core::policy::{Hook, Vote};
use hostler_core::problem::Invalid;
use serde::Serialize;

use crate::config::PluginConfig;
use crate::program::Program;
use crate::runtime::{self, BUNDLED, LoadError, Runtime};
use crate::set::Plugin;

/// A compiled plugin that has no settings yet.
pub struct Candidate {
    path: PathBuf,
    name: String,
    program: Arc<Program>,
}

/// A candidate that has accepted its settings.
pub struct Configured(pub(super) Plugin);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub sha256: String,
    /// The version of `hostler:policy` that it was built against.
    pub version: String,
    pub hooks: Vec<Hook>,
    pub validates_settings: bool,
}

impl Candidate {
    /// Compiles the file at `path`. `bundled:NAME` stands for a bundled policy.
    pub fn open(runtime: &Runtime, path: &Path) -> Result<Self, LoadError> {
        let (name, program) = match path.to_str().and_then(|path| path.strip_prefix("bundled:")) {
            Some(name) => {
                let program = match BUNDLED.iter().find(|(bundled, _)| *bundled == name) {
                    Some((_, bytes)) => runtime.program(bytes),
                    None => Err(format!(
                        "the bundled policies are {}",
                        BUNDLED.map(|(name, _)| name).join(", ")
                    )),
                };
                (name.to_owned(), program)
            }
            None => {
                // Cargo names the file of `backup-gate` with an underscore.
                let name = path.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-");
                (name, runtime::read(path).and_then(|bytes| runtime.program(&bytes)))
            }
        };
        let program = program.map_err(|why| unloadable(path, &why))?.into();
        Ok(Self {
            path: path.to_owned(),
            name,
            program,
        })
    }

    /// What it would most likely be called in the agent's settings.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn describe(&self) -> Description {
        Description {
            sha256: self.program.sha256.clone(),
            version: self.program.version.clone(),
            hooks: self.program.hooks(),
            validates_settings: self.program.validates_settings(),
        }
    }

    /// `given`, if the plugin has that hook, or else its only one.
    pub fn hook(&self, given: Option<Hook>) -> Result<Hook, Invalid> {
        let hooks = self.program.hooks();
        let names = hooks.iter().map(|hook| hook.as_str()).collect::<Vec<_>>().join(", ");
        match (given, &hooks[..]) {
            (None, [only]) => Ok(*only),
            (None, _) => Err(Invalid::new(format!("say which hook to ask: {names}"))),
            (Some(hook), _) if hooks.contains(&hook) => Ok(hook),
            (Some(hook), _) => Err(Invalid::new(format!("the plugin has no hook {hook}, only {names}"))),
        }
    }

    /// Applies a `[[plugins]]` table. Its path is ignored, and an empty name stands for [`Self::name`].
    pub fn configure(&self, mut config: PluginConfig) -> Result<Configured, LoadError> {
        if config.name.is_empty() {
            config.name = self.name.clone();
        }
        Plugin::new(config, self.program.clone())
            .map(Configured)
            .map_err(|why| unloadable(&self.path, &why))
    }
}

impl Configured {
    pub fn vote(&self, hook: Hook, snapshot: &Facts) -> Vote {
        self.0.vote(hook, snapshot)
    }
}

fn unloadable(path: &Path, why: &str) -> LoadError {
    LoadError::new(format!("{} would not load: {why}", path.display()))
}
