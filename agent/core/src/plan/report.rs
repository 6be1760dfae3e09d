//! A plan, and what planning has to tell the caller.

use super::step::{Action, Step};
use crate::difference::Difference;
use crate::domain::State;
use crate::effect::Effect;
use crate::facts::Facts;
use crate::names::{Digest, Name};
use crate::policy::Decision;
use crate::problem::Problem;
use crate::record::{Change, Record};
use crate::request::Disruption;
use crate::units::keywords;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// A failure in one of this many first steps undoes them. A later one leaves what was done.
    pub undoable: usize,
    /// The rest is for the operation's record, and is not stored with the plan.
    pub report: Report,
}

impl Plan {
    pub fn disruption(&self) -> Disruption {
        highest(&self.steps)
    }

    /// The action of each step, and each undo.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps
            .iter()
            .flat_map(|step| [&step.action].into_iter().chain(&step.undo))
    }

    /// The changes of the records that it commits last.
    pub fn changes(&self) -> &[Change] {
        let commit = self.steps.iter().rev().find_map(|step| match &step.action {
            Action::Commit(changes) => Some(changes.as_slice()),
            _ => None,
        });
        commit.unwrap_or_default()
    }

    /// The name by which libvirt knows the workspace's domain.
    pub fn domain_of<'a>(&'a self, workspace: &'a Name) -> &'a Name {
        let own = self
            .steps
            .iter()
            .find(|step| step.workspace.as_ref() == Some(workspace));
        own.and_then(|step| step.renamed_domain.as_ref()).unwrap_or(workspace)
    }

    /// The record that it commits for the workspace.
    pub fn record_of(&self, name: &Name) -> Option<&Record> {
        let mut saved = self.changes().iter().filter_map(Change::saved);
        saved.find(|record| record.name == *name)
    }
}

pub fn highest<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Disruption {
    let classes = steps.into_iter().map(|step| step.disruption);
    classes.max().unwrap_or(Disruption::None)
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub ceiling: Option<Disruption>,
    pub targets: Vec<Target>,
    pub effects: Vec<Effect>,
    /// `None` if planning was refused before the effects were known.
    pub digest: Option<Digest>,
    pub decisions: Vec<Decision>,
    pub warnings: Vec<String>,
    /// The first refusal. Planning goes on with the other workspaces, so that a dry run shows them all.
    pub(super) refusal: Option<Problem>,
    /// What `admit` is to be asked.
    pub(super) admissions: Vec<Facts>,
}

impl Report {
    /// Adds the warning, unless it has it already.
    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

keywords! {
    Outcome {
        Unchanged = "unchanged",
        Changed = "changed",
        Deferred = "deferred",
        Refused = "refused",
        Failed = "failed",
        Undone = "undone",
    }
}

/// What an operation does to one workspace.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: Name,
    pub outcome: Option<Outcome>,
    pub disruption: Disruption,
    pub state_before: Option<State>,
    pub state: Option<State>,
    pub shutdown_method: Option<String>,
    pub unverified: bool,
    /// A change is recorded, and not in effect yet.
    pub deferred: bool,
    pub device_path: Option<String>,
    pub addresses: Vec<String>,
    pub pending: Vec<Difference>,
    pub notes: Vec<String>,
}

impl Target {
    pub fn new(name: Name, state_before: Option<State>) -> Self {
        Self {
            name,
            outcome: None,
            disruption: Disruption::None,
            state_before,
            state: None,
            shutdown_method: None,
            unverified: false,
            deferred: false,
            device_path: None,
            addresses: Vec::new(),
            pending: Vec::new(),
            notes: Vec::new(),
        }
    }
}
