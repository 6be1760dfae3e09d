//! The documents that the journal stores, as types of their own. docs/stored-format.md describes them.
//!
//! Core's types change with the planner, and these change only with a new format. Each lists every field and variant
//! of its core type, so an addition there does not compile until somebody decides how it is stored.
//!
//! These types read the documents of format 1 too. Format 2 adds variants, fields that are left out when they are unset
//! or empty, [`Update`], and tables that `schema` lists.

mod action;
mod convert;
#[cfg(test)]
pub mod coverage;
mod effect;
mod facts;
mod json;
mod operation;
mod plan;
mod policy;
mod power;
mod problem;
mod record;
mod request;
mod spec;
mod update;
mod values;

pub use self::convert::Stored;
pub use self::facts::Workspace as WorkspaceFacts;
pub use self::json::{Damage, decode, encode, parse, to_json};
pub use self::operation::Operation;
pub use self::plan::Plan;
pub use self::power::PowerRecord;
pub use self::record::{Entry, Record, shelf_key};
pub use self::request::{Request, fingerprint};
pub use self::update::Update;
