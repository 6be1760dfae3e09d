//! One step, as the journal stores it and the executor runs it.

use super::action::Action;
use super::guard::Guard;
use crate::names::{HostPath, Name};
use crate::request::Disruption;

/// Drives, each with the file that it should hold.
pub type Loads = Vec<(String, Option<HostPath>)>;

/// A step with a condition is a fallback. It is passed over unless the condition holds when its turn comes.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// A guest runs, and one of these drives does not hold its file.
    TrayStaysLocked(Loads),
    /// The fallback step before this one was not passed over.
    FallbackBegan,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub workspace: Option<Name>,
    /// The name of the workspace's domain, if another tool has changed it.
    pub renamed_domain: Option<Name>,
    pub summary: String,
    pub disruption: Disruption,
    pub action: Action,
    /// Takes it back. It runs even if the action failed halfway.
    pub undo: Option<Action>,
    pub condition: Option<Condition>,
    pub guards: Vec<Guard>,
    /// The plan shows no cut of the power for this step or its undo, so no later verdict of policy may make one.
    pub forbids_force: bool,
}

impl Step {
    pub fn new(disruption: Disruption, summary: impl Into<String>, action: impl Into<Action>) -> Self {
        Self {
            workspace: None,
            renamed_domain: None,
            summary: summary.into(),
            disruption,
            action: action.into(),
            undo: None,
            condition: None,
            guards: Vec::new(),
            forbids_force: false,
        }
    }

    #[must_use]
    pub fn undone_by(self, undo: impl Into<Action>) -> Self {
        Self {
            undo: Some(undo.into()),
            ..self
        }
    }

    #[must_use]
    pub fn guarded_by(mut self, guards: impl IntoIterator<Item = Guard>) -> Self {
        self.guards.extend(guards);
        self
    }
}
