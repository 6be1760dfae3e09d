//! Answers to questions. They change nothing and wait for no operation.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use hostler_api::{timestamp, v1};
use hostler_core::difference;
use hostler_core::domain::State;
use hostler_core::names::{Digest, HostPath, Name};
use hostler_core::observed::{ObservedWorkspace, World};
use hostler_core::plan::wanted::Look;
use hostler_core::plan::{self, root_drive};
use hostler_core::problem::Problem;
use hostler_core::record::{Entry, Origin, Record, Root, Shelf};
use hostler_core::spec::Format;

use super::Agent;
use crate::access::Caller;

/// What libvirt says of a workspace in a listing.
pub struct Listing {
    pub state: State,
    pub cpus: Option<u32>,
    pub memory: Option<u64>,
}

impl Agent {
    /// In the order of the names.
    pub(super) async fn listing(&self) -> Result<Vec<(Arc<Record>, Listing)>, Problem> {
        let records = self.journal.records().into_iter().filter(|record| record.is_current());
        let domains = self.host.list().await?;
        let domains: HashMap<&str, _> = domains.iter().map(|domain| (&*domain.name, domain)).collect();
        let listed = |record: Arc<Record>| {
            let domain = domains.get(&*record.name);
            let state = domain.map_or(State::Absent, |domain| domain.state);
            (
                record,
                Listing {
                    state,
                    cpus: domain.map(|it| it.cpus),
                    memory: domain.map(|it| it.memory.0),
                },
            )
        };
        Ok(records.map(listed).collect())
    }

    fn summary(&self, record: &Record, listing: &Listing) -> v1::Workspace {
        let image = record.root.as_ref().and_then(|root| root.image.as_ref());
        v1::Workspace {
            name: record.name.to_string(),
            state: v1::WorkspaceState::from(listing.state).into(),
            adopted: record.origin == Origin::Adopted,
            uuid: record.uuid.clone(),
            labels: record
                .labels
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
            cpus: listing.cpus.or(record.spec.cpus).unwrap_or(0),
            memory_bytes: listing
                .memory
                .or(record.spec.memory.map(|memory| memory.0))
                .unwrap_or(0),
            image: image.map(|image| image.source.public()).unwrap_or_default(),
            create_time: Some(timestamp(record.created * 1000)),
            needs_repair: record.needs_repair.clone().unwrap_or_default(),
            operation_id: self.running_on(&record.name).unwrap_or_default(),
            ..v1::Workspace::default()
        }
    }

    pub async fn list(&self) -> Result<Vec<v1::Workspace>, Problem> {
        Ok(self
            .listing()
            .await?
            .iter()
            .map(|(record, listing)| self.summary(record, listing))
            .collect())
    }

    /// The workspace's record. One that is being created, or that a pattern would adopt, has a stand-in.
    pub async fn workspace(&self, name: Name, caller: &Caller) -> Result<(Record, ObservedWorkspace), Problem> {
        let seen = self.record_and_domain(name.clone()).await?;
        let coming = || {
            self.records_to_come()
                .into_iter()
                .find(|record| record.name == name)
                .as_deref()
                .cloned()
        };
        let adoptable = seen.domain.as_ref().filter(|_| self.host.config().adopts(&name));
        let stand_in = |uuid: &str| {
            Record::new(
                name.clone(),
                Origin::Adopted,
                uuid.to_owned(),
                crate::clock::now() / 1000,
                self.host.config().default_folder(&name),
            )
        };
        if let Some(record) = seen
            .current_record()
            .cloned()
            .or_else(coming)
            .or_else(|| adoptable.map(|domain| stand_in(&domain.saved.uuid)))
        {
            return Ok((record, seen));
        }
        Err(plan::not_found(&seen, &self.known_names(caller)))
    }

    pub async fn describe(&self, name: Name, caller: &Caller) -> Result<v1::Workspace, Problem> {
        let (record, mut seen) = self.workspace(name, caller).await?;
        let own_root = seen
            .domain
            .as_ref()
            .and_then(|domain| root_drive(&record, &domain.saved))
            .and_then(|drive| {
                let (path, format) = (drive.path.clone()?, drive.known_format().unwrap_or(Format::Raw));
                Some(Root {
                    path,
                    format,
                    image: None,
                    instance_id: None,
                    ignition: None,
                    element: None,
                })
            });
        let root = record.root.clone().or(own_root);
        let roots = root
            .iter()
            .chain(&record.kept_roots)
            .map(|root| (&root.path, root.format));
        let files = roots.chain(record.disks.iter().map(|disk| (&disk.path, disk.format)));
        seen.files = self
            .host
            .inspect(&files.map(|(path, format)| (path.clone(), Look::Disk(format))).collect())
            .await?;
        let show_root = |root: &Root| v1::Root {
            path: root.path.to_string(),
            image: root
                .image
                .as_ref()
                .map(|image| image.source.public())
                .unwrap_or_default(),
            image_sha256: root
                .image
                .as_ref()
                .map(|image| image.digest.to_string())
                .unwrap_or_default(),
            size_bytes: seen.file(&root.path).facts.size,
        };
        let current = seen.domain.as_ref().map(|domain| domain.current());
        let listing = Listing {
            state: seen.state(),
            cpus: current.map(|it| it.cpus),
            memory: current.map(|it| it.memory.0),
        };
        let mut spec = v1::Spec::from(&record.spec.redacted());
        spec.image = record.spec.image.as_ref().map(|image| image.public());
        let mut workspace = v1::Workspace {
            spec: Some(spec),
            root: root.as_ref().map(show_root),
            kept_roots: record.kept_roots.iter().map(show_root).collect(),
            disks: disks(&record, &seen),
            cdroms: record
                .isos()
                .map(|(target, iso)| v1::Cdrom {
                    target: target.to_string(),
                    iso: iso.map(Name::to_string).unwrap_or_default(),
                })
                .collect(),
            secret_names: record.secrets.keys().map(ToString::to_string).collect(),
            rebuild_key: record.rebuild_key.clone().unwrap_or_default(),
            ..self.summary(&record, &listing)
        };
        let Some(domain) = &seen.domain else {
            return Ok(workspace);
        };
        let addresses = if domain.state == State::Running {
            self.host.addresses(&record.name, domain.current()).await
        } else {
            Vec::new()
        };
        workspace.interfaces = (domain.current().interfaces.iter())
            .map(|nic| v1::Interface {
                mac: nic.mac.clone(),
                source: nic.source.clone(),
                addresses: addresses
                    .iter()
                    .filter(|found| found.mac == nic.mac)
                    .map(|found| found.address.to_string())
                    .collect(),
            })
            .collect();
        workspace.state_reason = domain.pause.map(|pause| pause.to_string()).unwrap_or_default();
        let world = World {
            catalogue: self.journal.catalogue(),
            ..World::default()
        };
        let size_of = |path: &HostPath| seen.file(path).size();
        let differences = difference::find(
            &record,
            &domain.saved,
            domain.live.as_ref(),
            self.host.config(),
            &world,
            &size_of,
        )?;
        workspace.differences = differences.iter().map(Into::into).collect();
        Ok(workspace)
    }

    /// The names on a shelf, and for images also the files that have none.
    pub async fn artifacts(&self, shelf: Shelf, caller: &Caller) -> Vec<v1::Artifact> {
        let (stored, records) = (self.host.stored().await, self.journal.records());
        let entries: Vec<Entry> = self
            .journal
            .catalogue()
            .into_iter()
            .filter(|entry| entry.shelf == shelf)
            .collect();
        let artifact = |digest: &Digest, entry: Option<&Entry>| {
            let uses = |record: &&Arc<Record>| match (shelf, entry) {
                (Shelf::Isos, Some(entry)) => record.uses_iso(&entry.name),
                _ => record.images().any(|image| image == digest),
            };
            let users: Vec<_> = records
                .iter()
                .filter(uses)
                .filter(|record| caller.sees(&record.name))
                .collect();
            let mut sources = users
                .iter()
                .flat_map(|record| record.roots())
                .filter_map(|root| root.image.as_ref())
                .filter(|it| it.digest == *digest);
            let file = stored.get(&(shelf, digest.clone()));
            let age = file.and_then(|file| file.created.duration_since(SystemTime::UNIX_EPOCH).ok());
            v1::Artifact {
                name: entry.map(|entry| entry.name.to_string()).unwrap_or_default(),
                sha256: digest.to_string(),
                source: entry
                    .map(|entry| entry.source.clone())
                    .or_else(|| sources.next().map(|it| it.source.public()))
                    .unwrap_or_default(),
                size_bytes: file.map_or(0, |file| file.size.0),
                create_time: entry
                    .map(|entry| entry.created)
                    .or(age.map(|age| age.as_secs() as i64))
                    .map(|seconds| timestamp(seconds * 1000)),
                used_by: users.iter().map(|record| record.name.to_string()).collect(),
            }
        };
        let unnamed = stored.keys().filter(|(on, digest)| {
            (*on, shelf) == (Shelf::Images, Shelf::Images) && entries.iter().all(|it| it.digest != *digest)
        });
        entries
            .iter()
            .map(|entry| artifact(&entry.digest, Some(entry)))
            .chain(unnamed.map(|(_, digest)| artifact(digest, None)))
            .collect()
    }
}

fn disks(record: &Record, seen: &ObservedWorkspace) -> Vec<v1::Disk> {
    let describe = |disk: &hostler_core::record::Disk| {
        let facts = seen.file(&disk.path).facts;
        v1::Disk {
            serial: disk.serial.to_string(),
            managed: disk.is_managed(),
            path: disk.path.to_string(),
            format: disk.format.to_string(),
            target: disk.target.to_string(),
            read_only: disk.read_only,
            attached: disk.attached,
            device_path: disk.device_path(),
            size_bytes: facts.size,
            allocated_bytes: facts.allocated,
            known_fs_uuid: disk.known_fs_uuid.clone().unwrap_or_default(),
        }
    };
    record.disks.iter().map(describe).collect()
}
