//! Data disks: declaring them, and bringing the persistent definition into line with the record.

use super::state::{Desired, NewFile};
use super::{folder, slots};
use crate::domain::{Drive, DriveAddress, Edit, Part, render, setting};
use crate::limits;
use crate::names::{DriveName, Serial};
use crate::observed::FileKind;
use crate::plan::context::Inputs;
use crate::plan::{remedies, rules};
use crate::problem::{Problem, SubjectKind};
use crate::record::{Disk, Record};
use crate::remedy::CommandLine;
use crate::request::Verb;
use crate::roles::{self, DiskOptions};
use crate::spec::{Bus, Cache, DiskSpec, Expect, Format};
use crate::units::Size;

/// Enters the disks in the record, and plans the files of new managed ones.
pub fn declare(inputs: Inputs, mut desired: Desired, specs: &[DiskSpec]) -> Result<Desired, Problem> {
    for spec in specs {
        let declared = match desired.record.disks.iter().position(|disk| disk.serial == spec.serial) {
            Some(index) => redeclare(inputs, desired, index, spec),
            None => add(inputs, desired, spec),
        };
        desired = declared.map_err(|problem| problem.about(SubjectKind::Disk, &spec.serial))?;
    }
    limits::count("disks", desired.record.disks.len(), limits::DISKS)?;
    Ok(desired)
}

/// The record of a disk that the workspace does not have yet.
pub fn new_disk(inputs: Inputs, desired: &Desired, spec: &DiskSpec) -> Result<Disk, Problem> {
    let format = spec.format.unwrap_or(Format::Qcow2);
    let managed_path = || Record::disk_file(&desired.record.folder, &spec.serial, format);
    let size = spec
        .size
        .map(|size| usable_size(size, format, spec.cache))
        .transpose()?;
    let (target, bus) = place(inputs, desired, spec, None)?;
    Ok(Disk {
        serial: spec.serial.clone(),
        path: spec.path.clone().unwrap_or_else(managed_path),
        format,
        size,
        target,
        bus,
        read_only: spec.read_only.unwrap_or(false),
        cache: spec.cache,
        // Hostler's own sparse files give freed blocks back. Somebody else's file keeps its allocation.
        discard: spec.discard.unwrap_or(size.is_some()),
        keep_owner: spec.keep_owner.unwrap_or(false),
        expect: spec.expect.clone().unwrap_or_default(),
        known_fs_uuid: None,
        known_mount: None,
        attached: true,
    })
}

fn add(inputs: Inputs, mut desired: Desired, spec: &DiskSpec) -> Result<Desired, Problem> {
    let mut disk = new_disk(inputs, &desired, spec)?;
    // A layer of a deleted disk, or the file of one that has moved, may still have the usual name.
    let is_garbage = |record: &Record| record.garbage.contains(&disk.path);
    if disk.is_managed() && (is_garbage(&desired.record) || inputs.workspace.record.as_ref().is_some_and(is_garbage)) {
        let name = format!("disk-{}-{}.{}", disk.serial, inputs.suffix(), disk.format);
        disk.path = disk.path.sibling(&name);
    }
    desired.record.disks.push(disk.clone());
    if !disk.is_managed() {
        return Ok(desired);
    }
    if inputs.file(&disk.path).layer.is_read_only {
        let path = &disk.path;
        return Err(Problem::wrong_state(format!(
            "{path} is a sealed layer that no record knows, and the files beside it may hold newer data; \
             put back the database that knows them, or use another serial"
        )));
    }
    // An undo leaves a disk that a guest has written to, and no record knows of it.
    if inputs.file(&disk.path).facts.exists == Some(true) {
        return Ok(desired.with_note(returns_with_data(&disk)));
    }
    folder::with_file(inputs, desired, NewFile::Disk(disk))
}

/// The size that a managed disk gets when `declared` is asked for.
pub fn usable_size(declared: Size, format: Format, cache: Option<Cache>) -> Result<Size, Problem> {
    limits::size("a disk", declared.0, limits::DISK_SIZE)?;
    // Past the host's cache, QEMU writes a raw file only in whole blocks of its filesystem.
    let is_direct = format == Format::Raw && matches!(cache, Some(Cache::None | Cache::Directsync));
    Ok(declared.rounded_up(if is_direct { 4096 } else { 512 }))
}

fn returns_with_data(disk: &Disk) -> String {
    let Disk { serial, path, .. } = disk;
    format!("the disk `{serial}` is not new: it was kept at {path}, and returns with its data")
}

fn redeclare(inputs: Inputs, mut desired: Desired, index: usize, spec: &DiskSpec) -> Result<Desired, Problem> {
    let mut disk = desired.record.disks[index].clone();
    check_is_same_disk(inputs, &disk, spec)?;
    if !disk.attached {
        (disk.target, disk.bus) = place(inputs, &desired, spec, Some(&disk))?;
        desired = desired.with_note(returns_with_data(&disk));
    }
    if let Some(expect) = spec.expect.clone().filter(|expect| *expect != disk.expect) {
        // A spec vouches only for what it names. AttachDisk accepts the disk anew.
        let anew = inputs.request().verb() == Verb::AttachDisk;
        disk.known_fs_uuid.take_if(|_| anew || expect.fs_uuid.is_some());
        disk.known_mount.take_if(|_| anew || expect.mount.is_some());
        disk.expect = expect;
    }
    let cache = spec.cache.or(disk.cache);
    desired.record.disks[index] = Disk {
        size: spec
            .size
            .map(|size| usable_size(size, disk.format, cache))
            .transpose()?,
        read_only: spec.read_only.unwrap_or(disk.read_only),
        cache,
        discard: spec.discard.unwrap_or(disk.discard),
        keep_owner: spec.keep_owner.unwrap_or(disk.keep_owner),
        attached: true,
        ..disk
    };
    Ok(desired)
}

/// Gives a recorded disk the default of each option that `spec` omits. [`declare`] leaves those as they are.
pub fn reset_omitted_options(record: &mut Record, spec: &DiskSpec) {
    let Some(disk) = record.disks.iter_mut().find(|disk| disk.serial == spec.serial) else {
        return;
    };
    disk.read_only = spec.read_only.unwrap_or(false);
    disk.cache = spec.cache;
    disk.discard = spec.discard.unwrap_or(disk.is_managed());
    disk.keep_owner = spec.keep_owner.unwrap_or(false);
    if spec.expect.is_none() {
        disk.expect = Expect::default();
    }
}

fn check_is_same_disk(inputs: Inputs, disk: &Disk, spec: &DiskSpec) -> Result<(), Problem> {
    let has_same_file = match &spec.path {
        Some(path) => !disk.is_managed() && *path == disk.path,
        None => disk.is_managed(),
    };
    let has_same_format = spec.format.is_none_or(|format| format == disk.format);
    let has_same_place =
        spec.target.as_ref().is_none_or(|target| *target == disk.target) && spec.bus.is_none_or(|bus| bus == disk.bus);
    if has_same_file && has_same_format && (has_same_place || !disk.attached) {
        return Ok(());
    }
    let Disk {
        serial,
        path,
        format,
        target,
        ..
    } = disk;
    let mut problem = Problem::wrong_state(format!(
        "the serial `{serial}` already belongs to {path} ({format} at {target})"
    ));
    let detach = CommandLine::hostler("detach-disk", inputs.name(), &["--serial", serial]);
    let advice = |detach: &CommandLine| format!("use another serial, or run {detach} first");
    if disk.is_managed() && !(has_same_file && has_same_format) {
        // That would destroy data, so it is no remedy for a program to run.
        let detach = CommandLine::hostler("detach-disk", inputs.name(), &["--serial", serial, "--delete-disk"]);
        problem.message += &format!("; {}", advice(&detach));
        return Err(problem);
    }
    Err(problem.advise(detach, advice))
}

/// The drive and bus for a disk that the record does not have attached.
fn place(inputs: Inputs, desired: &Desired, spec: &DiskSpec, kept: Option<&Disk>) -> Result<(DriveName, Bus), Problem> {
    let serial = &spec.serial;
    let has_serial = |drive: &&Drive| drive.serial.as_deref() == Some(&**serial);
    if let Some(drive) = slots::drives(inputs, desired).find(has_serial) {
        let path = spec.path.as_ref().or(kept.map(|disk| &disk.path));
        return match (drive.target.parse(), drive.bus.parse()) {
            (Ok(target), Ok(bus)) if drive.path.as_ref() == path => Ok((target, bus)),
            _ => Err(Problem::wrong_state(format!(
                "the drive {} already has the serial `{serial}`; use another",
                drive.target
            ))),
        };
    }
    let usual_bus = kept
        .map(|disk| disk.bus)
        .or(desired.record.spec.disk_bus)
        .unwrap_or(Bus::Virtio);
    let Some(target) = &spec.target else {
        let bus = spec.bus.unwrap_or(usual_bus);
        return Ok((free_name(inputs, desired, bus)?, bus));
    };
    let is_taken = slots::drives(inputs, desired).any(|drive| drive.target == **target)
        || desired.record.attached_disks().any(|disk| disk.target == *target);
    if is_taken {
        return Err(Problem::wrong_state(format!(
            "the target {target} is taken; choose another, or leave it out"
        )));
    }
    let fitting = [usual_bus, Bus::Virtio]
        .into_iter()
        .find(|bus| target.starts_with(bus.prefix()));
    Ok((target.clone(), spec.bus.or(fitting).unwrap_or(Bus::Scsi)))
}

/// A name after the root's, since libvirt boots from the first.
fn free_name(inputs: Inputs, desired: &Desired, bus: Bus) -> Result<DriveName, Problem> {
    let root = roles::root_drive(&desired.record, desired.persistent());
    slots::free_name(inputs, desired, bus, root.map_or("", |root| &root.target))
}

pub fn element(
    inputs: Inputs,
    desired: &Desired,
    disk: &Disk,
    address: Option<DriveAddress>,
) -> Result<String, Problem> {
    let drive = render::disk(disk, inputs.file(&disk.path).is_kind(FileKind::Block), address);
    Ok(setting::with_disk_limits(drive, &desired.record.spec)?)
}

/// The drive whose file a snapshot has put on top of `disk`. That file holds all that the guest has written since.
pub fn overlay_on<'a>(inputs: Inputs<'a>, desired: &'a Desired, disk: &Disk) -> Option<&'a Drive> {
    let definitions = slots::definitions(inputs, desired);
    let mut drives = definitions.filter_map(|definition| roles::drive_with_serial(definition, &disk.serial));
    drives.find(|drive| {
        drive
            .path
            .as_ref()
            .is_some_and(|top| inputs.file(top).is_built_on(&disk.path))
    })
}

/// Without its overlay a disk is back in the past, and the guest would not see it grow.
pub fn check_no_overlay(inputs: Inputs, desired: &Desired, disk: &Disk) -> Result<(), Problem> {
    let Some(drive) = overlay_on(inputs, desired, disk) else {
        return Ok(());
    };
    let (serial, top) = (&disk.serial, drive.path.as_deref().unwrap_or_default());
    let problem = Problem::wrong_state(format!(
        "a snapshot keeps the newest data of the disk `{serial}` in {top}"
    ));
    let problem = problem.about(SubjectKind::Disk, serial);
    Err(remedies::advise_merge(problem, inputs, &drive.target, &disk.path))
}

/// Makes the persistent definition hold the attached disks as they are recorded, or only the one with that serial.
pub fn define(inputs: Inputs, mut desired: Desired, only: Option<&Serial>) -> Result<Desired, Problem> {
    for index in 0..desired.record.disks.len() {
        let disk = desired.record.disks[index].clone();
        if !disk.attached || only.is_some_and(|serial| *serial != disk.serial) {
            continue;
        }
        desired = match roles::drive_with_serial(desired.persistent(), &disk.serial).cloned() {
            None => add_drive(inputs, desired, index)?,
            Some(drive) if drive.path.as_ref() == Some(&disk.path) => apply_options(inputs, desired, &disk, &drive)?,
            Some(_) if overlay_on(inputs, &desired, &disk).is_some() => desired,
            Some(drive) if drive.path.as_ref().is_some_and(|path| desired.record.is_sealed(path)) => {
                move_to_top(desired, &disk, &drive)?
            }
            Some(drive) => return Err(holds_another_file(inputs, &disk, &drive)),
        };
    }
    Ok(desired)
}

/// The drive holds a sealed layer, which the guest must not write to.
fn move_to_top(desired: Desired, disk: &Disk, drive: &Drive) -> Result<Desired, Problem> {
    let sealed = drive.path.as_ref().unwrap_or(&disk.path);
    let edit = desired.persistent().move_in_chain(sealed, &disk.path)?;
    desired.edited(
        format!("disk `{}` from {}", disk.serial, disk.path),
        Vec::from_iter(edit),
    )
}

fn add_drive(inputs: Inputs, desired: Desired, index: usize) -> Result<Desired, Problem> {
    let mut disk = desired.record.disks[index].clone();
    let (mut desired, free) = slots::free_address(inputs, desired, disk.bus)?;
    let is_in_the_way = |drive: &Drive| drive.target == *disk.target && drive.serial.as_deref() != Some(&*disk.serial);
    if slots::drives(inputs, &desired).any(is_in_the_way) {
        disk.target = free_name(inputs, &desired, disk.bus)?;
    }
    let plugged = inputs
        .live()
        .and_then(|live| roles::drive_with_serial(live, &disk.serial));
    let address = plugged.and_then(|drive| drive.address).or(free);
    let edit = Edit::new(Part::drive(&disk.target), [element(inputs, &desired, &disk, address)?]);
    let purpose = format!("disk `{}` as {}", disk.serial, disk.target);
    desired.record.disks[index] = disk;
    desired.edited(purpose, vec![edit])
}

fn apply_options(inputs: Inputs, desired: Desired, disk: &Disk, drive: &Drive) -> Result<Desired, Problem> {
    if DiskOptions::of_drive(drive) == DiskOptions::of_disk(disk) {
        return Ok(desired);
    }
    let wanted = element(inputs, &desired, disk, drive.address)?;
    let element = desired.persistent().drive_in_place_of(&drive.target, &wanted)?;
    let edit = Edit::new(Part::drive(&drive.target), [element]);
    desired.edited(format!("options of disk `{}`", disk.serial), vec![edit])
}

fn holds_another_file(inputs: Inputs, disk: &Disk, drive: &Drive) -> Problem {
    let (name, target) = (inputs.name(), &drive.target);
    let Disk { serial, path, .. } = disk;
    // Only a person can tell whether the other file is a copy, so this is no remedy for a program to run.
    let copy = remedies::copies_it(&remedies::copy_back(name, target, path, disk.format));
    let detach = CommandLine::hostler("detach-disk", name, &["--serial", serial]);
    let message =
        format!("the drive {target} has the serial `{serial}` and is not {path}; {copy}; otherwise run {detach}");
    Problem::wrong_state(message).about(SubjectKind::Disk, serial)
}

/// Takes the drive with that serial out of the persistent definition.
pub fn undefine(desired: Desired, serial: &Serial) -> Result<Desired, Problem> {
    let Some(drive) = roles::drive_with_serial(desired.persistent(), serial) else {
        return Ok(desired);
    };
    let edit = Edit::remove(Part::drive(&drive.target));
    desired.edited(format!("no disk `{serial}`"), vec![edit])
}

/// Marks a managed disk for deletion, if nobody else has it and its storage is there.
pub fn mark_for_deletion(inputs: Inputs, mut desired: Desired, disk: Disk) -> Result<Desired, Problem> {
    let serial = &disk.serial;
    check_no_snapshot_has(&desired.record, serial).map_err(|problem| problem.about(SubjectKind::Disk, serial))?;
    if let Some(folder) = disk.path.parent() {
        folder::check_is_not_away(inputs, &folder)?;
    }
    let link = inputs.file(&disk.path).link;
    if let Some((other, _)) = rules::other_users(&inputs.world().inventory, inputs.name(), &link).first() {
        let message =
            format!("the domain `{other}` refers to the disk `{serial}`, so it is not deleted; detach it there first");
        return Err(Problem::host_rule(message).about(SubjectKind::Disk, serial));
    }
    desired.record.disks.retain(|recorded| recorded.serial != *serial);
    desired.disks_to_delete.push(disk);
    Ok(desired)
}

/// A disk's layers are part of each snapshot that has the disk.
pub fn check_no_snapshot_has(record: &Record, serial: &str) -> Result<(), Problem> {
    let Some(snapshot) = record.snapshots.iter().find(|snapshot| snapshot.disk(serial).is_some()) else {
        return Ok(());
    };
    // That would destroy data, so it is no remedy for a program to run.
    let remove = CommandLine::hostler("snapshot rm", &record.name, &[&snapshot.name]);
    let mut why = format!(
        "the snapshot `{}` holds the disk `{serial}`; {remove} removes that snapshot",
        snapshot.name
    );
    if !record.is_current() {
        let create = CommandLine::hostler("update", &record.name, &["--image", "blank", "--root-size", "1MiB"]);
        why += &format!(", once {create} has brought the workspace back");
    }
    Err(Problem::wrong_state(why))
}
