use hostler_sdk::admit::Answer;
use hostler_sdk::{Snapshot, log};

// The other hooks are `shutdown`, `escalate`, `iso` and `storage`. sdk/wit lists every fact and answer.
hostler_sdk::plugin! { settings: Settings, admit: admit }

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The label that holds a workspace. The default is `hold`.
    label: Option<String>,
}

/// Nobody stops, rebuilds or deletes a workspace while it is on hold.
fn admit(settings: &Settings, facts: &Snapshot) -> Answer {
    let label = settings.label.as_deref().unwrap_or("hold");
    let Some(holder) = facts.workspace().and_then(|workspace| workspace.label(label)) else {
        return Answer::Allow("it is not on hold".into());
    };
    log!("on hold for {holder}");
    match facts.plan().and_then(|plan| plan.disruption()).as_deref() {
        Some("none" | "live") => Answer::Allow("the guest is not disturbed".into()),
        _ => Answer::Refuse(format!(
            "it is on hold for {holder}; ask them to remove the label `{label}`"
        )),
    }
}
