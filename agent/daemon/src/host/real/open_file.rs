//! A file that is open for a backup to read. All of this blocks.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::disk;
use super::header::Qcow2;
use crate::host::contract::{OpenFile, View};

struct Opened {
    file: fs::File,
    length: u64,
    /// These parts read as zeros.
    blanked: Vec<Range<u64>>,
}

pub fn open(path: &Path, view: View) -> io::Result<Box<dyn OpenFile>> {
    let file = disk::open(path)?;
    let blanked = match view {
        View::AsItIs => Vec::new(),
        View::WithoutBacking => Qcow2::read(&file)?.places_of_backing_name().into(),
    };
    let length = file.metadata()?.len();
    Ok(Box::new(Opened { file, length, blanked }))
}

impl OpenFile for Opened {
    fn length(&self) -> u64 {
        self.length
    }

    /// The time of the last write counts, and not that of the last change: libvirt changes the owner at each boot.
    fn version(&self) -> io::Result<String> {
        let metadata = self.file.metadata()?;
        let (inode, length) = (metadata.ino(), metadata.len());
        Ok(format!(
            "{inode} {length} {}.{}",
            metadata.mtime(),
            metadata.mtime_nsec()
        ))
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)?;
        let place = |position: u64| (position.saturating_sub(offset) as usize).min(buffer.len());
        let parts: Vec<_> = self
            .blanked
            .iter()
            .map(|part| place(part.start)..place(part.end))
            .collect();
        for part in parts {
            buffer[part].fill(0);
        }
        Ok(())
    }
}
