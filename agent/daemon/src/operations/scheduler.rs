//! Whose turn it is.
//!
//! Locks are taken in the order of [`LockKey`]'s variants, so no two operations can each hold what the other wants.
//!
//! An operation claims the stored files that it will use, and their names, in two stages. While it is being planned, it
//! shares the lock of each name that it may take up. From its plan on, its [`Pins`](super::pins::Pins) hold the files
//! and the record that names them. An operation that changes a name has that lock alone, so it finds every such plan.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::names::{Mac, Name, PlainName};
use hostler_core::observed::{FileId, ObservedWorkspace};
use hostler_core::operation::Target;
use hostler_core::record::Record;
use hostler_core::request::{Command, Disruption, Request, Task, Verb};
use hostler_core::spec::DiskSpec;

use super::handle::Handle;
use super::registry::Registry;
use crate::journal::{Journal, Write};
use crate::keyed::{KeyedLocks, Turn};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum LockKey {
    /// Held only while a request is compared with earlier ones.
    RequestId(String),
    /// The image store.
    Images,
    /// A name in the ISO catalogue.
    Iso(PlainName),
    Workspace(Name),
    /// What a name in the ISO catalogue stands for.
    IsoUse(PlainName),
    /// Which images there are, and under which names.
    ImageUse,
    /// An external disk that a workspace is about to get.
    File(FileId),
    /// An address that a workspace is about to get.
    Mac(Mac),
}

#[derive(Clone, Copy)]
enum Sharing {
    Shared,
    Exclusive,
}

/// The locks that an operation holds. Dropping this releases them.
#[derive(Default)]
pub struct Turns {
    /// Of the image store, or of a name in the ISO catalogue.
    store: Option<Turn>,
    others: Vec<Turn>,
    /// Of the disks and addresses that a workspace is about to get.
    devices: Vec<Turn>,
}

impl Turns {
    /// Lets go of everything that an operation on a workspace could wait for.
    pub fn keep_only_store(&mut self) {
        self.others.clear();
        self.devices.clear();
    }

    /// Lets go of what the next plan claims again.
    pub fn keep_workspaces(&mut self) {
        self.devices.clear();
    }
}

#[derive(Clone)]
pub struct Scheduler {
    locks: Arc<KeyedLocks<LockKey>>,
    journal: Journal,
    registry: Registry,
}

impl Scheduler {
    pub fn new(journal: Journal, registry: Registry) -> Self {
        Self {
            locks: Arc::default(),
            journal,
            registry,
        }
    }

    pub async fn lock_request_id(&self, id: &str) -> Turn {
        self.locks.exclusive(LockKey::RequestId(id.to_owned())).await
    }

    pub async fn lock_workspace(&self, name: &Name) -> Turn {
        self.locks.exclusive(LockKey::Workspace(name.clone())).await
    }

    /// The workspaces that the request is about at this moment.
    pub fn targets(&self, request: &Request) -> BTreeSet<Name> {
        match request.workspace() {
            Some(name) => [name].into_iter().chain(request.source()).cloned().collect(),
            None => iso_users(request, &self.journal.records()),
        }
    }

    /// The targets, and the workspaces that running operations are about to make targets.
    fn present_and_planned_targets(&self, request: &Request) -> BTreeSet<Name> {
        // The plans are read first, because an operation commits its record before it lets go of its plan.
        let mut names = iso_users(request, &self.registry.planned_records());
        names.extend(self.targets(request));
        names
    }

    /// Waits until the operation has the turn of its store and of all its workspaces, and gives those workspaces.
    pub async fn queue(&self, handle: &Handle, turns: &mut Turns) -> BTreeSet<Name> {
        let request = handle.request();
        if turns.store.is_none()
            && let Some(key) = store_key(request)
        {
            turns.store = Some(self.wait_in_line(handle, key, Sharing::Exclusive).await);
        }
        // It has kept its workspace through a transfer.
        if !turns.others.is_empty() {
            return self.targets(request);
        }
        // It holds no workspace while it waits for another, or one that is stuck would delay them all.
        let mut awaited = None;
        loop {
            let names = self.present_and_planned_targets(request);
            let targets = names.iter().map(|name| Target::new(name.clone(), None)).collect();
            handle.update(|operation| operation.targets = targets);
            let workspaces = names.iter().cloned().map(LockKey::Workspace);
            match self.take_all_or_none(workspaces.chain(changed_use(request)), awaited.take()) {
                Ok(taken) if self.present_and_planned_targets(request) == names => {
                    turns.others.extend(taken);
                    return names;
                }
                // A workspace took the ISO up, or gave it up, just before the locks were taken.
                Ok(_) => {}
                Err(busy) => {
                    let turn = self.wait_in_line(handle, busy.clone(), Sharing::Exclusive).await;
                    awaited = Some((busy, turn));
                }
            }
        }
    }

    /// All these turns, or the key of one that is busy. `held` is a turn that was waited for.
    fn take_all_or_none(
        &self,
        keys: impl Iterator<Item = LockKey>,
        mut held: Option<(LockKey, Turn)>,
    ) -> Result<Vec<Turn>, LockKey> {
        let mut taken = Vec::new();
        for key in keys {
            let turn = match held.take_if(|(held_key, _)| *held_key == key) {
                Some((_, turn)) => Some(turn),
                None => self.locks.try_exclusive(key.clone()),
            };
            taken.push(turn.ok_or(key)?);
        }
        Ok(taken)
    }

    /// Waits until no operation changes the ISOs and images that this one may take up. None begins to while the result
    /// is held, which it must be until the plan's pins are set.
    pub async fn hold_stored_names(&self, handle: &Handle) -> Vec<Turn> {
        let mut held = Vec::new();
        for key in new_uses(handle.request()) {
            held.push(self.wait_in_line(handle, key, Sharing::Shared).await);
        }
        held
    }

    async fn lock(&self, key: LockKey, sharing: Sharing) -> Turn {
        match sharing {
            Sharing::Shared => self.locks.shared(key).await,
            Sharing::Exclusive => self.locks.exclusive(key).await,
        }
    }

    /// An operation that has to wait is recorded as queued first.
    async fn wait_in_line(&self, handle: &Handle, key: LockKey, sharing: Sharing) -> Turn {
        let mut turn = pin!(self.lock(key, sharing));
        // The first poll takes a place in the line, so an operation that is accepted later comes later.
        if let Some(turn) = tokio::task::unconstrained(turn.as_mut()).now_or_never() {
            return turn;
        }
        if !handle.is_accepted() {
            let write = Write {
                operation: Some(handle.current()),
                request: Some(handle.request().clone()),
                ..Write::default()
            };
            // If this fails, so does the write that comes before the first change.
            let _ = self.journal.write(write).await;
            handle.mark_accepted();
        }
        turn.await
    }

    /// Takes again the turns that an operation held when an earlier run of the agent ended.
    pub async fn requeue(&self, handle: &Handle) -> Turns {
        let mut turns = self.requeue_for_store(handle).await;
        let mut keys = BTreeSet::from_iter(changed_use(handle.request()));
        for target in handle.current().targets {
            keys.insert(LockKey::Workspace(target.name));
        }
        for key in keys {
            turns.others.push(self.locks.exclusive(key).await);
        }
        turns
    }

    /// As [`Scheduler::requeue`], for an operation that held only the turn of its store.
    pub async fn requeue_for_store(&self, handle: &Handle) -> Turns {
        let mut turns = Turns::default();
        if let Some(key) = store_key(handle.request()) {
            turns.store = Some(self.locks.exclusive(key).await);
        }
        turns
    }

    /// Two operations that want one disk or address take turns, so that the second finds the first in the inventory.
    pub async fn claim_devices(&self, request: &Request, workspace: &ObservedWorkspace, turns: &mut Turns) {
        for (key, sharing) in new_devices(request, workspace) {
            turns.devices.push(self.lock(key, sharing).await);
        }
    }
}

fn store_key(request: &Request) -> Option<LockKey> {
    match &request.command {
        // A prune must not come between the storing of a published image and its listing.
        Command::Workspace(_, task) => (task.verb() == Verb::ImagePublish).then_some(LockKey::Images),
        Command::PutIso { name, .. } | Command::RemoveIso { name, .. } => Some(LockKey::Iso(name.clone())),
        Command::PutImage { .. }
        | Command::PullImage { .. }
        | Command::RemoveImage { .. }
        | Command::PruneImages { .. } => Some(LockKey::Images),
    }
}

/// The workspaces among `records` that use the ISO which the request replaces or removes.
fn iso_users(request: &Request, records: &[Arc<Record>]) -> BTreeSet<Name> {
    let (Command::PutIso { name, .. } | Command::RemoveIso { name, .. }) = &request.command else {
        return BTreeSet::new();
    };
    let users = records.iter().filter(|record| record.uses_iso(name));
    users.map(|record| record.name.clone()).collect()
}

/// What no workspace may take up while the request is carried out.
fn changed_use(request: &Request) -> Option<LockKey> {
    match &request.command {
        Command::PutIso { name, .. } | Command::RemoveIso { name, .. } => Some(LockKey::IsoUse(name.clone())),
        Command::RemoveImage { .. } | Command::PruneImages { .. } => Some(LockKey::ImageUse),
        // A root keeps the image that it was made from, whatever that name stands for later.
        Command::Workspace(..) | Command::PutImage { .. } | Command::PullImage { .. } => None,
    }
}

/// What the request may make its workspace take up. An ISO that the workspace has already is covered by its own turn.
fn new_uses(request: &Request) -> BTreeSet<LockKey> {
    let mut keys = BTreeSet::new();
    let Some(task) = request.task() else {
        return keys;
    };
    let cdroms = task.spec().and_then(|spec| spec.cdroms.as_deref());
    for iso in cdroms.unwrap_or_default().iter().filter_map(|cdrom| cdrom.iso.clone()) {
        keys.insert(LockKey::IsoUse(iso));
    }
    if let Task::InsertIso { iso, .. } = task {
        keys.insert(LockKey::IsoUse(iso.clone()));
    }
    if may_make_root(request, task) {
        keys.insert(LockKey::ImageUse);
    }
    keys
}

/// Goes by the request alone, since nothing has been observed yet.
fn may_make_root(request: &Request, task: &Task) -> bool {
    let names_an_image = task.spec().is_some_and(|spec| spec.image.is_some());
    let asks_for_rebuild = match task {
        Task::Rebuild { .. } | Task::RestoreBackup { .. } => true,
        Task::Start { rebuild_key, .. } | Task::Apply { rebuild_key, .. } => rebuild_key.is_some(),
        _ => false,
    };
    // Under such a ceiling, a root that an earlier spec left pending is made too.
    let allows_rebuild = request.ceiling >= Some(Disruption::Reimage) && !request.is_stop();
    names_an_image || asks_for_rebuild || allows_rebuild
}

/// The external disks and MAC addresses that the request gives to the workspace.
fn new_devices(request: &Request, workspace: &ObservedWorkspace) -> BTreeMap<LockKey, Sharing> {
    let mut keys = BTreeMap::new();
    let Some(task) = request.task() else {
        return keys;
    };
    for disk in task.disks().iter().filter(|disk| !has_already(workspace, disk)) {
        let Some(id) = disk.path.as_ref().and_then(|path| workspace.file(path).link.id) else {
            continue;
        };
        let sharing = match disk.read_only {
            Some(true) => Sharing::Shared,
            Some(false) | None => Sharing::Exclusive,
        };
        keys.insert(LockKey::File(id), sharing);
    }
    let nics = task.spec().and_then(|spec| spec.networks.as_deref());
    for mac in nics.unwrap_or_default().iter().filter_map(|nic| nic.mac.clone()) {
        keys.insert(LockKey::Mac(mac), Sharing::Exclusive);
    }
    keys
}

/// Whether the workspace has the disk, with at least the access that is wanted.
fn has_already(workspace: &ObservedWorkspace, wanted: &DiskSpec) -> bool {
    let Some(disk) = workspace
        .current_record()
        .and_then(|record| record.disk(&wanted.serial))
    else {
        return false;
    };
    let becomes_writable = disk.read_only && wanted.read_only != Some(true);
    !becomes_writable
}
