//! The host's files, as an administrator sees them.

use std::collections::BTreeMap;

use hostler_core::names::{Digest, HostPath};
use hostler_core::units::Size;
use hostlerd::host::DESCRIPTION_FILE;

use crate::file::{FakeFile, Role};
use crate::machine::Node;
use crate::shared::Shared;

/// Whether the agent's user owns a description, and nobody else may write to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    Untrusted,
}

/// A backup of a folder with all that is in it.
#[derive(Clone, Debug)]
pub struct FilesCopy {
    folder: HostPath,
    nodes: Vec<(HostPath, Node)>,
}

pub struct Files<'a> {
    shared: &'a Shared,
}

#[track_caller]
fn host_path(text: &str) -> HostPath {
    text.parse().expect("an absolute path")
}

impl<'a> Files<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        Self { shared }
    }

    /// Makes or replaces a file or a folder, and makes the folders above it. A file that is replaced gets a new id.
    #[track_caller]
    pub fn put(&self, path: &str, file: FakeFile) {
        let path = host_path(path);
        self.shared.with(|machine| machine.files.put(&path, file));
    }

    /// Puts a file where a client's upload would be, and gives its digest. Doing that twice makes one upload.
    pub fn put_upload(&self, file: FakeFile) -> Digest {
        let digest = file.digest();
        self.shared.with(|machine| {
            let path = machine.store.upload_path(&digest, 0);
            machine.files.put(&path, file.in_role(Role::Upload));
        });
        digest
    }

    /// Has downloads of `url` give the file, whatever credentials and query they add. Gives its digest.
    pub fn serve(&self, url: &str, file: FakeFile) -> Digest {
        let digest = file.digest();
        self.shared.with(|machine| machine.store.serve(url, file));
        digest
    }

    /// Removes a file, or a folder with all that is in it. A guest that has it open runs on.
    #[track_caller]
    pub fn lose(&self, path: &str) {
        let path = host_path(path);
        self.shared.with(|machine| machine.files.remove_all(&path));
    }

    /// Adds to a file's bytes. A disk is then no longer blank, and has another digest.
    #[track_caller]
    pub fn append(&self, path: &str, text: &str) {
        let appended = self.shared.with(|machine| {
            let file = machine.files.get_mut(path)?;
            file.append(text.as_bytes());
            Some(())
        });
        assert!(appended.is_some(), "{path} does not exist");
    }

    /// Makes a folder a mount point, and hides what is in it. The folder is made if need be. It then holds what it
    /// held when it was last unmounted, with the same file ids, or else nothing.
    #[track_caller]
    pub fn mount(&self, folder: &str) {
        let folder = host_path(folder);
        let mounted = self.shared.with(|machine| machine.files.mount(&folder));
        mounted.expect("the folder can be mounted");
    }

    /// Shows again what the mount has hidden. A guest that has a file open there runs on, as after `umount --lazy`.
    #[track_caller]
    pub fn unmount(&self, folder: &str) {
        let folder = host_path(folder);
        let unmounted = self.shared.with(|machine| machine.files.unmount(&folder));
        unmounted.expect("the folder can be unmounted");
    }

    /// The default is 100 GiB. With none, the agent can make no file.
    pub fn set_free_space(&self, free: Size) {
        self.shared.with(|machine| machine.files.set_free(free));
    }

    /// From then on, no file below the folder can be given to QEMU's user.
    #[track_caller]
    pub fn squash_root(&self, folder: &str) {
        let folder = folder.parse().expect("an absolute path");
        self.shared.with(|machine| machine.files.squash_root(folder));
    }

    pub fn get(&self, path: &str) -> Option<FakeFile> {
        self.shared.with(|machine| machine.files.get(path).cloned())
    }

    /// What a guest would see of the disk whose top is `path`: its image's marker, and all that was written since.
    #[track_caller]
    pub fn read_disk(&self, path: &str) -> String {
        let contents = self.shared.with(|machine| machine.files.contents(path));
        String::from_utf8_lossy(&contents.expect("the chain is whole")).into_owned()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.shared.with(|machine| machine.files.exists(path))
    }

    /// Every file and folder.
    pub fn all(&self) -> BTreeMap<HostPath, FakeFile> {
        self.shared.with(|machine| {
            let nodes = machine.files.all();
            nodes.map(|(path, node)| (path.clone(), node.file.clone())).collect()
        })
    }

    /// The paths of the files and folders below `folder`, at any depth, in order.
    #[track_caller]
    pub fn below(&self, folder: &str) -> Vec<HostPath> {
        let folder = host_path(folder);
        self.shared
            .with(|machine| machine.files.below(&folder).map(|(path, _)| path.clone()).collect())
    }

    /// The paths of the files that have one of these roles, in order.
    pub fn with_roles(&self, roles: &[Role]) -> Vec<HostPath> {
        self.shared.with(|machine| {
            let nodes = machine.files.all();
            let matching = nodes.filter(|(_, node)| roles.contains(&node.file.role()));
            matching.map(|(path, _)| path.clone()).collect()
        })
    }

    /// The text of the description in a workspace's folder, whether it is trusted or not.
    #[track_caller]
    pub fn description(&self, folder: &str) -> Option<String> {
        let file = self.get(&host_path(folder).join(DESCRIPTION_FILE))?;
        Some(file.text())
    }

    #[track_caller]
    pub fn plant_description(&self, folder: &str, text: &str, trust: Trust) {
        let path = host_path(folder).join(DESCRIPTION_FILE);
        let file = FakeFile::with_bytes(text).in_role(Role::Description);
        self.shared.with(|machine| {
            machine.files.put(&path, file);
            machine.files.set_trusted(&path, trust == Trust::Trusted);
        });
    }

    /// Backs up `folder`. `/` takes every file.
    #[track_caller]
    pub fn copy(&self, folder: &str) -> FilesCopy {
        let folder = host_path(folder);
        let nodes = self.shared.with(|machine| {
            let inside = machine.files.all().filter(|(path, _)| path.is_under(&folder));
            inside.map(|(path, node)| (path.clone(), node.clone())).collect()
        });
        FilesCopy { folder, nodes }
    }

    /// Puts a backup back in the place of its folder, so that newer files are gone. No domain changes.
    pub fn replace_with(&self, copy: &FilesCopy) {
        self.lose(&copy.folder);
        self.copy_over(copy);
    }

    /// Copies a backup over its folder, so that newer files stay. No domain changes.
    pub fn copy_over(&self, copy: &FilesCopy) {
        self.shared.with(|machine| {
            for (path, node) in &copy.nodes {
                machine.files.put(path, node.file.clone());
                machine.files.set_trusted(path, node.is_trusted);
            }
        });
    }
}
