//! Why a request did not succeed, in terms that a caller can act on.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use super::invalid::Invalid;
use super::keywords::keywords;
use super::remedy::{Choice, CommandLine, Remedy};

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
        /// The plan is not the one that the caller expected.
        PlanChanged = "plan-changed",
        /// The workspace's state or devices rule the request out.
        WrongState = "wrong-state",
        NotAuthorized = "not-authorized",
        Busy = "busy",
        LimitExceeded = "limit-exceeded",
        HostUnavailable = "host-unavailable",
        /// The guest runs, and has not accepted a connection. It may once it has finished booting.
        GuestUnreachable = "guest-unreachable",
        StepFailed = "step-failed",
        TimedOut = "timed-out",
        Cancelled = "cancelled",
        UndoFailed = "undo-failed",
        Internal = "internal",
    }
}

keywords! {
    SubjectKind { Workspace = "workspace", Disk = "disk", Iso = "iso", Image = "image", Network = "network", Path = "path", Snapshot = "snapshot" }
}

/// The thing that a problem is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub kind: SubjectKind,
    pub name: String,
}

/// Something that a storage check found wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<String>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match (&self.expected, &self.observed) {
            (None, None) => Ok(()),
            (Some(expected), observed) => {
                write!(
                    f,
                    " (expected {expected}, observed {})",
                    observed.as_deref().unwrap_or("unknown")
                )
            }
            (None, Some(observed)) => write!(f, " (observed {observed})"),
        }
    }
}

/// What went wrong, who says so, and what to do about it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    /// It names a command that helps. It leaves out the choices of [`Remedy::Retry`], which each client words itself.
    pub message: String,
    pub findings: Vec<Finding>,
    pub subject: Option<Box<Subject>>,
    pub remedy: Option<Box<Remedy>>,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            findings: Vec::new(),
            subject: None,
            remedy: None,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidInput, message)
    }

    pub fn host_rule(message: impl fmt::Display) -> Self {
        Self::new(Reason::HostRule, format!("refused by a host rule: {message}"))
    }

    pub fn wrong_state(message: impl fmt::Display) -> Self {
        Self::new(Reason::WrongState, format!("refused: {message}"))
    }

    #[must_use]
    pub fn about(self, kind: SubjectKind, name: &str) -> Self {
        let name = name.to_owned();
        Self {
            subject: Some(Box::new(Subject { kind, name })),
            ..self
        }
    }

    /// Adds the command that helps. `advice` makes the rest of the message from it.
    #[must_use]
    pub fn advise(self, command: CommandLine, advice: impl FnOnce(&CommandLine) -> String) -> Self {
        Self {
            message: format!("{}; {}", self.message, advice(&command)),
            remedy: Some(Box::new(Remedy::Run(command))),
            ..self
        }
    }

    /// Adds the changes to the request of which any one helps.
    #[must_use]
    pub fn retry_with(self, choices: impl IntoIterator<Item = Choice>) -> Self {
        Self {
            remedy: Some(Box::new(Remedy::Retry(choices.into_iter().collect()))),
            ..self
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid.to_string())
    }
}
