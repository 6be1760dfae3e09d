//! The words in which an operation's end is told.

use super::progress::{StepRecord, StepStatus};
use super::repair::FailedUndo;
use crate::domain::State;
use crate::plan::{Outcome, StepKind, Target};
use crate::remedy::CommandLine;
use crate::request::{Disruption, Verb};

/// A message names the states of at most this many workspaces.
const MOST_STATES: usize = 5;

/// What the verb has done, in the past tense.
pub fn deed(verb: Verb, disruption: Option<Disruption>) -> &'static str {
    match verb {
        Verb::Start if disruption == Some(Disruption::Reimage) => "rebuilt and started",
        _ => verb.traits().deed,
    }
}

/// One line about a workspace on which the operation has succeeded.
pub fn success(verb: Verb, deed: &str, target: &Target) -> String {
    let mut parts = vec![match target.outcome {
        Some(Outcome::Unchanged) => "nothing to do".to_owned(),
        Some(Outcome::Deferred) if matches!(verb, Verb::Start | Verb::Update) => {
            format!("{deed}; a change waits for the next cold boot")
        }
        Some(Outcome::Deferred) => format!("{deed} as of the next cold boot"),
        _ => deed.to_owned(),
    }];
    if let Some(method) = &target.shutdown_method {
        parts.push(format!("shutdown method: {method}"));
    }
    if target.unverified {
        parts.push("the new root is unverified".to_owned());
    }
    if let Some(state) = target.state {
        parts.push(format!("it is {state}"));
    }
    format!("{}: {}", target.name, parts.join("; "))
}

/// The message of an operation that failed for `cause` after it had begun. It says what is left behind.
pub fn failure(cause: &str, steps: &[StepRecord], targets: &[Target], unanswered: Option<&StepRecord>) -> String {
    let failed_undo = FailedUndo::among(steps);
    let mut parts = vec![cause.to_owned()];
    match &failed_undo {
        Some(undo) => parts.push(format!("taking it back failed too: {}", undo.step().detail)),
        None if steps.iter().any(|step| step.status == StepStatus::Undone) => {
            parts.push("the changes were taken back".to_owned());
        }
        None => {}
    }
    for target in targets.iter().take(MOST_STATES) {
        let state = target.state.map_or("in an unknown state", State::as_str);
        parts.push(format!("`{}` is {state}", target.name));
        let asked = unanswered.filter(|step| step.is_of(&target.name) && target.state.is_some_and(State::is_active));
        parts.extend(asked.and_then(late_answer));
    }
    if let Some(undo) = &failed_undo {
        parts.push(format!("to repair it, run {}", how_to_repair(undo)));
    }
    parts.join("; ")
}

/// A request that a guest has heard cannot be taken back.
fn late_answer(step: &StepRecord) -> Option<String> {
    let start = CommandLine::hostler("start", step.workspace.as_ref()?, &[]);
    match step.kind {
        StepKind::ShutDown => Some(format!(
            "it was asked to shut down and may still go off, and then {start} boots it"
        )),
        StepKind::UnplugDisk => Some(format!("if it still lets go of the disk, {start} plugs that in again")),
        _ => None,
    }
}

pub fn way_back(workspace: &str, snapshot: &str) -> String {
    let restore = CommandLine::hostler("snapshot restore", workspace, &[snapshot]);
    format!("; the data disks keep what the new root wrote, and {restore} returns to the snapshot from before")
}

pub fn how_to_repair(undo: &FailedUndo) -> String {
    match undo.repair() {
        Some(repair) => format!("{} {}", repair.command, repair.occasion),
        None => "the command again".to_owned(),
    }
}
