//! The commands that lead into a running guest: `ssh`, `ssh-config`, `forward`, `exec` and `cp`.

mod copy;
mod exec;
mod forward;
mod host_keys;
mod location;
mod ssh;
mod ssh_config;
mod ssh_options;
mod tunnel;

use clap::Subcommand;

use crate::args::Globals;
use crate::failure::{Exit, Failure};

#[derive(Subcommand)]
pub enum Command {
    Ssh(ssh::Ssh),
    SshConfig(ssh_config::SshConfig),
    #[command(hide = true)]
    SshProxy(ssh::Proxy),
    Forward(forward::Forward),
    Exec(exec::Exec),
    Cp(copy::Copy),
}

pub async fn run(command: Command, globals: &Globals) -> Result<(), Failure> {
    match command {
        Command::Ssh(args) => args
            .run(globals)
            .await
            .map_err(|failure| failure.with_exit(Exit::SshFailed)),
        Command::SshConfig(args) => args.run(globals).await,
        Command::SshProxy(args) => args.run(globals).await,
        Command::Forward(args) => args.run(globals).await,
        Command::Exec(args) => args
            .run(globals)
            .await
            .map_err(|failure| failure.with_exit(Exit::ExecFailed)),
        Command::Cp(args) => args.run(globals).await,
    }
}

/// Two commands exit as a program in the guest did, so each has one code for all failures of its own.
pub fn exit_for_own_failures(command: &str) -> Option<Exit> {
    match command {
        "ssh" => Some(Exit::SshFailed),
        "exec" => Some(Exit::ExecFailed),
        _ => None,
    }
}
