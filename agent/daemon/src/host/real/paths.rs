//! Where a path leads. All of this blocks.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use hostler_core::names::HostPath;
use hostler_core::observed::{FileId, Link};

/// The kernel follows no more symlinks than this either.
const MOST_SYMLINKS: u8 = 40;

pub struct Resolved {
    /// Where the path is or would be.
    pub real: PathBuf,
    /// The longest part of `real` that exists.
    pub existing: PathBuf,
}

/// Follows symlinks as far as things exist.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    resolve_after(path, 0)
}

fn resolve_after(path: &Path, symlinks: u8) -> io::Result<Resolved> {
    let error = match fs::canonicalize(path) {
        Ok(real) => {
            let existing = real.clone();
            return Ok(Resolved { real, existing });
        }
        Err(error) => error,
    };
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(error);
    };
    if !is_absent(&error) || symlinks >= MOST_SYMLINKS {
        return Err(error);
    }
    if let Ok(target) = fs::read_link(path) {
        return resolve_after(&parent.join(target), symlinks + 1);
    }
    let mut resolved = resolve_after(parent, symlinks)?;
    resolved.real.push(name);
    Ok(resolved)
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// `None` if nothing is there.
pub fn metadata(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn id_of(metadata: &Metadata) -> FileId {
    if metadata.file_type().is_block_device() {
        return FileId::BlockDevice(metadata.rdev());
    }
    FileId::Inode {
        device: metadata.dev(),
        inode: metadata.ino(),
    }
}

/// `None` if it cannot be told where the path leads.
pub fn real_path(path: &HostPath) -> Option<HostPath> {
    let resolved = resolve(path.as_path()).ok()?;
    HostPath::try_from(resolved.real.as_path()).ok()
}

pub fn link(path: HostPath) -> Link {
    let resolved = real_path(&path);
    let id = fs::metadata(&path).ok().as_ref().map(id_of);
    Link { path, resolved, id }
}
