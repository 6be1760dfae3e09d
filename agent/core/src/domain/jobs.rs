//! The XML that asks libvirt to put overlays on a running guest's disks, or to copy them.
//!
//! Each lists every disk. libvirt would otherwise include those that are left out.

use super::drive::Drive;
use super::element::element;
use super::parse::Definition;
use crate::layers::Layer;
use crate::names::HostPath;
use crate::spec::Format;

/// A full copy of a disk that is in no chain, as a qcow2 file.
#[derive(Clone, Debug, PartialEq)]
pub struct DiskCopy {
    pub from: HostPath,
    pub format: Format,
    pub path: HostPath,
}

/// `None` if no drive holds one of the bases.
pub fn overlays_xml(live: &Definition, overlays: &[Layer]) -> Option<String> {
    let overlay_of = |drive: &Drive| overlays.iter().find(|overlay| drive.holds(Some(&overlay.base)));
    live.disks().find_map(overlay_of)?;
    let disks = live.drives.iter().map(|drive| {
        let disk = element("disk").attr("name", &drive.target);
        match overlay_of(drive) {
            Some(overlay) => disk
                .attr("snapshot", "external")
                .child(element("driver").attr("type", Format::Qcow2))
                .child(element("source").attr("file", &overlay.path)),
            None => disk.attr("snapshot", "no"),
        }
    });
    let disks = element("disks").children(disks);
    Some(element("domainsnapshot").child(disks).to_string())
}

/// `None` unless the guest has all the disks.
pub fn copies_xml(live: &Definition, copies: &[DiskCopy]) -> Option<String> {
    if !copies.iter().all(|copy| live.refers_to(&copy.from)) {
        return None;
    }
    let disks = live.disks().map(|drive| {
        let disk = element("disk").attr("name", &drive.target);
        match copies.iter().find(|copy| drive.holds(Some(&copy.from))) {
            Some(copy) => disk
                .attr("backup", "yes")
                .attr("type", "file")
                .child(element("driver").attr("type", Format::Qcow2))
                .child(element("target").attr("file", &copy.path)),
            None => disk.attr("backup", "no"),
        }
    });
    let disks = element("disks").children(disks);
    Some(element("domainbackup").attr("mode", "push").child(disks).to_string())
}
