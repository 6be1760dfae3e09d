//! Hostler's pure core. It reads no file and no clock: the agent observes the host, and this crate decides.

pub mod description;
pub mod difference;
pub mod domain;
pub mod facts;
pub mod limits;
pub mod names;
pub mod observed;
pub mod operation;
pub mod plan;
pub mod policy;
pub mod problem;
pub mod record;
pub mod request;
pub mod spec;
pub mod text;
pub mod units;
