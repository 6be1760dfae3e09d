//! The two folders of stored files. All of this blocks.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;
use std::sync::Arc;

use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::HostConfig;
use hostler_core::record::Shelf;
use hostler_core::spec::Format;
use hostler_core::units::Size;

use crate::host::contract::StoredFile;
use crate::host::real::header::{self, Content, Qcow2};
use crate::host::real::{disk, files};

#[derive(Clone)]
pub struct Shelves {
    config: Arc<HostConfig>,
}

impl Shelves {
    pub fn new(config: Arc<HostConfig>) -> Self {
        Self { config }
    }

    pub fn list(&self) -> BTreeMap<(Shelf, Digest), StoredFile> {
        let mut stored = BTreeMap::new();
        for &shelf in Shelf::ALL {
            let Ok(entries) = fs::read_dir(self.config.shelf(shelf)) else {
                continue;
            };
            for (digest, file) in entries.flatten().filter_map(|entry| describe(&entry)) {
                stored.insert((shelf, digest), file);
            }
        }
        stored
    }

    pub fn find(&self, shelf: Shelf, digest: &Digest) -> Option<HostPath> {
        match shelf {
            Shelf::Isos => Some(self.config.iso_file(digest)).filter(|path| path.as_path().exists()),
            Shelf::Images => self.find_image(digest).map(|(path, _)| path),
        }
    }

    pub fn find_image(&self, digest: &Digest) -> Option<(HostPath, Format)> {
        for &format in Format::ALL {
            let path = self.config.image_file(digest, format);
            if path.as_path().exists() {
                return Some((path, format));
            }
        }
        None
    }

    /// Moves a file whose digest has been checked onto its shelf.
    pub fn place(&self, temporary: &Path, shelf: Shelf, digest: &Digest) -> io::Result<()> {
        let path = match shelf {
            Shelf::Isos => self.config.iso_file(digest),
            Shelf::Images => self.config.image_file(digest, detect_format(temporary)?),
        };
        // Another operation may have stored the same bytes meanwhile, and libvirt may have handed that file to QEMU.
        if path.as_path().exists() {
            return Ok(());
        }
        files::publish(temporary, path.as_path())
    }
}

/// `None` for a file that is not named as stored ones are, or that cannot be read.
fn describe(entry: &DirEntry) -> Option<(Digest, StoredFile)> {
    let path = entry.path();
    let digest = path.file_stem()?.to_str()?.parse().ok()?;
    // An image's extension is its format, and an ISO is raw.
    let format = path.extension()?.to_str()?.parse().unwrap_or(Format::Raw);
    let file = StoredFile {
        size: Size(disk::size_of(&path, format).ok()?),
        created: entry.metadata().ok()?.modified().ok()?,
    };
    Some((digest, file))
}

/// The format of an image that is about to be stored. This is the one time that it is detected.
fn detect_format(path: &Path) -> io::Result<Format> {
    let start = header::first_bytes(fs::File::open(path)?)?;
    if start.is_empty() {
        return Err(io::Error::other("it is empty"));
    }
    let content = Content::of(&start);
    let Some(format) = content.disk_format() else {
        return Err(io::Error::other(format!(
            "it is {}, not a raw or qcow2 disk; unpack it, or use `qemu-img convert`",
            content.name()
        )));
    };
    if format == Format::Qcow2 {
        let header = Qcow2::parse(&start)?;
        if header.backing_file.is_some() || header.data_file.is_some() {
            return Err(io::Error::other(
                "it depends on another file; flatten it with `qemu-img convert`",
            ));
        }
    }
    Ok(format)
}
