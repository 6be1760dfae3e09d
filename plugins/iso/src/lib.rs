//! The bundled ISO policy: change the medium live, but never pull it from under a guest that is using it.

use hostler_sdk::Snapshot;
use hostler_sdk::iso::Answer;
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

fn iso(settings: &Settings, facts: &Snapshot) -> Answer {
    let Some(iso) = facts.iso() else {
        return Answer::Refuse("nothing is known about the ISO".into());
    };
    let name = iso.name().unwrap_or_default();
    let may_eject = || facts.request().and_then(|request| request.eject()) == Some(true);
    match iso.event().as_deref() {
        Some("missing") => match settings.when_missing {
            WhenMissing::Refuse => Answer::Refuse(format!(
                "the ISO `{name}` is missing; bring it back with `hostler iso put`, \
                 or empty the drive with `hostler iso eject`"
            )),
            WhenMissing::BootEmpty => Answer::Live(format!("the ISO `{name}` is missing, so its drive stays empty")),
        },
        Some("remove") if !may_eject() => Answer::Refuse(format!(
            "the ISO `{name}` is in use; add --eject to take it out of the drive"
        )),
        Some("replace" | "remove") => match facts.workspace().and_then(|workspace| workspace.state()).as_deref() {
            Some("off" | "absent") => Answer::Live("the guest is off".into()),
            Some("saved") => Answer::NextBoot("the guest's saved memory still refers to the old medium".into()),
            _ if iso.booted_from() == Some(true) => busy(settings, facts, "the guest booted from this ISO"),
            // udev locks every tray that has a medium, and opens it when asked. So a lock decides nothing until the
            // guest has been asked, which is the event `locked`.
            _ => Answer::Live("the guest is asked to open its tray".into()),
        },
        Some("locked") => busy(settings, facts, "the guest has locked the tray"),
        _ => Answer::Refuse(format!("what is to happen to the ISO `{name}` is unknown")),
    }
}

fn busy(settings: &Settings, facts: &Snapshot, why: &str) -> Answer {
    let ceiling = facts.request().and_then(|request| request.max_disruption());
    match settings.when_busy {
        WhenBusy::Restart if matches!(ceiling.as_deref(), Some("shutdown" | "reimage" | "destroy")) => {
            Answer::Restart(format!("{why}, and the caller accepts a restart"))
        }
        WhenBusy::Restart => Answer::NextBoot(format!(
            "{why}; to restart it for the change, add --max-disruption shutdown"
        )),
        WhenBusy::NextBoot => Answer::NextBoot(format!("{why}; stop and start it to apply the change")),
        WhenBusy::ForceTray => Answer::ForceTray(format!("{why}, and this host forces trays open")),
        WhenBusy::Refuse => Answer::Refuse(format!("{why}; unmount the ISO in the guest, or stop the guest")),
    }
}
