//! Seals and merges a domain's layers, copies its disks, and freezes its guest. Each is safe to repeat.

use hostler_core::domain::State;
use hostler_core::domain::jobs::DiskCopy;
use hostler_core::layers::Layer;
use hostler_core::merge::Merge;
use hostler_core::names::HostPath;
use hostlerd::host::HostError;

use super::{Machine, layers};

pub fn seal(machine: &mut Machine, name: &str, overlays: &[Layer]) -> Result<(), HostError> {
    check_is_not_saved(machine, name)?;
    for overlay in overlays {
        machine.files.open(&overlay.path)?;
    }
    overlays
        .iter()
        .try_for_each(|overlay| move_drive(machine, name, &overlay.base, &overlay.path))
}

fn check_is_not_saved(machine: &Machine, name: &str) -> Result<(), HostError> {
    match machine.domains.state(name).0 {
        State::Saved => Err(HostError::failed("somebody else has hibernated the guest")),
        _ => Ok(()),
    }
}

fn move_drive(machine: &mut Machine, name: &str, from: &HostPath, to: &HostPath) -> Result<(), HostError> {
    if let Ok(guest) = machine.domains.active_guest_mut(name)
        && let Some(edit) = guest.definition().move_in_chain(from, to)?
    {
        guest.edit(edit)?;
    }
    match machine.domains.existing(name)?.definition.move_in_chain(from, to)? {
        Some(edit) => machine.domains.redefine(name, &[edit]),
        None => Ok(()),
    }
}

/// The first half of a merge. The chain reads as before.
pub fn write_into_base(machine: &mut Machine, name: &str, merge: &Merge) -> Result<(), HostError> {
    check_is_not_saved(machine, name)?;
    for file in [&merge.layer, &merge.base].into_iter().chain(&merge.above) {
        machine.files.change(file, |file| file.set_read_only(false))?;
    }
    if machine.domains.existing(name)?.definition.refers_to(&merge.base) {
        return Ok(());
    }
    let layer = machine.files.open(&merge.layer)?.clone();
    machine.files.change(&merge.base, |base| base.absorb(&layer))
}

/// The second half. It catches up on what a guest has written since the first.
pub fn leave_layer(machine: &mut Machine, name: &str, merge: &Merge) -> Result<(), HostError> {
    write_into_base(machine, name, merge)?;
    for file in &merge.above {
        machine
            .files
            .change(file, |file| file.set_backing(Some(merge.base.clone())))?;
    }
    move_drive(machine, name, &merge.layer, &merge.base)
}

pub fn begin_copies(machine: &mut Machine, name: &str, copies: &[DiskCopy]) -> Result<(), HostError> {
    let guest = machine.domains.active_guest_mut(name)?;
    if !copies.iter().all(|copy| guest.definition().refers_to(&copy.from)) {
        return Err(HostError::failed("the guest has stopped, or has lost one of the disks"));
    }
    for copy in copies {
        machine.files.open(&copy.path)?;
        layers::copy_disk(&mut machine.files, copy)?;
    }
    guest.has_copied = true;
    Ok(())
}

pub fn check_copies(machine: &Machine, name: &str) -> Result<(), HostError> {
    match machine.domains.active_guest(name) {
        Some(guest) if guest.has_copied => Ok(()),
        _ => Err(HostError::failed("the copies of the disks are not whole")),
    }
}

pub fn freeze(machine: &mut Machine, name: &str) -> Result<(), HostError> {
    let guest = machine.domains.active_guest_mut(name)?;
    if !guest.agent_answers() || guest.is_frozen {
        return Err(HostError::failed("the guest agent did not freeze the filesystems"));
    }
    guest.is_frozen = true;
    Ok(())
}

pub fn thaw(machine: &mut Machine, name: &str) -> Result<bool, HostError> {
    if matches!(machine.domains.state(name).0, State::Off | State::Absent) {
        return Ok(false);
    }
    match machine.domains.active_guest_mut(name) {
        Ok(guest) if guest.agent_answers() => Ok(std::mem::take(&mut guest.is_frozen)),
        _ => Err(HostError::failed("the guest agent did not thaw the filesystems")),
    }
}
