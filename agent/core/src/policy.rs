//! What plugins answer, and how the answers of several become one verdict.
//!
//! The serde form of each answer is what `history --json` shows and what policy tests expect.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::facts::Facts;
pub use crate::problem::Finding;
use crate::problem::{Problem, Reason, SubjectKind};
use crate::units::{Span, keywords};

keywords! {
    /// A point at which policy is asked.
    Hook { Shutdown = "shutdown", Escalate = "escalate", Iso = "iso", Storage = "storage", Admit = "admit" }
}

keywords! {
    /// Why a guest goes down.
    Purpose { Stop = "stop", Restart = "restart", Rebuild = "rebuild", Delete = "delete" }
}

keywords! {
    /// What happens to an ISO in a drive.
    IsoEvent { Replace = "replace", Remove = "remove", Missing = "missing", Locked = "locked" }
}

keywords! {
    /// A way to ask a guest to shut down.
    Method { Agent = "agent", Acpi = "acpi" }
}

/// How to ask a guest to shut down. Each method has an equal share of what is left of the timeout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Graceful {
    pub methods: Vec<Method>,
    /// How often the power button is pressed again. `None` presses it once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resend: Option<Span>,
    pub timeout: Span,
}

/// One plugin's answer at any hook. [`Answer::caution`] says which hook takes which.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "kebab-case")]
pub enum Answer {
    Refuse,
    Hibernate,
    Graceful(Graceful),
    Force,
    GiveUp,
    Wait { timeout: Span },
    NextBoot,
    Live,
    ForceTray,
    Restart,
    Pass,
    Fail { findings: Vec<Finding> },
    Allow,
    Abstain,
}

impl Answer {
    /// The answer's rank at `hook`, 0 being the most cautious. `None` if it is no answer to that hook.
    pub fn caution(&self, hook: Hook) -> Option<u8> {
        use Answer::*;
        Some(match (hook, self) {
            (Hook::Shutdown | Hook::Iso | Hook::Admit, Refuse) => 0,
            (Hook::Escalate, GiveUp) | (Hook::Storage, Fail { .. }) => 0,
            (Hook::Shutdown, Hibernate) | (Hook::Escalate, Wait { .. }) | (Hook::Iso, NextBoot) => 1,
            (Hook::Storage, Pass) | (Hook::Admit, Allow) => 1,
            (Hook::Shutdown, Graceful(_)) | (Hook::Iso, Live) => 2,
            (Hook::Shutdown | Hook::Escalate, Force) | (Hook::Iso, ForceTray) => 3,
            (Hook::Iso, Restart) => 4,
            (Hook::Shutdown | Hook::Escalate | Hook::Iso, Abstain) => u8::MAX,
            _ => return None,
        })
    }

    /// What a plugin answers at `hook` if it has nothing to say.
    pub fn neutral(hook: Hook) -> Self {
        match hook {
            Hook::Shutdown | Hook::Escalate | Hook::Iso => Self::Abstain,
            Hook::Storage => Self::Pass,
            Hook::Admit => Self::Allow,
        }
    }

    pub fn is_neutral(&self) -> bool {
        matches!(self, Self::Abstain | Self::Pass | Self::Allow)
    }

    /// What a plugin that failed counts as.
    pub fn on_failure(hook: Hook) -> Self {
        match hook {
            Hook::Escalate => Self::GiveUp,
            Hook::Storage => Self::Fail { findings: Vec::new() },
            Hook::Shutdown | Hook::Iso | Hook::Admit => Self::Refuse,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Refuse => "refuse",
            Self::Hibernate => "hibernate",
            Self::Graceful(_) => "graceful",
            Self::Force => "force",
            Self::GiveUp => "give-up",
            Self::Wait { .. } => "wait",
            Self::NextBoot => "next-boot",
            Self::Live => "live",
            Self::ForceTray => "force-tray",
            Self::Restart => "restart",
            Self::Pass => "pass",
            Self::Fail { .. } => "fail",
            Self::Allow => "allow",
            Self::Abstain => "abstain",
        }
    }
}

/// What one plugin or rule said at one hook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub plugin: String,
    pub sha256: String,
    #[serde(default)]
    pub bundled: bool,
    /// The plugin is in monitor mode: the vote is recorded and does not count.
    #[serde(default)]
    pub monitor: bool,
    /// The plugin trapped, ran out of a resource or answered nonsense. `answer` is what that counts as.
    #[serde(default)]
    pub failed: bool,
    #[serde(flatten)]
    pub answer: Answer,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<String>,
    /// What it wants the caller to be told, whatever the verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// It is a rule that a caller may set aside.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overridable: bool,
    /// The reason with which the caller has set it aside. Such a vote is recorded and does not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overridden: Option<String>,
}

impl Vote {
    /// A vote with no marks, log or warnings.
    pub fn new(plugin: String, sha256: String, answer: Answer, reason: String) -> Self {
        Self {
            plugin,
            sha256,
            bundled: false,
            monitor: false,
            failed: false,
            answer,
            reason,
            logs: Vec::new(),
            warnings: Vec::new(),
            overridable: false,
            overridden: None,
        }
    }

    pub fn counts(&self) -> bool {
        !self.monitor && self.overridden.is_none()
    }

    /// Whether warnings are all that it has to say.
    pub fn only_warns(&self) -> bool {
        self.answer.is_neutral() && !self.warnings.is_empty()
    }
}

/// The most cautious of the votes that count and do not abstain, and the first on a tie.
pub fn winner(hook: Hook, votes: &[Vote]) -> Option<&Vote> {
    let counted = votes
        .iter()
        .filter(|vote| vote.counts() && vote.answer != Answer::Abstain);
    counted.min_by_key(|vote| vote.answer.caution(hook))
}

/// The plugins that are in force. Pure: the same snapshot gets the same votes.
pub trait Policy {
    /// One vote from each plugin that has `hook` and covers the snapshot's workspace, in the order of the settings.
    /// `bundled` selects the bundled policies or the user's.
    fn votes(&self, hook: Hook, snapshot: &Facts, bundled: bool) -> Vec<Vote>;
}

/// One question put to policy, with every vote and the outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub hook: Hook,
    pub snapshot: Facts,
    pub votes: Vec<Vote>,
    pub verdict: Answer,
    /// The plugin whose vote became the verdict, if any voted.
    pub plugin: Option<String>,
    pub reason: String,
    /// Asked ahead of time, to show what would happen. It permits nothing.
    #[serde(default)]
    pub preview: bool,
}

impl Decision {
    /// Asks `policy` and makes a verdict of the [`winner`].
    ///
    /// At `storage` and `admit` the bundled policies always vote. Elsewhere they do only if all others abstain, and
    /// if nobody answers at all the verdict is the most cautious one.
    pub fn ask(policy: &dyn Policy, hook: Hook, snapshot: Facts) -> Self {
        let unanimous = matches!(hook, Hook::Storage | Hook::Admit);
        let mut votes = policy.votes(hook, &snapshot, false);
        if unanimous || winner(hook, &votes).is_none() {
            votes.extend(policy.votes(hook, &snapshot, true));
        }
        let winner = winner(hook, &votes);
        let (verdict, reason) = match (winner, hook) {
            (Some(vote), _) if vote.answer.caution(hook).is_some() => (vote.answer.clone(), vote.reason.clone()),
            (Some(vote), _) => (
                Answer::on_failure(hook),
                format!("`{}` is no answer here", vote.answer.name()),
            ),
            (None, Hook::Admit) => (Answer::Allow, "no plugin objects".to_owned()),
            (None, _) => (Answer::on_failure(hook), "no plugin answered".to_owned()),
        };
        let plugin = winner.map(|vote| vote.plugin.clone());
        Self {
            hook,
            snapshot,
            votes,
            verdict,
            plugin,
            reason,
            preview: false,
        }
    }

    pub fn workspace(&self) -> Option<&str> {
        self.snapshot.workspace.as_ref()?.name.as_deref()
    }

    /// The verdict is what a plugin's failure counts as.
    pub fn plugin_failed(&self) -> bool {
        self.votes
            .iter()
            .any(|vote| vote.failed && Some(&vote.plugin) == self.plugin.as_ref())
    }

    /// The findings of every plugin whose vote counts.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.votes
            .iter()
            .filter(|vote| vote.counts())
            .flat_map(|vote| match &vote.answer {
                Answer::Fail { findings } => findings.as_slice(),
                _ => &[],
            })
    }

    /// What the caller is told: the warnings of the votes that count, and each override that has silenced one.
    pub fn warnings(&self) -> Vec<String> {
        let about = self
            .workspace()
            .map(|name| format!(" for `{name}`"))
            .unwrap_or_default();
        let mut warnings = Vec::new();
        for vote in self.votes.iter().filter(|vote| !vote.monitor && !self.preview) {
            let plugin = &vote.plugin;
            match &vote.overridden {
                None => warnings.extend(
                    vote.warnings
                        .iter()
                        .map(|text| format!("policy `{plugin}`{about}: {text}")),
                ),
                Some(_) if vote.answer.is_neutral() => {}
                Some(reason) => warnings.push(format!("policy `{plugin}` was overridden{about}: {reason}")),
            }
        }
        warnings
    }

    /// The refusal that the verdict amounts to.
    pub fn refusal(&self) -> Problem {
        let reason = match self.verdict {
            _ if self.plugin_failed() => Reason::PluginFailed,
            Answer::Fail { .. } => Reason::StorageCheckFailed,
            _ => Reason::PolicyRefused,
        };
        let findings: Vec<Finding> = self.findings().cloned().collect();
        let mut causes: Vec<String> = findings.iter().map(Finding::to_string).collect();
        if !self.reason.is_empty() {
            causes.push(self.reason.clone());
        }
        // The caller should not have to get past one refusal to learn of the next.
        let is_another_refusal =
            |vote: &&Vote| vote.counts() && vote.answer == Answer::Refuse && Some(&vote.plugin) != self.plugin.as_ref();
        for vote in self.votes.iter().filter(is_another_refusal) {
            causes.push(format!("also by `{}`: {}", vote.plugin, vote.reason));
        }
        let why = causes.join("; ");
        let plugin = self.plugin.as_ref().map(|plugin| format!(" `{plugin}`"));
        let refused = format!("refused by policy{}", plugin.unwrap_or_default());
        let problem = match (&self.snapshot.disk, self.workspace()) {
            (Some(disk), _) if self.hook == Hook::Storage => {
                let name = disk.serial.as_deref().or(disk.role.as_deref()).unwrap_or_default();
                let path = disk.path.as_deref().unwrap_or_default();
                Problem::new(reason, format!("{refused} for disk `{name}` at {path}: {why}"))
                    .about(SubjectKind::Disk, name)
            }
            (_, Some(workspace)) => Problem::new(reason, format!("{refused} for `{workspace}`: {why}"))
                .about(SubjectKind::Workspace, workspace),
            _ => Problem::new(reason, format!("{refused}: {why}")),
        };
        Problem { findings, ..problem }
    }

    /// The permission to cut power, if this is a `force` verdict and the caller did not forbid one.
    pub fn force_permit(&self) -> Option<ForcePermit> {
        let forbidden = self
            .snapshot
            .request
            .as_ref()
            .is_some_and(|request| request.never_force == Some(true));
        (self.verdict == Answer::Force && !self.preview && !forbidden).then(|| ForcePermit {
            plugin: self.plugin.clone().unwrap_or_default(),
            reason: self.reason.clone(),
        })
    }
}

/// Proof of a `force` verdict. Cutting power and discarding saved memory each need one.
#[derive(Clone, Debug, PartialEq)]
pub struct ForcePermit {
    plugin: String,
    reason: String,
}

impl ForcePermit {
    /// The plugin that gave the verdict, and its reason.
    pub fn into_parts(self) -> (String, String) {
        let Self { plugin, reason } = self;
        (plugin, reason)
    }

    /// Only for the journal, which reads back the permit of a stored plan.
    pub fn restore(plugin: String, reason: String) -> Self {
        Self { plugin, reason }
    }
}

impl fmt::Display for ForcePermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "policy `{}`: {}", self.plugin, self.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Request;

    struct Fixed(Vec<Vote>);

    impl Policy for Fixed {
        fn votes(&self, _: Hook, _: &Facts, bundled: bool) -> Vec<Vote> {
            self.0.iter().filter(|vote| vote.bundled == bundled).cloned().collect()
        }
    }

    fn vote(plugin: &str, answer: Answer) -> Vote {
        Vote {
            bundled: plugin == "bundled",
            monitor: plugin == "monitor",
            ..Vote::new(plugin.into(), String::new(), answer, String::new())
        }
    }

    fn ask(hook: Hook, votes: &[(&str, Answer)]) -> (Answer, Option<String>) {
        let policy = Fixed(
            votes
                .iter()
                .map(|(plugin, answer)| vote(plugin, answer.clone()))
                .collect(),
        );
        let decision = Decision::ask(&policy, hook, Facts::default());
        (decision.verdict, decision.plugin)
    }

    #[test]
    fn the_most_cautious_answer_wins_and_the_first_on_a_tie() {
        let votes = [
            ("a", Answer::Restart),
            ("b", Answer::Live),
            ("c", Answer::Live),
            ("bundled", Answer::Refuse),
        ];
        assert_eq!(ask(Hook::Iso, &votes), (Answer::Live, Some("b".into())));
    }

    #[test]
    fn the_bundled_policy_answers_when_all_others_abstain_or_only_watch() {
        let votes = [
            ("a", Answer::Abstain),
            ("monitor", Answer::Refuse),
            ("bundled", Answer::Force),
        ];
        assert_eq!(ask(Hook::Shutdown, &votes), (Answer::Force, Some("bundled".into())));
    }

    #[test]
    fn a_users_pass_does_not_overrule_the_bundled_storage_check() {
        let fail = Answer::on_failure(Hook::Storage);
        assert_eq!(
            ask(Hook::Storage, &[("a", Answer::Pass), ("bundled", fail.clone())]).0,
            fail
        );
    }

    #[test]
    fn silence_allows_at_admit_and_nowhere_else() {
        assert_eq!(ask(Hook::Admit, &[]).0, Answer::Allow);
        assert_eq!(ask(Hook::Escalate, &[]).0, Answer::GiveUp);
        assert_eq!(ask(Hook::Storage, &[]).0.name(), "fail");
    }

    #[test]
    fn an_answer_of_another_hook_refuses() {
        assert_eq!(
            ask(Hook::Admit, &[("a", Answer::Allow), ("b", Answer::Force)]).0,
            Answer::Refuse
        );
    }

    #[test]
    fn no_verdict_overrides_never_force() {
        let policy = Fixed(vec![vote("a", Answer::Force)]);
        let permit = |never_force| {
            let request = Some(Request {
                never_force: Some(never_force),
                ..Request::default()
            });
            Decision::ask(
                &policy,
                Hook::Shutdown,
                Facts {
                    request,
                    ..Facts::default()
                },
            )
            .force_permit()
        };
        assert!(permit(false).is_some());
        assert!(permit(true).is_none());
    }
}
