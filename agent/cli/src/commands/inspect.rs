//! The commands that look at the present: `get`, `list` and `logs`.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use hostler_api::v1;
use hostler_core::names::LabelKey;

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

pub async fn list(filters: &[String], globals: &Globals) -> Result<(), Failure> {
    let mut labels = BTreeMap::new();
    for filter in filters {
        let (key, value) = filter.split_once('=').unwrap_or((filter, ""));
        if labels
            .insert(key.parse::<LabelKey>()?.to_string(), value.to_owned())
            .is_some()
        {
            return Err(Failure::usage(format!(
                "--label {key} is given twice, and a workspace must match them all"
            )));
        }
    }
    let mut reply = connect(globals)
        .await?
        .list_workspaces(v1::ListWorkspacesRequest { labels })
        .await?
        .into_inner();
    // The agent reads an empty value as "any", and `--label team=$UNSET` must not select every team.
    for key in filters
        .iter()
        .filter_map(|filter| filter.split_once('='))
        .filter(|(_, value)| value.is_empty())
    {
        reply
            .workspaces
            .retain(|workspace| workspace.labels.get(key.0).is_some_and(String::is_empty));
    }
    if globals.json {
        return output::json(&reply);
    }
    output::print(workspace::list(&reply.workspaces).render(0))?;
    // Standard output stays a table, with one line for each workspace.
    output::eprint(&workspace::troubles(&reply.workspaces).text);
    Ok(())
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
