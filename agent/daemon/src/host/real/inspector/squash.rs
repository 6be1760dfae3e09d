//! Finds the filesystems on which root is an ordinary user, so that it cannot give a file to QEMU. All of this blocks.
//!
//! No mount option tells, since it is the server that decides. So a temporary file is made, and given away.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hostler_core::observed::HostConfig;

use crate::host::real::qemu_user::QemuUser;
use crate::sync::lock;

/// The magic numbers of NFS and of FUSE, through which Gluster and others are mounted.
const SERVED_FILESYSTEMS: [u64; 2] = [0x6969, 0x6573_5546];

pub struct SquashProbe {
    config: Arc<HostConfig>,
    /// The devices on which the trial has succeeded. One that failed is tried again, since its export may be mended.
    passed: Mutex<HashSet<u64>>,
}

impl SquashProbe {
    pub fn new(config: Arc<HostConfig>) -> Self {
        Self {
            config,
            passed: Mutex::default(),
        }
    }

    /// `folder` exists, and has no symlinks. Nothing is tried outside the state folder and the allowed paths.
    pub fn is_squashed(&self, folder: &Path, user: &QemuUser) -> bool {
        let mut places = self.config.allowed_paths.iter().chain([&self.config.state_dir]);
        let may_try = places.any(|place| folder.starts_with(place.as_path()));
        let is_served = || rustix::fs::statfs(folder).is_ok_and(|it| SERVED_FILESYSTEMS.contains(&(it.f_type as u64)));
        if matches!(user, QemuUser::Same) || !may_try || !is_served() {
            return false;
        }
        let Ok(device) = folder.metadata().map(|metadata| metadata.dev()) else {
            return false;
        };
        if lock(&self.passed).contains(&device) {
            return false;
        }
        match qemu_opens_a_new_file(folder, user) {
            Ok(true) => {
                lock(&self.passed).insert(device);
                false
            }
            Ok(false) => true,
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        }
    }
}

fn qemu_opens_a_new_file(folder: &Path, user: &QemuUser) -> io::Result<bool> {
    let file = tempfile::Builder::new().prefix(".hostler-trial-").tempfile_in(folder)?;
    if let QemuUser::Other { uid, gid, .. } = user {
        // If this is denied, the server may still let QEMU in by an ACL, or because it maps root to QEMU's user.
        let _ = rustix::fs::fchown(&file, Some(*uid), Some(*gid));
    }
    let reach = user.reach(file.path(), file.path())?;
    // A folder that QEMU cannot enter is another fault, which the storage check names.
    Ok(reach.access.writable || reach.blocked_by.is_some())
}
