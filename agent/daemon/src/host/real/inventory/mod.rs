//! What every domain on the host holds, foreign and stopped ones too, and what the records hold besides.
//!
//! Each inventory looks at every file, since a path can come to lead elsewhere at any time. All other work is done only
//! for the owners whose domain, records or files have changed since the last one.

mod chain;
mod owner;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use hostler_core::observed::Inventory;
use hostler_core::record::Record;
use tokio::sync::OnceCell;

use self::chain::{Chain, Disk, Images};
use self::owner::{Owner, Source};
use super::libvirt::VolumePaths;
use super::{Host, HostError};
use crate::sync::lock;

/// Somebody else's hung disk holds an operation up for this long at each of the two looks, once.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many owners' files one thread checks.
const SHARE: usize = 512;

/// The last inventory. Nothing in it is used unchecked, so it does not matter which of two at once is kept.
#[derive(Default)]
pub struct Last {
    taken: Mutex<Arc<Taken>>,
    first_try: OnceCell<()>,
}

#[derive(Default)]
struct Taken {
    owners: Vec<Arc<Owner>>,
    volumes: VolumePaths,
}

impl Host {
    /// Takes the first inventory, or waits for it. It follows every chain, and others beside it would do so again.
    pub async fn prepare_inventory(&self, records: &[Arc<Record>]) {
        // What fails here fails again for whoever needs an inventory.
        let take = || async { drop(self.take_inventory(records.to_vec()).await) };
        self.last_inventory.first_try.get_or_init(take).await;
    }

    pub async fn inventory(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError> {
        self.prepare_inventory(&records).await;
        self.take_inventory(records).await
    }

    async fn take_inventory(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError> {
        let last = lock(&self.last_inventory.taken).clone();
        let (survey, standing) = tokio::join!(self.libvirt.survey(), self.check_files(&last));
        let (domains, volumes) = survey?;

        let sources = domains
            .into_iter()
            .map(Source::Domain)
            .chain(records.into_iter().map(Source::Record));
        let mut new: HashMap<usize, Source> = sources.map(|source| (source.address(), source)).collect();
        let (same_volumes, mut owners, mut outdated) = (volumes == last.volumes, Vec::new(), Vec::new());
        for (owner, stands) in last.owners.iter().zip(standing) {
            let same_sources = owner.sources.iter().all(|source| new.contains_key(&source.address()));
            if stands && same_sources && (same_volumes || !owner.has_volumes) {
                owner
                    .sources
                    .iter()
                    .for_each(|source| drop(new.remove(&source.address())));
                owners.push(owner.clone());
            } else {
                outdated.push(&**owner);
            }
        }
        let mut changed: BTreeMap<Arc<str>, Vec<Source>> = BTreeMap::new();
        new.into_values()
            .for_each(|source| changed.entry(source.name()).or_default().push(source));
        // An owner has also changed if it has gained a domain or a record.
        let mut earlier = Vec::new();
        for (name, sources) in &mut changed {
            if let Ok(index) = owners.binary_search_by(|owner| owner.name.cmp(name)) {
                sources.extend(owners[index].sources.iter().cloned());
                earlier.push(owners.remove(index));
            }
        }
        outdated.extend(earlier.iter().map(|owner| &**owner));
        for owner in self.take_stock(changed, &volumes, &outdated).await {
            owners.insert(owners.partition_point(|other| other.name < owner.name), owner.into());
        }

        let inventory = Inventory::new(owners.iter().map(|owner| owner.holdings.clone()));
        *lock(&self.last_inventory.taken) = Arc::new(Taken { owners, volumes });
        Ok(inventory)
    }

    /// Whether each owner's files are as they were. If a mount hangs, none of that thread's share counts as that.
    async fn check_files(&self, last: &Arc<Taken>) -> Vec<bool> {
        let check = |start: usize| {
            let (last, share) = (last.clone(), start..last.owners.len().min(start + SHARE));
            let count = share.len();
            let work = move || {
                let mut images = Images::new();
                let stands = |owner: &Arc<Owner>| owner.chains.iter().all(|(_, chain)| chain.stands(&mut images));
                last.owners[share].iter().map(stands).collect()
            };
            async move {
                let key = format!("the known files from {start}");
                self.stuck
                    .run(&key, PATIENCE, work)
                    .await
                    .unwrap_or_else(|_| vec![false; count])
            }
        };
        join_all((0..last.owners.len()).step_by(SHARE).map(check))
            .await
            .concat()
    }

    async fn take_stock(
        &self,
        changed: BTreeMap<Arc<str>, Vec<Source>>,
        volumes: &VolumePaths,
        outdated: &[&Owner],
    ) -> Vec<Owner> {
        let earlier: HashMap<&Disk, &Chain> = outdated
            .iter()
            .flat_map(|owner| &owner.chains)
            .map(|(disk, chain)| (disk, chain))
            .collect();
        let held: Vec<_> = changed
            .values()
            .map(|sources| owner::held_by(sources, volumes))
            .collect();
        let disks = held.iter().flat_map(BTreeMap::keys);
        let chains = self
            .follow(
                disks
                    .map(|disk| (disk.clone(), earlier.get(disk).copied().cloned()))
                    .collect(),
            )
            .await;
        let new = |((name, sources), held)| Owner::new(name, sources, held, |disk| chains[disk].clone());
        changed.into_iter().zip(held).map(new).collect()
    }

    /// Follows each disk, given what was found of it earlier. There is one call for each folder, so that a hung mount
    /// takes only its own files with it.
    async fn follow(&self, disks: HashMap<Disk, Option<Chain>>) -> HashMap<Disk, Chain> {
        let state = &self.site.state_dir;
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        for (disk, earlier) in disks {
            let folder = disk
                .path
                .parent()
                .filter(|folder| !folder.is_under(state))
                .unwrap_or(state.clone());
            groups.entry(folder).or_default().push((disk, earlier));
        }
        let calls = groups.into_iter().map(|(folder, disks)| async move {
            // The state folder may hold thousands of files, and if it hangs nothing works anyway.
            let limit = if folder == *state {
                self.probe_timeout.max(PATIENCE)
            } else {
                PATIENCE
            };
            let (disks, mut images) = (Arc::new(disks), Images::new());
            let own = disks.clone();
            let work = move || {
                let follow = |(disk, earlier): &(Disk, Option<Chain>)| match earlier {
                    Some(chain) if chain.stands(&mut images) => chain.clone(),
                    _ => Chain::follow(disk, earlier.as_ref()),
                };
                own.iter().map(follow).collect::<Vec<_>>()
            };
            let silent = |_| {
                disks
                    .iter()
                    .map(|(disk, earlier)| Chain::unknown(disk, earlier.as_ref()))
                    .collect()
            };
            let chains = self
                .stuck
                .run(&format!("{folder}/"), limit, work)
                .await
                .unwrap_or_else(silent);
            disks
                .iter()
                .map(|(disk, _)| disk.clone())
                .zip(chains)
                .collect::<Vec<_>>()
        });
        join_all(calls).await.into_iter().flatten().collect()
    }
}
