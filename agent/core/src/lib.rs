//! Hostler's pure core. It reads no file and no clock: the agent observes the host, and this crate decides.

pub mod backup;
pub mod capabilities;
pub mod census;
pub mod checksum_list;
pub mod description;
pub mod difference;
pub mod domain;
pub mod download;
pub mod effect;
pub mod facts;
pub mod folder_name;
pub mod layers;
pub mod merge;
pub mod observed;
pub mod operation;
pub mod plan;
pub mod policy;
pub mod portable;
pub mod power;
pub mod readiness;
pub mod record;
pub mod request;
pub mod roles;
pub mod room;
mod root;
pub mod session;
pub mod snapshot;
pub mod spec;
pub mod supervision;
mod values;

pub use self::values::{limits, names, problem, remedy, text, units};
