//! The records of the workspaces, the catalogue, and the ISO files that wait to be removed.

use hostler_core::names::{Digest, Name, PlainName};
use hostler_core::record::{Entry, Record, Shelf};
use rusqlite::{Connection, params};

use super::rows::{Place, Readable, Unreadable, bytes, digest, key};
use crate::journal::format::{self, decode, encode, shelf_key};
use crate::journal::revision::Revision;

pub fn read_records(connection: &Connection, format: u32) -> rusqlite::Result<Vec<Readable<(Record, Revision)>>> {
    let mut query = connection.prepare(match format {
        1 => "SELECT rowid, name, record, 0 AS revision FROM workspaces",
        _ => "SELECT rowid, name, record, revision FROM workspaces",
    })?;
    let rows = query.query_map([], |row| {
        let revision = Revision::from_number(row.get("revision")?);
        let name = key(row, "name")?;
        Ok(match decode::<format::Record>(bytes(row, "record")?) {
            Ok(record) => Ok((record, revision)),
            Err(cause) => Err(Unreadable {
                place: Place::Record(row.get("rowid")?),
                subject: format!("the record of `{name}`"),
                cause,
                pins: vec![name],
            }),
        })
    })?;
    rows.collect()
}

pub fn save(connection: &Connection, record: &Record, revision: Revision) -> rusqlite::Result<()> {
    let json = encode::<format::Record>(record);
    let mut replace = connection.prepare_cached("REPLACE INTO workspaces VALUES (?, ?, ?)")?;
    replace.execute(params![&*record.name, json, revision.number()])?;
    Ok(())
}

pub fn forget(connection: &Connection, name: &Name) -> rusqlite::Result<()> {
    connection.execute("DELETE FROM workspaces WHERE name = ?", [&**name])?;
    Ok(())
}

pub fn read_catalogue(connection: &Connection) -> rusqlite::Result<Vec<Readable<Entry>>> {
    let mut query = connection.prepare("SELECT rowid, shelf, name, entry FROM catalogue")?;
    let rows = query.query_map([], |row| {
        let place = Place::Entry(row.get("rowid")?);
        let (shelf, name) = (key(row, "shelf")?, key(row, "name")?);
        let entry = decode::<format::Entry>(bytes(row, "entry")?);
        Ok(entry.map_err(|cause| {
            let subject = format!("the entry of the {shelf} `{name}`");
            let mut row = Unreadable::new(place, subject, cause);
            // A prune removes an image that has no name. Nothing removes such an ISO.
            if shelf == shelf_key(Shelf::Images) {
                row.pins.push(pin_of_entry(Shelf::Images, &name));
            }
            row
        }))
    })?;
    rows.collect()
}

/// No workspace's name has a slash.
pub fn pin_of_entry(shelf: Shelf, name: &str) -> String {
    format!("{}/{name}", shelf_key(shelf))
}

pub fn list(connection: &Connection, entry: &Entry) -> rusqlite::Result<()> {
    let values = params![shelf_key(entry.shelf), &*entry.name, encode::<format::Entry>(entry)];
    connection.execute("REPLACE INTO catalogue VALUES (?, ?, ?)", values)?;
    Ok(())
}

pub fn unlist(connection: &Connection, shelf: Shelf, name: &PlainName) -> rusqlite::Result<()> {
    let values = [shelf_key(shelf), name];
    connection.execute("DELETE FROM catalogue WHERE shelf = ? AND name = ?", values)?;
    Ok(())
}

pub fn read_isos_to_remove(connection: &Connection, format: u32) -> rusqlite::Result<Vec<Readable<Digest>>> {
    if format == 1 {
        return Ok(Vec::new());
    }
    let mut query = connection.prepare("SELECT rowid, digest FROM isos_to_remove")?;
    let rows = query.query_map([], |row| {
        let place = Place::IsoToRemove(row.get("rowid")?);
        let text = key(row, "digest")?;
        let subject = format!("the removal of the ISO file `{text}`");
        Ok(digest(&text).map_err(|cause| Unreadable::new(place, subject, cause)))
    })?;
    rows.collect()
}

pub fn set_awaits_removal(connection: &Connection, digest: &Digest, waits: bool) -> rusqlite::Result<()> {
    let statement = if waits {
        "INSERT OR IGNORE INTO isos_to_remove VALUES (?)"
    } else {
        "DELETE FROM isos_to_remove WHERE digest = ?"
    };
    connection.execute(statement, [&**digest])?;
    Ok(())
}
