//! `hostler backup verify`. A file that several backups share is read once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hostler_core::backup::{BackupFile, Manifest};
use hostler_core::names::{Digest, PlainName};
use serde::Serialize;

use super::folder::{Folder, Sharing};
use crate::args::Globals;
use crate::failure::{Exit, Failure};
use crate::output::{self, Page, Tone};
use crate::upload;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    backups: Vec<Finding>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    id: String,
    /// It is empty if the manifest cannot be read.
    workspace: String,
    intact: bool,
    problems: BTreeSet<String>,
}

pub fn run(dir: &Path, id: Option<&PlainName>, globals: &Globals) -> Result<(), Failure> {
    let folder = Folder::open(dir, Sharing::Shared)?;
    let contents = folder.contents()?;
    let mut checker = Checker {
        folder: &folder,
        read: BTreeMap::new(),
    };

    let mut backups = Vec::new();
    if let Some(id) = id {
        backups.push(checker.check(contents.find(id)?));
    } else {
        backups.extend(contents.backups.iter().map(|backup| checker.check(&backup.manifest)));
        backups.extend(contents.unreadable.iter().map(|(path, problem)| Finding {
            id: path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            workspace: String::new(),
            intact: false,
            problems: BTreeSet::from([problem.clone()]),
        }));
    }
    if backups.is_empty() {
        return Err(Failure::new(Exit::NotFound, format!("{} has no backup", dir.display())));
    }

    let (damaged, all) = (backups.iter().filter(|finding| !finding.intact).count(), backups.len());
    let printed = if globals.json {
        output::json(&Report { backups })
    } else {
        output::print(page(&backups).text)
    };
    if damaged == 0 {
        return printed;
    }
    Err(Failure::new(
        Exit::Failed,
        format!(
            "{damaged} of {all} backup(s) cannot be restored; remove each damaged file, or later backups will rely \
             on it too"
        ),
    ))
}

fn page(findings: &[Finding]) -> Page {
    let mut page = Page::default();
    for finding in findings {
        let (tone, state) = if finding.intact {
            (Tone::Good, "intact ")
        } else {
            (Tone::Bad, "damaged")
        };
        page.line(
            0,
            tone,
            state,
            format!("{}  {}", finding.id, finding.workspace).trim_end(),
        );
        for problem in &finding.problems {
            page.line(1, Tone::Plain, problem, "");
        }
    }
    page
}

struct Checker<'a> {
    folder: &'a Folder,
    /// What was found in each file that has been read.
    read: BTreeMap<Digest, Result<(), String>>,
}

impl Checker<'_> {
    fn check(&mut self, manifest: &Manifest) -> Finding {
        let problems: BTreeSet<String> = manifest
            .files()
            .filter_map(|file| self.check_file(file).err())
            .collect();
        Finding {
            id: manifest.id.to_string(),
            workspace: manifest.workspace.to_string(),
            intact: problems.is_empty(),
            problems,
        }
    }

    fn check_file(&mut self, file: &BackupFile) -> Result<(), String> {
        self.folder.check_length(file)?;
        let digest = file.digest().map_err(|invalid| invalid.to_string())?;
        let read = || upload::check_digest(&self.folder.file(digest), digest).map_err(|failure| failure.message);
        self.read.entry(digest.clone()).or_insert_with(read).clone()
    }
}
