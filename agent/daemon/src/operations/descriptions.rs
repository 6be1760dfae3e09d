//! Keeps each managed workspace's description in its folder, and reads it back.
//!
//! A description is written after its record, and names the record's revision. So one that is ahead of the database
//! shows that the database was lost, or that an older one was put back. The rules are in [`hostler_core::description`].

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use hostler_core::description;
use hostler_core::domain::Domain;
use hostler_core::names::{Digest, HostPath, Name};
use hostler_core::observed::{Description, Inventory, ObservedWorkspace};
use hostler_core::record::{Origin, Record};

use crate::errors::with_causes;
use crate::host::{DESCRIPTION_FILE, DescriptionFile, Flaw, Host, HostError};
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

enum Reading {
    Absent,
    Untrusted(Flaw),
    Described(Box<Described>),
}

impl Descriptions {
    pub fn new(host: Arc<dyn Host>, journal: Journal) -> Self {
        Self { host, journal }
    }

    async fn read(&self, folder: &HostPath) -> Result<Reading, HostError> {
        let text = match self.host.read_description(folder).await? {
            DescriptionFile::Absent => return Ok(Reading::Absent),
            DescriptionFile::Untrusted(flaw) => return Ok(Reading::Untrusted(flaw)),
            DescriptionFile::Text(text) => text,
        };
        match journal::description::decode(&text) {
            Ok((record, revision)) => Ok(Reading::Described(Box::new(Described { record, revision }))),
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
        let file = folder.join(DESCRIPTION_FILE);
        let ignored = |why: &dyn Display| Description::Ignored(format!("{file} does not count: {why}"));
        let described = match self.read(&folder).await {
            Ok(Reading::Absent) => return Description::Absent,
            Ok(Reading::Untrusted(flaw)) => return ignored(&flaw),
            Ok(Reading::Described(described)) => described,
            Err(error) => {
                let why = with_causes(&error);
                return Description::Unreadable { file, why };
            }
        };
        let is_ahead = self.is_ahead(&described, workspace.domain.as_ref());
        match description::check(described.record, &folder, workspace) {
            Err(mismatch) => ignored(&mismatch),
            Ok(record) if is_ahead => Description::Ahead(Box::new(record)),
            Ok(record) => Description::Known {
                root: record.root.map(|root| root.path),
            },
        }
    }

    /// Whether the description is later than the database's record, or the database has none.
    fn is_ahead(&self, described: &Described, domain: Option<&Domain>) -> bool {
        let Some((record, revision)) = self.journal.record_with_revision(&described.record.name) else {
            return true;
        };
        // An agent of format 1 keeps no descriptions. If it ran again after a newer one, its record is the later one.
        let was_left_behind = revision.is_from_format_1()
            && domain.is_some_and(|domain| description::is_outdated_by(&described.record, &record, &domain.saved));
        described.revision > revision && !was_left_behind
    }

    /// Whether the folder of `record` describes that workspace as it was later than the database knows it. It does not
    /// ask libvirt, and a folder that cannot be read tells nothing.
    pub async fn has_later_version(&self, record: &Record) -> bool {
        match self.read(&record.folder).await {
            Ok(Reading::Described(described)) => {
                described.record.uuid == record.uuid && self.is_ahead(&described, None)
            }
            Ok(Reading::Absent | Reading::Untrusted(_)) | Err(_) => false,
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
        let is_due = match self.read(&record.folder).await? {
            Reading::Described(described) if described.revision > revision => {
                let domain = self.host.domain(name).await?;
                let is_ahead = self.is_ahead(&described, domain.as_ref());
                if is_ahead {
                    tracing::error!(
                        workspace = %name,
                        "the database is older than the workspace's files; run `hostler adopt {name}`"
                    );
                }
                !is_ahead
            }
            Reading::Described(described) => described.revision < revision,
            // With no description, only the domain's root shows that the record is current.
            Reading::Absent => record.origin == Origin::Managed && self.domain_has_recorded_root(&record).await?,
            Reading::Untrusted(flaw) => {
                let file = record.folder.join(DESCRIPTION_FILE);
                tracing::warn!(workspace = %name, "{file} does not count: {flaw}");
                false
            }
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
            if let Reading::Described(described) = self.read(&folder).await? {
                images.extend(described.record.images().cloned());
            }
        }
        Ok(images)
    }
}
