//! Stop: takes the guest down as policy says. It looks at no file, so that a hung disk cannot hold it up.

use super::contract::{Needs, VerbPlanner};
use crate::domain::Definition;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Base, Desired, Disposition, Rewrite, open};
use crate::plan::intent::{Intent, Power, Scope};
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
            hibernation: workspace
                .and_then(ObservedWorkspace::live)
                .is_some_and(Definition::has_device_that_may_block_hibernation),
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

/// Policy decides by the labels and disks of `record`. Nothing is recorded, so `adopt` can still put that right.
pub fn unrecorded(inputs: Inputs, record: &Record) -> Intent {
    let Some(domain) = &inputs.workspace.domain else {
        return Intent::NOTHING;
    };
    stopping(Desired {
        disposition: Disposition::Unrecorded,
        ..Desired::new(record.clone(), Rewrite::new(Base::Existing, domain.persistent.clone()))
    })
}

fn stopping(desired: Desired) -> Intent {
    Intent::change(desired, Power::Off(Purpose::Stop), Scope::Nothing)
}
