//! The record of each workspace's power.

use hostler_core::names::Name;
use hostler_core::power::PowerRecord;
use rusqlite::{Connection, params};

use super::rows::{Place, Readable, Unreadable, bytes, key};
use crate::journal::format::{self, decode, encode};

/// Each with the name of its workspace.
pub fn read_all(connection: &Connection, format: u32) -> rusqlite::Result<Vec<Readable<(String, PowerRecord)>>> {
    if format == 1 {
        return Ok(Vec::new());
    }
    let mut query = connection.prepare("SELECT rowid, name, record FROM power")?;
    let rows = query.query_map([], |row| {
        let place = Place::Power(row.get("rowid")?);
        let name = key(row, "name")?;
        Ok(match decode::<format::PowerRecord>(bytes(row, "record")?) {
            Ok(record) => Ok((name, record)),
            Err(cause) => Err(Unreadable::new(place, format!("the power record of `{name}`"), cause)),
        })
    })?;
    rows.collect()
}

pub fn save(connection: &Connection, name: &Name, record: &PowerRecord) -> rusqlite::Result<()> {
    let mut replace = connection.prepare_cached("REPLACE INTO power VALUES (?, ?)")?;
    replace.execute(params![&**name, encode::<format::PowerRecord>(record)])?;
    Ok(())
}

pub fn forget(connection: &Connection, name: &Name) -> rusqlite::Result<()> {
    connection.execute("DELETE FROM power WHERE name = ?", [&**name])?;
    Ok(())
}
