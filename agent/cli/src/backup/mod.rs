//! The commands for backups, which lie in a folder on this machine.
//!
//! | Part | Job |
//! |---|---|
//! | `folder` | The manifests and files of the backups that are whole |
//! | `staging`, `receive` | The files of a backup that is under way |
//! | `create`, `restore` | The two commands that speak to an agent |
//! | `listing`, `verify`, `prune` | The commands that need none |

mod create;
mod folder;
mod interruption;
mod listing;
mod prune;
mod receive;
mod restore;
mod staging;
mod verify;

use crate::args::{Backup, Globals};
use crate::failure::Failure;

pub async fn run(command: Backup, globals: &Globals) -> Result<(), Failure> {
    match command {
        Backup::Create(args) => create::run(&args, globals).await,
        Backup::Ls { dir } => listing::run(&dir, globals),
        Backup::Verify { dir, backup } => verify::run(&dir, backup.as_ref(), globals),
        Backup::Prune { dir, keep, dry_run } => prune::run(&dir, keep as usize, dry_run, globals),
        Backup::Restore(args) => restore::run(&args, globals).await,
    }
}
