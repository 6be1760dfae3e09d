//! What a host can do. The agent reads it from libvirt, QEMU and the kernel, and the planner refuses what is lacking.
//!
//! Only what is known to be missing is refused here. Whatever could not be found out is left to libvirt's own verdict.

pub mod apparmor;
mod feature;
mod firmware;
mod host;
mod network;
pub mod selinux;
mod version;

pub use self::feature::Feature;
pub use self::firmware::{FirmwareChoice, Uefi};
pub use self::host::{Accelerator, Capabilities, Component, Kvm, Qemu, SecurityDriver, SystemDaemon};
pub use self::network::{Network, NetworkKind};
pub use self::version::Version;
