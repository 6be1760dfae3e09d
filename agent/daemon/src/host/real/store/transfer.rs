//! Long reads on a blocking thread, which report their progress and end when nobody waits for them any more.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use hostler_core::names::Digest;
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
            source,
            hash: Sha256::new(),
            done: 0,
            total,
            transfer: self.clone(),
        }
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
    source: Box<dyn Read>,
    hash: Sha256,
    done: u64,
    total: u64,
    transfer: Transfer,
}

impl MeteredReader {
    /// Reads what is left, and gives the digest of all of it.
    pub fn finish(mut self) -> io::Result<Digest> {
        let mut rest = io::BufReader::with_capacity(BUFFER_BYTES, &mut self);
        io::copy(&mut rest, &mut io::sink())?;
        Ok(Digest::from_bytes(&self.hash.finalize().into()))
    }
}

impl Read for MeteredReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.transfer.abandoned.is_cancelled() {
            return Err(io::Error::other("the transfer was abandoned"));
        }
        let count = self.source.read(buffer)?;
        self.hash.update(&buffer[..count]);
        self.done += count as u64;
        self.transfer.progress.send_replace((self.done, self.total));
        Ok(count)
    }
}
