//! Removes a workspace's own files, unless something still needs them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use hostler_core::description::may_be_workspace_folder;
use hostler_core::merge::may_be_built_on;
use hostler_core::names::{HostPath, Name};
use hostler_core::observed::{Claim, File, Look};
use hostler_core::problem::Problem;

use crate::host::{DESCRIPTION_FILE, Host};
use crate::journal::Journal;

/// What keeps a file from being removed.
pub enum Holder {
    Domain(String),
    /// No record knows this file, which is built on the other or cannot be read.
    UnknownFile(HostPath),
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(name) => write!(f, "the domain `{name}` refers to it"),
            Self::UnknownFile(path) => write!(f, "{path}, which Hostler does not know, may be built on it"),
        }
    }
}

#[derive(Clone)]
pub struct FileCollector {
    host: Arc<dyn Host>,
    journal: Journal,
}

impl FileCollector {
    pub fn new(host: Arc<dyn Host>, journal: Journal) -> Self {
        Self { host, journal }
    }

    /// Removes a file of the workspace, or says what keeps it. Its own record does not count, since what is destroyed
    /// stays recorded until it is gone. `doomed` are the files that go with this one.
    pub async fn remove(&self, name: &Name, path: &HostPath, doomed: &[&HostPath]) -> Result<Option<Holder>, Problem> {
        let holder = match self.domain_with(name, path).await? {
            Some(domain) => Some(Holder::Domain(domain)),
            None => self.unknown_file_on(name, path, doomed).await?.map(Holder::UnknownFile),
        };
        if holder.is_none() {
            self.host.remove_file(path).await?;
        }
        Ok(holder)
    }

    /// Looks once more at every domain and every other record, and names one that refers to the file.
    pub async fn domain_with(&self, name: &Name, path: &HostPath) -> Result<Option<String>, Problem> {
        let mut other_records = self.journal.records();
        other_records.retain(|record| record.name != *name);
        let inventory = self.host.fresh_inventory(other_records).await?;
        let looks = BTreeMap::from([(path.clone(), Look::Plain)]);
        let file = self.host.inspect(&looks).await?.remove(path);
        let file = file.unwrap_or_else(|| File::unknown(path.clone(), "it was not inspected"));
        let mut claims = inventory.claims().filter(|claim| claim.link.is_same(&file.link));
        let claim = claims.find(|claim| !self.is_by_another_name(claim, &file));
        Ok(claim.map(|claim| claim.owner.to_string()))
    }

    /// A clone has a shared layer by a hard link in its own folder, and loses nothing when another of its names goes.
    fn is_by_another_name(&self, claim: &Claim, file: &File) -> bool {
        let (Some(theirs), Some(ours)) = (&claim.link.resolved, &file.link.resolved) else {
            return false;
        };
        let folder = theirs.parent();
        let is_in_a_workspace = folder.is_some_and(|folder| may_be_workspace_folder(self.host.config(), &folder));
        file.layer.names > 1 && theirs != ours && is_in_a_workspace
    }

    async fn unknown_file_on(
        &self,
        name: &Name,
        path: &HostPath,
        doomed: &[&HostPath],
    ) -> Result<Option<HostPath>, Problem> {
        let Some(folder) = path.parent() else {
            return Ok(None);
        };
        let record = self.journal.record(name);
        let is_known = |file: &HostPath| {
            let is_recorded = record
                .iter()
                .any(|record| record.holds(file) || record.garbage.contains(file));
            is_recorded || doomed.contains(&file)
        };
        let unknown = self.look_into(&folder, |file| !is_known(file)).await?;
        let holder = unknown.into_values().find(|file| may_be_built_on(file, path));
        Ok(holder.map(|file| file.link.path))
    }

    /// The files of a workspace's folder that could be layers and that `is_wanted` picks, each with its chain.
    pub async fn look_into(
        &self,
        folder: &HostPath,
        is_wanted: impl Fn(&HostPath) -> bool,
    ) -> Result<BTreeMap<HostPath, File>, Problem> {
        let entries = self.host.list_folder(folder).await?.into_iter();
        let wanted = entries.filter(|path| could_be_a_layer(path) && is_wanted(path));
        let looks = wanted.map(|path| (path, Look::Image)).collect();
        Ok(self.host.inspect(&looks).await?)
    }
}

/// A guest chooses the bytes of its console's log and of its UEFI variables, and must not pin files with them.
fn could_be_a_layer(path: &HostPath) -> bool {
    let name = path.file_name();
    let is_hostlers_own = ["console", "nvram", DESCRIPTION_FILE]
        .iter()
        .any(|own| name.starts_with(own));
    !is_hostlers_own && !name.ends_with(".partial") && !name.ends_with(".raw")
}
