//! Hands an upload to the host, a message at a time.

use std::io;

use hostler_api::v1;
use hostler_core::limits;
use hostler_core::names::Digest;
use hostler_core::problem::Invalid;
use hostler_core::units::Size;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::reply::error;
use crate::host::{Host, Scratch};

pub async fn receive(
    host: &dyn Host,
    mut messages: Streaming<v1::UploadRequest>,
    largest_file: Size,
) -> Result<v1::UploadResponse, Status> {
    let Some(first) = messages.message().await? else {
        return Err(error(Invalid::new("the upload has no message")));
    };
    let expected = expected_digest(&first).map_err(error)?;
    limits::size("the upload (limits.file_size)", first.size_bytes, largest_file).map_err(error)?;
    host.clear_scratch(Scratch::OldUploads).await;

    let (sender, receiver) = mpsc::channel(1);
    let content = Chunks {
        receiver,
        current: Some(io::Cursor::default()),
    };
    let (forwarded, stored) = tokio::join!(
        forward(first, messages, sender),
        host.receive_upload(expected, Box::new(content)),
    );
    forwarded?;
    Ok(v1::UploadResponse {
        sha256: stored.map_err(error)?.to_string(),
    })
}

fn expected_digest(first: &v1::UploadRequest) -> Result<Option<Digest>, Invalid> {
    if first.sha256.is_empty() {
        return Ok(None);
    }
    let digest = first.sha256.parse().map_err(|invalid: Invalid| invalid.at("sha256"))?;
    Ok(Some(digest))
}

enum Piece {
    Data(Vec<u8>),
    /// All has arrived. Without this, the host keeps nothing.
    End,
}

async fn forward(
    first: v1::UploadRequest,
    mut rest: Streaming<v1::UploadRequest>,
    sender: mpsc::Sender<Piece>,
) -> Result<(), Status> {
    let too_long = || error(Invalid::new("the upload is longer than its size_bytes"));
    let has_digest = !first.sha256.is_empty();
    let mut bytes_left = first.size_bytes;
    let mut next = Some(first);
    while let Some(message) = next {
        bytes_left = bytes_left.checked_sub(message.data.len() as u64).ok_or_else(too_long)?;
        if sender.send(Piece::Data(message.data)).await.is_err() {
            // The host has given up, and its error says why.
            return Ok(());
        }
        next = rest.message().await?;
    }
    // With a digest, that is what shows whether the upload was cut short.
    if bytes_left > 0 && !has_digest {
        return Err(error(Invalid::new("the upload is shorter than its size_bytes")));
    }
    let _ = sender.send(Piece::End).await;
    Ok(())
}

/// The upload's bytes, for a thread that may block.
struct Chunks {
    receiver: mpsc::Receiver<Piece>,
    /// `None` after the end.
    current: Option<io::Cursor<Vec<u8>>>,
}

impl io::Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(current) = &mut self.current {
            let count = current.read(buffer)?;
            if count > 0 {
                return Ok(count);
            }
            self.current = match self.receiver.blocking_recv() {
                Some(Piece::Data(chunk)) => Some(io::Cursor::new(chunk)),
                Some(Piece::End) => None,
                None => return Err(io::Error::other("it was cut off")),
            };
        }
        Ok(0)
    }
}
