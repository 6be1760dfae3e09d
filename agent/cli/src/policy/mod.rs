//! `hostler policy`. `list` and `reload` only talk to the agent. The other commands run plugins here, with the agent's
//! own evaluator, and come with the feature `policy-tools`.

mod agent;
#[cfg(feature = "policy-tools")]
mod args;
#[cfg(feature = "policy-tools")]
mod recorded;
#[cfg(feature = "policy-tools")]
mod tools;

use clap::Subcommand;

use crate::args::{Globals, examples};
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    #[cfg(feature = "policy-tools")]
    #[command(flatten)]
    Tool(args::Tool),
    /// List the plugins in force, with counts of their calls, refusals and errors
    #[command(visible_alias = "ls", after_help = examples(&["hostler policy list"]))]
    List,
    /// Make the agent load its plugins again, as SIGHUP does
    ///
    /// If any cannot be loaded, the old ones all stay. An operation that is running keeps those that it began with.
    #[command(after_help = examples(&["hostler policy reload"]))]
    Reload,
}

pub async fn run(command: Command, globals: &Globals) -> Result<(), Failure> {
    match command {
        #[cfg(feature = "policy-tools")]
        Command::Tool(tool) => match tool {
            args::Tool::New { dir } => tools::new(&dir, globals),
            args::Tool::Check(plugin) => tools::check(&plugin, globals),
            args::Tool::Eval(args) => tools::eval(&args, globals),
            args::Tool::Test(args) => tools::test(&args, globals),
            args::Tool::Save(args) => recorded::save(args, globals).await,
            args::Tool::Replay(args) => recorded::replay(args, globals).await,
        },
        Command::List => agent::list(globals).await,
        Command::Reload => agent::reload(globals).await,
    }
}
