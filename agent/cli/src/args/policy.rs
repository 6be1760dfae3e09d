//! The command line of `hostler policy`.

use clap::Subcommand;

use super::help::examples;
#[cfg(feature = "policy-tools")]
use super::policy_tools::Tool;

#[derive(Subcommand)]
pub enum Command {
    #[cfg(feature = "policy-tools")]
    #[command(flatten)]
    Tool(Tool),
    /// List the plugins in force, with counts of their calls, refusals and errors
    #[command(visible_alias = "ls", after_help = examples(&["hostler policy list"]))]
    List,
    /// Make the agent load its plugins again, as SIGHUP does
    ///
    /// If any cannot be loaded, the old ones all stay. An operation that is running keeps those that it began with.
    #[command(after_help = examples(&["hostler policy reload"]))]
    Reload,
}
