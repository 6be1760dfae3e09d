//! What every domain on the host holds, foreign and stopped ones too, and what the records hold besides.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use hostler_core::domain::Definition;
use hostler_core::names::HostPath;
use hostler_core::observed::{Claim, FileId, Inventory, Link};
use hostler_core::plan::root_drive;
use hostler_core::record::Record;
use hostler_core::spec::Format;

use super::{Host, HostError, probe};
use crate::lock;

/// Somebody else's hung disk holds an operation up for this long, once.
const PATIENCE: Duration = Duration::from_secs(2);
/// A file may change again within one tick of the clock that stamps it.
const TICK: Duration = Duration::from_millis(50);

struct Held<'a> {
    owner: &'a str,
    path: &'a HostPath,
    is_qcow2: bool,
    writable: bool,
    private: bool,
}

/// A file, and when it was last changed.
type Stamp = Option<(FileId, i64, i64)>;
/// A disk and the files below it, each with its stamp.
type Chain = Arc<[(Link, Stamp)]>;

/// The chains that were followed last time. One stands for as long as all of its stamps do.
#[derive(Clone, Default)]
pub struct Chains(Arc<Mutex<HashMap<(HostPath, bool), Chain>>>);

fn stamp(path: &HostPath) -> Stamp {
    path.as_path().metadata().ok().map(|it| (probe::id_of(&it), it.ctime(), it.ctime_nsec()))
}

impl Chains {
    /// For a disk that does not answer: nothing is known of it, and it still needs what it needed.
    fn last_known(&self, (path, is_qcow2): (&HostPath, bool)) -> Chain {
        let known = lock(&self.0).get(&(path.clone(), is_qcow2)).cloned();
        let below = known.iter().flat_map(|chain| chain.iter().skip(1).cloned());
        [(Link::unknown(path.clone()), None)].into_iter().chain(below).collect()
    }

    /// Blocks. `stamps` spares looking twice at an image that many roots share.
    fn follow(&self, key: &(HostPath, bool), stamps: &mut HashMap<HostPath, Stamp>) -> Chain {
        let (path, is_qcow2) = key;
        let known = lock(&self.0).get(key).cloned();
        let mut now = |depth, link: &Link| match stamps.get(&link.path) {
            _ if depth == 0 => stamp(&link.path),
            Some(known) => *known,
            None => *stamps.entry(link.path.clone()).or_insert(stamp(&link.path)),
        };
        if let Some(chain) =
            known.filter(|chain| chain.iter().enumerate().all(|(depth, (link, then))| now(depth, link) == *then))
        {
            return chain;
        }
        let began = SystemTime::now();
        let mut links = vec![probe::link(path.clone())];
        // Whatever part of the chain can be followed counts.
        let whole = !is_qcow2 || probe::follow_chain(path.as_path(), &mut links).is_ok();
        let chain: Chain = links.iter().map(|link| (link.clone(), stamp(&link.path))).collect();
        let is_settled = |(link, stamp): &(Link, Stamp)| {
            let changed =
                |seconds: i64, nanos: i64| SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
            // A block device is written without a new time.
            matches!(*stamp, Some((id @ FileId::Inode { .. }, seconds, nanos)) if Some(id) == link.id && changed(seconds, nanos) + TICK < began)
        };
        if whole && chain.iter().all(is_settled) {
            lock(&self.0).insert(key.clone(), chain.clone());
        }
        chain
    }
}

impl Host {
    pub async fn inventory(&self, records: &[Arc<Record>]) -> Result<Inventory, HostError> {
        let mut inventory = Inventory::default();
        let current: HashMap<&str, &Record> =
            records.iter().filter(|it| it.is_current()).map(|it| (&*it.name, &**it)).collect();
        let domains = self.libvirt.all_definitions().await?;
        let mut held = Vec::new();
        for domain in &domains {
            for definition in &domain.definitions {
                inventory.macs.extend(definition.interfaces.iter().map(|nic| (nic.mac.clone(), domain.name.clone())));
                held.extend(of_domain(&domain.name, definition, current.get(&*domain.name).copied()));
            }
        }
        for record in records {
            inventory.folders.push((record.name.clone(), record.folder.clone()));
            inventory
                .shares
                .extend(record.spec.shares.iter().flatten().map(|share| (record.name.clone(), share.path.clone())));
            held.extend(of_record(record));
        }

        let chains = self.follow_all(&held).await;
        for Held { owner, path, is_qcow2, writable, private } in held {
            let claim = |depth, link| Claim {
                owner: owner.to_owned(),
                link,
                writable: writable && depth == 0,
                private: private && depth == 0,
            };
            let links = chains[&(path, is_qcow2)].iter().enumerate();
            inventory.claims.extend(links.map(|(depth, (link, _))| claim(depth, link.clone())));
        }
        Ok(inventory)
    }

    /// One call for each folder, so that a hung mount takes only its own files with it.
    async fn follow_all<'a>(&self, held: &[Held<'a>]) -> HashMap<(&'a HostPath, bool), Chain> {
        let state = &*self.site.state_dir;
        let mut groups: HashMap<&str, Vec<(&HostPath, bool)>> = HashMap::new();
        for &Held { path, is_qcow2, .. } in held {
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            let is_own = folder.strip_prefix(state).is_some_and(|rest| rest.starts_with('/'));
            groups.entry(if is_own { state } else { folder }).or_default().push((path, is_qcow2));
        }
        let follow = |(folder, mut keys): (&'_ str, Vec<(&'a HostPath, bool)>)| {
            // The state folder may hold thousands of files, and if it hangs nothing works anyway.
            let limit = if folder == state { self.probe_timeout.max(PATIENCE) } else { PATIENCE };
            keys.sort_unstable();
            keys.dedup();
            let owned: Vec<_> = keys.iter().map(|(path, is_qcow2)| ((*path).clone(), *is_qcow2)).collect();
            let (chains, mut stamps, name) = (self.chains.clone(), HashMap::new(), format!("{folder}/"));
            let work = move || owned.iter().map(|key| chains.follow(key, &mut stamps)).collect::<Vec<_>>();
            async move {
                let followed = self.stuck.run(&name, limit, work).await;
                let chains = followed.unwrap_or_else(|_| keys.iter().map(|key| self.chains.last_known(*key)).collect());
                keys.into_iter().zip(chains)
            }
        };
        let calls: Vec<_> = groups.into_iter().map(follow).collect();
        let found: HashMap<_, _> = join_all(calls).await.into_iter().flatten().collect();
        let mut known = lock(&self.chains.0);
        if known.len() > found.len() {
            known.retain(|(path, is_qcow2), _| found.contains_key(&(path, *is_qcow2)));
        }
        found
    }
}

fn of_domain<'a>(
    owner: &'a str,
    definition: &'a Definition,
    record: Option<&Record>,
) -> impl Iterator<Item = Held<'a>> + use<'a> {
    let root = record.and_then(|record| root_drive(record, definition)).map(|drive| &drive.target);
    let drives = definition.drives.iter().filter_map(move |drive| {
        let (is_qcow2, private) = (drive.format == Format::Qcow2.as_str(), root == Some(&drive.target));
        Some(Held { owner, path: drive.path.as_ref()?, is_qcow2, writable: !drive.read_only, private })
    });
    drives.chain(definition.other_files.iter().map(move |path| Held {
        owner,
        path,
        is_qcow2: false,
        writable: false,
        private: false,
    }))
}

/// A record holds its disks even while its domain has lost them.
fn of_record(record: &Record) -> impl Iterator<Item = Held<'_>> {
    let held = |path, format, writable, private| Held {
        owner: &record.name,
        path,
        is_qcow2: format == Format::Qcow2,
        writable,
        private,
    };
    let roots = record
        .roots()
        .filter(|root| record.is_current() || root.image.is_some())
        .map(move |root| held(&root.path, root.format, true, true));
    let disks = record.disks.iter().map(move |disk| held(&disk.path, disk.format, !disk.read_only, disk.is_managed()));
    let media = record.seed.iter().chain(&record.secrets_medium).filter_map(|medium| medium.path.as_ref());
    roots.chain(disks).chain(media.map(move |path| held(path, Format::Raw, false, true)))
}
