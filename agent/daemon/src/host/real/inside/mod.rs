//! The ways into a running guest: TCP through a bridge or through QEMU's NAT, and programs and files through the guest
//! agent.

mod bridge;
mod files;
mod ports;
mod programs;
mod user_nat;

pub use self::files::GuestFiles;
pub use self::ports::GuestPorts;
pub use self::programs::GuestPrograms;
