//! A workspace's snapshots: finding one, naming one, and those that its spec asks for.

use super::capture;
use super::coverage::Coverage;
use super::state::Desired;
use crate::limits;
use crate::names::PlainName;
use crate::plan::context::Inputs;
use crate::problem::{Problem, Reason, SubjectKind};
use crate::record::Record;
use crate::remedy::CommandLine;
use crate::snapshot::{Occasion, Snapshot};
use crate::text;

pub fn find<'a>(record: &'a Record, name: &PlainName) -> Result<&'a Snapshot, Problem> {
    record.snapshot(name).ok_or_else(|| {
        let known = record.snapshots.iter().map(|snapshot| &*snapshot.name);
        let hint = match text::nearest(name, known) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => format!("see {}", CommandLine::hostler("snapshot ls", &record.name, &[])),
        };
        let message = format!("`{}` has no snapshot `{name}`; {hint}", record.name);
        Problem::new(Reason::NotFound, message).about(SubjectKind::Snapshot, name)
    })
}

/// A snapshot whose layers are all there, to restore, clone or publish.
pub fn find_usable(inputs: Inputs, record: &Record, name: &PlainName) -> Result<Snapshot, Problem> {
    let snapshot = find(record, name)?;
    let about_it = |problem: Problem| problem.about(SubjectKind::Snapshot, name);
    if snapshot.holds_a_backup() {
        let problem = Problem::wrong_state(format!("`{name}` only holds the files of a backup that is under way"));
        return Err(about_it(problem));
    }
    for layer in snapshot.layers() {
        super::coverage::check_is_readable(inputs, layer).map_err(about_it)?;
    }
    let mut states = snapshot.nvram.iter().chain(&snapshot.tpm);
    match states.find(|path| inputs.file(path).facts.exists != Some(true)) {
        Some(lost) => Err(about_it(Problem::wrong_state(format!(
            "{lost} of the snapshot is gone"
        )))),
        None => Ok(snapshot.clone()),
    }
}

/// The occasion and the time in UTC, such as `scheduled-20270131-040000`.
pub fn automatic_name(inputs: Inputs, record: &Record, occasion: Occasion) -> Result<PlainName, Problem> {
    let time = jiff::Timestamp::from_second(inputs.context.now).unwrap_or_default();
    let first = format!("{occasion}-{}", time.strftime("%Y%m%d-%H%M%S"));
    let mut name = first.clone();
    let mut number = 1;
    while record.snapshot(&name).is_some() {
        number += 1;
        name = format!("{first}-{number}");
    }
    Ok(name.parse()?)
}

/// Takes a snapshot of every disk that is a chain.
pub fn take(inputs: Inputs, desired: Desired, name: PlainName, occasion: Occasion) -> Result<Desired, Problem> {
    let coverage = Coverage::of(inputs, &desired);
    let (mut desired, sealed) = capture::seal(inputs, desired, coverage)?;
    desired.remarks.notes.extend(sealed.words_on_outside());
    let snapshot = capture::snapshot_of(inputs, &desired, &sealed, name, occasion);
    let is_automatic = snapshot.is_automatic();
    let mut desired = capture::keep(inputs, desired, snapshot)?;
    if is_automatic {
        drop_oldest(&mut desired.record, occasion);
    }
    limits::count("snapshots", desired.record.snapshots.len(), limits::SNAPSHOTS)?;
    desired.merges = true;
    Ok(desired)
}

/// Each occasion is counted by itself, so that the schedule cannot push out the snapshot from before a rebuild.
fn drop_oldest(record: &mut Record, occasion: Occasion) {
    let kept = record.spec.snapshots.clone().unwrap_or_default().kept();
    let count = record.snapshots.iter().filter(|it| it.occasion == occasion).count();
    let mut surplus = count.saturating_sub(kept);
    record.snapshots.retain(|snapshot| {
        let goes = snapshot.occasion == occasion && surplus > 0;
        surplus -= usize::from(goes);
        !goes
    });
}

/// Takes the snapshot that `snapshots.before_rebuild` asks for. It is recorded by itself, so that it outlasts an undo.
pub fn before_rebuild(inputs: Inputs, desired: Desired) -> Result<Desired, Problem> {
    let is_wanted = desired
        .record
        .spec
        .snapshots
        .as_ref()
        .and_then(|wanted| wanted.before_rebuild);
    if is_wanted != Some(true) || Coverage::of(inputs, &desired).tops().is_empty() {
        return Ok(desired);
    }
    let Some(before) = desired.record_before(inputs).cloned() else {
        return Ok(desired);
    };
    let name = automatic_name(inputs, &desired.record, Occasion::Rebuild)?;
    let mut desired = take(inputs, desired, name.clone(), Occasion::Rebuild)?;
    let record = &desired.record;
    // The snapshots that `keep` drops go only if the rebuild succeeds.
    let snapshots = before.snapshots.iter().chain(record.snapshot(&name));
    let interim = Record {
        root: record.root.clone(),
        disks: record.disks.clone(),
        layers: record.layers.clone(),
        snapshots: snapshots.cloned().collect(),
        ..before.clone()
    };
    desired.capture.get_or_insert_default().interim_record = Some(interim);
    Ok(desired.with_note(format!("the snapshot `{name}` holds it as it was before")))
}
