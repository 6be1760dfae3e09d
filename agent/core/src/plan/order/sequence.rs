//! The one order of a workspace's steps.

use super::{files, guards, guest, layers};
use crate::plan::context::Inputs;
use crate::plan::course::{Course, Growth};
use crate::plan::desired::cleanup::Cleanup;
use crate::plan::desired::{Base, Desired, Disposition};
use crate::plan::section::Steps;
use crate::plan::step::{DomainAction, Guard, Step};
use crate::problem::Problem;
use crate::request::Disruption;

pub fn steps(inputs: Inputs, desired: &Desired, course: &Course, cleanup: &Cleanup) -> Result<Steps, Problem> {
    let grow = |is_live: bool| {
        let growth = course.growth.iter().filter(move |growth| growth.is_live == is_live);
        growth.map(|growth| grow_step(inputs, growth))
    };
    // The files that nothing uses yet are made while the guest still runs.
    let mut before = files::creations(inputs, desired);
    before.extend(layers::record_of_take_in(desired));
    before.extend(guest::power_down(inputs, desired, course));
    before.extend(layers::capture(inputs, desired, course)?);
    before.extend(definition(inputs, desired)?);
    before.extend(layers::state_changes(desired));
    before.extend(grow(false));
    before.extend(guest::power_up(inputs, desired, course));
    before.extend(course.hot.iter().map(|change| guest::hot_change(inputs, change)));
    before.extend(grow(true));
    before.extend(guest::fallback(inputs, desired, course));

    let mut after = Vec::from_iter(layers::protect(cleanup.newly_sealed.clone()));
    let leftovers = files::removals_of_leftovers(inputs, desired, cleanup);
    // A deletion's record goes last, so that a repeat finds what is left.
    if desired.disposition.is_deletion() {
        before.extend(leftovers);
    } else {
        after.extend(leftovers);
    }
    // A new root must become ready, or it is taken back. Any other guest that does not is left running.
    if desired.replaces_root() {
        before.extend(guest::await_ready(course));
    } else {
        after.extend(guest::await_ready(course));
    }
    after.extend(guest::deliver_secrets(desired, course));
    after.extend(layers::publication(desired));
    after.extend(layers::merge(inputs, desired, cleanup));
    // The record accounts for a disk for as long as it exists.
    before.extend(files::deletions_of_disks(inputs, desired));
    before.extend(files::removal_of_folder(desired, cleanup));

    let finish = |steps: Vec<Step>| {
        let named = steps.into_iter().map(|step| Step {
            workspace: Some(inputs.name().clone()),
            renamed_domain: inputs.workspace.new_domain_name().cloned(),
            ..guards::with_domain(inputs, step)
        });
        named.collect()
    };
    Ok(Steps {
        before_commit: finish(before),
        after_commit: finish(after),
        irreversible: desired.disposition.is_deletion(),
    })
}

/// The persistent definition changes in one step, whatever number of edits that takes.
fn definition(inputs: Inputs, desired: &Desired) -> Result<Option<Step>, Problem> {
    let rewrite = &desired.definition;
    let class = if desired.replaces_root() {
        Disruption::Reimage
    } else {
        Disruption::None
    };
    let undefine = DomainAction::Undefine {
        uuid: desired.record.uuid.clone(),
    };
    let step = match rewrite.base() {
        Base::None => return Ok(None),
        Base::Existing if desired.disposition == Disposition::Destroyed => {
            Step::new(Disruption::Destroy, "undefine the domain", undefine)
                .guarded_by(guards::folder(inputs, &desired.record.folder))
        }
        Base::New => {
            let xml = rewrite.current().xml().to_owned();
            Step::new(class, "define the domain", DomainAction::Define { xml }).undone_by(undefine)
        }
        Base::Existing if rewrite.edits().is_empty() => return Ok(None),
        Base::Existing => {
            let summary = format!("change the persistent definition: {}", rewrite.purposes().join(", "));
            Step::new(class, summary, DomainAction::Redefine(rewrite.edits().to_vec()))
                .undone_by(DomainAction::Redefine(rewrite.before_edits().inverse(rewrite.edits())?))
                .guarded_by(guards::edits(rewrite)?)
                .guarded_by(desired.replaces_root().then_some(Guard::NoSnapshots))
        }
    };
    Ok(Some(step))
}

fn grow_step(inputs: Inputs, growth: &Growth) -> Step {
    let action = DomainAction::Grow {
        path: growth.path.clone(),
        format: growth.format,
        size: growth.to,
    };
    let summary = format!("grow the disk `{}` to {}", growth.serial, growth.to);
    Step::new(growth.disruption(), summary, action).guarded_by(guards::file(inputs, &growth.path))
}
