//! A managed disk that passes from one workspace to another.
//!
//! Its files get a second name in the new folder, both records change in one commit, and only then do the old names
//! go. So at every moment one record has the disk, and that record's files are there.

use super::state::{Desired, NewFile};
use super::{disks, folder, open};
use crate::limits;
use crate::names::{HostPath, Serial};
use crate::plan::context::Inputs;
use crate::plan::rules;
use crate::problem::{Problem, Reason, SubjectKind};
use crate::record::{Disk, Record};
use crate::remedy::CommandLine;
use crate::request::Verb;
use crate::spec::DiskSpec;

/// The source without the disk.
pub fn give(source: Inputs, serial: &Serial) -> Result<Desired, Problem> {
    let (record, disk) = movable(source, serial)?;
    let mut desired = if record.is_current() && source.has_domain() {
        open::existing(source)?
    } else {
        open::record_only(record.clone())?
    };
    desired.record.disks.retain(|other| other.serial != *serial);
    desired.disk_given_away = Some(disk.clone());
    let receiver = source.request().workspace().unwrap_or(source.name());
    Ok(desired.exporting(vec![serial.to_string()], &format!("the workspace `{receiver}`")))
}

/// The receiver with the disk. An option that `spec` omits stays as the disk had it.
pub fn receive(inputs: Inputs, mut desired: Desired, source: Inputs, spec: &DiskSpec) -> Result<Desired, Problem> {
    let serial = &spec.serial;
    let (of_source, old) = movable(source, serial)?;
    if desired.record.disk(serial).is_some() {
        let problem = Problem::wrong_state(format!("`{}` has a disk `{serial}` already", inputs.name()));
        return Err(problem.about(SubjectKind::Disk, serial));
    }
    let whole_spec = DiskSpec {
        size: old.size,
        format: Some(old.format),
        cache: spec.cache.or(old.cache),
        discard: spec.discard.or(Some(old.discard)),
        read_only: spec.read_only.or(Some(old.read_only)),
        ..spec.clone()
    };
    let mut disk = disks::new_disk(inputs, &desired, &whole_spec)?;

    // Each file keeps its name, since the layer above it refers to it by that.
    let new_folder = desired.record.folder.clone();
    let new_path = |path: &HostPath| new_folder.join(path.file_name());
    let chain: Vec<&HostPath> = of_source.layers.chain(&old.path).collect();
    for from in chain.into_iter().rev() {
        let path = new_path(from);
        // The folder decides, since the record's garbage may still name a file that has gone.
        if inputs.workspace.folder_entries.contains(&path) {
            let problem = Problem::wrong_state(format!("{path} exists already; move it away"));
            return Err(problem.about(SubjectKind::Path, &path));
        }
        if let Some(base) = of_source.layers.base_of(from) {
            desired.record.layers.add(path.clone(), new_path(base));
        }
        let file = NewFile::SharedLayer {
            path,
            from: from.clone(),
            size: source.file(&old.path).size(),
        };
        desired = folder::with_file(inputs, desired, file)?;
    }
    disk.path = new_path(&old.path);
    desired.record.disks.push(disk);
    limits::count("disks", desired.record.disks.len(), limits::DISKS)?;
    Ok(desired.with_note(format!(
        "the disk `{serial}` comes from `{}`, with its data",
        source.name()
    )))
}

/// The source's record and its disk, if nothing keeps the disk there.
fn movable<'a>(source: Inputs<'a>, serial: &Serial) -> Result<(&'a Record, &'a Disk), Problem> {
    check_may_take(source)?;
    let Some(record) = &source.workspace.record else {
        return Err(open::not_found(source.workspace, &source.world().known_names));
    };
    let checked = match record.disk(serial) {
        Some(disk) => check_is_free(source, record, disk)
            .and_then(|()| check_files(source, record, disk))
            .map(|()| (record, disk)),
        None => Err(Problem::new(
            Reason::NotFound,
            format!("`{}` has no disk `{serial}`", source.name()),
        )),
    };
    checked.map_err(|problem| problem.about(SubjectKind::Disk, serial))
}

/// The source loses the disk for good, which `attach-disk` alone does not stand for.
fn check_may_take(source: Inputs) -> Result<(), Problem> {
    let (name, caller) = (source.name(), source.context.caller);
    if (source.context.may_use)(Verb::DetachDisk, name) {
        return Ok(());
    }
    let message = format!(
        "refused by the agent's access rules: {caller} may not use `detach-disk` on `{name}`; see [[clients]] in its settings"
    );
    Err(Problem::new(Reason::NotAuthorized, message).about(SubjectKind::Workspace, name))
}

fn check_is_free(source: Inputs, record: &Record, disk: &Disk) -> Result<(), Problem> {
    let (name, serial) = (source.name(), &disk.serial);
    if !disk.is_managed() {
        return Err(Problem::wrong_state(format!(
            "`{serial}` is an external disk, which Hostler never moves; detach it from `{name}`, and attach it by its path"
        )));
    }
    disks::check_no_snapshot_has(record, serial)?;
    let mut definitions = source.workspace.domain.iter().flat_map(|domain| domain.definitions());
    let is_in_a_drive = definitions.any(|it| record.layers.chain(&disk.path).any(|layer| it.refers_to(layer)));
    if disk.attached || is_in_a_drive {
        let problem = Problem::wrong_state(format!("`{name}` still has the disk `{serial}` in a drive"));
        let detach = CommandLine::hostler("detach-disk", name, &["--serial", serial]);
        return Err(problem.advise(detach, |detach| format!("run {detach} first")));
    }
    let link = source.file(&disk.path).link;
    if let Some((other, _)) = rules::other_users(&source.world().inventory, name, &link).first() {
        return Err(Problem::host_rule(format!(
            "the domain `{other}` refers to the disk `{serial}`, so it is not moved; detach it there first"
        )));
    }
    Ok(())
}

/// The disk's files are there, and are the ones that the record knows.
fn check_files(source: Inputs, record: &Record, disk: &Disk) -> Result<(), Problem> {
    let Disk { serial, path, .. } = disk;
    if let Some(folder) = path.parent() {
        folder::check_is_not_away(source, &folder)?;
    }
    let file = source.file(path);
    if file.size().is_none() || file.facts.problem.is_some() {
        let why = file.facts.problem.as_deref().unwrap_or("it does not exist");
        return Err(Problem::wrong_state(format!("{path} cannot be read: {why}")));
    }
    let recorded: Vec<&HostPath> = record.layers.chain(path).collect();
    let is_being_merged = record
        .layers
        .merging
        .as_ref()
        .is_some_and(|layer| recorded.contains(&layer));
    let found = file.chain.iter().map(|link| &link.path);
    if is_being_merged || file.layer.is_read_only || !found.eq(recorded[1..].iter().copied()) {
        return Err(Problem::wrong_state(format!(
            "the layers of the disk `{serial}` are being merged, or are not the ones that `{}` has recorded",
            source.name()
        )));
    }
    Ok(())
}
