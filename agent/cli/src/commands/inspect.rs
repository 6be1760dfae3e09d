//! The commands that look at one workspace: `get` and `logs`.

use std::io::IsTerminal;

use hostler_api::v1;

use crate::args::{Globals, Logs};
use crate::connect::connect;
use crate::failure::Failure;
use crate::output::console_log::Filter;
use crate::output::{self, workspace};

pub async fn get(name: &str, globals: &Globals) -> Result<(), Failure> {
    let request = v1::GetWorkspaceRequest { name: name.to_owned() };
    let reply = connect(globals).await?.get_workspace(request).await?.into_inner();
    if globals.json {
        return output::json(&reply);
    }
    output::print(workspace::details(&reply.workspace.unwrap_or_default()).text)
}

pub async fn logs(args: &Logs, globals: &Globals) -> Result<(), Failure> {
    let request = v1::ReadLogsRequest {
        name: args.name.to_string(),
        follow: args.follow,
        previous: args.previous,
    };
    let mut stream = connect(globals).await?.read_logs(request).await?.into_inner();
    let mut filter = std::io::stdout()
        .is_terminal()
        .then(|| Filter::new(console::colors_enabled()));
    while let Some(reply) = stream.message().await? {
        match &mut filter {
            _ if globals.json => output::json_line(&reply)?,
            Some(filter) => output::print(filter.pass(&reply.data))?,
            None => output::print(&reply.data)?,
        }
    }
    Ok(())
}
