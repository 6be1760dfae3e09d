//! `hostlerd`, the agent of one host.
//!
//! Dependencies point one way: `grpc -> operations -> {policy, journal, host}`, and those three never import one
//! another. docs/development/architecture.md follows a request through them. The public modules are those that tests
//! need to run an agent in process; they are no interface for other programs.

pub mod access;
mod accounts;
mod agent_user;
mod check;
mod clock;
#[cfg(test)]
mod compatibility;
pub mod errors;
mod grpc;
pub mod hiding;
pub mod host;
pub mod journal;
mod keyed;
pub mod known_images;
mod logging;
mod manual;
mod memory;
pub mod metrics;
pub mod operations;
pub mod policy;
mod program;
mod reload;
mod serve;
pub mod settings;
mod state_folder;
mod sync;

pub use self::program::main;
