//! The options with which the system's ssh reaches a workspace. `ssh` passes them, and `ssh-config` prints them.

use std::path::Path;

use hostler_api::v1;
use hostler_core::names::{Digest, LoginName, Name};
use hostler_core::units::Span;

use super::host_keys;
use crate::args::Globals;
use crate::connect::{Agent, Client};
use crate::failure::Failure;
use crate::output::words::shell_quoted;

pub struct SshOptions {
    /// It differs for each workspace of each agent, so ssh never takes one for another. Nothing resolves it.
    pub host_name: String,
    /// `None` if the image's default user is unknown.
    pub user: Option<LoginName>,
    proxy_command: String,
    known_hosts: String,
}

impl SshOptions {
    /// `user` is the one that the caller has chosen, if any.
    pub async fn of(
        name: &Name,
        user: Option<LoginName>,
        wait: Span,
        client: &mut Client,
        globals: &Globals,
    ) -> Result<Self, Failure> {
        let request = v1::GetLoginRequest { name: name.to_string() };
        let login = client.get_login(request).await?.into_inner();
        let agent = Agent::find(globals)?;
        let digest = Digest::of(format!("{} {name}", agent.address()));
        let host_name = format!("{}.{}.hostler", name.to_plain().to_lowercase(), digest.short());

        let program = std::env::current_exe();
        let program = program.map_err(|error| Failure::usage(format!("cannot tell where hostler is: {error}")))?;
        let known_hosts = text_of(&host_keys::file_of(&host_name)?)?;
        let mut words = vec![text_of(&program)?, "ssh-proxy".to_owned()];
        words.push(format!("--endpoint={}", agent.address()));
        words.extend(tls_flags(globals)?);
        words.push(format!("--known-hosts={known_hosts}"));
        words.push(format!("--wait={wait}"));
        words.extend(["--".to_owned(), name.to_string()]);
        let quoted: Vec<String> = words.iter().map(|word| shell_quoted(word)).collect();
        Ok(Self {
            host_name,
            user: user.or(login.user.parse().ok()),
            proxy_command: quoted.join(" "),
            known_hosts,
        })
    }

    /// Each keyword with its value, as ssh_config spells them. ssh expands what follows a single `%`.
    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let known_hosts = self.known_hosts.replace('\\', r"\\").replace('"', "\\\"");
        let mut pairs = vec![
            ("HostName", self.host_name.clone()),
            ("ProxyCommand", self.proxy_command.replace('%', "%%")),
            ("UserKnownHostsFile", format!("\"{}\"", known_hosts.replace('%', "%%"))),
            ("StrictHostKeyChecking", "accept-new".to_owned()),
        ];
        pairs.extend(self.user.as_ref().map(|user| ("User", user.to_string())));
        pairs
    }
}

/// The flags that name files. A PEM that a variable holds stays there, since every user can read a command line.
fn tls_flags(globals: &Globals) -> Result<Vec<String>, Failure> {
    let given = [
        ("--tls-ca", &globals.tls_ca),
        ("--tls-cert", &globals.tls_cert),
        ("--tls-key", &globals.tls_key),
    ];
    let mut flags = Vec::new();
    for (flag, value) in given {
        let file = value.as_deref().map(Path::new).filter(|path| path.is_file());
        if let Some(file) = file.and_then(|file| std::path::absolute(file).ok()) {
            flags.push(format!("{flag}={}", text_of(&file)?));
        }
    }
    Ok(flags)
}

fn text_of(path: &Path) -> Result<String, Failure> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    let unusable = || Failure::usage(format!("ssh cannot be given the path {path:?}"));
    text.map(str::to_owned).ok_or_else(unusable)
}
