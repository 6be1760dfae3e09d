//! The workspace's folder: where it is, and that its storage is there.

use std::path::Path;

use super::state::{Desired, NewFile};
use crate::difference::Difference;
use crate::names::HostPath;
use crate::observed::{FileKind, ObservedWorkspace};
use crate::plan::context::Inputs;
use crate::plan::rules;
use crate::problem::{Problem, SubjectKind};
use crate::record::{Origin, Record};
use crate::remedy::CommandLine;
use crate::spec::Spec;

/// The folder under which the spec wants the workspace's own.
pub fn parent<'a>(spec: &'a Spec, workspace: &'a ObservedWorkspace) -> Option<&'a HostPath> {
    spec.storage.as_ref()?.dir.as_ref().or(workspace.pool_folder.as_ref())
}

/// Moves the workspace's folder to where `given` says, unless it has files already.
pub fn place(inputs: Inputs, mut desired: Desired, given: &Spec) -> Result<Desired, Problem> {
    let Some(parent) = parent(given, inputs.workspace) else {
        return match given.storage.as_ref().and_then(|storage| storage.pool.as_ref()) {
            Some(pool) => Err(Problem::wrong_state(format!(
                "libvirt has no active pool `{pool}` that is backed by a folder"
            ))),
            None => Ok(desired),
        };
    };
    let folder_name = &inputs.workspace.folder_name;
    let folder = folder_name.in_storage(parent);
    let place = inputs.file(parent);
    let has_files = |record: &Record| record.origin == Origin::Managed || record.disposable_files().next().is_some();
    if inputs.old_record().is_some_and(has_files) {
        if place.link.resolved != desired.record.folder.parent() {
            let fixed = Difference::fixed("storage", &folder, &desired.record.folder);
            desired.remarks.fixed.push(fixed);
        }
        return Ok(desired);
    }

    let inventory = &inputs.world().inventory;
    rules::check_client_path(inputs.host(), inventory, &place)?;
    let real = inputs.file(&folder).link.resolved;
    let expected = place
        .link
        .resolved
        .as_ref()
        .map(|parent| folder_name.in_storage(parent));
    let Some(real) = real.filter(|real| place.is_kind(FileKind::Folder) && Some(real) == expected.as_ref()) else {
        return Err(Problem::wrong_state(format!(
            "{parent} is not a folder, or {folder} is a link; Hostler never makes the storage folder"
        )));
    };
    rules::check_not_shared(inventory, &real)?;
    desired.record.folder = real;
    desired.record.spec.storage.clone_from(&given.storage);
    Ok(desired)
}

/// A new workspace does not move in with the domain that had its name before, and of which the agent has no record.
pub fn check_is_vacant(inputs: Inputs, record: &Record) -> Result<(), Problem> {
    let mut claims = inputs.world().inventory.claims();
    let Some(claim) = claims.find(|claim| *claim.owner != *record.name && record.may_have_made_root(&claim.link.path))
    else {
        return Ok(());
    };
    let (folder, owner) = (&record.folder, &claim.owner);
    let adopt = CommandLine::hostler("adopt", owner, &[]);
    let message = format!(
        "{folder} holds the root of the domain `{owner}`; choose another name, or run {adopt} if Hostler made that domain"
    );
    Err(Problem::wrong_state(message).about(SubjectKind::Path, folder))
}

/// The mount point that holds the folder, or would if it existed. The state folder is watched by the agent itself.
pub fn mount_of(inputs: Inputs, folder: &HostPath) -> Option<String> {
    if folder.is_under(&inputs.host().state_dir) {
        return None;
    }
    inputs.file(folder).facts.mount
}

/// The record from before the plan, if it has files in `folder`.
fn record_with_files_in<'a>(inputs: Inputs<'a>, folder: &HostPath) -> Option<&'a Record> {
    let record = inputs.workspace.record.as_ref()?;
    own_files(record).any(|file| file.is_under(folder)).then_some(record)
}

fn own_files(record: &Record) -> impl Iterator<Item = &HostPath> {
    let managed = record.disks.iter().filter(|disk| disk.is_managed());
    record.disposable_files().chain(managed.map(|disk| &disk.path))
}

/// A missing folder is gone only if the filesystem that held it is still mounted. Otherwise its files are unknown.
pub fn check_is_not_away(inputs: Inputs, folder: &HostPath) -> Result<(), Problem> {
    let Some(record) = record_with_files_in(inputs, folder) else {
        return Ok(());
    };
    if !inputs.file(folder).is_missing() || folder.is_under(&inputs.host().state_dir) {
        return Ok(());
    }
    let known_mount = record.folder_mount.as_ref().filter(|_| record.folder == *folder);
    if known_mount.is_some() && known_mount == mount_of(inputs, folder).as_ref() {
        return Ok(());
    }
    // To make the folder on a bare mount point would be wrong, so this is no remedy for a program to run.
    let make = CommandLine::new("mkdir", &["-p", folder]);
    let message = format!(
        "the workspace's folder {folder} is gone, and its storage may not be mounted; \
         mount it again, or run {make} if its files are lost for good"
    );
    Err(Problem::wrong_state(message).about(SubjectKind::Path, folder))
}

/// An unmount may lay bare an old copy of the folder, which must not be booted from or deleted in its place.
pub fn check_is_not_a_copy_beneath(inputs: Inputs) -> Result<(), Problem> {
    let Some(record) = &inputs.workspace.record else {
        return Ok(());
    };
    let folder = &record.folder;
    let (Some(known), Some(present)) = (&record.folder_mount, mount_of(inputs, folder)) else {
        return Ok(());
    };
    let is_unmounted = *known != present && Path::new(known).starts_with(&present);
    let mut files = own_files(record).filter(|file| file.is_under(folder));
    if !is_unmounted || !files.any(|file| inputs.file(file).facts.exists == Some(true)) {
        return Ok(());
    }
    let mut message =
        format!("{known} is not mounted, so {folder} may be an old copy of the workspace's folder; mount it again");
    if inputs.old_record().is_some() && inputs.has_domain() {
        // Only a person can tell whether these are the newest files, so this is no remedy for a program to run.
        let adopt = CommandLine::hostler("adopt", inputs.name(), &[]);
        message += &format!(", or run {adopt} if you have moved its files there");
    }
    Err(Problem::wrong_state(message).about(SubjectKind::Path, folder))
}

/// Adds a file that the plan makes in the workspace's folder.
pub fn with_file(inputs: Inputs, mut desired: Desired, file: NewFile) -> Result<Desired, Problem> {
    let folder = &desired.record.folder;
    check_is_not_away(inputs, folder)?;
    let mut needed = inputs.old_record().into_iter().flat_map(Record::disposable_files);
    if inputs.file(folder).is_missing() && needed.any(|file| file.is_under(folder)) {
        let message =
            format!("the workspace's folder {folder} is gone; mount its storage again, or delete the workspace");
        return Err(Problem::wrong_state(message).about(SubjectKind::Path, folder));
    }
    desired.new_files.push(file);
    Ok(desired)
}
