//! Request ids, each with its operations. A row outlives its operation's place in the history, and then holds the
//! operation's remains: all of it but its decisions.
//!
//! Callers that do not see each other's operations may choose the same id. So only the first operation of an id has
//! the id itself as its key. Each later one has the id, a line break and its caller, and replaces that caller's last.
//! No request id holds a control character, so a key cannot be mistaken for another id's.

use hostler_core::names::Digest;
use hostler_core::operation::Operation;
use hostler_core::request::Request;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::rows::{Place, Readable, Unreadable, digest, key, optional_bytes};
use crate::journal::format::{self, Damage, decode, encode, fingerprint};

/// What a request id stands for.
pub enum Known {
    /// Its operation is in the history, under this id.
    InHistory { id: String, fingerprint: Digest },
    Remains {
        operation: Box<Operation>,
        fingerprint: Digest,
    },
    /// Its operation was set aside. The id stays taken, since a repeat might do the same thing twice.
    Lost,
}

/// What `remains` holds for [`Known::Lost`]. It is not null, so the row expires like any other with remains.
const LOST: &str = "";

const SELECT: &str = "SELECT rowid, request_id, fingerprint, operation_id, remains FROM requests";

pub fn by_request_id(connection: &Connection, request_id: &str) -> rusqlite::Result<Vec<Readable<Known>>> {
    // A line break is character 10, so the range holds just the keys that go on with one.
    let keys = "request_id = ?1 OR (request_id > ?1 || char(10) AND request_id < ?1 || char(11))";
    let mut query = connection.prepare_cached(&format!("{SELECT} WHERE {keys}"))?;
    let rows = query.query_map([request_id], read)?;
    rows.collect()
}

pub fn by_operation_id(connection: &Connection, id: &str) -> rusqlite::Result<Option<Readable<Known>>> {
    let mut query = connection.prepare_cached(&format!("{SELECT} WHERE operation_id = ?"))?;
    query.query_row([id], read).optional()
}

pub fn all_unreadable(connection: &Connection) -> rusqlite::Result<Vec<Unreadable>> {
    let mut query = connection.prepare(SELECT)?;
    let mut unreadable = Vec::new();
    for row in query.query_map([], read)? {
        unreadable.extend(row?.err());
    }
    Ok(unreadable)
}

fn read(row: &Row) -> rusqlite::Result<Readable<Known>> {
    let place = Place::Request(row.get("rowid")?);
    let subject = format!("the request id {:?}", key(row, "request_id")?);
    let remains = optional_bytes(row, "remains")?;
    let known = interpret(key(row, "operation_id")?, &key(row, "fingerprint")?, remains);
    Ok(known.map_err(|cause| Unreadable::new(place, subject, cause)))
}

fn interpret(id: String, fingerprint: &str, remains: Option<&[u8]>) -> Result<Known, Damage> {
    if remains == Some(LOST.as_bytes()) {
        return Ok(Known::Lost);
    }
    let fingerprint = digest(fingerprint)?;
    let Some(remains) = remains else {
        return Ok(Known::InHistory { id, fingerprint });
    };
    let operation = decode::<format::Operation>(remains)?.into();
    Ok(Known::Remains { operation, fingerprint })
}

/// Enters the operation under its request id, if it has one.
pub fn remember(connection: &Connection, operation: &Operation, request: &Request) -> rusqlite::Result<()> {
    let Some(request_id) = &operation.request_id else {
        return Ok(());
    };
    let mut others = connection.prepare_cached("SELECT 1 FROM requests WHERE request_id = ? AND operation_id != ?")?;
    let key = if others.exists([request_id, &operation.id])? {
        format!("{request_id}\n{}", operation.caller)
    } else {
        request_id.clone()
    };
    let mut replace = connection.prepare_cached("REPLACE INTO requests VALUES (?, ?, ?, ?, NULL)")?;
    replace.execute(params![key, &*fingerprint(request), operation.id, operation.created])?;
    Ok(())
}

/// Whether a request id that was used at `oldest` or later stands for the operation.
pub fn needs_remains(connection: &Connection, seq: i64, oldest: i64) -> rusqlite::Result<bool> {
    let query = "SELECT 1 FROM operations JOIN requests ON id = operation_id WHERE seq = ? AND created >= ?";
    connection.prepare_cached(query)?.exists([seq, oldest])
}

pub fn keep_remains(connection: &Connection, seq: i64, mut operation: Operation) -> rusqlite::Result<()> {
    operation.decisions.clear();
    set_remains(connection, seq, &encode::<format::Operation>(&operation))
}

/// Notes that nothing is kept of the operation.
pub fn lose_operation(connection: &Connection, seq: i64) -> rusqlite::Result<()> {
    set_remains(connection, seq, LOST)
}

/// Notes that nothing is known any more of the request id in that row.
pub fn lose_row(connection: &Connection, rowid: i64) -> rusqlite::Result<()> {
    connection.execute("UPDATE requests SET remains = ? WHERE rowid = ?", params![LOST, rowid])?;
    Ok(())
}

fn set_remains(connection: &Connection, seq: i64, remains: &str) -> rusqlite::Result<()> {
    let update = "UPDATE requests SET remains = ? WHERE operation_id = (SELECT id FROM operations WHERE seq = ?)";
    connection.prepare_cached(update)?.execute(params![remains, seq])?;
    Ok(())
}

/// Forgets the request ids from before `oldest` whose operations have left the history.
pub fn expire(connection: &Connection, oldest: i64) -> rusqlite::Result<()> {
    let mut delete = connection.prepare_cached("DELETE FROM requests WHERE remains IS NOT NULL AND created < ?")?;
    delete.execute([oldest])?;
    Ok(())
}
