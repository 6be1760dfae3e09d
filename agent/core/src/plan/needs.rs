//! Tells the agent what to observe for a request. Whatever it leaves out is unknown to the planner, and fails closed.

use std::collections::{BTreeMap, BTreeSet};

use super::desired::{folder, image};
use super::verbs;
pub use super::verbs::{Filesystems, Needs};
use crate::domain::Definition;
use crate::download::{ImageOrigin, Proof};
use crate::names::{HostPath, PlainName};
use crate::observed::{HostConfig, Look, ObservedWorkspace};
use crate::record::{Origin, Record};
use crate::request::{Command, Request, Task};
use crate::roles;
use crate::spec::{Firmware, Format, ImageSource, Spec};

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

/// An image that the agent must look up, since the request does not give its SHA-256.
pub enum ImageLookup {
    At(ImageOrigin),
    /// A well-known name that the caller asks to pull.
    Pull(PlainName),
    /// The name that a new workspace's root is made from. It is pulled if it is well known and not stored.
    ForCreation(PlainName),
    /// The name that a later root is made from. It is never pulled.
    ForRebuild(PlainName),
}

pub fn image_lookup(request: &Request, workspace: Option<&ObservedWorkspace>) -> Option<ImageLookup> {
    if let Command::PullImage { name, origin, .. } = &request.command {
        return Some(
            origin
                .clone()
                .map_or_else(|| ImageLookup::Pull(name.clone()), ImageLookup::At),
        );
    }
    let workspace = workspace.filter(|workspace| of(request, Some(workspace)).image)?;
    let given = request.task().and_then(Task::spec).filter(|spec| spec.image.is_some());
    let record = workspace.current_record();
    let spec = given.or(record.map(|record| &record.spec))?;
    match spec.image.clone()? {
        ImageSource::Path(_) => None,
        ImageSource::Stored(name) if record.is_none() && workspace.domain.is_none() => {
            Some(ImageLookup::ForCreation(name))
        }
        ImageSource::Stored(name) => Some(ImageLookup::ForRebuild(name)),
        ImageSource::Url(url) => {
            let sha512 = spec.image_sha512.clone().map(Proof::Sha512);
            let proof = sha512.or(spec.image_checksums.clone().map(Proof::List))?;
            Some(ImageLookup::At(ImageOrigin { url, proof }))
        }
    }
}

/// Whether the host's capabilities must be read anew, since the request may ask for something that has only just come:
/// KVM at the host's boot, or a package that an earlier refusal has named.
pub fn fresh_capabilities(request: &Request, workspace: &ObservedWorkspace) -> bool {
    if workspace.domain.is_none() {
        return of(request, Some(workspace)).networks;
    }
    let Some(given) = request.task().and_then(Task::spec) else {
        return false;
    };
    let recorded = workspace.current_record().map(|record| record.spec.clone());
    let recorded = recorded.unwrap_or_default();
    let wanted = given.clone().over(&recorded);
    let has_other_limits = wanted.cpu_shares != recorded.cpu_shares || wanted.network_limits != recorded.network_limits;
    has_other_limits
        || wanted.tpm != recorded.tpm
        || wanted.graphics != recorded.graphics
        || wanted.shares != recorded.shares
}

/// The networks on which the workspace has a NIC with a VLAN tag or an isolated one, or may get one.
pub fn vlan_networks(request: &Request, workspace: &ObservedWorkspace) -> BTreeSet<String> {
    let given = given_spec(request, workspace);
    let recorded = workspace.current_record().map(|record| &record.spec);
    let mut names = BTreeSet::new();
    for spec in given.into_iter().chain(recorded) {
        let nics = spec.networks.iter().flatten();
        let demanding = nics.filter(|nic| nic.vlan.is_some() || nic.isolated == Some(true));
        names.extend(demanding.filter_map(|nic| nic.network.as_deref()).map(str::to_owned));
    }
    if let Some(domain) = &workspace.domain {
        names.extend(domain.persistent.vlan_networks());
    }
    names
}

/// The spec that the request gives to the workspace, or that it has as a clone.
pub fn given_spec<'a>(request: &'a Request, workspace: &'a ObservedWorkspace) -> Option<&'a Spec> {
    workspace
        .inherited_spec
        .as_ref()
        .or(request.task().and_then(Task::spec))
}

/// As much of a clone's spec as tells what to look at.
pub fn inherited_spec(request: &Request, source: &Record) -> Spec {
    let named = request.task().and_then(Task::snapshot_to_read);
    let snapshot = named.and_then(|name| source.snapshot(name));
    snapshot.map_or(&source.spec, |snapshot| &snapshot.spec).clone()
}

/// The folders that a workspace which is yet to be made could get.
pub fn possible_folders(host: &HostConfig, given: Option<&Spec>, workspace: &ObservedWorkspace) -> Vec<HostPath> {
    let parent = given.and_then(|spec| folder::parent(spec, workspace));
    let in_storage = parent.map(|parent| workspace.folder_name.in_storage(parent));
    [host.default_folder(&workspace.folder_name)]
        .into_iter()
        .chain(in_storage)
        .collect()
}

/// The files to inspect, given the record and the domain. Without a request: those that the workspace has now.
pub fn files(host: &HostConfig, request: Option<&Request>, workspace: &ObservedWorkspace) -> BTreeMap<HostPath, Look> {
    let task = request.and_then(Request::task);
    let mut looks = Looks {
        paths: BTreeMap::new(),
        filesystems: request.map_or(Filesystems::All, |request| of(request, Some(workspace)).filesystems),
    };
    let given = request.and_then(|request| given_spec(request, workspace));
    let mut folders = possible_folders(host, given, workspace);
    if let Some(parent) = given.and_then(|spec| folder::parent(spec, workspace)) {
        looks.add(parent, Look::Plain);
    }
    if let Some(spec) = given {
        looks.add_spec(spec);
    }
    if request.is_some_and(|request| may_capture(request, workspace)) {
        looks.add_layers(host, workspace, task.and_then(Task::snapshot_to_read));
    }
    if let Some(record) = &workspace.record {
        folders.push(record.folder.clone());
        looks.add_recorded(record);
        looks.add_spec(&record.spec);
        // A domain that is defined again needs a firmware that can read the variables which it left.
        if workspace.domain.is_none() && record.spec.firmware == Some(Firmware::Uefi) {
            looks.add(&record.nvram(), Look::Image);
        }
    }
    for folder in &folders {
        looks.add(folder, Look::Plain);
    }
    // An adopted domain's seed is known by its label.
    let is_adopted = workspace.record.as_ref().is_none_or(|it| it.origin != Origin::Managed);
    let given = task.and_then(Task::spec);
    let mut specs = given
        .into_iter()
        .chain(workspace.current_record().map(|record| &record.spec));
    let has_ssh_keys = specs.any(|spec| spec.ssh_keys.is_some());
    let seeks_seed = is_adopted && (has_ssh_keys || given.is_some_and(|spec| spec.cloud_init.is_some()));
    for definition in workspace.domain.iter().flat_map(|domain| domain.definitions()) {
        looks.add_drives(definition, workspace.record.as_ref(), seeks_seed);
    }
    if let Some(task) = task {
        looks.add_task(task, workspace.record.as_ref(), &folders);
    }
    looks.paths
}

/// Any verb that makes a root may take a snapshot first.
fn may_capture(request: &Request, workspace: &ObservedWorkspace) -> bool {
    let recorded = workspace.current_record().map(|record| &record.spec);
    let mut specs = given_spec(request, workspace).into_iter().chain(recorded);
    of(request, Some(workspace)).layers || specs.any(|spec| spec.snapshots.is_some())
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
        if matches!(task, Task::MoveDisk { .. }) {
            return;
        }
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
    }

    fn add_layers(&mut self, host: &HostConfig, workspace: &ObservedWorkspace, snapshot: Option<&PlainName>) {
        let Some(domain) = &workspace.domain else {
            return;
        };
        if let Some(nvram) = domain.persistent.nvram() {
            self.add(&nvram, Look::Image);
        }
        let has_tpm = domain.definitions().any(Definition::has_emulated_tpm);
        if let Some(state) = host.tpm_state_file(&domain.persistent.uuid).filter(|_| has_tpm) {
            self.add(&state, Look::Plain);
        }
        let Some(record) = &workspace.record else {
            return;
        };
        let root = record.root.iter().map(|root| &root.path);
        let tops = root.chain(record.disks.iter().map(|disk| &disk.path));
        for base in tops.filter_map(|top| record.layers.base_of(top)) {
            self.add(base, Look::Disk(Format::Qcow2));
        }
        if let Some(snapshot) = snapshot.and_then(|name| record.snapshot(name)) {
            snapshot
                .layers()
                .for_each(|layer| self.add(layer, Look::Disk(Format::Qcow2)));
            snapshot.nvram.iter().for_each(|copy| self.add(copy, Look::Image));
            self.add_spec(&snapshot.spec);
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
