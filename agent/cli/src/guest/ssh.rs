//! `hostler ssh`, and the proxy through which the system's ssh reaches the guest.

use std::num::NonZeroU16;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use clap::Args;
use hostler_core::names::{LoginName, Name};
use hostler_core::units::Span;

use super::host_keys;
use super::ssh_options::SshOptions;
use super::tunnel::{Tunnel, Until};
use crate::args::{Globals, examples};
use crate::connect::connect;
use crate::failure::Failure;
use crate::output;

const SSH_PORT: NonZeroU16 = NonZeroU16::new(22).unwrap();

#[derive(Args)]
pub struct LoginFlags {
    /// The user in the guest [default: the image's default user]
    #[arg(short = 'l', long)]
    pub user: Option<LoginName>,
    /// How long to wait for a guest that is still booting
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub wait: Span,
}

/// Log in to a guest with the system's ssh, through the agent
///
/// It waits for a guest that is still booting. The guest's host key is remembered, and forgotten when its root is
/// replaced. The exit code is that of ssh: the command's own, or 255.
#[derive(Args)]
#[command(after_help = examples(&["hostler ssh dev", "hostler ssh dev -- uname -a", "hostler ssh dev -o ForwardAgent=yes"]))]
pub struct Ssh {
    /// The workspace
    name: Name,
    #[command(flatten)]
    login: LoginFlags,
    /// The private key, if it is none of those that ssh tries by itself
    #[arg(short, long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// An option for ssh, as its own -o takes it; may be repeated
    #[arg(short, long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// The command, which the user's shell in the guest expands [default: that shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

impl Ssh {
    /// It returns only if ssh did not take the place of this process.
    pub async fn run(self, globals: &Globals) -> Result<(), Failure> {
        let LoginFlags { user, wait } = self.login;
        let options = SshOptions::of(&self.name, user, wait, &mut connect(globals).await?, globals).await;
        let options = options.map_err(|mut failure| {
            if self.name.contains('@') {
                failure.message += "; give a user with --user";
            }
            failure
        })?;
        if options.user.is_none() {
            output::hint("the image's default user is unknown, so ssh tries your own name; --user gives another");
        }
        let mut ssh = std::process::Command::new("ssh");
        // For each option, ssh keeps the first value that it is given.
        let own = options.pairs().into_iter().map(|(key, value)| format!("{key}={value}"));
        for option in self.options.into_iter().chain(own) {
            ssh.arg("-o").arg(option);
        }
        if let Some(identity) = self.identity {
            ssh.arg("-i").arg(identity);
        }
        if self.tty {
            ssh.arg("-t");
        }
        let error = ssh.arg("--").arg(&options.host_name).args(self.command).exec();
        Err(Failure::usage(format!(
            "cannot run ssh: {error}; install OpenSSH's client, which Debian calls openssh-client"
        )))
    }
}

/// Join standard input and output to a guest's SSH server, as ssh's ProxyCommand
#[derive(Args)]
#[command(after_help = examples(&["hostler ssh-proxy --known-hosts dev.keys --wait 5m dev"]))]
pub struct Proxy {
    /// The workspace
    name: Name,
    /// The file with the guest's host keys. It is emptied if the guest has another root than before
    #[arg(long, value_name = "FILE")]
    known_hosts: PathBuf,
    /// How long to wait for a guest that is still booting
    #[arg(long, value_name = "DURATION")]
    wait: Span,
}

impl Proxy {
    pub async fn run(self, globals: &Globals) -> Result<(), Failure> {
        let tunnel = Tunnel::open(&mut connect(globals).await?, &self.name, SSH_PORT, self.wait).await?;
        // ssh reads the file only once the server has greeted it.
        host_keys::keep_only_those_of(tunnel.root_id(), &self.known_hosts)?;
        let (input, output) = (tokio::io::stdin(), tokio::io::stdout());
        tunnel.relay(input, output, Until::GuestHasEnded).await
    }
}
