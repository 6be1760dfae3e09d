//! `hostler clone`.

use clap::Args;
use hostler_api::v1;
use hostler_core::names::{Name, PlainName};
use hostler_core::problem::Invalid;

use super::contract::{VerbArgs, text};
use crate::args::{ChangeFlags, examples};

/// Create a workspace that begins with another's root and managed disks
///
/// The two share what has been written so far, so it takes no time and no room. The source runs on. The clone gets an
/// identity of its own, has no external disks and no secrets, and is left off.
#[derive(Args)]
#[command(after_help = examples(&["hostler clone dev dev-2", "hostler clone dev trial --snapshot before-upgrade"]))]
pub struct CloneWorkspace {
    /// The workspace to begin with
    pub source: Name,
    /// A name for the new workspace
    pub name: Name,
    /// Begin with this snapshot [default: the source as it is now]
    #[arg(long)]
    pub snapshot: Option<PlainName>,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for CloneWorkspace {
    type Message = v1::CloneWorkspaceRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        Ok(v1::CloneWorkspaceRequest {
            name: self.name.to_string(),
            source: self.source.to_string(),
            snapshot: text(&self.snapshot).unwrap_or_default(),
            ..Default::default()
        })
    }
}
