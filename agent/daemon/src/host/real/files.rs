//! Makes and removes files and folders so that a power cut leaves each whole or absent. All of this blocks.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Makes `path` and the folders above it that are missing, each with `mode`.
pub fn make_folders(path: &Path, mode: u32) -> io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        make_folder(folder, mode)?;
    }
    Ok(())
}

/// Makes a folder with `mode`, whatever the umask is. One that exists stays as it is.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    match fs::create_dir(path) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => return Ok(()),
        Err(error) => return Err(error),
    }
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    sync_parent(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// `path` with `suffix` added to its name.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The name that a file has until it is whole.
pub fn partial(path: &Path) -> PathBuf {
    with_suffix(path, ".partial")
}

/// Flushes a finished file, and gives it its name.
pub fn publish(temporary: &Path, path: &Path) -> io::Result<()> {
    fs::File::open(temporary)?.sync_all()?;
    fs::rename(temporary, path)?;
    sync_parent(path)
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Removes a file, and what an attempt to make it has left, so that a power cut brings back neither.
pub fn remove_with_partial(path: &Path) -> io::Result<()> {
    remove_if_present(&partial(path))?;
    remove_if_present(path)?;
    sync_removal(path)
}

/// Flushes the removal of `path`, unless its folder is gone too.
pub fn sync_removal(path: &Path) -> io::Result<()> {
    match sync_parent(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
