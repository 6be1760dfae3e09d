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
    let first = messages.message().await?.unwrap_or_default();
    let digest: Digest = first
        .sha256
        .parse()
        .map_err(|invalid: Invalid| error(invalid.at("sha256")))?;
    limits::size("the upload (limits.file_size)", first.size_bytes, largest_file).map_err(error)?;
    host.clear_scratch(Scratch::OldUploads).await;

    let (sender, receiver) = mpsc::channel(1);
    let content = Chunks {
        receiver,
        current: io::Cursor::default(),
    };
    // What was cut short has another digest, and is discarded.
    let (forwarded, stored) = tokio::join!(
        forward(first, messages, sender),
        host.receive_upload(digest.clone(), Box::new(content)),
    );
    forwarded?;
    stored.map_err(error)?;
    Ok(v1::UploadResponse {
        sha256: digest.to_string(),
    })
}

async fn forward(
    first: v1::UploadRequest,
    mut rest: Streaming<v1::UploadRequest>,
    sender: mpsc::Sender<Vec<u8>>,
) -> Result<(), Status> {
    let too_long = || error(Invalid::new("the upload is longer than its size_bytes"));
    let mut bytes_left = first.size_bytes;
    let mut next = Some(first);
    while let Some(message) = next {
        bytes_left = bytes_left.checked_sub(message.data.len() as u64).ok_or_else(too_long)?;
        if sender.send(message.data).await.is_err() {
            // The host has given up, and its error says why.
            break;
        }
        next = rest.message().await?;
    }
    Ok(())
}

/// The upload's bytes, for a thread that may block.
struct Chunks {
    receiver: mpsc::Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl io::Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.current.read(buffer)?;
            if count > 0 {
                return Ok(count);
            }
            match self.receiver.blocking_recv() {
                Some(chunk) => self.current = io::Cursor::new(chunk),
                None => return Ok(0),
            }
        }
    }
}
