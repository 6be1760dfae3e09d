//! Which of a definition's drives is the root, and which is a data disk of the record.

use crate::domain::{self, Definition, Drive};
use crate::names::Serial;
use crate::record::{Disk, Record};

/// The disk that a domain with these drives boots from. `is_data` knows the serials of its data disks.
pub fn boot_disk(drives: &[Drive], is_data: impl Fn(&str) -> bool) -> Option<&Drive> {
    domain::boot_disk(drives, |drive| drive.serial.as_deref().is_some_and(&is_data))
}

/// The disk that a definition with these drives boots from.
pub fn root_among<'a>(record: &Record, drives: &'a [Drive]) -> Option<&'a Drive> {
    boot_disk(drives, |serial| record.disk(serial).is_some())
}

/// The disk that `definition` boots from.
pub fn root_drive<'a>(record: &Record, definition: &'a Definition) -> Option<&'a Drive> {
    root_among(record, &definition.drives)
}

pub fn drive_with_serial<'a>(definition: &'a Definition, serial: &str) -> Option<&'a Drive> {
    definition.disks().find(|drive| drive.serial.as_deref() == Some(serial))
}

/// How a disk is given to its guest.
#[derive(Clone, Debug, PartialEq)]
pub struct DiskOptions {
    pub read_only: bool,
    pub discard: bool,
    pub keep_owner: bool,
    pub cache: Option<String>,
}

impl DiskOptions {
    pub fn of_drive(drive: &Drive) -> Self {
        Self {
            read_only: drive.read_only,
            discard: drive.discard,
            keep_owner: drive.keep_owner,
            cache: drive.cache.clone(),
        }
    }

    pub fn of_disk(disk: &Disk) -> Self {
        Self {
            read_only: disk.read_only,
            discard: disk.discard,
            keep_owner: disk.keep_owner,
            cache: disk.cache.map(|cache| cache.to_string()),
        }
    }
}

/// The drive of a data disk, or with the serial `root` that of the root.
pub fn drive_of<'a>(record: &Record, definition: &'a Definition, serial: &str) -> Option<&'a Drive> {
    match serial {
        Serial::ROOT => root_drive(record, definition),
        _ => drive_with_serial(definition, serial),
    }
}
