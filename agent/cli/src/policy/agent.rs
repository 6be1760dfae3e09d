//! `hostler policy list` and `reload`: the plugins that the agent has in force.

use hostler_api::v1;
use serde::Serialize;

use crate::args::Globals;
use crate::connect::connect;
use crate::failure::Failure;
use crate::output::table::Table;
use crate::output::{self, Tone, words};

pub async fn list(globals: &Globals) -> Result<(), Failure> {
    let mut client = connect(globals).await?;
    let reply = client.list_plugins(v1::ListPluginsRequest {}).await?.into_inner();
    show(&reply, &reply.plugins, globals)
}

pub async fn reload(globals: &Globals) -> Result<(), Failure> {
    let mut client = connect(globals).await?;
    let reply = client.reload_plugins(v1::ReloadPluginsRequest {}).await?.into_inner();
    show(&reply, &reply.plugins, globals)
}

fn show(reply: &impl Serialize, plugins: &[v1::Plugin], globals: &Globals) -> Result<(), Failure> {
    if globals.json {
        output::json(reply)
    } else {
        output::print(table(plugins))
    }
}

fn table(plugins: &[v1::Plugin]) -> String {
    let row = |plugin: &v1::Plugin| {
        let mode = match (plugin.bundled, plugin.monitor) {
            (true, _) => (Tone::Faint, "bundled"),
            (_, true) => (Tone::Caution, "monitor"),
            _ if plugin.overridable => (Tone::Plain, "overridable"),
            _ => (Tone::Plain, "enforce"),
        };
        let kind = if plugin.rule { "rule" } else { "plugin" };
        [
            (&plugin.name).into(),
            kind.to_owned().into(),
            (mode.0, mode.1.to_owned()).into(),
            plugin.hooks.join(",").into(),
            words::short_digest(&plugin.sha256).to_owned().into(),
            plugin.calls.to_string().into(),
            plugin.refusals.to_string().into(),
            (
                if plugin.errors == 0 { Tone::Plain } else { Tone::Bad },
                plugin.errors.to_string(),
            )
                .into(),
            words::join(&[&plugin.workspaces.join(","), &words::labels(&plugin.labels)], " ").into(),
        ]
    };
    let header = [
        "NAME", "KIND", "MODE", "HOOKS", "SHA256", "CALLS", "REFUSALS", "ERRORS", "SCOPE",
    ];
    Table::new(header, plugins.iter().map(row)).render(0)
}
