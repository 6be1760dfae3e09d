//! The command line of `hostler host`.

use clap::Subcommand;

use super::help::examples;

#[derive(Subcommand)]
pub enum Host {
    /// Show what the host can do, and the CPUs, memory and storage that exist, are allotted and are used
    ///
    /// A client whose rules hide some workspaces sees only what is allotted to its own, and no figures of use.
    #[command(after_help = examples(&["hostler host info", "hostler host info --json | jq .host.memory"]))]
    Info,
}
