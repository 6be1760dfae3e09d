//! Where one workspace's backup is put together. What an attempt leaves here, the next one goes on with.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hostler_core::names::{Digest, Name, PlainName};

use super::folder::{self, Folder, cannot};
use crate::failure::{Exit, Failure};

/// A file with this extension says that the agent may be holding the backup whose id is its name.
const BEGUN: &str = "begun";
const BEGUN_WITH_COPIES: &str = "begun-external";

pub struct Staging {
    path: PathBuf,
    _lock: File,
}

/// A backup that an earlier command began and did not end.
pub struct Attempt {
    pub id: PlainName,
    pub is_external: bool,
    pub age: Duration,
    marker: PathBuf,
}

impl Staging {
    pub fn open(folder: &Folder, workspace: &Name, uuid: &str) -> Result<Self, Failure> {
        let parent = folder.path().join("partial");
        // A workspace's name may be one that no folder can have, and another host may have a workspace of that name.
        let path = parent.join(Digest::of(format!("{workspace}\n{uuid}")).short());
        for folder in [&parent, &path] {
            folder::make_private(folder).map_err(cannot("make", folder))?;
        }

        let lock = File::open(&path).map_err(cannot("read", &path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::Error(error)) => Err(cannot("lock", &path)(error)),
            Err(TryLockError::WouldBlock) => Err(Failure::new(
                Exit::Unreachable,
                format!(
                    "another command is backing `{workspace}` up to {}",
                    folder.path().display()
                ),
            )),
        }
    }

    /// Where the file with this key arrives.
    pub fn file(&self, key: &PlainName) -> PathBuf {
        self.path.join(format!("{key}.part"))
    }

    /// The newest first.
    pub fn attempts(&self) -> Result<Vec<Attempt>, Failure> {
        let entries = folder::entries(&self.path)?;
        let mut attempts: Vec<Attempt> = entries.iter().filter_map(|path| Attempt::marked_by(path)).collect();
        attempts.sort_by_key(|attempt| attempt.age);
        Ok(attempts)
    }

    pub fn note_attempt(&self, id: &PlainName, is_external: bool) -> Result<Attempt, Failure> {
        let extension = if is_external { BEGUN_WITH_COPIES } else { BEGUN };
        let marker = self.path.join(format!("{id}.{extension}"));
        File::create(&marker).map_err(cannot("write", &marker))?;
        Ok(Attempt {
            id: id.clone(),
            is_external,
            age: Duration::ZERO,
            marker,
        })
    }

    /// Removes the parts of files that the backup does not have.
    pub fn keep_only<'a>(&self, keys: impl Iterator<Item = &'a PlainName>) -> Result<(), Failure> {
        let kept: BTreeSet<PathBuf> = keys.map(|key| self.file(key)).collect();
        for path in folder::entries(&self.path)? {
            if path.extension().is_some_and(|extension| extension == "part") && !kept.contains(&path) {
                fs::remove_file(&path).map_err(cannot("remove", &path))?;
            }
        }
        Ok(())
    }
}

impl Attempt {
    fn marked_by(marker: &Path) -> Option<Self> {
        let is_external = match marker.extension()?.to_str()? {
            BEGUN => false,
            BEGUN_WITH_COPIES => true,
            _ => return None,
        };
        Some(Self {
            id: marker.file_stem()?.to_str()?.parse().ok()?,
            is_external,
            age: fs::metadata(marker)
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .unwrap_or_default(),
            marker: marker.to_owned(),
        })
    }

    /// For one that the agent no longer holds.
    pub fn forget(self) -> Result<(), Failure> {
        fs::remove_file(&self.marker).map_err(cannot("remove", &self.marker))
    }
}
