//! Ties the filesystems that a guest agent lists to the domain's drives.
//!
//! For each filesystem the agent names the disks beneath it, through partitions, LVM, RAID and encryption. A disk has
//! its serial only in a guest with udev, or on Windows. Otherwise it is known by its controller's PCI address and its
//! position there. The guest's own name for it says nothing: `/dev/vdb` need not be the drive `vdb`.
//!
//! The agent does not list swap, ZFS, a disk that a program uses raw, or more than one device of a btrfs.

mod places;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use hostler_core::domain::{Definition, Drive};
use hostler_core::text::printable;
use serde::Deserialize;
use serde_json::Value;

use self::places::{PciAddress, Place};

/// In characters. A longer mount point is cut.
const LONGEST_MOUNT_POINT: usize = 200;
/// What udev puts before the serial of a SCSI disk, a SATA disk and a CD drive. A virtio disk's serial has no prefix.
const SERIAL_PREFIXES: [&str; 5] = [
    "",
    "0QEMU_QEMU_HARDDISK_",
    "QEMU_HARDDISK_",
    "0QEMU_QEMU_CD-ROM_",
    "QEMU_DVD-ROM_",
];
/// Linux's block devices that lie in a file, in memory or on the network. A number follows each name.
const DEVICES_WITHOUT_A_DRIVE: [&str; 5] = ["loop", "ram", "zram", "nbd", "rbd"];
const FILESYSTEMS_OF_A_CD: [&str; 3] = ["iso9660", "udf", "cdfs"];

/// One entry of the reply to `guest-get-fsinfo`.
#[derive(Deserialize)]
struct Mount {
    /// Of the block device.
    name: String,
    #[serde(rename = "mountpoint")]
    mount_point: String,
    #[serde(rename = "type")]
    fs_type: String,
    #[serde(rename = "disk")]
    disks: Vec<ReportedDisk>,
}

#[derive(Deserialize)]
struct ReportedDisk {
    serial: Option<String>,
    /// Its numbers are -1 if the agent does not know them.
    #[serde(rename = "pci-controller")]
    controller: Value,
    bus: u64,
    target: u64,
    unit: u64,
}

/// What a reported disk is.
enum Identity<'a> {
    Drive(&'a Drive),
    /// It hangs on a PCI device that has none of the drives, such as one that the host has passed through.
    Foreign,
    Unknown,
}

/// The target of each drive that is mounted, with its shortest mount point. `None` if the reply makes no sense, or if
/// a drive that would be left out could be mounted after all.
pub fn mounted_drives(reply: &Value, live: &Definition, pci_buses: &Value) -> Option<BTreeMap<String, String>> {
    let mut mounts = Vec::<Mount>::deserialize(reply).ok()?;
    mounts.sort_by_key(|mount| mount.mount_point.len());
    let places = places::of_drives(live, pci_buses)?;

    let mut mounted = BTreeMap::new();
    let mut untied = Vec::new();
    for mount in &mounts {
        if mount.disks.is_empty() && !mount.needs_no_drive() {
            untied.push(mount);
        }
        for disk in &mount.disks {
            match disk.identify(&places) {
                Identity::Drive(drive) => {
                    let entry = mounted.entry(drive.target.clone());
                    entry.or_insert_with(|| mount.shown_mount_point());
                }
                Identity::Foreign => {}
                Identity::Unknown => untied.push(mount),
            }
        }
    }

    let mut others = live.drives.iter().filter(|drive| !mounted.contains_key(&drive.target));
    let is_in_doubt = others.any(|drive| untied.iter().any(|mount| mount.could_lie_on(drive)));
    (!is_in_doubt).then_some(mounted)
}

impl Mount {
    fn needs_no_drive(&self) -> bool {
        let family = self.name.split(|character: char| character.is_ascii_digit()).next();
        family.is_some_and(|family| DEVICES_WITHOUT_A_DRIVE.contains(&family))
    }

    fn could_lie_on(&self, drive: &Drive) -> bool {
        let is_its_type = |fs_type: &&str| self.fs_type.eq_ignore_ascii_case(fs_type);
        let fits_a_cd = FILESYSTEMS_OF_A_CD.iter().any(is_its_type);
        !drive.is_cdrom || (drive.has_source && fits_a_cd)
    }

    fn shown_mount_point(&self) -> String {
        let start: String = self.mount_point.chars().take(LONGEST_MOUNT_POINT).collect();
        printable(&start).chars().take(LONGEST_MOUNT_POINT).collect()
    }
}

impl ReportedDisk {
    fn identify<'a>(&self, places: &[Place<'a>]) -> Identity<'a> {
        if let Some(drive) = only_drive(places, |place| self.has_serial_of(place.drive)) {
            return Identity::Drive(drive);
        }
        let Ok(controller) = PciAddress::deserialize(&self.controller) else {
            return Identity::Unknown;
        };
        let is_there = |place: &Place| place.controller == Some(controller) && self.has_position_of(place);
        if let Some(drive) = only_drive(places, is_there) {
            return Identity::Drive(drive);
        }
        let is_elsewhere = |place: &Place| place.controller.is_some_and(|other| other != controller);
        if places.iter().all(is_elsewhere) {
            Identity::Foreign
        } else {
            Identity::Unknown
        }
    }

    fn has_serial_of(&self, drive: &Drive) -> bool {
        let (Some(reported), Some(serial)) = (&self.serial, &drive.serial) else {
            return false;
        };
        let prefix = reported.strip_suffix(serial.as_str());
        prefix.is_some_and(|prefix| SERIAL_PREFIXES.contains(&prefix))
    }

    fn has_position_of(&self, place: &Place) -> bool {
        // On Linux the agent gives 0 for every SCSI target.
        let may_have_target = self.target == 0 || self.target == place.position.target;
        may_have_target && self.bus == place.position.bus && self.unit == place.position.unit
    }
}

/// `None` unless exactly one drive fits.
fn only_drive<'a>(places: &[Place<'a>], fits: impl Fn(&Place) -> bool) -> Option<&'a Drive> {
    let mut fitting = places.iter().filter(|place| fits(place));
    let first = fitting.next()?;
    fitting.next().is_none().then_some(first.drive)
}
