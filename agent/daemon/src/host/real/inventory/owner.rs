//! What goes under one name: a domain and its records, and the files that they hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::names::HostPath;
use hostler_core::observed::{Claim, Holdings};
use hostler_core::plan::root_among;
use hostler_core::record::Record;
use hostler_core::spec::Format;

use super::chain::{Chain, Disk};
use crate::host::real::libvirt::{Surveyed, VolumePaths};

/// Neither ever changes, and a new version is a new `Arc`. So while one is held, its address stands for its content.
#[derive(Clone)]
pub enum Source {
    Domain(Arc<Surveyed>),
    Record(Arc<Record>),
}

pub struct Owner {
    pub name: Arc<str>,
    pub sources: Vec<Source>,
    /// Its drives' paths depend on the pools too.
    pub has_volumes: bool,
    pub chains: Vec<(Disk, Chain)>,
    pub holdings: Arc<Holdings>,
}

/// How each disk is held: whether it is writable, and whether it is private.
pub type Held = BTreeMap<Disk, Vec<(bool, bool)>>;

impl Source {
    pub fn address(&self) -> usize {
        match self {
            Self::Domain(domain) => Arc::as_ptr(domain).addr(),
            Self::Record(record) => Arc::as_ptr(record).addr(),
        }
    }

    pub fn name(&self) -> Arc<str> {
        match self {
            Self::Domain(domain) => domain.name.clone(),
            Self::Record(record) => record.name.clone().into(),
        }
    }
}

fn domain(sources: &[Source]) -> Option<&Surveyed> {
    sources.iter().find_map(|source| {
        if let Source::Domain(domain) = source {
            Some(&**domain)
        } else {
            None
        }
    })
}

fn records(sources: &[Source]) -> impl Iterator<Item = &Record> {
    sources.iter().filter_map(|source| {
        if let Source::Record(record) = source {
            Some(&**record)
        } else {
            None
        }
    })
}

pub fn held_by(sources: &[Source], volumes: &VolumePaths) -> Held {
    let mut held = Held::new();
    let mut hold = |path: &HostPath, is_qcow2, writable, private| {
        let ways = held
            .entry(Disk {
                path: path.clone(),
                is_qcow2,
            })
            .or_default();
        if !ways.contains(&(writable, private)) {
            ways.push((writable, private));
        }
    };
    for outline in domain(sources).into_iter().flat_map(Surveyed::outlines) {
        let current = records(sources).filter(|record| record.is_current());
        let roots: Vec<_> = current
            .filter_map(|record| root_among(record, &outline.drives))
            .collect();
        for drive in &outline.drives {
            if let Some(path) = drive
                .volume
                .as_ref()
                .map_or_else(|| drive.path.clone(), |it| volumes.of(it))
            {
                hold(
                    &path,
                    drive.format == Format::Qcow2.as_str(),
                    !drive.read_only,
                    roots.contains(&drive),
                );
            }
        }
        outline
            .other_files
            .iter()
            .for_each(|path| hold(path, false, false, false));
    }
    // A record holds its disks even while its domain has lost them.
    for record in records(sources) {
        for root in record
            .roots()
            .filter(|root| record.is_current() || root.image.is_some())
        {
            hold(&root.path, root.format == Format::Qcow2, true, true);
        }
        for disk in &record.disks {
            hold(
                &disk.path,
                disk.format == Format::Qcow2,
                !disk.read_only,
                disk.is_managed(),
            );
        }
        let media = record.seed.iter().chain(&record.secrets_medium);
        media
            .filter_map(|medium| medium.path.as_ref())
            .for_each(|path| hold(path, false, false, true));
    }
    held
}

impl Owner {
    pub fn new(name: Arc<str>, sources: Vec<Source>, held: Held, chain_of: impl Fn(&Disk) -> Chain) -> Self {
        let (mut holdings, mut chains) = (Holdings::default(), Vec::with_capacity(held.len()));
        for (disk, ways) in held {
            let chain = chain_of(&disk);
            for (depth, link) in chain.links().enumerate() {
                // The files below a disk are only read.
                let ways = if depth == 0 { &ways[..] } else { &[(false, false)] };
                let claim = |&(writable, private)| Claim {
                    owner: name.clone(),
                    link: link.clone(),
                    writable,
                    private,
                };
                holdings.claims.extend(ways.iter().map(claim));
            }
            chains.push((disk, chain));
        }
        holdings.claims.shrink_to_fit();
        let macs = domain(&sources)
            .into_iter()
            .flat_map(Surveyed::outlines)
            .flat_map(|outline| &outline.macs);
        holdings.macs = macs.map(|mac| (mac.clone(), name.clone())).collect();
        for record in records(&sources) {
            holdings.folders.push((record.name.clone(), record.folder.clone()));
            let shares = record.spec.shares.iter().flatten();
            holdings
                .shares
                .extend(shares.map(|share| (record.name.clone(), share.path.clone())));
        }
        let has_volumes = domain(&sources).is_some_and(|domain| domain.has_volumes);
        Self {
            name,
            sources,
            has_volumes,
            chains,
            holdings: holdings.into(),
        }
    }
}
