//! What can go wrong with the journal. No message quotes stored text, which may be a secret.

use std::io;
use std::path::{Path, PathBuf};

use hostler_core::problem::{Problem, Reason};
use rusqlite::ErrorCode;

use super::format::Damage;
use crate::errors::with_causes;

const START_AFRESH: &str = "put a backup in the place of hostler.db and remove hostler.db-wal, \
                            or move hostler.db* away and adopt the workspaces again";

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("the agent's database")]
    Sqlite(#[source] rusqlite::Error),
    #[error("the agent's database is damaged ({START_AFRESH})")]
    Damaged(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("the database has format {found}, and this hostlerd knows only up to {known}; run a newer hostlerd")]
    Newer { found: u32, known: u32 },
    #[error(
        "{} is no longer the file that the agent opened: a mount came or went, or it was removed or replaced; \
         restart hostlerd",
        .0.display()
    )]
    Moved(PathBuf),
    #[error("there is no database at {}; run this with the agent's settings", .0.display())]
    Missing(PathBuf),
    #[error("{} exists already; name a new file", .0.display())]
    Exists(PathBuf),
    #[error("the agent started while its database was being read; run this again")]
    Changed,
    #[error("this user may not read and write {}; run hostlerd as the user who owns it", .path.display())]
    Forbidden { path: PathBuf, source: io::Error },
    #[error("cannot {action} {}", .path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error(
        "the operation with the request id {0:?} cannot be read, so it is unknown whether it succeeded; \
         look at the workspace, and choose a new request id"
    )]
    UnknownOutcome(String),
    #[error("the workspace's description cannot be read")]
    Description(#[source] Damage),
    #[error(
        "the workspace's description has format {found}, and this hostlerd knows only up to {known}; \
         run a newer hostlerd"
    )]
    NewerDescription { found: u32, known: u32 },
}

impl JournalError {
    pub(super) fn file(action: &'static str, path: &Path, source: impl Into<io::Error>) -> Self {
        Self::File {
            action,
            path: path.to_owned(),
            source: source.into(),
        }
    }

    /// Whether more room could help. SQLite reports a full quota, and no room for its index of the log, as I/O errors.
    pub(super) fn may_be_full_disk(&self) -> bool {
        let Self::Sqlite(error) = self else {
            return false;
        };
        matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)
        )
    }
}

impl From<rusqlite::Error> for JournalError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.into()),
            _ => Self::Sqlite(error),
        }
    }
}

impl From<JournalError> for Problem {
    fn from(error: JournalError) -> Self {
        let reason = match error {
            JournalError::Moved(_) => Reason::HostUnavailable,
            _ => Reason::Internal,
        };
        Self::new(reason, with_causes(&error))
    }
}
