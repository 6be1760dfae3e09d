//! The effects on a guest's power.

use crate::domain::State;
use crate::effect::{Effect, EffectKind, FORCED_OFF, When};
use crate::plan::context::Inputs;
use crate::plan::course::{Ascent, Course, Descent, Way};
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
    if let Some(descent) = &course.descent {
        effects.extend(going_down(descent, When::Now));
    }
    match course.ascent {
        Some(Ascent::Wake) => effects.push(power(inputs.state(), State::Running, Disruption::Live, When::Now)),
        Some(Ascent::Boot { .. }) => effects.push(boot(When::Now)),
        None => {}
    }
    if let Some(fallback) = &course.fallback {
        effects.extend(going_down(&fallback.descent, When::Fallback));
        effects.push(boot(When::Fallback));
    }
    effects
}

fn going_down(descent: &Descent, when: When) -> Vec<Effect> {
    let class = descent.disruption();
    let mut effects = Vec::new();
    let mut state = descent.from;
    if descent.wakes_guest() {
        effects.push(power(state, State::Running, Disruption::Live, when));
        state = State::Running;
    }
    match descent.way {
        Way::Await(_) => {}
        Way::Hibernate => effects.push(power(state, State::Saved, class, when)),
        Way::Cut(_) => effects.push(cut(state, class, when)),
        Way::Ask { may_force, .. } => {
            effects.push(power(state, State::Off, class, when));
            effects.extend(may_force.then(|| cut(state, class, When::Fallback)));
        }
    }
    effects
}

pub fn of_undo_of_boot(course: &Course) -> Vec<Effect> {
    let Some(Ascent::Boot { undo: Some(undo) }) = &course.ascent else {
        return Vec::new();
    };
    let mut effects = vec![power(State::Running, State::Off, Disruption::Shutdown, When::Undo)];
    effects.extend(
        undo.may_force
            .then(|| cut(State::Running, Disruption::Shutdown, When::Undo)),
    );
    effects
}

pub fn of_undo_of_descent(course: &Course) -> Option<Effect> {
    let fallback = course.fallback.as_ref().map(|fallback| &fallback.descent);
    let mut descents = course.descent.iter().chain(fallback);
    descents.any(Descent::is_undone_by_boot).then(|| boot(When::Undo))
}
