//! libvirt's domain XML: reading it, writing it for a new workspace, and editing it in place.
//!
//! Every change after creation is an [`Edit`] of the text that libvirt holds, so what Hostler does not know survives.
//! No edit writes an existing element anew. It starts from a copy, and changes the attributes that it is about.

mod address;
pub mod display;
mod drive;
mod drive_edit;
mod edit;
mod element;
mod error;
mod find;
pub mod jobs;
mod parse;
mod path;
pub mod render;
mod requirements;
pub mod route;
pub mod setting;
mod tpm_state;
mod trial;
mod tuning;

pub use self::address::DrivePlace;
pub use self::drive::{Drive, DriveAddress, boot_disk};
pub use self::edit::{Edit, Filter, Part};
pub use self::error::XmlError;
pub use self::parse::{Definition, Interface, NetworkTags, Volumes};
pub use self::path::{FollowedPaths, OddPath, WrittenPath};
pub use self::requirements::{Attachment, TaggedNic};
pub use self::tuning::{Tunable, Tuning};
use crate::units::keywords;

keywords! {
    State {
        Absent = "absent",
        Off = "off",
        /// Off, with its memory in a managed-save image.
        Saved = "saved",
        Running = "running",
        Paused = "paused",
        Suspended = "suspended",
        Crashed = "crashed",
        ShuttingDown = "shutting-down",
    }
}

impl State {
    /// Whether it has a QEMU process.
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Absent | Self::Off | Self::Saved)
    }

    /// Whether the guest can go on from where it is, with the devices that it has.
    pub fn can_continue(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Suspended | Self::Saved)
    }
}

keywords! {
    /// Why a guest is paused.
    Pause {
        User = "user",
        IoError = "io-error",
        /// libvirt is saving, dumping, snapshotting, migrating or starting it.
        Job = "libvirt-job",
    }
}

/// A domain as libvirt reports it.
#[derive(Clone, Debug)]
pub struct Domain {
    pub state: State,
    pub pause: Option<Pause>,
    /// What the next cold boot uses.
    pub persistent: Definition,
    /// What the guest has now, or had when its memory was saved.
    pub live: Option<Definition>,
    pub is_persistent: bool,
    pub autostart: bool,
    pub snapshots: usize,
}

impl Domain {
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.live.iter().chain([&self.persistent])
    }

    /// The live definition if there is one.
    pub fn current(&self) -> &Definition {
        self.live.as_ref().unwrap_or(&self.persistent)
    }
}
