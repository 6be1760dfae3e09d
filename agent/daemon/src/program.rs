//! The command line of `hostlerd`, and its exit codes.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use hostler_core::text::printable;

use crate::host::Scrutiny;
use crate::operations::StepInterceptor;
use crate::settings::{Settings, SettingsError};
use crate::{check, journal, logging, manual, memory, serve};

/// The exit code for a mistake in the settings, after which systemd does not try again.
const BAD_SETTINGS: u8 = 2;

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
pub(crate) struct Arguments {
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
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Test the host and the settings, and list every problem with its remedy; exit 1 if there is an error
    #[command(after_help = "Example:\n  hostlerd check --config /etc/hostler/hostlerd.toml")]
    Check {
        /// Read every stored image and ISO in full, and count a damaged one as an error
        #[arg(long)]
        verify_store: bool,
    },
    /// Copy the database to a new file, safely, whether or not the agent runs; the copy holds secrets
    #[command(after_help = "Example:\n  hostlerd backup /var/backups/hostler.db")]
    Backup {
        /// The file to write, which must not exist yet
        file: PathBuf,
    },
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

/// The whole program. Every step passes through `interceptor`; the real agent gives [`crate::operations::Direct`].
pub fn main(interceptor: Arc<dyn StepInterceptor>) -> ExitCode {
    let error = match run(Arguments::parse(), interceptor) {
        Ok(code) => return code,
        Err(error) => error,
    };
    for line in format!("{error:#}").lines() {
        eprintln!("hostlerd: {}", printable(line));
    }
    if error.is::<SettingsError>() {
        ExitCode::from(BAD_SETTINGS)
    } else {
        ExitCode::FAILURE
    }
}

fn run(arguments: Arguments, interceptor: Arc<dyn StepInterceptor>) -> anyhow::Result<ExitCode> {
    let settings_file = arguments.config.or_else(Settings::default_file);
    match arguments.command {
        Some(Command::Manual { man, completions }) => {
            manual::write(Arguments::command(), &man, &completions).context("cannot write the manual")?;
        }
        Some(Command::Backup { file }) => back_up(&Settings::load(settings_file.as_deref())?, &file)?,
        Some(Command::Check { verify_store }) => {
            let scrutiny = if verify_store { Scrutiny::Full } else { Scrutiny::Quick };
            if !in_runtime(&arguments.log, check::check(settings_file.as_deref(), scrutiny)) {
                return Ok(ExitCode::FAILURE);
            }
        }
        None => {
            let settings = Settings::load(settings_file.as_deref())?;
            in_runtime(&arguments.log, serve::serve(settings, settings_file, interceptor))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn back_up(settings: &Settings, file: &Path) -> anyhow::Result<()> {
    let state_dir = settings.state_dir();
    journal::backup(state_dir.as_path(), file)
        .with_context(|| format!("cannot copy the database in {state_dir} to {}", file.display()))
}

/// Sets the process up as an agent's, and runs `work` to its end.
fn in_runtime<T>(log_filter: &str, work: impl Future<Output = T>) -> T {
    // What the agent makes may hold secrets, so it is private unless it is opened on purpose.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    // ring is the provider that builds everywhere with no more than a C compiler, and tonic uses it too.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    memory::keep_little();
    logging::start(log_filter);
    let runtime = tokio::runtime::Runtime::new().expect("the system has threads to spare");
    let result = runtime.block_on(work);
    // A call that libvirt or a hung mount never answers must not keep the agent from ending.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}
