//! The ways into a running guest. getting_started.rs has `ssh`, which needs the Debian guest.

mod copy;
mod exec;
mod forward;

use std::fs::File;

use hostler_tests::{Outcome, run};

use crate::support::Host;

const WITH_AGENT: &str = "ready = { agent = true }";

/// Runs the client with `input` on its standard input.
fn feed(host: &Host, arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let input = File::open(host.write("input", input)).unwrap();
    run(host.agent.command(arguments).stdin(input))
}
