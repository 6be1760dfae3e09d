//! `hostler stop`.

use clap::Args;
use hostler_api::v1;
use hostler_core::problem::Invalid;

use super::contract::{ManyVerbArgs, VerbArgs};
use crate::args::{ChangeFlags, ClaimFlag, ShutdownFlags, Targets, examples};

/// Shut a guest down as policy says, and wait until it is off
#[derive(Args)]
#[command(after_help = examples(&["hostler stop dev", "hostler stop dev --never-force --timeout 30m", "hostler stop -l env=test --dry-run", "hostler stop --all"]))]
pub struct Stop {
    #[command(flatten)]
    pub targets: Targets,
    /// Ask policy to save the guest's memory to a file, so that the next start resumes it
    #[arg(long, conflicts_with = "force")]
    pub hibernate: bool,
    /// Succeed if there is no such workspace, or if none matches the selector
    #[arg(long)]
    pub if_exists: bool,
    #[command(flatten)]
    pub claim: ClaimFlag,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Stop {
    type Message = v1::StopRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let (force, never_force, timeout) = self.shutdown.fields();
        Ok(v1::StopRequest {
            hibernate: self.hibernate,
            if_exists: self.if_exists,
            force,
            never_force,
            timeout,
            claim: self.claim.field(),
            ..Default::default()
        })
    }
}

impl ManyVerbArgs for Stop {
    const DEED: &'static str = "stopped";

    fn targets(&self) -> &Targets {
        &self.targets
    }

    fn for_workspace(request: Self::Message, name: String) -> Self::Message {
        v1::StopRequest { name, ..request }
    }

    fn may_find_none(&self) -> bool {
        self.if_exists
    }
}
