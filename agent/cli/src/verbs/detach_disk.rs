//! `hostler detach-disk`.

use clap::Args;
use hostler_api::v1;
use hostler_core::names::{Name, Serial};
use hostler_core::problem::Invalid;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, examples};

/// Remove a data disk from a workspace, once the guest has let go of it
///
/// A disk that the guest agent reports as mounted is refused. If there is no guest agent to ask, the plan warns.
#[derive(Args)]
#[command(after_help = examples(&["hostler detach-disk dev --serial scratch"]))]
pub struct DetachDisk {
    /// The workspace
    pub name: Name,
    /// The disk
    #[arg(long)]
    pub serial: Serial,
    /// Leave a running guest alone; the disk is gone at its next boot
    #[arg(long)]
    pub next_boot: bool,
    /// Delete the disk's file too, which only a managed disk allows
    #[arg(long)]
    pub delete_disk: bool,
    /// Unplug the disk even if the guest has it mounted
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for DetachDisk {
    type Message = v1::DetachDiskRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let (name, serial) = (self.name.to_string(), self.serial.to_string());
        Ok(v1::DetachDiskRequest {
            name,
            serial,
            next_boot: self.next_boot,
            delete_disk: self.delete_disk,
            force: self.force,
            ..Default::default()
        })
    }
}
