//! The workspace's folder: where it is, and that its storage is there.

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
    let folder = Record::folder_under(parent, inputs.name());
    let real = inputs.file(&folder).link.resolved;
    let has_files = |record: &Record| record.origin == Origin::Managed || record.disposable_files().next().is_some();
    if inputs.old_record().is_some_and(has_files) {
        if real.as_ref() != Some(&desired.record.folder) {
            let fixed = Difference::fixed("storage", &folder, &desired.record.folder);
            desired.remarks.fixed.push(fixed);
        }
        return Ok(desired);
    }

    let inventory = &inputs.world().inventory;
    let place = inputs.file(parent);
    rules::check_client_path(inputs.host(), inventory, &place)?;
    let expected = place
        .link
        .resolved
        .as_ref()
        .map(|parent| Record::folder_under(parent, inputs.name()));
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
    let disks = record
        .disks
        .iter()
        .filter(|disk| disk.is_managed())
        .map(|disk| &disk.path);
    let mut files = record.disposable_files().chain(disks);
    files.any(|file| file.is_under(folder)).then_some(record)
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
