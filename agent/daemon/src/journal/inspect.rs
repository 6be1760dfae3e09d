//! Reading the database from outside the agent, whether or not that runs, without changing the state folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use hostler_core::names::Name;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rustix::fs::{Access, access};
use url::Url;

use super::contents::Contents;
use super::error::JournalError;
use super::files::Files;
use super::revision::Revision;
use super::schema;
use super::tables::rows::Unreadable;
use super::tables::set_aside::SetAside;
use super::tables::{operations, requests};

/// What a database holds.
#[derive(Debug)]
pub struct Examination {
    /// As it is stored. The agent migrates an older one when it starts.
    pub format: u32,
    /// Not counting those that were deleted or released.
    pub workspaces: usize,
    /// Of every record.
    pub revisions: BTreeMap<Name, Revision>,
    /// The rows that are set aside, and those that will be once the agent comes across them.
    pub set_aside: Vec<SetAside>,
}

/// Reads all of the database, and fails if the agent could not open it. `None` if there is none yet. Blocks.
pub fn examine(state_dir: &Path) -> Result<Option<Examination>, JournalError> {
    let files = Files::in_folder(state_dir);
    if !files.has_database()? {
        return Ok(None);
    }
    files.check_writable()?;
    read_only(&files, examine_rows)
}

fn examine_rows(connection: &Connection) -> Result<Option<Examination>, JournalError> {
    // One transaction, so that all queries see the same moment.
    let transaction = connection.unchecked_transaction()?;
    let format = schema::format_of(&transaction)?;
    if format == 0 {
        return Ok(None);
    }
    let verdict: String = transaction.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(JournalError::Damaged(verdict.into()));
    }
    let contents = Contents::read(&transaction, format)?;
    let mut unreadable = contents.unreadable;
    unreadable.extend(unreadable_history(&transaction, format)?);
    unreadable.extend(requests::all_unreadable(&transaction)?);

    let mut set_aside = contents.set_aside;
    set_aside.extend(unreadable.iter().map(SetAside::from));
    let records = contents.records.iter();
    let workspaces = records.clone().filter(|(record, _)| record.is_current());
    Ok(Some(Examination {
        format,
        workspaces: workspaces.count(),
        revisions: records
            .map(|(record, revision)| (record.name.clone(), *revision))
            .collect(),
        set_aside,
    }))
}

fn unreadable_history(connection: &Connection, format: u32) -> rusqlite::Result<Vec<Unreadable>> {
    let mut ended = connection.prepare("SELECT seq FROM operations WHERE seq NOT IN (SELECT seq FROM unfinished)")?;
    let mut unreadable = Vec::new();
    for seq in ended.query_map([], |row| row.get(0))? {
        unreadable.extend(operations::read(connection, format, seq?)?.err());
    }
    Ok(unreadable)
}

/// Copies the database as of one moment into the new file `to`, which only its owner can read. Blocks.
pub fn backup(state_dir: &Path, to: &Path) -> Result<(), JournalError> {
    let files = Files::in_folder(state_dir);
    if !files.has_database()? {
        return Err(JournalError::Missing(files.database().to_owned()));
    }
    let cannot_write = |error: io::Error| JournalError::file("write", to, error);
    let target = std::path::absolute(to).map_err(cannot_write)?;
    let (Some(folder), Err(_)) = (target.parent(), target.symlink_metadata()) else {
        return Err(JournalError::Exists(to.to_owned()));
    };

    if files.may_include(&target) {
        return Err(cannot_write(io::Error::other(
            "the database needs that name for itself",
        )));
    }
    let readable = access(files.database(), Access::READ_OK);
    readable.map_err(|errno| JournalError::file("read", files.database(), errno))?;

    // A temporary file has the mode 0600, and is removed if anything below fails.
    let mut builder = tempfile::Builder::new();
    let partial = builder.prefix(".hostler-backup-").tempfile_in(folder);
    let partial = partial.map_err(cannot_write)?;
    read_only(&files, |connection| {
        let path = partial.path().as_os_str().as_bytes();
        let copied = connection.execute("VACUUM INTO CAST(? AS TEXT)", [path]);
        copied.map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => cannot_write(ErrorKind::StorageFull.into()),
            _ => error.into(),
        })
    })?;
    drop_plans(partial.path())?;
    partial.as_file().sync_all().map_err(cannot_write)?;
    partial
        .persist_noclobber(&target)
        .map_err(|failure| match failure.error.kind() {
            ErrorKind::AlreadyExists => JournalError::Exists(to.to_owned()),
            _ => cannot_write(failure.error),
        })?;
    let folder = File::open(folder).map_err(cannot_write)?;
    folder.sync_all().map_err(cannot_write)
}

/// An operation that is under way goes on after the copy is made. So an agent that opens the copy must not take it up:
/// an undo would remove files that have been in use since.
fn drop_plans(copy: &Path) -> Result<(), JournalError> {
    let connection = Connection::open(copy)?;
    connection.execute_batch("PRAGMA secure_delete = ON; UPDATE unfinished SET plan = NULL;")?;
    Ok(())
}

/// Runs `work` on a connection that cannot write.
fn read_only<T>(files: &Files, work: impl FnOnce(&Connection) -> Result<T, JournalError>) -> Result<T, JournalError> {
    let path = files.database();
    if files.has_log()? {
        return work(&Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?);
    }
    // With no log, no agent has the database open. An ordinary reader would make a log and its index, which a full disk
    // has no room for, and leave them behind. An immutable one takes no locks, so it must see that nobody wrote.
    let absolute = std::path::absolute(path).map_err(|error| JournalError::file("look at", path, error))?;
    let mut uri = Url::from_file_path(absolute).expect("an absolute path is a URL");
    uri.set_query(Some("immutable=1"));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let before = modified(path)?;
    let result = work(&Connection::open_with_flags(uri.as_str(), flags)?);
    if modified(path)? != before {
        return Err(JournalError::Changed);
    }
    result
}

fn modified(path: &Path) -> Result<SystemTime, JournalError> {
    let time = path.metadata().and_then(|file| file.modified());
    time.map_err(|error| JournalError::file("look at", path, error))
}
