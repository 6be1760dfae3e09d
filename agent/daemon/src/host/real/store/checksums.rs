//! What each stored file held when it was stored. All of this blocks.
//!
//! A file's name does not tell: that is the digest of what was supplied, which may have been decompressed or flattened.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hostler_core::names::{Digest, HostPath, Sha512};
use serde::{Deserialize, Serialize};

use crate::host::real::files;

const FOLDER_MODE: u32 = 0o700;
const JSON: &str = ".json";
const SHA512: &str = ".sha512";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checksum {
    pub sha256: Digest,
    pub length: u64,
    /// When the file had last been written while it had that digest. `None` once it has been found damaged.
    pub modified: Option<Modified>,
}

/// A file's modification time. Its change time would not do, since libvirt changes the owner at each boot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Modified {
    seconds: i64,
    nanoseconds: i64,
}

impl Modified {
    fn of(metadata: &Metadata) -> Self {
        Self {
            seconds: metadata.mtime(),
            nanoseconds: metadata.mtime_nsec(),
        }
    }
}

impl Checksum {
    pub fn new(sha256: Digest, metadata: &Metadata) -> Self {
        Self {
            sha256,
            length: metadata.len(),
            modified: Some(Modified::of(metadata)),
        }
    }

    /// Whether nothing has written to the file since the digest was taken.
    pub fn is_current(&self, metadata: &Metadata) -> bool {
        self.length == metadata.len() && self.modified == Some(Modified::of(metadata))
    }
}

/// The state folder's `checksums`, with one or two small files for each stored one.
#[derive(Clone)]
pub struct Checksums {
    folder: HostPath,
}

impl Checksums {
    pub fn new(state_dir: &HostPath) -> Self {
        Self {
            folder: state_dir.join("checksums"),
        }
    }

    /// `None` for a file that version 0.1.0 stored, and for one whose checksum cannot be read.
    pub fn read(&self, stored: &Path) -> Option<Checksum> {
        let json = fs::read(self.path_for(stored, JSON)).ok()?;
        serde_json::from_slice(&json).ok()
    }

    pub fn write(&self, stored: &Path, checksum: &Checksum) -> io::Result<()> {
        self.write_file(&self.path_for(stored, JSON), &serde_json::to_vec(checksum)?)
    }

    /// The SHA-512 of what was supplied, if a download of it has been verified by that.
    pub fn read_sha512(&self, stored: &Path) -> Option<Sha512> {
        fs::read_to_string(self.path_for(stored, SHA512)).ok()?.parse().ok()
    }

    pub fn write_sha512(&self, stored: &Path, sha512: &Sha512) -> io::Result<()> {
        self.write_file(&self.path_for(stored, SHA512), sha512.as_bytes())
    }

    fn write_file(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        files::make_folder(self.folder.as_path(), FOLDER_MODE)?;
        let partial = files::partial(path);
        fs::File::create(&partial)?.write_all(bytes)?;
        files::publish(&partial, path)
    }

    pub fn remove(&self, stored: &Path) -> io::Result<()> {
        files::remove_with_partial(&self.path_for(stored, SHA512))?;
        files::remove_with_partial(&self.path_for(stored, JSON))
    }

    fn path_for(&self, stored: &Path, suffix: &str) -> PathBuf {
        let same_name = self.folder.as_path().join(stored.file_name().unwrap_or_default());
        files::with_suffix(&same_name, suffix)
    }
}
