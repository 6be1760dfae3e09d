//! `hostler backup ls`, and how every command tells of a backup.

use std::path::Path;

use hostler_core::backup::Manifest;
use hostler_core::names::Serial;
use serde::Serialize;

use super::folder::{Folder, Sharing};
use crate::args::Globals;
use crate::failure::Failure;
use crate::output::table::Table;
use crate::output::{self, words};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: String,
    pub workspace: String,
    pub create_time: jiff::Timestamp,
    pub consistency: String,
    pub disks: Vec<String>,
    pub not_covered: Vec<String>,
    /// Of all its files, which other backups may share.
    pub bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    backups: Vec<Summary>,
}

impl Summary {
    pub fn of(manifest: &Manifest) -> Self {
        let serials = manifest.disks.iter().map(|disk| &*disk.spec.serial);
        Self {
            id: manifest.id.to_string(),
            workspace: manifest.workspace.to_string(),
            create_time: jiff::Timestamp::from_second(manifest.created).unwrap_or_default(),
            consistency: manifest.consistency.to_string(),
            disks: [Serial::ROOT].into_iter().chain(serials).map(str::to_owned).collect(),
            not_covered: manifest.not_covered.iter().map(ToString::to_string).collect(),
            bytes: manifest.files().map(|file| file.bytes).fold(0, u64::saturating_add),
        }
    }
}

pub fn run(dir: &Path, globals: &Globals) -> Result<(), Failure> {
    let contents = Folder::open(dir, Sharing::Shared)?.contents()?;
    contents.warn_of_unreadable();
    let backups: Vec<Summary> = contents
        .backups
        .iter()
        .map(|backup| Summary::of(&backup.manifest))
        .collect();
    if globals.json {
        output::json(&Report { backups })
    } else {
        output::print(table(&backups).render(0))
    }
}

pub fn table(backups: &[Summary]) -> Table {
    let header = [
        "ID",
        "WORKSPACE",
        "TAKEN",
        "CONSISTENCY",
        "SIZE",
        "DISKS",
        "NOT COVERED",
    ];
    let rows = backups.iter().map(|backup| {
        [
            (&backup.id).into(),
            (&backup.workspace).into(),
            words::instant(backup.create_time.as_second()).into(),
            (&backup.consistency).into(),
            words::size(Some(backup.bytes)).into(),
            backup.disks.join(",").into(),
            backup.not_covered.join(",").into(),
        ]
    });
    Table::new(header, rows)
}
