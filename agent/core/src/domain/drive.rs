//! A definition's drives, and which of them is the root.

use roxmltree::Node;

use super::find::Find;
use super::path::{OddPath, WrittenPath};
use crate::names::{HostPath, Serial};
use crate::spec::Format;

/// A `<disk>` element.
#[derive(Clone, Debug, PartialEq)]
pub struct Drive {
    pub target: String,
    pub bus: String,
    /// QEMU's name for it, while it runs.
    pub alias: Option<String>,
    pub is_cdrom: bool,
    device: Device,
    /// `None` if it is empty, is not on this host, or has a volume or an odd path that cannot be followed.
    pub path: Option<HostPath>,
    /// Its path as it is written, if that is odd. `path` is then where the host found it to lead.
    pub odd_path: Option<OddPath>,
    pub volume: Option<(String, String)>,
    pub has_source: bool,
    pub format: String,
    pub serial: Option<String>,
    pub read_only: bool,
    pub shareable: bool,
    pub cache: Option<String>,
    pub discard: bool,
    pub keep_owner: bool,
    /// libvirt boots without it if its file is missing.
    pub optional: bool,
    pub boot_order: Option<u32>,
    /// `None` on a bus that has no drive controller, such as virtio.
    pub address: Option<DriveAddress>,
}

/// What the guest sees a drive as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Device {
    Disk,
    Cdrom,
    Floppy,
    /// A SCSI device of the host, passed through. No file can take its place.
    Lun,
}

/// A drive's place on a SCSI, SATA or IDE controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DriveAddress {
    pub controller: u32,
    pub bus: u32,
    pub target: u32,
    pub unit: u32,
}

impl DriveAddress {
    /// `attribute` reads an `<address>` element. `None` if that is another kind of address.
    pub(super) fn read<'a>(attribute: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let number = |name| attribute(name).and_then(|text| text.parse().ok()).unwrap_or(0);
        (attribute("type") == Some("drive")).then(|| Self {
            controller: number("controller"),
            bus: number("bus"),
            target: number("target"),
            unit: number("unit"),
        })
    }
}

impl Drive {
    pub(super) fn read(disk: Node) -> Self {
        let owned = |path, attribute| disk.value(path, attribute).map(str::to_owned);
        let device = match disk.attribute("device") {
            Some("cdrom") => Device::Cdrom,
            Some("floppy") => Device::Floppy,
            Some("lun") => Device::Lun,
            _ => Device::Disk,
        };
        let text = disk.value("source", "file").or(disk.value("source", "dev"));
        let (path, odd_path) = match text.and_then(WrittenPath::of) {
            Some(WrittenPath::Plain(path)) => (Some(path), None),
            Some(WrittenPath::Odd(odd)) => (None, Some(odd)),
            None => (None, None),
        };
        // A volume, a server, a folder shown as a disk, and an NVMe or vhost-user device.
        let has_other_source = ["volume", "protocol", "dir", "type"]
            .iter()
            .any(|attribute| disk.value("source", attribute).is_some());
        let keep_owner = disk
            .all("source/seclabel")
            .iter()
            .any(|label| is_about_owner(label.attribute("model")) && label.attribute("relabel") == Some("no"));
        Self {
            target: owned("target", "dev").unwrap_or_default(),
            bus: owned("target", "bus").unwrap_or_default(),
            alias: owned("alias", "name"),
            is_cdrom: device == Device::Cdrom,
            device,
            has_source: path.is_some() || odd_path.is_some() || has_other_source,
            path,
            odd_path,
            volume: owned("source", "pool").zip(owned("source", "volume")),
            format: owned("driver", "type").unwrap_or_else(|| "raw".to_owned()),
            serial: disk.content("serial").map(str::to_owned),
            read_only: device == Device::Cdrom || disk.first("readonly").is_some(),
            shareable: disk.first("shareable").is_some(),
            cache: owned("driver", "cache"),
            discard: disk.value("driver", "discard") == Some("unmap"),
            keep_owner,
            optional: disk.value("source", "startupPolicy") == Some("optional"),
            boot_order: disk.value("boot", "order").and_then(|order| order.parse().ok()),
            address: DriveAddress::read(|name| disk.value("address", name)),
        }
    }

    /// Whether its medium is `file`, or with `None` whether it is empty.
    pub fn holds(&self, file: Option<&HostPath>) -> bool {
        self.path.as_ref() == file && self.has_source == file.is_some()
    }

    /// QEMU cannot take a SATA or an IDE disk from a running guest.
    pub fn can_be_unplugged(&self) -> bool {
        !matches!(&*self.bus, "sata" | "ide")
    }

    /// Its format, if it is one that Hostler can look into.
    pub fn known_format(&self) -> Option<Format> {
        self.format.parse().ok()
    }

    /// The path that its own element gives. A volume has none.
    pub fn written_path(&self) -> Option<WrittenPath> {
        match (&self.odd_path, &self.volume) {
            (Some(odd), _) => Some(WrittenPath::Odd(odd.clone())),
            (None, Some(_)) => None,
            (None, None) => self.path.clone().map(WrittenPath::Plain),
        }
    }

    /// Why it is not known which file of this host the drive has. No storage check may pass such a drive.
    pub fn why_unknown(&self) -> Option<String> {
        if self.path.is_some() {
            return None;
        }
        if let Some((pool, volume)) = &self.volume {
            return Some(format!(
                "the volume `{volume}` cannot be found; is the pool `{pool}` active?"
            ));
        }
        let odd = self.odd_path.as_ref()?;
        Some(format!(
            "it is not known where {odd}, the path of {}, leads; the drive needs an absolute path with no `..` and no \
             control characters",
            self.target
        ))
    }
}

/// Whether a `<seclabel>` of this model decides who owns the file. One with no model stands for the host's only one.
pub(super) fn is_about_owner(model: Option<&str>) -> bool {
    model.is_none_or(|model| model == "dac")
}

/// The disk that a domain with these drives boots from, its data disks aside. With no boot orders, libvirt boots the
/// first. `None` if that is a LUN, since the disks after it are then no root either.
pub fn boot_disk(drives: &[Drive], is_data: impl Fn(&Drive) -> bool) -> Option<&Drive> {
    let candidates = drives
        .iter()
        .filter(|drive| matches!(drive.device, Device::Disk | Device::Lun) && !is_data(drive));
    let first = candidates.min_by_key(|drive| {
        let is_hostlers = drive.serial.as_deref() == Some(Serial::ROOT);
        (!is_hostlers, drive.boot_order.unwrap_or(u32::MAX))
    });
    first.filter(|drive| drive.device == Device::Disk)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drive(device: &str, target: &str, rest: &str) -> Drive {
        let xml = format!("<disk device='{device}'><target dev='{target}'/>{rest}</disk>");
        Drive::read(roxmltree::Document::parse(&xml).unwrap().root_element())
    }

    fn root_of(drives: &[Drive]) -> Option<&str> {
        boot_disk(drives, |_| false).map(|drive| &*drive.target)
    }

    #[test]
    fn the_root_is_the_disk_that_boots_and_never_a_floppy_a_cd_or_a_lun() {
        let first = "<boot order='1'/>";
        let vda = drive("disk", "vda", "");
        assert_eq!(root_of(&[drive("floppy", "fda", first), vda.clone()]), Some("vda"));
        assert_eq!(root_of(&[drive("cdrom", "sda", first), vda.clone()]), Some("vda"));
        assert_eq!(root_of(&[vda.clone(), drive("disk", "vdb", first)]), Some("vdb"));
        assert_eq!(
            root_of(&[drive("lun", "sda", ""), drive("disk", "vda", first)]),
            Some("vda")
        );
        assert_eq!(root_of(&[vda, drive("lun", "sda", first)]), None);
    }

    #[test]
    fn a_drive_with_an_odd_path_is_unknown_and_not_empty() {
        let odd = drive("disk", "vdb", "<source file='/x/sub/../db.raw'/>");
        assert!(odd.has_source && odd.why_unknown().unwrap().contains("/x/sub/../db.raw"));
        let remote = drive("disk", "vdb", "<source protocol='rbd' name='pool/image'/>");
        assert!(remote.has_source && remote.why_unknown().is_none());
        let empty = drive("cdrom", "sda", "<source startupPolicy='optional'/>");
        assert!(!empty.has_source && empty.why_unknown().is_none());
    }
}
