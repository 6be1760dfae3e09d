//! The agent's memory, in SQLite: the records, the catalogue, and every operation from its intent to its end.
//!
//! A write has reached the disk when it returns. Records and catalogue are also held in memory, for reading.

mod history;
mod schema;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hostler_core::names::{Digest, Name};
use hostler_core::operation::Operation;
use hostler_core::plan::Approved;
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Entry, Record, Shelf};
use hostler_core::request::{Request, Verb};
use rusqlite::{Connection, Transaction, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::history::Retention;
use crate::sync::{blocking, lock};

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("the agent's database: {0}")]
    Sqlite(#[from] rusqlite::Error),
    // The cause could quote a secret.
    #[error("the agent's database holds an entry that cannot be read (line {}, column {})", .0.line(), .0.column())]
    Damaged(serde_json::Error),
    #[error("the database has format {found}, and this hostlerd knows only up to {known}; run a newer hostlerd")]
    Newer { found: u32, known: u32 },
}

impl From<JournalError> for Problem {
    fn from(error: JournalError) -> Self {
        Self::new(Reason::Internal, error.to_string())
    }
}

#[derive(Default)]
struct Memory {
    records: BTreeMap<Name, Arc<Record>>,
    catalogue: BTreeMap<(Shelf, Name), Entry>,
}

struct Database {
    connection: Connection,
    /// Operations that ended while nothing could be written. They go with the next write that succeeds, so that a
    /// restart does not take them for unfinished.
    owed: Vec<Write>,
}

#[derive(Clone)]
pub struct Journal {
    database: Arc<Mutex<Database>>,
    memory: Arc<Mutex<Memory>>,
    retention: Retention,
}

/// One write: all of it or none.
#[derive(Clone, Default)]
pub struct Write {
    pub operation: Option<Operation>,
    /// With an operation's first write.
    pub request: Option<Arc<Request>>,
    pub plan: Option<Arc<Approved>>,
    pub changes: Vec<Change>,
}

/// An operation that an earlier run of the agent did not end.
pub struct Unfinished {
    pub operation: Operation,
    pub request: Request,
    pub plan: Option<Approved>,
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what the journal stores is plain data")
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, JournalError> {
    serde_json::from_str(text).map_err(JournalError::Damaged)
}

fn column<T: DeserializeOwned>(connection: &Connection, query: &str) -> Result<Vec<T>, JournalError> {
    connection
        .prepare(query)?
        .query_map([], |row| row.get::<_, String>(0))?
        .map(|text| parse(&text?))
        .collect()
}

impl Journal {
    /// Blocks.
    pub fn open(path: &Path, retention: Retention) -> Result<Self, JournalError> {
        let mut connection = Connection::open(path)?;
        schema::migrate(&mut connection)?;
        let mut memory = Memory::default();
        let records = column::<Record>(&connection, "SELECT record FROM workspaces")?
            .into_iter()
            .map(|it| Change::Save(it.into()));
        let entries = column::<Entry>(&connection, "SELECT entry FROM catalogue")?
            .into_iter()
            .map(Change::List);
        records.chain(entries).for_each(|change| memory.apply(change));
        let database = Database {
            connection,
            owed: Vec::new(),
        };
        Ok(Self {
            database: Arc::new(database.into()),
            memory: Arc::new(memory.into()),
            retention,
        })
    }

    pub fn record(&self, name: &str) -> Option<Arc<Record>> {
        lock(&self.memory).records.get(name).cloned()
    }

    /// All records, those of deleted and released workspaces too.
    pub fn records(&self) -> Vec<Arc<Record>> {
        lock(&self.memory).records.values().cloned().collect()
    }

    pub fn catalogue(&self) -> Vec<Entry> {
        lock(&self.memory).catalogue.values().cloned().collect()
    }

    pub fn is_listed(&self, shelf: Shelf, digest: &Digest) -> bool {
        lock(&self.memory)
            .catalogue
            .values()
            .any(|entry| entry.shelf == shelf && entry.digest == *digest)
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Database) -> T + Send + 'static) -> T {
        let database = self.database.clone();
        blocking(move || work(&mut lock(&database))).await
    }

    pub async fn write(&self, write: Write) -> Result<(), JournalError> {
        let (memory, retention) = (self.memory.clone(), self.retention);
        self.with(move |database| {
            let ended = write
                .operation
                .as_ref()
                .is_some_and(|operation| operation.ended.is_some());
            // Pruning shares the flush of an operation's end, and must never be the reason that it is not recorded.
            let pruned = ended && database.commit(&write, Some(retention)).is_ok();
            let result = if pruned { Ok(()) } else { database.commit(&write, None) };
            if result.is_ok() || ended {
                let mut memory = lock(&memory);
                write.changes.iter().cloned().for_each(|change| memory.apply(change));
            }
            if result.is_err() && ended {
                database.owed.push(write);
            }
            result
        })
        .await
    }

    pub async fn unfinished(&self) -> Result<Vec<Unfinished>, JournalError> {
        self.with(|database| {
            let mut query = database
                .connection
                .prepare("SELECT operation, request, plan FROM unfinished JOIN operations USING (seq) ORDER BY seq")?;
            let rows = query.query_map([], |row| <(String, String, Option<String>)>::try_from(row))?;
            rows.map(|row| {
                let (operation, request, plan) = row?;
                Ok(Unfinished {
                    operation: parse(&operation)?,
                    request: parse(&request)?,
                    plan: plan.as_deref().map(parse).transpose()?,
                })
            })
            .collect()
        })
        .await
    }
}

impl Memory {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Save(record) => drop(self.records.insert(record.name.clone(), record.into())),
            Change::Forget(name) => drop(self.records.remove(&name)),
            Change::List(entry) => drop(self.catalogue.insert((entry.shelf, entry.name.clone()), entry)),
            Change::Unlist(shelf, name) => drop(self.catalogue.remove(&(shelf, name))),
        }
    }
}

impl Database {
    fn commit(&mut self, write: &Write, retention: Option<Retention>) -> Result<(), JournalError> {
        let transaction = self.connection.transaction()?;
        for write in self.owed.iter().chain([write]) {
            write
                .changes
                .iter()
                .try_for_each(|change| store_change(&transaction, change))?;
            if let Some(operation) = &write.operation {
                store_operation(&transaction, operation, write)?;
            }
        }
        retention.map_or(Ok(()), |retention| retention.prune(&transaction))?;
        transaction.commit()?;
        self.owed.clear();
        if write
            .operation
            .as_ref()
            .is_some_and(|it| it.ended.is_some() && it.verb == Verb::Delete)
        {
            // The old pages, with the workspace's secrets, last until a checkpoint. Failing only delays that.
            let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
        Ok(())
    }
}

fn store_change(transaction: &Transaction, change: &Change) -> rusqlite::Result<()> {
    match change {
        Change::Save(record) => transaction.execute(
            "REPLACE INTO workspaces VALUES (?, ?)",
            params![&*record.name, json(record)],
        ),
        Change::Forget(name) => transaction.execute("DELETE FROM workspaces WHERE name = ?", [&**name]),
        Change::List(entry) => transaction.execute(
            "REPLACE INTO catalogue VALUES (?, ?, ?)",
            params![entry.shelf.as_str(), &*entry.name, json(entry)],
        ),
        Change::Unlist(shelf, name) => transaction.execute(
            "DELETE FROM catalogue WHERE shelf = ? AND name = ?",
            [shelf.as_str(), name],
        ),
    }
    .map(drop)
}

fn store_operation(transaction: &Transaction, operation: &Operation, write: &Write) -> rusqlite::Result<()> {
    let body = json(operation);
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| transaction.prepare_cached(sql)?.execute(values);
    // Not an upsert, which would use up a sequence number each time.
    if run(
        "UPDATE operations SET operation = ?2 WHERE id = ?1",
        params![operation.id, body],
    )? == 0
    {
        run(
            "INSERT INTO operations (id, operation) VALUES (?, ?)",
            params![operation.id, body],
        )?;
    }
    let seq: i64 = transaction
        .prepare_cached("SELECT seq FROM operations WHERE id = ?")?
        .query_row([&operation.id], |row| row.get(0))?;
    if let Some(request) = &write.request {
        for target in &operation.targets {
            run(
                "INSERT OR IGNORE INTO targets VALUES (?, ?)",
                params![&*target.name, seq],
            )?;
        }
        if let Some(id) = &operation.request_id {
            run(
                "REPLACE INTO requests VALUES (?, ?, ?, ?, NULL)",
                params![id, &*request.fingerprint(), operation.id, operation.created],
            )?;
        }
        if operation.ended.is_none() {
            run(
                "REPLACE INTO unfinished VALUES (?, ?, ?)",
                params![seq, json(&**request), write.plan.as_deref().map(json)],
            )?;
        }
    }
    if operation.ended.is_some() {
        run("DELETE FROM unfinished WHERE seq = ?", params![seq])?;
    }
    Ok(())
}
