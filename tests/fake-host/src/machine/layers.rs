//! The files of chains, and the copies of the firmware's state.

use std::io;

use hostler_core::domain::jobs::DiskCopy;
use hostler_core::layers::Layer;
use hostler_core::names::{Digest, HostPath};
use hostler_core::plan::{Backing, StateSource};
use hostler_core::record::Shelf;
use hostler_core::spec::Format;
use hostlerd::host::{HostError, OpenFile, View};

use super::filesystem::FileSystem;
use super::store::Store;
use crate::file::{FakeFile, Role};

pub fn create_overlay(files: &mut FileSystem, layer: &Layer) -> Result<(), HostError> {
    let base = files.open(&layer.base)?;
    let overlay = FakeFile::overlay(&layer.base).with_size(base.size());
    files.write(&layer.path, overlay.in_role(base.role()))
}

pub fn import(
    files: &mut FileSystem,
    store: &Store,
    path: &HostPath,
    upload: &Digest,
    backing: &Backing,
) -> Result<(), HostError> {
    let not_qcow2 = || HostError::failed(format!("the layer {upload} of the backup is not a qcow2 file"));
    let mut layer = store.uploaded(files, upload)?.imported().ok_or_else(not_qcow2)?;
    layer.set_backing(match backing {
        Backing::Nothing => None,
        Backing::Layer(base) => Some(base.clone()),
        Backing::Image(digest) => {
            let gone = || HostError::failed(format!("the image {} has left the store", digest.short()));
            Some(store.find(files, Shelf::Images, digest).ok_or_else(gone)?)
        }
    });
    let is_root = path.file_name().starts_with("root");
    files.write(path, layer.in_role(if is_root { Role::Root } else { Role::DataDisk }))
}

/// One qcow2 file with all that a guest sees of the disk whose top is `path`.
pub fn flattened(files: &FileSystem, path: &HostPath) -> Result<FakeFile, HostError> {
    Ok(files
        .base(path)?
        .flattened(&files.contents(path)?, files.open(path)?.size()))
}

pub fn copy_disk(files: &mut FileSystem, copy: &DiskCopy) -> Result<(), HostError> {
    files.write(&copy.path, flattened(files, &copy.from)?.in_role(Role::Copy))
}

/// A layer that is gone has been merged.
pub fn protect(files: &mut FileSystem, layers: &[HostPath]) -> Result<(), HostError> {
    for layer in layers {
        if files.exists(layer) {
            files.change(layer, |file| file.set_read_only(true))?;
        }
    }
    Ok(())
}

pub fn replace_state(
    files: &mut FileSystem,
    store: &Store,
    path: &HostPath,
    source: &StateSource,
) -> Result<(), HostError> {
    let state = match source {
        StateSource::Nothing => return files.remove_file(path),
        StateSource::File(from) => files.open(from)?.clone(),
        StateSource::Upload(digest) => store.uploaded(files, digest)?,
    };
    files.put(path, state.in_role(Role::Nvram));
    Ok(())
}

pub fn list_folder(files: &FileSystem, folder: &HostPath) -> Vec<HostPath> {
    let below = files.below(folder).map(|(path, _)| path);
    below
        .filter(|path| path.parent().as_ref() == Some(folder))
        .cloned()
        .collect()
}

pub fn open(files: &FileSystem, path: &HostPath, view: View) -> Result<Box<dyn OpenFile>, HostError> {
    let file = files.open(path)?;
    let bytes = match view {
        View::AsItIs => file.bytes().to_vec(),
        View::WithoutBacking if file.format() == Format::Qcow2 => file.exported(),
        View::WithoutBacking => return Err(HostError::failed(format!("{path} has no valid qcow2 header"))),
    };
    let inode = files.node(path).map_or(0, |node| node.inode);
    Ok(Box::new(Opened { inode, bytes }))
}

struct Opened {
    inode: u64,
    bytes: Vec<u8>,
}

impl OpenFile for Opened {
    fn length(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn version(&self) -> io::Result<String> {
        Ok(format!("{} {}", self.inode, Digest::of(&self.bytes)))
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let start = offset as usize;
        buffer.copy_from_slice(
            self.bytes
                .get(start..start + buffer.len())
                .ok_or(io::ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }
}
