//! Answers to questions. They change nothing and wait for no operation.

mod addresses;
mod disks;
mod load;
mod side_by_side;
mod status;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hostler_core::backup::Manifest;
use hostler_core::description;
use hostler_core::difference::Difference;
use hostler_core::domain::State;
use hostler_core::names::{Digest, HostPath, Name, PlainName};
use hostler_core::observed::{Description, Look, ObservedWorkspace, Renamed, World};
use hostler_core::operation::Operation;
use hostler_core::power::PowerRecord;
use hostler_core::problem::Problem;
use hostler_core::record::{Origin, Record, Root, Shelf};
use hostler_core::roles::root_drive;
use hostler_core::snapshot::Snapshot;
use hostler_core::spec::{Format, Spec};
use hostler_core::units::Size;
use hostler_core::{plan, room};

use self::addresses::AddressBook;
pub use self::disks::{DiskState, ManagedDisk};
pub use self::load::Load;
use self::status::StatusReader;
pub use self::status::WorkspaceStatus;
use super::backups::{self, BackupContents};
use super::descriptions::Descriptions;
use super::host_report::{self, HostReport};
pub use super::observer::ListedWorkspace;
use super::observer::Observer;
use super::registry::Registry;
use crate::access::{Caller, Permission};
use crate::clock::now;
use crate::host::{GuestAddress, Host, ListedDomain};
use crate::journal::Journal;

/// What `list` shows of a workspace.
pub struct WorkspaceSummary {
    pub listed: ListedWorkspace,
    /// Of the operation that is changing it.
    pub operation_id: Option<String>,
    pub power: Option<PowerRecord>,
}

/// What `get` shows of a workspace.
pub struct WorkspaceDetails {
    pub summary: WorkspaceSummary,
    /// The recorded spec, with digests for its secret text. Sent back, it plans nothing.
    pub spec: Spec,
    /// The recorded root, or an adopted domain's own.
    pub root: Option<Root>,
    /// Its domain, and the files of its roots and disks.
    pub observed: ObservedWorkspace,
    pub addresses: Vec<GuestAddress>,
    pub differences: Vec<Difference>,
    /// Each with the room that it alone takes. Empty for a caller who may not list them.
    pub snapshots: Vec<(Snapshot, u64)>,
}

/// A name in the image store or the ISO catalogue, or a stored image that has none.
pub struct Artifact {
    pub user: Option<hostler_core::names::LoginName>,
    pub name: Option<PlainName>,
    pub digest: Digest,
    pub source: Option<String>,
    /// `None` if its file is missing.
    pub size: Option<Size>,
    /// Seconds since the Unix epoch.
    pub created: Option<i64>,
    pub used_by: Vec<Name>,
}

#[derive(Clone)]
pub struct Views {
    host: Arc<dyn Host>,
    journal: Journal,
    registry: Registry,
    observer: Observer,
    descriptions: Descriptions,
    address_book: AddressBook,
}

impl Views {
    pub(super) fn new(
        host: Arc<dyn Host>,
        journal: Journal,
        registry: Registry,
        observer: Observer,
        descriptions: Descriptions,
    ) -> Self {
        Self {
            address_book: AddressBook::new(host.clone()),
            host,
            journal,
            registry,
            observer,
            descriptions,
        }
    }

    fn summary(&self, listed: ListedWorkspace) -> WorkspaceSummary {
        WorkspaceSummary {
            operation_id: self.registry.running_on(&listed.record.name),
            power: self.journal.power(&listed.record.name),
            listed,
        }
    }

    /// Fails if the state folder is no longer the one that the agent opened, so that nothing is put into another.
    pub async fn check_state_folder(&self) -> Result<(), Problem> {
        Ok(self.journal.check_in_place().await?)
    }

    /// Up to `count` operations older than `before`, the newest first, and where the next page starts if there is one.
    pub async fn history(
        &self,
        workspace: Option<Name>,
        before: i64,
        count: u32,
    ) -> Result<(Vec<Operation>, Option<i64>), Problem> {
        Ok(self.journal.page(workspace, before, count).await?)
    }

    /// In the order of the names.
    pub async fn list(&self) -> Result<Vec<WorkspaceSummary>, Problem> {
        // The records of another state folder would make it seem that workspaces are gone.
        self.journal.check_in_place().await?;
        let all = self.observer.list().await?;
        Ok(all.into_iter().map(|listed| self.summary(listed)).collect())
    }

    /// Those of [`Views::list`] that the caller may list.
    pub async fn list_for(&self, caller: &Caller) -> Result<Vec<WorkspaceSummary>, Problem> {
        let mut summaries = self.list().await?;
        let running = summaries
            .iter()
            .filter(|summary| summary.listed.state == State::Running);
        let uuids = running.map(|summary| summary.listed.record.uuid.as_str()).collect();
        self.address_book.forget_all_but(&uuids);
        summaries.retain(|summary| caller.may(Permission::List, Some(&summary.listed.record.name)));
        Ok(summaries)
    }

    /// In the order of `summaries`. It takes a few seconds at most, whatever libvirt and the guests do.
    pub async fn statuses(&self, summaries: &[WorkspaceSummary]) -> Vec<WorkspaceStatus> {
        let reader = StatusReader {
            host: &*self.host,
            observer: &self.observer,
            address_book: &self.address_book,
            world: self.catalogue(),
        };
        let workspaces: Vec<_> = summaries.iter().map(|summary| &summary.listed).collect();
        reader.read(&workspaces).await
    }

    /// All of the world that drift depends on.
    fn catalogue(&self) -> World {
        World {
            catalogue: self.journal.catalogue(),
            ..World::default()
        }
    }

    /// The domains that are no workspaces, as far as the caller may list their names.
    pub async fn adoptable(&self, caller: &Caller) -> Result<Vec<ListedDomain>, Problem> {
        let mut domains = self.host.list().await?;
        // The plans are read first, because an operation commits its record before it lets go of its plan.
        let mut records = self.registry.planned_records();
        records.extend(self.journal.records());
        let current = records.iter().filter(|record| record.is_current());
        let taken: HashSet<&str> = current.map(|record| record.uuid.as_str()).collect();
        domains.retain(|domain| !taken.contains(&*domain.uuid) && caller.may(Permission::List, Some(&domain.name)));
        Ok(domains)
    }

    /// Measures for `interval` each workspace that has a QEMU process, and that the caller may watch.
    pub async fn loads(&self, interval: Duration, caller: &Caller) -> Result<Vec<(ListedWorkspace, Load)>, Problem> {
        self.journal.check_in_place().await?;
        let may_watch = |workspace: &ListedWorkspace| caller.may(Permission::Top, Some(&workspace.record.name));
        let mut workspaces = self.observer.list().await?;
        workspaces.retain(|workspace| workspace.state.is_active() && may_watch(workspace));
        let loads = load::measure(&*self.host, &workspaces, interval).await?;
        // The caller's rules may have narrowed meanwhile.
        let measured = workspaces.into_iter().zip(loads);
        Ok(measured.filter(|(workspace, _)| may_watch(workspace)).collect())
    }

    /// The disks that the caller may list, of one workspace or of all. A deleted workspace may have some.
    pub async fn disks(&self, name: Option<Name>, caller: &Caller) -> Result<Vec<ManagedDisk>, Problem> {
        self.journal.check_in_place().await?;
        let mut records = self.journal.records();
        records.retain(|record| caller.may(Permission::ListDisks, Some(&record.name)));
        if let Some(name) = name {
            records.retain(|record| record.name == name);
            if records.is_empty() {
                // This fails, unless the workspace is yet to get its record.
                self.workspace(name, caller).await?;
            }
        }
        Ok(disks::list(&*self.host, &records).await?)
    }

    /// The workspace's record and domain. One that is being created, or that a pattern would adopt, has a stand-in
    /// for its record.
    pub async fn workspace(&self, name: Name, caller: &Caller) -> Result<(Record, ObservedWorkspace), Problem> {
        self.journal.check_in_place().await?;
        let observed = self.observer.record_and_domain(name).await?;
        let record = observed.current_record().cloned().or_else(|| self.stand_in(&observed));
        match record {
            Some(record) => Ok((record, observed)),
            None => Err(plan::not_found(&observed, &self.observer.known_names(caller))),
        }
    }

    fn stand_in(&self, observed: &ObservedWorkspace) -> Option<Record> {
        let (name, config) = (&observed.name, self.host.config());
        if let Some(planned) = self
            .registry
            .planned_records()
            .iter()
            .find(|record| record.name == *name)
        {
            return Some(Record::clone(planned));
        }
        let domain = observed.domain.as_ref().filter(|_| config.adopts(name))?;
        let uuid = domain.persistent.uuid.clone();
        Some(Record::new(
            name.clone(),
            Origin::Adopted,
            uuid,
            now() / 1000,
            config.default_folder(&observed.folder_name),
        ))
    }

    pub async fn details(&self, name: Name, caller: &Caller) -> Result<WorkspaceDetails, Problem> {
        let (mut record, mut observed) = self.workspace(name, caller).await?;
        let root = record.root.clone().or_else(|| own_root(&record, &observed));
        let looks = disk_looks(&record, root.as_ref(), &observed);
        let (files, described) = tokio::join!(self.host.inspect(&looks), self.descriptions.observe(&observed));
        observed.files = files?;
        match described {
            Description::Ahead(_) => record.needs_repair = Some(description::database_is_behind(&observed)),
            Description::Unreadable { file, why } => {
                record.needs_repair = Some(description::cannot_be_read(&observed, &file, &why));
            }
            Description::Absent | Description::Ignored(_) | Description::Known { .. } => {}
        }

        if let Some(Renamed::To(new)) = &observed.renamed {
            record.needs_repair = Some(plan::domain_was_renamed(&record, new).message);
        }

        let addresses = match observed.live().filter(|_| observed.state() == State::Running) {
            Some(live) => self.host.addresses(observed.domain_name(), live).await,
            None => Vec::new(),
        };
        let differences = plan::drift(&record, &observed, self.host.config(), &self.catalogue())?;
        let mut snapshots = Vec::new();
        if !record.snapshots.is_empty() && caller.may(Permission::ListSnapshots, Some(&record.name)) {
            snapshots = self.snapshots_with_room(&record).await?;
        }
        let spec = self.journal.digest_key().conceal(&record.whole_spec());
        let definition = observed.domain.as_ref().map(|domain| domain.current());
        let summary = self.summary(ListedWorkspace {
            record: Arc::new(record),
            state: observed.state(),
            cpus: definition.map(|definition| definition.cpus),
            memory: definition.map(|definition| definition.memory.0),
        });
        Ok(WorkspaceDetails {
            summary,
            spec,
            root,
            observed,
            addresses,
            differences,
            snapshots,
        })
    }

    /// Each snapshot, with the room that it alone takes.
    pub async fn snapshots(&self, name: Name, caller: &Caller) -> Result<Vec<(Snapshot, u64)>, Problem> {
        let (record, _) = self.workspace(name, caller).await?;
        self.snapshots_with_room(&record).await
    }

    async fn snapshots_with_room(&self, record: &Record) -> Result<Vec<(Snapshot, u64)>, Problem> {
        let tops = record.disks.iter().map(|disk| &disk.path);
        let paths = record.disposable_files().chain(tops);
        let looks = paths.map(|path| (path.clone(), Look::Plain)).collect();
        let files = self.host.inspect(&looks).await?;
        let with_room = |snapshot: &Snapshot| (snapshot.clone(), room::taken_by(snapshot, record, &files));
        Ok(record.snapshots.iter().map(with_room).collect())
    }

    pub async fn backup(&self, name: Name, id: &PlainName, caller: &Caller) -> Result<BackupContents, Problem> {
        let (record, observed) = self.workspace(name, caller).await?;
        let Some(domain) = &observed.domain else {
            return Err(Problem::wrong_state("libvirt has lost the domain"));
        };
        backups::open(&*self.host, &record, &domain.persistent, id).await
    }

    /// A backup of a damaged base image would have the right digests, and pass for intact.
    pub async fn check_base_of(&self, manifest: &Manifest) -> Result<(), Problem> {
        match &manifest.root.image_sha256 {
            Some(image) => super::integrity::check_image_to_copy(&*self.host, image).await,
            None => Ok(()),
        }
    }

    pub async fn host(&self, caller: &Caller) -> Result<HostReport, Problem> {
        self.journal.check_in_place().await?;
        Ok(host_report::gather(&*self.host, self.journal.records(), caller).await?)
    }

    /// The names on a shelf, and for images also the files that have none.
    pub async fn artifacts(&self, shelf: Shelf, caller: &Caller) -> Result<Vec<Artifact>, Problem> {
        self.journal.check_in_place().await?;
        let stored = self.host.stored().await;
        let mut records = self.journal.records();
        records.retain(|record| caller.sees(&record.name));

        let mut artifacts = Vec::new();
        for entry in self
            .journal
            .catalogue()
            .into_iter()
            .filter(|entry| entry.shelf == shelf)
        {
            let used_by = match shelf {
                Shelf::Isos => names_where(&records, |record| record.uses_iso(&entry.name)),
                Shelf::Images => names_where(&records, |record| has_image(record, &entry.digest)),
            };
            artifacts.push(Artifact {
                size: stored.get(&(shelf, entry.digest.clone())).map(|file| file.size),
                name: Some(entry.name),
                user: entry.user,
                digest: entry.digest,
                source: Some(entry.source),
                created: Some(entry.created),
                used_by,
            });
        }
        if shelf == Shelf::Isos {
            return Ok(artifacts);
        }
        for ((file_shelf, digest), file) in stored {
            if file_shelf != shelf || artifacts.iter().any(|named| named.digest == digest) {
                continue;
            }
            let age = file.created.duration_since(SystemTime::UNIX_EPOCH);
            artifacts.push(Artifact {
                name: None,
                user: None,
                source: source_of(&records, &digest),
                size: Some(file.size),
                created: age.ok().map(|age| age.as_secs() as i64),
                used_by: names_where(&records, |record| has_image(record, &digest)),
                digest,
            });
        }
        Ok(artifacts)
    }
}

/// The root that an adopted domain came with.
fn own_root(record: &Record, observed: &ObservedWorkspace) -> Option<Root> {
    let drive = root_drive(record, &observed.domain.as_ref()?.persistent)?;
    Some(Root {
        path: drive.path.clone()?,
        format: drive.known_format().unwrap_or(Format::Raw),
        image: None,
        instance_id: None,
        ignition: None,
        element: None,
        machine_id: None,
        ssh_keys: Vec::new(),
    })
}

fn disk_looks(record: &Record, root: Option<&Root>, observed: &ObservedWorkspace) -> BTreeMap<HostPath, Look> {
    let mut looks = BTreeMap::new();
    // Another tool may have moved one of the workspace's drives to another file, which may be an overlay.
    for definition in observed.domain.iter().flat_map(|domain| domain.definitions()) {
        let root_drive = root_drive(record, definition);
        for drive in definition.disks() {
            let is_data = drive
                .serial
                .as_deref()
                .is_some_and(|serial| record.disk(serial).is_some());
            if let (Some(path), Some(format)) = (&drive.path, drive.known_format())
                && (is_data || root_drive == Some(drive))
            {
                looks.insert(path.clone(), Look::Disk(format));
            }
        }
    }
    for root in root.into_iter().chain(&record.kept_roots) {
        looks.insert(root.path.clone(), Look::Disk(root.format));
    }
    for disk in &record.disks {
        looks.insert(disk.path.clone(), Look::Disk(disk.format));
    }
    looks
}

fn has_image(record: &Record, digest: &Digest) -> bool {
    record.images().any(|image| image == digest)
}

fn names_where(records: &[Arc<Record>], holds: impl Fn(&Record) -> bool) -> Vec<Name> {
    let found = records.iter().filter(|record| holds(record));
    found.map(|record| record.name.clone()).collect()
}

/// Where a root that was made from the image says that it came from.
fn source_of(records: &[Arc<Record>], digest: &Digest) -> Option<String> {
    let roots = records.iter().flat_map(|record| record.roots());
    let mut images = roots.filter_map(|root| root.image.as_ref());
    let image = images.find(|image| image.digest == *digest)?;
    Some(image.source.public())
}
