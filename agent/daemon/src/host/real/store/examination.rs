//! Compares a stored file with its checksum, and changes neither. All of this blocks.

use std::fs::{self, Metadata};
use std::io;

use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::Integrity;
use hostler_core::record::Shelf;
use rustix::io::Errno;

use super::checksums::Checksum;
use super::content;
use super::transfer::Transfer;
use crate::host::contract::Scrutiny;

/// A file on a shelf.
#[derive(Clone)]
pub struct Shelved {
    pub shelf: Shelf,
    /// The one in its name.
    pub digest: Digest,
    pub path: HostPath,
}

pub struct Examination {
    pub integrity: Integrity,
    /// Of the file as it was examined.
    pub metadata: Metadata,
    /// What to record, if the examination has found out something that the recorded checksum does not say.
    pub new_checksum: Option<Checksum>,
}

pub fn examine(
    file: &Shelved,
    recorded: Option<Checksum>,
    scrutiny: Scrutiny,
    transfer: &Transfer,
) -> io::Result<Examination> {
    let metadata = fs::metadata(&file.path)?;
    if let Some(integrity) = without_reading(recorded.as_ref(), &metadata, scrutiny) {
        return Ok(Examination {
            integrity,
            metadata,
            new_checksum: None,
        });
    }
    let expected = recorded.as_ref().map_or(&file.digest, |recorded| &recorded.sha256);
    let is_as_expected = match content::digest_of_file(file.path.as_path(), transfer) {
        Ok(found) => found == *expected,
        Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => false,
        Err(error) => return Err(error),
    };
    let (integrity, checksum) = if is_as_expected {
        (Integrity::Intact, Some(Checksum::new(expected.clone(), &metadata)))
    } else if let Some(recorded) = recorded.clone() {
        // A failing disk leaves the time as it was, so from now on a quick look must not go by it.
        let distrusted = Checksum {
            modified: None,
            ..recorded
        };
        (Integrity::Damaged, Some(distrusted))
    } else {
        (unlike_its_name(file.shelf), None)
    };
    Ok(Examination {
        integrity,
        metadata,
        new_checksum: checksum.filter(|checksum| Some(checksum) != recorded.as_ref()),
    })
}

/// `None` if the file has to be read.
fn without_reading(recorded: Option<&Checksum>, metadata: &Metadata, scrutiny: Scrutiny) -> Option<Integrity> {
    match (recorded, scrutiny) {
        (Some(recorded), _) if recorded.length != metadata.len() => Some(Integrity::Damaged),
        (Some(recorded), Scrutiny::Quick) if recorded.is_current(metadata) => Some(Integrity::Intact),
        (None, Scrutiny::Quick) => Some(Integrity::Unknown),
        (Some(_), Scrutiny::Quick) | (_, Scrutiny::Full) => None,
    }
}

/// What it means that a file with no checksum has another digest than its name says.
fn unlike_its_name(shelf: Shelf) -> Integrity {
    match shelf {
        Shelf::Isos => Integrity::Damaged,
        // It may have been decompressed or flattened.
        Shelf::Images => Integrity::Unknown,
    }
}
