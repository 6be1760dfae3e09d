//! The file in which a workspace's folder describes it.

use hostler_core::names::HostPath;
use hostlerd::host::{DESCRIPTION_FILE, HostError};

use super::filesystem::FileSystem;
use crate::file::{FakeFile, Role};

/// `None` if there is none, or if it does not count.
pub fn read(files: &FileSystem, folder: &HostPath) -> Option<String> {
    let description = files.node(&folder.join(DESCRIPTION_FILE))?;
    let counts = description.is_trusted && files.node(folder)?.is_trusted;
    counts.then(|| description.file.text())
}

pub fn write(files: &mut FileSystem, folder: &HostPath, text: Option<&str>) -> Result<(), HostError> {
    let path = folder.join(DESCRIPTION_FILE);
    match text {
        Some(text) => files.write(&path, FakeFile::with_bytes(text).in_role(Role::Description)),
        None => files.remove_file(&path),
    }
}
