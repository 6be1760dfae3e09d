//! Changes to a drive that exists. What it is to the guest stays: its kind, name, address, boot order and tuning.

use super::drive::is_about_owner;
use super::edit::{Edit, Part};
use super::element::{Element, element};
use super::error::XmlError;
use super::parse::Definition;
use crate::names::HostPath;
use crate::spec::Format;

/// The children of a `<disk>` that describe its file, and would be wrong for another.
const OF_THE_FILE: [&str; 4] = ["source", "backingStore", "auth", "encryption"];

impl Definition {
    /// The drive's element with another file, or none.
    pub fn drive_with_file(&self, target: &str, file: Option<(&HostPath, Format)>) -> Result<String, XmlError> {
        let mut drive = self.copy_of_drive(target)?;
        let format = file.map_or(Format::Raw, |(_, format)| format);
        let source = element("source")
            .attr_if("file", file.map(|(path, _)| path))
            .attr_if("startupPolicy", drive.value("source", "startupPolicy"));
        let says_anything = source != element("source");
        let new = element("disk")
            .attr("type", "file")
            .child(element("driver").attr("type", format))
            .children(says_anything.then_some(source));
        take_file(&mut drive, &new);
        Ok(drive.to_string())
    }

    /// The drive's element with the file, the serial and the spec's options of `new`, which is a disk's element.
    pub fn drive_in_place_of(&self, target: &str, new: &str) -> Result<String, XmlError> {
        let mut drive = self.copy_of_drive(target)?;
        let new = Element::parse(new)?;
        let path = new.value("source", "file").or(new.value("source", "dev"));
        // The drive may name the same file in another way, such as by its volume.
        let has_the_file = self.drive(target).is_some_and(|old| {
            let has_the_format = new.value("driver", "type") == Some(old.format.as_str());
            has_the_format && path.is_some() && old.path.as_deref() == path
        });
        if !has_the_file {
            take_file(&mut drive, &new);
        }
        take_options(&mut drive, &new);
        Ok(drive.to_string())
    }

    /// The edit that moves the drive which holds `from` to `to`, another file of the same chain. `None` if no drive
    /// holds `from`. The drive no longer lists its backing files, so libvirt goes by their headers.
    pub fn move_in_chain(&self, from: &HostPath, to: &HostPath) -> Result<Option<Edit>, XmlError> {
        let Some(drive) = self.disks().find(|drive| drive.holds(Some(from))) else {
            return Ok(None);
        };
        let mut element = self.copy_of_drive(&drive.target)?;
        element.set("type", "file");
        element.remove(&["backingStore"]);
        let source = element.ensure("source");
        source.unset(&["pool", "volume", "index"]);
        source.set("file", to);
        Ok(Some(Edit::new(Part::drive(&drive.target), [element])))
    }

    fn copy_of_drive(&self, target: &str) -> Result<Element, XmlError> {
        let mut drives = self.tree().all("devices/disk").into_iter();
        let drive = drives.find(|drive| drive.value("target", "dev") == Some(target));
        let missing = || XmlError(format!("it lacks the drive {target}"));
        drive.cloned().ok_or_else(missing)
    }
}

fn take_file(drive: &mut Element, new: &Element) {
    drive.set_or_unset("type", new.get("type"));
    drive.remove(&OF_THE_FILE);
    for child in new.elements().filter(|child| OF_THE_FILE.contains(&child.name())) {
        drive.push(child.clone());
    }
    let format = new.value("driver", "type");
    let driver = drive.ensure("driver");
    driver.set("name", "qemu");
    driver.set_or_unset("type", format);
    if format != Some(Format::Qcow2.as_str()) {
        driver.remove(&["metadata_cache"]);
    }
    drive.ensure("target").unset(&["tray"]);
}

fn take_options(drive: &mut Element, new: &Element) {
    let cache = new.value("driver", "cache");
    let discard = new.value("driver", "discard");
    let driver = drive.ensure("driver");
    driver.set_or_unset("cache", cache);
    if driver.has("io", "native") && !matches!(cache, Some("none" | "directsync")) {
        // Native I/O works only around the host's cache.
        driver.unset(&["io"]);
    }
    if discard.is_some() || driver.has("discard", "unmap") {
        driver.set_or_unset("discard", discard);
    }

    let is_read_only = new.first("readonly").is_some() || drive.has("device", "cdrom");
    drive.set_flag("readonly", is_read_only);
    if let Some(serial) = new.first("serial") {
        drive.ensure("serial").set_text(serial.content());
    }

    let wanted_label = new.all("source/seclabel").into_iter().find(|label| keeps_owner(label));
    let Some(source) = drive.first_mut("source") else {
        return;
    };
    match wanted_label {
        Some(_) if source.elements().any(keeps_owner) => {}
        Some(label) => {
            source.remove_where(|child| child.name() == "seclabel" && is_about_owner(child.get("model")));
            source.push(label.clone());
        }
        None => source.remove_where(keeps_owner),
    }
}

fn keeps_owner(child: &Element) -> bool {
    child.name() == "seclabel" && is_about_owner(child.get("model")) && child.has("relabel", "no")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::edit::{Edit, Part};

    const TUNED: &str = "<disk type='file' device='disk'>\
        <driver name='qemu' type='raw' cache='none' io='native' iothread='1'/>\
        <source file='/a'><seclabel model='selinux' relabel='no'/></source><target dev='vdb' bus='virtio'/>\
        <iotune><total_iops_sec>9</total_iops_sec></iotune><serial>db</serial><boot order='2'/>\
        <address type='pci' bus='0x04'/></disk>";

    fn with_drive(drive: &str) -> Definition {
        Definition::parse(&format!("<domain><devices>{drive}</devices></domain>")).unwrap()
    }

    #[test]
    fn a_new_option_leaves_the_rest_of_the_drive() {
        let in_place = |options: &str| {
            let new = format!("<disk type='file'><driver type='raw' {options}/><source file='/a'/></disk>");
            with_drive(TUNED).drive_in_place_of("vdb", &new).unwrap()
        };
        assert_eq!(
            in_place("cache='none' discard='unmap'"),
            TUNED.replace("iothread='1'", "iothread='1' discard='unmap'")
        );
        assert_eq!(
            in_place("cache='writeback'"),
            TUNED.replace("cache='none' io='native'", "cache='writeback'")
        );
    }

    #[test]
    fn an_earlier_element_brings_back_its_file_and_not_its_boot_order() {
        let earlier = "<disk type='volume'><driver type='qcow2' cache='none'/><source pool='p' volume='v'/>\
            <target dev='vdb'/><boot order='1'/></disk>";
        let drive = with_drive(TUNED).drive_in_place_of("vdb", earlier).unwrap();
        let drive = with_drive(&drive).drives.remove(0);
        assert_eq!(drive.volume, Some(("p".to_owned(), "v".to_owned())));
        assert_eq!((&*drive.format, drive.boot_order), ("qcow2", Some(2)));
    }

    #[test]
    fn a_cd_stays_an_optional_cd_whatever_it_holds() {
        let mut definition = with_drive(
            "<disk type='block' device='cdrom'><source dev='/dev/sr0' startupPolicy='optional'/>\
             <target dev='hdc' bus='ide'/><readonly/></disk>",
        );
        let iso: HostPath = "/a.iso".parse().unwrap();
        for file in [None, Some(&iso)] {
            let drive = definition.drive_with_file("hdc", file.map(|file| (file, Format::Raw)));
            definition = with_drive(&drive.unwrap());
            let drive = &definition.drives[0];
            assert!(drive.is_cdrom && drive.optional);
            assert_eq!((drive.path.as_ref(), drive.has_source), (file, file.is_some()));
        }
        let as_disk = "<disk type='file' device='disk'><source file='/b'/></disk>";
        assert!(with_drive(&definition.drive_in_place_of("hdc", as_disk).unwrap()).drives[0].is_cdrom);
    }

    #[test]
    fn an_odd_path_stays_as_it_is_written_and_followed_through_edits() {
        let before = with_drive("<disk><source file='/x/a\tb'/><target dev='vdb'/></disk>");
        let odd = before.odd_paths().next().unwrap().clone();
        assert_eq!(odd.absolute().to_str(), Some("/x/a\tb"));
        let real: HostPath = "/y/db.raw".parse().unwrap();
        let before = before.with_followed_paths([(odd, real.clone())].into());

        let new = "<disk><driver type='raw' cache='none'/><source file='/y/db.raw'/></disk>";
        let edit = Edit::new(Part::drive("vdb"), [before.drive_in_place_of("vdb", new).unwrap()]);
        let after = before.edited(&[edit]).unwrap();
        assert!(after.refers_to(&real) && after.xml().contains("file='/x/a&#9;b'"));
    }
}
