//! Why a call to the host failed.

use std::error::Error;

use hostler_core::domain::XmlError;
use hostler_core::problem::{Problem, Reason};

use crate::errors::with_causes;

/// What a caller can do about a [`HostError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostErrorKind {
    /// libvirt is away or does not answer. The call may or may not have taken effect, and can be made again.
    Unreachable,
    /// The guest, QEMU, a disk or a tool took too long. The call may still take effect.
    TimedOut,
    Failed,
}

/// Names what failed, and keeps the cause as its source. [`with_causes`] prints both.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct HostError {
    kind: HostErrorKind,
    message: String,
    #[source]
    source: Option<Box<dyn Error + Send + Sync>>,
}

impl HostError {
    pub fn unreachable(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(HostErrorKind::Unreachable, "libvirt cannot be reached").caused_by(cause)
    }

    pub fn timed_out(message: impl Into<String>) -> Self {
        Self::new(HostErrorKind::TimedOut, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(HostErrorKind::Failed, message)
    }

    fn new(kind: HostErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
        }
    }

    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        self.source = Some(cause.into());
        self
    }

    pub fn kind(&self) -> HostErrorKind {
        self.kind
    }
}

impl From<XmlError> for HostError {
    fn from(error: XmlError) -> Self {
        Self::failed("libvirt gave a definition that Hostler does not understand").caused_by(error)
    }
}

impl From<HostError> for Problem {
    fn from(error: HostError) -> Self {
        let reason = match error.kind {
            HostErrorKind::Unreachable => Reason::HostUnavailable,
            HostErrorKind::TimedOut => Reason::TimedOut,
            HostErrorKind::Failed => Reason::StepFailed,
        };
        Self::new(reason, with_causes(&error))
    }
}
