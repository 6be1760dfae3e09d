//! `hostler rollback`.

use clap::Args;
use hostler_api::v1;
use hostler_core::names::Name;
use hostler_core::problem::Invalid;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, ShutdownFlags, examples};

/// Return to the root disk that the last rebuild replaced
#[derive(Args)]
#[command(after_help = examples(&["hostler rollback dev"]))]
pub struct Rollback {
    /// The workspace
    pub name: Name,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Rollback {
    type Message = v1::RollbackRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let (force, never_force, timeout) = self.shutdown.fields();
        Ok(v1::RollbackRequest {
            name: self.name.to_string(),
            force,
            never_force,
            timeout,
            ..Default::default()
        })
    }
}
