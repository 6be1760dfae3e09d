//! The steps that capture a workspace, put its firmware's state back, and tidy its layers up.

use super::guards;
use crate::domain::State;
use crate::merge::Merge;
use crate::names::HostPath;
use crate::plan::context::Inputs;
use crate::plan::course::Course;
use crate::plan::desired::Capture;
use crate::plan::desired::cleanup::Cleanup;
use crate::plan::desired::{Desired, StateChange};
use crate::plan::step::{Action, DomainAction, FileAction, Guard, Side, StateSource, Step};
use crate::problem::Problem;
use crate::record::{Change, Record};
use crate::request::{Disruption, Verb};

/// A deletion cannot be undone, so a repeat of it must find the overlays in the record.
pub fn record_of_take_in(desired: &Desired) -> Option<Step> {
    let taken_in = desired
        .taken_in
        .as_ref()
        .filter(|_| desired.disposition.is_deletion())?;
    Some(commit("record the overlays", &taken_in.record))
}

fn commit(summary: &str, record: &Record) -> Step {
    let save = Change::Save(Box::new(record.clone()));
    Step::new(Disruption::None, summary, Action::Commit(vec![save]))
}

pub fn capture(inputs: Inputs, desired: &Desired, course: &Course) -> Result<Vec<Step>, Problem> {
    let Some(capture) = &desired.capture else {
        return Ok(Vec::new());
    };
    let is_running = course.live.is_some();
    let mut steps = copies_of_state(capture);
    if is_running {
        steps.extend(instant_of_guest(inputs, desired, capture));
    } else {
        steps.push(seal_while_off(desired, capture)?);
        for copy in &capture.disk_copies {
            let action = FileAction::CopyDisk(copy.clone());
            steps.push(new_file(format!("copy {}", copy.from), action, &copy.path));
        }
    }
    if let Some(record) = &capture.interim_record {
        steps.push(commit("record the snapshot", record));
        steps.extend(protect(
            capture.overlays.iter().map(|overlay| overlay.base.clone()).collect(),
        ));
    }
    Ok(steps)
}

fn new_file(summary: String, action: FileAction, path: &HostPath) -> Step {
    Step::new(Disruption::None, summary, action).undone_by(Action::Remove(path.clone()))
}

fn copies_of_state(capture: &Capture) -> Vec<Step> {
    let steps = capture.state_copies.iter().map(|copy| {
        let action = FileAction::CopyFile {
            path: copy.path.clone(),
            from: copy.from.clone(),
        };
        new_file(
            format!("copy the firmware's state in {}", copy.from),
            action,
            &copy.path,
        )
    });
    steps.collect()
}

fn seal(class: Disruption, desired: &Desired, capture: &Capture) -> Step {
    let definition = desired.definition.original();
    let drive_guards = capture.overlays.iter().filter_map(|overlay| {
        let drive = definition.disks().find(|drive| drive.holds(Some(&overlay.base)))?;
        Some(guards::drive(
            Side::Persistent,
            &drive.target,
            [&overlay.base, &overlay.path],
        ))
    });
    let has_overlays = !capture.overlays.is_empty();
    Step::new(
        class,
        "capture the disks as they are",
        Action::Seal(capture.overlays.clone()),
    )
    .guarded_by(drive_guards)
    .guarded_by(has_overlays.then_some(Guard::NoSnapshots))
}

fn seal_while_off(desired: &Desired, capture: &Capture) -> Result<Step, Problem> {
    // This step rewrites the drives, after which another tool's edit of them could no longer be noticed. So the guards
    // of the plan's later edits are checked here.
    Ok(seal(Disruption::None, desired, capture)
        .guarded_by([Guard::Power { state: State::Off }])
        .guarded_by(guards::parts(&desired.definition)?))
}

/// All that takes time happens outside of the freeze.
fn instant_of_guest(inputs: Inputs, desired: &Desired, capture: &Capture) -> Vec<Step> {
    let live = |summary: &str, action: Action| Step::new(Disruption::Live, summary, action);
    let copies = &capture.disk_copies;
    let freezes = inputs.workspace.can_freeze;
    let mut steps = Vec::new();
    for copy in copies {
        let action = FileAction::PrepareCopy(copy.clone());
        steps.push(new_file(
            format!("set room aside for a copy of {}", copy.from),
            action,
            &copy.path,
        ));
    }
    if freezes {
        steps.push(live("freeze the guest's filesystems", Action::Freeze).undone_by(Action::Thaw));
    }
    steps.push(seal(Disruption::Live, desired, capture));
    if !copies.is_empty() {
        let begin = DomainAction::BeginCopies(copies.clone());
        steps.push(live("begin to copy the other disks", begin.into()).undone_by(DomainAction::AbortCopies));
    }
    if freezes {
        steps.push(live("thaw the guest's filesystems", Action::Thaw));
    }
    if !copies.is_empty() {
        steps.push(live("wait for the copies", Action::AwaitCopies));
    }
    steps
}

pub fn state_changes(desired: &Desired) -> impl Iterator<Item = Step> {
    desired.state_changes.iter().map(|StateChange { path, source, undo }| {
        let replace = |source: &StateSource| DomainAction::ReplaceState {
            path: path.clone(),
            source: source.clone(),
        };
        let summary = format!("replace the firmware's state in {path}");
        Step::new(Disruption::None, summary, replace(source)).undone_by(replace(undo))
    })
}

pub fn protect(layers: Vec<HostPath>) -> Option<Step> {
    let summary = "make the sealed layers read-only";
    (!layers.is_empty()).then(|| Step::new(Disruption::None, summary, FileAction::Protect(layers)))
}

pub fn publication(desired: &Desired) -> Option<Step> {
    let publication = desired.publication.as_ref()?;
    let action = Action::Publish {
        image: publication.image.clone(),
        layer: publication.layer.clone(),
    };
    let summary = format!("flatten the root into the image `{}`", publication.image);
    Some(Step::new(Disruption::None, summary, action))
}

/// The step looks at the files afresh. It is planned only if the record leaves it something to look at.
pub fn merge(inputs: Inputs, desired: &Desired, cleanup: &Cleanup) -> Option<Step> {
    let step = |class| Step::new(class, "merge the layers that no snapshot needs", Action::MergeLayers);
    let mut old_snapshots = inputs.old_record().into_iter().flat_map(|old| &old.snapshots);
    let destroys = old_snapshots.any(|it| !it.holds_a_backup() && desired.record.snapshot(&it.name).is_none());
    // This is the step in which a removed snapshot loses its data, so it gives `snapshot rm` its class.
    if destroys && inputs.request().verb() == Verb::SnapshotRm {
        return Some(step(Disruption::Destroy));
    }
    let record = cleanup
        .changes
        .iter()
        .find_map(Change::saved)
        .filter(|_| desired.merges)?;
    Merge::may_be_due(record).then(|| step(Disruption::None))
}
