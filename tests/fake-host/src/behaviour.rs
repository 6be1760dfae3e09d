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
        self.deadline_from(Instant::now())
    }

    pub(crate) fn deadline_from(self, began: Instant) -> Option<Instant> {
        match self {
            Self::AtOnce => Some(began),
            Self::After(delay) => Some(began + delay),
            Self::Never => None,
        }
    }
}

/// What a guest's agent finds of cloud-init once the guest is up. A test prints cloud-init's lines on the console itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudInit {
    /// The guest has no cloud-init, or its agent is confined.
    Unseen,
    Disabled,
    Running,
    Succeeded,
    Degraded,
    /// The module with this name has failed.
    Failed(&'static str),
}

/// The default is a healthy guest that does all that it is asked, at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Behaviour {
    /// From the first request to shut down, by the button or the guest agent, until it is off.
    pub shuts_down: Delay,
    /// From its boot until it prints [`READY`], starts its guest agent, has an address and listens on every port.
    pub becomes_ready: Delay,
    pub has_agent: bool,
    /// Its agent has `guest-exec` enabled.
    pub runs_commands: bool,
    pub cloud_init: CloudInit,
    /// It has the script that reads the secrets CD again.
    pub takes_secrets: bool,
    /// It holds shut each tray that has a medium.
    pub locks_trays: bool,
    /// It lets go of a virtio disk when asked. A SCSI disk leaves without its consent.
    pub releases_disks: bool,
    /// From the first request to let go of a virtio disk until it does so, if it releases disks at all.
    pub release_takes: Delay,
    /// It writes to each writable disk as soon as it has it.
    pub writes_to_disks: bool,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            shuts_down: Delay::AtOnce,
            becomes_ready: Delay::AtOnce,
            has_agent: true,
            runs_commands: true,
            cloud_init: CloudInit::Succeeded,
            takes_secrets: true,
            locks_trays: false,
            releases_disks: true,
            release_takes: Delay::AtOnce,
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
            runs_commands: false,
            cloud_init: CloudInit::Unseen,
            takes_secrets: false,
            locks_trays: false,
            releases_disks: false,
            release_takes: Delay::AtOnce,
            writes_to_disks: false,
        }
    }
}
