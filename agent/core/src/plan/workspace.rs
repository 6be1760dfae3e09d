//! Takes one workspace through the planner's stages.

use super::context::Inputs;
use super::course::{self, Course};
use super::desired::cleanup::{self, Cleanup};
use super::desired::{Base, Desired};
use super::diff::drift::{self, Sides};
use super::facts::FactsBuilder;
use super::intent::{Goal, Intent, Scope};
use super::policy_log::PolicyLog;
use super::report::Target;
use super::section::Section;
use super::verbs::{self, VerbPlanner};
use super::{effects, host_support, order};
use crate::difference::Difference;
use crate::domain::State;
use crate::effect::When;
use crate::names::{Digest, HostPath};
use crate::problem::Problem;
use crate::record::Shelf;

pub fn plan(inputs: Inputs, verb: &dyn VerbPlanner, policy: &mut PolicyLog) -> Result<(Section, Target), Problem> {
    let mut target = Target::new(inputs.name().clone(), Some(inputs.state()));
    let Goal { desired, power, scope } = match verbs::intent(inputs, verb)? {
        Intent::Change(goal) => *goal,
        Intent::Nothing { note } => {
            target.notes.extend(note);
            return Ok((Section::default(), target));
        }
    };
    let (desired, course) = course::decide(inputs, desired, power, &scope, policy)?;
    host_support::check(inputs, &desired, &course)?;
    let cleanup = cleanup::of(inputs, &desired, course.live.as_ref());
    let steps = order::steps(inputs, &desired, &course, &cleanup)?;
    let effects = effects::of_workspace(inputs, &desired, &course, &cleanup, &steps)?;

    let mut section = Section {
        steps,
        changes: cleanup.changes.clone(),
        effects,
        contents: contents(inputs, &desired),
        warnings: desired.remarks.warnings.clone(),
        admission: None,
    };
    if section.has_work() {
        let facts = FactsBuilder::new(inputs, &desired);
        section.admission = Some(facts.for_admit(&section, course.final_state(state_once_defined(inputs, &desired))));
    }
    target.disruption = section.steps.disruption();
    target.unverified = desired.replaces_root() && course.ready.is_none();
    target.deferred = !course.deferrals.is_empty();
    target.notes = notes(&desired, &course, &cleanup);
    let shows_an_undo = section.effects.iter().any(|effect| effect.when == When::Undo);
    if inputs.context.dry_run && shows_an_undo && course.ready.is_some() && !desired.replaces_root() {
        let note = "if the guest only fails to become ready, nothing is taken back, and it is left running";
        target.notes.push(note.to_owned());
    }
    target.pending = pending(inputs, &desired, &course, &scope)?;
    if let Scope::Attach { serial, .. } = &scope {
        target.device_path = desired.record.disk(serial).map(|disk| disk.device_path());
    }
    Ok((section, target))
}

fn state_once_defined(inputs: Inputs, desired: &Desired) -> State {
    match desired.definition.base() {
        Base::New => State::Off,
        Base::Existing | Base::None => inputs.state(),
    }
}

fn notes(desired: &Desired, course: &Course, cleanup: &Cleanup) -> Vec<String> {
    let notes = desired.remarks.notes.iter().chain(&cleanup.notes);
    notes.chain(&course.deferrals).cloned().collect()
}

/// What the verb is about, and will not be as declared once the plan has run.
fn pending(inputs: Inputs, desired: &Desired, course: &Course, scope: &Scope) -> Result<Vec<Difference>, Problem> {
    let mut pending = desired.remarks.fixed.clone();
    let only = match scope {
        Scope::Everything => None,
        Scope::Attach { serial, .. } => Some(serial),
        Scope::Nothing | Scope::Detach { .. } | Scope::Size(_) | Scope::Isos(_) => return Ok(pending),
    };
    let sides = Sides {
        record: &desired.record,
        persistent: desired.persistent(),
        live: course.live.as_ref(),
    };
    let size_of = |path: &HostPath| {
        let grown = course.growth.iter().find(|growth| growth.path == *path);
        grown.map(|growth| growth.to).or_else(|| desired.size_of(inputs, path))
    };
    let found = drift::find(&sides, inputs.workspace, inputs.host(), inputs.world(), &size_of)?;
    let is_concerned = |drift: &drift::Drift| only.is_none_or(|serial| drift.disk.as_deref() == Some(&**serial));
    let concerned = found
        .into_iter()
        .filter(|drift| drift.is_declared && is_concerned(drift));
    pending.extend(concerned.map(|drift| drift.difference));
    Ok(pending)
}

fn contents(inputs: Inputs, desired: &Desired) -> Vec<Digest> {
    let image = desired.record.root.iter().flat_map(|root| &root.image);
    let isos = desired
        .record
        .isos()
        .filter_map(|(_, iso)| inputs.world().entry(Shelf::Isos, iso?));
    let others = isos.map(|entry| &entry.digest).chain(&desired.chosen).cloned();
    image.map(|image| image.checksum().as_digest()).chain(others).collect()
}
