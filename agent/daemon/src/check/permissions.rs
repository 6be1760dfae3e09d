//! Whether the agent could make its files, told without making any.

use std::path::{Path, PathBuf};

use rustix::fs::Access;

#[derive(Debug, thiserror::Error)]
pub enum Unwritable {
    #[error("{} is not a folder", .0.display())]
    NotAFolder(PathBuf),
    #[error("this user cannot write to {}", .0.display())]
    Denied(PathBuf),
}

/// The folder need not exist yet, since the agent makes it and those above it.
pub fn can_make_files_in(folder: &Path) -> Result<(), Unwritable> {
    // A symlink that leads nowhere is in the way too.
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok());
    let nearest = nearest.unwrap_or(Path::new("/"));
    if !nearest.is_dir() {
        return Err(Unwritable::NotAFolder(nearest.to_owned()));
    }
    rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK).map_err(|_| Unwritable::Denied(nearest.to_owned()))
}
