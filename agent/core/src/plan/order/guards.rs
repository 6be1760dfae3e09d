//! The guards that tie each step to what was planned.

use std::collections::BTreeSet;

use crate::domain::{Definition, Drive, Part};
use crate::names::HostPath;
use crate::plan::context::Inputs;
use crate::plan::desired::{self, EditedSetting, Rewrite};
use crate::plan::step::{Guard, Side, Step};
use crate::problem::Problem;

/// Every step that acts on an existing domain names it by its UUID, since its name may pass to another.
pub fn with_domain(inputs: Inputs, step: Step) -> Step {
    let domain = inputs
        .workspace
        .domain
        .as_ref()
        .filter(|_| !step.action.kind().is_about_files());
    step.guarded_by(domain.map(|domain| Guard::Domain {
        uuid: domain.persistent.uuid.clone(),
    }))
}

/// An edit replaces whole elements with text that was made at planning, so nobody else may have changed them since.
pub fn edits(rewrite: &Rewrite) -> Result<Vec<Guard>, Problem> {
    let mut guards = edited_drives(rewrite);
    guards.extend(edited_settings(rewrite)?);
    if !rewrite.is_sealed() {
        guards.extend(parts(rewrite)?);
    }
    Ok(guards)
}

/// `None` if nothing is edited.
pub fn parts(rewrite: &Rewrite) -> Result<Option<Guard>, Problem> {
    let parts: BTreeSet<Part> = rewrite.edits().iter().map(|edit| edit.part().clone()).collect();
    let parts = Vec::from_iter(parts);
    let digest = rewrite.original().digest_of(&parts)?;
    Ok((!parts.is_empty()).then_some(Guard::Parts { parts, digest }))
}

fn edited_settings(rewrite: &Rewrite) -> Result<Vec<Guard>, Problem> {
    let (before, after) = (rewrite.original().settings()?, rewrite.current().settings()?);
    let guard = |edited: &EditedSetting| Guard::Setting {
        setting: edited.setting,
        values: vec![before[&edited.setting].clone(), after[&edited.setting].clone()],
        // A drive has a guard of its own, which decides whether an undo puts it back.
        parts: edited.parts.iter().filter(|part| !part.is_drive()).cloned().collect(),
    };
    Ok(rewrite.settings().iter().map(guard).collect())
}

fn edited_drives(rewrite: &Rewrite) -> Vec<Guard> {
    let (before, after) = (rewrite.before_edits(), rewrite.current());
    let targets: BTreeSet<&str> = before
        .drives
        .iter()
        .chain(&after.drives)
        .map(|drive| &*drive.target)
        .collect();
    let mut guards = Vec::new();
    for target in targets {
        let versions = [before.drive(target), after.drive(target)];
        // A source that is no file has no identity to compare.
        let has_other_source = |drive: &Drive| drive.has_source && drive.path.is_none();
        if versions[0] != versions[1] && !versions.into_iter().flatten().any(has_other_source) {
            let files = versions.into_iter().flatten().filter_map(|drive| drive.path.as_ref());
            guards.push(drive(Side::Persistent, target, files));
        }
    }
    guards
}

pub fn drive<'a>(side: Side, target: &str, files: impl IntoIterator<Item = &'a HostPath>) -> Guard {
    Guard::Drive {
        side,
        target: target.to_owned(),
        files: files.into_iter().cloned().collect(),
    }
}

/// `None` for a file that the plan makes.
pub fn file(inputs: Inputs, path: &HostPath) -> Option<Guard> {
    let id = inputs.file(path).link.id?;
    let path = path.clone();
    Some(Guard::File { path, id })
}

/// The disks that a guest with this definition opens.
pub fn disks(inputs: Inputs, definition: &Definition) -> Vec<Guard> {
    let paths = definition.disks().filter_map(|drive| drive.path.as_ref());
    paths.filter_map(|path| file(inputs, path)).collect()
}

/// `None` for a folder in the state folder, whose mount the agent watches itself.
pub fn folder(inputs: Inputs, path: &HostPath) -> Option<Guard> {
    let mount = desired::folder::mount_of(inputs, path)?;
    let path = path.clone();
    Some(Guard::Mount { path, mount })
}
