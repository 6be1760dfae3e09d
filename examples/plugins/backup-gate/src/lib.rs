//! No Rebuild or Delete of a workspace with data, unless a label shows a recent backup.
//!
//! The backup job ends with `hostler label NAME last-backup=$(date +%s)`.

use hostler_sdk::admit::Answer;
use hostler_sdk::facts::{Disk, Workspace};
use hostler_sdk::{Snapshot, Span, log};
use serde::Deserialize;

hostler_sdk::plugin! { settings: Settings, admit: admit }

/// How far the backup host's clock may be ahead. A time beyond that is a mistake, and would pass for too long.
const CLOCK_SKEW_SECONDS: i64 = 300;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The label that holds the time of the last backup, in seconds since the Unix epoch.
    label: String,
    max_age: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            label: "last-backup".into(),
            max_age: Span::seconds(24 * 3600),
        }
    }
}

fn admit(settings: &Settings, facts: &Snapshot) -> Answer {
    // The class of the plan, unlike the verb, also catches a start that rebuilds on the way up.
    let disruption = facts.plan().and_then(|plan| plan.disruption());
    if matches!(disruption.as_deref(), Some("none" | "live" | "shutdown")) {
        return Answer::Allow("no disk is replaced or deleted".into());
    }
    let Some(workspace) = facts.workspace().filter(has_data) else {
        return Answer::Allow("there is no data to lose".into());
    };

    let Settings { label, max_age } = settings;
    let name = workspace.name().unwrap_or_default();
    let refuse = |why: &str| {
        Answer::Refuse(format!(
            "{why}; back it up, then run `hostler label {name} {label}=$(date +%s)`"
        ))
    };
    let Some(stamp) = workspace.label(label) else {
        return refuse("it holds data and has no backup");
    };
    let now = facts.request().and_then(|request| request.time());
    let age = now
        .zip(stamp.parse::<i64>().ok())
        .and_then(|(now, then)| now.checked_sub(then));
    let Some(age) = age.filter(|age| *age >= -CLOCK_SKEW_SECONDS) else {
        return refuse(&format!("{label}={stamp} is not a past time in seconds"));
    };
    log!("the last backup was {age} seconds ago");
    if age.saturating_mul(1000) > i64::try_from(max_age.as_millis()).unwrap_or(i64::MAX) {
        return refuse(&format!("its last backup is older than {max_age}"));
    }
    Answer::Allow(format!("it was backed up within {max_age}"))
}

/// Only the root of a managed workspace is disposable. What is unknown counts as data.
fn has_data(workspace: &Workspace) -> bool {
    let managed = workspace.adopted() == Some(false);
    let data = |disk: &Disk| disk.read_only() != Some(true) && !(managed && disk.role().as_deref() == Some("root"));
    workspace.disks().is_none_or(|disks| disks.iter().any(data))
}
