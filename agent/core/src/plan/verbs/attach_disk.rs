//! AttachDisk: gives the workspace one data disk, and hot-plugs it into a running guest.

use super::contract::{Filesystems, Needs, VerbPlanner};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{disks, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::Problem;
use crate::request::Disruption;
use crate::spec::DiskSpec;

pub struct AttachDisk<'a> {
    pub disk: &'a DiskSpec,
    pub next_boot: bool,
}

impl VerbPlanner for AttachDisk<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs {
            filesystems: Filesystems::Of(self.disk.serial.clone()),
            ..Needs::FILES
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let serial = self.disk.serial.clone();
        let desired = disks::declare(inputs, open::existing(inputs)?, std::slice::from_ref(self.disk))?;
        let desired = disks::define(inputs, desired, Some(&serial))?;
        let next_boot = self.next_boot;
        Ok(Intent::change(
            desired,
            Power::Keep,
            Scope::Attach { serial, next_boot },
        ))
    }
}
