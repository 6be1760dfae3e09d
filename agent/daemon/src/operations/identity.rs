//! Finds the record and the domain that go by a name. The two are matched by their UUID, since a domain can be renamed.

use hostler_core::folder_name::FolderName;
use hostler_core::names::Name;
use hostler_core::observed::{NewName, ObservedWorkspace, Renamed};
use hostler_core::record::{Origin, Record};

use crate::host::{Host, HostError};
use crate::journal::Journal;

pub async fn record_and_domain(host: &dyn Host, journal: &Journal, name: Name) -> Result<ObservedWorkspace, HostError> {
    let record = journal.record(&name).as_deref().cloned();
    let domain = host.domain(&name).await?;
    let mut workspace = ObservedWorkspace::new(name, record, domain);
    workspace.power = journal.power(&workspace.name);

    let uuid = workspace.domain.as_ref().map(|domain| &domain.persistent.uuid);
    match workspace.current_record() {
        Some(record) if Some(&record.uuid) != uuid => {
            if let Some(new_name) = name_of(host, &record.uuid).await? {
                let new = new_name_of(journal, record, new_name);
                workspace.domain = host.domain(&new.name).await?;
                workspace.renamed = Some(Renamed::To(new));
                return Ok(workspace);
            }
        }
        // This is the usual case, and needs no look at other records.
        Some(record) if record.origin == Origin::Managed => return Ok(workspace),
        Some(_) | None => {}
    }
    Ok(among_other_records(journal, workspace))
}

/// `name` is the one that the domain of `record` has now.
pub fn new_name_of(journal: &Journal, record: &Record, name: Name) -> NewName {
    let holder = journal.record(&name);
    let is_taken = holder.is_some_and(|holder| holder.is_current() && holder.uuid != record.uuid);
    NewName { name, is_taken }
}

async fn name_of(host: &dyn Host, uuid: &str) -> Result<Option<Name>, HostError> {
    let domains = host.list().await?;
    let found = domains.iter().find(|domain| *domain.uuid == *uuid);
    Ok(found.and_then(|domain| domain.name.parse().ok()))
}

/// Another record may be about the workspace's domain, or may have the folder that its name stands for.
fn among_other_records(journal: &Journal, mut workspace: ObservedWorkspace) -> ObservedWorkspace {
    let mut others = journal.records();
    others.retain(|other| other.name != workspace.name);
    let folders = Vec::from_iter(others.iter().map(|other| &other.folder));
    workspace.folder_name = FolderName::first_free(&workspace.name, &folders);

    let uuid = workspace.domain.as_ref().map(|domain| &domain.persistent.uuid);
    // What remains of a released workspace does not displace a record.
    let mut candidates = others
        .iter()
        .filter(|other| other.is_current() || workspace.record.is_none());
    let former = candidates.find(|other| Some(&other.uuid) == uuid);
    workspace.renamed = former.map(|former| Renamed::From(Box::new((**former).clone())));
    workspace
}
