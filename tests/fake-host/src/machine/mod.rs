//! All the state of a fake host, as plain values that can be cloned. Nothing here waits.

mod abilities;
pub mod chains;
pub mod console;
pub mod description;
pub mod devices;
mod domain;
mod domains;
mod filesystem;
mod guest;
pub mod inside;
pub mod inspect;
pub mod inventory;
pub mod layers;
pub mod readiness;
mod serial;
mod store;
mod vlans;
pub mod volumes;

use std::sync::Arc;

use hostler_core::observed::HostConfig;

use self::abilities::Abilities;
pub use self::domain::Counts;
use self::domains::Domains;
pub use self::filesystem::{FileSystem, Node};
pub use self::guest::Guest;
use self::store::Store;

/// What libvirtd does with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemon {
    Running,
    Stopped,
    /// Its socket accepts, and it does not answer.
    Frozen,
}

#[derive(Clone)]
pub struct Machine {
    pub files: FileSystem,
    pub store: Store,
    pub domains: Domains,
    pub daemon: Daemon,
    pub abilities: Abilities,
    /// How often the host has been rebooted.
    pub reboots: u32,
}

impl Machine {
    /// It has the folders that an agent makes at its start, and the allowed ones.
    pub fn new(config: Arc<HostConfig>) -> Self {
        let mut files = FileSystem::default();
        for name in ["workspaces", "images", "isos", "tmp"] {
            files.make_folders(&config.state_dir.join(name));
        }
        for folder in &config.allowed_paths {
            files.make_folders(folder);
        }
        Self {
            files,
            store: Store::new(config),
            domains: Domains::default(),
            daemon: Daemon::Running,
            abilities: Abilities::default(),
            reboots: 0,
        }
    }

    /// Lets the guests do what is due by now.
    pub fn catch_up(&mut self) {
        self.domains.catch_up(&mut self.files);
    }
}
