//! `hostler release`.

use clap::Args;
use hostler_api::v1;
use hostler_core::names::Name;
use hostler_core::problem::Invalid;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, examples};

/// Forget a workspace, and leave its domain and files as they are
#[derive(Args)]
#[command(after_help = examples(&["hostler release legacy-vm"]))]
pub struct Release {
    /// The domain
    pub name: Name,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Release {
    type Message = v1::ReleaseRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        Ok(v1::ReleaseRequest {
            name: self.name.to_string(),
            ..Default::default()
        })
    }
}
