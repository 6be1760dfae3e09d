//! Tells the agent what to observe for a request. Whatever it leaves out is unknown to the planner, and fails closed.

use std::collections::BTreeMap;

use super::desired::{folder, image};
use super::verbs;
pub use super::verbs::{Filesystems, Needs};
use crate::domain::Definition;
use crate::names::HostPath;
use crate::observed::{HostConfig, Look, ObservedWorkspace};
use crate::record::{Origin, Record};
use crate::request::{Request, Task};
use crate::roles;
use crate::spec::{Format, Spec};

/// What the request needs to know. With no workspace, it is what the request needs of the stores.
pub fn of(request: &Request, workspace: Option<&ObservedWorkspace>) -> Needs {
    verbs::of(request).needs(workspace)
}

/// The file that a new root would be made from, once [`files`] have been inspected. It is inspected too and, if the
/// host rules allow it, hashed.
pub fn image_file(request: &Request, workspace: &ObservedWorkspace) -> Option<HostPath> {
    if !of(request, Some(workspace)).image {
        return None;
    }
    image::file(request.task().and_then(Task::spec), workspace)
}

/// The files to inspect, given the record and the domain. Without a request: those that the workspace has now.
pub fn files(host: &HostConfig, request: Option<&Request>, workspace: &ObservedWorkspace) -> BTreeMap<HostPath, Look> {
    let task = request.and_then(Request::task);
    let mut looks = Looks {
        paths: BTreeMap::new(),
        filesystems: request.map_or(Filesystems::All, |request| of(request, Some(workspace)).filesystems),
    };
    let mut folders = vec![host.default_folder(&workspace.folder_name)];
    if let Some(parent) = task
        .and_then(Task::spec)
        .and_then(|spec| folder::parent(spec, workspace))
    {
        looks.add(parent, Look::Plain);
        folders.push(workspace.folder_name.in_storage(parent));
    }
    if let Some(record) = &workspace.record {
        folders.push(record.folder.clone());
        looks.add_recorded(record);
        looks.add_spec(&record.spec);
    }
    for folder in &folders {
        looks.add(folder, Look::Plain);
    }
    // An adopted domain's seed is known by its label.
    let is_adopted = workspace.record.as_ref().is_none_or(|it| it.origin != Origin::Managed);
    let seeks_seed = is_adopted && task.and_then(Task::spec).is_some_and(|spec| spec.cloud_init.is_some());
    for definition in workspace.domain.iter().flat_map(|domain| domain.definitions()) {
        looks.add_drives(definition, workspace.record.as_ref(), seeks_seed);
    }
    if let Some(task) = task {
        looks.add_task(task, workspace.record.as_ref(), &folders);
    }
    looks.paths
}

struct Looks {
    paths: BTreeMap<HostPath, Look>,
    filesystems: Filesystems,
}

impl Looks {
    fn add(&mut self, path: &HostPath, look: Look) {
        let closest = self.paths.entry(path.clone()).or_insert(look);
        *closest = look.max(*closest);
    }

    fn add_external(&mut self, path: &HostPath, serial: Option<&str>, format: Format) {
        let may_be_checked = match &self.filesystems {
            Filesystems::All => true,
            Filesystems::Of(only) => serial == Some(&**only),
            Filesystems::None => false,
        };
        if may_be_checked {
            self.add(path, Look::Inside(format));
        } else {
            self.add(path, Look::Disk(format));
        }
    }

    fn add_recorded(&mut self, record: &Record) {
        for path in record.disposable_files().chain(&record.garbage) {
            self.add(path, Look::Plain);
        }
        for root in record.roots() {
            self.add(&root.path, Look::Disk(root.format));
        }
        for disk in &record.disks {
            if !disk.is_managed() {
                self.add_external(&disk.path, Some(&disk.serial), disk.format);
                continue;
            }
            self.add(&disk.path, Look::Disk(disk.format));
            // A kept disk may lie in the folder of an earlier workspace of this name.
            if let Some(folder) = disk.path.parent() {
                self.add(&folder, Look::Plain);
            }
        }
    }

    fn add_drives(&mut self, definition: &Definition, record: Option<&Record>, seeks_seed: bool) {
        let root = record.and_then(|record| roles::root_drive(record, definition));
        let recorded_disks = record.map_or(&[][..], |record| &record.disks);
        for drive in &definition.drives {
            let Some(path) = &drive.path else { continue };
            let is_managed = recorded_disks
                .iter()
                .any(|disk| disk.is_managed() && disk.path == *path);
            match drive.known_format() {
                _ if drive.is_cdrom && seeks_seed => self.add(path, Look::Inside(Format::Raw)),
                _ if drive.is_cdrom => self.add(path, Look::Plain),
                Some(format) if is_managed || root == Some(drive) => self.add(path, Look::Disk(format)),
                format => self.add_external(path, drive.serial.as_deref(), format.unwrap_or(Format::Raw)),
            }
        }
    }

    /// A new managed disk goes into one of `folders`, where a file of its name may be left from before.
    fn add_task(&mut self, task: &Task, record: Option<&Record>, folders: &[HostPath]) {
        for disk in task.disks() {
            let format = disk.format.unwrap_or(Format::Qcow2);
            if let Some(path) = &disk.path {
                self.add(path, Look::Inside(format));
            } else if record.is_none_or(|record| record.disk(&disk.serial).is_none()) {
                for folder in folders {
                    self.add(&Record::disk_file(folder, &disk.serial, format), Look::Disk(format));
                }
            }
        }
        if let Some(spec) = task.spec() {
            self.add_spec(spec);
        }
    }

    fn add_spec(&mut self, spec: &Spec) {
        let shares = spec.shares.iter().flatten().map(|share| &share.path);
        let boot_files = spec.boot.iter().flat_map(|boot| boot.kernel.iter().chain(&boot.initrd));
        for path in shares.chain(boot_files) {
            self.add(path, Look::Plain);
        }
    }
}
