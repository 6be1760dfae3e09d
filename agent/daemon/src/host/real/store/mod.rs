//! The files of the image store and the ISO catalogue, each named by the SHA-256 of what was supplied.
//!
//! ```text
//! bring the bytes ──> convert an image ──> judge it ──> record the checksum, name the file
//! delivery            conversion           suitability  shelves
//! ```
//!
//! A file gets its name only once its digest has been checked, so an interrupted transfer leaves nothing usable. From
//! then on it is read-only, and `examination` can tell whether it still holds what was stored.
//!
//! A look at the shelves has no time limit. They lie beside the database, so nothing works while they hang, and an
//! answer that was cut short would pass for an empty shelf.

mod archive;
mod checksums;
mod content;
mod conversion;
mod delivery;
mod digests;
mod download;
mod examination;
mod shelves;
mod suitability;
mod transfer;
mod unpack;
mod vmdk;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::{HostConfig, Integrity, Link};
use hostler_core::plan::Source;
use hostler_core::record::Shelf;
use hostler_core::spec::{Format, Url};
use hostler_core::units::{Size, Span};

use self::conversion::Converter;
pub use self::delivery::Delivery;
use self::delivery::{Carrier, Incoming};
use self::digests::Digests;
pub use self::examination::Shelved;
use self::shelves::Shelves;
use self::transfer::Transfer;
use super::bounded::BoundedCalls;
use super::io_context::IoContext;
use super::paths;
use super::scratch::{ScratchFolder, Temporary};
use super::tool::{COPY_LIMIT, Tool};
use crate::host::contract::{Progress, Scrutiny, StoredFile};
use crate::host::error::HostError;
use crate::keyed::KeyedLocks;
use crate::sync::blocking;

/// A plan waits for a checksum list.
const LIST_TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Store {
    config: Arc<HostConfig>,
    shelves: Shelves,
    scratch: ScratchFolder,
    calls: BoundedCalls,
    digests: Digests,
    /// Workspaces that are created side by side download their image once.
    downloads: Arc<KeyedLocks<(Digest, String)>>,
    /// Of an upload or a download, and of an image once it is decompressed.
    largest_file: Size,
}

impl Store {
    pub fn new(config: Arc<HostConfig>, scratch: ScratchFolder, calls: BoundedCalls, largest_file: Size) -> Self {
        Self {
            shelves: Shelves::new(config.clone()),
            config,
            scratch,
            calls,
            digests: Digests::default(),
            downloads: Arc::default(),
            largest_file,
        }
    }

    /// All that is on the two shelves.
    pub async fn list(&self) -> BTreeMap<(Shelf, Digest), StoredFile> {
        let shelves = self.shelves.clone();
        blocking(move || shelves.list()).await
    }

    pub async fn link(&self, shelf: Shelf, digest: &Digest) -> Option<Link> {
        let shelves = self.shelves.clone();
        let digest = digest.clone();
        blocking(move || shelves.find(shelf, &digest).map(|file| paths::link(file.path))).await
    }

    pub async fn image(&self, digest: &Digest) -> Option<(HostPath, Format)> {
        let shelves = self.shelves.clone();
        let digest = digest.clone();
        blocking(move || shelves.find_image(&digest)).await
    }

    /// The digest of an image at `path`. For one that is built on others, it covers them all.
    pub async fn digest_of(&self, path: &HostPath) -> Result<Digest, HostError> {
        let digests = self.digests.clone();
        let top = path.clone();
        let work = move |transfer: Transfer| digests.of_image(top.as_path(), &transfer);
        let digest = transfer::run(Progress::default(), work).await;
        digest.cannot(format_args!("read {path}"))
    }

    /// Whether a stored file holds what was stored, or `None` if there is none. It records what it had to read for.
    pub async fn check(
        &self,
        shelf: Shelf,
        digest: &Digest,
        scrutiny: Scrutiny,
    ) -> Result<Option<Integrity>, HostError> {
        let shelves = self.shelves.clone();
        let own_digest = digest.clone();
        let work = move |transfer: Transfer| {
            let Some(file) = shelves.find(shelf, &own_digest) else {
                return Ok(None);
            };
            let examination = examination::examine(&file, shelves.checksum(&file.path), scrutiny, &transfer)?;
            let recorded = shelves.record(&file.path, &examination);
            // For a file that is intact, the record only saves the next check its reading.
            if examination.integrity == Integrity::Damaged {
                recorded?;
            }
            Ok(Some(examination.integrity))
        };
        match transfer::run(Progress::default(), work).await {
            // It has just been removed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.cannot(format_args!("check the stored {shelf} {}", digest.short())),
        }
    }

    /// Examines every stored file, and changes nothing.
    pub async fn audit(&self, scrutiny: Scrutiny) -> Vec<(Shelved, io::Result<Integrity>)> {
        let shelves = self.shelves.clone();
        let mut findings = Vec::new();
        for file in blocking(move || shelves.all()).await {
            let shelves = self.shelves.clone();
            let own_file = file.clone();
            let work = move |transfer: Transfer| {
                examination::examine(&own_file, shelves.checksum(&own_file.path), scrutiny, &transfer)
            };
            let examination = transfer::run(Progress::default(), work).await;
            findings.push((file, examination.map(|examination| examination.integrity)));
        }
        findings
    }

    /// For a file that has been removed, whether or not it was a stored one.
    pub async fn forget(&self, path: &HostPath) {
        let shelves = self.shelves.clone();
        let path = path.clone();
        // A checksum that stays does no harm, and is replaced if the file returns.
        let _ = blocking(move || shelves.forget(&path)).await;
    }

    /// Only for start-up.
    pub async fn tidy(&self) {
        let shelves = self.shelves.clone();
        blocking(move || shelves.tidy()).await;
    }

    /// Keeps what `content` yields as an upload, unless it has another digest than the expected one.
    pub async fn receive_upload(
        &self,
        expected: Option<Digest>,
        content: Box<dyn Read + Send>,
    ) -> Result<Digest, HostError> {
        let scratch = self.scratch.clone();
        let limit = self.largest_file;
        let work = move |transfer: Transfer| {
            let file = scratch.begin_upload()?;
            let mut source = transfer.meter(content, 0);
            content::write_sparse(&mut source, file.as_file(), limit)?;
            let digest = source.finish()?;
            if let Some(expected) = &expected {
                content::check_digest(&digest, expected)?;
            }
            // The flush may take long, and must not pass for a client that has stopped sending.
            let length = file.as_file().metadata()?.len();
            transfer.report(length, length)?;
            scratch.keep_upload(file.path(), &digest)?;
            Ok(digest)
        };
        transfer::run(Progress::default(), work).await.cannot("take the upload")
    }

    /// Keeps a file of the scratch folder as an upload, and gives its digest.
    pub async fn keep_as_upload(&self, file: Temporary) -> Result<Digest, HostError> {
        let scratch = self.scratch.clone();
        let work = move |transfer: Transfer| {
            let digest = content::digest_of_file(file.path(), &transfer)?;
            scratch.keep_upload(file.path(), &digest)?;
            Ok(digest)
        };
        transfer::run(Progress::default(), work).await.cannot("keep the image")
    }

    pub async fn download_checksum_list(&self, url: &Url) -> Result<Vec<u8>, HostError> {
        let own_url = url.clone();
        let work = move |transfer: Transfer| download::checksum_list(&own_url, &transfer);
        let list = tokio::time::timeout(LIST_TIME_LIMIT, transfer::run(Progress::default(), work)).await;
        let too_slow = |_| {
            Err(io::Error::other(format!(
                "it did not arrive within {}",
                Span(LIST_TIME_LIMIT)
            )))
        };
        list.unwrap_or_else(too_slow)
            .cannot(format_args!("download the checksum list {}", url.public()))
    }

    /// Puts a file on its shelf, unless it is there and intact.
    pub async fn put(&self, mut delivery: Delivery, progress: Progress) -> Result<(), HostError> {
        let mut _turn = None;
        if let Source::Url(url) | Source::UrlWithSha512(url, _) = &delivery.source {
            _turn = Some(
                self.downloads
                    .exclusive((delivery.digest.clone(), url.to_string()))
                    .await,
            );
        }
        if let Source::UrlWithSha512(_, sha512) = delivery.source.clone() {
            let shelves = self.shelves.clone();
            let stored = blocking(move || shelves.find_by_sha512(&sha512)).await;
            delivery.digest = stored.unwrap_or_else(|| delivery.digest.clone());
        }
        let mut integrity = self.check(delivery.shelf, &delivery.digest, Scrutiny::Quick).await?;
        if integrity == Some(Integrity::Unknown) {
            integrity = self.check(delivery.shelf, &delivery.digest, Scrutiny::Full).await?;
        }
        match integrity {
            Some(Integrity::Intact) => return Ok(()),
            Some(Integrity::Damaged | Integrity::Unknown) => delivery.format = self.format_for_mending(&delivery).await,
            None => {}
        }
        let incoming = self.bring(&delivery, progress.clone()).await?;
        let placed = self.convert_and_place(&incoming, &delivery, progress).await;
        incoming.file.remove().await;
        placed.cannot(delivery.action())
    }

    /// An image whose format the caller has declared is never converted.
    async fn convert_and_place(&self, incoming: &Incoming, delivery: &Delivery, progress: Progress) -> io::Result<()> {
        // Until now only a stand-in was known, so nothing has checked this delivery against the stored file. That file
        // stays as it is, and the next plan judges it as for any put.
        if let Source::UrlWithSha512(_, sha512) = delivery.source.clone()
            && incoming.supplied != delivery.digest
            && let Some((path, _)) = self.image(&incoming.supplied).await
        {
            let shelves = self.shelves.clone();
            return blocking(move || shelves.record_sha512(&path, &sha512)).await;
        }
        let converter = Converter {
            shelves: self.shelves.clone(),
            largest_file: self.largest_file,
        };
        if delivery.shelf == Shelf::Images
            && delivery.format.is_none()
            && delivery.source != Source::BaseOfBackup
            && let Some(converted) = converter.convert(incoming, progress).await?
        {
            let placed = self.place(&converted, delivery).await;
            converted.file.remove().await;
            return placed;
        }
        self.place(incoming, delivery).await
    }

    /// Roots are built on the stored file, so its replacement must be made as it was, whatever the request says.
    async fn format_for_mending(&self, delivery: &Delivery) -> Option<Format> {
        let shelves = self.shelves.clone();
        let digest = delivery.digest.clone();
        blocking(move || {
            let (path, format) = shelves.find_image(&digest)?;
            let was_stored_as_supplied = shelves.checksum(&path)?.sha256 == digest;
            was_stored_as_supplied.then_some(format)
        })
        .await
    }

    async fn bring(&self, delivery: &Delivery, progress: Progress) -> Result<Incoming, HostError> {
        if let Source::Path(path) = &delivery.source
            && !delivery.is_verbatim()
            && self.is_built_on_others(path).await?
        {
            return self.flatten(path, delivery).await;
        }
        let carrier = Carrier {
            shelves: self.shelves.clone(),
            scratch: self.scratch.clone(),
            digests: self.digests.clone(),
            largest_file: self.largest_file,
        };
        let own_delivery = delivery.clone();
        let work = move |transfer: Transfer| carrier.bring(&own_delivery, &transfer);
        transfer::run(progress, work).await.cannot(delivery.action())
    }

    async fn is_built_on_others(&self, path: &HostPath) -> Result<bool, HostError> {
        let below = self.calls.on_file("read", path, content::files_below).await?;
        Ok(!below.is_empty())
    }

    /// Makes one file of a chain. The digest is checked afterwards, in case the chain changed meanwhile.
    async fn flatten(&self, top: &HostPath, delivery: &Delivery) -> Result<Incoming, HostError> {
        let shelves = self.shelves.clone();
        let file = blocking(move || shelves.new_file(Shelf::Images)).await;
        let file = Temporary::file(file.cannot(delivery.action())?.into_temp_path());

        let convert = Tool::new("qemu-img").args(["convert", "-U", "-f", "qcow2", "-O", "qcow2"]);
        convert.arg(top.as_path()).arg(file.path()).run(COPY_LIMIT).await?;
        let found = self.digest_of(top).await?;
        content::check_digest(&found, &delivery.digest).cannot(delivery.action())?;

        let path = file.path().to_owned();
        let hash = move |transfer: Transfer| content::digest_of_file(&path, &transfer);
        let sha256 = transfer::run(Progress::default(), hash).await;
        let sha256 = sha256.cannot(delivery.action())?;
        Ok(Incoming {
            file,
            sha256,
            supplied: found,
        })
    }

    async fn place(&self, incoming: &Incoming, delivery: &Delivery) -> io::Result<()> {
        let temporary = incoming.file.path().to_owned();
        let path = match delivery.shelf {
            Shelf::Isos => self.config.iso_file(&incoming.supplied),
            Shelf::Images => {
                let format = suitability::format_of(&temporary, delivery.format).await?;
                self.config.image_file(&incoming.supplied, format)
            }
        };
        let file = Shelved {
            shelf: delivery.shelf,
            digest: incoming.supplied.clone(),
            path,
        };
        let shelves = self.shelves.clone();
        let sha256 = incoming.sha256.clone();
        let source = delivery.source.clone();
        blocking(move || {
            shelves.place(&temporary, sha256, &file)?;
            match source {
                Source::UrlWithSha512(_, sha512) => shelves.record_sha512(&file.path, &sha512),
                Source::Url(_) | Source::Upload | Source::BaseOfBackup | Source::Path(_) => Ok(()),
            }
        })
        .await
    }
}
