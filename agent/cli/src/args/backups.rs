//! The arguments of the commands for backups.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use hostler_core::names::{Name, PlainName};

use super::flags::ChangeFlags;
use super::help::examples;

#[derive(Subcommand)]
pub enum Backup {
    Create(CreateBackup),

    /// List the backups in a folder, the oldest first; needs no agent
    #[command(visible_alias = "list", after_help = examples(&["hostler backup ls /backups"]))]
    Ls {
        /// The folder
        dir: PathBuf,
    },

    /// Read every byte of the backups in a folder, and compare it with its digest; needs no agent
    ///
    /// Exits with 1 if a backup cannot be restored.
    #[command(after_help = examples(&["hostler backup verify /backups"]))]
    Verify {
        /// The folder
        dir: PathBuf,
        /// Only the backup with this id
        #[arg(long, value_name = "ID")]
        backup: Option<PlainName>,
    },

    /// Remove each workspace's older backups, and the files that no backup needs; needs no agent
    #[command(after_help = examples(&["hostler backup prune /backups --keep 7"]))]
    Prune {
        /// The folder
        dir: PathBuf,
        /// How many backups of each workspace stay
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
        keep: u32,
        /// Show what would go, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },

    Restore(RestoreBackup),
}

/// Copy a workspace into a folder on this machine, while its guest runs on
///
/// Only the files that the folder lacks are sent. After an interruption, the same command goes on where it stopped.
#[derive(Args)]
#[command(after_help = examples(&["hostler backup create dev /backups", "hostler backup create db /backups --external"]))]
#[command(mut_arg("no_wait", |flag| flag.hide(true)))]
pub struct CreateBackup {
    /// The workspace
    pub name: Name,
    /// The folder; it is made if its parent exists, and several workspaces may share it
    pub dir: PathBuf,
    /// Add full copies of the disks that snapshots do not cover, such as external ones
    #[arg(long)]
    pub external: bool,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Create a workspace from a backup, on any host
///
/// It is left off. It keeps its UUID, MAC addresses and TPM, unless the host has that UUID already.
#[derive(Args)]
#[command(after_help = examples(&[
    "hostler backup restore /backups dev",
    "hostler backup restore /backups dev-old --backup 20270131-040000-2519fc",
]))]
pub struct RestoreBackup {
    /// The folder
    pub dir: PathBuf,
    /// A name for the new workspace
    pub name: Name,
    /// The backup's id [default: the newest of the workspace NAME, or else of the folder's only workspace]
    #[arg(long, value_name = "ID")]
    pub backup: Option<PlainName>,
    /// A spec with the keys that are to differ from the backup's, such as `networks`, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    #[command(flatten)]
    pub change: ChangeFlags,
}
