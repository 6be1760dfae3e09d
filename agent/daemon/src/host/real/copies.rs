//! Copies whole files: the layers of a backup, the firmware's state, the disks that are in no chain, and flat images.

use std::path::Path;
use std::{fs, io};

use hostler_core::domain::jobs::DiskCopy;
use hostler_core::names::{Digest, HostPath};
use hostler_core::plan::{Backing, StateSource};
use hostler_core::spec::Format;
use hostler_core::units::Size;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::bounded::BoundedCalls;
use super::files;
use super::header::{self, Content, Qcow2};
use super::io_context::IoContext;
use super::layers::{copy_bytes, relative_name, set_backing};
use super::scratch::ScratchFolder;
use super::store::Store;
use super::tool::{COPY_LIMIT, Tool};
use super::volumes::Volumes;
use crate::host::error::HostError;
use crate::sync::blocking;

/// libvirt gives the innermost folder of a TPM's state to swtpm's user, who must pass through those above it.
const PASSABLE: u32 = 0o711;
/// A running guest may allocate this much more between the measuring of its disk and the instant of the copy.
const ROOM_TO_GROW: u64 = 128 << 20;

#[derive(Clone)]
pub struct Copier {
    pub calls: BoundedCalls,
    pub volumes: Volumes,
    pub store: Store,
    pub scratch: ScratchFolder,
}

impl Copier {
    pub async fn import(
        &self,
        path: &HostPath,
        upload: &Digest,
        backing: &Backing,
        largest: Option<Size>,
    ) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        let write = async {
            let Some(size) = self.copy_upload(upload, &partial).await? else {
                return Err(HostError::failed(format!(
                    "the layer {upload} of the backup is not a qcow2 file"
                )));
            };
            if let Some(largest) = largest.filter(|largest| size > largest.rounded_up(512)) {
                let message = format!("the layer {upload} of the backup holds {size}, and the manifest says {largest}");
                return Err(HostError::failed(message));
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

    /// An upload is a client's input, so one whose header leads to another file is refused. Gives a qcow2 file's size.
    async fn copy_upload(&self, digest: &Digest, to: &Path) -> Result<Option<Size>, HostError> {
        let (scratch, upload, to) = (self.scratch.clone(), digest.clone(), to.to_owned());
        let copy = move || {
            let (_, source) = scratch.open_upload(&upload)?;
            let size = size_if_it_stands_alone(&source)?;
            files::reflink_or_copy(&source, &fs::File::create_new(to)?, |_| Ok(()))?;
            Ok(size)
        };
        blocking(copy)
            .await
            .cannot(format_args!("import the file {digest} of the backup"))
    }

    pub async fn copy_file(&self, path: &HostPath, from: &HostPath) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        self.volumes.make(path, copy_bytes(from, &partial)).await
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
                copy_bytes(from, &partial).await?;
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

    pub async fn flatten(&self, layer: &HostPath) -> Result<Digest, HostError> {
        let flat = self.scratch.new_file().await.cannot(format_args!("flatten {layer}"))?;
        let convert = Tool::new("qemu-img").args(["convert", "-f", "qcow2", "-O", "qcow2"]);
        convert.arg(layer.as_path()).arg(flat.path()).run(COPY_LIMIT).await?;
        self.store.keep_as_upload(flat).await
    }
}

/// `None` unless it is a qcow2 file. Blocks.
fn size_if_it_stands_alone(file: &fs::File) -> io::Result<Option<Size>> {
    let start = header::first_bytes(file)?;
    if Content::of(&start) != Content::Qcow2 {
        return Ok(None);
    }
    let header = Qcow2::parse(&start)?;
    if header.names_another_file() {
        return Err(io::Error::other(
            "its header names another file, which no file of a backup may do",
        ));
    }
    Ok(Some(Size(header.size)))
}
