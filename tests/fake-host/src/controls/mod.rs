//! What a test does to the host behind the agent's back, and how it reads the result.

mod files;
mod guest;
mod libvirtd;
mod virsh;

pub use self::files::{Files, FilesCopy, Trust};
pub use self::guest::GuestControl;
pub use self::libvirtd::Libvirtd;
pub use self::virsh::Virsh;
