//! The state folder's `tmp`, which holds uploads and the files of work in progress.
//!
//! Each upload is a file of its own, so two clients can send the same bytes and each put uses up one of them.

use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use hostler_core::names::{Digest, HostPath};
use tempfile::{NamedTempFile, TempDir, TempPath};
use tokio::runtime::Handle;

use super::files;
use crate::host::contract::Scratch;
use crate::sync::{blocking, lock};

const UPLOAD_PREFIX: &str = "upload-";
/// Of an upload that is not whole yet.
const ARRIVING_PREFIX: &str = "arriving-";
/// Counted from the last arrival of any upload, since one request may need many files that are sent in a row.
const UPLOAD_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct ScratchFolder {
    path: HostPath,
    /// The files tell this too, but only until they are used up.
    last_arrival: Arc<Mutex<Option<SystemTime>>>,
}

impl ScratchFolder {
    pub fn new(state_dir: &HostPath) -> Self {
        Self {
            path: state_dir.join("tmp"),
            last_arrival: Arc::default(),
        }
    }

    pub fn path(&self) -> &HostPath {
        &self.path
    }

    /// Makes an empty file.
    pub async fn new_file(&self) -> io::Result<Temporary> {
        let folder = self.path.clone();
        let file = blocking(move || NamedTempFile::new_in(folder)).await?;
        Ok(Temporary::file(file.into_temp_path()))
    }

    /// An empty file for an upload to arrive in. Blocks.
    pub fn begin_upload(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(ARRIVING_PREFIX, &self.path)
    }

    /// Names a file that has arrived. Its name is taken as proof of its digest, so it is flushed first. Blocks.
    pub fn keep_upload(&self, file: &Path, digest: &Digest) -> io::Result<()> {
        fs::File::open(file)?.sync_all()?;
        let random = uuid::Uuid::new_v4().simple();
        fs::rename(file, self.path.join(&format!("{UPLOAD_PREFIX}{digest}-{random}")))?;
        *lock(&self.last_arrival) = Some(SystemTime::now());
        files::remove_if_present(self.spare(digest).as_path())
    }

    /// Marks one of the uploads with this digest as one that the next replaces, so that retries do not fill the disk.
    pub async fn keep_as_spare(&self, digest: &Digest) {
        let (folder, digest) = (self.clone(), digest.clone());
        blocking(move || {
            let spare = folder.spare(&digest);
            let uploads = folder.uploads(&digest);
            // If there is a spare already, the other uploads may belong to puts that are still to come.
            if let Some(upload) = uploads.first().filter(|_| !uploads.contains(&spare)) {
                // One that keeps its name is removed when it is old.
                let _ = fs::rename(upload, spare);
            }
        })
        .await;
    }

    fn spare(&self, digest: &Digest) -> HostPath {
        self.path.join(&format!("{UPLOAD_PREFIX}{digest}-spare"))
    }

    /// One of the uploads with this digest, and if possible one that is not also a stored file. Blocks.
    pub fn find_upload(&self, digest: &Digest) -> Option<HostPath> {
        self.uploads(digest).into_iter().next()
    }

    /// As [`Self::find_upload`], but it passes over one that another operation is just using up. Blocks.
    pub fn open_upload(&self, digest: &Digest) -> io::Result<(HostPath, fs::File)> {
        for path in self.uploads(digest) {
            match fs::File::open(&path) {
                Ok(file) => return Ok((path, file)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other("it is no longer there; upload the file again"))
    }

    pub async fn has_upload(&self, digest: &Digest) -> bool {
        let (folder, digest) = (self.clone(), digest.clone());
        blocking(move || folder.find_upload(&digest).is_some()).await
    }

    /// Removes one of the uploads with this digest, and if possible one that has become a stored file.
    pub async fn discard_upload(&self, digest: &Digest) {
        let (folder, digest) = (self.clone(), digest.clone());
        blocking(move || {
            for path in folder.uploads(&digest).iter().rev() {
                // Another operation may have been quicker. One that cannot be removed is tried again when it is old.
                if fs::remove_file(path).is_ok() {
                    break;
                }
            }
        })
        .await;
    }

    pub async fn clear(&self, what: Scratch) {
        let folder = self.clone();
        blocking(move || folder.remove_garbage(what)).await;
    }

    /// Those with the fewest names come first. Blocks.
    fn uploads(&self, digest: &Digest) -> Vec<HostPath> {
        let prefix = format!("{UPLOAD_PREFIX}{digest}");
        let mut uploads = self.entries();
        uploads.retain(|entry| has_prefix(entry, &prefix));
        uploads.sort_by_cached_key(|entry| entry.metadata().map_or(u64::MAX, |metadata| metadata.nlink()));
        let path = |entry: &DirEntry| self.path.join(&entry.file_name().to_string_lossy());
        uploads.iter().map(path).collect()
    }

    /// Blocks.
    fn entries(&self) -> Vec<DirEntry> {
        fs::read_dir(&self.path).into_iter().flatten().flatten().collect()
    }

    /// Blocks.
    fn remove_garbage(&self, what: Scratch) {
        let entries = self.entries();
        let have_uploads_expired = self.have_uploads_expired(&entries);
        for entry in entries {
            let is_garbage = if has_prefix(&entry, UPLOAD_PREFIX) {
                have_uploads_expired
            } else {
                what == Scratch::Leftovers
            };
            if is_garbage {
                // What stays is tried again the next time.
                let _ = remove(&entry);
            }
        }
    }

    /// An operation may still want a young upload, even one from before a restart. Blocks.
    fn have_uploads_expired(&self, entries: &[DirEntry]) -> bool {
        let is_upload = |entry: &&DirEntry| has_prefix(entry, UPLOAD_PREFIX) || has_prefix(entry, ARRIVING_PREFIX);
        let written = |entry: &DirEntry| entry.metadata().ok()?.modified().ok();
        let last_write = entries.iter().filter(is_upload).filter_map(written).max();
        let latest = last_write.max(*lock(&self.last_arrival));
        latest.is_some_and(|time| time.elapsed().is_ok_and(|age| age > UPLOAD_LIFETIME))
    }
}

fn has_prefix(entry: &DirEntry, prefix: &str) -> bool {
    entry.file_name().to_string_lossy().starts_with(prefix)
}

/// Blocks.
fn remove(entry: &DirEntry) -> io::Result<()> {
    if entry.file_type()?.is_dir() {
        fs::remove_dir_all(entry.path())
    } else {
        fs::remove_file(entry.path())
    }
}

/// A temporary file or folder that async code may hold. Removing a large file takes long, so that happens on a blocking
/// thread: at [`Temporary::remove`] or, if the work is cut short, soon after the drop.
pub struct Temporary {
    path: PathBuf,
    /// Dropping this does the removal.
    guard: Option<Box<dyn Send + Sync>>,
}

impl Temporary {
    pub fn file(file: TempPath) -> Self {
        Self {
            path: file.to_path_buf(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_upload_stays_until_none_has_arrived_for_an_hour() {
        let state = tempfile::tempdir().unwrap();
        let state_dir = HostPath::try_from(state.path()).unwrap();
        let scratch = ScratchFolder::new(&state_dir);
        fs::create_dir(scratch.path()).unwrap();
        let digest = Digest::of("old");
        let old = scratch.begin_upload().unwrap();
        old.as_file()
            .set_modified(SystemTime::now() - 2 * UPLOAD_LIFETIME)
            .unwrap();
        scratch.keep_upload(old.path(), &digest).unwrap();
        let is_kept_by = |scratch: &ScratchFolder| {
            scratch.remove_garbage(Scratch::OldUploads);
            scratch.find_upload(&digest).is_some()
        };
        assert!(is_kept_by(&scratch));

        let restarted = ScratchFolder::new(&state_dir);
        let arriving = restarted.begin_upload().unwrap();
        assert!(is_kept_by(&restarted));
        drop(arriving);
        assert!(!is_kept_by(&restarted));
    }
}
