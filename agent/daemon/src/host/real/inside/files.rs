//! Reads and writes a file in a guest, through the guest agent. What that cannot do itself is left to a shell script.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::programs::{GuestPrograms, decoded, unreadable_answer};
use crate::host::inside::{GuestError, GuestFile, GuestReader, GuestWriter, NewGuestFile};

/// The most that one request carries. Others, such as the request to shut down, get their turn between two pieces.
const PIECE: usize = 256 << 10;
/// Exit codes of the scripts.
const MISSING: i32 = 64;
const NOT_A_FILE: i32 = 65;

pub struct GuestFiles {
    programs: GuestPrograms,
}

impl GuestFiles {
    pub fn new(programs: GuestPrograms) -> Self {
        Self { programs }
    }

    fn guest(&self, name: &str) -> Guest {
        Guest {
            programs: self.programs.clone(),
            name: name.to_owned(),
        }
    }

    pub async fn open(&self, name: &str, path: &str) -> Result<GuestFile, GuestError> {
        let guest = self.guest(name);
        let facts = guest.script(include_str!("inspect-file.sh"), &[path]).await?;
        let (mode, size) = facts.trim().split_once(' ').ok_or_else(unreadable_answer)?;
        Ok(GuestFile {
            mode: u32::from_str_radix(mode, 8).map_err(|_| unreadable_answer())?,
            size: size.parse().map_err(|_| unreadable_answer())?,
            content: Box::new(Handle::open(&guest, path, "rb").await?),
        })
    }

    pub async fn create(&self, name: &str, file: &NewGuestFile) -> Result<Box<dyn GuestWriter>, GuestError> {
        let guest = self.guest(name);
        let temporary_name = format!(".hostler-{}.part", uuid::Uuid::new_v4().simple());
        let arguments = [&*file.path, &*file.name, &temporary_name];
        let target = guest.script(include_str!("begin-file.sh"), &arguments).await?;
        let (folder, _) = target.rsplit_once('/').ok_or_else(unreadable_answer)?;
        let temporary = Temporary {
            guest: guest.clone(),
            path: format!("{folder}/{temporary_name}"),
            is_moved: false,
        };
        Ok(Box::new(Writer {
            handle: Handle::open(&guest, &temporary.path, "wb").await?,
            temporary,
            target,
            mode: file.mode,
            written: 0,
        }))
    }
}

#[derive(Clone)]
struct Guest {
    programs: GuestPrograms,
    name: String,
}

impl Guest {
    async fn send(&self, command: &'static str, arguments: Value) -> Result<Value, GuestError> {
        self.programs.send(&self.name, command, arguments).await
    }

    /// What the script prints, if it succeeds.
    async fn script(&self, script: &str, arguments: &[&str]) -> Result<String, GuestError> {
        let finished = self.programs.script(&self.name, script, arguments).await?;
        match finished.code {
            0 => String::from_utf8(finished.stdout.bytes).map_err(|_| unreadable_answer()),
            MISSING => Err(GuestError::Missing),
            NOT_A_FILE => Err(GuestError::NotAFile),
            _ => {
                let complaint = String::from_utf8_lossy(&finished.stderr.bytes);
                Err(GuestError::Failed(complaint.trim().to_owned()))
            }
        }
    }
}

/// A file that the guest agent holds open. Dropping it closes it.
struct Handle {
    guest: Guest,
    /// `None` once it is closed.
    number: Option<i64>,
}

impl Handle {
    async fn open(guest: &Guest, path: &str, mode: &str) -> Result<Self, GuestError> {
        let request = json!({ "path": path, "mode": mode });
        let number = guest.send("guest-file-open", request).await?;
        Ok(Self {
            guest: guest.clone(),
            number: Some(number.as_i64().ok_or_else(unreadable_answer)?),
        })
    }

    /// This is when the last bytes are written, so it can fail.
    async fn close(&mut self) -> Result<(), GuestError> {
        let request = json!({ "handle": self.number.take() });
        self.guest.send("guest-file-close", request).await.map(drop)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            let guest = self.guest.clone();
            tokio::spawn(async move { guest.send("guest-file-close", json!({ "handle": number })).await });
        }
    }
}

#[async_trait]
impl GuestReader for Handle {
    async fn read(&mut self) -> Result<Option<Vec<u8>>, GuestError> {
        let request = json!({ "handle": self.number, "count": PIECE });
        let reply = self.guest.send("guest-file-read", request).await?;
        let bytes = decoded(&reply["buf-b64"])?;
        match (bytes.is_empty(), reply["eof"] == true) {
            (false, _) => Ok(Some(bytes)),
            (true, true) => Ok(None),
            (true, false) => Err(unreadable_answer()),
        }
    }
}

/// Dropping it removes the file, unless that was moved into its place.
struct Temporary {
    guest: Guest,
    path: String,
    is_moved: bool,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.is_moved {
            let (guest, path) = (self.guest.clone(), self.path.clone());
            tokio::spawn(async move { guest.script(r#"exec rm -f "$1""#, &[&path]).await });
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
        for piece in bytes.chunks(PIECE) {
            let request = json!({ "handle": self.handle.number, "buf-b64": BASE64_STANDARD.encode(piece) });
            self.handle.guest.send("guest-file-write", request).await?;
            self.written += piece.len() as u64;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<String, GuestError> {
        self.handle.close().await?;
        let (mode, size) = (format!("{:o}", self.mode), self.written.to_string());
        let arguments = [&*self.temporary.path, &self.target, &mode, &size];
        let script = include_str!("finish-file.sh");
        self.temporary.guest.script(script, &arguments).await?;
        self.temporary.is_moved = true;
        Ok(self.target)
    }
}
