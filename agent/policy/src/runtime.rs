//! Turns settings into a [`PluginSet`]: all of the plugins, or none and every reason why.

use std::collections::HashMap;
use std::fmt;
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use hostler_core::text::printable;
use hostler_core::units::Size;
use sha2::{Digest, Sha256};

use crate::cache::Cache;
use crate::config::{BundledSettings, PluginConfig};
use crate::program::Program;
use crate::sandbox::Sandbox;
use crate::set::{Plugin, PluginSet};

/// A Python plugin, which carries its interpreter, is under a third of this.
const MAX_FILE: Size = Size::mib(64);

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

    /// Loads `plugins` and the bundled policies. Sets that were loaded before are not affected.
    pub fn load(&self, plugins: &[PluginConfig], bundled: &BundledSettings) -> Result<PluginSet, LoadError> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let mut programs: HashMap<String, Arc<Program>> = current
            .iter()
            .map(|plugin| (plugin.program.sha256.clone(), plugin.program.clone()))
            .collect();
        let (mut loaded, mut problems) = (Vec::new(), Vec::new());

        for (index, config) in plugins.iter().enumerate() {
            let plugin = check_name(&config.name, &plugins[..index])
                .and_then(|()| read(&config.path))
                .and_then(|bytes| self.plugin(config.clone(), &bytes, &mut programs));
            match plugin {
                Ok(plugin) => loaded.push(plugin),
                Err(why) => problems.push(format!("plugin `{}` ({}): {why}", config.name, config.path.display())),
            }
        }
        for ((name, bytes), settings) in BUNDLED
            .into_iter()
            .zip([&bundled.shutdown, &bundled.iso, &bundled.storage])
        {
            let config = PluginConfig {
                name: name.to_owned(),
                settings: settings.clone(),
                ..PluginConfig::default()
            };
            match self.plugin(config, bytes, &mut programs) {
                Ok(plugin) => loaded.push(Plugin {
                    bundled: true,
                    ..plugin
                }),
                Err(why) => problems.push(format!("bundled policy `{name}`: {why}")),
            }
        }
        if !problems.is_empty() {
            return Err(LoadError {
                problems: problems.iter().map(|problem| printable(problem)).collect(),
            });
        }

        for plugin in &mut loaded {
            let same = |old: &&Arc<Plugin>| {
                old.config.name == plugin.config.name && old.program.sha256 == plugin.program.sha256
            };
            if let Some(old) = current.iter().find(same) {
                plugin.counts = old.counts.clone();
            }
        }
        *current = loaded.into_iter().map(Arc::new).collect();
        Ok(PluginSet::new(current.clone()))
    }

    fn plugin(
        &self,
        config: PluginConfig,
        bytes: &[u8],
        programs: &mut HashMap<String, Arc<Program>>,
    ) -> Result<Plugin, String> {
        let sha256 = digest(bytes);
        if let Some(pin) = config.sha256.as_ref().filter(|pin| !pin.eq_ignore_ascii_case(&sha256)) {
            return Err(format!("its sha256 is {sha256}, and the settings pin {pin}"));
        }
        let program = match programs.get(&sha256) {
            Some(program) => program.clone(),
            None => Arc::new(self.program(bytes)?),
        };
        programs.insert(sha256, program.clone());
        Plugin::new(config, program)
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

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Votes, counts and refusals all name their plugin, so a name must be short, plain and its own.
fn check_name(name: &str, earlier: &[PluginConfig]) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let why = if name.is_empty() || name.len() > 64 || !name.bytes().all(plain) {
        "a name is 1 to 64 letters, digits, `-`, `_` and `.`"
    } else if BUNDLED.iter().any(|(bundled, _)| *bundled == name) {
        "a bundled policy has that name; choose another"
    } else if earlier.iter().any(|other| other.name == name) {
        "two plugins have that name"
    } else {
        return Ok(());
    };
    Err(why.to_owned())
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, String> {
    let unreadable = |error: io::Error| format!("cannot read it: {error}");
    // Opening a pipe would otherwise wait for a writer.
    let nonblocking = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(nonblocking)
        .open(path)
        .map_err(unreadable)?;
    if !file.metadata().map_err(unreadable)?.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE.0 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE.0 {
        return Err(format!("it is larger than {MAX_FILE}"));
    }
    Ok(bytes)
}
