//! The flags that commands share, and the arguments of the commands that are no verbs.

mod backups;
mod flags;
mod help;
mod host;
mod overview;
pub mod policy;
#[cfg(feature = "policy-tools")]
pub mod policy_tools;
mod snapshots;
mod spec_flags;
mod stores;
mod targets;

use std::path::PathBuf;

use clap::Args;
use hostler_core::names::{Name, PlainName};

pub use self::backups::{Backup, CreateBackup, RestoreBackup};
pub use self::flags::*;
pub use self::help::{EXIT_CODES, examples, overview};
pub use self::host::{Drain, Host, HostChangeFlags, Resume};
pub use self::overview::{Disk, List, Top};
pub use self::snapshots::Snapshot;
pub use self::spec_flags::SpecFlags;
pub use self::stores::*;
pub use self::targets::Targets;

/// Show past operations, the newest first, with every verdict of policy
#[derive(Args)]
#[command(after_help = examples(&["hostler history dev --limit 5", "hostler history --id build-42 --json"]))]
pub struct History {
    /// Only this workspace's operations
    pub name: Option<Name>,
    /// How many to show
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// Show one operation with its steps and every plugin's vote, by its id or its request id
    #[arg(long, conflicts_with_all = ["name", "limit"])]
    pub id: Option<String>,
}

/// Print the log of a workspace's serial console
///
/// A pipe gets the bytes that the guest wrote. A terminal gets their text and colours, and no other escape sequence.
#[derive(Args)]
#[command(after_help = examples(&["hostler logs dev --follow", "hostler logs dev --previous"]))]
pub struct Logs {
    /// The workspace
    pub name: Name,
    /// Keep printing what the guest writes, until interrupted
    #[arg(short, long, conflicts_with = "previous")]
    pub follow: bool,
    /// The boot before the current one, such as that of a root that was taken back
    #[arg(short, long)]
    pub previous: bool,
}

/// Type on a running guest's serial console
///
/// Ctrl+] leaves it. What the guest writes reaches the terminal as it is, and the console log too.
#[derive(Args)]
#[command(after_help = examples(&["hostler console dev"]))]
pub struct Console {
    /// The workspace
    pub name: Name,
    /// End the session of whoever has the console now
    #[arg(long)]
    pub take_over: bool,
}

/// Issue a CA, and certificates for the agent and its clients
///
/// Writes ca.pem, server.pem and client-NAME.pem, each with its .key file. A CA that is in the folder is used again.
/// No key is ever overwritten, so running the same command later renews the certificates.
#[derive(Args)]
#[command(after_help = examples(&[
    "hostler certs ./tls --host kvm1.example.com --host 192.0.2.10 --client coder",
    "hostler certs ./tls --client alice --days 90",
    "hostler certs ./tls --server kvm2 --host kvm2.example.com",
]))]
#[command(group = clap::ArgGroup::new("subjects").required(true).multiple(true))]
pub struct Certs {
    /// The folder for the files; it is created if need be
    pub dir: PathBuf,
    /// A DNS name or IP address by which clients reach the agent; may be repeated
    #[arg(long = "host", value_name = "HOST", group = "subjects")]
    pub hosts: Vec<String>,
    /// Write the agent's files as server-NAME.pem and .key, so that one folder serves several agents
    #[arg(long, value_name = "NAME", requires = "hosts")]
    pub server: Option<PlainName>,
    /// A client, by the name that the agent's rules and history know it by; may be repeated
    #[arg(long = "client", value_name = "NAME", group = "subjects")]
    pub clients: Vec<PlainName>,
    /// How long the certificates are valid; a new CA lasts ten years longer
    #[arg(long, default_value_t = 730, value_parser = clap::value_parser!(u32).range(1..=36500))]
    pub days: u32,
}
