//! What a backup that has begun consists of. Reading it takes no workspace's turn.

use std::collections::BTreeMap;

use hostler_core::backup::{self, BackupDisk, BackupFile, BackupRoot, Manifest, TypedFile};
use hostler_core::domain::Definition;
use hostler_core::names::{Digest, HostPath, PlainName, Serial};
use hostler_core::observed::{File, Look};
use hostler_core::portable;
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Record, Shelf};
use hostler_core::snapshot::Snapshot;
use hostler_core::spec::{DiskSpec, Format};
use hostler_core::units::Size;

use crate::errors::with_causes;
use crate::host::{Host, OpenFile, View};
use crate::sync::blocking;

/// The files are open, so they stay readable whatever becomes of the workspace.
pub struct BackupContents {
    /// Its files have no digests.
    pub manifest: Manifest,
    /// By key.
    pub files: BTreeMap<PlainName, HeldFile>,
}

pub struct HeldFile {
    pub file: Box<dyn OpenFile>,
    /// The version that its key stands for.
    pub version: String,
}

pub async fn open(
    host: &dyn Host,
    record: &Record,
    definition: &Definition,
    id: &PlainName,
) -> Result<BackupContents, Problem> {
    let held = record.backup_under_way(id)?;
    let mut looks: BTreeMap<_, _> = held
        .layers()
        .map(|layer| (layer.clone(), Look::Disk(Format::Qcow2)))
        .collect();
    looks.extend(held.nvram.iter().map(|copy| (copy.clone(), Look::Image)));
    let mut opener = Opener {
        host,
        record,
        seen: host.inspect(&looks).await?,
        files: BTreeMap::new(),
    };

    let mut disks = Vec::new();
    for disk in held.disks.iter().filter(|disk| *disk.spec.serial != *Serial::ROOT) {
        disks.push(BackupDisk {
            spec: DiskSpec {
                size: disk.spec.size.max(opener.size_of(&disk.layer)),
                ..disk.spec.clone()
            },
            attached: disk.attached,
            layers: opener.chain(&disk.layer).await?.layers,
        });
    }
    let mut spec = portable::spec_of(record, held, definition);
    let root_size = root_layer(held).and_then(|top| opener.size_of(top));
    spec.root_size = spec.root_size.and(spec.root_size.max(root_size));
    let manifest = Manifest {
        format: backup::FORMAT,
        id: id.clone(),
        workspace: record.name.clone(),
        created: held.created,
        consistency: held.consistency,
        uuid: record.uuid.clone(),
        spec,
        root: opener.root(held).await?,
        disks,
        nvram: opener.nvram(held).await?,
        tpm: match &held.tpm {
            Some(copy) => Some(opener.open(copy, View::AsItIs).await?),
            None => None,
        },
        not_covered: held.not_covered.iter().filter_map(|name| name.parse().ok()).collect(),
    };
    let files = opener.files;
    Ok(BackupContents { manifest, files })
}

/// The top of the root, or the copy of an adopted domain's own root.
fn root_layer(held: &Snapshot) -> Option<&HostPath> {
    let own_root = held.disk(Serial::ROOT).map(|copy| &copy.layer);
    held.root.as_ref().map(|root| &root.path).or(own_root)
}

struct Opener<'a> {
    host: &'a dyn Host,
    record: &'a Record,
    seen: BTreeMap<HostPath, File>,
    files: BTreeMap<PlainName, HeldFile>,
}

#[derive(Default)]
struct Chain {
    base: Option<TypedFile>,
    layers: Vec<BackupFile>,
}

impl Opener<'_> {
    /// Another tool may have grown a disk, and a restore refuses one that is larger than the manifest says.
    fn size_of(&self, layer: &HostPath) -> Option<Size> {
        self.seen.get(layer)?.size()
    }

    async fn open(&mut self, path: &HostPath, view: View) -> Result<BackupFile, Problem> {
        let file = self.host.open_file(path, view).await?;
        let (version, file) = blocking(move || (file.version(), file)).await;
        let version = version.map_err(|error| Problem::new(Reason::StepFailed, with_causes(&error)))?;
        let key: PlainName = Digest::of(format!("{} {version}", path.file_name()))[..32].parse()?;
        let bytes = file.length();
        self.files.insert(key.clone(), HeldFile { file, version });
        Ok(BackupFile {
            key,
            bytes,
            sha256: None,
        })
    }

    /// It goes by the headers, and follows them nowhere but to the workspace's own layers and to a stored image.
    async fn chain(&mut self, top: &HostPath) -> Result<Chain, Problem> {
        let seen = self.seen.get(top).filter(|file| file.size().is_some());
        let Some(seen) = seen.cloned() else {
            return Err(Problem::wrong_state(format!(
                "{top}, or a file that it is built on, cannot be read"
            )));
        };
        let mut chain = Chain::default();
        for path in seen.chain.iter().rev().map(|link| &link.path).chain([top]) {
            if self.record.holds(path) {
                chain.layers.push(self.open(path, View::WithoutBacking).await?);
            } else if path.is_under(&self.host.config().shelf(Shelf::Images)) {
                let is_qcow2 = path.ends_with(Format::Qcow2.as_str());
                chain.base = Some(TypedFile {
                    format: if is_qcow2 { Format::Qcow2 } else { Format::Raw },
                    file: self.open(path, View::AsItIs).await?,
                });
            } else {
                return Err(Problem::host_rule(format!(
                    "{top} is built on {path}, which is not the workspace's"
                )));
            }
        }
        Ok(chain)
    }

    async fn root(&mut self, held: &Snapshot) -> Result<BackupRoot, Problem> {
        let Some(top) = root_layer(held) else {
            return Err(Problem::new(Reason::Internal, "the backup has no root"));
        };
        let Chain { base, layers } = self.chain(top).await?;
        let image = held.root.as_ref().and_then(|root| root.image.clone());
        let instance_id = held.root.as_ref().and_then(|root| root.instance_id.as_ref());
        Ok(BackupRoot {
            image_sha256: image.as_ref().map(|image| image.digest.clone()),
            image_sha512: image.as_ref().and_then(|image| image.sha512.clone()),
            user: image.as_ref().and_then(|image| image.user.clone()),
            image: image.map(|image| image.source),
            instance_id: instance_id.and_then(|id| id.parse().ok()),
            base,
            layers,
        })
    }

    async fn nvram(&mut self, held: &Snapshot) -> Result<Option<TypedFile>, Problem> {
        let Some(copy) = &held.nvram else {
            return Ok(None);
        };
        let format = self.seen.get(copy).and_then(File::format_as_nvram);
        Ok(Some(TypedFile {
            format: format.unwrap_or(Format::Raw),
            file: self.open(copy, View::AsItIs).await?,
        }))
    }
}
