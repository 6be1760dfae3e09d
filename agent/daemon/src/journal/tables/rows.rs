//! Reading a row that may be damaged.

use hostler_core::names::Digest;
use rusqlite::Row;

use crate::journal::format::Damage;

/// A value, or the row that should have held it. An error of SQLite itself is not one of these: it fails the caller.
pub type Readable<T> = Result<T, Unreadable>;

/// Where a row is. Each number is the row's id in its table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Record(i64),
    Power(i64),
    Entry(i64),
    IsoToRemove(i64),
    /// With its updates, and with its plan if it has not ended.
    Operation(i64),
    /// The request and the plan of an operation that has not ended.
    Plan(i64),
    Request(i64),
}

/// A row that cannot be read, and that is still in its place.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub place: Place,
    /// The row in words, such as "the record of `dev`".
    pub subject: String,
    pub cause: Damage,
    /// The workspaces and catalogue entries whose files it may need.
    pub pins: Vec<String>,
}

impl Unreadable {
    pub fn new(place: Place, subject: String, cause: Damage) -> Self {
        Self {
            place,
            subject,
            cause,
            pins: Vec::new(),
        }
    }
}

/// Returns the values that could be read, and adds the other rows to `unreadable`.
pub fn sift<T>(rows: Vec<Readable<T>>, unreadable: &mut Vec<Unreadable>) -> Vec<T> {
    let mut values = Vec::new();
    for row in rows {
        match row {
            Ok(value) => values.push(value),
            Err(row) => unreadable.push(row),
        }
    }
    values
}

/// A text column, which damage may have left with bytes that are not UTF-8.
pub fn bytes<'a>(row: &'a Row, column: &str) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_bytes()?)
}

pub fn optional_bytes<'a>(row: &'a Row, column: &str) -> rusqlite::Result<Option<&'a [u8]>> {
    Ok(row.get_ref(column)?.as_bytes_or_null()?)
}

/// A key column, to name its row by.
pub fn key(row: &Row, column: &str) -> rusqlite::Result<String> {
    Ok(String::from_utf8_lossy(bytes(row, column)?).into_owned())
}

pub fn digest(text: &str) -> Result<Digest, Damage> {
    text.parse().map_err(|_| Damage::Digest)
}
