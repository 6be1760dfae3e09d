//! Whether the agent could open its database, what it would have to work without, and whether it fits the files.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hostler_core::names::HostPath;
use hostler_core::record::Record;
use hostler_core::remedy::CommandLine;

use super::report::Report;
use crate::errors::with_causes;
use crate::host::DESCRIPTION_FILE;
use crate::journal::{self, Examination, Revision};
use crate::state_folder::has_data;

const OPEN_TO_OTHERS: u32 = 0o077;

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
                    "the files that it may need are kept; put a backup of hostler.db back, `hostler adopt` its workspace or `hostler image put` its image"
                } else {
                    "the agent works without it"
                };
                report.warning("database", row, remedy);
            }
            check_privacy(report, &state_dir.join("hostler.db"));
            check_descriptions(report, &state_dir.join("workspaces"), &found);
        }
    }
}

/// A copy that was put back may have lost its owner or its mode.
fn check_privacy(report: &mut Report, database: &HostPath) {
    let user = rustix::process::geteuid().as_raw();
    let is_private = |file: Metadata| file.uid() == user && file.mode() & OPEN_TO_OTHERS == 0;
    if !database.as_path().metadata().is_ok_and(is_private) {
        report.warning(
            "database",
            format_args!("it holds secrets, and another user owns {database} or has access to it"),
            format_args!("stop the agent, and run `chown {user} {database}*` and `chmod 600 {database}*`"),
        );
    }
}

/// Only those in the state folder are read, since a `storage` folder may hang.
fn check_descriptions(report: &mut Report, workspaces: &HostPath, database: &Examination) {
    for folder in workspaces.as_path().read_dir().into_iter().flatten().flatten() {
        let file = folder.path().join(DESCRIPTION_FILE);
        if !file.is_file() {
            continue;
        }
        match read_description(&file) {
            Ok((record, revision)) => {
                let name = &record.name;
                if database.revisions.get(name).is_none_or(|known| *known < revision) {
                    report.warning(
                        "database",
                        format_args!("it lacks `{name}`, or is older than that workspace's files"),
                        format_args!("run {}", CommandLine::hostler("adopt", name, &[])),
                    );
                }
            }
            Err(error) => report.warning(
                "database",
                format_args!("{}: {error:#}", file.display()),
                "mend the file, or remove it to go by the database",
            ),
        }
    }
}

fn read_description(file: &Path) -> anyhow::Result<(Record, Revision)> {
    let text = std::fs::read_to_string(file)?;
    Ok(journal::description::decode(&text)?)
}
