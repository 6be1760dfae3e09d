//! Who is calling, and what they may do.
//!
//! Whoever can open the Unix socket may do everything. A TLS client may do only what a rule with its name allows.
//! Rules are looked up at each use, so one that is withdrawn ends a client's rights on connections that are open. A
//! call that lasts holds a [`Permit`], which tells it of that moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Verb;
use serde::Deserialize;
use tokio::sync::watch;
use wildmatch::WildMatch;

/// What a rule can allow. The settings call these verbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// To ask for an operation, or to open a session.
    Change(Verb),
    Get,
    List,
    History,
    Events,
    Logs,
    Cancel,
    ListIsos,
    ListImages,
    ListSnapshots,
    ListDisks,
    Top,
    HostInfo,
    ListPlugins,
    ReloadPlugins,
    /// To set an overridable rule aside. No pattern stands for it.
    Override,
}

impl Permission {
    fn all() -> impl Iterator<Item = Self> {
        let changes = Verb::requestable()
            .filter(|verb| verb.in_rules() == *verb)
            .chain(Verb::SESSIONS)
            .map(Self::Change);
        changes.chain([
            Self::Get,
            Self::List,
            Self::History,
            Self::Events,
            Self::Logs,
            Self::Cancel,
            Self::ListIsos,
            Self::ListImages,
            Self::ListSnapshots,
            Self::ListDisks,
            Self::Top,
            Self::HostInfo,
            Self::ListPlugins,
            Self::ReloadPlugins,
            Self::Override,
        ])
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Change(verb) => verb.in_rules().as_str(),
            Self::Get => "get",
            Self::List => "list",
            Self::History => "history",
            Self::Events => "events",
            Self::Logs => "logs",
            Self::Cancel => "cancel",
            Self::ListIsos => "iso-ls",
            Self::ListImages => "image-ls",
            Self::ListSnapshots => "snapshot-ls",
            Self::ListDisks => "disk-ls",
            Self::Top => "top",
            Self::HostInfo => "host-info",
            Self::ListPlugins => "policy-list",
            Self::ReloadPlugins => "policy-reload",
            Self::Override => "override",
        }
    }

    fn is_given_by(self, pattern: &str) -> bool {
        match self {
            Self::Override => pattern == self.as_str(),
            _ => WildMatch::new(pattern).matches(self.as_str()),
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
            .filter(|pattern| !Permission::all().any(|permission| permission.is_given_by(pattern)));
        let known = all().collect::<Vec<_>>().join(", ");
        unknown
            .map(|verb| format!("clients: {:?} has the verb {verb:?}; the verbs are {known}", self.name))
            .collect()
    }
}

/// The rules that are in force.
#[derive(Clone, Default)]
pub struct Rules(watch::Sender<Vec<ClientRule>>);

impl Rules {
    pub fn replace(&self, rules: Vec<ClientRule>) {
        self.0.send_replace(rules);
    }
}

#[derive(Clone)]
pub enum Caller {
    /// The agent itself, as the supervisor.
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
    /// The caller of a stored operation, which holds it as `Display` writes it.
    pub fn of_operation(operation: &Operation, rules: &Rules) -> Self {
        match operation.caller.split_once(':') {
            None => Self::Agent,
            Some(("unix", user)) => Self::Local(user.to_owned()),
            Some((_, name)) => Self::Remote {
                name: name.to_owned(),
                rules: rules.clone(),
            },
        }
    }

    fn has_rule(&self, fits: impl Fn(&ClientRule) -> bool) -> bool {
        let Self::Remote { name, rules } = self else {
            return true;
        };
        rules.0.borrow().iter().any(|rule| rule.name == *name && fits(rule))
    }

    /// Whether one rule allows the verb and, if one is named, the workspace.
    pub fn may(&self, permission: Permission, workspace: Option<&str>) -> bool {
        self.has_rule(|rule| {
            rule.verbs.iter().any(|pattern| permission.is_given_by(pattern))
                && workspace.is_none_or(|name| any_matches(&rule.workspaces, name))
        })
    }

    /// Whether it may know that the workspace exists.
    pub fn sees(&self, workspace: &str) -> bool {
        self.has_rule(|rule| any_matches(&rule.workspaces, workspace))
    }

    /// Whether no workspace can be hidden from it.
    pub fn sees_all(&self) -> bool {
        self.has_rule(|rule| rule.workspaces.iter().any(|pattern| pattern == "*"))
    }

    pub fn check(&self, permission: Permission, workspace: Option<&str>) -> Result<(), Problem> {
        if self.may(permission, workspace) {
            return Ok(());
        }
        let verb = permission.as_str();
        let subject = workspace.map(|name| format!(" on `{name}`")).unwrap_or_default();
        Err(self.refusal(&format!("may not use `{verb}`{subject}")))
    }

    /// Fails for a client that has no rule at all.
    pub fn check_has_a_rule(&self) -> Result<(), Problem> {
        if self.has_rule(|_| true) {
            return Ok(());
        }
        Err(self.refusal("may not use this agent"))
    }

    fn refusal(&self, what: &str) -> Problem {
        let message = format!("refused by the agent's access rules: {self} {what}; see [[clients]] in its settings");
        Problem::new(Reason::NotAuthorized, message)
    }

    pub fn has_sent(&self, operation: &Operation) -> bool {
        operation.caller == self.to_string()
    }

    /// Whether it has sent the operation, which is about an ISO, and could send it again. The sender does not choose
    /// the workspaces of such an operation, so some of them may be hidden from it.
    fn has_sent_iso_command(&self, operation: &Operation) -> bool {
        let is_about_iso = matches!(operation.verb, Verb::IsoPut | Verb::IsoRm);
        is_about_iso && self.has_sent(operation) && self.may(Permission::Change(operation.verb), None)
    }

    /// Whether it may know that the operation exists.
    pub fn knows_of(&self, operation: &Operation) -> bool {
        self.has_sent_iso_command(operation) || workspaces_of(operation).iter().all(|name| self.sees(name))
    }

    /// It may follow an operation if it could have asked for it, or may read the history of all its workspaces.
    pub fn check_may_follow(&self, operation: &Operation) -> Result<(), Problem> {
        if self.could_have_sent(operation) {
            return Ok(());
        }
        self.check_on_all(Permission::History, operation)
    }

    /// It may cancel its own operation while it could ask for it again. Anybody else's needs the permission.
    pub fn check_may_cancel(&self, operation: &Operation) -> Result<(), Problem> {
        if self.has_sent(operation) && self.could_have_sent(operation) {
            return Ok(());
        }
        self.check_on_all(Permission::Cancel, operation)
    }

    fn could_have_sent(&self, operation: &Operation) -> bool {
        self.has_sent_iso_command(operation) || self.check_on_all(Permission::Change(operation.verb), operation).is_ok()
    }

    fn check_on_all(&self, permission: Permission, operation: &Operation) -> Result<(), Problem> {
        let workspaces = workspaces_of(operation);
        if workspaces.is_empty() {
            return self.check(permission, None);
        }
        for name in workspaces {
            if !self.sees(name) {
                return Err(self.refusal("may not see all the workspaces of this operation"));
            }
            self.check(permission, Some(name))?;
        }
        Ok(())
    }
}

/// Whether it came through the Unix socket.
pub fn was_sent_locally(operation: &Operation) -> bool {
    matches!(Caller::of_operation(operation, &Rules::default()), Caller::Local(_))
}

/// The operation's targets, and the workspaces about which it has asked policy.
pub fn workspaces_of(operation: &Operation) -> BTreeSet<&str> {
    let targets = operation.targets.iter().map(|target| &*target.name);
    let asked_about = operation.decisions.iter().filter_map(|decision| decision.workspace());
    targets.chain(asked_about).collect()
}

type Check = dyn Fn(&Caller) -> Result<(), Problem> + Send + Sync;

/// A right that a caller had when its call began, and that a later change of the rules may take away.
#[derive(Clone)]
pub struct Permit {
    caller: Caller,
    check: Arc<Check>,
}

impl Permit {
    /// Fails unless `check` passes now.
    pub fn new(
        caller: Caller,
        check: impl Fn(&Caller) -> Result<(), Problem> + Send + Sync + 'static,
    ) -> Result<Self, Problem> {
        check(&caller)?;
        let check = Arc::new(check);
        Ok(Self { caller, check })
    }

    pub fn to(permission: Permission, workspace: Option<&Name>, caller: Caller) -> Result<Self, Problem> {
        let workspace = workspace.cloned();
        Self::new(caller, move |caller| caller.check(permission, workspace.as_deref()))
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// `None` while the rules allow the call.
    pub fn refusal(&self) -> Option<Problem> {
        (self.check)(&self.caller).err()
    }

    /// Waits until the rules no longer allow the call, and gives the refusal.
    pub async fn withdrawn(&self) -> Problem {
        let Caller::Remote { rules, .. } = &self.caller else {
            return std::future::pending().await;
        };
        let mut changes = rules.0.subscribe();
        loop {
            if let Some(refusal) = self.refusal() {
                return refusal;
            }
            changes.changed().await.expect("the caller holds the sender");
        }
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
