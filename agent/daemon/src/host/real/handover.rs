//! Gives the files that the agent makes to QEMU's user, where libvirt is set not to.

use std::path::Path;
use std::sync::Arc;

use hostler_core::domain::jobs::DiskCopy;
use hostler_core::layers::Layer;
use hostler_core::names::HostPath;
use hostler_core::plan::{Backing, FileAction};
use hostler_core::record::Shelf;
use rustix::fs::{AtFlags, CWD};

use super::bounded::BoundedCalls;
use super::capabilities::CapabilityCache;
use super::store::Store;
use crate::host::error::HostError;

pub struct Handover {
    calls: BoundedCalls,
    capabilities: Arc<CapabilityCache>,
    store: Store,
}

impl Handover {
    pub fn new(calls: BoundedCalls, capabilities: Arc<CapabilityCache>, store: Store) -> Self {
        Self {
            calls,
            capabilities,
            store,
        }
    }

    /// For an action that has succeeded. It is safe to repeat.
    pub async fn after(&self, action: &FileAction) -> Result<(), HostError> {
        self.give(self.files_of(action).await).await
    }

    pub async fn give(&self, files: Vec<HostPath>) -> Result<(), HostError> {
        if files.is_empty() {
            return Ok(());
        }
        let Some((uid, gid)) = self.capabilities.qemu_user().await?.owner_of_new_files() else {
            return Ok(());
        };
        for file in files {
            let give = move |path: &Path| {
                rustix::fs::chownat(CWD, path, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
                Ok(())
            };
            self.calls.on_file("give QEMU's user", &file, give).await?;
        }
        Ok(())
    }

    /// The files that a guest will open. A stored image goes with the first root that is made from it.
    async fn files_of(&self, action: &FileAction) -> Vec<HostPath> {
        let (own, stored) = match action {
            FileAction::CreateRoot { path, image, .. }
            | FileAction::ImportLayer {
                path,
                backing: Backing::Image(image),
                ..
            } => (Some(path), self.store.link(Shelf::Images, image).await),
            FileAction::Store {
                shelf: Shelf::Isos,
                digest,
                ..
            } => (None, self.store.link(Shelf::Isos, digest).await),
            FileAction::CreateDisk { path, .. }
            | FileAction::WriteMedium { path, .. }
            | FileAction::WriteFile { path, .. }
            | FileAction::CreateOverlay(Layer { path, .. })
            | FileAction::LinkLayer { path, .. }
            | FileAction::ImportLayer { path, .. }
            | FileAction::PrepareCopy(DiskCopy { path, .. }) => (Some(path), None),
            FileAction::Store {
                shelf: Shelf::Images, ..
            }
            | FileAction::MakeFolder(_)
            | FileAction::RemoveFolder(_)
            | FileAction::CopyFile { .. }
            | FileAction::CopyDisk(_)
            | FileAction::Protect(_) => (None, None),
        };
        own.cloned().into_iter().chain(stored.map(|link| link.path)).collect()
    }
}
