//! `hostler restart`.

use clap::Args;
use hostler_api::v1;
use hostler_core::names::Name;
use hostler_core::problem::Invalid;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, ShutdownFlags, examples};

/// Shut a guest down as policy says, boot it cold, and wait until it is ready
///
/// The changes that wait for a cold boot come into force.
#[derive(Args)]
#[command(after_help = examples(&["hostler restart dev", "hostler restart dev --never-force --timeout 10m"]))]
pub struct Restart {
    /// The workspace
    pub name: Name,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Restart {
    type Message = v1::RestartRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let (force, never_force, timeout) = self.shutdown.fields();
        Ok(v1::RestartRequest {
            name: self.name.to_string(),
            force,
            never_force,
            timeout,
            ..Default::default()
        })
    }
}
