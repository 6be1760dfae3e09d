//! The keys of a rule that say what it decides. The agent keeps those that say where and whether its vote counts.

use std::collections::BTreeMap;

use hostler_sdk::Span;
use serde::Deserialize;

const LONGEST_CONDITION: usize = 4096;
const LONGEST_REASON: usize = 1024;
const LONGEST_TIME: Span = Span::seconds(365 * 24 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub hook: Hook,
    pub when: String,
    pub answer: Answer,
    pub reason: String,
    pub timeout: Option<Span>,
    pub methods: Option<Vec<String>>,
    pub resend: Option<Resend>,
    /// The values that a fact such as `plan.disruption` can have. The agent gives them only when it loads the rule.
    #[serde(default)]
    pub words: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hook {
    Shutdown,
    Escalate,
    Iso,
    Storage,
    Admit,
}

/// The agent has checked that the rule's hook has its answer.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Refuse,
    Hibernate,
    Graceful,
    Force,
    GiveUp,
    Wait,
    NextBoot,
    Live,
    ForceTray,
    Restart,
    Pass,
    Fail,
    Allow,
    Abstain,
    Warn,
}

/// How often the power button is pressed again.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub enum Resend {
    Every(Span),
    Never,
}

impl TryFrom<String> for Resend {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse() {
            _ if text == "never" => Ok(Self::Never),
            Ok(span) if span > Span(0) && span <= LONGEST_TIME => Ok(Self::Every(span)),
            _ => {
                Err("resend: write \"never\", or a duration such as \"3s\" of more than zero and at most a year".into())
            }
        }
    }
}

impl Rule {
    pub fn check_keys(&self) -> Result<(), String> {
        let is_graceful = self.answer == Answer::Graceful;
        let is_wait = self.answer == Answer::Wait;
        let is_method = |method: &String| method == "agent" || method == "acpi";
        let are_usable = |methods: &Vec<String>| (1..=8).contains(&methods.len()) && methods.iter().all(is_method);

        if self.when.trim().is_empty() {
            return Err("when: it is empty; write `true` for a rule that always applies".into());
        }
        if self.when.len() > LONGEST_CONDITION {
            return Err(format!("when: it is longer than {LONGEST_CONDITION} bytes"));
        }
        if self.reason.trim().is_empty() || self.reason.len() > LONGEST_REASON {
            return Err(format!(
                "reason: write 1 to {LONGEST_REASON} bytes for the caller to read"
            ));
        }
        if self.timeout.is_some() && !is_graceful && !is_wait {
            return Err("timeout: only the answers `graceful` and `wait` have one".into());
        }
        if is_wait && self.timeout.is_none_or(|timeout| timeout == Span(0)) {
            return Err("timeout: the answer `wait` needs one of more than zero, such as \"5m\"".into());
        }
        if (self.methods.is_some() || self.resend.is_some()) && !is_graceful {
            return Err("only the answer `graceful` has `methods` and `resend`".into());
        }
        if !self.methods.as_ref().is_none_or(are_usable) {
            return Err("methods: list 1 to 8 of \"agent\" and \"acpi\"".into());
        }
        if self.timeout > Some(LONGEST_TIME) {
            return Err("timeout: it can be at most a year".into());
        }
        Ok(())
    }
}
