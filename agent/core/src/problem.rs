//! Why a request did not succeed, in terms that a caller can act on.

use crate::policy::{Answer, Decision, Finding, Hook};
use crate::units::keywords;

/// Input that cannot be used. The message names the value and the fix.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Says which key or flag held the value.
    pub fn at(self, key: &str) -> Self {
        Self(format!("{key}: {}", self.0))
    }
}

keywords! {
    /// The stable cause of a [`Problem`].
    Reason {
        InvalidInput = "invalid-input",
        NotFound = "not-found",
        PolicyRefused = "policy-refused",
        PluginFailed = "plugin-failed",
        StorageCheckFailed = "storage-check-failed",
        HostRule = "host-rule",
        AboveCeiling = "above-ceiling",
        /// The workspace's state or devices rule the request out.
        WrongState = "wrong-state",
        NotAuthorized = "not-authorized",
        Busy = "busy",
        LimitExceeded = "limit-exceeded",
        HostUnavailable = "host-unavailable",
        StepFailed = "step-failed",
        TimedOut = "timed-out",
        Cancelled = "cancelled",
        UndoFailed = "undo-failed",
        Internal = "internal",
    }
}

/// What went wrong, who says so, and what to do about it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    pub findings: Vec<Finding>,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            findings: Vec::new(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidInput, message)
    }

    pub fn host_rule(message: impl std::fmt::Display) -> Self {
        Self::new(Reason::HostRule, format!("refused by a host rule: {message}"))
    }

    pub fn wrong_state(message: impl std::fmt::Display) -> Self {
        Self::new(Reason::WrongState, format!("refused: {message}"))
    }

    /// The refusal that `decision` amounts to.
    pub fn refused_by(decision: &Decision) -> Self {
        let reason = match decision.verdict {
            _ if decision.plugin_failed() => Reason::PluginFailed,
            Answer::Fail { .. } => Reason::StorageCheckFailed,
            _ => Reason::PolicyRefused,
        };
        let plugin = decision
            .plugin
            .as_ref()
            .map(|plugin| format!(" `{plugin}`"))
            .unwrap_or_default();
        let subject = match (&decision.snapshot.disk, decision.workspace()) {
            (Some(disk), _) if decision.hook == Hook::Storage => {
                let name = disk.serial.as_deref().or(disk.role.as_deref()).unwrap_or_default();
                format!(" for disk `{name}` at {}", disk.path.as_deref().unwrap_or_default())
            }
            (_, Some(workspace)) => format!(" for `{workspace}`"),
            _ => String::new(),
        };
        let findings: Vec<Finding> = decision.findings().cloned().collect();
        let why: Vec<String> = (findings.iter().map(Finding::to_string))
            .chain(Some(decision.reason.clone()).filter(|reason| !reason.is_empty()))
            .collect();
        Self {
            reason,
            message: format!("refused by policy{plugin}{subject}: {}", why.join("; ")),
            findings,
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid.0)
    }
}
