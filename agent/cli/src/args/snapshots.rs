//! The arguments of the commands for snapshots.

use clap::Subcommand;
use hostler_core::names::{Name, PlainName};

use super::flags::{ChangeFlags, ShutdownFlags};
use super::help::examples;

#[derive(Subcommand)]
pub enum Snapshot {
    /// Capture the root and every managed disk at one instant
    ///
    /// The guest runs on. If it has a guest agent, its filesystems are frozen for that instant. The UEFI variables and
    /// the TPM's state are captured too. External disks are not, and the plan names them.
    #[command(after_help = examples(&["hostler snapshot create dev before-upgrade"]))]
    Create {
        /// The workspace
        name: Name,
        /// A name for the snapshot
        snapshot: PlainName,
        #[command(flatten)]
        change: ChangeFlags,
    },

    /// List a workspace's snapshots, the oldest first
    #[command(visible_alias = "list", after_help = examples(&["hostler snapshot ls dev"]))]
    Ls {
        /// The workspace
        name: Name,
    },

    /// Remove a snapshot, and free the room that only it takes
    #[command(after_help = examples(&["hostler snapshot rm dev before-upgrade"]))]
    Rm {
        /// The workspace
        name: Name,
        /// The snapshot
        snapshot: PlainName,
        #[command(flatten)]
        change: ChangeFlags,
    },

    /// Return to a snapshot
    ///
    /// What it replaces becomes a snapshot too, and is put back if the guest does not become ready. Later snapshots
    /// stay. A stopped workspace stays stopped.
    #[command(after_help = examples(&["hostler snapshot restore dev before-upgrade --dry-run"]))]
    Restore {
        /// The workspace
        name: Name,
        /// The snapshot
        snapshot: PlainName,
        #[command(flatten)]
        shutdown: ShutdownFlags,
        #[command(flatten)]
        change: ChangeFlags,
    },
}
