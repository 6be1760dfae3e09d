//! Whether the agent could open its database, and what it would have to work without.

use hostler_core::names::HostPath;

use super::report::Report;
use crate::errors::with_causes;
use crate::journal;
use crate::state_folder::has_data;

pub fn check(report: &mut Report, state_dir: &HostPath) {
    match journal::examine(state_dir.as_path()) {
        Err(error) => report.error("database", with_causes(&error), "the agent cannot start without it"),
        Ok(None) if has_data(state_dir) => report.warning(
            "database",
            format_args!("there is none, but {state_dir} holds workspaces, images or ISOs"),
            "put a backup of hostler.db back, or start the agent and take each workspace back with `hostler adopt`",
        ),
        Ok(None) => report.ok("database", "there is none yet"),
        Ok(Some(found)) => {
            report.ok(
                "database",
                format_args!("format {}, with {} workspace(s)", found.format, found.workspaces),
            );
            for row in &found.set_aside {
                let remedy = if row.may_need_files() {
                    "the files that it may need are kept; put a backup of hostler.db back, or `hostler adopt` its workspace"
                } else {
                    "the agent works without it"
                };
                report.warning("database", row, remedy);
            }
        }
    }
}
