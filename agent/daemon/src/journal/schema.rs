//! The database's tables, and the migrations that lead to them.

use rusqlite::Connection;

use super::error::JournalError;

/// The format that this agent writes.
pub const FORMAT: u32 = MIGRATIONS.len() as u32;

/// Each entry takes the database from the format of its index to the next. A released entry never changes.
const MIGRATIONS: &[&str] = &[TO_FORMAT_1, TO_FORMAT_2];

const TO_FORMAT_1: &str = "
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
";

/// It rewrites no row, so it takes the same time and room however long the history is. An operation of format 1 is
/// simply one that has no updates.
const TO_FORMAT_2: &str = "
    ALTER TABLE workspaces ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;

    -- From here on `operations.operation` is written once, and each later write appends a row here.
    CREATE TABLE updates (
        number INTEGER PRIMARY KEY,
        seq INTEGER NOT NULL REFERENCES operations ON DELETE CASCADE,
        change TEXT NOT NULL
    ) STRICT;
    CREATE INDEX updates_by_operation ON updates (seq);

    -- The size of each operation that ended in this format, and their sum.
    CREATE TABLE sizes (seq INTEGER PRIMARY KEY REFERENCES operations ON DELETE CASCADE, bytes INTEGER NOT NULL) STRICT;
    CREATE TABLE total_size (bytes INTEGER NOT NULL) STRICT;
    INSERT INTO total_size VALUES (0);
    CREATE TRIGGER size_added AFTER INSERT ON sizes BEGIN UPDATE total_size SET bytes = bytes + new.bytes; END;
    CREATE TRIGGER size_removed AFTER DELETE ON sizes BEGIN UPDATE total_size SET bytes = bytes - old.bytes; END;

    -- The other workspaces that each decision of `admit` was shown: those whose range holds the number of its census.
    CREATE TABLE censuses (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        seq INTEGER NOT NULL REFERENCES operations ON DELETE CASCADE,
        decision INTEGER NOT NULL,
        UNIQUE (seq, decision)
    ) STRICT;
    CREATE TABLE peers (facts TEXT NOT NULL, since INTEGER NOT NULL, until INTEGER) STRICT;
    CREATE INDEX peers_by_start ON peers (since);
    CREATE INDEX peers_by_end ON peers (until);

    -- The ISO files that a plan meant to remove while something still needed them.
    CREATE TABLE isos_to_remove (digest TEXT NOT NULL PRIMARY KEY) STRICT;

    -- What is wanted of each workspace's power, and what was last seen of it.
    CREATE TABLE power (name TEXT NOT NULL PRIMARY KEY, record TEXT NOT NULL) STRICT;

    -- The secret in the digests that stand in for secret text. It is made here, so that it takes no write of its own.
    CREATE TABLE digest_key (key BLOB NOT NULL) STRICT;
    INSERT INTO digest_key VALUES (randomblob(32));

    -- The rows that could not be read, their values as they were, and the workspaces and images whose files they may need.
    CREATE TABLE set_aside (
        id INTEGER PRIMARY KEY,
        subject TEXT NOT NULL,
        cause TEXT NOT NULL,
        since INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE set_aside_values (
        id INTEGER NOT NULL REFERENCES set_aside ON DELETE CASCADE,
        source TEXT NOT NULL,
        value ANY
    ) STRICT;
    CREATE TABLE set_aside_pins (
        id INTEGER NOT NULL REFERENCES set_aside ON DELETE CASCADE,
        owner TEXT NOT NULL
    ) STRICT;
";

/// The database's format, which is 0 for one that has nothing in it yet. It fails for a format that is not known.
pub fn format_of(connection: &Connection) -> Result<u32, JournalError> {
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found > FORMAT {
        return Err(JournalError::Newer { found, known: FORMAT });
    }
    let has_tables: bool = connection.query_row("SELECT count(*) > 0 FROM sqlite_schema", [], |row| row.get(0))?;
    if found == 0 && has_tables {
        return Err(JournalError::Damaged("it has tables, and no format".into()));
    }
    Ok(found)
}

/// Takes the database from the format `found` to [`FORMAT`], in one transaction.
pub fn migrate(connection: &mut Connection, found: u32) -> Result<(), JournalError> {
    if found == FORMAT {
        return Ok(());
    }
    let transaction = connection.transaction()?;
    for migration in &MIGRATIONS[found as usize..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", FORMAT)?;
    Ok(transaction.commit()?)
}
