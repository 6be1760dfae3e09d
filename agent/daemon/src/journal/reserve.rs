//! Room that is kept for the journal, so that a full disk can still be freed: a delete must be recorded before it runs.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use super::error::JournalError;

/// Enough to move a full log, of 4 MiB, into the database, and then for the history of several hundred operations.
const SIZE: u64 = 8 << 20;
/// Room is given up a little at a time, since whatever fills the disk may take it first.
const SLICE: u64 = 512 << 10;
const BLOCK: u64 = 4096;

pub struct Reserve {
    path: PathBuf,
    needs_refill: bool,
}

impl Reserve {
    pub fn in_folder(state_dir: &Path) -> Self {
        Self {
            path: state_dir.join("reserve"),
            needs_refill: true,
        }
    }

    /// Runs `work`, and again with one more slice of room each time that it finds the disk full.
    pub fn draw_for<T>(&mut self, mut work: impl FnMut() -> Result<T, JournalError>) -> Result<T, JournalError> {
        loop {
            match work() {
                Err(error) if error.may_be_full_disk() && self.release_slice() => {}
                result => return result,
            }
        }
    }

    /// Takes back what is missing, or as much of it as the disk has. A failure here never fails a write.
    pub fn refill(&mut self) {
        if !self.needs_refill {
            return;
        }
        match self.grow() {
            Ok(()) => self.needs_refill = false,
            Err(error) if is_full(&error) => {}
            Err(error) => {
                tracing::warn!("cannot keep room in {} for a full disk: {error}", self.path.display());
                self.needs_refill = false;
            }
        }
    }

    /// Says whether there was any room left to give.
    fn release_slice(&mut self) -> bool {
        self.needs_refill = true;
        self.shrink().unwrap_or_else(|error| {
            tracing::warn!("cannot take room from {}: {error}", self.path.display());
            false
        })
    }

    fn open(&self) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(0o600);
        options.open(&self.path)
    }

    fn shrink(&self) -> io::Result<bool> {
        let file = self.open()?;
        let length = file.metadata()?.len();
        file.set_len(length.saturating_sub(SLICE))?;
        // Some filesystems hand out freed blocks only once the change is on the disk.
        file.sync_all()?;
        Ok(length > 0)
    }

    fn grow(&self) -> io::Result<()> {
        let file = self.open()?;
        // It starts at 0, since a state folder that was restored from a sparse copy has the length and not the room.
        let mut length = 0;
        let mut step = SIZE;
        while length < SIZE {
            let wanted = step.min(SIZE - length);
            match fallocate(&file, FallocateFlags::empty(), length, wanted).map_err(io::Error::from) {
                Ok(()) => length += wanted,
                Err(error) if is_full(&error) && step > BLOCK => step /= 2,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
