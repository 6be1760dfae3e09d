//! How the operating system on a root disk behaves.

use std::time::Duration;

use tokio::time::Instant;

/// What a guest prints on its console when it becomes ready. The lab's real guests print the same.
pub const READY: &str = "guest ready";

/// How long a guest takes to do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    AtOnce,
    After(Duration),
    Never,
}

impl Delay {
    pub const fn seconds(count: u64) -> Self {
        Self::After(Duration::from_secs(count))
    }

    /// When the guest is done, if it begins now.
    pub(crate) fn deadline(self) -> Option<Instant> {
        match self {
            Self::AtOnce => Some(Instant::now()),
            Self::After(delay) => Some(Instant::now() + delay),
            Self::Never => None,
        }
    }
}

/// The default is a healthy guest that does all that it is asked, at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Behaviour {
    /// From the first request to shut down, by the button or the guest agent, until it is off.
    pub shuts_down: Delay,
    /// From its boot until it prints [`READY`], starts its guest agent, has an address and listens on every port.
    pub becomes_ready: Delay,
    pub has_agent: bool,
    /// It has the script that reads the secrets CD again.
    pub takes_secrets: bool,
    /// It holds shut each tray that has a medium.
    pub locks_trays: bool,
    /// It lets go of a virtio disk when asked. A SCSI disk leaves without its consent.
    pub releases_disks: bool,
    /// It writes to each writable disk as soon as it has it.
    pub writes_to_disks: bool,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            shuts_down: Delay::AtOnce,
            becomes_ready: Delay::AtOnce,
            has_agent: true,
            takes_secrets: true,
            locks_trays: false,
            releases_disks: true,
            writes_to_disks: false,
        }
    }
}

impl Behaviour {
    /// A machine with no operating system. It never becomes ready, and ignores every request.
    pub fn deaf() -> Self {
        Self {
            shuts_down: Delay::Never,
            becomes_ready: Delay::Never,
            has_agent: false,
            takes_secrets: false,
            locks_trays: false,
            releases_disks: false,
            writes_to_disks: false,
        }
    }
}
