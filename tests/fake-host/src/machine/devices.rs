//! Changes to the drives and the limits of a guest. Each looks first, so it is safe to repeat.

use hostler_core::domain::{Definition, Drive, Edit, Part, Tuning};
use hostler_core::names::HostPath;
use hostler_core::spec::Format;
use hostler_core::units::Size;
use hostlerd::host::{HostError, MediumChange, Swap};

use super::domains::{Domains, refused};
use super::filesystem::FileSystem;

fn drive_in(element: &str) -> Result<Drive, HostError> {
    let mut definition = Definition::parse(&format!("<domain><devices>{element}</devices></domain>"))?;
    let drive = definition.drives.pop();
    drive.ok_or_else(|| HostError::failed("the element is no disk"))
}

fn can_be_hot_plugged(drive: &Drive) -> bool {
    matches!(drive.bus.as_str(), "virtio" | "scsi" | "usb")
}

pub fn plug(
    domains: &mut Domains,
    files: &FileSystem,
    name: &str,
    target: &str,
    element: &str,
) -> Result<(), HostError> {
    const ACTION: &str = "hot-plug the disk";
    let new = drive_in(element)?;
    let Some(guest) = domains.active_guest(name) else {
        return Ok(());
    };
    match guest.definition().drive(target) {
        Some(present) if present.path == new.path => return Ok(()),
        Some(_) => return Err(refused(ACTION, format!("target {target} already exists"))),
        None => {}
    }
    if !can_be_hot_plugged(&new) {
        return Err(refused(ACTION, format!("disk bus '{}' cannot be hotplugged", new.bus)));
    }
    domains
        .check_drive(files, name, &new)
        .map_err(|why| refused(ACTION, why))?;
    let guest = domains.active_guest_mut(name)?;
    guest.edit(Edit::new(Part::drive(target), [element]))?;
    domains.announce_detail(name);
    Ok(())
}

/// Unlike [`plug`], it fails if there is no guest, or if either definition has a drive of that name.
pub fn attach_to_both(domains: &mut Domains, files: &FileSystem, name: &str, element: &str) -> Result<(), HostError> {
    let target = drive_in(element)?.target;
    domains.active_guest_mut(name)?;
    let has_target = |definition: &Definition| definition.drive(&target).is_some();
    if domains.existing(name)?.definitions().any(has_target) {
        return Err(refused("attach the disk", format!("target {target} already exists")));
    }
    plug(domains, files, name, &target, element)?;
    domains.redefine(name, &[Edit::new(Part::drive(&target), [element])])
}

/// Only asks: a virtio disk stays until the guest lets go of it.
pub fn ask_to_unplug(domains: &mut Domains, name: &str, target: &str) -> Result<(), HostError> {
    let guest = domains.active_guest(name);
    let Some(drive) = guest.and_then(|guest| guest.definition().drive(target)).cloned() else {
        return Ok(());
    };
    if !can_be_hot_plugged(&drive) {
        return Err(refused("unplug the disk", "this type of disk cannot be hot unplugged"));
    }
    let guest = domains.active_guest_mut(name)?;
    if drive.bus == "virtio" {
        guest.hear_unplug_request(target);
    } else {
        guest.edit(Edit::remove(Part::drive(target)))?;
        domains.announce_detail(name);
    }
    Ok(())
}

pub fn change_medium(
    domains: &mut Domains,
    files: &FileSystem,
    name: &str,
    change: &MediumChange<'_>,
) -> Result<Swap, HostError> {
    const ACTION: &str = "change the medium";
    let Some(guest) = domains.active_guest(name) else {
        return Ok(Swap::Done);
    };
    let Some(drive) = guest.definition().drive(change.drive) else {
        return Err(refused(ACTION, format!("disk {} not found", change.drive)));
    };
    if drive.holds(change.file) {
        return Ok(Swap::Done);
    }
    if !change.force && guest.locked_trays().contains(change.drive) {
        return Ok(Swap::TrayLocked);
    }
    if let Some(file) = change.file {
        files.open(file).map_err(|why| refused(ACTION, why))?;
    }
    let guest = domains.active_guest_mut(name)?;
    guest.edit(Edit::new(Part::drive(change.drive), [change.element]))?;
    domains.announce_detail(name);
    Ok(Swap::Done)
}

/// With no guest, or without the device, there is nothing to do.
pub fn tune(domains: &mut Domains, name: &str, tuning: &Tuning) -> Result<(), HostError> {
    let guest = domains.active_guest(name);
    match guest.and_then(|guest| guest.definition().edit_for(tuning)) {
        Some(edit) => domains.active_guest_mut(name)?.edit(edit),
        None => Ok(()),
    }
}

pub fn grow(
    domains: &Domains,
    files: &mut FileSystem,
    name: &str,
    path: &HostPath,
    format: Format,
    size: Size,
) -> Result<(), HostError> {
    let disk = files.open(path)?;
    if format == Format::Qcow2 && disk.format() != Format::Qcow2 {
        return Err(HostError::failed(format!("cannot read {path}")).caused_by("it has no valid qcow2 header"));
    }
    if disk.size() >= size {
        return Ok(());
    }
    let others = domains.all().filter(|(other, _)| ***other != *name);
    let mut guests = others.filter_map(|(_, domain)| domain.active_guest());
    if guests.any(|guest| guest.definition().refers_to(path)) {
        return Err(HostError::failed(format!("another process is using the image {path}")));
    }
    if let Some(disk) = files.get_mut(path) {
        disk.grow_to(size);
    }
    Ok(())
}
