//! A workspace whose folder knows more than the database does. `adopt` takes it back, and until then nothing acts on a
//! record that is missing or outdated.

use super::contract::VerbPlanner;
use super::{adopt, stop};
use crate::description;
use crate::observed::Description;
use crate::plan::context::Inputs;
use crate::plan::intent::Intent;
use crate::problem::Problem;
use crate::remedy::{CommandLine, Remedy};
use crate::request::Verb;

/// What the verb wants of the workspace, unless the folder's description stands in the way.
pub fn intent(inputs: Inputs, planner: &dyn VerbPlanner) -> Result<Intent, Problem> {
    let workspace = inputs.workspace;
    let verb = inputs.request().verb().acts_as();
    let would_act = inputs.old_record().is_some() || verb == Verb::Adopt || inputs.host().adopts(inputs.name());
    match (&workspace.description, verb) {
        (Description::Ahead(described), Verb::Adopt) => adopt::take_back(inputs, described),
        (Description::Ahead(described), Verb::Stop) if !described.is_current() => planner.intent(inputs),
        (Description::Ahead(described), Verb::Stop) => Ok(stop::unrecorded(inputs, described)),
        (Description::Ahead(_), _) => {
            let adopt = CommandLine::hostler("adopt", inputs.name(), &[]);
            Err(Problem {
                remedy: Some(Box::new(Remedy::Run(adopt))),
                ..Problem::wrong_state(description::database_is_behind(workspace))
            })
        }
        // The description may be the only one that knows of the workspace's kept roots and managed disks.
        (Description::Unreadable { file, why }, _) if verb != Verb::Stop && would_act => {
            Err(Problem::wrong_state(description::cannot_be_read(workspace, file, why)))
        }
        _ => planner.intent(inputs),
    }
}
