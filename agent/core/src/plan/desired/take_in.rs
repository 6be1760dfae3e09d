//! Brings the record up to the files that the domain really uses, where that can be done safely.
//!
//! An overlay comes from another tool's snapshot, or from one of Hostler's that could not be recorded. Either way it
//! holds all that the guest has written since.

use super::state::{Desired, TakenIn};
use crate::domain::Domain;
use crate::merge;
use crate::names::{HostPath, Serial};
use crate::plan::context::Inputs;
use crate::record::Record;
use crate::roles;
use crate::spec::Format;

/// An overlay that cannot be taken in stays as it is, and the verbs that it is in the way of refuse with a remedy.
pub fn reconcile(inputs: Inputs, domain: &Domain, mut desired: Desired) -> Desired {
    // A verb that looks at no file records nothing about them.
    if inputs.workspace.files.is_empty() {
        return desired;
    }
    let mut record = merge::settled(desired.record.clone(), domain);
    let mut serials = Vec::new();
    // libvirt's own record of a snapshot would go on naming the files.
    if domain.snapshots == 0 {
        for (serial, top) in tops(&record) {
            if let Some(overlays) = overlays_on(inputs, domain, &record, &serial, &top) {
                take_in(&mut record, &top, &overlays);
                serials.push(serial);
            }
        }
    }
    if record != desired.record {
        desired.record = record.clone();
        desired.taken_in = Some(TakenIn { record, serials });
    }
    desired
}

/// The root and the attached qcow2 disks that Hostler made, each with its top. A read-only one counts: it may have
/// been writable when it got the overlay.
fn tops(record: &Record) -> Vec<(String, HostPath)> {
    let root = record
        .root
        .iter()
        .map(|root| (Serial::ROOT.to_owned(), root.path.clone()));
    let disks = record
        .attached_disks()
        .filter(|disk| disk.is_managed() && disk.format == Format::Qcow2);
    root.chain(disks.map(|disk| (disk.serial.to_string(), disk.path.clone())))
        .collect()
}

/// The files on top of `top`, the uppermost first. `None` unless both definitions agree, and all lie beside it.
fn overlays_on(
    inputs: Inputs,
    domain: &Domain,
    record: &Record,
    serial: &str,
    top: &HostPath,
) -> Option<Vec<HostPath>> {
    let drive = roles::drive_of(record, &domain.persistent, serial)?;
    let file = inputs.file(drive.path.as_ref()?);
    if !file.is_built_on(top) || file.facts.problem.is_some() {
        return None;
    }
    let in_guest = domain
        .live
        .as_ref()
        .and_then(|live| roles::drive_of(record, live, serial));
    if in_guest.is_some_and(|other| other.path != drive.path) {
        return None;
    }
    let links = [&file.link].into_iter().chain(&file.chain);
    let links: Vec<_> = links.take_while(|link| link.path != *top).collect();
    let are_beside_it = links.iter().all(|link| {
        let is_no_symlink = link.resolved.as_ref() == Some(&link.path);
        is_no_symlink && link.path.parent() == top.parent()
    });
    are_beside_it.then(|| links.iter().map(|link| link.path.clone()).collect())
}

fn take_in(record: &mut Record, top: &HostPath, overlays: &[HostPath]) {
    let mut base = top;
    for overlay in overlays.iter().rev() {
        record.layers.add(overlay.clone(), base.clone());
        base = overlay;
    }
    record.garbage.retain(|path| !overlays.contains(path));
    record.move_top(top, base);
}
