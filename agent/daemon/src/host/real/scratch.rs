//! The state folder's `tmp`, which holds uploads and the files of work in progress.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hostler_core::names::{Digest, HostPath};
use tempfile::{NamedTempFile, TempDir};
use tokio::runtime::Handle;

use crate::host::contract::Scratch;
use crate::sync::blocking;

const UPLOAD_PREFIX: &str = "upload-";
const UPLOAD_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct ScratchFolder {
    path: HostPath,
}

impl ScratchFolder {
    pub fn new(state_dir: &HostPath) -> Self {
        Self {
            path: state_dir.join("tmp"),
        }
    }

    pub fn path(&self) -> &HostPath {
        &self.path
    }

    /// Where the upload with this digest lies once it has arrived.
    pub fn upload(&self, digest: &Digest) -> HostPath {
        self.path.join(&format!("{UPLOAD_PREFIX}{digest}"))
    }

    /// Makes an empty file.
    pub async fn new_file(&self) -> io::Result<Temporary> {
        let folder = self.path.clone();
        blocking(move || NamedTempFile::new_in(folder).map(Temporary::file)).await
    }

    pub async fn clear(&self, what: Scratch) {
        let folder = self.path.clone();
        blocking(move || clear(folder.as_path(), what)).await;
    }
}

fn clear(folder: &Path, what: Scratch) {
    let Ok(entries) = fs::read_dir(folder) else {
        return;
    };
    for entry in entries.flatten().filter(|entry| is_garbage(entry, what)) {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        // What stays is tried again the next time.
        let _ = if is_folder {
            fs::remove_dir_all(entry.path())
        } else {
            fs::remove_file(entry.path())
        };
    }
}

fn is_garbage(entry: &DirEntry, what: Scratch) -> bool {
    let is_upload = entry.file_name().to_string_lossy().starts_with(UPLOAD_PREFIX);
    if !is_upload {
        return what == Scratch::Leftovers;
    }
    // An operation may still want a young upload, even one from before a restart.
    let modified = entry.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > UPLOAD_LIFETIME))
}

/// A temporary file or folder that async code may hold. Removing a large file takes long, so that happens on a blocking
/// thread: at [`Temporary::remove`] or, if the work is cut short, soon after the drop.
pub struct Temporary {
    path: PathBuf,
    /// Dropping this does the removal.
    guard: Option<Box<dyn Send + Sync>>,
}

impl Temporary {
    fn file(file: NamedTempFile) -> Self {
        Self {
            path: file.path().to_owned(),
            guard: Some(Box::new(file)),
        }
    }

    pub fn folder(folder: TempDir) -> Self {
        Self {
            path: folder.path().to_owned(),
            guard: Some(Box::new(folder)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub async fn remove(mut self) {
        let guard = self.guard.take();
        blocking(move || drop(guard)).await;
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(guard) = self.guard.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn_blocking(move || drop(guard));
        }
    }
}
