//! Keeps each managed workspace's description in its folder, and reads it back.
//!
//! A description is written after its record, and names the record's revision. So one that is ahead of the database
//! shows that the database was lost, or that an older one was put back. The rules are in [`hostler_core::description`].

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::description;
use hostler_core::names::{Digest, HostPath, Name};
use hostler_core::observed::{Description, Inventory, ObservedWorkspace};
use hostler_core::record::{Origin, Record};

use crate::errors::with_causes;
use crate::host::{DESCRIPTION_FILE, Host, HostError};
use crate::journal::{self, Journal, Revision};

#[derive(Clone)]
pub struct Descriptions {
    host: Arc<dyn Host>,
    journal: Journal,
}

/// What a description's file holds.
struct Described {
    record: Record,
    revision: Revision,
}

impl Descriptions {
    pub fn new(host: Arc<dyn Host>, journal: Journal) -> Self {
        Self { host, journal }
    }

    async fn read(&self, folder: &HostPath) -> Result<Option<Described>, HostError> {
        let Some(text) = self.host.read_description(folder).await? else {
            return Ok(None);
        };
        match journal::description::decode(&text) {
            Ok((record, revision)) => Ok(Some(Described { record, revision })),
            Err(error) => {
                let file = folder.join(DESCRIPTION_FILE);
                Err(HostError::failed(format!("cannot read {file}")).caused_by(error))
            }
        }
    }

    /// What the workspace's folder says about it.
    pub async fn observe(&self, workspace: &ObservedWorkspace) -> Description {
        let Some(folder) = description::folder_of(self.host.config(), workspace) else {
            return Description::Absent;
        };
        let described = match self.read(&folder).await {
            Ok(Some(described)) => described,
            Ok(None) => return Description::Absent,
            Err(error) => {
                return Description::Unreadable {
                    file: folder.join(DESCRIPTION_FILE),
                    why: with_causes(&error),
                };
            }
        };
        let is_ahead = Some(described.revision) > self.journal.revision(&workspace.name);
        match description::check(described.record, &folder, workspace) {
            Err(why) => Description::Ignored(format!("{} does not count: {why}", folder.join(DESCRIPTION_FILE))),
            Ok(record) if is_ahead => Description::Ahead(Box::new(record)),
            Ok(record) => Description::Known {
                root: record.root.map(|root| root.path),
            },
        }
    }

    /// Brings the description into line with a record that has just changed. The caller holds the workspace's turn.
    pub async fn update(&self, name: &Name) -> Result<(), HostError> {
        let Some((record, revision)) = self.journal.record_with_revision(name) else {
            return Ok(());
        };
        let text = match record.origin {
            Origin::Managed => Some(journal::description::encode(
                &description::without_secrets(&record),
                revision,
            )),
            Origin::Retired => None,
            Origin::Adopted => return Ok(()),
        };
        self.host.write_description(&record.folder, text).await
    }

    /// Writes a description that an older agent, or one that was killed, did not. The caller holds the workspace's turn.
    pub async fn catch_up(&self, name: &Name) -> Result<(), HostError> {
        let Some((record, revision)) = self.journal.record_with_revision(name) else {
            return Ok(());
        };
        let written = self.read(&record.folder).await?.map(|described| described.revision);
        let is_due = match (record.origin, written) {
            (_, Some(written)) if written > revision => {
                tracing::error!(
                    workspace = %name,
                    "the database is older than the workspace's files; run `hostler adopt {name}`"
                );
                false
            }
            (_, Some(written)) => written < revision,
            // Nothing else tells yet whether the database is as new as the files.
            (Origin::Managed, None) => self.domain_has_recorded_root(&record).await?,
            (Origin::Adopted | Origin::Retired, None) => false,
        };
        if is_due { self.update(name).await } else { Ok(()) }
    }

    async fn domain_has_recorded_root(&self, record: &Record) -> Result<bool, HostError> {
        let domain = self.host.domain(&record.name).await?;
        let both = domain.zip(record.root.as_ref());
        Ok(both.is_some_and(|(domain, root)| domain.saved.refers_to(&root.path)))
    }

    /// The images that any domain's description names. The database may not know all of those roots.
    pub async fn images(&self, inventory: &Inventory) -> Result<BTreeSet<Digest>, HostError> {
        let mut folders = BTreeSet::new();
        for claim in inventory.claims() {
            let folder = claim.link.path.parent();
            folders.extend(
                folder.filter(|folder| description::may_be_folder_of(self.host.config(), &claim.owner, folder)),
            );
        }
        let mut images = BTreeSet::new();
        for folder in folders {
            if let Some(described) = self.read(&folder).await? {
                images.extend(described.record.images().cloned());
            }
        }
        Ok(images)
    }
}
