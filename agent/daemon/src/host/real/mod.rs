//! The real host: libvirt, QEMU's tools and the file system. It observes and acts, and decides nothing.
//!
//! [`RealHost`] only delegates. Each of its parts is a type in a module of its own:
//!
//! | Part | Job |
//! |---|---|
//! | `domains` | Changes a domain, and sees that the change has happened |
//! | `volumes`, `description`, `handover` | Makes and removes a workspace's files |
//! | `layers`, `open_file` | Makes, shares and reads the files of chains |
//! | `copies` | Copies whole files, for snapshots, backups and published images |
//! | `chains` | Seals and merges a domain's layers, and copies its disks |
//! | `store` | Keeps images and ISOs under their digests |
//! | `guest_agent`, `guest_mounts`, `cloud_init`, `readiness` | Learns what goes on inside a guest |
//! | `inside` | Connects to a guest's ports, and runs programs and copies files in it |
//! | `console` | Reads and keeps the serial console's log |
//! | `inspector` | Finds the facts about a path |
//! | `inventory` | Finds what all domains and records hold |
//! | `capabilities` | Knows what the host can do, and as which user QEMU runs |
//! | `usage` | Measures the use of the CPUs and the memory |
//! | `libvirt` | Makes the calls to libvirt for all of them |
//!
//! Nothing here blocks the async runtime. A function whose comment says "Blocks" is called only on a blocking thread.

mod bounded;
mod capabilities;
mod chains;
mod cloud_init;
mod console;
mod copies;
mod description;
mod disk;
mod domains;
mod files;
mod guest_agent;
mod guest_mounts;
mod handover;
mod header;
mod host;
mod inside;
mod inspector;
mod inventory;
mod io_context;
mod layers;
mod libvirt;
mod odd_paths;
mod open_file;
mod paths;
mod qemu_user;
mod readiness;
mod scratch;
mod stamp;
mod store;
mod tool;
mod usage;
mod volumes;

pub use self::files::make_folders;
pub use self::host::{RealHost, RealHostOptions};
pub use self::libvirt::tpm_folder;
pub use self::store::Shelved;
pub use self::tool::find_tool;
