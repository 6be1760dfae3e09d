//! Keeps each managed workspace's description in its folder, and reads it back.
//!
//! A description is written after its record, and names the record's revision. So one that is ahead of the database
//! shows that the database was lost, or that an older one was put back. The rules are in [`hostler_core::description`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use hostler_core::description;
use hostler_core::domain::Domain;
use hostler_core::names::{Digest, HostPath, Name};
use hostler_core::observed::{Claim, Description, Inventory, ObservedWorkspace};
use hostler_core::record::{Origin, Record};
use hostler_core::remedy::CommandLine;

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
        let recorded_name = workspace.former_record().map_or(&workspace.name, |former| &former.name);
        let is_ahead = self.is_ahead(&described, recorded_name, workspace.domain.as_ref());
        match description::check(described.record, &folder, workspace) {
            Err(mismatch) => ignored(&mismatch),
            Ok(record) if !record.is_current() && self.has_lost_all_files(&record).await => Description::Absent,
            Ok(record) if is_ahead => Description::Ahead(Box::new(record)),
            Ok(record) => Description::Known {
                root: record.root.map(|root| root.path),
            },
        }
    }

    /// Somebody has removed the kept data by hand, or with a workspace that had its own files in another folder.
    async fn has_lost_all_files(&self, record: &Record) -> bool {
        let files = self.host.list_folder(&record.folder).await;
        files.is_ok_and(|files| !files.iter().any(|file| record.holds(file)))
    }

    /// Whether the description is later than the database's record of that name, or the database has none.
    fn is_ahead(&self, described: &Described, name: &Name, domain: Option<&Domain>) -> bool {
        let Some((record, revision)) = self.journal.record_with_revision(name) else {
            return true;
        };
        let is_outdated =
            || domain.is_some_and(|domain| description::is_outdated_by(&described.record, &record, &domain.persistent));
        // `release` would have withdrawn it, so the domain was adopted while its folder was away or did not count.
        if record.origin == Origin::Adopted && record.uuid == described.record.uuid && !is_outdated() {
            return true;
        }
        // An agent of format 1 keeps no descriptions. If it ran again after a newer one, its record is the later one.
        described.revision > revision && !(revision.is_from_format_1() && is_outdated())
    }

    /// Whether the folder of `record` describes that workspace as it was later than the database knows it. It does not
    /// ask libvirt, and a folder that cannot be read tells nothing.
    pub async fn has_later_version(&self, record: &Record) -> bool {
        match self.read(&record.folder).await {
            Ok(Reading::Described(described)) => {
                described.record.uuid == record.uuid && self.is_ahead(&described, &record.name, None)
            }
            Ok(Reading::Absent | Reading::Untrusted(_)) | Err(_) => false,
        }
    }

    /// Brings the description into line with a record that has just changed. The caller holds the workspace's turn.
    pub async fn update(&self, name: &Name) -> Result<(), HostError> {
        let Some((record, revision)) = self.journal.record_with_revision(name) else {
            return Ok(());
        };
        if record.origin == Origin::Adopted {
            return Ok(());
        }
        let is_described = record.origin == Origin::Managed || description::is_of_kept_data(&record);
        let text = is_described.then(|| journal::description::encode(&description::without_secrets(&record), revision));
        self.host.write_description(&record.folder, text).await
    }

    /// Writes a description that is missing, or is behind its record. The caller holds the workspace's turn.
    pub async fn catch_up(&self, name: &Name) -> Result<(), HostError> {
        let Some((record, revision)) = self.journal.record_with_revision(name) else {
            return Ok(());
        };
        if record.origin == Origin::Adopted {
            return Ok(());
        }
        let is_due = match self.read(&record.folder).await? {
            Reading::Described(described)
                if described.record.uuid != record.uuid && self.domain_has_recorded_root(&record).await? =>
            {
                true
            }
            Reading::Described(described) if described.revision > revision => {
                let domain = self.host.domain(name).await?;
                let is_ahead = self.is_ahead(&described, name, domain.as_ref());
                if is_ahead {
                    let adopt = CommandLine::hostler("adopt", name, &[]);
                    tracing::error!(
                        workspace = %name,
                        "the database is older than the workspace's files; run {adopt}"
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
        Ok(both.is_some_and(|(domain, root)| domain.persistent.refers_to(&root.path)))
    }

    /// No domain leads to the folder of a deleted workspace, so this looks into each that the state folder has.
    async fn images_of_kept_snapshots(&self) -> Result<BTreeSet<Digest>, HostError> {
        let records = self.journal.records();
        let mut folders = BTreeSet::from_iter(records.iter().map(|record| record.folder.clone()));
        folders.extend(self.host.list_folder(&self.host.config().workspaces_folder()).await?);
        let mut images = BTreeSet::new();
        for folder in folders {
            if let Reading::Described(described) = self.read(&folder).await?
                && description::is_of_kept_data(&described.record)
            {
                images.extend(described.record.images().cloned());
            }
        }
        Ok(images)
    }

    /// The images that any domain's description names. The database may not know all of those roots. It fails if a
    /// domain that the database does not know as managed may have a description that cannot be had.
    pub async fn images(&self, inventory: &Inventory) -> Result<BTreeSet<Digest>, HostError> {
        let mut folders: BTreeMap<HostPath, Vec<&Claim>> = BTreeMap::new();
        for claim in inventory.claims() {
            if let Some(folder) = claim.link.path.parent()
                && description::may_be_workspace_folder(self.host.config(), &folder)
            {
                folders.entry(folder).or_default().push(claim);
            }
        }
        let mut images = self.images_of_kept_snapshots().await?;
        for (folder, claims) in folders {
            let owner = &claims[0].owner;
            let mut records = claims.iter().filter_map(|claim| self.journal.record(&claim.owner));
            let is_managed = records.any(|record| record.origin == Origin::Managed);
            let are_files_away = claims.iter().all(|claim| claim.link.id.is_none());
            match self.read(&folder).await? {
                Reading::Described(described) => images.extend(described.record.images().cloned()),
                Reading::Untrusted(flaw) if !is_managed => {
                    let file = folder.join(DESCRIPTION_FILE);
                    return Err(HostError::failed(format!("{file} does not count")).caused_by(flaw));
                }
                Reading::Absent if !is_managed && are_files_away => {
                    return Err(HostError::failed(format!(
                        "the files of the domain `{owner}` are missing from {folder}, which may not be mounted"
                    )));
                }
                Reading::Absent | Reading::Untrusted(_) => {}
            }
        }
        Ok(images)
    }
}
