//! What one caller may be told of an operation, a problem or a message.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::difference::Difference;
use hostler_core::effect::EffectKind;
use hostler_core::facts::Facts;
use hostler_core::names::HostPath;
use hostler_core::operation::{Operation, Target};
use hostler_core::policy::{Answer, Decision, Finding};
use hostler_core::problem::{Problem, Reason, SubjectKind};
use hostler_core::remedy::Remedy;
use serde_json::Value;

use super::text::{self, Candidate, HIDDEN};
use crate::access::{Caller, workspaces_of};

type NameTest = dyn Fn(&str) -> bool + Send + Sync;

/// It goes by the rules that are in force at each use.
#[derive(Clone)]
pub struct Screen {
    caller: Caller,
    workspaces_folder: HostPath,
    /// Whether the host has a workspace or a domain of that name.
    exists: Arc<NameTest>,
    /// Names that the texts at hand may have in any form.
    mentioned: BTreeSet<String>,
}

impl Screen {
    pub fn new(caller: Caller, state_dir: &HostPath, exists: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self {
            caller,
            workspaces_folder: state_dir.join("workspaces"),
            exists: Arc::new(exists),
            mentioned: BTreeSet::new(),
        }
    }

    /// The same screen, for texts that may have these names in any form.
    #[must_use]
    pub fn for_texts_about(&self, mut mentioned: BTreeSet<String>) -> Self {
        mentioned.retain(|name| !self.caller.sees(name));
        Self {
            mentioned,
            ..self.clone()
        }
    }

    /// Takes the hidden names out of a message.
    pub fn text(&self, message: &mut String) {
        if self.caller.sees_all() {
            return;
        }
        let mut names = self.mentioned.clone();
        for candidate in text::candidates(message, &self.workspaces_folder) {
            match candidate {
                Candidate::Certain(name) => names.insert(name.to_owned()),
                Candidate::Possible(name) if (self.exists)(name) => names.insert(name.to_owned()),
                Candidate::Possible(_) => continue,
            };
        }
        names.retain(|name| !name.is_empty() && name != HIDDEN && !self.caller.sees(name));
        // The longest go first, so that no part of one is left when it holds another.
        let mut names = Vec::from_iter(names);
        names.sort_by_key(String::len);
        for name in names.iter().rev() {
            *message = text::without_name(message, name, |longer| self.caller.sees(longer));
        }
    }

    fn texts<'a>(&self, messages: impl IntoIterator<Item = &'a mut String>) {
        messages.into_iter().for_each(|message| self.text(message));
    }

    /// For a field that holds nothing but a name, or a pattern for names.
    pub fn name(&self, name: &mut String) {
        if !self.caller.sees(name) {
            HIDDEN.clone_into(name);
        }
    }

    /// Drops the parts that are about hidden workspaces, and takes their names out of the rest. The snapshots of its
    /// decisions are large, and are left as they are.
    pub fn operation(&self, operation: &mut Operation) {
        if self.caller.sees_all() {
            return;
        }
        let mut mentioned = mentioned_by(operation);
        mentioned.extend(self.named_in_refusal_without_decisions(operation));
        let screen = self.for_texts_about(mentioned);
        // Every field is named, so that a new one does not compile until it is dealt with here.
        let Operation {
            targets,
            effects,
            steps,
            decisions,
            warnings,
            problem,

            id: _,
            request_id: _,
            verb: _,
            // This is an ISO, an image or the only target, and only those who see that target get the operation.
            subject: _,
            caller: _,
            status: _,
            dry_run: _,
            disruption: _,
            ceiling: _,
            plan_digest: _,
            created: _,
            ended: _,
            recovered: _,
        } = operation;
        let is_visible = |workspace: Option<&str>| workspace.is_none_or(|name| self.caller.sees(name));

        targets.retain(|target| is_visible(Some(&target.name)));
        targets.iter_mut().for_each(|target| screen.target(target));

        effects.retain(|effect| is_visible(effect.workspace.as_deref()));
        for effect in effects {
            if effect.kind == EffectKind::Adopt {
                effect
                    .before
                    .iter_mut()
                    .for_each(|former_name| screen.name(former_name));
            }
            screen.texts(effect.before.iter_mut().chain(&mut effect.after));
        }

        steps.retain(|step| is_visible(step.workspace.as_deref()));
        for step in steps {
            screen.texts([&mut step.summary, &mut step.detail]);
        }

        decisions.retain(|decision| is_visible(decision.workspace()));
        decisions.iter_mut().for_each(|decision| screen.decision(decision));

        screen.texts(warnings);
        if let Some(problem) = problem {
            screen.problem(problem);
        }
    }

    /// As [`Screen::operation`], for an answer that shows the snapshots too.
    pub fn operation_with_snapshots(&self, operation: &mut Operation) {
        if self.caller.sees_all() {
            return;
        }
        let screen = self.for_texts_about(mentioned_by(operation));
        self.operation(operation);
        for decision in &mut operation.decisions {
            screen.snapshot(&mut decision.snapshot);
        }
    }

    /// What a request id keeps of an operation that has left the history has a plugin's words, and not its facts.
    fn named_in_refusal_without_decisions(&self, operation: &Operation) -> Vec<String> {
        let is_by_policy = |problem: &&Problem| {
            use Reason::*;
            matches!(problem.reason, PolicyRefused | PluginFailed | StorageCheckFailed)
        };
        let refusal = operation.problem.as_ref().filter(is_by_policy);
        let Some(refusal) = refusal.filter(|_| operation.decisions.is_empty()) else {
            return Vec::new();
        };
        let names = text::plain_words(&refusal.message).filter(|word| (self.exists)(word));
        names.map(str::to_owned).collect()
    }

    pub fn problem(&self, problem: &mut Problem) {
        let Problem {
            reason: _,
            message,
            findings,
            subject,
            remedy,
        } = problem;
        let original = message.clone();
        self.text(message);
        // A command that the message can no longer give whole is of no use, and may hold the same name.
        if *message != original {
            remedy.take_if(|remedy| matches!(**remedy, Remedy::Run(_)));
        }
        if let Some(subject) = subject {
            match subject.kind {
                SubjectKind::Workspace => self.name(&mut subject.name),
                _ => self.text(&mut subject.name),
            }
        }
        findings.iter_mut().for_each(|finding| self.finding(finding));
    }

    pub fn difference(&self, difference: &mut Difference) {
        let Difference {
            key: _,
            declared,
            saved,
            live,
            remedy,
        } = difference;
        self.texts([declared, saved, remedy]);
        self.texts(live);
    }

    fn target(&self, target: &mut Target) {
        self.texts(&mut target.notes);
        for difference in &mut target.pending {
            self.difference(difference);
        }
    }

    fn finding(&self, finding: &mut Finding) {
        self.text(&mut finding.message);
        self.texts(&mut finding.expected);
        self.texts(&mut finding.observed);
    }

    fn decision(&self, decision: &mut Decision) {
        self.text(&mut decision.reason);
        self.answer(&mut decision.verdict);
        for vote in &mut decision.votes {
            self.text(&mut vote.reason);
            self.texts(&mut vote.logs);
            self.texts(&mut vote.warnings);
            self.texts(&mut vote.overridden);
            self.answer(&mut vote.answer);
        }
    }

    fn answer(&self, answer: &mut Answer) {
        if let Answer::Fail { findings } = answer {
            findings.iter_mut().for_each(|finding| self.finding(finding));
        }
    }

    fn snapshot(&self, snapshot: &mut Facts) {
        if let Some(peers) = snapshot.host.as_mut().and_then(|host| host.workspaces.as_mut()) {
            let visible = peers
                .iter()
                .filter(|peer| peer.name.as_deref().is_some_and(|name| self.caller.sees(name)));
            *peers = visible.cloned().collect();
        }
        // They keep their places, since a policy that is tested on these facts may count them.
        let other_users = snapshot.disk.as_mut().and_then(|disk| disk.other_users.as_mut());
        other_users.into_iter().flatten().for_each(|name| self.name(name));

        // Going through the JSON covers every fact, those that are added later too.
        let mut facts = serde_json::to_value(&*snapshot).expect("a snapshot is plain data");
        self.json(&mut facts);
        *snapshot = serde_json::from_value(facts).unwrap_or_default();
    }

    fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

/// The workspaces that the operation's texts may name in any form: its own, and those that a plugin has written about.
pub fn mentioned_by(operation: &Operation) -> BTreeSet<String> {
    let mut names = workspaces_of(operation);
    for decision in &operation.decisions {
        names.extend(named_by_plugins(decision));
    }
    names.into_iter().map(str::to_owned).collect()
}

/// A user's plugin may write a name without quotes, but only one that its facts gave it.
fn named_by_plugins(decision: &Decision) -> Vec<&str> {
    let mut written: Vec<&str> = Vec::new();
    for vote in decision.votes.iter().filter(|vote| !vote.bundled) {
        written.push(&vote.reason);
        written.extend(vote.logs.iter().chain(&vote.warnings).map(String::as_str));
        if let Answer::Fail { findings } = &vote.answer {
            for finding in findings {
                written.push(&finding.message);
                written.extend(finding.expected.as_deref());
                written.extend(finding.observed.as_deref());
            }
        }
    }
    if written.is_empty() {
        return Vec::new();
    }
    let words: BTreeSet<&str> = written.iter().flat_map(|it| text::plain_words(it)).collect();
    let Facts { host, disk, .. } = &decision.snapshot;
    let peers = host.as_ref().and_then(|host| host.workspaces.as_deref());
    let peers = peers.unwrap_or_default().iter().filter_map(|peer| peer.name.as_deref());
    let mut names: Vec<&str> = peers.filter(|name| words.contains(name)).collect();
    // These are few, and the name of somebody else's domain may be several words.
    let other_users = disk.as_ref().and_then(|disk| disk.other_users.as_deref());
    let other_users = other_users.unwrap_or_default().iter().map(String::as_str);
    names.extend(other_users.filter(|name| written.iter().any(|it| it.contains(name))));
    names
}

#[cfg(test)]
mod tests {
    use hostler_core::facts;
    use hostler_core::policy::{Hook, Vote};
    use hostler_core::request::{Request, Task};

    use super::*;
    use crate::access::{ClientRule, Rules};

    /// For a client that sees only `ci-*`, on a host whose other workspaces have awkward names.
    fn screen() -> Screen {
        let rules = Rules::default();
        rules.replace(vec![ClientRule {
            name: "ci".into(),
            verbs: vec!["*".into()],
            workspaces: vec!["ci-*".into()],
        }]);
        let name = "ci".to_owned();
        let exists = |name: &str| ["ci-db", "db", "dev", "live", "Home Assistant"].contains(&name);
        Screen::new(Caller::Remote { name, rules }, &"/state".parse().unwrap(), exists)
    }

    fn shown(message: &str) -> String {
        let mut message = message.to_owned();
        screen().text(&mut message);
        message
    }

    #[test]
    fn a_hidden_name_goes_from_quotes_commands_and_paths() {
        for (message, expected) in [
            ("which `db` shares", "which `(hidden)` shares"),
            ("for `Home Assistant`", "for `(hidden)`"),
            ("domain 'db' already exists", "domain '(hidden)' already exists"),
            ("in use by domain db.", "in use by domain (hidden)"),
            ("run `hostler stop db --force`", "run `hostler stop (hidden) --force`"),
            ("holds /srv/hostler-db/home.qcow2, so", "holds (hidden), so"),
            ("/vms/db-1.img of the domain `db`", "(hidden) of the domain `(hidden)`"),
            ("/srv/a`b is kept for `db`", "/srv/a`b is kept for `(hidden)`"),
        ] {
            assert_eq!(shown(message), expected);
        }
    }

    #[test]
    fn a_name_stays_hidden_after_its_workspace_is_gone() {
        assert_eq!(shown("of the domain `old`"), "of the domain `(hidden)`");
        assert_eq!(shown("holds /state/workspaces/old/root"), "holds (hidden)");
    }

    #[test]
    fn what_only_spells_a_hidden_name_stays() {
        for message in [
            "it is at /dev/disk/by-id/virtio-db",
            "refused by the ceiling `live`: the plan for `ci-db` is of class `shutdown`",
            "the catalogue has no ISO `db`; see `hostler iso ls`",
            "the domain's root is the agent's own",
        ] {
            assert_eq!(shown(message), message);
        }
        assert_eq!(
            shown("/state/workspaces/ci-db/dbx is kept, because the domain `db` refers to it"),
            "/state/workspaces/ci-db/dbx is kept, because the domain `(hidden)` refers to it"
        );
    }

    #[test]
    fn what_a_plugin_was_shown_or_wrote_of_other_workspaces_goes_too() {
        let workspace = |name: &str| facts::Workspace {
            name: Some(name.to_owned()),
            ..facts::Workspace::default()
        };
        let reason = "over the quota with ci-db, payroll and lender";
        let decision = Decision {
            hook: Hook::Admit,
            snapshot: Facts {
                workspace: Some(workspace("ci-1")),
                host: Some(facts::Host {
                    workspaces: Some(["ci-db", "payroll", "unspoken"].map(workspace).into()),
                    ..facts::Host::default()
                }),
                disk: Some(facts::Disk {
                    other_users: Some(vec!["lender".to_owned()]),
                    blocked_by: Some("/state/workspaces/neighbour".to_owned()),
                    ..facts::Disk::default()
                }),
                ..Facts::default()
            },
            votes: vec![Vote {
                logs: vec!["counting payroll.".to_owned()],
                ..Vote::new("quota".to_owned(), String::new(), Answer::Refuse, reason.to_owned())
            }],
            verdict: Answer::Refuse,
            plugin: Some("quota".to_owned()),
            reason: reason.to_owned(),
            preview: false,
        };
        let request = Request::plain("ci-1".parse().unwrap(), Task::Rollback);
        let mut operation = Operation::new("id".to_owned(), None, &request, "tls:ci".to_owned(), false, 0);
        operation.refuse(Problem::new(Reason::PolicyRefused, reason), 0);
        operation.decisions.push(decision);

        screen().operation_with_snapshots(&mut operation);
        assert_eq!(operation.summary(), "over the quota with ci-db, (hidden) and (hidden)");
        let whole = format!("{operation:?}");
        for name in ["payroll", "unspoken", "lender", "neighbour"] {
            assert!(!whole.contains(name), "{name} is in {whole}");
        }
        let peers = operation.decisions[0].snapshot.host.as_ref().unwrap();
        assert_eq!(peers.workspaces.as_deref(), Some(&[workspace("ci-db")][..]));

        operation.decisions.clear();
        operation.problem = Some(Problem::new(Reason::PolicyRefused, "over the quota with db"));
        screen().operation(&mut operation);
        assert_eq!(operation.summary(), "over the quota with (hidden)");
    }
}
