//! How far an operation and each of its steps have come.

use crate::names::Name;
use crate::plan::{Action, Condition, Step, StepKind};
use crate::request::Disruption;
use crate::units::keywords;

keywords! {
    Status {
        Queued = "queued",
        Running = "running",
        Undoing = "undoing",
        Succeeded = "succeeded",
        Refused = "refused",
        Failed = "failed",
        Undone = "undone",
        UndoFailed = "undo-failed",
        Cancelled = "cancelled",
    }
}

keywords! {
    StepStatus {
        Planned = "planned",
        Running = "running",
        Done = "done",
        Failed = "failed",
        Undoing = "undoing",
        Undone = "undone",
        UndoFailed = "undo-failed",
    }
}

keywords! {
    /// What calls for a fallback step.
    Trigger { TrayLocked = "tray-locked" }
}

keywords! {
    StepFailure {
        /// A guard stopped it before it acted, so there is nothing of it to undo.
        Guarded = "guarded",
        /// It may have acted in part.
        Attempted = "attempted",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepRecord {
    pub workspace: Option<Name>,
    pub kind: StepKind,
    pub summary: String,
    pub disruption: Disruption,
    /// The kind of step that takes it back.
    pub undo: Option<StepKind>,
    pub condition: Option<Trigger>,
    /// Whether the condition held. It is looked at once, since the step itself changes the answer.
    pub condition_held: Option<bool>,
    pub status: StepStatus,
    /// It stays set once the step has been undone.
    pub failure: Option<StepFailure>,
    pub detail: String,
    pub millis: Option<u64>,
    /// Bytes done, and their total or 0.
    pub progress: (u64, u64),
}

impl StepRecord {
    pub fn planned(step: &Step) -> Self {
        let trigger = |condition: &Condition| match condition {
            Condition::TrayStaysLocked(_) | Condition::FallbackBegan => Trigger::TrayLocked,
        };
        Self {
            workspace: step.workspace.clone(),
            kind: step.action.kind(),
            summary: step.summary.clone(),
            disruption: step.disruption,
            undo: step.undo.as_ref().map(Action::kind),
            condition: step.condition.as_ref().map(trigger),
            condition_held: None,
            failure: None,
            status: StepStatus::Planned,
            detail: String::new(),
            millis: None,
            progress: (0, 0),
        }
    }

    pub fn is_of(&self, workspace: &Name) -> bool {
        self.workspace.as_ref() == Some(workspace)
    }

    /// Whether it may have changed something that has not been taken back.
    pub fn may_have_acted(&self) -> bool {
        let has_begun = !matches!(self.status, StepStatus::Planned | StepStatus::Undone);
        has_begun && !self.was_passed_over() && self.failure != Some(StepFailure::Guarded)
    }

    pub fn was_passed_over(&self) -> bool {
        self.condition_held == Some(false)
    }
}
