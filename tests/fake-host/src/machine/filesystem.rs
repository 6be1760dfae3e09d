//! The tree of files and folders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use hostler_core::names::HostPath;
use hostler_core::observed::{FileId, Link};
use hostler_core::units::Size;
use hostlerd::host::HostError;
use tokio::time::Instant;

use crate::file::FakeFile;

/// A file with what the filesystem knows about it.
#[derive(Clone, Debug)]
pub struct Node {
    pub file: FakeFile,
    pub inode: u64,
    pub created: SystemTime,
    /// The same moment on tokio's clock, which tests can advance.
    pub created_at: Instant,
    /// The agent's user owns it, and nobody else may write to it.
    pub is_trusted: bool,
}

type Nodes = BTreeMap<HostPath, Arc<Node>>;

#[derive(Clone)]
pub struct FileSystem {
    /// What can be seen now.
    nodes: Nodes,
    /// Each mount point, with the folder and the files that the mount hides.
    covered: BTreeMap<HostPath, Nodes>,
    /// Each former mount point, with the files that come back when it is mounted again.
    unmounted: BTreeMap<HostPath, Nodes>,
    /// The folders whose server squashes root.
    squashed: Vec<HostPath>,
    last_inode: u64,
    free: Size,
}

impl Default for FileSystem {
    fn default() -> Self {
        Self {
            nodes: Nodes::new(),
            covered: BTreeMap::new(),
            unmounted: BTreeMap::new(),
            squashed: Vec::new(),
            last_inode: 0,
            free: Size::mib(100 << 10),
        }
    }
}

impl FileSystem {
    pub fn node(&self, path: &str) -> Option<&Node> {
        self.nodes.get(path).map(|node| &**node)
    }

    pub fn get(&self, path: &str) -> Option<&FakeFile> {
        self.node(path).map(|node| &node.file)
    }

    pub fn get_mut(&mut self, path: &str) -> Option<&mut FakeFile> {
        self.nodes.get_mut(path).map(|node| &mut Arc::make_mut(node).file)
    }

    /// Changes a file, under each of its names.
    pub fn change(&mut self, path: &str, change: impl Fn(&mut FakeFile)) -> Result<(), HostError> {
        let inode = self.node(path).ok_or_else(|| failure("write", path, NOT_FOUND))?.inode;
        for node in self.nodes.values_mut().filter(|node| node.inode == inode) {
            change(&mut Arc::make_mut(node).file);
        }
        Ok(())
    }

    /// How many hard links a file has.
    pub fn names(&self, path: &str) -> u64 {
        let inode = self.node(path).map(|node| node.inode);
        self.nodes.values().filter(|node| Some(node.inode) == inode).count() as u64
    }

    /// Makes `path` a hard link of `from`. A backing file that lies beside it is named by a relative path.
    pub fn link_to(&mut self, path: &HostPath, from: &HostPath) -> Result<(), HostError> {
        let mut node = self
            .node(from)
            .ok_or_else(|| failure("share", from, NOT_FOUND))?
            .clone();
        if let Some(base) = node.file.backing().filter(|base| base.parent() == from.parent()) {
            node.file.set_backing(Some(path.sibling(base.file_name())));
        }
        self.write(path, node.file.clone())?;
        self.nodes.insert(path.clone(), Arc::new(node));
        Ok(())
    }

    /// What a guest sees of the disk whose top is `path`.
    pub fn contents(&self, path: &str) -> Result<Vec<u8>, HostError> {
        let mut disk = Vec::new();
        for backing in self.chain(path).iter().rev() {
            self.open(backing)?.lay_over(&mut disk);
        }
        self.open(path)?.lay_over(&mut disk);
        Ok(disk)
    }

    /// Writes after all that the disk holds, as a guest would.
    pub fn write_to_disk(&mut self, path: &str, bytes: &[u8]) -> Result<(), HostError> {
        if self.open(path)?.is_read_only() {
            return Err(failure("write", path, "Permission denied (os error 13)"));
        }
        let end = self.contents(path)?.len();
        self.change(path, |file| file.write_at(end, bytes))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.nodes.contains_key(path)
    }

    /// The file at `path`, or the error of opening it.
    pub fn open(&self, path: &str) -> Result<&FakeFile, HostError> {
        match self.get(path) {
            None => Err(failure("read", path, NOT_FOUND)),
            Some(file) if file.is_folder() => Err(failure("read", path, "it is neither a file nor a block device")),
            Some(file) => Ok(file),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&HostPath, &Node)> {
        self.nodes.iter().map(|(path, node)| (path, &**node))
    }

    /// All that lies below `folder`, at any depth.
    pub fn below<'a>(&'a self, folder: &'a HostPath) -> impl Iterator<Item = (&'a HostPath, &'a Node)> {
        self.all()
            .filter(move |(path, _)| *path != folder && path.is_under(folder))
    }

    pub fn link(&self, path: &HostPath) -> Link {
        let id = self.node(path).map(|node| FileId::Inode {
            device: 1,
            inode: node.inode,
        });
        Link {
            path: path.clone(),
            resolved: Some(path.clone()),
            id,
        }
    }

    /// The backing files below `path`, the nearest first. The last one may be missing.
    pub fn chain(&self, path: &str) -> Vec<&HostPath> {
        let mut chain = Vec::new();
        let mut next = self.get(path).and_then(FakeFile::backing);
        while let Some(backing) = next.filter(|backing| !chain.contains(backing)) {
            chain.push(backing);
            next = self.get(backing).and_then(FakeFile::backing);
        }
        chain
    }

    /// The file at the bottom of the chain of `path`, or the error of opening a file on the way.
    pub fn base(&self, path: &str) -> Result<&FakeFile, HostError> {
        match self.chain(path).last() {
            Some(base) => self.open(base),
            None => self.open(path),
        }
    }

    /// The innermost mount point above a path, which need not exist.
    pub fn mount_point_of(&self, path: &HostPath) -> &str {
        let above = self.covered.keys().filter(|mount_point| path.is_under(mount_point));
        let innermost = above.max_by_key(|mount_point| mount_point.len());
        innermost.map_or("/", |mount_point| mount_point)
    }

    pub fn squash_root(&mut self, folder: HostPath) {
        self.squashed.push(folder);
    }

    pub fn is_root_squashed(&self, path: &HostPath) -> bool {
        self.squashed.iter().any(|folder| path.is_under(folder))
    }

    /// Covers a folder with the filesystem that was last mounted there, or else with an empty one.
    pub fn mount(&mut self, folder: &HostPath) -> Result<(), HostError> {
        if self.holds_a_mount_point(folder) {
            return Err(failure("mount", folder, BUSY));
        }
        self.make_folders(folder);
        if !self.get(folder).is_some_and(FakeFile::is_folder) {
            return Err(failure("mount", folder, "Not a directory (os error 20)"));
        }
        let beneath = self.take_all(folder);
        self.covered.insert(folder.clone(), beneath);
        match self.unmounted.remove(folder) {
            Some(contents) => self.nodes.extend(contents),
            None => self.insert(folder, FakeFile::folder()),
        }
        Ok(())
    }

    pub fn unmount(&mut self, folder: &HostPath) -> Result<(), HostError> {
        let is_inside = |other: &HostPath| other != folder && other.is_under(folder);
        if self.covered.keys().any(is_inside) {
            return Err(failure("unmount", folder, BUSY));
        }
        let Some(beneath) = self.covered.remove(folder) else {
            return Err(failure("unmount", folder, "it is not mounted"));
        };
        let contents = self.take_all(folder);
        self.unmounted.insert(folder.clone(), contents);
        self.nodes.extend(beneath);
        Ok(())
    }

    /// Whether `folder` is a mount point, or has one below it.
    fn holds_a_mount_point(&self, folder: &HostPath) -> bool {
        self.covered.keys().any(|mount_point| mount_point.is_under(folder))
    }

    /// Takes a folder with all that is in it out of sight.
    fn take_all(&mut self, top: &HostPath) -> Nodes {
        let all = std::mem::take(&mut self.nodes);
        let (inside, outside) = all.into_iter().partition(|(path, _)| path.is_under(top));
        self.nodes = outside;
        inside
    }

    pub fn free(&self) -> Size {
        self.free
    }

    pub fn set_free(&mut self, free: Size) {
        self.free = free;
    }

    /// Makes or replaces a file in a folder that exists.
    pub fn write(&mut self, path: &HostPath, file: FakeFile) -> Result<(), HostError> {
        let folder = path.parent().and_then(|folder| self.get(&folder));
        if !folder.is_some_and(FakeFile::is_folder) {
            return Err(failure("write", path, NOT_FOUND));
        }
        if self.free == Size(0) {
            return Err(failure("write", path, "No space left on device (os error 28)"));
        }
        self.insert(path, file);
        Ok(())
    }

    /// Makes or replaces a file, with the folders above it, even on a full disk.
    pub fn put(&mut self, path: &HostPath, file: FakeFile) {
        if let Some(folder) = path.parent() {
            self.make_folders(&folder);
        }
        self.insert(path, file);
    }

    pub fn make_folders(&mut self, folder: &HostPath) {
        if !self.exists(folder) {
            self.put(folder, FakeFile::folder());
        }
    }

    pub fn set_trusted(&mut self, path: &str, is_trusted: bool) {
        if let Some(node) = self.nodes.get_mut(path) {
            Arc::make_mut(node).is_trusted = is_trusted;
        }
    }

    /// Removes a file if it is there. A folder is an error.
    pub fn remove_file(&mut self, path: &str) -> Result<(), HostError> {
        if self.get(path).is_some_and(FakeFile::is_folder) {
            return Err(failure("remove", path, "Is a directory (os error 21)"));
        }
        self.nodes.remove(path);
        Ok(())
    }

    pub fn remove_folder_if_empty(&mut self, folder: &HostPath) {
        let is_folder = self.get(folder).is_some_and(FakeFile::is_folder);
        let is_empty = self.below(folder).next().is_none();
        if is_folder && is_empty && !self.holds_a_mount_point(folder) {
            self.nodes.remove(folder);
        }
    }

    /// Removes a file, or a folder with all that is in it. A mount point stays, with the folders above it.
    pub fn remove_all(&mut self, top: &HostPath) {
        for (path, node) in self.take_all(top) {
            if self.holds_a_mount_point(&path) {
                self.nodes.insert(path, node);
            }
        }
    }

    fn insert(&mut self, path: &HostPath, file: FakeFile) {
        self.last_inode += 1;
        let node = Node {
            file,
            inode: self.last_inode,
            created: SystemTime::now(),
            created_at: Instant::now(),
            is_trusted: true,
        };
        self.nodes.insert(path.clone(), Arc::new(node));
    }
}

const NOT_FOUND: &str = "No such file or directory (os error 2)";
const BUSY: &str = "Device or resource busy (os error 16)";

fn failure(verb: &str, path: &str, cause: &'static str) -> HostError {
    HostError::failed(format!("cannot {verb} {path}")).caused_by(cause)
}
