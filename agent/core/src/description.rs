//! What a managed workspace's folder says about it, and when that counts.
//!
//! A description is the workspace's record without its secrets. With it, `adopt` takes the workspace back as managed
//! after the database was lost, or an older one was put back. The folder of a deleted workspace describes the disks and
//! snapshots that were kept, since their files alone do not tell which layer is the top.

use crate::domain::Definition;
use crate::folder_name::PREFIX_IN_STORAGE;
use crate::names::{Digest, HostPath};
use crate::observed::{HostConfig, ObservedWorkspace};
use crate::record::{Origin, Record, Secrets};
use crate::remedy::CommandLine;
use crate::spec::{Ignition, ImageSource};

/// How the name of a seed's file begins if it has SSH keys and none of the caller's text.
pub const SEED_WITHOUT_TEXT: &str = "keys";

/// The record without secrets, cloud-init and Ignition text, or a URL's credentials.
pub fn without_secrets(record: &Record) -> Record {
    let mut described = record.clone();
    described.secrets = Secrets::new();
    described.secrets_pending = false;
    described.spec.cloud_init = None;
    described.spec.ignition = None;
    described.spec.image = record.spec.image.as_ref().map(ImageSource::without_credentials);
    let roots = described.root.iter_mut().chain(&mut described.kept_roots);
    for image in roots.filter_map(|root| root.image.as_mut()) {
        image.source = image.source.without_credentials();
    }
    described
}

/// Whether Hostler could have made `folder` for a workspace. Its name does not tell for which, since a domain can be
/// renamed.
pub fn may_be_workspace_folder(config: &HostConfig, folder: &HostPath) -> bool {
    let Some(parent) = folder.parent() else {
        return false;
    };
    let is_allowed = config.allowed_paths.iter().any(|allowed| parent.is_under(allowed));
    let has_prefix = folder.starts_with(&*parent.join(PREFIX_IN_STORAGE));
    parent == config.workspaces_folder() || (is_allowed && has_prefix)
}

/// Where to look for the workspace's description. The domain's files tell, since the record may be lost or outdated.
pub fn folder_of(config: &HostConfig, workspace: &ObservedWorkspace) -> Option<HostPath> {
    let recorded = workspace
        .current_record()
        .filter(|record| record.origin == Origin::Managed);
    let persistent = workspace.domain.as_ref().map(|domain| &domain.persistent);
    if let Some(record) = recorded
        && persistent.is_none_or(|persistent| persistent.uuid == record.uuid)
    {
        return Some(record.folder.clone());
    }
    let Some(persistent) = persistent else {
        let recorded = workspace.record.as_ref().map(|record| record.folder.clone());
        return Some(recorded.unwrap_or_else(|| config.default_folder(&workspace.folder_name)));
    };
    let disks = persistent.disks().filter_map(|drive| drive.path.as_ref());
    let mut folders = persistent.console_log.iter().chain(disks).filter_map(HostPath::parent);
    folders.find(|folder| may_be_workspace_folder(config, folder))
}

/// Whether the record is of a workspace whose domain was deleted, and whose disks or snapshots were kept.
pub fn is_of_kept_data(record: &Record) -> bool {
    let has_data = !record.disks.is_empty() || !record.snapshots.is_empty();
    let is_in_use = record.roots().next().is_some() || record.attached_disks().next().is_some();
    record.origin == Origin::Retired && has_data && !is_in_use
}

/// Why a description does not count for a workspace.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("it is about a domain with another UUID")]
    Uuid,
    #[error("it is about another folder")]
    Place,
    #[error("it is not about a workspace that Hostler made")]
    NotManaged,
    #[error("it claims {0}, which is outside the workspace's folder")]
    ForeignFile(HostPath),
}

/// The description that was found in `folder`, as far as it counts for this workspace.
pub fn check(mut described: Record, folder: &HostPath, workspace: &ObservedWorkspace) -> Result<Record, Mismatch> {
    let uuid = match (&workspace.domain, &workspace.record) {
        (Some(domain), _) => Some(&domain.persistent.uuid),
        (None, record) => record.as_ref().map(|record| &record.uuid),
    };
    // Kept data belongs to the name, which may have had other domains since the database last knew of it.
    let is_kept_data = is_of_kept_data(&described) && workspace.domain.is_none() && described.name == workspace.name;
    if uuid != Some(&described.uuid) && !is_kept_data {
        return Err(Mismatch::Uuid);
    }
    if described.folder != *folder {
        return Err(Mismatch::Place);
    }
    let has_foreign_root = described
        .roots()
        .any(|root| root.image.is_none() || root.element.is_some());
    let is_managed = described.origin == Origin::Managed && described.root.is_some() && !has_foreign_root;
    if !is_managed && !is_kept_data {
        return Err(Mismatch::NotManaged);
    }
    if let Some(outside) = own_files(&described).find(|path| path.parent().as_ref() != Some(folder)) {
        return Err(Mismatch::ForeignFile(outside.clone()));
    }
    // It can say what is known of an external disk that the domain has, and cannot give the domain one.
    let has = |path| {
        workspace
            .domain
            .as_ref()
            .is_some_and(|domain| domain.persistent.refers_to(path))
    };
    let disks = described
        .disks
        .iter()
        .filter(|disk| disk.is_managed() || has(&disk.path));
    described.disks = disks.cloned().collect();
    // The domain may have been renamed since.
    described.name.clone_from(&workspace.name);
    Ok(without_secrets(&described))
}

/// The files that Hostler may grow or delete on the record's word.
fn own_files(record: &Record) -> impl Iterator<Item = &HostPath> {
    let managed = record.disks.iter().filter(|disk| disk.is_managed());
    let disks = managed.map(|disk| &disk.path);
    record.disposable_files().chain(&record.garbage).chain(disks)
}

/// Whether the domain's definition has a root or a disk that is in use by `record`, and not by `described`.
pub fn is_outdated_by(described: &Record, record: &Record, persistent: &Definition) -> bool {
    let in_use = |record: &Record| -> Vec<HostPath> {
        let root = record.root.iter().map(|root| &root.path);
        let disks = record.attached_disks().map(|disk| &disk.path);
        root.chain(disks).cloned().collect()
    };
    let described_files = in_use(described);
    in_use(record)
        .iter()
        .any(|path| persistent.refers_to(path) && !described_files.contains(path))
}

/// The record of a workspace that is taken back. It has each secret of the `older` record that is still the one in use:
/// every version of a CD has a file name of its own.
pub fn taken_back(described: &Record, older: Option<&Record>) -> Record {
    let mut record = described.clone();
    let Some(older) = older.filter(|older| older.uuid == described.uuid) else {
        return record;
    };
    if older.secrets_medium == described.secrets_medium {
        record.secrets.clone_from(&older.secrets);
    }
    if older.seed == described.seed {
        record.spec.cloud_init.clone_from(&older.spec.cloud_init);
    }
    let in_use = described.root.as_ref().and_then(|root| root.ignition.as_ref());
    if let (Some(file), Some(ignition)) = (in_use, &older.spec.ignition)
        && file.digest == Digest::of(ignition.config.reveal())
    {
        record.spec.ignition = Some(ignition.clone());
    }
    if older.spec.image.as_ref().map(ImageSource::without_credentials) == described.spec.image {
        record.spec.image.clone_from(&older.spec.image);
    }
    record
}

/// The secret parts that the workspace has on its CDs and in its files, and that the record lacks.
pub fn lost_secrets(record: &Record) -> Vec<&'static str> {
    let mut lost = Vec::new();
    if has_lost_cloud_init(record) {
        lost.push("cloud-init text");
    }
    if has_lost_ignition(record) {
        lost.push("Ignition config");
    }
    let has_secrets = record
        .secrets_medium
        .as_ref()
        .is_some_and(|medium| medium.path.is_some());
    if has_secrets && record.secrets.is_empty() {
        lost.push("secrets");
    }
    lost
}

pub fn is_seed_without_text(path: &HostPath) -> bool {
    path.file_name().starts_with(SEED_WITHOUT_TEXT)
}

/// Whether the seed has text that the record no longer has.
pub fn has_lost_cloud_init(record: &Record) -> bool {
    let seed = record.seed.as_ref().and_then(|seed| seed.path.as_ref());
    seed.is_some_and(|path| !is_seed_without_text(path)) && record.spec.cloud_init.is_none()
}

/// Whether the root was made with an Ignition config that the record no longer has.
pub fn has_lost_ignition(record: &Record) -> bool {
    let file = record.root.as_ref().and_then(|root| root.ignition.as_ref());
    let has_own_config = file.is_some_and(|file| file.digest != Digest::of(Ignition::EMPTY_CONFIG));
    record.origin == Origin::Managed && has_own_config && record.spec.ignition.is_none()
}

/// Says what is wrong with a workspace whose description is ahead of the database, and what repairs it.
pub fn database_is_behind(workspace: &ObservedWorkspace) -> String {
    let name = &workspace.name;
    let cause = match workspace.current_record() {
        Some(record) if record.origin == Origin::Adopted => {
            format!("Hostler made `{name}`, and the database has it as somebody else's")
        }
        Some(_) => format!("the database is older than the files of `{name}`"),
        None => format!("Hostler made `{name}`, and the database has no record of it"),
    };
    let adopt = CommandLine::hostler("adopt", name, &[]);
    format!("{cause}; run {adopt} to take it back as its folder describes it")
}

/// Says why nothing but `stop` may change a workspace whose description cannot be read, and what repairs it.
pub fn cannot_be_read(workspace: &ObservedWorkspace, file: &HostPath, why: &str) -> String {
    let name = &workspace.name;
    let without_it = match workspace.current_record() {
        Some(_) => "go by the database",
        None => "adopt the domain as somebody else's",
    };
    format!(
        "it is not known what the folder of `{name}` says about it: {why}; mend {file}, or remove it to {without_it}"
    )
}
