//! `hostler resize-disk`.

use clap::Args;
use hostler_api::v1;
use hostler_core::names::{Name, Serial};
use hostler_core::problem::Invalid;
use hostler_core::units::Size;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, examples};

/// Grow a managed disk or the root disk, while the guest runs too
#[derive(Args)]
#[command(after_help = examples(&["hostler resize-disk dev --serial root --size 100GiB"]))]
pub struct ResizeDisk {
    /// The workspace
    pub name: Name,
    /// The disk, or `root` for the root disk
    #[arg(long)]
    pub serial: Serial,
    /// The new size; a disk never shrinks
    #[arg(long)]
    pub size: Size,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for ResizeDisk {
    type Message = v1::ResizeDiskRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let (name, serial, size) = (self.name.to_string(), self.serial.to_string(), self.size.to_string());
        Ok(v1::ResizeDiskRequest {
            name,
            serial,
            size,
            ..Default::default()
        })
    }
}
