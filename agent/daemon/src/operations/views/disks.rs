//! What `disk ls` shows: the roots and the data disks that Hostler made, with the room that each takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostler_core::names::{HostPath, Name, Serial};
use hostler_core::observed::{File, Look};
use hostler_core::record::{Origin, Record, Root};
use hostler_core::spec::Format;

use crate::host::{Host, HostError};

/// Why a disk is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskState {
    Attached,
    Detached,
    /// A root that `rollback` can return to.
    Rollback,
    /// A root that only snapshots hold.
    Snapshot,
    /// Its workspace was deleted.
    Kept,
    /// It was handed over with its domain.
    Released,
}

#[derive(Debug)]
pub struct ManagedDisk {
    pub workspace: Name,
    pub serial: String,
    pub state: DiskState,
    /// Its top layer.
    pub path: HostPath,
    pub format: Format,
    /// The size that a guest sees.
    pub size: Option<u64>,
    /// `None` unless all of its files could be inspected.
    pub room: Option<Room>,
    /// Why the size or the room is unknown.
    pub problem: Option<String>,
}

/// What all layers of a disk take up, those of its snapshots included. A stored image is none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub allocated: u64,
    /// The part that clones have too.
    pub shared: u64,
}

/// A disk as its workspace's record has it.
struct RecordedDisk<'a> {
    workspace: &'a Name,
    serial: &'a str,
    state: DiskState,
    top: &'a HostPath,
    format: Format,
    files: BTreeSet<&'a HostPath>,
}

/// In the order of `records`. Each workspace's root comes first, and its earlier roots last.
pub(super) async fn list(host: &dyn Host, records: &[Arc<Record>]) -> Result<Vec<ManagedDisk>, HostError> {
    let disks: Vec<RecordedDisk> = records.iter().flat_map(|record| disks_of(record)).collect();
    let mut looks = BTreeMap::new();
    for disk in &disks {
        for path in &disk.files {
            looks.entry(HostPath::clone(path)).or_insert(Look::Plain);
        }
        looks.insert(disk.top.clone(), Look::Disk(disk.format));
    }
    let files = host.inspect(&looks).await?;
    Ok(disks.iter().map(|disk| measured(disk, &files)).collect())
}

fn disks_of(record: &Record) -> Vec<RecordedDisk<'_>> {
    let mut tops = Vec::new();
    for root in record.root.iter().filter(is_hostlers) {
        tops.push((Serial::ROOT, DiskState::Attached, &root.path, root.format));
    }
    for disk in record.disks.iter().filter(|disk| disk.is_managed()) {
        let state = if disk.attached {
            DiskState::Attached
        } else {
            DiskState::Detached
        };
        tops.push((&*disk.serial, state, &disk.path, disk.format));
    }
    for root in record.kept_roots.iter().filter(is_hostlers) {
        tops.push((Serial::ROOT, DiskState::Rollback, &root.path, root.format));
    }
    let newest_first = record.snapshots.iter().rev();
    for root in newest_first.flat_map(|snapshot| &snapshot.root).filter(is_hostlers) {
        tops.push((Serial::ROOT, DiskState::Snapshot, &root.path, root.format));
    }

    let mut families = families(record);
    let mut counted = BTreeSet::new();
    let mut disks = Vec::new();
    for (serial, state, top, format) in tops {
        let bottom = record.layers.bottom(top);
        // A snapshot of a root that is listed already is among that root's files.
        if !counted.insert(bottom) && state == DiskState::Snapshot {
            continue;
        }
        let mut files = families.remove(bottom).unwrap_or_default();
        files.insert(top);
        disks.push(RecordedDisk {
            workspace: &record.name,
            serial,
            state: match record.origin {
                Origin::Managed | Origin::Adopted => state,
                Origin::Retired => DiskState::Kept,
                Origin::Released => DiskState::Released,
            },
            top,
            format,
            files,
        });
    }
    disks
}

/// An adopted domain's own root was made from no image.
fn is_hostlers(root: &&Root) -> bool {
    root.image.is_some()
}

/// The sealed layers, by the file at the bottom of their chains. The branches that restores have left are among them.
fn families(record: &Record) -> BTreeMap<&HostPath, BTreeSet<&HostPath>> {
    let mut families: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for layer in record.sealed_layers().collect::<BTreeSet<_>>() {
        families.entry(record.layers.bottom(layer)).or_default().insert(layer);
    }
    families
}

fn measured(disk: &RecordedDisk, files: &BTreeMap<HostPath, File>) -> ManagedDisk {
    let room = room_of(&disk.files, files);
    ManagedDisk {
        workspace: disk.workspace.clone(),
        serial: disk.serial.to_owned(),
        state: disk.state,
        path: disk.top.clone(),
        format: disk.format,
        size: files.get(disk.top).and_then(|file| file.facts.size),
        room: room.as_ref().ok().copied(),
        problem: room.err(),
    }
}

fn room_of(paths: &BTreeSet<&HostPath>, files: &BTreeMap<HostPath, File>) -> Result<Room, String> {
    let mut room = Room::default();
    for path in paths {
        let Some(file) = files.get(*path).filter(|file| !file.is_missing()) else {
            return Err(format!("{path} is missing"));
        };
        if let Some(problem) = &file.facts.problem {
            return Err(format!("{path}: {problem}"));
        }
        let Some(allocated) = file.facts.allocated else {
            return Err(format!("{path} is no regular file"));
        };
        room.allocated += allocated;
        if file.layer.names > 1 {
            room.shared += allocated;
        }
    }
    Ok(room)
}
