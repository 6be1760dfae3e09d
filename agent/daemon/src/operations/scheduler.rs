//! Whose turn it is.
//!
//! Locks are taken in the order of [`LockKey`]'s variants, so no two operations can each hold what the other wants.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::names::{Mac, Name};
use hostler_core::observed::{FileId, ObservedWorkspace};
use hostler_core::operation::Target;
use hostler_core::request::{Command, Request};
use hostler_core::spec::DiskSpec;

use super::handle::Handle;
use crate::journal::{Journal, Write};
use crate::keyed::{KeyedLocks, Turn};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum LockKey {
    /// Held only while a request is compared with earlier ones.
    RequestId(String),
    /// The image store.
    Images,
    /// A name in the ISO catalogue.
    Iso(Name),
    Workspace(Name),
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
pub struct Turns(Vec<Turn>);

#[derive(Clone)]
pub struct Scheduler {
    locks: Arc<KeyedLocks<LockKey>>,
    journal: Journal,
}

impl Scheduler {
    pub fn new(journal: Journal) -> Self {
        Self {
            locks: Arc::default(),
            journal,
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
        match &request.command {
            Command::Workspace(name, _) => BTreeSet::from([name.clone()]),
            Command::PutIso { name, .. } | Command::RemoveIso { name, .. } => {
                let records = self.journal.records();
                let users = records.iter().filter(|record| record.uses_iso(name));
                users.map(|record| record.name.clone()).collect()
            }
            Command::PutImage { .. } | Command::PruneImages { .. } => BTreeSet::new(),
        }
    }

    /// Waits until the operation has the turn of its store and of all its workspaces, and gives those workspaces.
    pub async fn queue(&self, handle: &Handle, turns: &mut Turns) -> BTreeSet<Name> {
        if let Some(key) = store_key(handle.request()) {
            turns.0.push(self.wait_in_line(handle, key).await);
        }
        // It holds no workspace while it waits for another, or one that is stuck would delay them all.
        let mut awaited = None;
        loop {
            // While it waited, other workspaces may have taken the ISO up.
            let names = self.targets(handle.request());
            let targets = names.iter().map(|name| Target::new(name.clone(), None)).collect();
            handle.update(|operation| operation.targets = targets);
            match self.take_all_or_none(&names, awaited.take()) {
                Ok(taken) => {
                    turns.0.extend(taken);
                    return names;
                }
                Err(busy) => {
                    let turn = self.wait_in_line(handle, LockKey::Workspace(busy.clone())).await;
                    awaited = Some((busy, turn));
                }
            }
        }
    }

    /// The turns of all these workspaces, or the name of one that is busy. `held` is a turn that was waited for.
    fn take_all_or_none(&self, names: &BTreeSet<Name>, mut held: Option<(Name, Turn)>) -> Result<Vec<Turn>, Name> {
        let mut taken = Vec::new();
        for name in names {
            let turn = match held.take_if(|(held_name, _)| held_name == name) {
                Some((_, turn)) => Some(turn),
                None => self.locks.try_exclusive(LockKey::Workspace(name.clone())),
            };
            taken.push(turn.ok_or_else(|| name.clone())?);
        }
        Ok(taken)
    }

    /// An operation that has to wait is recorded as queued first.
    async fn wait_in_line(&self, handle: &Handle, key: LockKey) -> Turn {
        let mut turn = pin!(self.locks.exclusive(key));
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
        let mut keys = BTreeSet::from_iter(store_key(handle.request()));
        for target in handle.current().targets {
            keys.insert(LockKey::Workspace(target.name));
        }
        let mut turns = Turns::default();
        for key in keys {
            turns.0.push(self.locks.exclusive(key).await);
        }
        turns
    }

    /// Two operations that want one disk or address take turns, so that the second finds the first in the inventory.
    pub async fn claim_devices(&self, request: &Request, workspace: &ObservedWorkspace, turns: &mut Turns) {
        for (key, sharing) in new_devices(request, workspace) {
            turns.0.push(match sharing {
                Sharing::Shared => self.locks.shared(key).await,
                Sharing::Exclusive => self.locks.exclusive(key).await,
            });
        }
    }
}

fn store_key(request: &Request) -> Option<LockKey> {
    match &request.command {
        Command::Workspace(..) => None,
        Command::PutIso { name, .. } | Command::RemoveIso { name, .. } => Some(LockKey::Iso(name.clone())),
        Command::PutImage { .. } | Command::PruneImages { .. } => Some(LockKey::Images),
    }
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
    let becomes_writable = disk.read_only && wanted.read_only == Some(false);
    !becomes_writable
}
