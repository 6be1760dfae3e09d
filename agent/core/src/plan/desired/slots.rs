//! Free names and addresses for new drives.

use std::collections::BTreeSet;

use super::state::Desired;
use crate::domain::{Definition, Drive, render};
use crate::names::Target as DriveName;
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::spec::Bus;

/// The controller's own unit on older models.
const RESERVED_SCSI_UNIT: u32 = 7;

/// The running guest's definition, and the persistent one as it will be.
pub fn definitions<'a>(inputs: Inputs<'a>, desired: &'a Desired) -> impl Iterator<Item = &'a Definition> {
    inputs.live().into_iter().chain([desired.persistent()])
}

pub fn drives<'a>(inputs: Inputs<'a>, desired: &'a Desired) -> impl Iterator<Item = &'a Drive> {
    definitions(inputs, desired).flat_map(|definition| &definition.drives)
}

/// The first name on `bus`, from `from` on, that no definition, record or request has.
pub fn free_name(inputs: Inputs, desired: &Desired, bus: Bus, from: &str) -> Result<DriveName, Problem> {
    let mut taken: BTreeSet<&str> = drives(inputs, desired).map(|drive| &*drive.target).collect();
    let asked = inputs.request().task().into_iter().flat_map(|task| task.disks());
    taken.extend(asked.filter_map(|disk| disk.target.as_deref()));
    // A drive that another tool has dropped keeps its name, since it is put back.
    let record = &desired.record;
    taken.extend(record.attached_disks().map(|disk| &*disk.target));
    taken.extend(
        record
            .seed
            .iter()
            .chain(&record.secrets_medium)
            .map(|medium| &*medium.target),
    );
    taken.extend(record.iso_drives.iter().map(|drive| &**drive));

    let prefix = bus.prefix();
    let is_late_enough = |name: &str| !from.starts_with(prefix) || (name.len(), name) >= (from.len(), from);
    DriveName::series(prefix)
        .find(|name| is_late_enough(name) && !taken.contains(&**name))
        .ok_or_else(|| Problem::wrong_state("the domain has no free drive name"))
}

/// Adds the controller that a drive on `bus` needs, if there is none.
pub fn with_controller(desired: Desired, bus: Bus) -> Result<Desired, Problem> {
    if bus != Bus::Scsi || desired.persistent().has_scsi {
        return Ok(desired);
    }
    desired.edited("SCSI controller", vec![render::add_scsi_controller()])
}

/// A free unit on the SCSI controller. On the other buses, libvirt finds the address.
pub fn free_unit(inputs: Inputs, desired: &Desired, bus: Bus) -> Option<u32> {
    if bus != Bus::Scsi {
        return None;
    }
    let taken: BTreeSet<u32> = drives(inputs, desired).filter_map(|drive| drive.scsi_unit).collect();
    (0..).find(|unit| *unit != RESERVED_SCSI_UNIT && !taken.contains(unit))
}
