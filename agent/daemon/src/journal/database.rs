//! The open database, and what it does when a write fails.
//!
//! | The write | If the disk is full |
//! |---|---|
//! | Of an operation that frees room | It is made in room from the [`Reserve`] |
//! | The end of any other operation | It is owed: the memory has it, and it goes with the next write that succeeds |
//! | Any other | It fails, and has changed nothing |

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostler_core::names::Digest;
use hostler_core::operation::{Operation, Status};
use hostler_core::request::Verb;
use hostler_core::spec::DigestKey;
use rusqlite::Connection;

use super::contents::Contents;
use super::error::JournalError;
use super::files::{Files, OpenedFiles};
use super::format::fingerprint;
use super::history::History;
use super::memory::Memory;
use super::reserve::Reserve;
use super::schema::{self, FORMAT};
use super::tables::retention::Retention;
use super::tables::rows::Unreadable;
use super::tables::set_aside::{self, SetAside};
use super::tables::{digest_key, unfinished};
use super::write::{PreparedWrite, Write, frees_room};
use super::writer::{Batch, Writer};
use crate::errors::with_causes;
use crate::sync::lock;

/// How long a write waits for another program that is writing.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Database {
    connection: Connection,
    files: Arc<OpenedFiles>,
    was_created: bool,
    writer: Writer,
    reserve: Reserve,
    retention: Retention,
    memory: Arc<Mutex<Memory>>,
    /// The ends of operations that could not be written, the oldest first. They go with the next write that succeeds,
    /// so that a restart does not take those operations for unfinished.
    owed: Vec<PreparedWrite>,
    /// Rows that could not be set aside yet. They come first in the next write, so that it cannot overwrite one.
    unreadable: Vec<Unreadable>,
    /// The ids of the operations under way that free room. Not every write has the request that says so.
    freeing: HashSet<String>,
    /// The files still have old pages with the secrets of a deleted workspace.
    holds_deleted_secrets: bool,
}

impl Database {
    pub fn open(state_dir: &Path, retention: Retention) -> Result<Self, JournalError> {
        let files = Files::in_folder(state_dir);
        if files.has_database()? {
            files.check_writable()?;
        }
        // Even opening takes room, for the index of the log.
        let mut reserve = Reserve::in_folder(state_dir);
        let (connection, found) = reserve.draw_for(|| connect(files.database()))?;
        let contents = Contents::read(&connection, FORMAT)?;

        let freeing = contents.unfinished.iter().filter(|it| frees_room(&it.request));
        let freeing = freeing.map(|it| it.operation.id.clone()).collect();
        let mut memory = Memory::new(
            contents.records,
            contents.power,
            contents.catalogue,
            contents.isos_to_remove,
        );
        memory.update_set_aside(contents.set_aside);
        let mut database = Self {
            connection,
            files: Arc::new(files.into_opened()?),
            was_created: found == 0,
            writer: Writer::default(),
            reserve,
            retention,
            memory: Arc::new(memory.into()),
            owed: Vec::new(),
            unreadable: Vec::new(),
            freeing,
            holds_deleted_secrets: false,
        };
        database.set_aside(contents.unreadable)?;
        database.reserve.refill();
        Ok(database)
    }

    pub fn memory(&self) -> Arc<Mutex<Memory>> {
        self.memory.clone()
    }

    pub fn was_created(&self) -> bool {
        self.was_created
    }

    pub fn digest_key(&self) -> Result<DigestKey, JournalError> {
        Ok(digest_key::read_or_make(&self.connection)?)
    }

    pub fn files(&self) -> Arc<OpenedFiles> {
        self.files.clone()
    }

    /// Looks something up, and sets aside the unreadable rows that this comes across.
    pub fn read<T>(&mut self, look: impl FnOnce(&mut History) -> Result<T, JournalError>) -> Result<T, JournalError> {
        let mut history = History::new(&self.connection);
        let result = look(&mut history);
        self.set_aside(history.into_unreadable())?;
        result
    }

    /// The operations with that request id, each with its request's fingerprint. One whose end is owed has that end.
    pub fn by_request_id(&mut self, request_id: &str) -> Result<Vec<(Operation, Digest)>, JournalError> {
        let mut found = self.read(|history| history.by_request_id(request_id))?;
        for owed in self.owed.iter().filter(|owed| owed.request_id() == Some(request_id)) {
            if let (Some(operation), Some(request)) = (&owed.write.operation, &owed.write.request) {
                found.retain(|(stored, _)| stored.id != operation.id);
                found.push((operation.clone(), fingerprint(request)));
            }
        }
        Ok(found)
    }

    pub fn write(&mut self, mut write: Write) -> Result<(), JournalError> {
        write.power.extend(lock(&self.memory).moved_power(&write.changes));
        let may_use_reserve = self.note_whether_it_frees_room(&write);
        let revisions = lock(&self.memory).next_revisions(&write.changes, crate::clock::now());
        let prepared = PreparedWrite {
            write,
            revisions,
            ..PreparedWrite::default()
        };
        self.store(prepared, may_use_reserve)
    }

    /// This is part of removing a file, so it may use the reserve.
    pub fn set_awaits_removal(&mut self, digest: Digest, waits: bool) -> Result<(), JournalError> {
        let prepared = PreparedWrite {
            awaits_removal: [(digest, waits)].into(),
            ..PreparedWrite::default()
        };
        self.store(prepared, true)
    }

    /// Tries again what could not be written, and says whether any of it is still owed.
    pub fn retry_owed(&mut self) -> bool {
        !self.owed.is_empty() && self.store(PreparedWrite::default(), false).is_err()
    }

    fn note_whether_it_frees_room(&mut self, write: &Write) -> bool {
        let Some(operation) = &write.operation else {
            return false;
        };
        if write.request.as_deref().is_some_and(frees_room) {
            self.freeing.insert(operation.id.clone());
        }
        let frees = self.freeing.contains(&operation.id) && operation.status != Status::Refused;
        if operation.ended.is_some() {
            self.freeing.remove(&operation.id);
        }
        frees
    }

    fn store(&mut self, prepared: PreparedWrite, may_use_reserve: bool) -> Result<(), JournalError> {
        let ended = prepared.ended().is_some();
        // Pruning shares the flush of an operation's end, and must never be the reason that the end is not recorded.
        let mut result = self.commit(&prepared, ended.then_some(self.retention));
        if result.is_err() && ended {
            result = self.commit(&prepared, None);
        }
        if may_use_reserve && result.as_ref().is_err_and(JournalError::may_be_full_disk) {
            result = self.commit_in_reserve(&prepared);
        }
        if result.is_ok() || ended {
            lock(&self.memory).apply(&prepared);
        }
        self.holds_deleted_secrets |= is_end_of_delete(&prepared);
        match result {
            Ok(()) => self.tidy(),
            Err(_) if ended => self.owed.push(prepared),
            Err(_) => {}
        }
        result
    }

    /// Stores `prepared` after all that is owed.
    fn commit(&mut self, prepared: &PreparedWrite, retention: Option<Retention>) -> Result<(), JournalError> {
        self.files.check_in_place()?;
        let batch = Batch {
            unreadable: &self.unreadable,
            writes: self.owed.iter().chain([prepared]).collect(),
            retention,
        };
        let set_aside = self.writer.commit(&mut self.connection, &batch)?;
        self.holds_deleted_secrets |= self.owed.iter().any(is_end_of_delete);
        self.owed.clear();
        self.note_committed(set_aside);
        Ok(())
    }

    /// Stores `prepared` on a full disk. Of what is owed, it takes along only what must not come after it: any number
    /// of operations may have failed on that disk, and their history must not use up the reserve.
    fn commit_in_reserve(&mut self, prepared: &PreparedWrite) -> Result<(), JournalError> {
        let due = self.owed_before(prepared)?;
        let earlier = due.iter().map(|index| &self.owed[*index]);
        let batch = Batch {
            unreadable: &self.unreadable,
            writes: earlier.chain([prepared]).collect(),
            retention: None,
        };
        let commit = || self.writer.commit(&mut self.connection, &batch);
        let result = self.reserve.draw_for(commit);
        // The log only grows until it is emptied, and would use up the reserve in a few dozen operations.
        if let Err(error) = self.reserve.draw_for(|| empty_log(&self.connection)) {
            tracing::warn!("cannot empty the database's log: {}", with_causes(&error));
        }
        // At once, so that no other write gets what is left of the slices.
        self.reserve.refill();

        let set_aside = result?;
        for index in due.into_iter().rev() {
            self.owed.remove(index);
        }
        self.note_committed(set_aside);
        Ok(())
    }

    /// The indexes of the owed writes that would undo `prepared` if they came later, or that a restart would take up.
    fn owed_before(&self, prepared: &PreparedWrite) -> rusqlite::Result<Vec<usize>> {
        let mut request_ids: HashSet<&str> = prepared.request_id().into_iter().collect();
        let mut due = Vec::new();
        for (index, owed) in self.owed.iter().enumerate().rev() {
            let is_unfinished = match owed.ended() {
                Some(operation) => unfinished::contains(&self.connection, &operation.id)?,
                None => false,
            };
            let shares_request_id = owed.request_id().is_some_and(|id| request_ids.contains(id));
            if is_unfinished || shares_request_id || !owed.write.changes.is_empty() {
                request_ids.extend(owed.request_id());
                due.push(index);
            }
        }
        due.reverse();
        Ok(due)
    }

    fn note_committed(&mut self, set_aside: Vec<SetAside>) {
        self.unreadable.clear();
        lock(&self.memory).update_set_aside(set_aside);
    }

    /// What follows a write that succeeded. Whatever fails here is tried again after the next one.
    fn tidy(&mut self) {
        if self.holds_deleted_secrets {
            let emptied = empty_log(&self.connection).unwrap_or(false);
            self.holds_deleted_secrets = !emptied;
        }
        self.reserve.refill();
    }

    /// Moves the rows out of the way. If that cannot be written now, the agent works without them all the same.
    fn set_aside(&mut self, mut rows: Vec<Unreadable>) -> Result<(), JournalError> {
        rows.retain(|row| self.unreadable.iter().all(|known| known.place != row.place));
        if rows.is_empty() {
            return Ok(());
        }
        self.unreadable.append(&mut rows);
        if let Err(error) = self.commit(&PreparedWrite::default(), None) {
            tracing::warn!("cannot set rows aside until a write succeeds: {}", with_causes(&error));
            let mut all = set_aside::read_all(&self.connection, FORMAT)?;
            all.extend(self.unreadable.iter().map(SetAside::from));
            lock(&self.memory).update_set_aside(all);
        }
        Ok(())
    }
}

/// Opens and migrates the database, and also returns the format that it had.
fn connect(path: &Path) -> Result<(Connection, u32), JournalError> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    // The default is too few for the statements of one operation.
    connection.set_prepared_statement_cache_capacity(64);
    let found = schema::format_of(&connection)?;
    // `secure_delete` wipes the pages of replaced secrets.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;",
    )?;
    schema::migrate(&mut connection, found)?;
    Ok((connection, found))
}

/// Moves the log into the database and cuts it to nothing, and says whether that worked. It does not while a backup
/// is reading, and does not wait for one, since every operation would wait with it.
fn empty_log(connection: &Connection) -> Result<bool, JournalError> {
    connection.busy_timeout(Duration::ZERO)?;
    let blocked = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    connection.busy_timeout(PATIENCE)?;
    Ok(!blocked?)
}

fn is_end_of_delete(prepared: &PreparedWrite) -> bool {
    prepared.ended().is_some_and(|operation| operation.verb == Verb::Delete)
}
