//! Tells the agent what to observe for a request. Whatever it leaves out is unknown to the planner, and fails closed.

use std::collections::BTreeMap;

use super::root;
use crate::domain::State;
use crate::names::HostPath;
use crate::observed::{HostConfig, ObservedWorkspace};
use crate::record::{Origin, Record};
use crate::request::{Disruption, Request, Task, Verb};
use crate::spec::{Format, ImageSource};

/// How closely to look at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Look {
    /// What it is and where it lies.
    Plain,
    /// Also its size and backing files, in the format that its first bytes suggest.
    Image,
    /// Also its size and backing files, in this format.
    Disk(Format),
    /// Also its filesystems.
    Inside(Format),
}

/// Whether the request can be planned from the record and the domain alone. Stop never waits for a disk.
pub fn needs_no_files(request: &Request) -> bool {
    matches!(
        request.task(),
        Some(Task::Stop { .. } | Task::Label { .. } | Task::Adopt | Task::Release)
    )
}

/// Whether the request must be planned even if the workspace's folder does not answer. That holds for Stop, unless
/// nothing but the folder says what the workspace is.
pub fn can_do_without_description(request: &Request, seen: &ObservedWorkspace) -> bool {
    request.verb() == Verb::Stop && seen.current_record().is_some()
}

/// Whether the planner needs to know what all other domains hold. It does not for a Start that adds nothing.
pub fn needs_inventory(request: &Request, seen: &ObservedWorkspace) -> bool {
    let complete = |record: &Record| {
        let definitions = || seen.domain.iter().flat_map(|domain| domain.definitions());
        record
            .attached_disks()
            .all(|disk| definitions().all(|definition| definition.refers_to(&disk.path)))
    };
    match request.task() {
        Some(task @ Task::Start { spec: None, .. }) if seen.state() == State::Running && request.ceiling.is_none() => {
            has_new_key(task, seen) || !seen.current_record().is_some_and(complete)
        }
        _ => !needs_no_files(request),
    }
}

/// Whether the task is a Start whose key asks for a Rebuild.
pub fn has_new_key(task: &Task, seen: &ObservedWorkspace) -> bool {
    let Task::Start {
        rebuild_key: Some(key), ..
    } = task
    else {
        return false;
    };
    !key.is_empty()
        && seen
            .current_record()
            .is_some_and(|record| record.rebuild_key.as_ref() != Some(key))
}

/// The folder under which the request's spec wants the workspace's own.
pub fn storage_parent<'a>(request: &'a Request, seen: &'a ObservedWorkspace) -> Option<&'a HostPath> {
    request
        .task()?
        .spec()?
        .storage
        .as_ref()?
        .dir
        .as_ref()
        .or(seen.pool_folder.as_ref())
}

/// Where the files go of a workspace whose storage is `parent`.
pub fn folder_under(parent: &HostPath, seen: &ObservedWorkspace) -> HostPath {
    Record::folder_under(parent, &seen.name)
}

/// The files to inspect, given the record and the domain. Without a request: those that the workspace has now.
pub fn files(site: &HostConfig, request: Option<&Request>, seen: &ObservedWorkspace) -> BTreeMap<HostPath, Look> {
    let mut wanted = BTreeMap::new();
    let mut want = |path: &HostPath, look: Look| {
        let closest = wanted.entry(path.clone()).or_insert(look);
        *closest = look.max(*closest);
    };
    let task = request.and_then(Request::task);
    let recorded = seen.record.as_ref();
    let adopted = recorded.is_none_or(|record| record.origin != Origin::Managed);

    // Reading filesystems starts a program for each disk, so it is done only for those that a storage check may get.
    let external = |serial: Option<&str>, format| match task {
        Some(Task::AttachDisk { disk, .. }) if serial != Some(&disk.serial) => Look::Disk(format),
        Some(Task::DetachDisk { .. } | Task::ResizeDisk { .. }) => Look::Disk(format),
        // A saved guest is restored to be shut down.
        Some(Task::Delete { .. }) if seen.state() != State::Saved => Look::Disk(format),
        _ => Look::Inside(format),
    };

    want(&site.default_folder(&seen.name), Look::Plain);
    if let Some(parent) = request.and_then(|request| storage_parent(request, seen)) {
        want(parent, Look::Plain);
        want(&folder_under(parent, seen), Look::Plain);
    }
    if let Some(record) = recorded {
        record
            .disposable_files()
            .chain(&record.garbage)
            .chain([&record.folder])
            .for_each(|path| want(path, Look::Plain));
        record
            .roots()
            .for_each(|root| want(&root.path, Look::Disk(root.format)));
        for disk in &record.disks {
            want(
                &disk.path,
                if disk.is_managed() {
                    Look::Disk(disk.format)
                } else {
                    external(Some(&disk.serial), disk.format)
                },
            );
        }
    }
    for definition in seen.domain.iter().flat_map(|domain| domain.definitions()) {
        let root = recorded.and_then(|record| root::root_drive(record, definition));
        for (drive, path) in definition
            .drives
            .iter()
            .filter_map(|drive| Some((drive, drive.path.as_ref()?)))
        {
            let managed =
                recorded.is_some_and(|record| record.disks.iter().any(|it| it.is_managed() && it.path == *path));
            // An adopted domain's seed is known by its label.
            let seeds = adopted && task.and_then(Task::spec).is_some_and(|spec| spec.cloud_init.is_some());
            want(
                path,
                match drive.known_format() {
                    _ if drive.is_cdrom => {
                        if seeds {
                            Look::Inside(Format::Raw)
                        } else {
                            Look::Plain
                        }
                    }
                    Some(format) if managed || root == Some(drive) => Look::Disk(format),
                    format => external(drive.serial.as_deref(), format.unwrap_or(Format::Raw)),
                },
            );
        }
    }
    for disk in task.map(Task::disks).unwrap_or_default() {
        if let Some((path, format)) = disk.path.as_ref().zip(disk.format) {
            want(path, Look::Inside(format));
        }
    }
    for spec in task
        .and_then(Task::spec)
        .into_iter()
        .chain(recorded.map(|record| &record.spec))
    {
        let boot = spec.boot.iter().flat_map(|boot| boot.kernel.iter().chain(&boot.initrd));
        spec.shares
            .iter()
            .flatten()
            .map(|share| &share.path)
            .chain(boot)
            .for_each(|path| want(path, Look::Plain));
    }
    wanted
}

/// The file that a new root would be made from, given the files above. It is inspected and, if the host rules allow
/// it, hashed.
pub fn image_file(request: &Request, seen: &ObservedWorkspace) -> Option<HostPath> {
    let task = request.task()?;
    let record = seen.current_record();
    let makes_root = match task {
        Task::Rebuild { .. } => true,
        Task::Start { .. } => {
            (record.is_none() && seen.domain.is_none())
                || has_new_key(task, seen)
                || request.ceiling >= Some(Disruption::Reimage)
        }
        _ => false,
    };
    let given = task.spec().and_then(|spec| spec.image.as_ref());
    let current = record
        .and_then(|record| record.root.as_ref()?.image.as_ref())
        .map(|image| &image.source);
    match given.or(record.and_then(|record| record.spec.image.as_ref())) {
        _ if !makes_root => None,
        // The stored copy serves unless the caller names the file again.
        declared @ Some(ImageSource::Path(path)) if given.is_some() || declared != current => Some(path.clone()),
        Some(_) => None,
        None => root::base_of_own_root(seen),
    }
}
