//! Hostler's pure core. It reads no file and no clock: the agent observes the host, and this crate decides.

pub mod capabilities;
pub mod description;
pub mod difference;
pub mod domain;
pub mod effect;
pub mod facts;
pub mod folder_name;
pub mod observed;
pub mod operation;
pub mod plan;
pub mod policy;
pub mod record;
pub mod request;
pub mod roles;
pub mod spec;
mod values;

pub use self::values::{limits, names, problem, remedy, text, units};
