//! Reads and writes a file in a guest, through the guest agent.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::channel::{Channel, decoded, unreadable_answer};
use crate::host::inside::{GuestError, GuestFile, GuestReader, GuestWriter, NewGuestFile};

/// The most that one request and one answer carry. Other requests, such as that to shut down, get their turn in between.
const PIECE_TO_WRITE: usize = 96 << 10;
const PIECE_TO_READ: usize = 256 << 10;

pub async fn open(channel: Channel, path: &str) -> Result<GuestFile, GuestError> {
    let facts = channel.script(include_str!("inspect-file.sh"), &[path]).await?;
    let (mode, size) = facts.trim().split_once(' ').ok_or_else(unreadable_answer)?;
    Ok(GuestFile {
        mode: u32::from_str_radix(mode, 8).map_err(|_| unreadable_answer())?,
        size: size.parse().map_err(|_| unreadable_answer())?,
        content: Box::new(Handle::open(&channel, path, "rb").await?),
    })
}

pub async fn create(channel: Channel, file: &NewGuestFile) -> Result<Box<dyn GuestWriter>, GuestError> {
    let script = include_str!("find-target.sh");
    let target = channel.script(script, &[&file.path, &file.name]).await?;
    let (folder, _) = target.rsplit_once('/').ok_or_else(unreadable_answer)?;
    let temporary = Temporary::create(&channel, folder).await?;
    Ok(Box::new(Writer {
        handle: Handle::open(&channel, &temporary.path, "wb").await?,
        temporary,
        target,
        mode: file.mode,
        written: 0,
    }))
}

pub(super) async fn temporary_with(channel: &Channel, folder: &str, bytes: &[u8]) -> Result<Temporary, GuestError> {
    let temporary = Temporary::create(channel, folder).await?;
    let mut handle = Handle::open(channel, &temporary.path, "wb").await?;
    handle.write(bytes).await?;
    handle.close().await?;
    Ok(temporary)
}

/// A file that the guest agent holds open. Dropping it closes it.
struct Handle {
    channel: Channel,
    /// `None` once it is closed.
    number: Option<i64>,
}

impl Handle {
    async fn open(channel: &Channel, path: &str, mode: &str) -> Result<Self, GuestError> {
        let request = json!({ "path": path, "mode": mode });
        let number = channel.send("guest-file-open", request).await?;
        Ok(Self {
            channel: channel.clone(),
            number: Some(number.as_i64().ok_or_else(unreadable_answer)?),
        })
    }

    async fn write(&self, bytes: &[u8]) -> Result<(), GuestError> {
        for piece in bytes.chunks(PIECE_TO_WRITE) {
            let request = json!({ "handle": self.number, "buf-b64": BASE64_STANDARD.encode(piece) });
            self.channel.send("guest-file-write", request).await?;
        }
        Ok(())
    }

    /// This is when the last bytes are written, so it can fail.
    async fn close(&mut self) -> Result<(), GuestError> {
        let request = json!({ "handle": self.number.take() });
        self.channel.send("guest-file-close", request).await.map(drop)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            let channel = self.channel.clone();
            tokio::spawn(async move { channel.send("guest-file-close", json!({ "handle": number })).await });
        }
    }
}

#[async_trait]
impl GuestReader for Handle {
    async fn read(&mut self) -> Result<Option<Vec<u8>>, GuestError> {
        let request = json!({ "handle": self.number, "count": PIECE_TO_READ });
        let reply = self.channel.send("guest-file-read", request).await?;
        let bytes = decoded(&reply["buf-b64"])?;
        if !bytes.is_empty() {
            return Ok(Some(bytes));
        }
        if reply["eof"] != true {
            return Err(unreadable_answer());
        }
        Ok(None)
    }
}

/// A file that only root can read. Dropping it removes the file, unless that was moved into its place.
pub(super) struct Temporary {
    channel: Channel,
    path: String,
    is_moved: bool,
}

impl Temporary {
    async fn create(channel: &Channel, folder: &str) -> Result<Self, GuestError> {
        // This comes first, so that the file is removed even if the caller gives up while it is made.
        let temporary = Self {
            channel: channel.clone(),
            path: format!("{folder}/.hostler-{}.part", uuid::Uuid::new_v4().simple()),
            is_moved: false,
        };
        let script = r#"umask 077; set -C; true >"$1""#;
        channel.script(script, &[&temporary.path]).await?;
        Ok(temporary)
    }

    pub fn path(&self) -> &str {
        &self.path
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.is_moved {
            let (channel, path) = (self.channel.clone(), self.path.clone());
            tokio::spawn(async move { channel.script(r#"exec rm -f "$1""#, &[&path]).await });
        }
    }
}

struct Writer {
    handle: Handle,
    temporary: Temporary,
    target: String,
    mode: u32,
    written: u64,
}

#[async_trait]
impl GuestWriter for Writer {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), GuestError> {
        self.written += bytes.len() as u64;
        self.handle.write(bytes).await
    }

    async fn finish(mut self: Box<Self>) -> Result<String, GuestError> {
        self.handle.close().await?;
        let (mode, size) = (format!("{:o}", self.mode), self.written.to_string());
        let arguments = [&*self.temporary.path, &self.target, &mode, &size];
        let script = include_str!("finish-file.sh");
        self.temporary.channel.script(script, &arguments).await?;
        self.temporary.is_moved = true;
        Ok(self.target)
    }
}
