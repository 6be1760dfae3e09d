//! The file in which a workspace's folder describes it.

use hostler_core::names::HostPath;
use hostlerd::host::{DESCRIPTION_FILE, DescriptionFile, Flaw, HostError};

use super::filesystem::FileSystem;
use crate::file::{FakeFile, Role};

pub fn read(files: &FileSystem, folder: &HostPath) -> DescriptionFile {
    let Some(description) = files.node(&folder.join(DESCRIPTION_FILE)) else {
        return DescriptionFile::Absent;
    };
    if !files.node(folder).is_some_and(|folder| folder.is_trusted) {
        return DescriptionFile::Untrusted(Flaw::ForeignFolder);
    }
    if !description.is_trusted {
        return DescriptionFile::Untrusted(Flaw::ForeignFile);
    }
    DescriptionFile::Text(description.file.text())
}

pub fn write(files: &mut FileSystem, folder: &HostPath, text: Option<&str>) -> Result<(), HostError> {
    let path = folder.join(DESCRIPTION_FILE);
    match text {
        Some(text) => files.write(&path, FakeFile::with_bytes(text).in_role(Role::Description)),
        None => files.remove_file(&path),
    }
}
