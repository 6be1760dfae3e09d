//! MoveDisk: an AttachDisk of a managed disk that another workspace has detached, or has kept when it was deleted.
//! The plan has a section for each of the two.

use super::contract::{Needs, VerbPlanner};
use crate::names::Name;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{disks, moving, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::{Problem, Reason};
use crate::request::Disruption;
use crate::spec::DiskSpec;

pub struct MoveDisk<'a> {
    pub source: &'a Name,
    pub disk: &'a DiskSpec,
    pub next_boot: bool,
}

impl VerbPlanner for MoveDisk<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs {
            folder_entries: true,
            ..Needs::FILES
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let unobserved = || Problem::new(Reason::Internal, "the source was not observed");
        let source = Inputs {
            workspace: inputs.world().workspace(self.source).ok_or_else(unobserved)?,
            ..inputs
        };
        let serial = self.disk.serial.clone();
        if inputs.name() == self.source {
            return Ok(Intent::change(
                moving::give(source, &serial)?,
                Power::Keep,
                Scope::Nothing,
            ));
        }
        let desired = moving::receive(inputs, open::existing(inputs)?, source, self.disk)?;
        let desired = disks::define(inputs, desired, Some(&serial))?;
        let next_boot = self.next_boot;
        Ok(Intent::change(
            desired,
            Power::Keep,
            Scope::Attach { serial, next_boot },
        ))
    }
}
