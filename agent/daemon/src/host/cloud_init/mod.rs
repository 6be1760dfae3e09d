//! How far cloud-init has come in a guest, on any host. Nothing here does I/O.
//!
//! The guest agent reads cloud-init's own result, and is believed first. Without it, the serial console tells.
//!
//! cloud-init's messages quote commands, their output and user-data, and so may quote secrets. The history outlives a
//! guest, and is open to clients that may not read its console. So only the names of modules are taken from a guest.

mod console;
mod final_message;
mod status;

pub use self::console::ConsoleStatus;
pub use self::status::{Failure, Failures, NoAnswer, Phase, Status};

/// What the two sources say at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Evidence {
    pub agent: Result<Status, NoAnswer>,
    /// `None` if the console has no log that can be read.
    pub console: Option<ConsoleStatus>,
}
