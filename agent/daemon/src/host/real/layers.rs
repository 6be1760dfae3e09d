//! Makes, shares, protects and merges the files of chains, and copies the firmware's state. No guest has them open.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hostler_core::domain::jobs::DiskCopy;
use hostler_core::layers::Layer;
use hostler_core::merge::Merge;
use hostler_core::names::{Digest, HostPath};
use hostler_core::plan::{Backing, StateSource};
use hostler_core::spec::Format;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::bounded::{BoundedCalls, FILE_LIMIT};
use super::header::{self, Content, Qcow2};
use super::io_context::IoContext;
use super::scratch::ScratchFolder;
use super::store::Store;
use super::tool::{COPY_LIMIT, Tool};
use super::volumes::Volumes;
use super::{disk, files, paths};
use crate::host::error::HostError;
use crate::sync::blocking;

const SEALED: u32 = 0o400;
const WRITABLE: u32 = 0o600;
/// libvirt gives the innermost folder of a TPM's state to swtpm's user, who must pass through those above it.
const PASSABLE: u32 = 0o711;
/// A running guest may allocate this much more between the measuring of its disk and the instant of the copy.
const ROOM_TO_GROW: u64 = 128 << 20;

#[derive(Clone)]
pub struct LayerFiles {
    calls: BoundedCalls,
    volumes: Volumes,
    store: Store,
    scratch: ScratchFolder,
}

impl LayerFiles {
    pub fn new(calls: BoundedCalls, volumes: Volumes, store: Store, scratch: ScratchFolder) -> Self {
        Self {
            calls,
            volumes,
            store,
            scratch,
        }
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
            let backing = self.header(from).await?.backing_file;
            let whole_path = backing.and_then(|name| name.parse::<HostPath>().ok());
            let sibling = whole_path.filter(|base| base.parent() == from.parent());
            if let Some(base) = sibling {
                self.copy(from, &partial).await?;
                return set_backing(&partial, &relative_name(&base), Format::Qcow2).await;
            }
            let new_name = partial.clone();
            let link = move |from: &Path| match fs::hard_link(from, new_name) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Ok(false),
                linked => linked.map(|()| true),
            };
            if !self.calls.on_file("share", from, link).await? {
                self.copy(from, &partial).await?;
            }
            Ok(())
        };
        self.volumes.make(path, write).await
    }

    pub async fn import(&self, path: &HostPath, upload: &Digest, backing: &Backing) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        let write = async {
            if self.copy_upload(upload, &partial).await? != Content::Qcow2 {
                return Err(HostError::failed(format!(
                    "the layer {upload} of the backup is not a qcow2 file"
                )));
            }
            match backing {
                Backing::Nothing => Ok(()),
                Backing::Layer(base) => set_backing(&partial, &relative_name(base), Format::Qcow2).await,
                Backing::Image(digest) => {
                    let gone = || HostError::failed(format!("the image {} has left the store", digest.short()));
                    let (image, format) = self.store.image(digest).await.ok_or_else(gone)?;
                    set_backing(&partial, &image, format).await
                }
            }
        };
        self.volumes.make(path, write).await
    }

    /// An upload is a client's input, so one whose header leads to another file is refused.
    async fn copy_upload(&self, digest: &Digest, to: &Path) -> Result<Content, HostError> {
        let (scratch, upload, to) = (self.scratch.clone(), digest.clone(), to.to_owned());
        let copy = move || {
            let (_, source) = scratch.open_upload(&upload)?;
            let content = check_stands_alone(&source)?;
            files::reflink_or_copy(&source, &fs::File::create_new(to)?, |_| Ok(()))?;
            Ok(content)
        };
        blocking(copy)
            .await
            .cannot(format_args!("take in the file {digest} of the backup"))
    }

    async fn copy(&self, from: &HostPath, to: &Path) -> Result<(), HostError> {
        let (source, to) = (from.clone(), to.to_owned());
        let copy =
            move || files::reflink_or_copy(&disk::open(source.as_path())?, &fs::File::create_new(to)?, |_| Ok(()));
        blocking(copy).await.cannot(format_args!("copy {from}"))
    }

    pub async fn copy_file(&self, path: &HostPath, from: &HostPath) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        self.volumes.make(path, self.copy(from, &partial)).await
    }

    pub async fn replace_state(&self, path: &HostPath, source: &StateSource) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        let prepare = |path: &Path| {
            files::make_folders(path.parent().unwrap_or(path), PASSABLE)?;
            files::remove_if_present(&files::partial(path))
        };
        match source {
            StateSource::Nothing => return self.volumes.remove_file(path).await,
            StateSource::File(from) => {
                self.calls.on_file("prepare", path, prepare).await?;
                self.copy(from, &partial).await?;
            }
            StateSource::Upload(digest) => {
                self.calls.on_file("prepare", path, prepare).await?;
                self.copy_upload(digest, &partial).await?;
            }
        }
        let publish = |path: &Path| files::publish(&files::partial(path), path);
        self.calls.on_file("write", path, publish).await
    }

    pub async fn copy_disk(&self, copy: &DiskCopy) -> Result<(), HostError> {
        let convert = Tool::new("qemu-img")
            .args(["convert", "-f", copy.format.as_str(), "-O", "qcow2"])
            .arg(copy.from.as_path())
            .arg(files::partial(copy.path.as_path()));
        let write = async { convert.run(COPY_LIMIT).await.map(drop) };
        self.volumes.make(&copy.path, write).await
    }

    /// A guest gets write errors if the copy of its disk runs out of room, so the room is taken beforehand.
    pub async fn prepare_copy(&self, copy: &DiskCopy) -> Result<(), HostError> {
        let size = self.volumes.size_of(&copy.from, copy.format).await?;
        self.volumes.create_disk(&copy.path, Format::Qcow2, size).await?;
        let measure = Tool::new("qemu-img")
            .args([
                "measure",
                "-U",
                "--output=json",
                "-f",
                copy.format.as_str(),
                "-O",
                "qcow2",
            ])
            .arg(copy.from.as_path());
        let figures: serde_json::Value = serde_json::from_str(&measure.run(COPY_LIMIT).await?).unwrap_or_default();
        let (Some(required), Some(most)) = (figures["required"].as_u64(), figures["fully-allocated"].as_u64()) else {
            return Err(HostError::failed(format!("qemu-img did not measure {}", copy.from)));
        };
        let room = most.min(required + ROOM_TO_GROW);
        let reserve = move |path: &Path| {
            let file = fs::File::options().write(true).open(path)?;
            match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, room) {
                // The plan has seen that the room is there, and this filesystem cannot hold it.
                Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
                Err(error) => Err(error.into()),
            }
        };
        self.calls.on_file("set room aside for", &copy.path, reserve).await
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

    pub async fn flatten(&self, layer: &HostPath) -> Result<Digest, HostError> {
        let flat = self.scratch.new_file().await.cannot(format_args!("flatten {layer}"))?;
        let convert = Tool::new("qemu-img").args(["convert", "-f", "qcow2", "-O", "qcow2"]);
        convert.arg(layer.as_path()).arg(flat.path()).run(COPY_LIMIT).await?;
        self.store.keep_as_upload(flat).await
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
fn relative_name(base: &HostPath) -> String {
    match base.file_name() {
        name if name.contains(':') => format!("./{name}"),
        name => name.to_owned(),
    }
}

async fn set_backing(layer: &Path, base: &str, format: Format) -> Result<(), HostError> {
    let rebase = Tool::new("qemu-img").args(["rebase", "-q", "-u", "-f", "qcow2", "-b", base, "-F", format.as_str()]);
    rebase.arg(layer).run(FILE_LIMIT).await.map(drop)
}

/// Blocks.
fn check_stands_alone(file: &fs::File) -> io::Result<Content> {
    let start = header::first_bytes(file)?;
    let content = Content::of(&start);
    if content == Content::Qcow2 {
        let header = Qcow2::parse(&start)?;
        if header.backing_file.is_some() || header.data_file.is_some() {
            return Err(io::Error::other(
                "its header names another file, which no file of a backup may do",
            ));
        }
    }
    Ok(content)
}
