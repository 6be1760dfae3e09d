//! Makes, shares, protects and merges the files of chains.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hostler_core::layers::Layer;
use hostler_core::merge::Merge;
use hostler_core::names::HostPath;
use hostler_core::spec::Format;

use super::bounded::{BoundedCalls, FILE_LIMIT};
use super::header::Qcow2;
use super::io_context::IoContext;
use super::tool::{COPY_LIMIT, Tool};
use super::volumes::Volumes;
use super::{disk, files, paths};
use crate::host::error::HostError;
use crate::sync::blocking;

const SEALED: u32 = 0o400;
const WRITABLE: u32 = 0o600;

#[derive(Clone)]
pub struct LayerFiles {
    calls: BoundedCalls,
    volumes: Volumes,
}

impl LayerFiles {
    pub fn new(calls: BoundedCalls, volumes: Volumes) -> Self {
        Self { calls, volumes }
    }

    /// `qemu-img` does not open the base, which a guest may be writing to.
    pub async fn create_overlay(&self, layer: &Layer) -> Result<(), HostError> {
        let write = async {
            let size = self.volumes.size_of(&layer.base, Format::Qcow2).await?;
            let create = Tool::new("qemu-img")
                .args(["create", "-q", "-u", "-f", "qcow2", "-F", "qcow2"])
                .args(["-b", &relative_name(&layer.base)])
                .arg(files::partial(layer.path.as_path()))
                .arg(size.0.to_string());
            create.run(FILE_LIMIT).await.map(drop)
        };
        self.volumes.make(&layer.path, write).await
    }

    /// The layer is copied where it cannot be linked: across filesystems, and if it names its base by the whole path.
    pub async fn link(&self, path: &HostPath, from: &HostPath) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        let write = async {
            // A guest can write any header into a raw disk, which is known by its extension.
            let is_raw = from.as_path().extension() == Some(Format::Raw.as_str().as_ref());
            let backing = if is_raw {
                None
            } else {
                self.header(from).await?.backing_file
            };
            let whole_path = backing.and_then(|name| name.parse::<HostPath>().ok());
            let sibling = whole_path.filter(|base| base.parent() == from.parent());
            if let Some(base) = sibling {
                copy_bytes(from, &partial).await?;
                return set_backing(&partial, &relative_name(&base), Format::Qcow2).await;
            }
            let new_name = partial.clone();
            let link = move |from: &Path| match fs::hard_link(from, new_name) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Ok(false),
                linked => linked.map(|()| true),
            };
            if !self.calls.on_file("share", from, link).await? {
                copy_bytes(from, &partial).await?;
            }
            Ok(())
        };
        self.volumes.make(path, write).await
    }

    /// A layer that is gone has been merged.
    pub async fn protect(&self, layers: &[HostPath]) -> Result<(), HostError> {
        for layer in layers {
            let protect = |path: &Path| match fs::set_permissions(path, Permissions::from_mode(SEALED)) {
                Err(error) if paths::is_absent(&error) => Ok(()),
                result => result,
            };
            self.calls.on_file("protect", layer, protect).await?;
        }
        Ok(())
    }

    pub async fn unprotect(&self, layer: &HostPath) -> Result<(), HostError> {
        let unprotect = |path: &Path| fs::set_permissions(path, Permissions::from_mode(WRITABLE));
        self.calls.on_file("unprotect", layer, unprotect).await
    }

    async fn header(&self, layer: &HostPath) -> Result<Qcow2, HostError> {
        self.calls
            .on_file("read", layer, |path| Qcow2::read(&disk::open(path)?))
            .await
    }

    /// `top`, and then the files that it is built on.
    pub async fn chain(&self, top: &HostPath) -> Result<Vec<HostPath>, HostError> {
        let follow = |path: &Path| {
            let mut below = Vec::new();
            disk::follow_chain(path, &mut below).map(|()| below)
        };
        let below = self.calls.on_file("read", top, follow).await?;
        Ok([top.clone()]
            .into_iter()
            .chain(below.into_iter().map(|link| link.path))
            .collect())
    }

    /// Whether no other tool has written a whole path into the headers around the merge.
    pub async fn has_relative_links(&self, merge: &Merge) -> Result<bool, HostError> {
        for layer in merge.above.iter().chain([&merge.layer]) {
            if self
                .header(layer)
                .await?
                .backing_file
                .is_some_and(|name| name.starts_with('/'))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Writes the layer's data into its base, and leaves the layer as it is.
    pub async fn commit(&self, layer: &HostPath) -> Result<(), HostError> {
        let commit = Tool::new("qemu-img").args(["commit", "-q", "-d", "-f", "qcow2"]);
        commit.arg(layer.as_path()).run(COPY_LIMIT).await.map(drop)
    }

    /// Only changes the header, unless QEMU has done that. `base` must hold what the present base does.
    pub async fn rebase(&self, layer: &HostPath, base: &HostPath) -> Result<(), HostError> {
        if self.chain(layer).await?.get(1) == Some(base) {
            return Ok(());
        }
        set_backing(layer.as_path(), &relative_name(base), Format::Qcow2).await
    }

    pub async fn list_folder(&self, folder: &HostPath) -> Result<Vec<HostPath>, HostError> {
        let list = |folder: &Path| {
            let entries = match fs::read_dir(folder) {
                Err(error) if paths::is_absent(&error) => return Ok(Vec::new()),
                entries => entries?,
            };
            let as_host_path =
                |entry: io::Result<fs::DirEntry>| HostPath::try_from(&*entry?.path()).map_err(io::Error::other);
            entries.map(as_host_path).collect()
        };
        self.calls.on_file("list", folder, list).await
    }
}

/// How a layer names its base. Without `./`, QEMU would take a name with a colon for a protocol.
pub fn relative_name(base: &HostPath) -> String {
    match base.file_name() {
        name if name.contains(':') => format!("./{name}"),
        name => name.to_owned(),
    }
}

pub async fn set_backing(layer: &Path, base: &str, format: Format) -> Result<(), HostError> {
    let rebase = Tool::new("qemu-img").args(["rebase", "-q", "-u", "-f", "qcow2", "-b", base, "-F", format.as_str()]);
    rebase.arg(layer).run(FILE_LIMIT).await.map(drop)
}

pub async fn copy_bytes(from: &HostPath, to: &Path) -> Result<(), HostError> {
    let (source, to) = (from.clone(), to.to_owned());
    let copy = move || files::reflink_or_copy(&disk::open(source.as_path())?, &fs::File::create_new(to)?, |_| Ok(()));
    blocking(copy).await.cannot(format_args!("copy {from}"))
}
