//! Storage pools, and the paths of their volumes.

use std::collections::HashMap;

use hostler_core::names::HostPath;
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;

use super::read::element_text;
use super::{Libvirt, READ};
use crate::host::real::HostError;

const BACKED_BY_A_FOLDER: &[&str] = &["dir", "fs", "netfs"];
/// libvirt finds a volume of these pools under its own name in the pool's target.
const NAMED_IN_THE_TARGET: &[&str] = &["dir", "fs", "netfs", "logical"];

/// Where the volumes of many domains lie. Most pools are asked once, however many volumes they have.
#[derive(Default, PartialEq)]
pub struct VolumePaths(HashMap<String, Places>);

#[derive(PartialEq)]
enum Places {
    /// This holds while the pool is inactive too, so a domain keeps its claim on the file.
    Under(HostPath),
    Each(HashMap<String, HostPath>),
}

impl VolumePaths {
    pub(super) fn find<'a>(connection: &Connect, volumes: impl Iterator<Item = &'a (String, String)>) -> Self {
        let mut pools = HashMap::new();
        for volume @ (pool, name) in volumes {
            if !pools.contains_key(pool) {
                let found = StoragePool::lookup_by_name(connection, pool).ok();
                let target = found.and_then(|found| target_of(&found, NAMED_IN_THE_TARGET));
                pools.insert(pool.clone(), target.map_or(Places::Each(HashMap::new()), Places::Under));
            }
            if let Some(Places::Each(paths)) = pools.get_mut(pool) {
                paths.extend(volume_path(connection, volume).map(|path| (name.clone(), path)));
            }
        }
        Self(pools)
    }

    pub fn of(&self, (pool, name): &(String, String)) -> Option<HostPath> {
        match self.0.get(pool)? {
            Places::Under(folder) => format!("{folder}/{name}").parse().ok(),
            Places::Each(paths) => paths.get(name).cloned(),
        }
    }
}

/// `None` unless the pool is active and has the volume.
pub fn volume_path(connection: &Connect, (pool, name): &(String, String)) -> Option<HostPath> {
    let volume = StorageVol::lookup_by_name(&StoragePool::lookup_by_name(connection, pool).ok()?, name).ok()?;
    volume.get_path().ok()?.parse().ok()
}

/// The pool's target, if it is of one of these types.
fn target_of(pool: &StoragePool, types: &[&str]) -> Option<HostPath> {
    let xml = pool.get_xml_desc(0).ok()?;
    let document = roxmltree::Document::parse(&xml).ok()?;
    let fits = types.contains(&document.root_element().attribute("type")?);
    element_text(&document, "target", "path")
        .next()
        .filter(|_| fits)?
        .parse()
        .ok()
}

impl Libvirt {
    /// The folder of an active pool that has one.
    pub async fn pool_folder(&self, pool: &str) -> Result<Option<HostPath>, HostError> {
        let pool = pool.to_owned();
        let find = move |connection: &Connect| {
            let active = StoragePool::lookup_by_name(connection, &pool)
                .ok()
                .filter(|it| it.is_active().unwrap_or(false));
            Ok(active.and_then(|pool| target_of(&pool, BACKED_BY_A_FOLDER)))
        };
        self.pool.call("describe the pool", READ, find).await
    }
}
