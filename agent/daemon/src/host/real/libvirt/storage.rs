//! libvirt's storage pools, and the paths of their volumes. All that takes a connection blocks.

use std::collections::HashMap;

use hostler_core::domain::WrittenPath;
use hostler_core::names::HostPath;
use virt::connect::Connect;
use virt::error::Error;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;

use super::failure::is_transport_error;
use super::other_daemons;

const BACKED_BY_A_FOLDER: &[&str] = &["dir", "fs", "netfs"];
/// libvirt finds a volume of these pools under its own name in the pool's target.
const NAMED_IN_THE_TARGET: &[&str] = &["dir", "fs", "netfs", "logical"];

/// Where the volumes of many domains lie. Most pools are asked once, however many volumes they have.
#[derive(Default, PartialEq)]
pub struct VolumePaths {
    pools: HashMap<String, PoolLayout>,
}

#[derive(PartialEq)]
enum PoolLayout {
    /// Each volume lies in this folder. That holds while the pool is inactive too, so a domain keeps its claim.
    Folder(String),
    /// The path of each volume, by its name.
    Paths(HashMap<String, WrittenPath>),
}

impl PoolLayout {
    fn of(connection: &Connect, pool: &str) -> Self {
        let question = |connection: &Connect| StoragePool::lookup_by_name(connection, pool)?.get_xml_desc(0);
        let xml = other_daemons::ask(connection, question).ok();
        match xml.and_then(|xml| target_of(&xml, NAMED_IN_THE_TARGET)) {
            Some(folder) => Self::Folder(folder),
            None => Self::Paths(HashMap::new()),
        }
    }
}

impl VolumePaths {
    /// Each volume is a pool's name and its own.
    pub(super) fn find<'a>(connection: &Connect, volumes: impl Iterator<Item = &'a (String, String)>) -> Self {
        let mut pools = HashMap::new();
        for volume in volumes {
            let (pool, name) = volume;
            let layout = pools
                .entry(pool.clone())
                .or_insert_with(|| PoolLayout::of(connection, pool));
            if let PoolLayout::Paths(paths) = layout
                && let Some(path) = volume_path(connection, volume)
            {
                paths.insert(name.clone(), path);
            }
        }
        Self { pools }
    }

    pub fn of(&self, (pool, name): &(String, String)) -> Option<WrittenPath> {
        match self.pools.get(pool)? {
            PoolLayout::Folder(folder) => WrittenPath::of(&format!("{folder}/{name}")),
            PoolLayout::Paths(paths) => paths.get(name).cloned(),
        }
    }
}

/// `None` unless the pool is active and has the volume.
pub fn volume_path(connection: &Connect, (pool, name): &(String, String)) -> Option<WrittenPath> {
    let question = |connection: &Connect| {
        let pool = StoragePool::lookup_by_name(connection, pool)?;
        StorageVol::lookup_by_name(&pool, name)?.get_path()
    };
    WrittenPath::of(&other_daemons::ask(connection, question).ok()?)
}

/// The folder of an active pool that has one. It fails if libvirt cannot reach its storage daemon.
pub fn pool_folder(connection: &Connect, pool: &str) -> Result<Option<HostPath>, Error> {
    let question = |connection: &Connect| {
        let pool = StoragePool::lookup_by_name(connection, pool)?;
        let xml = pool.get_xml_desc(0)?;
        Ok(pool.is_active()?.then_some(xml))
    };
    match other_daemons::ask(connection, question) {
        Ok(xml) => Ok(xml.and_then(|xml| target_of(&xml, BACKED_BY_A_FOLDER)?.parse().ok())),
        Err(error) if is_transport_error(&error) => Err(error),
        Err(_) => Ok(None),
    }
}

/// The pool's target, if it is of one of these types.
fn target_of(xml: &str, types: &[&str]) -> Option<String> {
    let document = roxmltree::Document::parse(xml).ok()?;
    let root = document.root_element();
    if !types.contains(&root.attribute("type")?) {
        return None;
    }
    let target = root.children().find(|node| node.has_tag_name("target"))?;
    let path = target.children().find(|node| node.has_tag_name("path"))?;
    path.text().map(str::to_owned)
}
