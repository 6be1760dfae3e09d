//! Operations. Each is one row with its first write, and one row of `updates` for each later write.
//!
//! `seq` numbers them in the order of their first writes.

use hostler_core::operation::Operation;
use rusqlite::{Connection, OptionalExtension, params};

use super::peers;
use super::rows::{Place, Readable, Unreadable, bytes, key};
use crate::journal::format::{self, Damage, Update, decode, encode, parse, to_json};

/// An operation with all of its updates applied.
pub struct Folded {
    pub operation: Operation,
    /// The size of the JSON that it was read from.
    pub bytes: usize,
}

pub fn find(connection: &Connection, id: &str) -> rusqlite::Result<Option<i64>> {
    let mut query = connection.prepare_cached("SELECT seq FROM operations WHERE id = ?")?;
    query.query_row([id], |row| row.get(0)).optional()
}

pub fn read(connection: &Connection, format: u32, seq: i64) -> rusqlite::Result<Readable<Folded>> {
    let mut query = connection.prepare_cached("SELECT id, operation FROM operations WHERE seq = ?")?;
    let (id, first) = query.query_row([seq], |row| Ok((key(row, "id")?, bytes(row, "operation")?.to_vec())))?;
    let updates = read_updates(connection, format, seq)?;
    Ok(match fold(&first, &updates) {
        Ok(mut operation) => {
            let mut bytes = first.len() + updates.iter().map(Vec::len).sum::<usize>();
            if format > 1 {
                bytes += peers::restore(connection, seq, &mut operation)?;
            }
            Ok(Folded { operation, bytes })
        }
        Err(cause) => Err(Unreadable {
            place: Place::Operation(seq),
            subject: format!("the operation {id}"),
            cause,
            pins: workspaces_in_flux(connection, seq)?,
        }),
    })
}

fn read_updates(connection: &Connection, format: u32, seq: i64) -> rusqlite::Result<Vec<Vec<u8>>> {
    if format == 1 {
        return Ok(Vec::new());
    }
    let mut query = connection.prepare_cached("SELECT change FROM updates WHERE seq = ? ORDER BY number")?;
    let updates = query.query_map([seq], |row| Ok(bytes(row, "change")?.to_vec()))?;
    updates.collect()
}

fn fold(first: &[u8], updates: &[Vec<u8>]) -> Result<Operation, Damage> {
    let mut operation = decode::<format::Operation>(first)?;
    for update in updates {
        parse::<Update>(update)?.apply(&mut operation)?;
    }
    Ok(operation)
}

/// The operation's targets, if it has begun to run and has not ended. Only its plan knows which files it has made.
pub fn workspaces_in_flux(connection: &Connection, seq: i64) -> rusqlite::Result<Vec<String>> {
    let query = "SELECT name FROM targets JOIN unfinished USING (seq) WHERE seq = ? AND plan IS NOT NULL";
    let mut query = connection.prepare_cached(query)?;
    let names = query.query_map([seq], |row| key(row, "name"))?;
    names.collect()
}

/// Stores an operation's first write, and returns its `seq`.
pub fn insert(connection: &Connection, operation: &Operation) -> rusqlite::Result<i64> {
    let mut insert = connection.prepare_cached("INSERT INTO operations (id, operation) VALUES (?, ?)")?;
    let document = encode::<format::Operation>(&peers::left_out_of(operation));
    let seq = insert.insert(params![operation.id, document])?;
    peers::save(connection, seq, &[], &operation.decisions)?;
    Ok(seq)
}

/// Stores what is new in `new`. `old` is what the rows of the operation add up to so far.
pub fn append(connection: &Connection, seq: i64, old: &Operation, new: &Operation) -> rusqlite::Result<()> {
    if old != new {
        let mut insert = connection.prepare_cached("INSERT INTO updates (seq, change) VALUES (?, ?)")?;
        let update = Update::between(&peers::left_out_of(old), &peers::left_out_of(new));
        insert.execute(params![seq, to_json(&update)])?;
        peers::save(connection, seq, &old.decisions, &new.decisions)?;
    }
    Ok(())
}

/// Enters the operation in the history of each of its targets.
pub fn index_targets(connection: &Connection, seq: i64, operation: &Operation) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO targets VALUES (?, ?)")?;
    for target in &operation.targets {
        insert.execute(params![&*target.name, seq])?;
    }
    Ok(())
}

/// Its updates, targets, censuses and size go with it.
pub fn delete(connection: &Connection, seq: i64) -> rusqlite::Result<()> {
    let mut delete = connection.prepare_cached("DELETE FROM operations WHERE seq = ?")?;
    delete.execute([seq])?;
    Ok(())
}
