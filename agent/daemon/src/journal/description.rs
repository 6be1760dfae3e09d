//! A record as a document of its own, for the file in which a workspace's folder describes itself.

use hostler_core::record::Record;
use serde::{Deserialize, Serialize};

use super::error::JournalError;
use super::format::{self, Stored};
use super::revision::Revision;
use super::schema::FORMAT;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    format: u32,
    revision: i64,
    record: format::Record,
}

/// The one key that a description of any format has.
#[derive(Deserialize)]
struct Version {
    format: u32,
}

/// The document holds all of `record`, so the caller takes the secrets out first.
pub fn encode(record: &Record, revision: Revision) -> String {
    let description = Description {
        format: FORMAT,
        revision: revision.number(),
        record: format::Record::store(record),
    };
    let json = serde_json::to_string_pretty(&description).expect("a description is plain data");
    json + "\n"
}

pub fn decode(text: &str) -> Result<(Record, Revision), JournalError> {
    let version: Version = format::parse(text.as_bytes()).map_err(JournalError::Description)?;
    if version.format > FORMAT {
        return Err(JournalError::NewerDescription {
            found: version.format,
            known: FORMAT,
        });
    }
    let description: Description = format::parse(text.as_bytes()).map_err(JournalError::Description)?;
    Ok((description.record.load(), Revision::from_number(description.revision)))
}
