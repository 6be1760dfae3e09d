//! The command line of `hostler policy`.

use clap::{Args, Subcommand};
use hostler_core::units::Span;

use super::help::examples;
#[cfg(feature = "policy-tools")]
use super::policy_tools::Tool;

#[derive(Subcommand)]
pub enum Command {
    #[cfg(feature = "policy-tools")]
    #[command(flatten)]
    Tool(Tool),
    /// List the rules and plugins in force, with counts of their calls, refusals and errors
    #[command(visible_alias = "ls", after_help = examples(&["hostler policy list"]))]
    List,
    /// Make the agent load its rules and plugins again, as SIGHUP does
    ///
    /// If any cannot be loaded, the old ones all stay. An operation that is running keeps those that it began with.
    #[command(after_help = examples(&["hostler policy reload"]))]
    Reload,
    Report(Report),
}

/// List what monitored rules and plugins would have refused, and what callers have overridden
///
/// It reads the history, which has no dry runs.
#[derive(Args)]
#[command(after_help = examples(&["hostler policy report", "hostler policy report needs-owner --since 7d"]))]
pub struct Report {
    /// Only this rule or plugin
    pub name: Option<String>,
    /// Only operations that began this recently, such as 24h or 7d [default: the whole history]
    #[arg(long, value_name = "DURATION")]
    pub since: Option<Span>,
}
