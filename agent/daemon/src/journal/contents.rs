//! What the agent reads when it starts. `hostlerd check` reads the same, so that the two agree.

use hostler_core::names::Digest;
use hostler_core::power::PowerRecord;
use hostler_core::record::{Entry, Record};
use rusqlite::Connection;

use super::revision::Revision;
use super::tables::rows::{Unreadable, sift};
use super::tables::set_aside::{self, SetAside};
use super::tables::{power, records, unfinished};
use super::write::Unfinished;

pub struct Contents {
    pub records: Vec<(Record, Revision)>,
    pub power: Vec<(String, PowerRecord)>,
    pub catalogue: Vec<Entry>,
    pub isos_to_remove: Vec<Digest>,
    pub unfinished: Vec<Unfinished>,
    /// The rows that were set aside earlier.
    pub set_aside: Vec<SetAside>,
    /// The rows that are still to be set aside.
    pub unreadable: Vec<Unreadable>,
}

impl Contents {
    pub fn read(connection: &Connection, format: u32) -> rusqlite::Result<Self> {
        let mut unreadable = Vec::new();
        Ok(Self {
            records: sift(records::read_records(connection, format)?, &mut unreadable),
            power: sift(power::read_all(connection, format)?, &mut unreadable),
            catalogue: sift(records::read_catalogue(connection)?, &mut unreadable),
            isos_to_remove: sift(records::read_isos_to_remove(connection, format)?, &mut unreadable),
            unfinished: sift(unfinished::read_all(connection, format)?, &mut unreadable),
            set_aside: set_aside::read_all(connection, format)?,
            unreadable,
        })
    }
}
