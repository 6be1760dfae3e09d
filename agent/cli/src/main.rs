//! `hostler`, the client. It keeps no state: it turns a command line into calls to the agent, and their replies into
//! text and an exit code.
//!
//! `command_line` parses the words, `verbs`, `guest` and `commands` run them, and `change` is the one way in which a mutation is
//! sent and followed.

mod advice;
mod args;
mod backup;
mod change;
mod command_line;
mod commands;
mod completion;
mod connect;
mod failure;
mod guest;
mod input;
mod listing;
mod output;
mod policy;
mod random;
mod selector;
mod upload;
mod verbs;

use std::process::ExitCode;

use crate::failure::{Exit, Failure};

fn run() -> Result<(), Failure> {
    let cli = command_line::parse(std::env::args_os().collect())?;
    // One call at a time needs no worker threads, and starting them would show in the time of `get`.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::new(Exit::Unreachable, format!("cannot set up network I/O: {error}")))?;
    let result = runtime.block_on(commands::run(cli.command, &cli.globals));
    // A name look-up that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if failure.exit != Exit::Done {
                output::error(&failure.message);
            }
            ExitCode::from(failure.exit as u8)
        }
    }
}
