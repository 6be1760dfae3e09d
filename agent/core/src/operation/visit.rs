//! The entry that a session leaves in the history. It has the shape of an operation with no steps.

use super::progress::Status;
use super::state::Operation;
use crate::plan::{Outcome, Target};
use crate::policy::{Answer, Decision};
use crate::request::Disruption;
use crate::session::Visit;

/// It has a problem if `admit` has refused the visit.
pub fn entry_of_visit(visit: &Visit, id: String, admission: Decision) -> Operation {
    let name = &visit.record.name;
    let problem = (admission.verdict != Answer::Allow).then(|| admission.refusal());
    let (status, outcome) = match problem {
        Some(_) => (Status::Refused, Outcome::Refused),
        None => (Status::Succeeded, Outcome::Unchanged),
    };
    let target = Target {
        outcome: Some(outcome),
        state: Some(visit.state),
        notes: Vec::from_iter(problem.is_none().then(|| format!("let in to {}", visit.access))),
        ..Target::new(name.clone(), Some(visit.state))
    };
    Operation {
        id,
        request_id: None,
        verb: visit.access.verb(),
        subject: Some(name.clone()),
        caller: visit.caller.to_owned(),
        status,
        dry_run: false,
        disruption: Some(Disruption::None),
        ceiling: None,
        created: visit.time,
        ended: Some(visit.time),
        targets: vec![target],
        effects: vec![visit.access.effect(name)],
        plan_digest: None,
        steps: Vec::new(),
        warnings: admission.warnings(),
        decisions: vec![admission],
        problem,
        recovered: false,
    }
}
