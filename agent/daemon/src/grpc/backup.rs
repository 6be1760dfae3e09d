//! Streams the files of a backup. Each is read once, and hashed on the way.

use std::collections::BTreeMap;
use std::io;

use futures_util::StreamExt;
use hostler_api::v1;
use hostler_core::names::{Digest, PlainName};
use hostler_core::problem::{Problem, Reason};
use sha2::{Digest as _, Sha256};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::reply::{Stream, error};
use crate::errors::with_causes;
use crate::operations::backups::{BackupContents, HeldFile};

const CHUNK_BYTES: usize = 256 << 10;
/// How many messages wait for a slow reader.
const BACKLOG: usize = 8;

type Sender = mpsc::Sender<Result<v1::ReadBackupResponse, Status>>;

/// `offsets` has the key of each file that is wanted, with the number of its bytes that the caller has.
pub fn read(
    mut contents: BackupContents,
    offsets: &BTreeMap<String, u64>,
) -> Result<Stream<v1::ReadBackupResponse>, Problem> {
    let mut wanted = Vec::new();
    for (key, offset) in offsets {
        let Some((key, held)) = contents.files.remove_entry(key.as_str()) else {
            return Err(Problem::wrong_state(
                "a file of the backup has changed since its manifest was read",
            ));
        };
        wanted.push((key, held, *offset));
    }
    let (sender, receiver) = mpsc::channel(BACKLOG);
    tokio::task::spawn_blocking(move || {
        let sent = wanted
            .iter()
            .try_for_each(|(key, held, offset)| send_file(key, held, *offset, &sender));
        if let Err(cause) = sent {
            let message = format!("cannot read a file of the backup: {}", with_causes(&cause));
            let _ = sender.blocking_send(Err(error(Problem::new(Reason::StepFailed, message))));
        }
    });
    Ok(ReceiverStream::new(receiver).boxed())
}

/// The digest covers the bytes before `from` too, so that the caller can tell that its own are right. Blocks.
fn send_file(key: &PlainName, held: &HeldFile, from: u64, sender: &Sender) -> io::Result<()> {
    static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];
    let gone = || io::Error::other("the caller has gone");
    let send = |offset, data, sha256| {
        let key = key.to_string();
        let message = v1::ReadBackupResponse {
            key,
            offset,
            data,
            sha256,
        };
        sender.blocking_send(Ok(message)).map_err(|_| gone())
    };

    let length = held.file.length();
    let mut hasher = Sha256::new();
    let mut offset = 0;
    while offset < length {
        let end = if offset < from { from.min(length) } else { length };
        let mut data = vec![0; (end - offset).min(CHUNK_BYTES as u64) as usize];
        held.file.read_exact_at(&mut data, offset)?;
        hasher.update(&data);
        let start = offset;
        offset += data.len() as u64;
        if start >= from && data != ZEROS[..data.len()] {
            send(start, data, String::new())?;
        } else if sender.is_closed() {
            return Err(gone());
        }
    }
    if held.file.version()? != held.version {
        return Err(io::Error::other("it has changed while it was read"));
    }
    send(
        length,
        Vec::new(),
        Digest::from_bytes(&hasher.finalize().into()).to_string(),
    )
}
