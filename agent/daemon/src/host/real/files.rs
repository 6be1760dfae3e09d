//! Makes and removes a workspace's files.
//!
//! A file is made under a temporary name, flushed and then renamed, so one that exists is whole.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use hostler_core::names::{Digest, HostPath, Sensitive};
use hostler_core::plan::FileAction;
use hostler_core::spec::{CloneMode, Format};
use hostler_core::units::Size;

use super::header::{self, Qcow2};
use super::store::Transfer;
use super::{Doing, Host, HostError, console, probe, tool};

const QUICK: Duration = Duration::from_secs(120);
/// For work that grows with the size of an image.
pub const COPY: Duration = Duration::from_secs(12 * 3600);

/// Makes a folder that QEMU's user can pass through and nobody else can list, or with `mode`, a private one.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        made => made
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
            .and_then(|()| sync_parent(path)),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Gives a finished file its name.
pub fn publish(temporary: &Path, path: &Path) -> io::Result<()> {
    fs::File::open(temporary)?.sync_all()?;
    fs::rename(temporary, path)?;
    sync_parent(path)
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

fn partial(path: &HostPath) -> PathBuf {
    format!("{path}.partial").into()
}

impl Host {
    pub(super) async fn on_disk<T: Send + 'static>(
        &self,
        verb: &str,
        path: &HostPath,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, HostError> {
        let own = path.clone();
        self.stuck
            .run(path, QUICK, move || work(own.as_path()))
            .await?
            .doing(format_args!("{verb} {path}"))
    }

    pub async fn apply_to_files(&self, action: &FileAction, transfer: Transfer) -> Result<(), HostError> {
        match action {
            FileAction::Store { shelf, digest, source } => self.store(*shelf, digest, source, transfer).await,
            FileAction::MakeFolder(path) => self.on_disk("make", path, |path| make_folder(path, 0o711)).await,
            FileAction::RemoveFolder(path) => self.on_disk("clear", path, remove_folder).await,
            FileAction::CreateRoot {
                path,
                image,
                size,
                clone,
            } => {
                self.make(path, self.clone_image(&partial(path), image, *size, *clone))
                    .await
            }
            FileAction::CreateDisk { path, format, size } => {
                self.make(path, self.create_disk(path, *format, *size)).await
            }
            FileAction::WriteMedium { path, label, files } => {
                self.make(path, self.write_iso(&partial(path), label, files)).await
            }
            FileAction::WriteFile { path, content } => {
                let (to, content) = (partial(path), content.clone());
                self.make(
                    path,
                    self.on_disk("write", path, move |_| fs::write(to, content.reveal())),
                )
                .await
            }
        }
    }

    /// Makes `path` with `write`, which fills its partial file. A file that exists is never touched.
    async fn make(&self, path: &HostPath, write: impl Future<Output = Result<(), HostError>>) -> Result<(), HostError> {
        let (stale, done) = (partial(path), partial(path));
        if self
            .on_disk("look for", path, move |path| {
                remove_if_present(&stale).and_then(|()| path.try_exists())
            })
            .await?
        {
            return Ok(());
        }
        write.await?;
        self.on_disk("write", path, move |path| publish(&done, path)).await
    }

    async fn clone_image(
        &self,
        to: &Path,
        image: &Digest,
        size: Option<Size>,
        clone: CloneMode,
    ) -> Result<(), HostError> {
        let (base, format) = self
            .stored_image(image)
            .ok_or_else(|| HostError::Failed(format!("the image {} has left the store", image.short())))?;
        let needed = Size(
            self.on_disk("read", &base, move |base| probe::size_of(base, format))
                .await?,
        )
        .rounded_up(512);
        let size = size.unwrap_or(needed);
        if size < needed {
            return Err(HostError::Failed(format!(
                "root_size is {size}, and the image holds {needed}; set root_size to at least that"
            )));
        }
        let (base, format, bytes) = (base.as_path(), format.as_str(), size.0.to_string());
        if clone == CloneMode::Linked {
            tool::run(
                "qemu-img",
                &[
                    &"create", &"-q", &"-f", &"qcow2", &"-b", &base, &"-F", &format, &to, &bytes,
                ],
                QUICK,
            )
            .await?;
        } else {
            tool::run(
                "qemu-img",
                &[&"convert", &"-f", &format, &"-O", &"qcow2", &base, &to],
                COPY,
            )
            .await?;
            tool::run("qemu-img", &[&"resize", &"-q", &"-f", &"qcow2", &to, &bytes], QUICK).await?;
        }
        Ok(())
    }

    async fn create_disk(&self, path: &HostPath, format: Format, size: Size) -> Result<(), HostError> {
        let to = partial(path);
        match format {
            Format::Raw => {
                self.on_disk("create", path, move |_| fs::File::create_new(to)?.set_len(size.0))
                    .await
            }
            Format::Qcow2 => tool::run(
                "qemu-img",
                &[&"create", &"-q", &"-f", &"qcow2", &to, &size.0.to_string()],
                QUICK,
            )
            .await
            .map(drop),
        }
    }

    async fn write_iso(&self, to: &Path, label: &str, files: &[(String, Sensitive)]) -> Result<(), HostError> {
        let files = files.to_vec();
        let lay_out = move |scratch: &Path| {
            let folder = tempfile::tempdir_in(scratch)?;
            for (name, content) in files {
                let bytes = base64::engine::general_purpose::STANDARD
                    .decode(content.reveal())
                    .map_err(io::Error::other)?;
                fs::write(folder.path().join(name), bytes)?;
            }
            Ok(folder)
        };
        let folder = self.on_disk("write below", &self.scratch(), lay_out).await?;
        // With Rock Ridge, the files are root's alone in a Linux guest.
        let options = [
            "-as",
            "mkisofs",
            "-quiet",
            "-J",
            "-R",
            "-uid",
            "0",
            "-gid",
            "0",
            "-file-mode",
            "0400",
            "-dir-mode",
            "0500",
            "-V",
        ];
        let mut arguments: Vec<&dyn tool::AsRefOsStr> = vec![&"-no_rc"];
        arguments.extend(options.iter().map(|option| option as &dyn tool::AsRefOsStr));
        let source = folder.path();
        arguments.extend::<[&dyn tool::AsRefOsStr; 4]>([&label, &"-o", &to, &source]);
        tool::run("xorriso", &arguments, QUICK).await.map(drop)
    }

    /// Removes a file that Hostler made. The caller has seen that nothing refers to it.
    pub async fn remove(&self, path: &HostPath) -> Result<(), HostError> {
        let unfinished = partial(path);
        self.on_disk("remove", path, move |path| {
            remove_if_present(&unfinished).and_then(|()| remove_if_present(path))
        })
        .await
    }

    /// Removes a folder if it is empty.
    pub async fn prune_folder(&self, folder: &HostPath) {
        let _ = self.on_disk("remove", folder, |folder| fs::remove_dir(folder)).await;
    }

    /// Whether no guest has written to a managed disk. One that is missing is blank.
    pub async fn is_blank(&self, path: &HostPath) -> Result<bool, HostError> {
        let is_qcow2 = path.ends_with(".qcow2");
        let look = move |path: &Path| match fs::File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
            Ok(file) if is_qcow2 => Qcow2::parse(&header::first_bytes(&file)?)?.is_blank(&file),
            file => Ok(file?.metadata()?.blocks() == 0),
        };
        self.on_disk("read", path, look).await
    }
}

fn remove_folder(folder: &Path) -> io::Result<()> {
    for name in console::FILES.iter().chain(&["nvram.fd"]) {
        remove_if_present(&folder.join(name))?;
    }
    match fs::remove_dir(folder) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty) => Ok(()),
        removed => removed,
    }
}
