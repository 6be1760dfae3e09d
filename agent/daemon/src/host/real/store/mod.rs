//! The files of the image store and the ISO catalogue, each named by the SHA-256 of what was supplied.
//!
//! A file gets its name only once its digest has been checked, so an interrupted transfer leaves nothing usable.
//!
//! A look at the shelves has no time limit. They lie beside the database, so nothing works while they hang, and an
//! answer that was cut short would pass for an empty shelf.

mod content;
mod digests;
mod shelves;
mod transfer;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::{HostConfig, Link};
use hostler_core::plan::Source;
use hostler_core::record::Shelf;
use hostler_core::spec::Format;
use hostler_core::units::Size;
use tempfile::NamedTempFile;

use self::content::ContentSource;
use self::digests::Digests;
use self::shelves::Shelves;
use self::transfer::Transfer;
use super::bounded::BoundedCalls;
use super::io_context::IoContext;
use super::paths;
use super::scratch::ScratchFolder;
use super::tool::{COPY_LIMIT, Tool};
use crate::host::contract::{Progress, StoredFile};
use crate::host::error::HostError;
use crate::sync::blocking;

#[derive(Clone)]
pub struct Store {
    shelves: Shelves,
    scratch: ScratchFolder,
    calls: BoundedCalls,
    digests: Digests,
    /// Of an upload or a download, and of an image once it is decompressed.
    largest_file: Size,
}

/// One file that is to be stored.
struct Delivery<'a> {
    shelf: Shelf,
    digest: &'a Digest,
    source: &'a Source,
    progress: Progress,
}

impl Delivery<'_> {
    /// Completes "cannot ...".
    fn action(&self) -> String {
        match self.source {
            Source::Path(path) => format!("store {path}"),
            Source::Upload => "store the upload".to_owned(),
            Source::Url(url) => format!("download {}", url.public()),
        }
    }
}

impl Store {
    pub fn new(config: Arc<HostConfig>, scratch: ScratchFolder, calls: BoundedCalls, largest_file: Size) -> Self {
        Self {
            shelves: Shelves::new(config),
            scratch,
            calls,
            digests: Digests::default(),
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
        blocking(move || shelves.find(shelf, &digest).map(paths::link)).await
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

    /// Keeps what `content` yields as an upload, if it has that digest.
    pub async fn receive_upload(&self, digest: Digest, content: Box<dyn Read + Send>) -> Result<(), HostError> {
        let scratch = self.scratch.clone();
        let limit = self.largest_file;
        let work = move |transfer: Transfer| {
            let mut file = NamedTempFile::new_in(scratch.path())?;
            let mut source = transfer.meter(content, 0);
            content::copy_sparse(&mut source, file.as_file_mut(), limit)?;
            check_digest(&source.finish()?, &digest)?;
            file.persist(scratch.upload(&digest))?;
            Ok(())
        };
        transfer::run(Progress::default(), work).await.cannot("take the upload")
    }

    pub async fn has_upload(&self, digest: &Digest) -> bool {
        let upload = self.scratch.upload(digest);
        blocking(move || upload.as_path().exists()).await
    }

    pub async fn discard_upload(&self, digest: &Digest) {
        let upload = self.scratch.upload(digest);
        // One that stays is removed when it is old.
        let _ = blocking(move || fs::remove_file(upload)).await;
    }

    /// Puts what `source` holds on the shelf, unless a file with that digest is there.
    pub async fn put(
        &self,
        shelf: Shelf,
        digest: &Digest,
        source: &Source,
        progress: Progress,
    ) -> Result<(), HostError> {
        if self.link(shelf, digest).await.is_some() {
            return Ok(());
        }
        let delivery = Delivery {
            shelf,
            digest,
            source,
            progress,
        };
        let temporary = self.scratch.new_file().await.cannot(delivery.action())?;
        let result = self.put_by_way_of(temporary.path(), &delivery).await;
        temporary.remove().await;
        result
    }

    async fn put_by_way_of(&self, temporary: &Path, delivery: &Delivery<'_>) -> Result<(), HostError> {
        match delivery.source {
            Source::Path(path) if self.is_built_on_others(path).await? => {
                self.flatten(path, temporary, delivery).await?
            }
            Source::Path(path) => {
                self.copy(ContentSource::File(path.clone()), temporary, delivery)
                    .await?
            }
            Source::Url(url) => self.copy(ContentSource::Url(url.clone()), temporary, delivery).await?,
            Source::Upload => {
                let upload = self.scratch.upload(delivery.digest);
                self.copy(ContentSource::File(upload), temporary, delivery).await?;
            }
        }
        let shelves = self.shelves.clone();
        let temporary = temporary.to_owned();
        let shelf = delivery.shelf;
        let digest = delivery.digest.clone();
        let placed = blocking(move || shelves.place(&temporary, shelf, &digest)).await;
        placed.cannot(delivery.action())
    }

    async fn is_built_on_others(&self, path: &HostPath) -> Result<bool, HostError> {
        let below = self.calls.on_file("read", path, content::files_below).await?;
        Ok(!below.is_empty())
    }

    /// Makes one file of a chain. The digest is checked afterwards, in case the chain changed meanwhile.
    async fn flatten(&self, top: &HostPath, to: &Path, delivery: &Delivery<'_>) -> Result<(), HostError> {
        let convert = Tool::new("qemu-img").args(["convert", "-U", "-f", "qcow2", "-O", "qcow2"]);
        convert.arg(top.as_path()).arg(to).run(COPY_LIMIT).await?;
        let found = self.digest_of(top).await?;
        check_digest(&found, delivery.digest).cannot(delivery.action())
    }

    async fn copy(&self, origin: ContentSource, to: &Path, delivery: &Delivery<'_>) -> Result<(), HostError> {
        let to = to.to_owned();
        let shelf = delivery.shelf;
        let expected = delivery.digest.clone();
        let limit = self.largest_file;
        let work = move |transfer: Transfer| {
            let mut file = fs::File::options().write(true).open(to)?;
            let mut source = origin.open(&transfer)?;
            match shelf {
                Shelf::Images => content::copy_sparse(content::decompressed(&mut source)?, &mut file, limit)?,
                Shelf::Isos => content::copy_sparse(&mut source, &mut file, limit)?,
            }
            check_digest(&source.finish()?, &expected)
        };
        let copied = transfer::run(delivery.progress.clone(), work).await;
        copied.cannot(delivery.action())
    }
}

fn check_digest(found: &Digest, expected: &Digest) -> io::Result<()> {
    if found != expected {
        return Err(io::Error::other(format!(
            "its SHA-256 is {found}, and {expected} was expected"
        )));
    }
    Ok(())
}
