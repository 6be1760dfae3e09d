//! `hostler ssh-config`: blocks for `~/.ssh/config`.

use std::collections::BTreeMap;

use clap::Args;
use hostler_api::v1;
use hostler_core::names::Name;

use super::ssh::LoginFlags;
use super::ssh_options::SshOptions;
use crate::args::{Globals, examples};
use crate::connect::{Client, connect};
use crate::failure::{Exit, Failure};
use crate::output;

/// Print blocks for ~/.ssh/config, so that ssh, scp, rsync and editors reach workspaces by their names
///
/// A block stays right when its workspace is restarted or rebuilt.
#[derive(Args)]
#[command(after_help = examples(&["hostler ssh-config dev >> ~/.ssh/config", "hostler ssh-config > ~/.ssh/hostler.conf"]))]
pub struct SshConfig {
    /// The workspaces [default: all that you may reach]
    #[arg(value_name = "NAME")]
    names: Vec<Name>,
    #[command(flatten)]
    login: LoginFlags,
}

impl SshConfig {
    pub async fn run(self, globals: &Globals) -> Result<(), Failure> {
        let mut client = connect(globals).await?;
        let wants_all = self.names.is_empty();
        let names = if wants_all {
            all_names(&mut client).await?
        } else {
            self.names
        };
        let mut blocks = BTreeMap::new();
        for name in names {
            let user = self.login.user.clone();
            let options = match SshOptions::of(&name, user, self.login.wait, &mut client, globals).await {
                // A client may list more workspaces than it may enter.
                Err(failure) if wants_all && matches!(failure.exit, Exit::Refused | Exit::NotFound) => continue,
                options => options?,
            };
            // ssh would read other names as patterns.
            blocks.insert(name.to_plain().to_string(), BTreeMap::from_iter(options.pairs()));
        }
        if globals.json {
            return output::json(&serde_json::json!({ "hosts": blocks }));
        }
        let mut text = String::new();
        for (host, options) in blocks {
            // The empty line comes first, since the file that this is appended to may lack its last line break.
            text += &format!("\nHost {host}\n");
            text.extend(options.iter().map(|(key, value)| format!("    {key} {value}\n")));
        }
        output::print(text)
    }
}

async fn all_names(client: &mut Client) -> Result<Vec<Name>, Failure> {
    let listed = client.list_workspaces(v1::ListWorkspacesRequest::default()).await?;
    let names = listed.into_inner().workspaces.into_iter();
    names.map(|workspace| Ok(workspace.name.parse()?)).collect()
}
