//! Rows that cannot be read. Each is moved out of the way whole, so that the rest works and nothing is lost.

use std::fmt;

use hostler_core::text::printable;
use rusqlite::{Connection, params};

use super::rows::{Place, Unreadable, key};
use super::{operations, requests, unfinished};

/// A row that cannot be read, and that the agent works without.
#[derive(Clone, Debug, PartialEq)]
pub struct SetAside {
    subject: String,
    cause: String,
    may_need_files: bool,
}

impl SetAside {
    /// Whether files may exist that only this row accounts for. That holds for a record, an image's entry and the plan of
    /// an operation that had not ended, until each workspace or image that it was about has been saved or forgotten.
    pub fn may_need_files(&self) -> bool {
        self.may_need_files
    }
}

impl From<&Unreadable> for SetAside {
    fn from(row: &Unreadable) -> Self {
        Self {
            subject: row.subject.clone(),
            cause: row.cause.to_string(),
            may_need_files: !row.pins.is_empty(),
        }
    }
}

impl fmt::Display for SetAside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = printable(&self.subject);
        write!(f, "{subject} cannot be read, and is set aside: {}", self.cause)
    }
}

/// The oldest first.
pub fn read_all(connection: &Connection, format: u32) -> rusqlite::Result<Vec<SetAside>> {
    if format == 1 {
        return Ok(Vec::new());
    }
    let query = "SELECT subject, cause, id IN (SELECT id FROM set_aside_pins) AS pins FROM set_aside ORDER BY id";
    let mut query = connection.prepare_cached(query)?;
    let rows = query.query_map([], |row| {
        Ok(SetAside {
            subject: key(row, "subject")?,
            cause: key(row, "cause")?,
            may_need_files: row.get("pins")?,
        })
    })?;
    rows.collect()
}

/// Copies the row's values, and then takes it out of its table.
pub fn put(connection: &Connection, row: &Unreadable, now: i64) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached("INSERT INTO set_aside (subject, cause, since) VALUES (?, ?, ?)")?;
    let id = insert.insert(params![row.subject, row.cause.to_string(), now])?;
    for owner in &row.pins {
        connection.execute("INSERT INTO set_aside_pins VALUES (?, ?)", params![id, owner])?;
    }
    let copy = |table: &str, columns: &[&str], key: &str, value: i64| {
        for column in columns {
            let statement = format!(
                "INSERT INTO set_aside_values
                 SELECT ?, '{table}.{column}', {column} FROM {table} WHERE {key} = ? ORDER BY rowid"
            );
            connection.execute(&statement, [id, value])?;
        }
        Ok::<(), rusqlite::Error>(())
    };
    let take = |table: &str, columns: &[&str], rowid: i64| {
        copy(table, columns, "rowid", rowid)?;
        connection.execute(&format!("DELETE FROM {table} WHERE rowid = ?"), [rowid])?;
        Ok(())
    };
    match row.place {
        Place::Record(rowid) => take("workspaces", &["name", "record", "revision"], rowid),
        Place::Power(rowid) => take("power", &["name", "record"], rowid),
        Place::Entry(rowid) => take("catalogue", &["shelf", "name", "entry"], rowid),
        Place::IsoToRemove(rowid) => take("isos_to_remove", &["digest"], rowid),
        Place::Plan(seq) => take("unfinished", &["seq", "request", "plan"], seq),
        Place::Operation(seq) => {
            copy("operations", &["seq", "id", "operation"], "seq", seq)?;
            copy("updates", &["change"], "seq", seq)?;
            copy("unfinished", &["request", "plan"], "seq", seq)?;
            requests::lose_operation(connection, seq)?;
            unfinished::delete(connection, seq)?;
            operations::delete(connection, seq)
        }
        Place::Request(rowid) => {
            copy("requests", &["request_id", "fingerprint", "remains"], "rowid", rowid)?;
            requests::lose_row(connection, rowid)
        }
    }
}

/// Notes that a readable row accounts for the files of a workspace or an entry from now on, or that it has none left.
pub fn supersede(connection: &Connection, owner: &str) -> rusqlite::Result<()> {
    let mut delete = connection.prepare_cached("DELETE FROM set_aside_pins WHERE owner = ?")?;
    delete.execute([owner])?;
    Ok(())
}
