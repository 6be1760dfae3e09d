//! Reads an operation's state in a way that also suits a newer agent.

use hostler_api::v1::{self, OperationState};

/// A state that this release does not know has ended if the agent gave it an end time.
pub fn has_ended(operation: &v1::Operation) -> bool {
    match operation.state() {
        OperationState::Queued | OperationState::Running | OperationState::Undoing => false,
        OperationState::Unspecified => operation.end_time.is_some(),
        _ => true,
    }
}

/// Whether it ended before anything was planned.
pub fn is_blank(operation: &v1::Operation) -> bool {
    operation.effects.is_empty() && operation.steps.is_empty() && operation.decisions.is_empty()
}
