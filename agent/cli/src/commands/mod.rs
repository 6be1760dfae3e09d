//! Runs each command.

mod certs;
mod console;
mod drain;
mod events;
pub mod history;
mod host_info;
mod inspect;
mod manual;
mod snapshots;
mod stores;

use crate::args::{Globals, Host};
use crate::command_line::Command;
use crate::failure::Failure;
use crate::{backup, change, verbs};

pub async fn run(command: Command, globals: &Globals) -> Result<(), Failure> {
    match command {
        Command::Verb(verb) => verbs::run(verb, globals).await,
        Command::Snapshot(command) => snapshots::run(command, globals).await,
        Command::Backup(command) => backup::run(command, globals).await,
        Command::Iso(command) => stores::iso(command, globals).await,
        Command::Image(command) => stores::image(command, globals).await,
        Command::Host(Host::Drain(args)) => drain::drain(args, globals).await,
        Command::Host(Host::Resume(args)) => drain::resume(args, globals).await,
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
