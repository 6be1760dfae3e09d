//! Receives the files of a backup. Each is hashed as it arrives, and counts only if the agent has found the same digest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use hostler_api::v1;
use hostler_core::backup::Manifest;
use hostler_core::names::{Digest, PlainName};
use sha2::{Digest as _, Sha256};
use tokio::sync::mpsc;

use super::folder::cannot;
use super::staging::Staging;
use crate::args::Globals;
use crate::connect;
use crate::failure::{Exit, Failure};
use crate::output::meter::Meter;

/// How many messages wait while one is being written.
const BACKLOG: usize = 8;
const BLOCK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Received {
    /// By key. Each of these files is whole and flushed, and lies where [`Staging::file`] says.
    pub digests: BTreeMap<PlainName, Digest>,
    /// What has come over the connection.
    pub bytes: u64,
}

/// Receives the files of the manifest that have no digest.
pub async fn files(manifest: &Manifest, staging: &Staging, globals: &Globals) -> Result<Received, Failure> {
    let mut received = Received::default();
    // What an earlier attempt left may be wrong after a cut of the power. Such a file is emptied, and sent once more.
    for _ in 0..2 {
        let lacking = manifest
            .files()
            .filter(|file| file.sha256.is_none() && !received.digests.contains_key(&file.key));
        let wanted: Vec<_> = lacking
            .map(|file| (file.key.clone(), staging.file(&file.key), file.bytes))
            .collect();
        if wanted.is_empty() {
            return Ok(received);
        }
        let mut arrivals = BTreeMap::new();
        for (key, path, length) in wanted {
            arrivals.insert(key, Arrival::new(path, length));
        }
        let round = stream(manifest, arrivals, globals).await?;
        received.digests.extend(round.digests);
        received.bytes += round.bytes;
    }

    let mut keys = manifest
        .files()
        .filter(|file| file.sha256.is_none())
        .map(|file| &file.key);
    match keys.find(|key| !received.digests.contains_key(*key)) {
        Some(key) => Err(Failure::new(
            Exit::Failed,
            format!("the file `{key}` did not arrive as the agent read it"),
        )),
        None => Ok(received),
    }
}

async fn stream(
    manifest: &Manifest,
    arrivals: BTreeMap<PlainName, Arrival>,
    globals: &Globals,
) -> Result<Received, Failure> {
    let request = v1::ReadBackupRequest {
        name: manifest.workspace.to_string(),
        id: manifest.id.to_string(),
        offsets: arrivals
            .iter()
            .map(|(key, arrival)| (key.to_string(), arrival.present))
            .collect(),
    };
    let mut client = connect::connect(globals).await?;
    let mut messages = client.read_backup(request).await?.into_inner();

    // The connection must be served while the disk is slow.
    let (sender, receiver) = mpsc::channel(BACKLOG);
    let writer = tokio::task::spawn_blocking(move || write_all(arrivals, receiver));
    let forward = async move {
        while let Some(message) = messages.message().await? {
            if sender.send(message).await.is_err() {
                break;
            }
        }
        Ok::<(), Failure>(())
    };
    let forwarded = forward.await;
    let received = writer.await.expect("the writer does not panic")?;
    forwarded.map(|()| received)
}

/// Blocks.
fn write_all(
    mut arrivals: BTreeMap<PlainName, Arrival>,
    mut messages: mpsc::Receiver<v1::ReadBackupResponse>,
) -> Result<Received, Failure> {
    let total = arrivals.values().map(|arrival| arrival.length).sum();
    let (mut meter, mut done) = (Meter::default(), 0);
    let mut received = Received::default();

    while let Some(message) = messages.blocking_recv() {
        let unasked = || Failure::new(Exit::Failed, "the agent has sent a file that was not asked for");
        let key: PlainName = message.key.parse().map_err(|_| unasked())?;
        let arrival = arrivals.get_mut(&key).ok_or_else(unasked)?;
        let (path, before) = (arrival.path.clone(), arrival.position);

        arrival
            .write(message.offset, &message.data)
            .map_err(cannot("write", &path))?;
        received.bytes += message.data.len() as u64;
        done += arrival.position - before;
        meter.show("receiving the backup", done, total);

        if !message.sha256.is_empty() {
            let digest = arrival.finish(&message.sha256).map_err(cannot("write", &path))?;
            arrivals.remove(&key);
            received.digests.extend(digest.map(|digest| (key, digest)));
        }
    }
    Ok(received)
}

/// One file on its way in.
struct Arrival {
    path: PathBuf,
    length: u64,
    /// The bytes that an earlier attempt has left.
    present: u64,
    /// It is opened when its first message comes, since a backup may have more files than a process may have open.
    file: Option<File>,
    /// The bytes that have been hashed.
    position: u64,
    hasher: Sha256,
}

impl Arrival {
    fn new(path: PathBuf, length: u64) -> Self {
        let present = path.metadata().map_or(0, |metadata| metadata.len().min(length));
        Self {
            path,
            length,
            present,
            file: None,
            position: 0,
            hasher: Sha256::new(),
        }
    }

    /// Opens the file, and hashes what is there.
    fn open(&mut self) -> io::Result<File> {
        let mut options = File::options();
        let file = options
            .read(true)
            .write(true)
            .create(true)
            .mode(0o600)
            .open(&self.path)?;
        file.set_len(self.present)?;
        self.hash((&file).take(self.present))?;
        Ok(file)
    }

    fn hash(&mut self, mut source: impl Read) -> io::Result<()> {
        let mut block = vec![0; BLOCK_BYTES];
        loop {
            match source.read(&mut block)? {
                0 => return Ok(()),
                count => {
                    self.hasher.update(&block[..count]);
                    self.position += count as u64;
                }
            }
        }
    }

    /// The bytes that the agent has passed over are zeros, and take no room.
    fn write(&mut self, offset: u64, data: &[u8]) -> io::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => self.open()?,
        };
        if offset < self.position || offset.saturating_add(data.len() as u64) > self.length {
            return Err(io::Error::other("the agent has sent its bytes out of order"));
        }
        if offset > self.position {
            self.hash(io::repeat(0).take(offset - self.position))?;
        }
        file.write_all_at(data, offset)?;
        self.hasher.update(data);
        self.position += data.len() as u64;
        self.file = Some(file);
        Ok(())
    }

    /// Gives the digest if it is the agent's. Otherwise it empties the file.
    fn finish(&mut self, agents_digest: &str) -> io::Result<Option<Digest>> {
        let digest = Digest::from_bytes(&self.hasher.finalize_reset().into());
        let is_right = *digest == *agents_digest && self.position == self.length;
        if let Some(file) = self.file.take() {
            file.set_len(if is_right { self.length } else { 0 })?;
            file.sync_all()?;
        }
        Ok(is_right.then_some(digest))
    }
}
