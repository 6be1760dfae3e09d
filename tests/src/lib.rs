//! The lab: a private libvirtd, real guests and a real agent for each test. See docs/development/testing.md.
//!
//! This is test support, so whatever goes wrong panics, with the evidence in the message.

mod agent;
mod cache;
mod domain;
mod guest;
mod http;
mod lab;
mod mirror;
mod process;
mod settings;
mod wait;

pub use agent::Agent;
pub use domain::Domain;
pub use guest::{BootSector, CLEAN_SHUTDOWN, Guest, POWER_BUTTON, READY, TinyLinux};
pub use http::HttpServer;
pub use lab::{Filesystem, Lab};
pub use mirror::Mirror;
pub use process::{Outcome, Running, run, spawn};
pub use wait::{wait_until, wait_until_within};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// The address of Hostler's Terraform provider.
pub const PROVIDER: &str = "terraform.local/hostler/hostler";
