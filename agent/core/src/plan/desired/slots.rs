//! Free names and addresses for new drives.

use std::collections::BTreeSet;

use super::state::Desired;
use crate::domain::{Definition, Drive, DriveAddress, DrivePlace};
use crate::names::DriveName;
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::spec::Bus;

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

/// A free address for a drive on `bus`. The definition gains a controller if none has room.
pub fn free_address(inputs: Inputs, desired: Desired, bus: Bus) -> Result<(Desired, Option<DriveAddress>), Problem> {
    let place = DrivePlace::find(bus, desired.persistent(), inputs.live());
    let desired = match place.new_controller {
        Some(edit) => desired.edited("SCSI controller", vec![edit])?,
        None => desired,
    };
    Ok((desired, place.address))
}
