//! What every domain on the host holds, foreign and stopped ones too, and what the records hold besides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hostler_core::domain::Definition;
use hostler_core::names::HostPath;
use hostler_core::observed::{Claim, Inventory, Link};
use hostler_core::plan::root_drive;
use hostler_core::record::Record;
use hostler_core::spec::Format;

use super::{Host, HostError, probe};

/// Somebody else's hung disk holds an operation up for this long, once.
const PATIENCE: Duration = Duration::from_secs(2);

struct Held {
    owner: String,
    path: HostPath,
    is_qcow2: bool,
    writable: bool,
    private: bool,
}

impl Host {
    pub async fn inventory(&self, records: &[Arc<Record>]) -> Result<Inventory, HostError> {
        let mut inventory = Inventory::default();
        let by_name: BTreeMap<&str, &Record> = records.iter().map(|record| (&*record.name, &**record)).collect();
        let mut held = Vec::new();
        for (name, definition) in self.libvirt.all_definitions().await? {
            inventory.macs.extend(definition.interfaces.iter().map(|nic| (nic.mac.clone(), name.clone())));
            held.extend(of_domain(
                &name,
                &definition,
                by_name.get(&*name).copied().filter(|record| record.is_current()),
            ));
        }
        for record in records {
            inventory.folders.push((record.name.clone(), record.folder.clone()));
            inventory
                .shares
                .extend(record.spec.shares.iter().flatten().map(|share| (record.name.clone(), share.path.clone())));
            held.extend(of_record(record));
        }

        // One call for each folder: a hung mount takes only its own files with it.
        let mut groups: BTreeMap<String, BTreeMap<HostPath, bool>> = BTreeMap::new();
        for Held { path, is_qcow2, .. } in &held {
            let folder =
                if path.is_under(&self.site.state_dir) { Some(self.site.state_dir.clone()) } else { path.parent() };
            *groups
                .entry(format!("{}/", folder.as_deref().unwrap_or_default()))
                .or_default()
                .entry(path.clone())
                .or_default() |= is_qcow2;
        }
        let follow = |(key, paths): (String, BTreeMap<HostPath, bool>)| async move {
            // The state folder may hold thousands of files, and if it hangs nothing works anyway.
            let limit = if key.trim_end_matches('/') == &*self.site.state_dir {
                self.probe_timeout.max(PATIENCE)
            } else {
                PATIENCE
            };
            self.stuck
                .run(&key, limit, move || paths.into_iter().map(links).collect::<Vec<_>>())
                .await
                .unwrap_or_default()
        };
        let found: BTreeMap<HostPath, Vec<Link>> =
            join_all(groups.into_iter().map(follow)).await.into_iter().flatten().collect();
        for Held { owner, path, writable, private, .. } in held {
            let links = found.get(&path).cloned().unwrap_or_else(|| vec![Link::unknown(path)]);
            let claim = |(depth, link)| Claim {
                owner: owner.clone(),
                link,
                writable: writable && depth == 0,
                private: private && depth == 0,
            };
            inventory.claims.extend(links.into_iter().enumerate().map(claim));
        }
        Ok(inventory)
    }
}

fn links((path, is_qcow2): (HostPath, bool)) -> (HostPath, Vec<Link>) {
    let mut links = vec![probe::link(path.clone())];
    if is_qcow2 {
        // Whatever part of the chain can be followed counts.
        let _ = probe::follow_chain(path.as_path(), &mut links);
    }
    (path, links)
}

fn of_domain(name: &str, definition: &Definition, record: Option<&Record>) -> Vec<Held> {
    let root = record.and_then(|record| root_drive(record, definition));
    let drives = definition.drives.iter().filter_map(|drive| {
        let is_qcow2 = drive.known_format() == Some(Format::Qcow2);
        Some(Held {
            owner: name.to_owned(),
            path: drive.path.clone()?,
            is_qcow2,
            writable: !drive.read_only,
            private: root == Some(drive),
        })
    });
    let file = |path: &HostPath| Held {
        owner: name.to_owned(),
        path: path.clone(),
        is_qcow2: false,
        writable: false,
        private: false,
    };
    drives.chain(definition.other_files.iter().map(file)).collect()
}

/// A record holds its disks even while its domain has lost them.
fn of_record(record: &Record) -> Vec<Held> {
    let held = |path: &HostPath, format, writable, private| Held {
        owner: record.name.to_string(),
        path: path.clone(),
        is_qcow2: format == Format::Qcow2,
        writable,
        private,
    };
    let roots = record
        .roots()
        .filter(|root| record.is_current() || root.image.is_some())
        .map(|root| held(&root.path, root.format, true, true));
    let disks = record.disks.iter().map(|disk| held(&disk.path, disk.format, !disk.read_only, disk.is_managed()));
    let media = record.seed.iter().chain(&record.secrets_medium).filter_map(|medium| medium.path.as_ref());
    roots.chain(disks).chain(media.map(|path| held(path, Format::Raw, false, true))).collect()
}
