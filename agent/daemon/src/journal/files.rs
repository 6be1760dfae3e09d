//! The database's files in the state folder.
//!
//! Only SQLite ever opens them. Closing any other descriptor of one would drop the locks that SQLite holds on it.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::error::JournalError;

/// SQLite's smallest page.
const SMALLEST_DATABASE: u64 = 512;

pub struct Files {
    database: PathBuf,
    /// The write-ahead log, which holds the latest writes.
    log: PathBuf,
}

impl Files {
    pub fn in_folder(state_dir: &Path) -> Self {
        let database = state_dir.join("hostler.db");
        // SQLite puts the log beside the file that a link leads to.
        let target = database.read_link().and_then(|_| database.canonicalize());
        let mut log = target.unwrap_or_else(|_| database.clone()).into_os_string();
        log.push("-wal");
        Self {
            database,
            log: log.into(),
        }
    }

    pub fn database(&self) -> &Path {
        &self.database
    }

    pub fn has_log(&self) -> Result<bool, JournalError> {
        Ok(metadata(&self.log)?.is_some())
    }

    /// Whether there is a database. It fails for the remains of one that SQLite would take for a new database, which
    /// would also delete the log.
    pub fn has_database(&self) -> Result<bool, JournalError> {
        let length = metadata(&self.database)?.map(|file| file.len());
        let log_length = metadata(&self.log)?.map(|file| file.len());
        let damage = match (length, log_length) {
            (Some(SMALLEST_DATABASE..), _) => return Ok(true),
            (None, None | Some(0)) | (Some(0), None) => return Ok(false),
            (None, Some(_)) => "hostler.db is missing, and hostler.db-wal is there",
            (Some(0), Some(_)) => "hostler.db is empty, and hostler.db-wal is there",
            (Some(_), _) => "hostler.db is too short to be a database",
        };
        Err(JournalError::Damaged(damage.into()))
    }

    /// SQLite opens a file that it may not write for reading only, and then every operation would fail.
    pub fn check_writable(&self) -> Result<(), JournalError> {
        access(&self.database, Access::READ_OK | Access::WRITE_OK).map_err(|errno| JournalError::Forbidden {
            path: self.database.clone(),
            source: errno.into(),
        })
    }

    /// Whether SQLite could take a file at `path` for one of the database's own, such as its journal.
    pub fn may_include(&self, path: &Path) -> bool {
        let folder_of = |path: &Path| path.parent().and_then(|folder| folder.canonicalize().ok());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_reserved = matches!(&*name, "hostler.db-journal" | "hostler.db-wal" | "hostler.db-shm");
        is_reserved && folder_of(path) == folder_of(&self.database)
    }

    /// Notes which files the paths lead to, once SQLite has them open.
    pub fn into_opened(self) -> Result<OpenedFiles, JournalError> {
        Ok(OpenedFiles([Opened::at(self.database)?, Opened::at(self.log)?]))
    }
}

fn metadata(path: &Path) -> Result<Option<Metadata>, JournalError> {
    match path.metadata() {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(JournalError::file("look at", path, error)),
    }
}

/// The files that a connection has open.
pub struct OpenedFiles([Opened; 2]);

impl OpenedFiles {
    /// Fails if a path leads elsewhere by now. What is written then would be lost at the next start.
    pub fn check_in_place(&self) -> Result<(), JournalError> {
        self.0.iter().try_for_each(Opened::check_in_place)
    }
}

/// No other file can get the inode's number while this one is open.
struct Opened {
    path: PathBuf,
    device: u64,
    inode: u64,
}

impl Opened {
    fn at(path: PathBuf) -> Result<Self, JournalError> {
        let Some(file) = metadata(&path)? else {
            return Err(JournalError::Moved(path));
        };
        Ok(Self {
            path,
            device: file.dev(),
            inode: file.ino(),
        })
    }

    fn check_in_place(&self) -> Result<(), JournalError> {
        match self.path.metadata() {
            Ok(file) if file.dev() == self.device && file.ino() == self.inode => Ok(()),
            _ => Err(JournalError::Moved(self.path.clone())),
        }
    }
}
