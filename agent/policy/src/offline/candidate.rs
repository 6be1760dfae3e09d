//! One plugin, or one file of rules, that is being tried apart from any set.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostler_core::facts::Facts;
use hostler_core::policy::{self, Answer, Hook, Vote};
use hostler_core::problem::Invalid;
use serde::Serialize;

use crate::config::{Mode, PluginConfig};
use crate::plugin::{Kind, Plugin};
use crate::program::Program;
use crate::runtime::{BUNDLED, LARGEST_PLUGIN, LoadError, Runtime};
use crate::{files, rules};

pub struct Candidate {
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    /// It has no settings yet. `name` is what it would most likely be called in the agent's.
    Component { name: String, program: Arc<Program> },
    /// At least one.
    Rules(Vec<Arc<Plugin>>),
}

/// A plugin that has accepted its settings, or the rules of a file.
pub struct Configured(pub(super) Vec<Arc<Plugin>>);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    /// Of the component. For a file of rules that is the one which runs them.
    pub sha256: String,
    /// The version of `hostler:policy` that it was built against.
    pub version: String,
    pub hooks: Vec<Hook>,
    pub validates_settings: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleDescription>,
}

#[derive(Debug, Serialize)]
pub struct RuleDescription {
    pub name: String,
    pub hook: Hook,
    pub sha256: String,
    pub overridable: bool,
}

impl Candidate {
    /// Compiles the file at `path`. A TOML, YAML or JSON file holds rules, and `bundled:NAME` is a bundled policy.
    pub fn open(runtime: &Runtime, path: &Path) -> Result<Self, LoadError> {
        let contents = match rules::syntax_of(path) {
            Some(_) => open_rules(runtime, path)?,
            None => open_component(runtime, path).map_err(|why| unloadable(path, &why))?,
        };
        Ok(Self {
            path: path.to_owned(),
            contents,
        })
    }

    pub fn describe(&self) -> Description {
        let (program, rules) = match &self.contents {
            Contents::Component { program, .. } => (program, &[][..]),
            Contents::Rules(rules) => (&rules[0].program, &rules[..]),
        };
        let describe = |rule: &Arc<Plugin>| RuleDescription {
            name: rule.config.name.clone(),
            hook: rule.hooks[0],
            sha256: rule.sha256.clone(),
            overridable: rule.is_overridable(),
        };
        Description {
            sha256: program.sha256.clone(),
            version: program.version.clone(),
            hooks: self.hooks(),
            validates_settings: program.validates_settings(),
            rules: rules.iter().map(describe).collect(),
        }
    }

    fn hooks(&self) -> Vec<Hook> {
        match &self.contents {
            Contents::Component { program, .. } => program.hooks(),
            Contents::Rules(rules) => {
                let is_used = |hook: &Hook| rules.iter().any(|rule| rule.hooks.contains(hook));
                Hook::ALL.iter().copied().filter(is_used).collect()
            }
        }
    }

    /// `given`, if the candidate has that hook, or else its only one.
    pub fn hook(&self, given: Option<Hook>) -> Result<Hook, Invalid> {
        let hooks = self.hooks();
        let names = hooks.iter().map(|hook| hook.as_str()).collect::<Vec<_>>().join(", ");
        let kind = match self.contents {
            Contents::Component { .. } => "plugin",
            Contents::Rules(_) => "file of rules",
        };
        match (given, &hooks[..]) {
            (None, [only]) => Ok(*only),
            (None, _) => Err(Invalid::new(format!("say which hook to ask: {names}"))),
            (Some(hook), _) if hooks.contains(&hook) => Ok(hook),
            (Some(hook), _) => Err(Invalid::new(format!("the {kind} has no hook {hook}, only {names}"))),
        }
    }

    /// Applies a `[[plugins]]` table. Its path is ignored, and an empty name stands for the file's.
    pub fn configure(&self, mut config: PluginConfig) -> Result<Configured, LoadError> {
        match &self.contents {
            Contents::Component { name, program } => {
                if config.name.is_empty() {
                    config.name.clone_from(name);
                }
                let is_bundled = BUNDLED.iter().any(|(bundled, _)| *bundled == config.name);
                let kind = if is_bundled { Kind::Bundled } else { Kind::Plugin };
                let plugin = Plugin::new(config, kind, program.clone()).map_err(|why| unloadable(&self.path, &why))?;
                Ok(Configured(vec![plugin.into()]))
            }
            Contents::Rules(rules) if config == PluginConfig::default() => Ok(Configured(rules.clone())),
            Contents::Rules(_) => Err(LoadError::new(format!(
                "{} holds rules, which take no settings, and have their names, hooks and scopes in the file",
                self.path.display()
            ))),
        }
    }
}

/// A rule is tried as it would be enforced, whatever its mode.
fn open_rules(runtime: &Runtime, path: &Path) -> Result<Contents, LoadError> {
    let mut rules = rules::of_file(path);
    rules.iter_mut().flatten().for_each(|rule| rule.mode = Mode::Enforce);
    if rules.is_empty() {
        return Err(LoadError::new(format!("{} has no rule to try", path.display())));
    }
    let rules = runtime.rules(rules)?;
    Ok(Contents::Rules(rules.into_iter().map(Arc::new).collect()))
}

fn open_component(runtime: &Runtime, path: &Path) -> Result<Contents, String> {
    let (name, program) = match path.to_str().and_then(|path| path.strip_prefix("bundled:")) {
        Some(name) => {
            let Some((_, bytes)) = BUNDLED.iter().find(|(bundled, _)| *bundled == name) else {
                let names = BUNDLED.map(|(name, _)| name).join(", ");
                return Err(format!("the bundled policies are {names}"));
            };
            (name.to_owned(), runtime.program(bytes)?)
        }
        None => {
            // Cargo names the file of `backup-gate` with an underscore.
            let name = path.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-");
            (name, runtime.program(&files::read(path, LARGEST_PLUGIN)?)?)
        }
    };
    let program = program.into();
    Ok(Contents::Component { name, program })
}

impl Configured {
    /// Of several rules, the vote that would win, with the warnings of them all.
    pub fn vote(&self, hook: Hook, snapshot: &Facts) -> Vote {
        let asked = self.0.iter().filter(|plugin| plugin.is_asked(hook, snapshot));
        let votes: Vec<Vote> = asked.map(|plugin| plugin.vote(hook, snapshot)).collect();
        let decisive = policy::winner(hook, &votes).filter(|vote| !vote.answer.is_neutral());
        let notable = votes.iter().find(|vote| vote.failed || vote.only_warns());
        let Some(winner) = decisive.or(notable).or(votes.first()) else {
            let reason = "no rule covers this workspace".to_owned();
            return Vote::new(String::new(), String::new(), Answer::neutral(hook), reason);
        };
        Vote {
            warnings: votes.iter().flat_map(|vote| vote.warnings.clone()).collect(),
            ..winner.clone()
        }
    }
}

fn unloadable(path: &Path, why: &str) -> LoadError {
    LoadError::new(format!("{} would not load: {why}", path.display()))
}
