//! The bundled ISO policy: change the medium live, but never pull it from under a guest that is using it.

use hostler_sdk::iso::Answer;
use hostler_sdk::{Snapshot, hostler_command};
use serde::Deserialize;

hostler_sdk::plugin! { settings: Settings, iso: iso }

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    when_busy: WhenBusy,
    when_missing: WhenMissing,
}

/// What to do when the guest has locked the tray or booted from the ISO.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WhenBusy {
    /// If the caller's ceiling allows it. Otherwise at the next boot.
    #[default]
    Restart,
    NextBoot,
    ForceTray,
    Refuse,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WhenMissing {
    #[default]
    Refuse,
    BootEmpty,
}

/// Why a medium cannot simply be changed.
#[derive(Clone, Copy)]
enum Busy {
    BootedFromIt,
    TrayLocked,
}

fn iso(settings: &Settings, facts: &Snapshot) -> Answer {
    let Some(iso) = facts.iso() else {
        return Answer::Refuse("nothing is known about the ISO".into());
    };
    let name = iso.name().unwrap_or_default();
    let may_eject = || facts.request().and_then(|request| request.eject()) == Some(true);
    match iso.event().as_deref() {
        Some("missing") => match settings.when_missing {
            WhenMissing::Refuse => {
                let remedy = remedy_for_missing(facts, &name);
                Answer::Refuse(format!("the ISO `{name}` is missing; {remedy}"))
            }
            WhenMissing::BootEmpty => Answer::Live(format!("the ISO `{name}` is missing, so its drive stays empty")),
        },
        Some("remove") if !may_eject() => {
            let remove = hostler_command(&["iso", "rm", &name, "--eject"]);
            Answer::Refuse(format!(
                "the ISO `{name}` is in use; to take it out of every drive too, run {remove}"
            ))
        }
        Some("replace" | "remove") => match state(facts).as_deref() {
            Some("off" | "absent") => Answer::Live("the guest is off".into()),
            Some("saved") => Answer::NextBoot("the guest's saved memory still refers to the old medium".into()),
            _ if iso.booted_from() == Some(true) => busy(settings, facts, &name, Busy::BootedFromIt),
            // udev locks every tray that has a medium, and opens it when asked. So a lock decides nothing until the
            // guest has been asked, which is the event `locked`.
            _ => Answer::Live("the guest is asked to open its tray".into()),
        },
        Some("locked") => busy(settings, facts, &name, Busy::TrayLocked),
        _ => Answer::Refuse(format!("what is to happen to the ISO `{name}` is unknown")),
    }
}

fn remedy_for_missing(facts: &Snapshot, iso: &str) -> String {
    // A medium that is not from the catalogue is known by its path.
    if iso.starts_with('/') {
        return "put the file back".into();
    }
    let remedy = "put it into the catalogue, or leave it out of the spec's `cdroms`";
    if state(facts).as_deref() == Some("absent") {
        return remedy.into();
    }
    let eject = hostler_command(&["iso", "eject", &workspace_name(facts)]);
    format!("{remedy} and empty the drives with {eject}")
}

fn busy(settings: &Settings, facts: &Snapshot, iso: &str, cause: Busy) -> Answer {
    let why = match cause {
        Busy::BootedFromIt => format!("the guest booted from the ISO `{iso}`"),
        Busy::TrayLocked => format!("the guest has locked the tray of the ISO `{iso}`"),
    };
    let workspace = workspace_name(facts);
    let ceiling = facts.request().and_then(|request| request.max_disruption());
    match settings.when_busy {
        WhenBusy::Restart if matches!(ceiling.as_deref(), Some("shutdown" | "reimage" | "destroy")) => {
            Answer::Restart(format!("{why}, and the caller accepts a restart"))
        }
        WhenBusy::Restart | WhenBusy::NextBoot => {
            let restart = hostler_command(&["restart", &workspace]);
            Answer::NextBoot(format!("{why}; to apply the change now, run {restart}"))
        }
        WhenBusy::ForceTray => Answer::ForceTray(format!("{why}, and this host forces trays open")),
        WhenBusy::Refuse => {
            let stop = format!("stop the guest with {}", hostler_command(&["stop", &workspace]));
            Answer::Refuse(match cause {
                Busy::BootedFromIt => format!("{why}; {stop}"),
                Busy::TrayLocked => format!("{why}; unmount it in the guest, or {stop}"),
            })
        }
    }
}

fn workspace_name(facts: &Snapshot) -> String {
    let name = facts.workspace().and_then(|workspace| workspace.name());
    name.unwrap_or_default()
}

fn state(facts: &Snapshot) -> Option<String> {
    facts.workspace()?.state()
}
