//! The arguments of the commands for the whole host.

use clap::{Args, Subcommand};

use super::flags::{Ceiling, ShutdownFlags};
use super::help::examples;

#[derive(Subcommand)]
pub enum Host {
    /// Show what the host can do, and the CPUs, memory and storage that exist, are allotted and are used
    ///
    /// A client whose rules hide some workspaces sees only what is allotted to its own, and no figures of use.
    #[command(after_help = examples(&["hostler host info", "hostler host info --json | jq .host.memory"]))]
    Info,
    Drain(Drain),
    Resume(Resume),
}

/// Stop every running workspace as policy says, side by side, and remember which
///
/// Exits with 0 only if all of them went down. Further drains add to what is remembered, until `hostler host resume`.
#[derive(Args)]
#[command(after_help = examples(&["hostler host drain --dry-run", "hostler host drain --hibernate"]))]
pub struct Drain {
    /// Ask policy to save each guest's memory to a file, so that it goes on from where it was
    #[arg(long, conflicts_with = "force")]
    pub hibernate: bool,
    /// The host is going down: cancel other operations, hibernate a guest that stays up, and wait for
    /// supervisor.shutdown_grace if that fails too
    #[arg(long)]
    pub for_shutdown: bool,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: HostChangeFlags,
}

/// Start the workspaces that were drained, and no others
///
/// Exits with 0 only if all of them started. One that did not stays drained, so the command can be repeated.
#[derive(Args)]
#[command(after_help = examples(&["hostler host resume"]))]
pub struct Resume {
    /// Have the agent go on trying those that do not start, for supervisor.boot_patience
    #[arg(long)]
    pub keep_trying: bool,
    #[command(flatten)]
    pub change: HostChangeFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Options of a change of the host")]
pub struct HostChangeFlags {
    /// Show each workspace's plan and what policy says to it, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Refuse each plan that disturbs more than this [default: what the command implies]
    #[arg(long, value_name = "CLASS", ignore_case = true)]
    pub max_disruption: Option<Ceiling>,
    /// Makes a repeat safe: each workspace's operation gets the request id ID/NAME
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
    /// Print the operations' ids as soon as they are running or queued, for `hostler wait` or `hostler cancel`
    #[arg(long)]
    pub no_wait: bool,
}
