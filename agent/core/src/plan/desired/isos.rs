//! The catalogue's ISOs in the drives of the persistent definition.

use super::media;
use super::state::{Desired, MissingIso};
use crate::domain::Definition;
use crate::names::{DriveName, HostPath, PlainName};
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::record::{Record, Shelf};
use crate::remedy::CommandLine;
use crate::spec::Cdrom;

/// The file of a catalogue ISO, if the catalogue has the name and the file.
pub fn file_of(inputs: Inputs, iso: &PlainName) -> Option<HostPath> {
    let digest = &inputs.world().entry(Shelf::Isos, iso)?.digest;
    let is_stored = inputs.world().stored.contains_key(&(Shelf::Isos, digest.clone()));
    is_stored.then(|| inputs.host().iso_file(digest))
}

/// The ISO that the record wants in the drive.
pub fn declared_in<'a>(record: &'a Record, drive: &str) -> Option<&'a PlainName> {
    let (_, iso) = record.isos().find(|(target, _)| ***target == *drive)?;
    iso
}

/// How a step's summary names what goes into a drive.
pub fn words(iso: Option<&PlainName>) -> String {
    iso.map_or("no CD".to_owned(), |name| format!("the ISO `{name}`"))
}

/// Gives each entry of the spec's `cdroms` a drive. A new managed domain gets at least one.
pub fn with_drives(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    let declared = desired.record.spec.cdroms.as_ref().map_or(0, Vec::len);
    let least = usize::from(!inputs.has_domain());
    for index in 0..declared.max(least).max(desired.record.iso_drives.len()) {
        let drive = match desired.record.iso_drives.get(index) {
            Some(drive) if media::may_use(inputs, &desired, drive) => drive.clone(),
            _ => spare_or_free_drive(inputs, &desired)?,
        };
        if desired.persistent().drive(&drive).is_none() {
            desired = media::load(inputs, desired, &drive, None, "an empty CD drive")?;
        }
        match desired.record.iso_drives.get_mut(index) {
            Some(recorded) => *recorded = drive,
            None => desired.record.iso_drives.push(drive),
        }
    }
    Ok(desired)
}

fn holds_own_medium(record: &Record, drive: &DriveName) -> bool {
    let mut own = record.seed.iter().chain(&record.secrets_medium);
    own.any(|medium| medium.target == *drive)
}

/// An empty CD drive that has no use yet, or else the name for a new one.
pub fn spare_or_free_drive(inputs: Inputs, desired: &Desired) -> Result<DriveName, Problem> {
    let record = &desired.record;
    let empty = desired
        .persistent()
        .drives
        .iter()
        .filter(|drive| drive.is_cdrom && !drive.has_source);
    let mut names = empty.filter_map(|drive| drive.target.parse().ok());
    let spare = names.find(|name: &DriveName| !record.iso_drives.contains(name) && !holds_own_medium(record, name));
    spare.map_or_else(|| media::free_drive(inputs, desired), Ok)
}

/// A drive that the caller named is a CD drive. The seed's and the secrets' are not for ISOs.
pub fn check_is_for_isos(inputs: Inputs, desired: &Desired, drive: &DriveName) -> Result<(), Problem> {
    let is_cdrom = desired.persistent().drive(drive).is_some_and(|drive| drive.is_cdrom);
    if is_cdrom && !holds_own_medium(&desired.record, drive) {
        return Ok(());
    }
    let get = CommandLine::hostler("get", inputs.name(), &[]);
    Err(Problem::wrong_state(format!(
        "{drive} is not a CD drive for ISOs; {get} lists them"
    )))
}

/// Records that the drive is to hold `iso`, or nothing.
pub fn declare(mut desired: Desired, drive: &DriveName, iso: Option<&PlainName>) -> Desired {
    let record = &mut desired.record;
    let index = record
        .iso_drives
        .iter()
        .position(|known| known == drive)
        .unwrap_or(record.iso_drives.len());
    if index == record.iso_drives.len() {
        record.iso_drives.push(drive.clone());
    }
    if declared_in(record, drive) != iso {
        let cdroms = record.spec.cdroms.get_or_insert_default();
        cdroms.resize(cdroms.len().max(index + 1), Cdrom::default());
        cdroms[index].iso = iso.cloned();
    }
    desired
}

/// Declares the ISO, and loads its file into the drive. With none, the drive is emptied.
pub fn put(
    inputs: Inputs,
    desired: Desired,
    drive: &DriveName,
    iso: Option<(&PlainName, &HostPath)>,
) -> Result<Desired, Problem> {
    let (name, file) = iso.unzip();
    media::load(inputs, declare(desired, drive, name), drive, file, &words(name))
}

/// Loads every drive as the spec says. An ISO that was declared before and is missing now matters only at a boot.
pub fn load_all(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    for drive in desired.record.iso_drives.clone() {
        let Some(iso) = declared_in(&desired.record, &drive).cloned() else {
            desired = put(inputs, desired, &drive, None)?;
            continue;
        };
        match file_of(inputs, &iso) {
            Some(file) => desired = put(inputs, desired, &drive, Some((&iso, &file)))?,
            None if inputs.old_record().is_some_and(|old| old.uses_iso(&iso)) => {}
            None => desired = leave_empty(inputs, desired, drive, iso.to_string())?,
        }
    }
    Ok(desired)
}

/// Empties each drive whose ISO or file is gone, so that a guest can boot.
pub fn without_missing(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    let mut missing: Vec<(DriveName, String)> = Vec::new();
    for (drive, iso) in desired.record.isos() {
        let lacking = iso.filter(|iso| file_of(inputs, iso).is_none());
        missing.extend(lacking.map(|iso| (drive.clone(), iso.to_string())));
    }
    for (drive, path) in missing_files(inputs, desired.persistent()) {
        let name = declared_in(&desired.record, drive).map_or(path.to_string(), PlainName::to_string);
        missing.push((drive.parse()?, name));
    }
    for (drive, name) in missing {
        desired = leave_empty(inputs, desired, drive, name)?;
    }
    Ok(desired)
}

fn leave_empty(inputs: Inputs, desired: Desired, drive: DriveName, name: String) -> Result<Desired, Problem> {
    if desired.missing_isos.iter().any(|missing| missing.drive == drive) {
        return Ok(desired);
    }
    let note = format!("the ISO `{name}` is missing, so {drive} is empty");
    let mut desired = media::load(inputs, desired, &drive, None, "no CD")?;
    desired.missing_isos.push(MissingIso { name, drive });
    Ok(desired.with_note(note))
}

/// The CD drives whose file is gone, so that libvirt would not start the guest.
pub fn missing_files<'a>(inputs: Inputs, definition: &'a Definition) -> Vec<(&'a str, &'a HostPath)> {
    let needed = definition
        .drives
        .iter()
        .filter(|drive| drive.is_cdrom && !drive.optional);
    let loaded = needed.filter_map(|drive| Some((&*drive.target, drive.path.as_ref()?)));
    loaded.filter(|(_, path)| inputs.file(path).is_missing()).collect()
}
