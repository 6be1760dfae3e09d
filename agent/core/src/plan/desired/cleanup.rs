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

#[derive(Default)]
pub struct Cleanup {
    /// Empty if the record stays as it is.
    pub changes: Vec<Change>,
    /// The files to remove, data disks aside.
    pub leftovers: Vec<HostPath>,
    /// The folder goes too, with the console's logs and the NVRAM.
    pub removes_folder: bool,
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
fn garbage(inputs: Inputs, record: &Record) -> Vec<HostPath> {
    let Some(old) = &inputs.workspace.record else {
        return Vec::new();
    };
    let kept: BTreeSet<&HostPath> = record.disposable_files().collect();
    let dropped = old
        .disposable_files()
        .chain(&old.garbage)
        .filter(|path| !kept.contains(path));
    let present: BTreeSet<&HostPath> = dropped.filter(|path| !inputs.file(path).is_missing()).collect();
    present.into_iter().cloned().collect()
}

fn of_living(inputs: Inputs, desired: &Desired, live: Option<&Definition>) -> Cleanup {
    let mut record = desired.record.clone();
    let mut leftovers = Vec::new();
    if desired.definition.base() != Base::None {
        record.garbage = garbage(inputs, &record);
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
    Cleanup {
        changes: Vec::from_iter((!is_unchanged).then(|| Change::Save(Box::new(record)))),
        leftovers,
        ..Cleanup::default()
    }
}

/// The domain stays, and with it the files of Hostler's that it still refers to.
fn of_abandoned(inputs: Inputs, desired: &Desired) -> Cleanup {
    let is_in_use = |path: &HostPath| desired.persistent().refers_to(path);
    let (garbage, leftovers) = garbage(inputs, &desired.record).into_iter().partition(is_in_use);
    let record = Record {
        garbage,
        ..desired.record.clone()
    };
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
    let left = Record {
        disks: kept_disks.collect(),
        ..blank(old, Origin::Retired)
    };
    let note = |disk: &Disk| {
        let Disk { serial, path, .. } = disk;
        format!("the disk `{serial}` is kept at {path}, and returns when its name and serial are used again")
    };
    // Going by the record, not by the files: a delete that failed may have removed them and left the folder.
    let had_files = old.disposable_files().chain(&old.garbage).next().is_some();
    Cleanup {
        changes: Vec::from_iter(
            (inputs.workspace.record.as_ref() != Some(&left)).then(|| retire(&left, Origin::Retired)),
        ),
        leftovers: garbage(inputs, &left),
        removes_folder: had_files || !desired.disks_to_delete.is_empty() || old.is_current(),
        notes: left.disks.iter().map(note).collect(),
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
        disks,
        ..blank(record, origin)
    }))
}
