//! Makes and removes a workspace's files: its folder, roots, disks and media.
//!
//! A file is made under a temporary name, flushed and then renamed, so one that exists is whole.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::Engine;
use hostler_core::names::{Digest, HostPath, Sensitive};
use hostler_core::record::NVRAM_FILE;
use hostler_core::spec::{CloneMode, Format};
use hostler_core::units::Size;

use super::bounded::{BoundedCalls, FILE_LIMIT};
use super::header::Qcow2;
use super::scratch::{ScratchFolder, Temporary};
use super::store::Store;
use super::tool::{COPY_LIMIT, Tool};
use super::{console, disk, files};
use crate::host::contract::DESCRIPTION_FILE;
use crate::host::error::HostError;

/// QEMU's user can pass through a workspace's folder, and nobody else can list it.
const FOLDER_MODE: u32 = 0o711;
const SECTOR_BYTES: u64 = 512;

#[derive(Clone)]
pub struct Volumes {
    calls: BoundedCalls,
    scratch: ScratchFolder,
    store: Store,
}

impl Volumes {
    pub fn new(calls: BoundedCalls, scratch: ScratchFolder, store: Store) -> Self {
        Self { calls, scratch, store }
    }

    pub async fn make_folder(&self, path: &HostPath) -> Result<(), HostError> {
        let make = |path: &Path| files::make_folder(path, FOLDER_MODE);
        self.calls.on_file("make", path, make).await
    }

    /// Removes the files that no plan names one by one, and then the folder if it is empty.
    pub async fn remove_folder(&self, path: &HostPath) -> Result<(), HostError> {
        self.calls.on_file("clear", path, remove_folder).await
    }

    /// Removes a folder if it is empty.
    pub async fn prune_folder(&self, path: &HostPath) {
        let _ = self.calls.on_file("remove", path, |path| fs::remove_dir(path)).await;
    }

    /// The caller has seen that nothing refers to the file.
    pub async fn remove_file(&self, path: &HostPath) -> Result<(), HostError> {
        self.calls.on_file("remove", path, files::remove_with_partial).await
    }

    pub async fn create_root(
        &self,
        path: &HostPath,
        image: &Digest,
        size: Option<Size>,
        mode: CloneMode,
    ) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        self.make(path, self.clone_image(&partial, image, size, mode)).await
    }

    pub async fn create_disk(&self, path: &HostPath, format: Format, size: Size) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        let write = async {
            match format {
                Format::Raw => {
                    let create = move |_: &Path| fs::File::create_new(partial)?.set_len(size.0);
                    self.calls.on_file("create", path, create).await?;
                }
                Format::Qcow2 => create_qcow2(&partial, size).await?,
            }
            Ok(())
        };
        self.make(path, write).await
    }

    /// Writes an ISO. `content` has each file's name, and its bytes in base64.
    pub async fn write_medium(
        &self,
        path: &HostPath,
        label: &str,
        content: &[(String, Sensitive)],
    ) -> Result<(), HostError> {
        let partial = files::partial(path.as_path());
        self.make(path, self.write_iso(&partial, label, content.to_vec())).await
    }

    pub async fn write_file(&self, path: &HostPath, content: &Sensitive) -> Result<(), HostError> {
        let content = content.clone();
        let write = move |path: &Path| fs::write(files::partial(path), content.reveal());
        self.make(path, self.calls.on_file("write", path, write)).await
    }

    /// The size that a guest sees.
    pub async fn size_of(&self, path: &HostPath, format: Format) -> Result<Size, HostError> {
        let read = move |path: &Path| disk::size_of(path, format);
        self.calls.on_file("read", path, read).await.map(Size)
    }

    /// Only for a disk that no running guest has.
    pub async fn resize(&self, path: &HostPath, format: Format, size: Size) -> Result<(), HostError> {
        resize(path.as_path(), format, size).await
    }

    /// Whether no guest has written to a managed disk. One that is missing is blank.
    pub async fn is_blank(&self, path: &HostPath) -> Result<bool, HostError> {
        self.calls.on_file("read", path, is_blank).await
    }

    /// Makes `path` with `write`, which fills its partial file. A file that exists is never touched.
    pub async fn make(
        &self,
        path: &HostPath,
        write: impl Future<Output = Result<(), HostError>>,
    ) -> Result<(), HostError> {
        let prepare = |path: &Path| {
            files::remove_if_present(&files::partial(path))?;
            path.try_exists()
        };
        let exists = self.calls.on_file("look for", path, prepare).await?;
        if exists {
            return Ok(());
        }
        write.await?;
        let publish = |path: &Path| files::publish(&files::partial(path), path);
        self.calls.on_file("write", path, publish).await
    }

    async fn clone_image(
        &self,
        to: &Path,
        image: &Digest,
        size: Option<Size>,
        mode: CloneMode,
    ) -> Result<(), HostError> {
        if let Some(size) = size.filter(|_| *image == Digest::of_blank()) {
            return create_qcow2(to, size).await;
        }
        let Some((base, format)) = self.store.image(image).await else {
            return Err(HostError::failed(format!(
                "the image {} has left the store",
                image.short()
            )));
        };
        let needed = self.size_of(&base, format).await?.rounded_up(SECTOR_BYTES);
        let size = size.unwrap_or(needed);
        if size < needed {
            return Err(HostError::failed(format!(
                "root_size is {size}, and the image holds {needed}; set root_size to at least that"
            )));
        }
        if mode == CloneMode::Linked {
            let create =
                Tool::new("qemu-img")
                    .args(["create", "-q", "-f", "qcow2"])
                    .args(["-b", &base, "-F", format.as_str()]);
            create.arg(to).arg(size.0.to_string()).run(FILE_LIMIT).await?;
            return Ok(());
        }
        let convert = Tool::new("qemu-img").args(["convert", "-f", format.as_str(), "-O", "qcow2"]);
        convert.arg(base.as_path()).arg(to).run(COPY_LIMIT).await?;
        resize(to, Format::Qcow2, size).await
    }

    async fn write_iso(&self, to: &Path, label: &str, content: Vec<(String, Sensitive)>) -> Result<(), HostError> {
        let lay_out = move |scratch: &Path| lay_out(scratch, &content);
        let folder = self.calls.on_file("write below", self.scratch.path(), lay_out).await?;
        // With Rock Ridge, the files are root's alone in a Linux guest.
        let xorriso = Tool::new("xorriso")
            .args(["-no_rc", "-as", "mkisofs", "-quiet", "-J", "-R"])
            .args(["-uid", "0", "-gid", "0", "-file-mode", "0400", "-dir-mode", "0500"])
            .args(["-V", label, "-o"])
            .arg(to)
            .arg(folder.path());
        let written = xorriso.run(FILE_LIMIT).await;
        folder.remove().await;
        written?;
        Ok(())
    }
}

async fn create_qcow2(path: &Path, size: Size) -> Result<(), HostError> {
    let create = Tool::new("qemu-img").args(["create", "-q", "-f", "qcow2"]);
    create.arg(path).arg(size.0.to_string()).run(FILE_LIMIT).await?;
    Ok(())
}

async fn resize(path: &Path, format: Format, size: Size) -> Result<(), HostError> {
    let resize = Tool::new("qemu-img").args(["resize", "-q", "-f", format.as_str()]);
    resize.arg(path).arg(size.0.to_string()).run(FILE_LIMIT).await?;
    Ok(())
}

/// Writes a medium's files into a new folder. Blocks.
fn lay_out(scratch: &Path, content: &[(String, Sensitive)]) -> io::Result<Temporary> {
    let folder = tempfile::tempdir_in(scratch)?;
    for (name, encoded) in content {
        let decoded = base64::engine::general_purpose::STANDARD.decode(encoded.reveal());
        fs::write(folder.path().join(name), decoded.map_err(io::Error::other)?)?;
    }
    Ok(Temporary::folder(folder))
}

/// Blocks.
fn is_blank(path: &Path) -> io::Result<bool> {
    let file = match fs::File::open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        Err(error) => return Err(error),
    };
    // A managed disk's extension is its format. Its content cannot tell: a guest can write any header into a raw disk.
    let extension = path.extension().and_then(|extension| extension.to_str());
    match extension.and_then(|extension| extension.parse().ok()) {
        Some(Format::Qcow2) => Qcow2::read(&file)?.is_blank(&file),
        Some(Format::Raw) | None => Ok(file.metadata()?.blocks() == 0),
    }
}

/// Blocks.
fn remove_folder(folder: &Path) -> io::Result<()> {
    files::remove_with_partial(&folder.join(DESCRIPTION_FILE))?;
    files::remove_if_present(&folder.join(NVRAM_FILE))?;
    console::remove_logs_in(folder)?;
    match fs::remove_dir(folder) {
        Ok(()) => files::sync_removal(folder),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty) => Ok(()),
        Err(error) => Err(error),
    }
}
