//! Runs each command.

mod certs;
mod console;
mod events;
pub mod history;
mod host_info;
mod inspect;
mod manual;
mod stores;
mod upload;

use crate::args::{Globals, Host};
use crate::command_line::Command;
use crate::failure::Failure;
use crate::{change, verbs};

pub async fn run(command: Command, globals: &Globals) -> Result<(), Failure> {
    match command {
        Command::Verb(verb) => verbs::run(verb, globals).await,
        Command::Iso(command) => stores::iso(command, globals).await,
        Command::Image(command) => stores::image(command, globals).await,
        Command::Get { name } => inspect::get(&name, globals).await,
        Command::List { labels } => inspect::list(&labels, globals).await,
        Command::History(args) => history::run(args, globals).await,
        Command::Events { name, after } => events::run(name.as_deref(), after, globals).await,
        Command::Logs(args) => inspect::logs(&args, globals).await,
        Command::Console(args) => console::run(&args, globals).await,
        Command::Wait { id } => change::wait(&id, globals).await,
        Command::Cancel { id } => change::cancel(&id, globals).await,
        Command::Host(Host::Info) => host_info::run(globals).await,
        Command::Policy(command) => crate::policy::run(command, globals).await,
        Command::Certs(args) => certs::run(&args, globals),
        Command::Completions { shell } => manual::completions(shell),
        Command::Manual { man, markdown } => manual::write(man.as_deref(), markdown.as_deref()),
    }
}
