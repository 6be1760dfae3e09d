//! Runs a plan as the agent's executor does, by following `Operation::next`.

use hostler_core::domain::{Drive, State};
use hostler_core::names::{Digest, Name};
use hostler_core::operation::{Next, Operation, Status, StepStatus};
use hostler_core::plan::{Action, Approved, Condition, DomainAction, Loads, Step, Tray};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::Shelf;
use hostler_core::request::Request;
use hostlerd::host::{Host, HostError, MediumChange, Progress, TpmState};

use super::state::{Simulation, block_on};

/// A step that is made to fail, before or after it has had its effect.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub step: usize,
    pub took_effect: bool,
}

/// `watch` sees the host just before each step that is not skipped.
pub fn run(
    sim: &mut Simulation,
    request: &Request,
    plan: &Approved,
    fault: Option<Fault>,
    watch: &dyn Fn(&Simulation, &Step),
) -> Operation {
    let mut operation = Operation::new("id".into(), None, request, "unix:test".into(), false, 0);
    operation.take_plan(plan);
    operation.status = Status::Running;
    loop {
        match operation.next(plan) {
            Next::Do(index) => {
                operation.steps[index].status = StepStatus::Running;
                let fault = fault.filter(|fault| fault.step == index);
                let held = plan.steps[index].condition.as_ref().map(|condition| match condition {
                    Condition::TrayStaysLocked(loads) => lacks_a_medium(sim, &plan.steps[index], loads),
                    Condition::FallbackBegan => !operation.steps[index - 1].was_passed_over(),
                });
                operation.steps[index].condition_held = held;
                let step = Some(&plan.steps[index]).filter(|_| held != Some(false));
                match do_step(sim, step, fault, watch) {
                    Ok(()) => operation.steps[index].status = StepStatus::Done,
                    Err(problem) => operation.fail_at(index, problem, plan),
                }
            }
            Next::Undo(index) => {
                let step = &plan.steps[index];
                let undone = undo_step(sim, step);
                let report = &mut operation.steps[index];
                (report.status, report.detail) = match undone {
                    Ok(()) => (StepStatus::Undone, String::new()),
                    Err(error) => (StepStatus::UndoFailed, Problem::from(error).message),
                };
            }
            Next::End => break,
        }
    }
    let repairs = operation.records_after_failed_undo(plan, &|name| sim.records.get(name).cloned());
    repairs.iter().for_each(|change| sim.commit(change));
    for target in &mut operation.targets {
        target.state = Some(sim.state(&target.name)).filter(|state| *state != State::Absent);
    }
    operation.end(1);
    operation
}

fn do_step(
    sim: &mut Simulation,
    step: Option<&Step>,
    fault: Option<Fault>,
    watch: &dyn Fn(&Simulation, &Step),
) -> Result<(), Problem> {
    if let Some(step) = step.filter(|_| fault.is_none_or(|fault| fault.took_effect)) {
        watch(sim, step);
        perform(sim, step.workspace.as_ref(), &step.action)?;
    }
    match fault {
        Some(_) => Err(Problem::new(Reason::StepFailed, "it was made to fail")),
        None => Ok(()),
    }
}

fn undo_step(sim: &mut Simulation, step: &Step) -> Result<(), HostError> {
    let undo = step.undo.as_ref().unwrap();
    let unplugs = matches!(undo, Action::Domain(DomainAction::Unplug { .. }));
    let workspace = step.workspace.as_ref();
    let Some(name) = workspace.filter(|name| unplugs && sim.state(name) == State::Paused) else {
        return perform(sim, workspace, undo);
    };
    // The planner plugs a virtio disk into a paused guest, which cannot let go of it again. That undo would time out,
    // so an administrator lets the guest run for a moment here.
    sim.host.virsh().resume(name);
    let undone = perform(sim, workspace, undo);
    sim.host.virsh().suspend(name);
    undone
}

fn lacks_a_medium(sim: &Simulation, step: &Step, loads: &Loads) -> bool {
    let domain = sim.domain(step.workspace.as_ref().unwrap()).unwrap();
    !loads.iter().all(|(target, file)| {
        let drive = domain.current().drive(target);
        drive.is_some_and(|drive| drive.holds(file.as_ref()))
    })
}

fn perform(sim: &mut Simulation, workspace: Option<&Name>, action: &Action) -> Result<(), HostError> {
    let name = || workspace.expect("the step names its workspace");
    if let Some(name) = workspace {
        check_fits_state(sim, name, action).map_err(HostError::failed)?;
    }
    let host = &sim.host;
    match action {
        Action::File(action) => block_on(host.change_files(action, Progress::default()))?,
        Action::Domain(action) => {
            block_on(host.change_domain(name(), action, TpmState::Delete))?;
            sim.tell_guest_about_trays(name());
        }
        // Every guest goes down in the end, also one that has lost its root and hears nothing.
        Action::ShutDown { .. } | Action::AwaitOff { .. } | Action::StopNewRoot { .. } => {
            if sim.state(name()).is_active() {
                host.guest(name()).power_off();
            }
        }
        Action::ChangeMedium {
            target,
            file,
            element,
            tray,
        } => {
            let change = MediumChange {
                drive: target,
                file: file.as_ref(),
                element,
                force: *tray == Tray::Force,
            };
            block_on(host.change_medium(name(), &change))?;
        }
        Action::DeliverSecrets { .. } => sim.records.get_mut(name()).unwrap().secrets_pending = false,
        Action::AwaitReady(_) => {}
        Action::Freeze
        | Action::Thaw
        | Action::Seal(_)
        | Action::AwaitCopies
        | Action::MergeLayers
        | Action::Publish { .. } => {
            unreachable!("the agent's own property test plays the histories with layers")
        }
        Action::Commit(changes) => changes.iter().for_each(|change| sim.commit(change)),
        Action::Remove(path) | Action::RemoveIfBlank(path) => {
            if !sim.is_in_use(path) {
                block_on(host.remove_file(path))?;
            }
        }
        Action::Unstore(shelf, digest) => unstore(sim, *shelf, digest)?,
    }
    Ok(())
}

/// The host passes over an action that has nothing to do, so that recovery can repeat it. Nothing is repeated here,
/// so such an action is the planner's mistake.
fn check_fits_state(sim: &Simulation, name: &Name, action: &Action) -> Result<(), &'static str> {
    let state = sim.state(name);
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    let can_change_devices = || {
        require(
            matches!(state, State::Running | State::Paused),
            "the guest cannot change its devices",
        )
    };
    let drive = |target: &str| sim.domain(name)?.current().drive(target).cloned();
    match action {
        Action::ShutDown { .. } | Action::AwaitOff { .. } => require(
            matches!(state, State::Running | State::ShuttingDown),
            "the guest hears nothing",
        ),
        Action::StopNewRoot { .. } | Action::Domain(DomainAction::PowerOff(_)) => {
            require(state != State::Absent, "there is no such domain")
        }
        Action::AwaitReady(_) => require(state == State::Running, "the guest does not run"),
        Action::ChangeMedium { target, file, .. } => {
            require(file.as_ref().is_none_or(|it| sim.exists(it)), "the medium is missing")?;
            require(drive(target).is_some(), "there is no such drive")?;
            can_change_devices()
        }
        Action::Domain(DomainAction::Resume) => require(
            matches!(state, State::Paused | State::Suspended),
            "there is nothing to resume",
        ),
        Action::Domain(DomainAction::Hibernate) => require(state != State::Saved, "the guest is saved already"),
        Action::Domain(DomainAction::Plug { target, element }) => {
            // The undo of an unplug that never took effect finds the drive in place.
            let is_in_place = |drive: Drive| drive.path.is_some_and(|path| element.contains(&*path));
            require(drive(target).is_none_or(is_in_place), "the target is taken")?;
            can_change_devices()
        }
        Action::Domain(DomainAction::Unplug { .. }) if state.is_active() => can_change_devices(),
        _ => Ok(()),
    }
}

fn unstore(sim: &Simulation, shelf: Shelf, digest: &Digest) -> Result<(), HostError> {
    let Some(link) = block_on(sim.host.stored_link(shelf, digest)) else {
        return Ok(());
    };
    let mut entries = sim.catalogue.iter();
    let is_listed = entries.any(|entry| entry.shelf == shelf && entry.digest == *digest);
    let has_roots = shelf == Shelf::Images && sim.images_in_use().contains(digest);
    if is_listed || has_roots || sim.is_in_use(&link.path) {
        return Ok(());
    }
    block_on(sim.host.remove_file(&link.path))
}
