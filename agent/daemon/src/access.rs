//! Who is calling, and what they may do.
//!
//! Whoever can open the Unix socket may do everything. A TLS client may do only what a rule with its name allows.
//! Rules are looked up at each use, so one that is withdrawn ends a client's rights on connections that are open.

use std::sync::{Arc, Mutex};

use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Verb;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::sync::lock;

/// What a rule can allow. The settings call these verbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// To ask for an operation.
    Change(Verb),
    Get,
    List,
    History,
    Events,
    Logs,
    Console,
    Cancel,
    ListIsos,
    ListImages,
    ListPlugins,
    ReloadPlugins,
}

impl Permission {
    fn all() -> impl Iterator<Item = Self> {
        let changes = Verb::ALL.iter().copied().map(Self::Change);
        changes.chain([
            Self::Get,
            Self::List,
            Self::History,
            Self::Events,
            Self::Logs,
            Self::Console,
            Self::Cancel,
            Self::ListIsos,
            Self::ListImages,
            Self::ListPlugins,
            Self::ReloadPlugins,
        ])
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Change(verb) => verb.as_str(),
            Self::Get => "get",
            Self::List => "list",
            Self::History => "history",
            Self::Events => "events",
            Self::Logs => "logs",
            Self::Console => "console",
            Self::Cancel => "cancel",
            Self::ListIsos => "iso-ls",
            Self::ListImages => "image-ls",
            Self::ListPlugins => "policy-list",
            Self::ReloadPlugins => "policy-reload",
        }
    }
}

/// One `[[clients]]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ClientRule {
    /// The common name in the client's certificate.
    pub name: String,
    /// Patterns, such as `*` or `iso-*`.
    pub verbs: Vec<String>,
    /// Patterns.
    pub workspaces: Vec<String>,
}

fn any_matches(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new(pattern).matches(text))
}

impl ClientRule {
    pub fn mistakes(&self) -> Vec<String> {
        let all = || Permission::all().map(Permission::as_str);
        let unknown = self
            .verbs
            .iter()
            .filter(|pattern| !all().any(|verb| WildMatch::new(pattern).matches(verb)));
        let known = all().collect::<Vec<_>>().join(", ");
        unknown
            .map(|verb| format!("clients: {:?} has the verb {verb:?}; the verbs are {known}", self.name))
            .collect()
    }
}

/// The rules that are in force.
#[derive(Clone, Default)]
pub struct Rules(Arc<Mutex<Vec<ClientRule>>>);

impl Rules {
    pub fn replace(&self, rules: Vec<ClientRule>) {
        *lock(&self.0) = rules;
    }
}

#[derive(Clone)]
pub enum Caller {
    /// The agent itself, for autostart.
    Agent,
    /// A user's name, or number.
    Local(String),
    Remote {
        name: String,
        rules: Rules,
    },
}

impl std::fmt::Display for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Agent => f.write_str("agent"),
            Self::Local(user) => write!(f, "unix:{user}"),
            Self::Remote { name, .. } => write!(f, "tls:{name}"),
        }
    }
}

impl Caller {
    fn has_rule(&self, fits: impl Fn(&ClientRule) -> bool) -> bool {
        let Self::Remote { name, rules } = self else {
            return true;
        };
        lock(&rules.0).iter().any(|rule| rule.name == *name && fits(rule))
    }

    /// Whether one rule allows the verb and, if one is named, the workspace.
    pub fn may(&self, permission: Permission, workspace: Option<&str>) -> bool {
        self.has_rule(|rule| {
            any_matches(&rule.verbs, permission.as_str())
                && workspace.is_none_or(|name| any_matches(&rule.workspaces, name))
        })
    }

    /// Whether it may know that the workspace exists.
    pub fn sees(&self, workspace: &str) -> bool {
        self.has_rule(|rule| any_matches(&rule.workspaces, workspace))
    }

    pub fn check(&self, permission: Permission, workspace: Option<&str>) -> Result<(), Problem> {
        if self.may(permission, workspace) {
            return Ok(());
        }
        let verb = permission.as_str();
        let subject = workspace.map(|name| format!(" on `{name}`")).unwrap_or_default();
        let message = format!(
            "refused by the agent's access rules: {self} may not use `{verb}`{subject}; see [[clients]] in its settings"
        );
        Err(Problem::new(Reason::NotAuthorized, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(name: &str, verb: &str, workspace: &str) -> ClientRule {
        ClientRule {
            name: name.into(),
            verbs: vec![verb.into()],
            workspaces: vec![workspace.into()],
        }
    }

    #[test]
    fn two_rules_do_not_add_up_to_a_third() {
        let rules = Rules::default();
        rules.replace(vec![
            rule("ci", "*", "ci-*"),
            rule("ci", "get", "*"),
            rule("admin", "*", "*"),
        ]);
        let ci = Caller::Remote {
            name: "ci".into(),
            rules: rules.clone(),
        };
        assert!(ci.may(Permission::Change(Verb::Delete), Some("ci-1")) && ci.may(Permission::Get, Some("db")));
        assert!(!ci.may(Permission::Change(Verb::Delete), Some("db")));
        rules.replace(Vec::new());
        assert!(!ci.may(Permission::Get, Some("ci-1")));
    }

    #[test]
    fn a_verb_that_does_not_exist_is_a_mistake() {
        assert!(rule("ci", "iso-*", "*").mistakes().is_empty());
        assert_eq!(rule("ci", "strat", "*").mistakes().len(), 1);
    }
}
