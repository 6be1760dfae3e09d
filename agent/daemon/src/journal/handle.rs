//! The journal as the rest of the agent uses it.

use std::path::Path;
use std::sync::{Arc, Mutex};

use hostler_core::names::{Digest, Name};
use hostler_core::operation::Operation;
use hostler_core::power::PowerRecord;
use hostler_core::record::{Entry, Record, Shelf};
use hostler_core::spec::DigestKey;

use super::database::Database;
use super::error::JournalError;
use super::files::OpenedFiles;
use super::memory::Memory;
use super::revision::Revision;
use super::tables::retention::Retention;
use super::tables::set_aside::SetAside;
use super::write::{Unfinished, Write};
use crate::sync::{blocking, lock};

/// Clones share one database. The methods that are not `async` answer from memory.
#[derive(Clone)]
pub struct Journal {
    database: Arc<Mutex<Database>>,
    memory: Arc<Mutex<Memory>>,
    files: Arc<OpenedFiles>,
    digest_key: DigestKey,
    was_created: bool,
}

impl Journal {
    /// Opens the database in the state folder, and makes or migrates it if need be. Blocks.
    pub fn open(state_dir: &Path, retention: Retention) -> Result<Self, JournalError> {
        let database = Database::open(state_dir, retention)?;
        Ok(Self {
            memory: database.memory(),
            files: database.files(),
            digest_key: database.digest_key()?,
            was_created: database.was_created(),
            database: Arc::new(database.into()),
        })
    }

    /// Whether the state folder had no database until it was opened.
    pub fn was_created(&self) -> bool {
        self.was_created
    }

    /// It is random, and stays the same for as long as the database does.
    pub fn digest_key(&self) -> &DigestKey {
        &self.digest_key
    }

    /// The `Arc` is the same one for as long as the record does not change.
    pub fn record(&self, name: &str) -> Option<Arc<Record>> {
        self.record_with_revision(name).map(|(record, _)| record)
    }

    pub fn revision(&self, name: &str) -> Option<Revision> {
        self.record_with_revision(name).map(|(_, revision)| revision)
    }

    pub fn record_with_revision(&self, name: &str) -> Option<(Arc<Record>, Revision)> {
        lock(&self.memory).record(name)
    }

    /// All records, those of deleted and released workspaces too.
    pub fn records(&self) -> Vec<Arc<Record>> {
        lock(&self.memory).records().cloned().collect()
    }

    /// `None` if there is no such workspace, or its guest has not been looked at yet.
    pub fn power(&self, name: &str) -> Option<PowerRecord> {
        lock(&self.memory).power(name).cloned()
    }

    pub fn catalogue(&self) -> Vec<Entry> {
        lock(&self.memory).catalogue().cloned().collect()
    }

    pub fn is_listed(&self, shelf: Shelf, digest: &Digest) -> bool {
        let has_it = |entry: &Entry| entry.shelf == shelf && entry.digest == *digest;
        lock(&self.memory).catalogue().any(has_it)
    }

    /// The ISO files that a plan meant to remove while something still needed them.
    pub fn isos_to_remove(&self) -> Vec<Digest> {
        lock(&self.memory).isos_to_remove().iter().cloned().collect()
    }

    /// The rows that were found unreadable, in this run of the agent or in an earlier one.
    pub fn set_aside(&self) -> Vec<SetAside> {
        lock(&self.memory).set_aside().to_vec()
    }

    /// If this fails for an operation that has ended, the write is owed: see [`Journal::retry_owed`].
    pub async fn write(&self, write: Write) -> Result<(), JournalError> {
        self.with(move |database| database.write(write)).await
    }

    /// Adds the file to [`Journal::isos_to_remove`], or takes it out.
    pub async fn set_awaits_removal(&self, digest: &Digest, waits: bool) -> Result<(), JournalError> {
        let digest = digest.clone();
        self.with(move |database| database.set_awaits_removal(digest, waits))
            .await
    }

    /// Tries again what could not be written, and says whether any of it is still owed.
    pub async fn retry_owed(&self) -> bool {
        self.with(Database::retry_owed).await
    }

    /// Fails if the state folder no longer holds the database that was opened. Every write checks this too.
    pub async fn check_in_place(&self) -> Result<(), JournalError> {
        let files = self.files.clone();
        blocking(move || files.check_in_place()).await
    }

    /// The oldest first.
    pub async fn unfinished(&self) -> Result<Vec<Unfinished>, JournalError> {
        self.with(|database| database.read(|history| history.unfinished()))
            .await
    }

    pub async fn by_id(&self, id: &str) -> Result<Option<Operation>, JournalError> {
        let id = id.to_owned();
        self.with(move |database| database.read(|history| history.by_id(&id)))
            .await
    }

    /// The operations with that request id, each with its request's fingerprint: at least the latest of each caller. It
    /// fails if one of them was set aside, since a repeat of the request is then not safe.
    pub async fn by_request_id(&self, id: &str) -> Result<Vec<(Operation, Digest)>, JournalError> {
        let id = id.to_owned();
        self.with(move |database| database.by_request_id(&id)).await
    }

    /// Up to `count` operations older than `before`, the newest first, and where the next page starts if there is one.
    pub async fn page(
        &self,
        name: Option<Name>,
        before: i64,
        count: u32,
    ) -> Result<(Vec<Operation>, Option<i64>), JournalError> {
        self.with(move |database| database.read(|history| history.page(name.as_ref(), before, count)))
            .await
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Database) -> T + Send + 'static) -> T {
        let database = self.database.clone();
        blocking(move || work(&mut lock(&database))).await
    }
}
