//! `hostler policy`. `list`, `reload` and `report` only talk to the agent. The other commands run plugins here, with the agent's
//! own evaluator, and come with the feature `policy-tools`.

mod agent;
mod pages;
#[cfg(feature = "policy-tools")]
mod recorded;
mod report;
#[cfg(feature = "policy-tools")]
mod tools;

use crate::args::Globals;
use crate::args::policy::Command;
#[cfg(feature = "policy-tools")]
use crate::args::policy_tools::Tool;
use crate::failure::Failure;

pub async fn run(command: Command, globals: &Globals) -> Result<(), Failure> {
    match command {
        #[cfg(feature = "policy-tools")]
        Command::Tool(tool) => match tool {
            Tool::New { dir } => tools::new(&dir, globals),
            Tool::Check(plugin) => tools::check(&plugin, globals),
            Tool::Eval(args) => tools::eval(&args, globals),
            Tool::Test(args) => tools::test(&args, globals),
            Tool::Save(args) => recorded::save(args, globals).await,
            Tool::Replay(args) => recorded::replay(args, globals).await,
        },
        Command::List => agent::list(globals).await,
        Command::Report(args) => report::run(&args, globals).await,
        Command::Reload => agent::reload(globals).await,
    }
}
