//! The agent's memory, in SQLite: the records, the catalogue, and every operation from its intent to its end.
//! docs/stored-format.md describes what is stored.
//!
//! ```text
//! Journal ─┬─> Memory      records and catalogue, for reading without a wait
//!          └─> Database    one connection: what is owed, what is set aside, when the reserve is used
//!                └─> Writer ─> tables ─> format
//! ```
//!
//! A write has reached the disk when it returns.

mod contents;
mod database;
pub mod description;
mod error;
mod files;
mod format;
mod handle;
mod history;
mod inspect;
mod memory;
mod reserve;
mod revision;
mod schema;
mod tables;
#[cfg(test)]
mod tests;
mod write;
mod writer;

pub use self::error::JournalError;
pub use self::format::{Plan as StoredPlan, decode, encode, fingerprint};
pub use self::handle::Journal;
pub use self::inspect::{Examination, backup, examine};
pub use self::revision::Revision;
pub use self::tables::retention::Retention;
pub use self::tables::set_aside::SetAside;
pub use self::write::{Unfinished, Write};
