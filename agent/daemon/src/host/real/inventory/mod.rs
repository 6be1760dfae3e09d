//! What every domain on the host holds, foreign and stopped ones too, and what the records hold besides.
//!
//! Each inventory looks at every file, since a path can come to lead elsewhere at any time. All other work is done only
//! for the owners whose domain, records or files have changed since the last one.

mod chain;
mod follower;
mod owner;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostler_core::names::HostPath;
use hostler_core::observed::Inventory;
use hostler_core::record::Record;
use tokio::sync::OnceCell;

use self::chain::{Chain, Disk};
use self::follower::ChainFollower;
use self::owner::{Owner, PendingOwner, Source, Version};
use super::bounded::BoundedCalls;
use super::libvirt::{Survey, Surveyor, VolumePaths};
use crate::host::error::HostError;
use crate::sync::lock;

pub struct InventoryCache {
    surveyor: Surveyor,
    follower: ChainFollower,
    /// Nothing in it is used unchecked, so it does not matter which of two inventories at once is kept.
    previous: Mutex<Arc<Findings>>,
    first_attempt: OnceCell<()>,
}

/// What one inventory found.
#[derive(Default)]
struct Findings {
    /// In the order of the names.
    owners: Arc<Vec<Arc<Owner>>>,
    volumes: VolumePaths,
}

impl Findings {
    fn inventory(&self) -> Inventory {
        Inventory::new(self.owners.iter().map(|owner| owner.holdings()))
    }
}

/// How the present domains, records and files differ from the previous findings.
#[derive(Default)]
struct Comparison {
    /// The owners that can be used as they are, in the order of the names.
    unchanged: Vec<Arc<Owner>>,
    /// The others. Some of their chains may still hold.
    outdated: Vec<Arc<Owner>>,
    /// The sources of each owner that must be worked out again.
    changed: BTreeMap<Arc<str>, Vec<Source>>,
}

impl InventoryCache {
    pub fn new(surveyor: Surveyor, calls: BoundedCalls, state_dir: HostPath, probe_timeout: Duration) -> Self {
        Self {
            surveyor,
            follower: ChainFollower::new(calls, state_dir, probe_timeout),
            previous: Mutex::default(),
            first_attempt: OnceCell::new(),
        }
    }

    /// What is held at this moment. It is what a first look would find, except that a disk which can no longer be read
    /// keeps the backing files that it was seen to have.
    pub async fn current(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError> {
        // The first inventory follows every chain. Others beside it would do so again, so they wait for it.
        let mut own_first = None;
        let take_first = async { own_first = Some(self.take(&records).await) };
        self.first_attempt.get_or_init(|| take_first).await;
        match own_first {
            Some(result) => result,
            // That one may have looked before this call began, so its result is not good enough.
            None => self.take(&records).await,
        }
    }

    /// As [`InventoryCache::current`], from definitions that are all fetched now. Its findings are not kept, since the
    /// next inventory could use none of them.
    pub async fn fresh(&self, records: &[Arc<Record>]) -> Result<Inventory, HostError> {
        let findings = self.find(self.surveyor.survey_afresh(), records).await?;
        Ok(findings.inventory())
    }

    async fn take(&self, records: &[Arc<Record>]) -> Result<Inventory, HostError> {
        let findings = self.find(self.surveyor.survey(), records).await?;
        let inventory = findings.inventory();
        *lock(&self.previous) = Arc::new(findings);
        Ok(inventory)
    }

    async fn find(
        &self,
        survey: impl Future<Output = Result<Survey, HostError>>,
        records: &[Arc<Record>],
    ) -> Result<Findings, HostError> {
        let previous = lock(&self.previous).clone();
        let (survey, files_unchanged) = tokio::join!(survey, self.follower.are_unchanged(&previous.owners));
        let Survey { domains, volumes } = survey?;

        let domains = domains.into_iter().map(Source::Domain);
        let sources = domains.chain(records.iter().cloned().map(Source::Record));
        let comparison = compare(&previous, &files_unchanged, sources, &volumes);
        let mut owners = comparison.unchanged;
        for owner in self.work_out(comparison.changed, &comparison.outdated, &volumes).await {
            let place = owners.partition_point(|other| other.name() < owner.name());
            owners.insert(place, Arc::new(owner));
        }
        let owners = Arc::new(owners);
        Ok(Findings { owners, volumes })
    }

    async fn work_out(
        &self,
        changed: BTreeMap<Arc<str>, Vec<Source>>,
        outdated: &[Arc<Owner>],
        volumes: &VolumePaths,
    ) -> Vec<Owner> {
        let earlier: HashMap<&Disk, &Chain> = outdated.iter().flat_map(|owner| owner.chains()).collect();
        let mut pending = Vec::with_capacity(changed.len());
        let mut disks = HashMap::new();
        for (name, sources) in changed {
            let owner = PendingOwner::new(name, sources, volumes);
            for disk in owner.disks() {
                disks.insert(disk.clone(), earlier.get(disk).copied().cloned());
            }
            pending.push(owner);
        }
        let chains = self.follower.follow(disks).await;
        pending.into_iter().map(|owner| owner.complete(&chains)).collect()
    }
}

/// `files_unchanged` has an entry for each of the previous owners.
fn compare(
    previous: &Findings,
    files_unchanged: &[bool],
    sources: impl Iterator<Item = Source>,
    volumes: &VolumePaths,
) -> Comparison {
    let mut unplaced: HashMap<Version, Source> = sources.map(|source| (source.version(), source)).collect();
    let volumes_moved = *volumes != previous.volumes;
    let mut comparison = Comparison::default();
    for (owner, &has_same_files) in previous.owners.iter().zip(files_unchanged) {
        let has_same_sources = owner
            .sources()
            .iter()
            .all(|source| unplaced.contains_key(&source.version()));
        let has_same_volumes = !(volumes_moved && owner.has_volumes());
        if has_same_files && has_same_sources && has_same_volumes {
            for source in owner.sources() {
                unplaced.remove(&source.version());
            }
            comparison.unchanged.push(owner.clone());
        } else {
            comparison.outdated.push(owner.clone());
        }
    }
    for source in unplaced.into_values() {
        comparison.changed.entry(source.name()).or_default().push(source);
    }
    // An owner has also changed if it has gained a domain or a record.
    for (name, sources) in &mut comparison.changed {
        if let Ok(index) = comparison.unchanged.binary_search_by(|owner| owner.name().cmp(name)) {
            let owner = comparison.unchanged.remove(index);
            sources.extend(owner.sources().iter().cloned());
            comparison.outdated.push(owner);
        }
    }
    comparison
}
