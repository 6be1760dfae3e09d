//! What the client reads on its own machine: specs, secrets and files to upload.

mod butane;
pub mod secrets;
pub mod spec;
pub mod upload;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hostler_core::units::Size;

/// Reads to the end, or fails once there is more than `limit`, so that `/dev/zero` is an error and not a hang.
pub fn read_all(source: impl Read, limit: Size) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit.0 + 1).read_to_end(&mut bytes)? as u64 > limit.0 {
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
