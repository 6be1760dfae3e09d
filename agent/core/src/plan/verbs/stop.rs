//! Stop: takes the guest down as policy says. It looks at no file, so that a hung disk cannot hold it up.

use super::contract::{Needs, VerbPlanner};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Base, Desired, Fate, Rewrite, open};
use crate::plan::intent::{Intent, Power, Reach};
use crate::policy::Purpose;
use crate::problem::Problem;
use crate::record::Record;
use crate::request::Disruption;

pub struct Stop {
    pub if_exists: bool,
}

impl VerbPlanner for Stop {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Shutdown
    }

    fn needs(&self, workspace: Option<&ObservedWorkspace>) -> Needs {
        Needs {
            // Without a record, nothing but the folder says what the workspace is.
            is_urgent: workspace.is_some_and(|workspace| workspace.current_record().is_some()),
            ..Needs::NOTHING
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let has_nothing_to_stop = if inputs.is_known() {
            !inputs.has_domain()
        } else {
            self.if_exists
        };
        if has_nothing_to_stop {
            return Ok(Intent::NOTHING);
        }
        Ok(stopping(open::existing(inputs)?))
    }
}

/// Policy decides by the described labels and disks. Nothing is recorded, so `adopt` can still take it back.
pub fn as_described(inputs: Inputs, described: &Record) -> Intent {
    let Some(domain) = &inputs.workspace.domain else {
        return Intent::NOTHING;
    };
    stopping(Desired {
        fate: Fate::Unrecorded,
        ..Desired::new(described.clone(), Rewrite::new(Base::Existing, domain.saved.clone()))
    })
}

fn stopping(desired: Desired) -> Intent {
    Intent::change(desired, Power::Off(Purpose::Stop), Reach::Nothing)
}
