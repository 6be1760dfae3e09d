//! What comes before every verb: the name, the record, the domain and the folder must agree on what the workspace is.

use super::contract::VerbPlanner;
use super::{claim, described, label, renamed};
use crate::plan::context::Inputs;
use crate::plan::desired::{folder, open};
use crate::plan::intent::Intent;
use crate::problem::Problem;
use crate::request::{Task, Verb};

/// What the verb wants of one workspace. Where they disagree, `adopt` puts that right.
pub fn intent(inputs: Inputs, planner: &dyn VerbPlanner) -> Result<Intent, Problem> {
    if open::has_impossible_name(inputs.workspace) {
        return Err(open::not_found(inputs.workspace, &inputs.world().known_names));
    }
    if inputs.request().verb() != Verb::Adopt {
        folder::check_is_not_a_copy_beneath(inputs)?;
    }
    let plan = || {
        let mut intent = match renamed::intent(inputs)? {
            Some(intent) => intent,
            None => described::intent(inputs, planner)?,
        };
        // It holds for each way in which `adopt` comes to a record.
        if let (Some(Task::AdoptWithLabels { labels }), Intent::Change(goal)) = (inputs.request().task(), &mut intent) {
            label::set(&mut goal.desired.record, labels)?;
        }
        Ok(intent)
    };
    match &inputs.request().claim {
        Some(claim) => claim::intent(inputs, claim, plan),
        None => plan(),
    }
}
