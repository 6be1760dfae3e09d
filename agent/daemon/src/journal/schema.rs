//! The database's tables, and the migrations that lead to them.

use rusqlite::Connection;

use super::JournalError;

/// Each entry takes the database from the version of its index to the next. A released entry never changes.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE workspaces (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;
    CREATE TABLE catalogue (shelf TEXT NOT NULL, name TEXT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (shelf, name)) STRICT;

    -- `operation` is rewritten before each step and after it.
    CREATE TABLE operations (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, operation TEXT NOT NULL) STRICT;
    CREATE TABLE targets (
        name TEXT NOT NULL,
        seq INTEGER NOT NULL REFERENCES operations ON DELETE CASCADE,
        PRIMARY KEY (name, seq)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX targets_by_operation ON targets (seq);

    -- The operations that have not ended. `plan` is null while one is queued. It may hold secrets, so it goes at the end.
    CREATE TABLE unfinished (seq INTEGER PRIMARY KEY REFERENCES operations, request TEXT NOT NULL, plan TEXT) STRICT;

    -- The latest operation of each request id. `remains` is what is left of it once history has dropped it.
    CREATE TABLE requests (
        request_id TEXT PRIMARY KEY,
        fingerprint TEXT NOT NULL,
        operation_id TEXT NOT NULL UNIQUE,
        created INTEGER NOT NULL,
        remains TEXT
    ) STRICT;
    CREATE INDEX requests_to_expire ON requests (created) WHERE remains IS NOT NULL;
"];

pub fn migrate(connection: &mut Connection) -> Result<(), JournalError> {
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = MIGRATIONS.len() as u32;
    if found > known {
        return Err(JournalError::Newer { found, known });
    }
    // `secure_delete` wipes the pages of replaced secrets.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;",
    )?;
    for (version, migration) in (1..).zip(MIGRATIONS).skip(found as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}
