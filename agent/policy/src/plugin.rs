//! One plugin or rule with its settings: what it covers, and what each of its calls counts as.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hostler_core::facts::{Facts, Workspace};
use hostler_core::names::Digest;
use hostler_core::plan::fact_words;
use hostler_core::policy::{Answer, Hook, Vote};
use serde_json::json;
use wildmatch::WildMatch;

use crate::config::{Mode, OnError, PluginConfig};
use crate::program::{Program, Rejection};
use crate::rules::Rule;

/// A loaded plugin or rule, and how its calls have gone.
#[derive(Clone, Debug, PartialEq)]
pub struct PluginInfo {
    pub name: String,
    /// `None` for a bundled policy, and for a rule that the settings hold.
    pub path: Option<PathBuf>,
    pub sha256: String,
    pub hooks: Vec<Hook>,
    pub bundled: bool,
    pub rule: bool,
    pub overridable: bool,
    pub monitor: bool,
    pub workspaces: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub calls: u64,
    /// Calls that answered refuse, give up or fail, in monitor mode too.
    pub refusals: u64,
    /// Calls that gave no usable answer.
    pub errors: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Bundled,
    Plugin,
    Rule { overridable: bool },
}

pub(crate) struct Plugin {
    pub config: PluginConfig,
    pub kind: Kind,
    pub program: Arc<Program>,
    /// Of the component or, since all rules share one, of what a rule says.
    pub sha256: String,
    pub hooks: Vec<Hook>,
    pub counts: Arc<Counts>,
    settings: Arc<str>,
}

#[derive(Default)]
pub(crate) struct Counts {
    calls: AtomicU64,
    refusals: AtomicU64,
    errors: AtomicU64,
}

impl Counts {
    pub fn add(&self, hook: Hook, vote: &Vote) {
        self.calls.fetch_add(1, Relaxed);
        if vote.failed {
            self.errors.fetch_add(1, Relaxed);
        } else if vote.answer.caution(hook) == Some(0) {
            self.refusals.fetch_add(1, Relaxed);
        }
    }
}

impl Plugin {
    /// Fails if `config` does not fit the program, or the program rejects its settings.
    pub fn new(config: PluginConfig, kind: Kind, program: Arc<Program>) -> Result<Self, String> {
        let hooks = chosen_hooks(config.hooks.as_deref(), &program.hooks())?;
        let settings: Arc<str> = json!(config.settings).to_string().into();
        program.validate(&settings).map_err(|rejection| rejection.to_string())?;
        Ok(Self {
            config,
            kind,
            sha256: program.sha256.clone(),
            program,
            hooks,
            counts: Arc::default(),
            settings,
        })
    }

    /// `program` is the bundled component that runs rules.
    pub fn of_rule(rule: &Rule, program: Arc<Program>) -> Result<Self, String> {
        let config = rule.as_plugin();
        let mut settings = json!(config.settings);
        let for_calls: Arc<str> = settings.to_string().into();
        // Each call parses its settings, and only the trial of the condition needs these.
        settings["words"] = json!(fact_words());
        match program.validate(&settings.to_string().into()) {
            Ok(()) => {}
            Err(Rejection::OfSettings(why)) => return Err(why),
            Err(Rejection::AtStart(why)) => return Err(format!("when: it cannot be tried: {why}")),
        }
        Ok(Self {
            config,
            kind: Kind::Rule {
                overridable: rule.overridable,
            },
            program,
            sha256: Digest::of(&*for_calls).to_string(),
            hooks: vec![rule.hook],
            counts: Arc::default(),
            settings: for_calls,
        })
    }

    pub fn is_bundled(&self) -> bool {
        self.kind == Kind::Bundled
    }

    pub fn is_rule(&self) -> bool {
        matches!(self.kind, Kind::Rule { .. })
    }

    pub fn is_overridable(&self) -> bool {
        self.kind == Kind::Rule { overridable: true }
    }

    pub fn is_asked(&self, hook: Hook, snapshot: &Facts) -> bool {
        self.hooks.contains(&hook) && self.covers(snapshot)
    }

    /// Looks at the workspace before and after, so that changing a label cannot slip past a plugin in either direction.
    fn covers(&self, snapshot: &Facts) -> bool {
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
        let (outcome, remarks) = self.program.decide(hook, snapshot, &self.settings);
        let failed = outcome.is_err();
        let (answer, reason) = outcome.unwrap_or_else(|why| self.failure(hook, &why));
        Vote {
            bundled: self.is_bundled(),
            monitor: self.config.mode == Mode::Monitor,
            overridable: self.is_overridable(),
            failed,
            logs: remarks.logs,
            warnings: if failed { Vec::new() } else { remarks.warnings },
            ..Vote::new(self.config.name.clone(), self.sha256.clone(), answer, reason)
        }
    }

    /// What a call that failed counts as.
    fn failure(&self, hook: Hook, why: &str) -> (Answer, String) {
        let kind = if self.is_rule() { "rule" } else { "plugin" };
        tracing::warn!(plugin = self.config.name, %hook, "a {kind} failed: {why}");
        let opted_out = self.config.on_error == OnError::Abstain && hook != Hook::Storage;
        let answer = if opted_out {
            Answer::Abstain
        } else {
            Answer::on_failure(hook)
        };
        let reason = format!("the {kind} failed: {why}; the host's administrator can fix or remove it");
        (answer, reason)
    }

    pub fn info(&self) -> PluginInfo {
        PluginInfo {
            name: self.config.name.clone(),
            path: Some(self.config.path.clone()).filter(|path| !path.as_os_str().is_empty()),
            sha256: self.sha256.clone(),
            hooks: self.hooks.clone(),
            bundled: self.is_bundled(),
            rule: self.is_rule(),
            overridable: self.is_overridable(),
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
