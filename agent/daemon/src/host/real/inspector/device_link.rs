//! The links by which the host names its block devices, such as those of LVM and ZFS. All of this blocks.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hostler_core::names::HostPath;

const WRITABLE_BY_OTHERS: u32 = 0o022;

/// `named`, after the symlinks in its folders. `None` unless it lies below /dev, where only root can have put it.
///
/// Elsewhere a user or a guest could make a link that leads to any disk of the host.
pub fn trusted(named: &Path) -> Option<HostPath> {
    let folder = named.parent()?.canonicalize().ok()?;
    let mut below_dev = folder.ancestors().take_while(|above| *above != Path::new("/dev"));
    if !folder.starts_with("/dev") || !below_dev.all(is_roots_alone) {
        return None;
    }
    HostPath::try_from(folder.join(named.file_name()?).as_path()).ok()
}

fn is_roots_alone(folder: &Path) -> bool {
    let metadata = folder.metadata();
    metadata.is_ok_and(|metadata| metadata.uid() == 0 && metadata.mode() & WRITABLE_BY_OTHERS == 0)
}
