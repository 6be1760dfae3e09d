//! The plugins and rules in force, and those of them that one operation's caller has set aside.

use std::fmt;
use std::sync::Arc;

use hostler_core::facts::Facts;
use hostler_core::policy::{Decision, Hook, Policy, Vote};
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Overrides;
use hostler_core::text::nearest;

use crate::plugin::{Plugin, PluginInfo};

/// A set never changes. A reload makes another, so an operation keeps the one that it began with.
#[derive(Clone)]
pub struct PluginSet {
    plugins: Vec<Arc<Plugin>>,
    overrides: Option<(Overrides, Reach)>,
}

/// What a caller's override can set aside.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    OverridableRules,
    /// Also the calls that fail, of any rule or plugin. Never a refusal of one that is not overridable.
    FailuresToo,
}

impl PluginSet {
    pub(crate) fn new(plugins: Vec<Arc<Plugin>>) -> Self {
        Self {
            plugins,
            overrides: None,
        }
    }

    /// Whether any plugin is asked at `hook`. If not, its facts need not be gathered.
    pub fn has_hook(&self, hook: Hook) -> bool {
        self.plugins.iter().any(|plugin| plugin.hooks.contains(&hook))
    }

    /// The user's plugins in the order of the settings, then the rules, then the bundled policies.
    pub fn plugins(&self) -> Vec<PluginInfo> {
        self.plugins.iter().map(|plugin| plugin.info()).collect()
    }

    /// The same plugins, for one operation.
    #[must_use]
    pub fn with_overrides(&self, overrides: Overrides, reach: Reach) -> Self {
        Self {
            plugins: self.plugins.clone(),
            overrides: Some((overrides, reach)),
        }
    }

    /// Fails if an override names what it can never set aside.
    pub fn check_overrides(&self) -> Result<(), Problem> {
        let Some((overrides, reach)) = &self.overrides else {
            return Ok(());
        };
        for name in &overrides.names {
            let plugin = self.named(name).ok_or_else(|| self.no_such_rule(name))?;
            if plugin.is_overridable() || (*reach == Reach::FailuresToo && !plugin.is_bundled()) {
                continue;
            }
            let message = format!("refused: the policy `{name}` is not overridable");
            return Err(Problem::new(Reason::PolicyRefused, message));
        }
        Ok(())
    }

    /// Adds the votes to the counts of their plugins. A preview is left out, since it has decided nothing.
    pub fn count(&self, decisions: &[Decision]) {
        for decision in decisions.iter().filter(|decision| !decision.preview) {
            for vote in &decision.votes {
                if let Some(plugin) = self.named(&vote.plugin).filter(|plugin| plugin.sha256 == vote.sha256) {
                    plugin.counts.add(decision.hook, vote);
                }
            }
        }
    }

    fn named(&self, name: &str) -> Option<&Arc<Plugin>> {
        self.plugins.iter().find(|plugin| plugin.config.name == name)
    }

    fn no_such_rule(&self, name: &str) -> Problem {
        let names = self.plugins.iter().map(|plugin| plugin.config.name.as_str());
        let hint = match nearest(name, names) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "`hostler policy list` shows those that are in force".to_owned(),
        };
        Problem::invalid(format!("there is no rule `{name}` to override; {hint}"))
    }

    fn apply_overrides(&self, vote: &mut Vote) {
        let Some((overrides, reach)) = &self.overrides else {
            return;
        };
        if !overrides.names.iter().any(|name| **name == *vote.plugin) {
            return;
        }
        let is_passable_failure = vote.failed && !vote.bundled && *reach == Reach::FailuresToo;
        if vote.overridable || is_passable_failure {
            vote.overridden = Some(overrides.reason.to_string());
        } else if !vote.answer.is_neutral() {
            vote.warnings
                .push("it is not overridable, so its answer stands".to_owned());
        }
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
        let is_asked = |plugin: &&Arc<Plugin>| plugin.is_bundled() == bundled && plugin.is_asked(hook, snapshot);
        let mut votes = Vec::new();
        for plugin in self.plugins.iter().filter(is_asked) {
            let mut vote = plugin.vote(hook, snapshot);
            self.apply_overrides(&mut vote);
            votes.push(vote);
        }
        votes
    }
}
