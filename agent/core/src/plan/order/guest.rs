//! The steps that act on a guest: its power, its drives and its secrets.

use super::guards;
use crate::domain::{State, Tunable};
use crate::plan::context::Inputs;
use crate::plan::course::{Course, Fallback, HotChange, Means, PowerDown, PowerUp};
use crate::plan::desired::Desired;
use crate::plan::step::{Action, Condition, DomainAction, Guard, Side, Step, Tray};
use crate::request::{Disruption, Force};

pub fn power_down(inputs: Inputs, desired: &Desired, course: &Course) -> Vec<Step> {
    let Some(power_down) = &course.power_down else {
        return Vec::new();
    };
    let mut down = going_down(power_down);
    // Policy lets the power of a crashed or saved guest be cut for what it is. One that runs again has not been judged.
    let is_cut_for_its_state = matches!(
        (&power_down.means, power_down.from),
        (Means::Cut(_), State::Crashed | State::Saved)
    );
    if is_cut_for_its_state && inputs.request().force != Force::Now {
        down = down.guarded_by([Guard::Power { state: power_down.from }]);
    }
    // A guest is not stopped for a boot that would then be held back.
    if course.power_up.is_some() {
        down = down.guarded_by(guards::disks(inputs, desired.persistent()));
    }
    let wake = power_down.wakes_guest().then(|| wake(inputs));
    wake.into_iter().chain([down]).collect()
}

fn going_down(power_down: &PowerDown) -> Step {
    let step = |summary: &str, action: Action| Step::new(power_down.disruption(), summary, action);
    let step = match &power_down.means {
        Means::Await(timeout) => step(
            "wait until the guest has shut down",
            Action::AwaitOff { timeout: *timeout },
        ),
        Means::Hibernate => step("save the guest's memory and stop it", DomainAction::Hibernate.into()),
        Means::Cut(permit) => {
            let summary = match power_down.from {
                State::Saved => "discard the saved memory",
                _ if power_down.disruption() == Disruption::Live => "cut the crashed guest's power",
                _ => "cut the power",
            };
            step(summary, DomainAction::PowerOff(permit.clone()).into())
        }
        Means::Ask { how, facts, may_force } => {
            let methods: Vec<&str> = how.methods.iter().map(|method| method.as_str()).collect();
            let summary = format!(
                "shut the guest down by {}, within {}",
                methods.join(", then "),
                how.timeout
            );
            let action = Action::ShutDown {
                how: how.clone(),
                facts: facts.clone(),
            };
            Step {
                forbids_force: !may_force,
                ..step(&summary, action)
            }
        }
    };
    if power_down.is_undone_by_boot() {
        step.undone_by(DomainAction::Boot { root: None })
    } else {
        step
    }
}

/// Gets a guest that is saved, paused or asleep running again from where it is.
fn wake(inputs: Inputs) -> Step {
    let step = |summary: &str, action: DomainAction| Step::new(Disruption::Live, summary, action);
    match inputs.state() {
        State::Saved => {
            let disks = inputs.live().into_iter().flat_map(|saved| guards::disks(inputs, saved));
            step("restore the saved guest", DomainAction::Boot { root: None }).guarded_by(disks)
        }
        State::Suspended => step("wake the suspended guest", DomainAction::Resume),
        _ => step("resume the paused guest", DomainAction::Resume),
    }
}

fn boot(inputs: Inputs, desired: &Desired) -> Step {
    let root = desired.root_path().cloned();
    let files = desired
        .persistent()
        .disks()
        .filter_map(|drive| drive.path.clone())
        .collect();
    Step::new(Disruption::Live, "boot", DomainAction::Boot { root })
        .guarded_by([Guard::Disks { files }])
        .guarded_by(guards::disks(inputs, desired.persistent()))
}

pub fn power_up(inputs: Inputs, desired: &Desired, course: &Course) -> Option<Step> {
    Some(match course.power_up.as_ref()? {
        PowerUp::Wake => wake(inputs),
        PowerUp::Boot { undo: None } => boot(inputs, desired),
        PowerUp::Boot { undo: Some(undo) } => Step {
            forbids_force: !undo.may_force,
            ..boot(inputs, desired).undone_by(Action::StopNewRoot {
                facts: undo.facts.clone(),
            })
        },
    })
}

pub fn fallback(inputs: Inputs, desired: &Desired, course: &Course) -> Vec<Step> {
    let Some(Fallback { loads, power_down }) = &course.fallback else {
        return Vec::new();
    };
    let conditional = |step: Step, condition: Condition| Step {
        summary: format!("if the guest keeps its tray locked: {}", step.summary),
        condition: Some(condition),
        ..step
    };
    let down = going_down(power_down).guarded_by(guards::disks(inputs, desired.persistent()));
    vec![
        conditional(down, Condition::TrayStaysLocked(loads.clone())),
        conditional(boot(inputs, desired), Condition::FallbackBegan),
    ]
}

pub fn hot_change(inputs: Inputs, change: &HotChange) -> Step {
    match change {
        HotChange::Swap {
            drive,
            to,
            from,
            tray,
            summary,
        } => {
            let action = Action::ChangeMedium {
                target: drive.clone(),
                file: to.file.clone(),
                element: to.element.clone(),
                tray: tray.clone(),
            };
            let undo = Action::ChangeMedium {
                target: drive.clone(),
                file: from.file.clone(),
                element: from.element.clone(),
                tray: if *tray == Tray::Force { Tray::Force } else { Tray::Leave },
            };
            let guard = guards::drive(Side::Live, drive, from.file.iter().chain(&to.file));
            Step::new(Disruption::Live, summary, action)
                .undone_by(undo)
                .guarded_by([guard])
        }
        HotChange::Plug {
            serial,
            drive,
            file,
            element,
            bus: _,
        } => {
            let action = DomainAction::Plug {
                target: drive.clone(),
                element: element.clone(),
            };
            Step::new(
                Disruption::Live,
                format!("hot-plug the disk `{serial}` as {drive}"),
                action,
            )
            .undone_by(DomainAction::Unplug { target: drive.clone() })
            .guarded_by([guards::drive(Side::Live, drive, [file])])
            .guarded_by(guards::file(inputs, file))
        }
        HotChange::Unplug {
            serial,
            drive,
            file,
            element,
        } => {
            let action = DomainAction::Unplug { target: drive.clone() };
            let guard = file.as_ref().map(|file| guards::drive(Side::Live, drive, [file]));
            let undo = DomainAction::Plug {
                target: drive.clone(),
                element: element.clone(),
            };
            Step::new(Disruption::Live, format!("unplug the disk `{serial}`"), action)
                .undone_by(undo)
                .guarded_by(guard)
        }
        HotChange::Tune { to, from, edit: _ } => {
            let guard = match &to.subject {
                Tunable::Disk(target) => {
                    let drive = inputs.live().and_then(|live| live.drive(target));
                    let file = drive.and_then(|drive| drive.path.as_ref());
                    file.map(|file| guards::drive(Side::Live, target, [file]))
                }
                Tunable::Cpu | Tunable::Nic(_) => None,
            };
            Step::new(
                Disruption::Live,
                format!("set {}", to.subject),
                DomainAction::Tune(to.clone()),
            )
            .undone_by(DomainAction::Tune(from.clone()))
            .guarded_by(guard)
        }
    }
}

pub fn await_ready(course: &Course) -> Option<Step> {
    let ready = course.ready.clone()?;
    let summary = format!("wait up to {} until the guest is ready", ready.timeout());
    Some(Step::new(Disruption::None, summary, Action::AwaitReady(ready)))
}

pub fn deliver_secrets(desired: &Desired, course: &Course) -> Option<Step> {
    let windows = desired.record.spec.is_windows();
    let step = Step::new(
        Disruption::Live,
        "tell the guest that its secrets are new",
        Action::DeliverSecrets { windows },
    );
    course.delivers_secrets.then_some(step)
}
