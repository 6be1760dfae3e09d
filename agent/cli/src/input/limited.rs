//! Reads a file or a pipe into memory, up to a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hostler_core::units::Size;

/// Reads to the end, or fails once there is more than `limit`, so that `/dev/zero` is an error and not a hang.
pub fn read_all(source: impl Read, limit: Size) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = source.take(limit.0 + 1).read_to_end(&mut bytes)?;
    if length as u64 > limit.0 {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {limit}"),
        ));
    }
    Ok(bytes)
}

pub fn read_file(path: &Path, limit: Size) -> io::Result<Vec<u8>> {
    read_all(File::open(path)?, limit)
}
