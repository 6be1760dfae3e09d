//! Turns settings into a [`PluginSet`]: all of the plugins, or none and every reason why.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use hostler_core::text::printable;
use hostler_core::units::Size;
use sha2::{Digest, Sha256};

use crate::cache::Cache;
use crate::config::{BundledSettings, PluginConfig};
use crate::files;
use crate::plugin::{Kind, Plugin};
use crate::program::Program;
use crate::rules::{self, MOST_RULES, Rule, RuleEntry};
use crate::sandbox::Sandbox;
use crate::set::PluginSet;

/// A Python plugin, which carries its interpreter, is under a third of this.
pub(crate) const LARGEST_PLUGIN: Size = Size::mib(64);

/// The bundled policies, by name.
pub(crate) const BUNDLED: [(&str, &[u8]); 3] = [
    ("shutdown", include_bytes!("../../../plugins/built/shutdown.wasm")),
    ("iso", include_bytes!("../../../plugins/built/iso.wasm")),
    ("storage", include_bytes!("../../../plugins/built/storage.wasm")),
];

/// Why plugins could not be loaded: one problem for each that is at fault. It prints as one line.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadError {
    pub problems: Vec<String>,
}

impl LoadError {
    pub(crate) fn new(problem: impl fmt::Display) -> Self {
        Self {
            problems: vec![printable(&problem.to_string())],
        }
    }

    /// All the plugins, or else every problem.
    pub(crate) fn unless_all(results: Vec<Result<Plugin, String>>) -> Result<Vec<Plugin>, Self> {
        let failures = results.iter().filter_map(|result| result.as_ref().err());
        let problems: Vec<String> = failures.map(|problem| printable(problem)).collect();
        if !problems.is_empty() {
            return Err(Self { problems });
        }
        Ok(results.into_iter().flatten().collect())
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problems.join("; "))
    }
}

impl std::error::Error for LoadError {}

/// Compiles and loads plugins. Keep one for the life of the process: a reload reuses its code and keeps its counts.
pub struct Runtime {
    sandbox: Sandbox,
    cache: Option<Cache>,
    /// The last set that loaded.
    current: Mutex<Vec<Arc<Plugin>>>,
}

impl Runtime {
    /// Compiled code is kept in `cache_dir`, provided that only this user can write there.
    pub fn new(cache_dir: Option<PathBuf>) -> Result<Self, LoadError> {
        let sandbox =
            Sandbox::new().map_err(|error| LoadError::new(format!("cannot start the plugin host: {error:#}")))?;
        let cache = cache_dir.map(|folder| Cache::new(folder, sandbox.engine()));
        Ok(Self {
            sandbox,
            cache,
            current: Mutex::default(),
        })
    }

    /// Loads `plugins`, `rules` and the bundled policies. Sets that were loaded before are not affected.
    pub fn load(
        &self,
        plugins: &[PluginConfig],
        rules: &[RuleEntry],
        bundled: &BundledSettings,
    ) -> Result<PluginSet, LoadError> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let mut loader = Loader::new(self, &current);
        let mut results: Vec<_> = plugins.iter().map(|config| loader.plugin(config)).collect();
        results.extend(loader.rules(rules::of_entries(rules)));
        results.extend(loader.bundled(bundled));

        let mut loaded = LoadError::unless_all(results)?;
        for plugin in &mut loaded {
            let same = |old: &&Arc<Plugin>| old.config.name == plugin.config.name && old.sha256 == plugin.sha256;
            if let Some(old) = current.iter().find(same) {
                plugin.counts = old.counts.clone();
            }
        }
        *current = loaded.into_iter().map(Arc::new).collect();
        Ok(PluginSet::new(current.clone()))
    }

    /// Loads rules that belong to no set.
    pub(crate) fn rules(&self, rules: Vec<Result<Rule, String>>) -> Result<Vec<Plugin>, LoadError> {
        LoadError::unless_all(Loader::new(self, &[]).rules(rules))
    }

    /// Compiles `bytes`, or finds them in the cache, and checks that they are a plugin.
    pub(crate) fn program(&self, bytes: &[u8]) -> Result<Program, String> {
        match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
                return Err("it is a core WebAssembly module, not a component; \
                            link it with wasm-component-ld, as a project from `hostler policy new` does"
                    .to_owned());
            }
            [0, b'a', b's', b'm', ..] => {}
            _ => return Err("it is not a WebAssembly file".to_owned()),
        }
        let sha256 = digest(bytes);
        let component = match self.cache.as_ref().and_then(|cache| cache.get(&sha256)) {
            Some(component) => component,
            None => {
                let component = self
                    .sandbox
                    .compile(bytes)
                    .map_err(|error| format!("it is not a valid component: {error:#}"))?;
                if let Some(cache) = &self.cache {
                    cache.put(&sha256, &component);
                }
                component
            }
        };
        Program::new(&self.sandbox, &component, sha256)
    }
}

/// One load, which compiles each component once and gives each name once.
struct Loader<'a> {
    runtime: &'a Runtime,
    programs: HashMap<String, Arc<Program>>,
    names: HashSet<String>,
}

impl<'a> Loader<'a> {
    fn new(runtime: &'a Runtime, loaded: &[Arc<Plugin>]) -> Self {
        let programs = loaded.iter().map(|plugin| plugin.program.clone());
        Self {
            runtime,
            programs: programs.map(|program| (program.sha256.clone(), program)).collect(),
            names: HashSet::new(),
        }
    }

    fn plugin(&mut self, config: &PluginConfig) -> Result<Plugin, String> {
        let blame = |why: String| format!("plugin `{}` ({}): {why}", config.name, config.path.display());
        self.take_name(&config.name).map_err(blame)?;
        let bytes = files::read(&config.path, LARGEST_PLUGIN).map_err(blame)?;
        let program = self.program(&bytes, config.sha256.as_deref()).map_err(blame)?;
        Plugin::new(config.clone(), Kind::Plugin, program).map_err(blame)
    }

    /// An agent without rules does not even compile their component.
    fn rules(&mut self, rules: Vec<Result<Rule, String>>) -> Vec<Result<Plugin, String>> {
        if rules.is_empty() {
            return Vec::new();
        }
        if rules.len() > MOST_RULES {
            return vec![Err(format!(
                "there are {} rules, and the limit is {MOST_RULES}",
                rules.len()
            ))];
        }
        let program = match self.program(rules::COMPONENT, None) {
            Ok(program) => program,
            Err(why) => return vec![Err(format!("the plugin that runs rules: {why}"))],
        };
        let mut load = |rule: Rule| {
            self.take_name(&rule.name).map_err(|why| rule.blame(&why))?;
            Plugin::of_rule(&rule, program.clone()).map_err(|why| rule.blame(&why))
        };
        rules.into_iter().map(|rule| load(rule?)).collect()
    }

    fn bundled(&mut self, settings: &BundledSettings) -> Vec<Result<Plugin, String>> {
        let mut results = Vec::new();
        let tables = [&settings.shutdown, &settings.iso, &settings.storage];
        for ((name, bytes), table) in BUNDLED.into_iter().zip(tables) {
            let config = PluginConfig {
                name: name.to_owned(),
                settings: table.clone(),
                ..PluginConfig::default()
            };
            let program = self.program(bytes, None);
            let plugin = program.and_then(|program| Plugin::new(config, Kind::Bundled, program));
            results.push(plugin.map_err(|why| format!("bundled policy `{name}`: {why}")));
        }
        results
    }

    fn program(&mut self, bytes: &[u8], pin: Option<&str>) -> Result<Arc<Program>, String> {
        let sha256 = digest(bytes);
        if let Some(pin) = pin.filter(|pin| !pin.eq_ignore_ascii_case(&sha256)) {
            return Err(format!("its sha256 is {sha256}, and the settings pin {pin}"));
        }
        if let Some(program) = self.programs.get(&sha256) {
            return Ok(program.clone());
        }
        let program = Arc::new(self.runtime.program(bytes)?);
        self.programs.insert(sha256, program.clone());
        Ok(program)
    }

    /// Votes, counts and refusals all name their plugin, so a name must be short, plain and its own.
    fn take_name(&mut self, name: &str) -> Result<(), String> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let why = if name.is_empty() || name.len() > 64 || !name.bytes().all(plain) {
            "a name is 1 to 64 letters, digits, `-`, `_` and `.`"
        } else if BUNDLED.iter().any(|(bundled, _)| *bundled == name) {
            "a bundled policy has that name; choose another"
        } else if !self.names.insert(name.to_owned()) {
            "two plugins or rules have that name"
        } else {
            return Ok(());
        };
        Err(why.to_owned())
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
