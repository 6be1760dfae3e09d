//! Removes files from the image store and the ISO catalogue: only those that a plan named, and that nothing needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::names::Digest;
use hostler_core::observed::{Inventory, Link, World};
use hostler_core::plan::{Action, Plan};
use hostler_core::problem::Problem;
use hostler_core::record::Shelf;
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::errors::with_causes;
use crate::host::Host;
use crate::journal::Journal;
use crate::operations::descriptions::Descriptions;
use crate::operations::handle::Handle;
use crate::operations::registry::Registry;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    Gone,
    StillNeeded,
}

#[derive(Clone)]
pub struct StoreCollector {
    host: Arc<dyn Host>,
    journal: Journal,
    registry: Registry,
    descriptions: Descriptions,
    /// Held shared from listing the stores until a plan's needs are pinned, and alone to remove a file.
    gate: Arc<RwLock<()>>,
}

impl StoreCollector {
    pub fn new(host: Arc<dyn Host>, journal: Journal, registry: Registry, descriptions: Descriptions) -> Self {
        Self {
            host,
            journal,
            registry,
            descriptions,
            gate: Arc::default(),
        }
    }

    /// No stored file is removed while the guard is held.
    pub async fn pause(&self) -> RwLockReadGuard<'_, ()> {
        self.gate.read().await
    }

    /// The stored images that a prune must keep. While it cannot be told what a workspace needs, that is all of them.
    pub async fn images_in_use(&self, world: &World, prune: &Handle) -> BTreeSet<Digest> {
        let on_shelf = world.stored.keys().filter(|(shelf, _)| *shelf == Shelf::Images);
        let all: BTreeSet<Digest> = on_shelf.map(|(_, digest)| digest.clone()).collect();
        if let Some(row) = self.journal.set_aside().iter().find(|row| row.may_need_files()) {
            prune.warn(format!(
                "every image is kept, since a row of the database may need one: {row}"
            ));
            return all;
        }
        let mut in_use = match self.descriptions.images(&world.inventory).await {
            Ok(described) => described,
            Err(error) => {
                let why = with_causes(&error);
                prune.warn(format!("every image is kept, since a workspace may need one: {why}"));
                return all;
            }
        };
        for digest in all {
            let file = self.host.stored_link(Shelf::Images, &digest).await;
            let is_claimed = file.is_some_and(|file| is_claimed(Shelf::Images, &file, &world.inventory));
            if is_claimed || self.is_promised(Shelf::Images, &digest, prune) {
                in_use.insert(digest);
            }
        }
        in_use
    }

    /// Whether a root, or an operation other than `own`, needs the stored file.
    fn is_promised(&self, shelf: Shelf, digest: &Digest, own: &Handle) -> bool {
        // The pins are read first, because an operation commits its record before it lets go of them.
        if self.registry.is_pinned_by_another(digest, own) {
            return true;
        }
        let records = self.journal.records();
        let mut images = records.iter().flat_map(|record| record.images());
        shelf == Shelf::Images && images.any(|image| image == digest)
    }

    /// Removes a stored file unless something needs it.
    pub async fn remove(&self, shelf: Shelf, digest: &Digest, own: &Handle) -> Result<Removal, Problem> {
        let Some(file) = self.host.stored_link(shelf, digest).await else {
            return Ok(Removal::Gone);
        };
        let is_needed = || self.is_promised(shelf, digest, own) || self.journal.is_listed(shelf, digest);
        if is_needed() {
            return Ok(Removal::StillNeeded);
        }
        // A sweep asks after every operation, so the quick look comes first.
        if is_claimed(shelf, &file, &self.host.inventory(self.journal.records()).await?)
            || is_claimed(shelf, &file, &self.host.fresh_inventory(self.journal.records()).await?)
        {
            return Ok(Removal::StillNeeded);
        }
        // The looks at the domains are too slow to hold the gate for, so the rest is asked again after them.
        let _gate = self.gate.write().await;
        if is_needed() {
            return Ok(Removal::StillNeeded);
        }
        self.journal.check_in_place().await?;
        self.host.remove_file(&file.path).await?;
        Ok(Removal::Gone)
    }

    /// Records the ISO files that a plan meant to remove and that are still there, such as one that a guest holds.
    pub async fn note_leftover_isos(&self, plan: &Plan) -> Result<(), Problem> {
        for action in plan.actions() {
            if let Action::Unstore(Shelf::Isos, digest) = action
                && !self.journal.is_listed(Shelf::Isos, digest)
                && self.host.stored_link(Shelf::Isos, digest).await.is_some()
            {
                self.journal.set_awaits_removal(digest, true).await?;
            }
        }
        Ok(())
    }

    /// Removes the leftover ISO files that nothing needs any more. One that cannot be removed waits for the next sweep.
    pub async fn sweep(&self, own: &Handle) {
        for digest in self.journal.isos_to_remove() {
            let is_listed_again = self.journal.is_listed(Shelf::Isos, &digest);
            if is_listed_again || self.remove(Shelf::Isos, &digest, own).await == Ok(Removal::Gone) {
                let _ = self.journal.set_awaits_removal(&digest, false).await;
            }
        }
    }
}

/// Whether any domain or backing chain refers to the stored file. A disk that cannot be inspected may be built on any
/// image.
fn is_claimed(shelf: Shelf, file: &Link, inventory: &Inventory) -> bool {
    inventory.claims().any(|claim| {
        let may_be_built_on_it = shelf == Shelf::Images && claim.link.resolved.is_none();
        claim.link.is_same(file) || may_be_built_on_it
    })
}
