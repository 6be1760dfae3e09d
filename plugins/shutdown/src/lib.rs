//! The bundled shutdown policy: ask the guest first, and cut the power only where no data can be lost.

mod force;
mod remedy;

use hostler_sdk::shutdown::{Answer, Graceful};
use hostler_sdk::{Snapshot, Span, escalate};
use serde::Deserialize;

use crate::force::Force;

hostler_sdk::plugin! { settings: Settings where check, shutdown: shutdown, escalate: escalate }

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// When neither the caller nor the spec gives one.
    timeout: Span,
    /// How often the power button is pressed. A press during boot is lost.
    resend: Span,
    /// For guests that take a second press as a change of mind.
    press_once: bool,
    /// How long a new root gets while a failed Rebuild is taken back, if its power may then be cut.
    undo_timeout: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Span::seconds(120),
            resend: Span::seconds(3),
            press_once: false,
            undo_timeout: Span::seconds(10),
        }
    }
}

fn check(settings: &Settings) -> Result<(), String> {
    if settings.resend == Span(0) {
        return Err("`resend` must be more than zero; for a single press, set `press_once = true`".into());
    }
    if settings.timeout.max(settings.resend).max(settings.undo_timeout) > Span::seconds(365 * 24 * 3600) {
        return Err("`timeout`, `resend` and `undo_timeout` can each be at most a year".into());
    }
    Ok(())
}

fn shutdown(settings: &Settings, facts: &Snapshot) -> Answer {
    let (Some(request), Some(workspace)) = (facts.request(), facts.workspace()) else {
        return Answer::Refuse("the request or the workspace is unknown".into());
    };
    let state = workspace.state().unwrap_or_default();
    let refuse = |why: &str| {
        let remedy = match state.as_str() {
            "running" => remedy::shut_down_or_cut_power(&workspace),
            _ => remedy::cut_power(&workspace),
        };
        Answer::Refuse(format!("{why}; {remedy}"))
    };
    if request.hibernate() == Some(true) && request.purpose().as_deref() == Some("stop") {
        return match state.as_str() {
            "crashed" => refuse("a crashed guest cannot hibernate"),
            _ => Answer::Hibernate("the caller asked for it".into()),
        };
    }

    let force = Force::judge(&request, &workspace);
    match (&force, state.as_str()) {
        (Force::Asked, _) => return Answer::Force(force.to_string()),
        (Force::Protected, _) if request.force() == Some(true) => return refuse(&force.to_string()),
        // A crashed guest writes nothing more, so waiting would not help its disks.
        (Force::CallerForbids | Force::Protected | Force::SpecForbids | Force::Unknown("labels"), "crashed") => {
            return refuse(&format!(
                "the guest has crashed and can only be powered off, but {force}"
            ));
        }
        (_, "crashed") => return Answer::Force("the guest has crashed and cannot shut down".into()),
        (_, "saved") if force.allowed() => return Answer::Force(format!("its saved memory is discarded: {force}")),
        _ => {}
    }

    // A saved guest has to be restored before it can be asked, and its agent has not connected by then.
    let saved = state == "saved";
    let acpi = saved || workspace.has_acpi() != Some(false);
    let agent = !saved && workspace.agent_connected() == Some(true);
    let (methods, how): (&[&str], _) = match (agent, acpi) {
        (true, true) => (&["agent", "acpi"], "the guest agent, then the power button"),
        (false, true) => (&["acpi"], "the power button"),
        _ if agent || workspace.has_agent_channel() != Some(false) => (&["agent"], "the guest agent"),
        _ if force.allowed() => return Answer::Force(format!("the guest has no ACPI and no agent, and {force}")),
        _ => {
            return refuse(&format!(
                "the guest has no ACPI and no agent to ask it to shut down, and {force}"
            ));
        }
    };
    let timeout = match force {
        Force::Undoing => settings.undo_timeout,
        _ => request
            .timeout_ms()
            .or_else(|| workspace.stop_timeout_ms())
            .map_or(settings.timeout, Span),
    };
    Answer::Graceful(Graceful {
        methods: methods.iter().map(|&method| method.into()).collect(),
        resend_ms: (!settings.press_once).then_some(settings.resend.as_millis()),
        timeout_ms: timeout.as_millis(),
        reason: format!("{how}, for up to {timeout}"),
    })
}

fn escalate(_: &Settings, facts: &Snapshot) -> escalate::Answer {
    let (Some(request), Some(workspace)) = (facts.request(), facts.workspace()) else {
        return escalate::Answer::GiveUp("the request or the workspace is unknown".into());
    };
    let force = Force::judge(&request, &workspace);
    let reason = format!("the guest did not shut down in time, and {force}");
    if force.allowed() {
        return escalate::Answer::Force(reason);
    }
    // The state is the one that the plan saw. A guest that was paused, asleep or saved then has been woken since.
    let remedy = match workspace.state().as_deref() {
        Some("crashed") => remedy::cut_power(&workspace),
        _ => remedy::shut_down_or_cut_power(&workspace),
    };
    escalate::Answer::GiveUp(format!("{reason}; {remedy}"))
}
