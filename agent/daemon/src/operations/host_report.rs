//! What `host info` shows. It holds nothing that depends on a workspace which is hidden from the caller.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::capabilities::Capabilities;
use hostler_core::names::HostPath;
use hostler_core::observed::{HostConfig, Look};
use hostler_core::record::{Origin, Record};
use hostler_core::units::Size;

use crate::access::Caller;
use crate::host::{Host, HostError, ListedDomain};

pub struct HostReport {
    pub hostname: String,
    pub capabilities: Arc<Capabilities>,
    /// Whether a workspace that is created now runs on KVM.
    pub uses_kvm: bool,
    pub cpus: u32,
    pub memory: Size,
    pub allotted: Allotment,
    /// To the domains that have a QEMU process.
    pub allotted_active: Allotment,
    /// Like every figure of use, these two are `None` if they would tell of hidden workspaces.
    pub busy_cpus: Option<f64>,
    pub used_memory: Option<Size>,
    pub storage: Vec<Filesystem>,
    pub unknown_paths: Vec<HostPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allotment {
    pub cpus: u32,
    pub memory: Size,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Filesystem {
    pub mount: String,
    pub total: Size,
    /// The size that guests see of Hostler's roots and disks.
    pub allotted: Size,
    pub allocated: Size,
    pub used: Option<Size>,
    pub free: Option<Size>,
}

pub async fn gather(host: &dyn Host, mut records: Vec<Arc<Record>>, caller: &Caller) -> Result<HostReport, HostError> {
    // The load is measured first, so that the rest of this work is not part of it.
    let usage = host.usage().await?;
    let capabilities = host.fresh_capabilities().await?;
    let mut domains = host.list().await?;
    domains.retain(|domain| caller.sees(&domain.name));
    records.retain(|record| record.origin != Origin::Released && caller.sees(&record.name));
    let sees_all = caller.sees_all();
    let (storage, unknown_paths) = storage(host, &records, sees_all).await?;
    Ok(HostReport {
        hostname: host.config().hostname.clone(),
        uses_kvm: capabilities.uses_kvm(host.config().accelerator),
        capabilities,
        cpus: usage.cpus,
        memory: usage.memory,
        allotted: allotment(domains.iter()),
        allotted_active: allotment(domains.iter().filter(|domain| domain.state.is_active())),
        busy_cpus: sees_all.then_some(usage.busy_cpus),
        used_memory: sees_all.then_some(usage.used_memory),
        storage,
        unknown_paths,
    })
}

fn allotment<'a>(domains: impl Iterator<Item = &'a ListedDomain> + Clone) -> Allotment {
    Allotment {
        cpus: domains.clone().map(|domain| domain.cpus).sum(),
        memory: Size(domains.map(|domain| domain.memory.0).sum()),
    }
}

/// The filesystems in the order of their mount points, and the paths whose filesystem or size is not known.
async fn storage(
    host: &dyn Host,
    records: &[Arc<Record>],
    sees_all: bool,
) -> Result<(Vec<Filesystem>, Vec<HostPath>), HostError> {
    let files = host.inspect(&looks(host.config(), records, sees_all)).await?;
    let mut by_mount: BTreeMap<String, Filesystem> = BTreeMap::new();
    let mut unknown = Vec::new();
    for (path, file) in files {
        let is_known = file.facts.problem.is_none() && !file.is_missing();
        let Some(mount) = file.facts.mount.filter(|_| is_known) else {
            unknown.push(path);
            continue;
        };
        if !by_mount.contains_key(&mount) {
            let Ok(space) = host.space(&path).await else {
                unknown.push(path);
                continue;
            };
            let empty = Filesystem {
                mount: mount.clone(),
                total: space.total,
                allotted: Size(0),
                allocated: Size(0),
                used: sees_all.then_some(space.used),
                free: sees_all.then_some(space.free),
            };
            by_mount.insert(mount.clone(), empty);
        }
        by_mount.entry(mount).and_modify(|filesystem| {
            filesystem.allotted.0 += file.facts.size.unwrap_or(0);
            filesystem.allocated.0 += file.facts.allocated.unwrap_or(0);
        });
    }
    Ok((by_mount.into_values().collect(), unknown))
}

fn looks(config: &HostConfig, records: &[Arc<Record>], sees_all: bool) -> BTreeMap<HostPath, Look> {
    let mut looks = BTreeMap::from([(config.state_dir.clone(), Look::Plain)]);
    // An allowed path may be named after a hidden workspace.
    if sees_all {
        let folders = config
            .allowed_paths
            .iter()
            .filter(|path| !path.as_path().starts_with("/dev"));
        looks.extend(folders.map(|folder| (folder.clone(), Look::Plain)));
    }
    for record in records {
        let own_roots = record.roots().filter(|root| root.image.is_some());
        looks.extend(own_roots.map(|root| (root.path.clone(), Look::Disk(root.format))));
        let managed = record.disks.iter().filter(|disk| disk.is_managed());
        looks.extend(managed.map(|disk| (disk.path.clone(), Look::Disk(disk.format))));
    }
    looks
}
