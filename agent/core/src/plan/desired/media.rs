//! What Hostler's own CDs and all CD drives have in common, and the secrets CD. [`super::seed`] has the other one.
//!
//! Each version of a medium has a new file name, since libvirt ignores a change to the same path.

use base64::Engine;

use super::state::{Desired, NewFile, OwnMedium};
use super::{folder, slots};
use crate::domain::render::{self, Slot};
use crate::domain::{Edit, Part};
use crate::names::{DriveName, HostPath, Sensitive};
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::record::{Medium, Origin, Secrets, Shelf};
use crate::spec::{Bus, Format};

/// The volume label by which cloud-init finds its seed.
pub const SEED_LABEL: &str = "cidata";

/// Whether the drive is Hostler's to use. Another tool may have put something else there.
pub fn may_use(inputs: Inputs, desired: &Desired, drive: &str) -> bool {
    let Some(drive) = desired.persistent().drive(drive) else {
        return true;
    };
    let isos = inputs.host().shelf(Shelf::Isos);
    let is_ours = |path: &HostPath| path.is_under(&desired.record.folder) || path.is_under(&isos);
    drive.is_cdrom && (!drive.has_source || drive.path.as_ref().is_some_and(is_ours))
}

fn bus_for_new_drives(desired: &Desired) -> Bus {
    let mut drives = desired.persistent().drives.iter();
    let has_sata = drives.any(|drive| drive.is_cdrom && drive.bus.parse() == Ok(Bus::Sata));
    let usual = if has_sata { Bus::Sata } else { Bus::Scsi };
    desired.record.spec.cdrom_bus.unwrap_or(usual)
}

/// The name for a new CD drive. [`load`] makes the drive.
pub fn free_drive(inputs: Inputs, desired: &Desired) -> Result<DriveName, Problem> {
    let bus = bus_for_new_drives(desired);
    // SCSI drives leave the first names to data disks.
    let from = if bus == Bus::Scsi { "sdm" } else { "" };
    slots::free_name(inputs, desired, bus, from)
}

/// Makes the persistent definition have the drive, with `file` in it. `what` names the file.
pub fn load(
    inputs: Inputs,
    mut desired: Desired,
    drive: &DriveName,
    file: Option<&HostPath>,
    what: &str,
) -> Result<Desired, Problem> {
    let element = match desired.persistent().drive(drive) {
        Some(present) if present.holds(file) => return Ok(desired),
        Some(_) => desired
            .persistent()
            .drive_with_file(drive, file.map(|file| (file, Format::Raw)))?,
        None => {
            let bus = bus_for_new_drives(&desired);
            let address;
            (desired, address) = slots::free_address(inputs, desired, bus)?;
            let slot = Slot {
                target: drive,
                bus: bus.as_str(),
                address,
            };
            render::cdrom(&slot, file)
        }
    };
    desired.edited(
        format!("{what} in {drive}"),
        vec![Edit::new(Part::drive(drive), [element])],
    )
}

/// `stem` is how the name of its file begins.
pub fn write(
    inputs: Inputs,
    desired: Desired,
    medium: OwnMedium,
    stem: &str,
    files: Vec<(String, Vec<u8>)>,
) -> Result<(Desired, HostPath), Problem> {
    let path = desired.record.folder.join(&format!("{stem}-{}.iso", inputs.suffix()));
    let encode = |bytes| Sensitive::new(base64::engine::general_purpose::STANDARD.encode(bytes));
    let file = NewFile::Medium {
        path: path.clone(),
        medium,
        files: files.into_iter().map(|(name, bytes)| (name, encode(bytes))).collect(),
    };
    Ok((folder::with_file(inputs, desired, file)?, path))
}

/// The medium's file, unless it is known to be lost.
pub fn present_file(inputs: Inputs, medium: Option<&Medium>) -> Option<HostPath> {
    medium?.path.clone().filter(|path| !inputs.file(path).is_missing())
}

/// Empties the seed's drive, and lets go of its file.
pub fn without_seed(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    match desired.record.seed.take() {
        Some(seed) => eject_own(inputs, desired, &seed),
        None => Ok(desired),
    }
}

/// Empties the drive of the secrets, and lets go of their file.
pub fn without_secrets(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    match desired.record.secrets_medium.take() {
        Some(secrets) => eject_own(inputs, desired, &secrets),
        None => Ok(desired),
    }
}

fn eject_own(inputs: Inputs, desired: Desired, medium: &Medium) -> Result<Desired, Problem> {
    let drive = desired.persistent().drive(&medium.target);
    if !drive.is_some_and(|drive| drive.holds(medium.path.as_ref())) {
        return Ok(desired);
    }
    load(inputs, desired, &medium.target, None, "no CD")
}

/// Writes a new secrets CD if `given` are new. A managed domain has the drive from the start, so that it can take its
/// first secrets while it runs.
pub fn with_secrets(inputs: Inputs, mut desired: Desired, given: &Secrets) -> Result<Desired, Problem> {
    let are_new = !given.is_empty() && *given != desired.record.secrets;
    if are_new {
        desired.record.secrets = given.clone();
        desired.record.secrets_pending = true;
    }
    let record = &desired.record;
    if record.secrets.is_empty() && record.origin == Origin::Adopted {
        return Ok(desired);
    }
    let mut path = record.secrets_medium.as_ref().and_then(|medium| medium.path.clone());
    let is_lost = !record.secrets.is_empty() && present_file(inputs, record.secrets_medium.as_ref()).is_none();
    if are_new || is_lost {
        let files = record
            .secrets
            .iter()
            .map(|(name, value)| (name.to_string(), value.reveal().into()));
        let files = files.collect();
        let (with_file, written) = write(inputs, desired, OwnMedium::Secrets, OwnMedium::Secrets.as_str(), files)?;
        desired = with_file;
        path = Some(written);
    }
    let (desired, target) = secrets_drive(inputs, desired)?;
    let what = if path.is_some() {
        "the secrets CD"
    } else {
        "an empty CD drive"
    };
    let mut desired = load(inputs, desired, &target, path.as_ref(), what)?;
    desired.record.secrets_medium = Some(Medium { target, path });
    Ok(desired)
}

/// The recorded drive, unless another tool has taken it, or an adopted domain's spec now names another bus.
fn secrets_drive(inputs: Inputs, mut desired: Desired) -> Result<(Desired, DriveName), Problem> {
    let recorded = desired
        .record
        .secrets_medium
        .as_ref()
        .map(|medium| medium.target.clone());
    if let Some(target) = recorded.filter(|target| may_use(inputs, &desired, target)) {
        if !is_on_another_bus(&desired, &target) {
            return Ok((desired, target));
        }
        desired = desired.edited(format!("no drive {target}"), vec![Edit::remove(Part::drive(&target))])?;
    }
    let target = free_drive(inputs, &desired)?;
    Ok((desired, target))
}

fn is_on_another_bus(desired: &Desired, drive: &str) -> bool {
    let drive = desired.persistent().drive(drive);
    let both = drive.zip(desired.record.spec.cdrom_bus);
    both.is_some_and(|(drive, wanted)| drive.bus.parse() != Ok(wanted))
}

/// An adopted domain gets its `cdrom_bus` late. The drives that may be its owner's stay, and the caller is told so.
pub fn with_note_on_bus(inputs: Inputs, mut desired: Desired) -> Desired {
    if inputs.old_record().is_some_and(|old| old.spec.cdrom_bus.is_some()) {
        return desired;
    }
    let seed = desired.record.seed.iter().map(|seed| &seed.target);
    let drives: Vec<DriveName> = seed.chain(&desired.record.iso_drives).cloned().collect();
    for drive in drives {
        if is_on_another_bus(&desired, &drive) {
            desired = desired.with_note(format!(
                "{drive} stays on its bus; `cdrom_bus` applies to the drives that Hostler adds"
            ));
        }
    }
    desired
}
