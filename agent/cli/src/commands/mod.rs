//! Runs each command.

mod certs;
mod console;
mod disks;
mod drain;
mod events;
pub mod history;
mod host_info;
mod inspect;
mod list;
mod manual;
mod snapshots;
mod stores;
mod top;

use crate::args::{Disk, Globals, Host};
use crate::command_line::Command;
use crate::failure::Failure;
use crate::{backup, change, completion, guest, verbs};

pub async fn run(command: Command, globals: &Globals) -> Result<(), Failure> {
    match command {
        Command::Verb(verb) => verbs::run(verb, globals).await,
        Command::Guest(command) => guest::run(command, globals).await,
        Command::Snapshot(command) => snapshots::run(command, globals).await,
        Command::Backup(command) => backup::run(command, globals).await,
        Command::Iso(command) => stores::iso(command, globals).await,
        Command::Image(command) => stores::image(command, globals).await,
        Command::Host(Host::Drain(args)) => drain::drain(args, globals).await,
        Command::Host(Host::Resume(args)) => drain::resume(args, globals).await,
        Command::Get { name } => inspect::get(&name, globals).await,
        Command::List(args) => list::run(args, globals).await,
        Command::Top(args) => top::run(&args, globals).await,
        Command::Disk(Disk::Ls { name }) => disks::list(name.as_deref(), globals).await,
        Command::History(args) => history::run(args, globals).await,
        Command::Events { name, after } => events::run(name.as_deref(), after, globals).await,
        Command::Logs(args) => inspect::logs(&args, globals).await,
        Command::Console(args) => console::run(&args, globals).await,
        Command::Wait { id } => change::wait(&id, globals).await,
        Command::Cancel { id } => change::cancel(&id, globals).await,
        Command::Host(Host::Info) => host_info::run(globals).await,
        Command::Policy(command) => crate::policy::run(command, globals).await,
        Command::Certs(args) => certs::run(&args, globals),
        Command::Completions { shell, names_for } => match names_for {
            Some(line) => completion::print_names(shell, &line).await,
            None => completion::print_script(shell),
        },
        Command::Manual { man, markdown } => manual::write(man.as_deref(), markdown.as_deref()),
    }
}
