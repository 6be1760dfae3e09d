//! The host: libvirt, disks, the image store and the guests. It observes and acts, and decides nothing.
//!
//! Nothing here waits without a limit, and nothing blocks the async runtime.

mod bounded;
pub mod console;
mod contents;
mod domains;
mod files;
mod guest;
mod header;
mod inventory;
pub mod libvirt;
mod probe;
mod reach;
mod stamp;
pub mod store;
pub mod tool;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::observed::HostConfig;
use hostler_core::problem::{Problem, Reason};
use hostler_core::units::Size;

pub use self::domains::Swap;
pub use self::files::make_folder;
use self::libvirt::Libvirt;
pub use self::probe::link;
pub use self::reach::QemuUser;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    /// The call may or may not have happened.
    #[error("libvirt cannot be reached: {0}")]
    Unreachable(String),
    #[error("{0}")]
    TimedOut(String),
    #[error("{0}")]
    Failed(String),
}

impl From<HostError> for Problem {
    fn from(error: HostError) -> Self {
        let reason = match error {
            HostError::Unreachable(_) => Reason::HostUnavailable,
            HostError::TimedOut(_) => Reason::TimedOut,
            HostError::Failed(_) => Reason::StepFailed,
        };
        Self::new(reason, error.to_string())
    }
}

impl From<hostler_core::domain::XmlError> for HostError {
    fn from(error: hostler_core::domain::XmlError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Names the action and its subject in an error.
trait Doing<T> {
    fn doing(self, what: impl Display) -> Result<T, HostError>;
}

impl<T> Doing<T> for std::io::Result<T> {
    fn doing(self, what: impl Display) -> Result<T, HostError> {
        self.map_err(|error| HostError::Failed(format!("cannot {what}: {error}")))
    }
}

pub struct Host {
    pub site: Arc<HostConfig>,
    pub libvirt: Libvirt,
    /// How long one disk may take to be inspected.
    probe_timeout: Duration,
    /// Of an upload or a download, and of an image once it is decompressed.
    largest_file: Size,
    stuck: bounded::Stuck,
    digests: store::Digests,
    last_inventory: inventory::Last,
    qemu_user: tokio::sync::OnceCell<QemuUser>,
}

impl Host {
    pub fn new(site: Arc<HostConfig>, libvirt: Libvirt, probe_timeout: Duration, largest_file: Size) -> Self {
        let (stuck, digests, last_inventory, qemu_user) = Default::default();
        Self {
            site,
            libvirt,
            probe_timeout,
            largest_file,
            stuck,
            digests,
            last_inventory,
            qemu_user,
        }
    }
}
