//! Long reads on a blocking thread, which report their progress and end when nobody waits for them any more.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use hostler_core::names::{Digest, Sha512};
use sha2::{Digest as _, Sha256};
use tokio_util::sync::CancellationToken;

use crate::host::contract::Progress;

/// A source that gives nothing for this long has failed.
const STALL_LIMIT: Duration = Duration::from_secs(120);
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(12);
const BUFFER_BYTES: usize = 1 << 20;

/// What ties the work on the blocking thread to the future that waits for it.
#[derive(Clone)]
pub struct Transfer {
    progress: Progress,
    abandoned: CancellationToken,
}

impl Transfer {
    /// `total` is the source's length, or 0 if that is not known.
    pub fn meter(&self, source: Box<dyn Read>, total: u64) -> MeteredReader {
        MeteredReader {
            source: HashingReader::new(source),
            sha512: None,
            done: 0,
            total,
            transfer: self.clone(),
        }
    }

    /// Says how far the work has come. It fails once nobody waits for the work any more.
    pub fn report(&self, done: u64, total: u64) -> io::Result<()> {
        if self.abandoned.is_cancelled() {
            return Err(io::Error::other("the transfer was abandoned"));
        }
        self.progress.send_replace((done, total));
        Ok(())
    }

    /// Calls `interrupt` from another thread once nobody waits for the work any more, which is also when it has ended.
    pub fn when_abandoned(&self, interrupt: impl FnOnce() + Send + 'static) {
        let abandoned = self.abandoned.clone();
        tokio::spawn(async move {
            abandoned.cancelled().await;
            interrupt();
        });
    }
}

/// Runs `work` on a blocking thread. Its reads fail once this future is dropped, which a lack of progress leads to too.
pub async fn run<T: Send + 'static>(
    progress: Progress,
    work: impl FnOnce(Transfer) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let abandoned = CancellationToken::new();
    let _abandon_on_drop = abandoned.clone().drop_guard();
    let transfer = Transfer {
        progress: progress.clone(),
        abandoned,
    };
    let mut task = tokio::task::spawn_blocking(move || work(transfer));
    let mut last_seen = *progress.borrow();
    let mut last_advance = Instant::now();
    loop {
        if let Ok(joined) = tokio::time::timeout(STALL_CHECK_INTERVAL, &mut task).await {
            return joined?;
        }
        let (done, total) = *progress.borrow();
        // Once all is read, flushing it may take long.
        let is_all_read = done > 0 && done == total;
        if (done, total) != last_seen || is_all_read {
            last_seen = (done, total);
            last_advance = Instant::now();
        } else if last_advance.elapsed() > STALL_LIMIT {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "the source has stopped sending",
            ));
        }
    }
}

/// Hashes and counts what passes through.
pub struct MeteredReader {
    source: HashingReader<Box<dyn Read>>,
    /// With the digest that it must come to.
    sha512: Option<(sha2::Sha512, Sha512)>,
    done: u64,
    total: u64,
    transfer: Transfer,
}

impl MeteredReader {
    /// Has [`Self::finish`] fail unless all that is read has this SHA-512.
    pub fn expecting(self, sha512: &Sha512) -> Self {
        Self {
            sha512: Some((sha2::Sha512::new(), sha512.clone())),
            ..self
        }
    }

    /// Reads what is left, and gives the digest of all of it.
    pub fn finish(mut self) -> io::Result<Digest> {
        let mut rest = io::BufReader::with_capacity(BUFFER_BYTES, &mut self);
        io::copy(&mut rest, &mut io::sink())?;
        if let Some((hash, expected)) = self.sha512 {
            let found = Sha512::from_bytes(&hash.finalize().into());
            if found != expected {
                return Err(io::Error::other(format!(
                    "its SHA-512 is {found}, and {expected} was expected"
                )));
            }
        }
        Ok(self.source.digest())
    }
}

impl Read for MeteredReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if let Some((hash, _)) = &mut self.sha512 {
            hash.update(&buffer[..count]);
        }
        self.done += count as u64;
        self.transfer.report(self.done, self.total)?;
        Ok(count)
    }
}

pub struct HashingReader<R> {
    source: R,
    hash: Sha256,
}

impl<R> HashingReader<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            hash: Sha256::new(),
        }
    }

    /// Of what has been read.
    pub fn digest(self) -> Digest {
        Digest::from_bytes(&self.hash.finalize().into())
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}
