//! Follows and checks many chains at once, so that a hung mount holds up as little as it can.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hostler_core::names::HostPath;

use super::chain::{Chain, Disk, SharedStamps};
use super::owner::Owner;
use crate::host::real::bounded::{BoundedCalls, Subject};

/// Somebody else's hung disk holds an operation up for this long at the check and at the following, once.
const FOREIGN_LIMIT: Duration = Duration::from_secs(2);
/// How many owners' files one thread checks.
const BATCH_SIZE: usize = 512;

/// A disk, and what was found of it earlier.
type DiskAndEarlier = (Disk, Option<Chain>);

pub struct ChainFollower {
    calls: BoundedCalls,
    state_dir: HostPath,
    /// The state folder may hold thousands of files, and if it hangs nothing works anyway.
    state_dir_limit: Duration,
}

impl ChainFollower {
    pub fn new(calls: BoundedCalls, state_dir: HostPath, probe_timeout: Duration) -> Self {
        Self {
            calls,
            state_dir,
            state_dir_limit: probe_timeout.max(FOREIGN_LIMIT),
        }
    }

    /// Whether each owner's files are as they were. If a mount hangs, all of its batch count as changed.
    pub async fn are_unchanged(&self, owners: &Arc<Vec<Arc<Owner>>>) -> Vec<bool> {
        let firsts = (0..owners.len()).step_by(BATCH_SIZE);
        let batches = firsts.map(|first_owner| self.check_batch(owners.clone(), first_owner));
        join_all(batches).await.concat()
    }

    async fn check_batch(&self, owners: Arc<Vec<Arc<Owner>>>, first_owner: usize) -> Vec<bool> {
        let batch = first_owner..owners.len().min(first_owner + BATCH_SIZE);
        let count = batch.len();
        let work = move || {
            let mut shared = SharedStamps::new();
            owners[batch]
                .iter()
                .map(|owner| owner.has_unchanged_files(&mut shared))
                .collect()
        };
        let checked = self
            .calls
            .run(Subject::KnownFiles { first_owner }, FOREIGN_LIMIT, work)
            .await;
        checked.unwrap_or_else(|_| vec![false; count])
    }

    /// Follows each disk, given what was found of it earlier. There is one call for each folder, so that a hung mount
    /// takes only its own files with it.
    pub async fn follow(&self, disks: HashMap<Disk, Option<Chain>>) -> HashMap<Disk, Chain> {
        let mut by_folder: HashMap<HostPath, Vec<DiskAndEarlier>> = HashMap::new();
        for (disk, earlier) in disks {
            let folder = match disk.path.by_text().parent() {
                Some(folder) if !folder.is_under(&self.state_dir) => folder,
                _ => self.state_dir.clone(),
            };
            by_folder.entry(folder).or_default().push((disk, earlier));
        }
        let calls = by_folder
            .into_iter()
            .map(|(folder, disks)| self.follow_in(folder, disks.into()));
        join_all(calls).await.into_iter().flatten().collect()
    }

    async fn follow_in(&self, folder: HostPath, disks: Arc<[DiskAndEarlier]>) -> Vec<(Disk, Chain)> {
        let limit = if folder == self.state_dir {
            self.state_dir_limit
        } else {
            FOREIGN_LIMIT
        };
        let own_disks = disks.clone();
        let work = move || follow_each(&own_disks);
        if let Ok(chains) = self.calls.run(Subject::DisksIn(folder), limit, work).await {
            return chains;
        }
        let unknown = |(disk, earlier): &DiskAndEarlier| (disk.clone(), Chain::unknown(disk, earlier.as_ref()));
        disks.iter().map(unknown).collect()
    }
}

/// Blocks.
fn follow_each(disks: &[DiskAndEarlier]) -> Vec<(Disk, Chain)> {
    let mut shared = SharedStamps::new();
    let mut chains = Vec::with_capacity(disks.len());
    for (disk, earlier) in disks {
        let chain = match earlier {
            Some(chain) if chain.is_unchanged(&mut shared) => chain.clone(),
            _ => Chain::follow(disk, earlier.as_ref()),
        };
        chains.push((disk.clone(), chain));
    }
    chains
}
