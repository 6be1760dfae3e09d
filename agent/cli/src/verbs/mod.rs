//! The commands that change workspaces. Each file has one verb's arguments, and the request that they make.

mod adopt;
mod attach_disk;
mod clone;
mod contract;
mod delete;
mod detach_disk;
mod label;
mod many;
mod rebuild;
mod release;
mod resize_disk;
mod restart;
mod rollback;
mod start;
mod stop;
mod update;

use clap::Subcommand;

use self::contract::VerbArgs;
#[cfg(test)]
pub use self::contract::parsed;
use crate::args::Globals;
use crate::change;
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Verb {
    Start(start::Start),
    Update(update::Update),
    Restart(restart::Restart),
    Stop(stop::Stop),
    Rebuild(rebuild::Rebuild),
    Rollback(rollback::Rollback),
    Clone(clone::CloneWorkspace),
    Delete(delete::Delete),
    AttachDisk(attach_disk::AttachDisk),
    DetachDisk(detach_disk::DetachDisk),
    ResizeDisk(resize_disk::ResizeDisk),
    Label(label::Label),
    Adopt(adopt::Adopt),
    Release(release::Release),
}

pub async fn run(verb: Verb, globals: &Globals) -> Result<(), Failure> {
    match verb {
        Verb::Start(args) => many::submit(args, globals).await,
        Verb::Update(args) => submit(args, globals).await,
        Verb::Restart(args) => many::submit(args, globals).await,
        Verb::Stop(args) => many::submit(args, globals).await,
        Verb::Rebuild(args) => submit(args, globals).await,
        Verb::Rollback(args) => submit(args, globals).await,
        Verb::Clone(args) => submit(args, globals).await,
        Verb::Delete(args) => submit(args, globals).await,
        Verb::AttachDisk(args) => submit(args, globals).await,
        Verb::DetachDisk(args) => submit(args, globals).await,
        Verb::ResizeDisk(args) => submit(args, globals).await,
        Verb::Label(args) => submit(args, globals).await,
        Verb::Adopt(args) => submit(args, globals).await,
        Verb::Release(args) => submit(args, globals).await,
    }
}

async fn submit(args: impl VerbArgs, globals: &Globals) -> Result<(), Failure> {
    change::submit(args.request()?.into(), args.flags(), globals).await
}
