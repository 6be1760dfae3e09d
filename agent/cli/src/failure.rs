//! How a command ends when it does not succeed: an exit code and one last line.

use std::error::Error;

use hostler_api::{status, v1};
use hostler_core::problem::Invalid;
use tonic::{Code, Status};

use crate::advice;

/// The exit codes. With `Usage`, `Refused`, `Unreachable` and `NotFound`, nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Refused = 3,
    Unreachable = 4,
    NotFound = 5,
    Unknown = 6,
    /// Any failure of `exec` itself, which leaves the other codes to the program in the guest.
    ExecFailed = 125,
    /// The same for `ssh`. It is the code of ssh's own failures.
    SshFailed = 255,
}

impl From<Code> for Exit {
    fn from(code: Code) -> Self {
        match code {
            Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented => Self::Usage,
            Code::FailedPrecondition | Code::PermissionDenied | Code::Unauthenticated => Self::Refused,
            Code::Unavailable | Code::ResourceExhausted => Self::Unreachable,
            Code::NotFound => Self::NotFound,
            _ => Self::Failed,
        }
    }
}

/// Ends the command. `main` prints the message last, made safe for a terminal.
#[derive(Debug, PartialEq)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self {
            exit,
            message: message.into(),
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Exit::Usage, message)
    }

    #[must_use]
    pub fn with_exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }

    /// What an operation that has ended amounts to. `None` if it succeeded.
    pub fn of_operation(operation: &v1::Operation) -> Option<Self> {
        match &operation.error {
            Some(error) => Some(Self::new(Code::from(error.code).into(), advice::message(error))),
            None if operation.state() == v1::OperationState::Succeeded => None,
            None => Some(Self::new(Exit::Failed, &operation.summary)),
        }
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Self::usage(invalid.to_string())
    }
}

/// For calls that change nothing. A mutation goes through `change`, where a lost connection means something else.
impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        if is_lost_connection(&status) {
            return Self::new(
                Exit::Unreachable,
                format!("lost the connection to the agent: {}", cause(&status)),
            );
        }
        match (status.code(), status::error_in(&status)) {
            (Code::Unimplemented, _) => Self::usage("the agent does not know this command; upgrade hostlerd"),
            (code, Some(error)) => Self::new(code.into(), advice::message(&error)),
            (code, None) => Self::new(code.into(), status.message()),
        }
    }
}

/// Whether the transport made this status up, so that nothing is known about what the agent did.
pub fn is_lost_connection(status: &Status) -> bool {
    let code = status.code();
    status::reason_in(status).is_none()
        && (status.source().is_some()
            || matches!(
                code,
                Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled
            ))
}

/// Whether the agent withdrew the client in the middle of a call that may have changed something.
pub fn is_withdrawal(status: &Status) -> bool {
    status.code() == Code::PermissionDenied && status::reason_in(status).is_none()
}

/// `error` and its sources, the outermost first.
pub fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The innermost reason for a status. The layers above it only say "transport error".
pub fn cause(status: &Status) -> String {
    status
        .source()
        .and_then(|source| chain(source).last())
        .map_or_else(|| status.message().into(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use hostler_core::problem::{Problem, Reason};

    use super::*;

    #[test]
    fn each_reason_has_its_documented_exit_code() {
        use Reason::*;
        for &reason in Reason::ALL {
            let expected = match reason {
                StepFailed | TimedOut | Cancelled | UndoFailed | Internal => 1,
                InvalidInput => 2,
                Busy | LimitExceeded | HostUnavailable | GuestUnreachable => 4,
                NotFound => 5,
                _ => 3,
            };
            let failure = Failure::from(status::of(&Problem::new(reason, "why"), None));
            assert_eq!(
                (failure.exit as u8, failure.message.as_str()),
                (expected, "why"),
                "{reason}"
            );
        }
    }

    #[test]
    fn a_broken_stream_is_not_taken_for_the_agents_answer() {
        assert_eq!(
            Failure::from(Status::internal("h2 protocol error")).exit,
            Exit::Unreachable
        );
    }

    #[test]
    fn an_operation_that_did_not_succeed_never_exits_with_zero() {
        for error in [None, Some(v1::Error::default())] {
            let operation = v1::Operation {
                state: v1::OperationState::Cancelled.into(),
                error,
                ..Default::default()
            };
            assert_eq!(Failure::of_operation(&operation).unwrap().exit, Exit::Failed);
        }
    }
}
