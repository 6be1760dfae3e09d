//! The key of the digests that stand in for secret text.

use hostler_core::names::Sensitive;
use hostler_core::spec::DigestKey;
use rusqlite::{Connection, OptionalExtension};

/// Makes a new key if the row was removed. If that cannot be stored, it lasts only until the agent stops.
pub fn read_or_make(connection: &Connection) -> rusqlite::Result<DigestKey> {
    let stored = connection.query_row("SELECT key FROM digest_key", [], |row| row.get(0));
    let key: Vec<u8> = match stored.optional()? {
        Some(key) => key,
        None => make(connection)?,
    };
    Ok(DigestKey(Sensitive::new(hex::encode(key))))
}

fn make(connection: &Connection) -> rusqlite::Result<Vec<u8>> {
    let key: Vec<u8> = connection.query_row("SELECT randomblob(32)", [], |row| row.get(0))?;
    if let Err(error) = connection.execute("INSERT INTO digest_key VALUES (?)", [&key]) {
        tracing::warn!("cannot store a new digest key, so digests will change at the next start: {error}");
    }
    Ok(key)
}
