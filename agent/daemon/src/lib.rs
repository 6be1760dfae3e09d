//! `hostlerd`, the agent of one host.
//!
//! Dependencies point one way: `grpc -> operations -> {policy, journal, host}`, and those three never import one
//! another. docs/architecture.md follows a request through them.

mod access;
mod check;
mod clock;
#[cfg(test)]
mod compatibility;
mod errors;
mod grpc;
pub mod host;
pub mod journal;
mod keyed;
mod logging;
mod manual;
mod memory;
mod metrics;
mod operations;
mod policy;
mod serve;
mod settings;
mod sync;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

pub use self::operations::{Direct, Effects, Performance};
use self::settings::Settings;

/// The Hostler agent: runs libvirt workspaces under Wasm policy.
///
/// It runs with no settings: on qemu:///system as root, otherwise on qemu:///session. HOSTLERD_* variables go over
/// the file, with `__` between a table and its key. SIGHUP reloads plugins and client rules; SIGTERM ends the agent
/// and leaves guests running.
#[derive(Parser)]
#[command(
    name = "hostlerd",
    version,
    after_help = "Examples:\n  hostlerd check\n  hostlerd --config /etc/hostler/hostlerd.toml"
)]
struct Arguments {
    /// The settings, in TOML [default: for root, /etc/hostler/hostlerd.toml if it exists]
    #[arg(long, global = true, value_name = "FILE", env = "HOSTLERD_CONFIG")]
    config: Option<PathBuf>,
    /// What to log, such as `debug`
    #[arg(
        long,
        global = true,
        value_name = "FILTER",
        env = "HOSTLERD_LOG",
        default_value = "info"
    )]
    log: String,
    #[command(subcommand)]
    command: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Test the host and the settings, and list every problem with its remedy; exit 1 if there is an error
    #[command(after_help = "Example:\n  hostlerd check --config /etc/hostler/hostlerd.toml")]
    Check,
    /// Write the man pages and the shell completions
    #[command(hide = true)]
    Manual {
        /// The folder for the man pages
        #[arg(long, value_name = "DIR")]
        man: PathBuf,
        /// The folder for the completions
        #[arg(long, value_name = "DIR")]
        completions: PathBuf,
    },
}

/// The whole program. `effects` performs each step; the real agent passes [`Direct`].
pub fn main(effects: Box<dyn Effects>) -> ExitCode {
    let mut arguments = Arguments::parse();
    arguments.config = arguments.config.or_else(Settings::default_file);
    if let Some(Action::Manual { man, completions }) = &arguments.command {
        let written = manual::write(Arguments::command(), man, completions);
        return written
            .inspect_err(|error| eprintln!("hostlerd: cannot write the manual: {error}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    // What the agent makes may hold secrets, so it is private unless it is opened on purpose.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    // ring is the provider that builds everywhere with no more than a C compiler, and tonic uses it too.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    memory::keep_little();
    logging::start(&arguments.log);
    let runtime = tokio::runtime::Runtime::new().expect("the system has threads to spare");
    let code = runtime.block_on(async {
        if let Some(Action::Check) = arguments.command {
            return u8::from(!check::check(arguments.config.as_deref()).await);
        }
        let failure = match Settings::load(arguments.config.as_deref()) {
            Ok(settings) => serve::serve(settings, arguments.config, effects)
                .await
                .err()
                .map(|error| (1, format!("{error:#}"))),
            Err(error) => Some((2, error.to_string())),
        };
        failure.map_or(0, |(code, message)| {
            message
                .lines()
                .for_each(|line| eprintln!("hostlerd: {}", hostler_core::text::printable(line)));
            code
        })
    });
    // A call that libvirt or a hung mount never answers must not keep the agent from ending.
    runtime.shutdown_timeout(Duration::from_secs(1));
    ExitCode::from(code)
}
