//! EjectIso: empties one drive of a workspace, or all that hold ISOs of the catalogue.

use super::contract::{Needs, VerbPlanner};
use crate::names::DriveName;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{isos, media, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::Problem;
use crate::request::Disruption;

pub struct EjectIso<'a> {
    pub drive: Option<&'a DriveName>,
}

impl VerbPlanner for EjectIso<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::ISOS
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let mut desired = open::existing(inputs)?;
        let drives = match self.drive {
            Some(drive) => {
                isos::check_is_for_isos(inputs, &desired, drive)?;
                vec![drive.clone()]
            }
            None => {
                let recorded = desired.record.iso_drives.iter();
                recorded
                    .filter(|drive| media::may_use(inputs, &desired, drive))
                    .cloned()
                    .collect()
            }
        };
        for drive in &drives {
            desired = isos::put(inputs, desired, drive, None)?;
        }
        Ok(Intent::change(desired, Power::Keep, Scope::Isos(drives)))
    }
}
