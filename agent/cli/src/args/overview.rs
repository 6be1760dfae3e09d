//! The arguments of the commands that look at many workspaces: `list`, `top` and `disk ls`.

use clap::{Args, Subcommand};
use hostler_core::names::Name;
use hostler_core::units::Span;

use super::help::examples;
use crate::selector::Selector;

/// List the workspaces, with their addresses and uptime, and mark those with trouble or pending changes
#[derive(Args)]
#[command(after_help = examples(&[
    "hostler list",
    "hostler list --label team=data",
    "hostler list --selector env=prod,tier!=db",
    "hostler list --adoptable",
]))]
pub struct List {
    /// Only those with this label, and with exactly this value if one is given; any other text is read as a selector;
    /// may be repeated
    #[arg(short, long = "label", value_name = "KEY[=VALUE]")]
    pub labels: Vec<String>,
    /// Only those whose labels match: k=v, k!=v, k, !k, k in (a,b) or k notin (a,b), joined by commas; may be repeated
    #[arg(long = "selector", value_name = "SELECTOR")]
    pub selectors: Vec<Selector>,
    /// Also list the libvirt domains that `hostler adopt` could take on
    #[arg(long)]
    pub adoptable: bool,
}

/// Show what each running workspace uses of the CPUs, the memory, the disks and the network
///
/// On a terminal the table is renewed until Ctrl-C. In a pipe, or with --json, it is printed once.
#[derive(Args)]
#[command(after_help = examples(&["hostler top", "hostler top --interval 10s --json"]))]
pub struct Top {
    /// How long each measurement takes, from 100ms to 1m
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    pub interval: Span,
    /// Print one table and exit, on a terminal too
    #[arg(long)]
    pub once: bool,
}

#[derive(Subcommand)]
pub enum Disk {
    /// List the disks and roots that Hostler made, kept ones too, with the room that each takes
    #[command(visible_alias = "list", after_help = examples(&["hostler disk ls", "hostler disk ls dev"]))]
    Ls {
        /// Only this workspace's; it may have been deleted
        name: Option<Name>,
    },
}
