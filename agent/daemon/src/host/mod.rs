//! The host: libvirt, disks, the stores and the guests. [`Host`] is all that the rest of the agent knows of it.

pub mod cloud_init;
mod contract;
pub mod counters;
mod error;
pub mod inside;
pub mod real;
pub mod wait;

pub use self::contract::{
    DESCRIPTION_FILE, DescriptionFile, Flaw, GuestAddress, Host, ListedDomain, LogPart, LogText, MediumChange, Moment,
    OpenFile, Progress, Scratch, Scrutiny, SerialPort, Space, StoredFile, Swap, TpmState, Usage, View, Wakeup,
};
pub use self::error::{HostError, HostErrorKind};
