//! The plugins in force: which of them cover a snapshot, and what each call counts as.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hostler_core::facts::{Facts, Workspace};
use hostler_core::policy::{Answer, Hook, Policy, Vote};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::config::{Mode, OnError, PluginConfig};
use crate::program::Program;

/// A set never changes. A reload makes another, so an operation keeps the one that it began with.
#[derive(Clone)]
pub struct PluginSet {
    plugins: Vec<Arc<Plugin>>,
}

/// A loaded plugin, and how its calls have gone.
#[derive(Clone, Debug, PartialEq)]
pub struct PluginInfo {
    pub name: String,
    /// `None` for a bundled policy.
    pub path: Option<PathBuf>,
    pub sha256: String,
    pub hooks: Vec<Hook>,
    pub bundled: bool,
    pub monitor: bool,
    pub workspaces: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub calls: u64,
    /// Calls that answered refuse, give up or fail, in monitor mode too.
    pub refusals: u64,
    /// Calls that gave no usable answer.
    pub errors: u64,
}

pub(crate) struct Plugin {
    pub config: PluginConfig,
    pub program: Arc<Program>,
    pub hooks: Vec<Hook>,
    pub settings: Arc<str>,
    pub bundled: bool,
    pub counts: Arc<Counts>,
}

#[derive(Default)]
pub(crate) struct Counts {
    calls: AtomicU64,
    refusals: AtomicU64,
    errors: AtomicU64,
}

impl PluginSet {
    pub(crate) fn new(plugins: Vec<Arc<Plugin>>) -> Self {
        Self { plugins }
    }

    /// Whether any plugin is asked at `hook`. If not, its facts need not be gathered.
    pub fn has_hook(&self, hook: Hook) -> bool {
        self.plugins.iter().any(|plugin| plugin.hooks.contains(&hook))
    }

    /// The user's plugins in the order of the settings, then the bundled ones.
    pub fn plugins(&self) -> Vec<PluginInfo> {
        self.plugins.iter().map(|plugin| plugin.info()).collect()
    }
}

impl fmt::Debug for PluginSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.plugins.iter().map(|plugin| &plugin.config.name))
            .finish()
    }
}

impl Policy for PluginSet {
    fn votes(&self, hook: Hook, snapshot: &Facts, bundled: bool) -> Vec<Vote> {
        (self.plugins.iter())
            .filter(|plugin| plugin.bundled == bundled && plugin.hooks.contains(&hook) && plugin.covers(snapshot))
            .map(|plugin| plugin.vote(hook, snapshot))
            .collect()
    }
}

impl Plugin {
    /// Fails if `config` does not fit the program, or the program rejects its settings.
    pub fn new(config: PluginConfig, program: Arc<Program>) -> Result<Self, String> {
        let hooks = chosen_hooks(config.hooks.as_deref(), &program.hooks())?;
        let settings: Arc<str> = Value::Object(config.settings.clone()).to_string().into();
        program.validate(&settings)?;
        Ok(Self {
            config,
            program,
            hooks,
            settings,
            bundled: false,
            counts: Arc::default(),
        })
    }

    /// Looks at the workspace before and after, so that changing a label cannot slip past a plugin in either direction.
    pub fn covers(&self, snapshot: &Facts) -> bool {
        let PluginConfig {
            workspaces: patterns,
            labels,
            ..
        } = &self.config;
        let in_scope = |workspace: &Workspace| {
            let named = |name: &String| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name));
            let label = |key| workspace.labels.as_ref()?.get(key);
            (patterns.is_empty() || workspace.name.as_ref().is_some_and(named))
                && labels.iter().all(|(key, value)| label(key) == Some(value))
        };
        let planned = snapshot.plan.as_ref().and_then(|plan| plan.workspace.as_ref());
        (patterns.is_empty() && labels.is_empty()) || snapshot.workspace.iter().chain(planned).any(in_scope)
    }

    pub fn vote(&self, hook: Hook, snapshot: &Facts) -> Vote {
        let (outcome, logs) = self.program.decide(hook, snapshot, &self.settings);
        self.counts.calls.fetch_add(1, Relaxed);
        let failed = outcome.is_err();
        let (answer, reason) = match outcome {
            Ok((answer, reason)) => {
                self.counts
                    .refusals
                    .fetch_add((answer.caution(hook) == Some(0)).into(), Relaxed);
                (answer, reason)
            }
            Err(why) => {
                self.counts.errors.fetch_add(1, Relaxed);
                tracing::warn!(plugin = self.config.name, %hook, "a plugin failed: {why}");
                let opted_out = self.config.on_error == OnError::Abstain && hook != Hook::Storage;
                let answer = if opted_out {
                    Answer::Abstain
                } else {
                    Answer::on_failure(hook)
                };
                (
                    answer,
                    format!("the plugin failed: {why}; the host's administrator can fix or remove it"),
                )
            }
        };
        Vote {
            plugin: self.config.name.clone(),
            sha256: self.program.sha256.clone(),
            bundled: self.bundled,
            monitor: self.config.mode == Mode::Monitor,
            failed,
            answer,
            reason,
            logs,
        }
    }

    fn info(&self) -> PluginInfo {
        PluginInfo {
            name: self.config.name.clone(),
            path: (!self.bundled).then(|| self.config.path.clone()),
            sha256: self.program.sha256.clone(),
            hooks: self.hooks.clone(),
            bundled: self.bundled,
            monitor: self.config.mode == Mode::Monitor,
            workspaces: self.config.workspaces.clone(),
            labels: self.config.labels.clone(),
            calls: self.counts.calls.load(Relaxed),
            refusals: self.counts.refusals.load(Relaxed),
            errors: self.counts.errors.load(Relaxed),
        }
    }
}

fn chosen_hooks(listed: Option<&[Hook]>, exported: &[Hook]) -> Result<Vec<Hook>, String> {
    let Some(listed) = listed else {
        return Ok(exported.to_vec());
    };
    if listed.is_empty() {
        return Err("`hooks` is empty, so it would never be asked; leave the key out to use all of them".to_owned());
    }
    if let Some(lacking) = listed.iter().find(|hook| !exported.contains(hook)) {
        let exported: Vec<&str> = exported.iter().map(|hook| hook.as_str()).collect();
        return Err(format!(
            "`hooks` lists {lacking}, but it exports only {}",
            exported.join(", ")
        ));
    }
    Ok(exported.iter().copied().filter(|hook| listed.contains(hook)).collect())
}
