//! `hostler backup prune`. Manifests go before files, so one that is cut off leaves no backup that lacks a file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hostler_core::backup::Manifest;
use hostler_core::names::PlainName;
use serde::Serialize;

use super::folder::{Folder, Sharing, StoredBackup, cannot};
use super::listing::{self, Summary};
use crate::args::Globals;
use crate::failure::Failure;
use crate::output::{self, Page, Tone, words};

/// The unit of [`MetadataExt::blocks`].
const BLOCK_BYTES: u64 = 512;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    dry_run: bool,
    removed: Vec<Summary>,
    kept: usize,
    freed_bytes: u64,
}

pub fn run(dir: &Path, keep: usize, dry_run: bool, globals: &Globals) -> Result<(), Failure> {
    let folder = Folder::open(dir, if dry_run { Sharing::Shared } else { Sharing::Alone })?;
    let contents = folder.contents()?;
    if let Some((_, problem)) = contents.unreadable.first() {
        return Err(Failure::usage(format!(
            "{problem}; it may need any file, so mend it or move it away first"
        )));
    }

    let (kept, surplus) = divide(&folder, contents.backups, keep);
    let kept_files = kept.iter().flat_map(|backup| backup.manifest.files());
    let needed: BTreeSet<_> = kept_files.filter_map(|file| file.sha256.as_ref()).collect();

    if !dry_run {
        folder.remove_manifests(&surplus)?;
    }
    let mut freed_bytes = 0;
    for digest in folder.digests()?.iter().filter(|digest| !needed.contains(digest)) {
        let path = folder.file(digest);
        freed_bytes += path.metadata().map_or(0, |metadata| metadata.blocks() * BLOCK_BYTES);
        if !dry_run {
            fs::remove_file(&path).map_err(cannot("remove", &path))?;
        }
    }

    let removed = surplus
        .iter()
        .rev()
        .map(|backup| Summary::of(&backup.manifest))
        .collect();
    print(
        &Report {
            dry_run,
            removed,
            kept: kept.len(),
            freed_bytes,
        },
        globals,
    )
}

/// Those that stay and those that go, the newest first. Workspaces of one name on two hosts are told apart by their
/// UUIDs.
fn divide(folder: &Folder, backups: Vec<StoredBackup>, keep: usize) -> (Vec<StoredBackup>, Vec<StoredBackup>) {
    let mut workspaces: BTreeMap<_, Kept> = BTreeMap::new();
    backups.into_iter().rev().partition(|StoredBackup { manifest, .. }| {
        let kept = workspaces
            .entry((manifest.workspace.clone(), manifest.uuid.clone()))
            .or_default();
        let stays = kept.ids.len() < keep || kept.ids.contains(&manifest.id) || kept.lacks_a_disk_of(manifest);
        // A backup that lacks a file does not count, so that it cannot push out the last one that is whole.
        if stays && manifest.files().all(|file| folder.check_length(file).is_ok()) {
            kept.add(manifest);
        }
        stays
    })
}

/// The whole backups of one workspace that stay.
#[derive(Default)]
struct Kept {
    ids: BTreeSet<PlainName>,
    /// The serials of the disks that the newest of them does not cover, and that no other has.
    uncovered: BTreeSet<String>,
}

impl Kept {
    /// Each backup is older than the one before.
    fn add(&mut self, manifest: &Manifest) {
        if self.ids.is_empty() {
            self.uncovered = manifest.not_covered.iter().map(ToString::to_string).collect();
        }
        self.ids.insert(manifest.id.clone());
        for disk in &manifest.disks {
            self.uncovered.remove(&*disk.spec.serial);
        }
    }

    fn lacks_a_disk_of(&self, manifest: &Manifest) -> bool {
        manifest
            .disks
            .iter()
            .any(|disk| self.uncovered.contains(&*disk.spec.serial))
    }
}

fn print(report: &Report, globals: &Globals) -> Result<(), Failure> {
    if globals.json {
        return output::json(report);
    }
    let (count, freed) = (report.removed.len(), words::size(Some(report.freed_bytes)));
    let headline = if report.dry_run {
        format!(
            "dry run: would remove {count} backup(s), keep {} and free {freed}",
            report.kept
        )
    } else {
        format!("removed {count} backup(s), kept {} and freed {freed}", report.kept)
    };
    let mut page = Page::default();
    page.line(0, Tone::Strong, &headline, "");
    if count > 0 {
        page.text += &listing::table(&report.removed).render(1);
    }
    output::print(&page.text)
}
