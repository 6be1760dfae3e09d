//! `hostler exec`: runs a program in a guest, through its guest agent.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use clap::Args;
use hostler_api::v1;
use hostler_core::limits;
use hostler_core::names::Name;
use hostler_core::units::Span;
use tokio::time::timeout;

use crate::args::{Globals, examples};
use crate::connect::connect;
use crate::failure::{Exit, Failure};
use crate::input::limited;
use crate::output;

/// After this long, a user is told what the command waits for.
const SLOW_INPUT: Duration = Duration::from_secs(2);
const NO_SUCH_PROGRAM: i32 = 127;

/// Run a program in a guest as root, through its guest agent, and exit as it did
///
/// It needs no network. Standard input is read to its end first, unless it is a terminal, and the output comes when the
/// program has ended. For a program that asks questions or writes much, use `hostler ssh`. The exit code is 125 if
/// Hostler itself fails.
#[derive(Args)]
#[command(after_help = examples(&["hostler exec dev -- systemctl is-active docker", "hostler exec dev -- sh < setup.sh"]))]
pub struct Exec {
    /// The workspace
    name: Name,
    /// Give the program no input, and leave standard input unread
    #[arg(short, long)]
    no_stdin: bool,
    /// End the program after this long, such as 90s [default: no limit]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// The program and its arguments, which no shell expands
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub async fn run(self, globals: &Globals) -> Result<(), Failure> {
        let mut client = connect(globals).await?;
        let stdin = if self.no_stdin { Vec::new() } else { read_input().await? };
        let is_one_line = matches!(&self.command[..], [only] if only.contains(' '));
        let call = client.exec(v1::ExecRequest {
            name: self.name.to_string(),
            command: self.command,
            stdin,
        });
        let reply = match self.timeout {
            None => call.await,
            Some(limit) => timeout(limit.0, call).await.map_err(|_| {
                let message =
                    format!("the program did not finish within {limit}, and is told to end; its output is lost");
                Failure::new(Exit::Failed, message)
            })?,
        };
        let finished = reply?.into_inner();
        let shown = if globals.json {
            output::json(&finished)
        } else {
            pass_on(&finished)
        };
        if is_one_line && finished.exit_code == NO_SUCH_PROGRAM {
            output::hint("no shell splits the command; leave its quotes out, or put `sh -c` before it");
        }
        match shown {
            Err(failure) if failure.exit != Exit::Done => Err(failure),
            _ => std::process::exit(exit_code(finished.exit_code)),
        }
    }
}

async fn read_input() -> Result<Vec<u8>, Failure> {
    if std::io::stdin().is_terminal() {
        return Ok(Vec::new());
    }
    let mut reading = tokio::task::spawn_blocking(|| limited::read_all(std::io::stdin(), limits::EXEC_INPUT));
    let read = match timeout(SLOW_INPUT, &mut reading).await {
        Ok(read) => read,
        Err(_) => {
            output::hint("waiting for the end of standard input; --no-stdin leaves it unread");
            reading.await
        }
    };
    let input = read.expect("reading does not panic");
    input.map_err(|error| {
        Failure::usage(format!(
            "standard input: {error}; `hostler cp` carries a file of any size"
        ))
    })
}

/// The bytes go out as they are, to a terminal too, as they would with ssh.
fn pass_on(finished: &v1::ExecResponse) -> Result<(), Failure> {
    let printed = output::print(&finished.stdout);
    // With nobody there to read it, the exit code still counts.
    let _ = std::io::stderr().write_all(&finished.stderr);
    for (stream, is_cut) in [("output", finished.stdout_cut), ("error", finished.stderr_cut)] {
        if is_cut {
            let limit = limits::EXEC_OUTPUT;
            output::warning(&format!(
                "the program's standard {stream} was cut to its last {limit}; have it write to a file, and fetch that \
                 with `hostler cp`"
            ));
        }
    }
    printed
}

/// Windows has larger codes, whose last byte may be 0.
fn exit_code(in_guest: i32) -> i32 {
    u8::try_from(in_guest).unwrap_or(u8::MAX).into()
}
