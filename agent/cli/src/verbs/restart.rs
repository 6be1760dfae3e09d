//! `hostler restart`.

use clap::Args;
use hostler_api::v1;
use hostler_core::problem::Invalid;

use super::contract::{ManyVerbArgs, VerbArgs};
use crate::args::{ChangeFlags, ShutdownFlags, Targets, examples};

/// Shut a guest down as policy says, boot it cold, and wait until it is ready
///
/// The changes that wait for a cold boot come into force.
#[derive(Args)]
#[command(after_help = examples(&["hostler restart dev", "hostler restart dev --never-force --timeout 10m", "hostler restart web-1 web-2"]))]
pub struct Restart {
    #[command(flatten)]
    pub targets: Targets,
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
            force,
            never_force,
            timeout,
            ..Default::default()
        })
    }
}

impl ManyVerbArgs for Restart {
    const DEED: &'static str = "restarted";

    fn targets(&self) -> &Targets {
        &self.targets
    }

    fn for_workspace(request: Self::Message, name: String) -> Self::Message {
        v1::RestartRequest { name, ..request }
    }
}
