//! The effects on a guest's power.

use crate::domain::State;
use crate::effect::{Effect, EffectKind, FORCED_OFF, When};
use crate::plan::context::Inputs;
use crate::plan::course::{Course, Means, PowerDown, PowerUp};
use crate::request::Disruption;

fn power(before: State, after: State, disruption: Disruption, when: When) -> Effect {
    Effect {
        before: Some(before.to_string()),
        after: Some(after.to_string()),
        disruption,
        when,
        ..Effect::new(EffectKind::Power, "")
    }
}

/// A guest loses what it has not written out. One that has crashed would have written nothing more.
fn cut(before: State, disruption: Disruption, when: When) -> Effect {
    Effect {
        after: Some(FORCED_OFF.to_owned()),
        loses_data: before != State::Crashed,
        ..power(before, State::Off, disruption, when)
    }
}

fn boot(when: When) -> Effect {
    power(State::Off, State::Running, Disruption::Live, when)
}

pub fn changes(inputs: Inputs, course: &Course) -> Vec<Effect> {
    let mut effects = Vec::new();
    if let Some(power_down) = &course.power_down {
        effects.extend(going_down(power_down, When::Now));
    }
    match course.power_up {
        Some(PowerUp::Wake) => effects.push(power(inputs.state(), State::Running, Disruption::Live, When::Now)),
        Some(PowerUp::Boot { .. }) => effects.push(boot(When::Now)),
        None => {}
    }
    if let Some(fallback) = &course.fallback {
        effects.extend(going_down(&fallback.power_down, When::Fallback));
        effects.push(boot(When::Fallback));
    }
    effects
}

fn going_down(power_down: &PowerDown, when: When) -> Vec<Effect> {
    let class = power_down.disruption();
    let mut effects = Vec::new();
    let mut state = power_down.from;
    if power_down.wakes_guest() {
        effects.push(power(state, State::Running, Disruption::Live, when));
        state = State::Running;
    }
    match power_down.means {
        Means::Await(_) => {}
        Means::Hibernate => effects.push(power(state, State::Saved, class, when)),
        Means::Cut(_) => effects.push(cut(state, class, when)),
        Means::Ask { may_force, .. } => {
            effects.push(power(state, State::Off, class, when));
            effects.extend(may_force.then(|| cut(state, class, When::Fallback)));
        }
    }
    effects
}

pub fn of_undo_of_boot(course: &Course) -> Vec<Effect> {
    let Some(PowerUp::Boot { undo: Some(undo) }) = &course.power_up else {
        return Vec::new();
    };
    let mut effects = vec![power(State::Running, State::Off, Disruption::Shutdown, When::Undo)];
    effects.extend(
        undo.may_force
            .then(|| cut(State::Running, Disruption::Shutdown, When::Undo)),
    );
    effects
}

pub fn of_undo_of_power_down(course: &Course) -> Option<Effect> {
    let fallback = course.fallback.as_ref().map(|fallback| &fallback.power_down);
    let mut power_downs = course.power_down.iter().chain(fallback);
    power_downs.any(PowerDown::is_undone_by_boot).then(|| boot(When::Undo))
}
