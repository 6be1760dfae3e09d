//! Runs each command.

mod certs;
mod console;
mod events;
pub mod history;
mod inspect;
mod manual;
mod stores;
mod upload;
mod workspace;

use crate::args::{Command, Globals};
use crate::change::{self, submit};
use crate::failure::Failure;

pub async fn run(command: Command, globals: &Globals) -> Result<(), Failure> {
    match command {
        Command::Start(args) => submit(workspace::start(&args)?.into(), &args.change, globals).await,
        Command::Update(args) => submit(workspace::update(&args)?.into(), &args.change, globals).await,
        Command::Restart(args) => submit(workspace::restart(&args).into(), &args.change, globals).await,
        Command::Stop(args) => submit(workspace::stop(&args).into(), &args.change, globals).await,
        Command::Rebuild(args) => submit(workspace::rebuild(&args)?.into(), &args.change, globals).await,
        Command::Rollback(args) => submit(workspace::rollback(&args).into(), &args.change, globals).await,
        Command::Delete(args) => submit(workspace::delete(&args).into(), &args.change, globals).await,
        Command::AttachDisk(args) => submit(workspace::attach_disk(&args)?.into(), &args.change, globals).await,
        Command::DetachDisk(args) => submit(workspace::detach_disk(&args).into(), &args.change, globals).await,
        Command::ResizeDisk(args) => submit(workspace::resize_disk(&args).into(), &args.change, globals).await,
        Command::Label(args) => submit(workspace::label(&args)?.into(), &args.change, globals).await,
        Command::Adopt(args) => submit(workspace::adopt(&args).into(), &args.change, globals).await,
        Command::Release(args) => submit(workspace::release(&args).into(), &args.change, globals).await,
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
        Command::Policy(command) => crate::policy::run(command, globals).await,
        Command::Certs(args) => certs::run(&args, globals),
        Command::Completions { shell } => manual::completions(shell),
        Command::Manual { man, markdown } => manual::write(man.as_deref(), markdown.as_deref()),
    }
}
