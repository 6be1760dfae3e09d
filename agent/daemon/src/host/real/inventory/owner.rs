//! What goes under one name: a domain and its records, and the files that they hold.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use hostler_core::domain::WrittenPath;
use hostler_core::names::HostPath;
use hostler_core::observed::{Claim, Holdings};
use hostler_core::record::Record;
use hostler_core::roles::root_among;
use hostler_core::spec::Format;

use super::chain::{Chain, Disk, SharedStamps};
use crate::host::real::libvirt::{SurveyedDomain, VolumePaths};

/// Something that holds files.
#[derive(Clone)]
pub enum Source {
    Domain(Arc<SurveyedDomain>),
    Record(Arc<Record>),
}

/// Stands for the content of a source, for as long as that source is held.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version(usize);

impl Source {
    /// A source never changes, and a new version is a new `Arc`. So its address tells it from every other.
    pub fn version(&self) -> Version {
        match self {
            Self::Domain(domain) => Version(Arc::as_ptr(domain).addr()),
            Self::Record(record) => Version(Arc::as_ptr(record).addr()),
        }
    }

    pub fn name(&self) -> Arc<str> {
        match self {
            Self::Domain(domain) => domain.name().clone(),
            Self::Record(record) => record.name.clone().into(),
        }
    }
}

fn domain_among(sources: &[Source]) -> Option<&SurveyedDomain> {
    sources.iter().find_map(|source| match source {
        Source::Domain(domain) => Some(&**domain),
        Source::Record(_) => None,
    })
}

fn records_among(sources: &[Source]) -> impl Iterator<Item = &Record> {
    sources.iter().filter_map(|source| match source {
        Source::Domain(_) => None,
        Source::Record(record) => Some(&**record),
    })
}

/// One way in which a file is held.
#[derive(Clone, Copy, PartialEq)]
struct Usage {
    writable: bool,
    /// No client may name the file.
    private: bool,
}

impl Usage {
    const READ_ONLY: Self = Self {
        writable: false,
        private: false,
    };
    const ROOT: Self = Self {
        writable: true,
        private: true,
    };
    const PRIVATE_READ_ONLY: Self = Self {
        writable: false,
        private: true,
    };
}

/// The disks that an owner's sources name, before their chains have been followed.
#[derive(Default)]
struct NamedDisks(BTreeMap<Disk, Vec<Usage>>);

impl NamedDisks {
    fn add(&mut self, path: &HostPath, format: Format, usage: Usage) {
        self.add_written(WrittenPath::Plain(path.clone()), format, usage);
    }

    fn add_written(&mut self, path: WrittenPath, format: Format, usage: Usage) {
        let disk = Disk {
            path,
            is_qcow2: format == Format::Qcow2,
        };
        let usages = self.0.entry(disk).or_default();
        if !usages.contains(&usage) {
            usages.push(usage);
        }
    }

    fn add_domain(&mut self, domain: &SurveyedDomain, sources: &[Source], volumes: &VolumePaths) {
        for outline in domain.outlines() {
            let current_records = records_among(sources).filter(|record| record.is_current());
            let roots: Vec<_> = current_records
                .filter_map(|record| root_among(record, &outline.drives))
                .collect();
            for drive in &outline.drives {
                let path = match &drive.volume {
                    Some(volume) => volumes.of(volume),
                    None => drive.written_path(),
                };
                let Some(path) = path else {
                    continue;
                };
                // Only qcow2 is followed, so any other format is as good as raw.
                let format = drive.format.parse().unwrap_or(Format::Raw);
                let usage = Usage {
                    writable: !drive.read_only,
                    private: roots.contains(&drive),
                };
                self.add_written(path, format, usage);
            }
            for path in &outline.other_files {
                self.add_written(path.clone(), Format::Raw, Usage::READ_ONLY);
            }
        }
    }

    /// A record holds its disks even while its domain has lost them.
    fn add_record(&mut self, record: &Record) {
        for root in record.roots() {
            if record.is_current() || root.image.is_some() {
                self.add(&root.path, root.format, Usage::ROOT);
            }
        }
        for disk in &record.disks {
            let usage = Usage {
                writable: !disk.read_only,
                private: disk.is_managed(),
            };
            self.add(&disk.path, disk.format, usage);
        }
        // Their chains are followed from the tops, and the record's images stay in any case.
        for layer in record.sealed_layers() {
            self.add(layer, Format::Raw, Usage::PRIVATE_READ_ONLY);
        }
        let media = record.seed.iter().chain(&record.secrets_medium);
        for path in media.filter_map(|medium| medium.path.as_ref()) {
            self.add(path, Format::Raw, Usage::PRIVATE_READ_ONLY);
        }
    }
}

/// An owner whose disks are known, and whose chains are still to be followed.
pub struct PendingOwner {
    name: Arc<str>,
    sources: Vec<Source>,
    disks: NamedDisks,
}

impl PendingOwner {
    pub fn new(name: Arc<str>, sources: Vec<Source>, volumes: &VolumePaths) -> Self {
        let mut disks = NamedDisks::default();
        if let Some(domain) = domain_among(&sources) {
            disks.add_domain(domain, &sources, volumes);
        }
        for record in records_among(&sources) {
            disks.add_record(record);
        }
        Self { name, sources, disks }
    }

    pub fn disks(&self) -> impl Iterator<Item = &Disk> {
        self.disks.0.keys()
    }

    /// `followed` has a chain for each of [`PendingOwner::disks`].
    pub fn complete(self, followed: &HashMap<Disk, Chain>) -> Owner {
        let Self { name, sources, disks } = self;
        let mut holdings = Holdings::default();
        let mut chains = Vec::with_capacity(disks.0.len());
        for (disk, usages) in disks.0 {
            let chain = followed[&disk].clone();
            for (depth, link) in chain.links().enumerate() {
                // The files below a disk are only read.
                let usages = if depth == 0 { &usages[..] } else { &[Usage::READ_ONLY] };
                holdings.claims.extend(usages.iter().map(|usage| Claim {
                    owner: name.clone(),
                    link: link.clone(),
                    writable: usage.writable,
                    private: usage.private,
                }));
            }
            chains.push((disk, chain));
        }
        holdings.claims.shrink_to_fit();

        let domain = domain_among(&sources);
        let outlines = domain.into_iter().flat_map(SurveyedDomain::outlines);
        let macs = outlines.flat_map(|outline| &outline.macs);
        holdings.macs = macs.map(|mac| (mac.clone(), name.clone())).collect();
        for record in records_among(&sources) {
            holdings.folders.push((record.name.clone(), record.folder.clone()));
            for share in record.spec.shares.iter().flatten() {
                holdings.shares.push((record.name.clone(), share.path.clone()));
            }
        }
        Owner {
            has_volumes: domain.is_some_and(SurveyedDomain::has_volumes),
            name,
            sources,
            chains,
            holdings: Arc::new(holdings),
        }
    }
}

pub struct Owner {
    name: Arc<str>,
    sources: Vec<Source>,
    has_volumes: bool,
    chains: Vec<(Disk, Chain)>,
    holdings: Arc<Holdings>,
}

impl Owner {
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// Whether its drives' paths depend on the storage pools too.
    pub fn has_volumes(&self) -> bool {
        self.has_volumes
    }

    pub fn chains(&self) -> impl Iterator<Item = (&Disk, &Chain)> {
        self.chains.iter().map(|(disk, chain)| (disk, chain))
    }

    pub fn holdings(&self) -> Arc<Holdings> {
        self.holdings.clone()
    }

    /// Blocks.
    pub fn has_unchanged_files(&self, shared: &mut SharedStamps) -> bool {
        self.chains().all(|(_, chain)| chain.is_unchanged(shared))
    }
}
