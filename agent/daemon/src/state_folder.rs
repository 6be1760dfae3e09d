//! The agent's state folder: making it, and keeping a second agent out of it. All of this blocks.

use std::fs::{File, TryLockError};

use anyhow::{Context, bail};
use hostler_core::names::HostPath;

use crate::host::real::make_folders;

/// QEMU's user can pass through such a folder, and nobody else can list it.
const PASSABLE: u32 = 0o711;
const PRIVATE: u32 = 0o700;

/// The folders that hold users' files.
const DATA_FOLDERS: [&str; 3] = ["workspaces", "images", "isos"];
const SCRATCH_FOLDERS: [&str; 2] = ["tmp", "cache"];

/// Makes the state folder and locks it. The lock lasts as long as the file is open.
pub fn claim(state_dir: &HostPath) -> anyhow::Result<File> {
    let make =
        |folder: &HostPath, mode| make_folders(folder.as_path(), mode).with_context(|| format!("cannot make {folder}"));
    make(state_dir, PASSABLE)?;
    for folder in DATA_FOLDERS {
        make(&state_dir.join(folder), PASSABLE)?;
    }
    for folder in SCRATCH_FOLDERS {
        make(&state_dir.join(folder), PRIVATE)?;
    }
    let path = state_dir.join("lock");
    let opened = File::options().create(true).append(true).open(&path);
    let lock = opened.with_context(|| format!("cannot open {path}"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("another hostlerd is using {state_dir}; stop it, or set another state_dir")
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {path}")),
    }
}

/// Whether the folder holds any workspace's files, image or ISO.
pub fn has_data(state_dir: &HostPath) -> bool {
    DATA_FOLDERS.iter().any(|folder| {
        let entries = state_dir.join(folder).as_path().read_dir();
        entries.is_ok_and(|mut entries| entries.next().is_some())
    })
}
