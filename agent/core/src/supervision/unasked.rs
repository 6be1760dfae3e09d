//! Changes of a workspace's state that no operation made.

use crate::domain::State;
use crate::names::Name;
use crate::operation::{Operation, Outcome, Status, Target};
use crate::power::{Cause, Duty, HostTime, PowerRecord, Sighting, Wanted};
use crate::request::Verb;
use crate::spec::RestartPolicy;
use crate::units::Span;

/// What follows a crash.
#[derive(Clone, Copy)]
pub struct CrashRule {
    pub restart: RestartPolicy,
    /// A guest that has run for this long begins a new count of restarts.
    pub stable_after: Span,
}

pub struct Noticed {
    pub record: PowerRecord,
    /// What has happened, for the history. `None` if nothing has.
    pub change: Option<String>,
}

/// Compares what is seen with the record. No operation may be changing the workspace's power.
pub fn notice(known: PowerRecord, sighting: Sighting, rule: CrashRule, time: HostTime) -> Noticed {
    let Some(change) = change_between(&known, sighting, time) else {
        let is_same_state = sighting.state == known.state;
        let run = known.run.or(sighting.run.filter(|_| is_same_state));
        return Noticed {
            record: PowerRecord { run, ..known },
            change: None,
        };
    };
    let record = if sighting.is_crash() {
        after_crash(known, rule, time)
    } else if sighting.state.is_active() {
        after_change_while_active(known, sighting)
    } else {
        after_power_off(known, sighting)
    };
    let is_amiss = match record.wanted {
        Wanted::Running => sighting.state != State::Running,
        Wanted::Drained => sighting.is_crash(),
        Wanted::Off => false,
    };
    let record = PowerRecord {
        trouble: is_amiss.then(|| change.clone()),
        ..record.entered(sighting, time)
    };
    Noticed {
        record,
        change: Some(change),
    }
}

fn change_between(known: &PowerRecord, sighting: Sighting, time: HostTime) -> Option<String> {
    let (before, state, cause) = (known.state, sighting.state, sighting.cause);
    let is_another_run = matches!((known.run, sighting.run), (Some(old), Some(new)) if old != new);
    if sighting.is_passing() {
        None
    } else if before.is_active() && known.boot != time.boot {
        Some(format!(
            "the host went down while it was {before}, and now it is {state}"
        ))
    } else if state != before {
        Some(format!(
            "it went from {before} to {state}, unasked (libvirt's reason: {cause})"
        ))
    } else if is_another_run {
        Some(format!(
            "it was stopped and started again, unasked (libvirt's reason: {cause})"
        ))
    } else {
        None
    }
}

fn after_crash(known: PowerRecord, rule: CrashRule, time: HostTime) -> PowerRecord {
    if known.wanted != Wanted::Running || rule.restart != RestartPolicy::OnCrash {
        return known;
    }
    let ran_for = time.now.saturating_sub(known.since);
    let was_stable = known.state == State::Running && ran_for >= rule.stable_after.as_millis() as i64;
    PowerRecord {
        duty: Some(Duty::Restart),
        restarts: if was_stable { 0 } else { known.restarts },
        ..known
    }
}

/// Whoever boots a guest wants it to run. A pause, or the end of one, says nothing about that.
fn after_change_while_active(known: PowerRecord, sighting: Sighting) -> PowerRecord {
    if known.run.is_some() && known.run == sighting.run {
        PowerRecord { duty: None, ..known }
    } else {
        known.wanting(Wanted::Running)
    }
}

/// Whoever cuts the power of a crashed guest has taken it in hand.
fn after_power_off(known: PowerRecord, sighting: Sighting) -> PowerRecord {
    let is_called_off = known.duty == Some(Duty::Restart) && sighting.cause == Cause::Destroyed;
    PowerRecord {
        duty: known.duty.filter(|_| !is_called_off),
        ..known
    }
}

/// What the history holds of something that the agent has seen or decided. It has the shape of an operation with no
/// steps, so that it stands in order among the others.
pub fn history_entry(id: String, name: &Name, states: [State; 2], note: String, now: i64) -> Operation {
    let [before, after] = states;
    let outcome = if before == after {
        Outcome::Unchanged
    } else {
        Outcome::Changed
    };
    let target = Target {
        outcome: Some(outcome),
        state: Some(after),
        notes: vec![note],
        ..Target::new(name.clone(), Some(before))
    };
    Operation {
        id,
        request_id: None,
        verb: Verb::Observe,
        subject: Some(name.clone()),
        caller: "agent".to_owned(),
        status: Status::Succeeded,
        dry_run: false,
        disruption: None,
        ceiling: None,
        created: now,
        ended: Some(now),
        targets: vec![target],
        effects: Vec::new(),
        plan_digest: None,
        steps: Vec::new(),
        decisions: Vec::new(),
        warnings: Vec::new(),
        problem: None,
        recovered: false,
    }
}
