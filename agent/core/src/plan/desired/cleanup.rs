//! What the agent remembers once the plan has run, and which of Hostler's files nothing needs any more.
//!
//! A file that the new record no longer holds stays in the record's garbage for as long as it exists.

use std::collections::BTreeSet;

use super::folder;
use super::rewrite::Base;
use super::state::{Desired, Disposition};
use crate::domain::Definition;
use crate::names::HostPath;
use crate::plan::context::Inputs;
use crate::record::{Change, Disk, Origin, Record};
use crate::snapshot::Snapshot;

#[derive(Default)]
pub struct Cleanup {
    /// Empty if the record stays as it is.
    pub changes: Vec<Change>,
    /// The files to remove, data disks aside.
    pub leftovers: Vec<HostPath>,
    /// The folder goes too, with the console's logs and the NVRAM.
    pub removes_folder: bool,
    /// The layers that the plan seals.
    pub newly_sealed: Vec<HostPath>,
    pub notes: Vec<String>,
}

/// `live` is what the guest has afterwards, if it goes on running or stays saved.
pub fn of(inputs: Inputs, desired: &Desired, live: Option<&Definition>) -> Cleanup {
    let only = |changes| Cleanup {
        changes,
        ..Cleanup::default()
    };
    let save = || Change::Save(Box::new(desired.record.clone()));
    match desired.disposition {
        Disposition::Lives if desired.disk_given_away.is_some() && desired.definition.base() == Base::None => {
            of_giver_without_domain(inputs, desired)
        }
        Disposition::Lives => of_living(inputs, desired, live),
        Disposition::TakenBack => only(vec![save()]),
        Disposition::Moved => {
            let former = inputs.workspace.former_record();
            let forget = former.map(|former| Change::Forget(former.name.clone()));
            only(forget.into_iter().chain([save()]).collect())
        }
        Disposition::Unrecorded => Cleanup::default(),
        Disposition::Released => only(vec![retire(&desired.record, Origin::Released)]),
        Disposition::Abandoned => of_abandoned(inputs, desired),
        Disposition::Destroyed => of_destroyed(inputs, desired),
    }
}

/// Hostler's files from before the plan that `record` does not hold, and that are not known to be gone.
fn garbage(inputs: Inputs, desired: &Desired, record: &Record) -> Vec<HostPath> {
    let Some(old) = desired.record_before(inputs) else {
        return Vec::new();
    };
    let disks = record.disks.iter().map(|disk| &disk.path);
    let kept: BTreeSet<&HostPath> = record.disposable_files().chain(disks).collect();
    let interim = desired.capture.iter().flat_map(|capture| &capture.interim_record);
    let dropped = old
        .disposable_files()
        .chain(&old.garbage)
        .chain(desired.disk_given_away.iter().map(|disk| &disk.path))
        .chain(interim.flat_map(Record::disposable_files))
        .filter(|path| !kept.contains(path));
    let present: BTreeSet<&HostPath> = dropped.filter(|path| !inputs.file(path).is_missing()).collect();
    present.into_iter().cloned().collect()
}

fn of_living(inputs: Inputs, desired: &Desired, live: Option<&Definition>) -> Cleanup {
    let mut record = desired.record.clone();
    let mut leftovers = Vec::new();
    if desired.definition.base() != Base::None {
        record.forget_unneeded_layers();
        forget_backups_of_lost_disks(&mut record, desired.persistent());
        record.garbage = garbage(inputs, desired, &record);
        let is_in_use = |path| {
            live.into_iter()
                .chain([desired.persistent()])
                .any(|it| it.refers_to(path))
        };
        let inspected = record
            .garbage
            .iter()
            .filter(|path| inputs.workspace.files.contains_key(*path));
        leftovers = inspected.filter(|path| !is_in_use(path)).cloned().collect();
    }
    let has_folder = !inputs.file(&record.folder).is_missing() || !desired.new_files.is_empty();
    if has_folder && let Some(mount) = folder::mount_of(inputs, &record.folder) {
        record.folder_mount = Some(mount);
    }
    // Garbage that is gone, and the folder's mount, are not worth a step. They are recorded with the next real change.
    let is_unchanged = inputs.workspace.record.as_ref().is_some_and(|old| {
        let but_for_those = Record {
            garbage: old.garbage.clone(),
            folder_mount: old.folder_mount.clone(),
            ..record.clone()
        };
        *old == but_for_those
    });
    let is_unprotected = |layer: &&HostPath| !inputs.file(layer).layer.is_read_only;
    let sealed_before: BTreeSet<&HostPath> = inputs.workspace.record.iter().flat_map(Record::sealed_layers).collect();
    let sealed: BTreeSet<&HostPath> = record.sealed_layers().collect();
    let newly_sealed = sealed
        .difference(&sealed_before)
        .copied()
        .filter(is_unprotected)
        .cloned()
        .collect();
    let mut changes = Vec::from_iter((!is_unchanged).then(|| Change::Save(Box::new(record))));
    changes.extend(desired.pulled.clone().map(Change::List));
    Cleanup {
        newly_sealed,
        changes,
        leftovers,
        ..Cleanup::default()
    }
}

/// A deleted workspace, or one whose domain is lost, that gives a disk away. Its record stays even if it has nothing
/// left, to account for the disk's old names until they are seen to be gone.
fn of_giver_without_domain(inputs: Inputs, desired: &Desired) -> Cleanup {
    let mut record = desired.record.clone();
    record.forget_unneeded_layers();
    let mut backups = std::mem::take(&mut record.backups);
    backups.retain(|(path, _)| record.holds(path));
    record.backups = backups;
    record.garbage = garbage(inputs, desired, &record);
    Cleanup {
        leftovers: record.garbage.clone(),
        changes: vec![Change::Save(Box::new(record))],
        ..Cleanup::default()
    }
}

/// Another disk may get the same path later.
fn forget_backups_of_lost_disks(record: &mut Record, persistent: &Definition) {
    let mut backups = std::mem::take(&mut record.backups);
    backups.retain(|(path, _)| record.holds(path) || persistent.refers_to(path));
    record.backups = backups;
}

/// The domain stays, and with it the files of Hostler's that it still refers to.
fn of_abandoned(inputs: Inputs, desired: &Desired) -> Cleanup {
    let is_in_use = |path: &HostPath| desired.persistent().refers_to(path);
    let mut record = desired.record.clone();
    record.forget_unneeded_layers();
    let (garbage, leftovers) = garbage(inputs, desired, &record).into_iter().partition(is_in_use);
    record.garbage = garbage;
    // A domain that only a pattern adopts has no record to end.
    let has_record_to_end = inputs.old_record().is_some() || !desired.disks_to_delete.is_empty();
    Cleanup {
        changes: Vec::from_iter(has_record_to_end.then(|| retire(&record, Origin::Retired))),
        leftovers,
        ..Cleanup::default()
    }
}

fn of_destroyed(inputs: Inputs, desired: &Desired) -> Cleanup {
    let old = &desired.record;
    let kept_disks = old.disks.iter().filter(|disk| disk.is_managed()).map(|disk| Disk {
        attached: false,
        ..disk.clone()
    });
    let mut left = Record {
        disks: kept_disks.collect(),
        layers: old.layers.clone(),
        snapshots: old.snapshots.clone(),
        ..blank(old, Origin::Retired)
    };
    left.forget_unneeded_layers();
    let note = |disk: &Disk| {
        let Disk { serial, path, .. } = disk;
        format!("the disk `{serial}` is kept at {path}, and returns when its name and serial are used again")
    };
    let note_on_snapshot = |snapshot: &Snapshot| {
        let name = &snapshot.name;
        format!("the snapshot `{name}` is kept, and returns when the workspace's name is used again")
    };
    // Going by the record, not by the files: a delete that failed may have removed them and left the folder.
    let recorded = inputs.workspace.record.as_ref().unwrap_or(old);
    let had_files = recorded.disposable_files().chain(&recorded.garbage).next().is_some();
    Cleanup {
        changes: Vec::from_iter(
            (inputs.workspace.record.as_ref() != Some(&left)).then(|| retire(&left, Origin::Retired)),
        ),
        leftovers: garbage(inputs, desired, &left),
        newly_sealed: Vec::new(),
        removes_folder: had_files || !desired.disks_to_delete.is_empty() || old.is_current(),
        notes: left
            .disks
            .iter()
            .map(note)
            .chain(left.snapshots.iter().map(note_on_snapshot))
            .collect(),
    }
}

fn blank(record: &Record, origin: Origin) -> Record {
    let (name, uuid, folder) = (record.name.clone(), record.uuid.clone(), record.folder.clone());
    Record {
        folder_mount: record.folder_mount.clone(),
        ..Record::new(name, origin, uuid, record.created, folder)
    }
}

/// What remains of a workspace that ends: nothing, or a record of the files that stay.
fn retire(record: &Record, origin: Origin) -> Change {
    let disks: Vec<Disk> = record.disks.iter().filter(|disk| disk.is_managed()).cloned().collect();
    if disks.is_empty() && record.garbage.is_empty() && record.disposable_files().next().is_none() {
        return Change::Forget(record.name.clone());
    }
    Change::Save(Box::new(Record {
        root: record.root.clone(),
        kept_roots: record.kept_roots.clone(),
        seed: record.seed.clone(),
        secrets_medium: record.secrets_medium.clone(),
        garbage: record.garbage.clone(),
        layers: record.layers.clone(),
        snapshots: record.snapshots.clone(),
        disks,
        ..blank(record, origin)
    }))
}
