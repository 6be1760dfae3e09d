//! Reads and writes the bytes that are to be stored. All of this blocks.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use hostler_core::names::{Digest, HostPath};
use hostler_core::units::Size;

use super::transfer::{MeteredReader, Transfer};
use crate::host::real::header::Content;
use crate::host::real::{disk, files};

/// Reads a file from its start, wherever it was read last.
pub fn from_start(mut file: File, transfer: &Transfer) -> io::Result<MeteredReader> {
    let length = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    Ok(transfer.meter(Box::new(file), length))
}

pub fn digest_of_file(path: &Path, transfer: &Transfer) -> io::Result<Digest> {
    from_start(disk::open(path)?, transfer)?.finish()
}

/// Fills an empty file, with a hole for each run of zeros.
pub fn write_sparse(mut source: impl Read, file: &File, limit: Size) -> io::Result<()> {
    let mut block = vec![0; files::BLOCK_BYTES];
    let mut length = 0;
    loop {
        let count = fill(&mut block, &mut source)?;
        if count == 0 {
            return file.set_len(length);
        }
        check_length(length + count as u64, limit)?;
        files::write_unless_zeros(file, &block[..count], length)?;
        length += count as u64;
    }
}

/// Reads until `block` is full or the source has ended. Gives the number of bytes.
fn fill(block: &mut [u8], source: &mut impl Read) -> io::Result<usize> {
    let mut filled = 0;
    while filled < block.len() {
        match source.read(&mut block[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

pub fn check_length(length: u64, limit: Size) -> io::Result<()> {
    if length > limit.0 {
        return Err(io::Error::other(format!(
            "it is over the limit of {limit} (limits.file_size)"
        )));
    }
    Ok(())
}

pub fn check_digest(found: &Digest, expected: &Digest) -> io::Result<()> {
    if found != expected {
        return Err(io::Error::other(format!(
            "its SHA-256 is {found}, and {expected} was expected"
        )));
    }
    Ok(())
}

/// The files that `path` is built on, if it is a qcow2 file.
pub fn files_below(path: &Path) -> io::Result<Vec<HostPath>> {
    let mut chain = Vec::new();
    if disk::sniff(path)? == Content::Qcow2 {
        disk::follow_chain(path, &mut chain)?;
    }
    Ok(chain.into_iter().map(|link| link.path).collect())
}
