//! The cache of compiled code saves time, and is never trusted further than its permissions allow.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hostler_core::policy::Hook;
use hostler_policy::{BundledSettings, Runtime};

fn start_with(folder: &Path) {
    let set = Runtime::new(Some(folder.into()))
        .unwrap()
        .load(&[], &[], &BundledSettings::default())
        .unwrap();
    assert!(set.has_hook(Hook::Shutdown) && set.has_hook(Hook::Iso) && set.has_hook(Hook::Storage));
}

/// An entry that is written again is a new file.
fn inodes(folder: &Path) -> BTreeMap<PathBuf, u64> {
    fs::read_dir(folder)
        .unwrap()
        .flatten()
        .map(|entry| (entry.path(), entry.metadata().unwrap().ino()))
        .collect()
}

#[test]
fn entries_are_reused_unless_damaged_swapped_or_open_to_others() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("cache");
    start_with(&folder);
    assert_eq!(fs::metadata(&folder).unwrap().mode() & 0o777, 0o700);
    let before = inodes(&folder);
    start_with(&folder);
    assert_eq!(inodes(&folder), before);

    let [damaged, swapped, open] = before.keys().collect::<Vec<_>>().try_into().unwrap();
    let mut code = fs::read(damaged).unwrap();
    fs::write(swapped, &code).unwrap();
    code[5000] ^= 1;
    fs::write(damaged, code).unwrap();
    fs::set_permissions(open, Permissions::from_mode(0o666)).unwrap();
    // Holding the old files keeps their inode numbers from being used again.
    let _held: Vec<_> = before.keys().map(|path| fs::File::open(path).unwrap()).collect();
    start_with(&folder);
    assert!(inodes(&folder).iter().all(|(path, inode)| before[path] != *inode));
}

#[test]
fn a_folder_that_others_can_write_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    start_with(folder.path());
    assert!(inodes(folder.path()).is_empty());
}

#[test]
fn a_cache_that_cannot_be_made_is_no_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    start_with(&file.path().join("cache"));
}
