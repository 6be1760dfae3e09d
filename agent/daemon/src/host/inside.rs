//! What the host gives a caller that enters a guest: connections, finished programs and open files.

use async_trait::async_trait;
use hostler_core::names::Line;
use tokio::io::{AsyncRead, AsyncWrite};

use super::error::HostError;

/// A TCP connection to a guest.
pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("it has no NIC through which the host can connect")]
    NoRoute,
    #[error("the host knows no IPv4 address of it on its own networks")]
    NoAddress,
    #[error("nothing listens there, or only on the guest's own loopback")]
    Refused,
    #[error("it does not answer")]
    NoAnswer,
    #[error(transparent)]
    Host(#[from] HostError),
}

/// Why the guest agent did not run a program or copy a file. It may quote the guest, so it is for the caller alone.
#[derive(Debug, thiserror::Error)]
pub enum GuestError {
    #[error("the guest agent has {0} disabled")]
    Disabled(&'static str),
    #[error("there is no such file or folder")]
    Missing,
    #[error("it is not a regular file")]
    NotAFile,
    /// In the words of the guest.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Host(#[from] HostError),
}

/// How a program in a guest has ended.
#[derive(Debug, Default, PartialEq)]
pub struct Finished {
    /// As a shell gives it.
    pub code: i32,
    pub stdout: Captured,
    pub stderr: Captured,
}

/// The end of what a program has written to one stream.
#[derive(Debug, Default, PartialEq)]
pub struct Captured {
    pub bytes: Vec<u8>,
    /// It wrote more before these.
    pub is_cut: bool,
}

/// A file in a guest, open for reading.
pub struct GuestFile {
    pub mode: u32,
    pub size: u64,
    pub content: Box<dyn GuestReader>,
}

#[async_trait]
pub trait GuestReader: Send {
    /// The next piece. `None` at the end.
    async fn read(&mut self) -> Result<Option<Vec<u8>>, GuestError>;
}

/// A file to make in a guest.
pub struct NewGuestFile {
    pub path: Line,
    /// Its name, if `path` is a folder.
    pub name: Line,
    /// Its permissions, unless it replaces a file.
    pub mode: u32,
}

/// Writes under a temporary name. Dropping it removes what it has written.
#[async_trait]
pub trait GuestWriter: Send {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), GuestError>;

    /// Gives the file its name, and tells its whole path.
    async fn finish(self: Box<Self>) -> Result<String, GuestError>;
}
