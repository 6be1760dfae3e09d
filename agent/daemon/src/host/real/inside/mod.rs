//! The ways into a running guest: TCP through a bridge or through QEMU's NAT, and programs and files through the guest
//! agent.

mod bridge;
mod channel;
pub mod files;
mod ports;
pub mod programs;
mod switching;
mod user_nat;

pub use self::channel::Channel;
pub use self::ports::GuestPorts;
pub use self::user_nat::is_any_port_open;
