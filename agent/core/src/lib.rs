//! Hostler's pure core. It reads no file and no clock: the agent observes the host, and this crate decides.

pub mod facts;
pub mod limits;
pub mod names;
pub mod policy;
pub mod problem;
pub mod spec;
pub mod text;
pub mod units;
