//! Brings the bytes of one file to its shelf, in the cheapest way that proves their digest. All of this blocks.
//!
//! | Source | Way |
//! |---|---|
//! | An upload | A second name for the same file. It was hashed as it arrived |
//! | A file that has not changed since the plan hashed it | A reflink, or a copy |
//! | Any other, and all that is compressed | Hashed while it is written |

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use hostler_core::names::{Digest, HostPath};
use hostler_core::plan::Source;
use hostler_core::record::Shelf;
use hostler_core::spec::Format;
use hostler_core::units::Size;

use super::digests::Digests;
use super::shelves::Shelves;
use super::transfer::{HashingReader, MeteredReader, Transfer};
use super::unpack::Compression;
use super::{content, download};
use crate::host::real::scratch::{ScratchFolder, Temporary};
use crate::host::real::{disk, files, header};

/// One file that is to be stored.
#[derive(Clone)]
pub struct Delivery {
    pub shelf: Shelf,
    pub digest: Digest,
    pub source: Source,
    /// Without one, an image's is detected.
    pub format: Option<Format>,
}

impl Delivery {
    /// Completes "cannot ...".
    pub fn action(&self) -> String {
        match &self.source {
            Source::Path(path) => format!("store {path}"),
            Source::Upload | Source::BaseOfBackup => "store the upload".to_owned(),
            Source::Url(url) | Source::UrlWithSha512(url, _) => format!("download {}", url.public()),
        }
    }

    /// Whether the bytes are stored as they are, whatever they look like.
    pub fn is_verbatim(&self) -> bool {
        self.shelf == Shelf::Isos || self.format == Some(Format::Raw)
    }

    fn compression(&self, start: &[u8]) -> Option<Compression> {
        Compression::of(start).filter(|_| !self.is_verbatim())
    }
}

/// A whole file that lies on its shelf under a temporary name.
pub struct Incoming {
    pub file: Temporary,
    /// Of its content.
    pub sha256: Digest,
    /// Of what was supplied. It is stored under this.
    pub supplied: Digest,
}

#[derive(Clone)]
pub struct Carrier {
    pub shelves: Shelves,
    pub scratch: ScratchFolder,
    pub digests: Digests,
    /// Of an upload or a download, and of an image once it is decompressed.
    pub largest_file: Size,
}

impl Carrier {
    pub fn bring(&self, delivery: &Delivery, transfer: &Transfer) -> io::Result<Incoming> {
        match &delivery.source {
            Source::Upload | Source::BaseOfBackup => self.bring_upload(delivery, transfer),
            Source::Path(path) => self.bring_file(path, delivery, transfer),
            Source::Url(url) => self.write(download::open(url, transfer)?, delivery),
            Source::UrlWithSha512(url, sha512) => {
                self.write(download::open(url, transfer)?.expecting(sha512), delivery)
            }
        }
    }

    fn bring_upload(&self, delivery: &Delivery, transfer: &Transfer) -> io::Result<Incoming> {
        let (path, upload) = self.scratch.open_upload(&delivery.digest)?;
        let is_packed = delivery.compression(&header::first_bytes(&upload)?).is_some();
        if !is_packed && let Some(link) = self.shelves.link(delivery.shelf, path.as_path()) {
            let length = upload.metadata()?.len();
            transfer.report(length, length)?;
            return Ok(Incoming {
                file: Temporary::file(link),
                supplied: delivery.digest.clone(),
                sha256: delivery.digest.clone(),
            });
        }
        self.write(content::from_start(upload, transfer)?, delivery)
    }

    fn bring_file(&self, path: &HostPath, delivery: &Delivery, transfer: &Transfer) -> io::Result<Incoming> {
        let source = disk::open(path.as_path())?;
        let is_packed = delivery.compression(&header::first_bytes(&source)?).is_some();
        if !is_packed && let Some(incoming) = self.copy_if_unchanged(&source, delivery, transfer)? {
            return Ok(incoming);
        }
        self.write(content::from_start(source, transfer)?, delivery)
    }

    /// `None` unless the file is known to have had the digest from before the copy until after it.
    fn copy_if_unchanged(
        &self,
        mut source: &File,
        delivery: &Delivery,
        transfer: &Transfer,
    ) -> io::Result<Option<Incoming>> {
        let Some(stamp) = self.digests.stamp_if_known(source, &delivery.digest)? else {
            return Ok(None);
        };
        let length = source.seek(SeekFrom::End(0))?;
        content::check_length(length, self.largest_file)?;
        let copy = self.shelves.new_file(delivery.shelf)?;
        files::reflink_or_copy(source, copy.as_file(), |done| transfer.report(done, length))?;
        if self.digests.stamp_if_known(source, &delivery.digest)? != Some(stamp) {
            return Ok(None);
        }
        Ok(Some(Incoming {
            file: Temporary::file(copy.into_temp_path()),
            supplied: delivery.digest.clone(),
            sha256: delivery.digest.clone(),
        }))
    }

    fn write(&self, mut source: MeteredReader, delivery: &Delivery) -> io::Result<Incoming> {
        let file = self.shelves.new_file(delivery.shelf)?;
        let start = header::first_bytes(&mut source)?;
        let whole = start.as_slice().chain(&mut source);
        let of_unpacked = match delivery.compression(&start) {
            Some(compression) => {
                let mut unpacked = HashingReader::new(compression.decoder(whole)?);
                content::write_sparse(&mut unpacked, file.as_file(), self.largest_file)?;
                Some(unpacked.digest())
            }
            None => {
                content::write_sparse(whole, file.as_file(), self.largest_file)?;
                None
            }
        };
        let supplied = source.finish()?;
        if !matches!(delivery.source, Source::UrlWithSha512(..)) {
            content::check_digest(&supplied, &delivery.digest)?;
        }
        Ok(Incoming {
            file: Temporary::file(file.into_temp_path()),
            sha256: of_unpacked.unwrap_or_else(|| supplied.clone()),
            supplied,
        })
    }
}
