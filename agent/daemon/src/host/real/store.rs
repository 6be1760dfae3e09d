//! The files of the image store and the ISO catalogue, each named by the SHA-256 of what was supplied.
//!
//! A file gets its name only once its digest has been checked, so an interrupted transfer leaves nothing usable.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::FileId;
use hostler_core::plan::Source;
use hostler_core::record::Shelf;
use hostler_core::spec::{Format, Url};
use hostler_core::units::Size;
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use super::files::{COPY, publish, remove_if_present};
use super::header::{self, Qcow2};
use super::stamp::Stamp;
use super::{Doing, Host, HostError, probe, tool};
use crate::sync::lock;

const UPLOAD_LIFETIME: Duration = Duration::from_secs(3600);
/// A source that gives nothing for this long has failed.
const STALL: Duration = Duration::from_secs(120);

/// Where a copy reports its bytes done and their total.
pub type Transfer = tokio::sync::watch::Sender<(u64, u64)>;

/// The digests of files that have not changed since they were read.
#[derive(Clone, Default)]
pub struct Digests(Arc<Mutex<HashMap<FileId, (Stamp, Digest)>>>);

pub struct Stored {
    pub size: Size,
    pub created: SystemTime,
}

/// Hashes and counts what passes through, and ends when told to.
struct Metered<R> {
    inner: R,
    hash: Sha256,
    done: u64,
    total: u64,
    transfer: Transfer,
    abandoned: CancellationToken,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.abandoned.is_cancelled() {
            return Err(io::Error::other("the transfer was abandoned"));
        }
        let count = self.inner.read(buffer)?;
        self.hash.update(&buffer[..count]);
        self.done += count as u64;
        self.transfer.send_replace((self.done, self.total));
        Ok(count)
    }
}

impl<R: Read> Metered<R> {
    fn new(inner: R, total: u64, transfer: Transfer, abandoned: CancellationToken) -> Self {
        Self {
            inner,
            hash: Sha256::new(),
            done: 0,
            total,
            transfer,
            abandoned,
        }
    }

    /// Reads what is left, and gives the digest of all of it.
    fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut self), &mut io::sink())?;
        Ok(Digest::from_bytes(&self.hash.finalize().into()))
    }
}

/// Runs a long blocking transfer. It ends when this future is dropped, or when it makes no progress.
async fn watched<T: Send + 'static>(
    transfer: &Transfer,
    work: impl FnOnce(CancellationToken) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let abandoned = CancellationToken::new();
    let _guard = abandoned.clone().drop_guard();
    let mut task = tokio::task::spawn_blocking(move || work(abandoned));
    let (mut progress, mut since) = (*transfer.borrow(), Instant::now());
    loop {
        if let Ok(result) = tokio::time::timeout(STALL / 10, &mut task).await {
            return result?;
        }
        let now = *transfer.borrow();
        // Once all is read, flushing it may take long.
        if now != progress || (now.0 > 0 && now.0 == now.1) {
            (progress, since) = (now, Instant::now());
        } else if since.elapsed() > STALL {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "the source has stopped sending",
            ));
        }
    }
}

/// Copies with a hole for each run of zeros.
fn copy_sparse(mut from: impl Read, to: &mut fs::File, limit: Size) -> io::Result<()> {
    const BLOCK: usize = 64 << 10;
    static ZEROS: [u8; BLOCK] = [0; BLOCK];
    let (mut block, mut length) = (Vec::with_capacity(BLOCK), 0);
    while from.by_ref().take(BLOCK as u64).read_to_end(&mut block)? > 0 {
        length += block.len() as u64;
        if length > limit.0 {
            return Err(io::Error::other(format!(
                "it is over the limit of {limit} (limits.file_size)"
            )));
        }
        if block == ZEROS[..block.len()] {
            to.seek(SeekFrom::Start(length)).map(drop)
        } else {
            to.write_all(&block)
        }?;
        block.clear();
    }
    to.set_len(length)
}

fn decompressed<'a>(mut from: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let start = header::first_bytes(&mut from)?;
    let kind = header::sniff(&start);
    let whole = io::Cursor::new(start).chain(from);
    Ok(match kind {
        "gzip" => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        "xz" => Box::new(liblzma::read::XzDecoder::new_multi_decoder(whole)),
        "bzip2" => Box::new(bzip2::read::MultiBzDecoder::new(whole)),
        "zstd" => Box::new(zstd::Decoder::new(whole)?),
        _ => Box::new(whole),
    })
}

fn download(url: &Url) -> io::Result<(Box<dyn Read>, u64)> {
    let tls = ureq::tls::TlsConfig::builder()
        .root_certs(ureq::tls::RootCerts::PlatformVerifier)
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(None);
    // An error may quote the URL, with its credentials.
    let hide = |error: ureq::Error| io::Error::other(error.to_string().replace(&url.to_string(), &url.public()));
    let body = ureq::Agent::from(config.build())
        .get(url.to_string())
        .call()
        .map_err(hide)?
        .into_body();
    let length = body.content_length().unwrap_or(0);
    Ok((Box::new(body.into_reader()), length))
}

fn open_with_length(path: &Path) -> io::Result<(Box<dyn Read>, u64)> {
    Ok((Box::new(probe::open_disk(path)?), probe::size_of(path, Format::Raw)?))
}

/// The format of an image that is about to be stored. This is the one time that it is detected.
fn detect(path: &Path) -> io::Result<Format> {
    let start = header::first_bytes(fs::File::open(path)?)?;
    match header::sniff(&start) {
        _ if start.is_empty() => Err(io::Error::other("it is empty")),
        "raw" => Ok(Format::Raw),
        "qcow2" => match Qcow2::parse(&start)? {
            Qcow2 {
                backing_file: None,
                data_file: None,
                ..
            } => Ok(Format::Qcow2),
            _ => Err(io::Error::other(
                "it depends on another file; flatten it with `qemu-img convert`",
            )),
        },
        other => Err(io::Error::other(format!(
            "it is {other}, not a raw or qcow2 disk; unpack it, or use `qemu-img convert`"
        ))),
    }
}

/// The files that `path` is built on, if it is a qcow2 file.
fn chain_of(path: &Path) -> io::Result<Vec<HostPath>> {
    let mut chain = Vec::new();
    if header::sniff(&header::first_bytes(probe::open_disk(path)?)?) == "qcow2" {
        probe::follow_chain(path, &mut chain)?;
    }
    Ok(chain.into_iter().map(|link| link.path).collect())
}

impl Digests {
    fn of_file(&self, path: &Path, transfer: &Transfer, abandoned: &CancellationToken) -> io::Result<Digest> {
        let (began, stamp) = (SystemTime::now(), Stamp::of(&fs::metadata(path)?));
        if let Some((_, digest)) = lock(&self.0).get(&stamp.id).filter(|(known, _)| *known == stamp) {
            return Ok(digest.clone());
        }
        let (file, length) = open_with_length(path)?;
        let digest = Metered::new(file, length, transfer.clone(), abandoned.clone()).finish()?;
        if stamp.is_settled(began) {
            lock(&self.0).insert(stamp.id, (stamp, digest.clone()));
        }
        Ok(digest)
    }
}

impl Host {
    pub(super) fn scratch(&self) -> HostPath {
        self.site.state_dir.join("tmp")
    }

    fn upload_file(&self, digest: &Digest) -> HostPath {
        self.scratch().join(&format!("upload-{digest}"))
    }

    pub fn has_upload(&self, digest: &Digest) -> bool {
        self.upload_file(digest).as_path().exists()
    }

    pub fn discard_upload(&self, digest: &Digest) {
        let _ = fs::remove_file(self.upload_file(digest));
    }

    /// Keeps what `chunks` yields as an upload, if it has that digest.
    pub async fn receive(&self, digest: Digest, chunks: impl Read + Send + 'static) -> Result<(), HostError> {
        let (scratch, path, limit, transfer) = (
            self.scratch(),
            self.upload_file(&digest),
            self.largest_file,
            Transfer::default(),
        );
        let meter = transfer.clone();
        let work = move |abandoned| {
            let (mut file, mut source) = (
                NamedTempFile::new_in(&scratch)?,
                Metered::new(chunks, 0, meter, abandoned),
            );
            copy_sparse(&mut source, file.as_file_mut(), limit)?;
            check_digest(&source.finish()?, &digest)?;
            Ok(file.persist(path).map(drop)?)
        };
        watched(&transfer, work).await.doing("take the upload")
    }

    /// Removes what transfers have left. At start-up that is everything but uploads, which an operation may still want.
    pub fn clear_scratch(&self, starting: bool) {
        for entry in fs::read_dir(self.scratch()).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|it| it.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            let is_upload = entry.file_name().to_string_lossy().starts_with("upload-");
            if if is_upload {
                age.is_some_and(|age| age > UPLOAD_LIFETIME)
            } else {
                starting
            } {
                let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
    }

    /// The digest of an image at `path`. For one that is built on others, it covers them all.
    pub async fn digest_of(&self, path: &HostPath) -> Result<Digest, HostError> {
        let (top, digests, transfer) = (path.clone(), self.digests.clone(), Transfer::default());
        let meter = transfer.clone();
        let work = move |abandoned| {
            let own = digests.of_file(top.as_path(), &meter, &abandoned)?;
            let below = chain_of(top.as_path())?
                .into_iter()
                .map(|path| digests.of_file(path.as_path(), &meter, &abandoned));
            below
                .into_iter()
                .try_fold(own, |all, next| Ok(Digest::of(format!("{all}{}", next?))))
        };
        watched(&transfer, work).await.doing(format_args!("read {path}"))
    }

    pub(super) fn stored_image(&self, digest: &Digest) -> Option<(HostPath, Format)> {
        Format::ALL
            .iter()
            .map(|format| (self.site.image_file(digest, *format), *format))
            .find(|(path, _)| path.as_path().exists())
    }

    /// The file that holds a stored image or ISO.
    pub fn stored_file(&self, shelf: Shelf, digest: &Digest) -> Option<HostPath> {
        match shelf {
            Shelf::Isos => Some(self.site.iso_file(digest)).filter(|path| path.as_path().exists()),
            Shelf::Images => self.stored_image(digest).map(|(path, _)| path),
        }
    }

    /// The digest of each ISO file, listed or not.
    pub fn stored_isos(&self) -> Vec<Digest> {
        let entries = fs::read_dir(self.site.shelf(Shelf::Isos))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok())
            .collect()
    }

    /// All that is on the two shelves. Blocks, briefly.
    pub fn stored(&self) -> BTreeMap<(Shelf, Digest), Stored> {
        let describe = |shelf: Shelf, entry: fs::DirEntry| {
            let path = entry.path();
            let format = path.extension()?.to_str()?.parse().unwrap_or(Format::Raw);
            let stored = Stored {
                size: Size(probe::size_of(&path, format).ok()?),
                created: entry.metadata().ok()?.modified().ok()?,
            };
            Some(((shelf, path.file_stem()?.to_str()?.parse().ok()?), stored))
        };
        let entries = |shelf: Shelf| {
            fs::read_dir(self.site.shelf(shelf))
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(move |it| describe(shelf, it))
        };
        Shelf::ALL.iter().copied().flat_map(entries).collect()
    }

    pub(super) async fn store(
        &self,
        shelf: Shelf,
        digest: &Digest,
        source: &Source,
        transfer: Transfer,
    ) -> Result<(), HostError> {
        if self.stored_file(shelf, digest).is_some() {
            return Ok(());
        }
        let (origin, url) = match source {
            Source::Path(path) => (path.clone(), None),
            Source::Upload => (self.upload_file(digest), None),
            Source::Url(url) => (self.scratch(), Some(url.clone())),
        };
        let what = match source {
            Source::Path(path) => format!("store {path}"),
            Source::Upload => "store the upload".to_owned(),
            Source::Url(url) => format!("download {}", url.public()),
        };
        let mut file = NamedTempFile::new_in(self.scratch()).doing(&what)?;
        if matches!(source, Source::Path(_)) && !self.on_disk("read", &origin, chain_of).await?.is_empty() {
            tool::run(
                "qemu-img",
                &[
                    &"convert",
                    &"-U",
                    &"-f",
                    &"qcow2",
                    &"-O",
                    &"qcow2",
                    &origin.as_path(),
                    &file.path(),
                ],
                COPY,
            )
            .await?;
            check_digest(&self.digest_of(&origin).await?, digest).doing(&what)?;
        } else {
            let (expected, limit, meter) = (digest.clone(), self.largest_file, transfer.clone());
            let work = move |abandoned| {
                let (reader, length) = url
                    .as_ref()
                    .map_or_else(|| open_with_length(origin.as_path()), download)?;
                let mut source = Metered::new(reader, length, meter, abandoned);
                let content = if shelf == Shelf::Images {
                    decompressed(&mut source)?
                } else {
                    Box::new(&mut source)
                };
                copy_sparse(content, file.as_file_mut(), limit)?;
                check_digest(&source.finish()?, &expected).map(|()| file)
            };
            file = watched(&transfer, work).await.doing(&what)?;
        }
        let path = match shelf {
            Shelf::Isos => self.site.iso_file(digest),
            Shelf::Images => self.site.image_file(digest, detect(file.path()).doing(&what)?),
        };
        // Another operation may have stored the same bytes meanwhile, and libvirt may have handed that file to QEMU.
        let place = move || {
            if path.as_path().exists() {
                Ok(())
            } else {
                publish(file.path(), path.as_path())
            }
        };
        tokio::task::spawn_blocking(place)
            .await
            .map_err(io::Error::from)
            .and_then(|placed| placed)
            .doing(&what)
    }

    /// Removes a stored file. The caller has seen that nothing needs it.
    pub async fn unstore(&self, file: &HostPath) -> Result<(), HostError> {
        self.on_disk("remove", file, remove_if_present).await
    }
}

fn check_digest(found: &Digest, expected: &Digest) -> io::Result<()> {
    if found == expected {
        Ok(())
    } else {
        Err(io::Error::other(format!(
            "its SHA-256 is {found}, and {expected} was expected"
        )))
    }
}
