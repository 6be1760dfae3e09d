//! No Rebuild or Delete of a workspace with data, unless it has a recent backup.
//!
//! The agent knows when `hostler backup create` last copied each disk. A job that uses another tool ends with
//! `hostler label NAME last-backup=$(date +%s)`.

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
    let verb = facts.request().and_then(|request| request.verb());
    if matches!(verb.as_deref(), Some("snapshot-restore" | "snapshot-rm")) {
        return Answer::Allow("what the disks hold now is kept".into());
    }
    let Some(workspace) = facts.workspace() else {
        return Answer::Allow("there is no data to lose".into());
    };
    let disks = data_disks(&workspace);
    if disks.as_ref().is_some_and(Vec::is_empty) {
        return Answer::Allow("there is no data to lose".into());
    }

    let now = facts.request().and_then(|request| request.time());
    let by_agent = settings.check_disks(disks.as_deref(), now);
    let verdict = match workspace.label(&settings.label) {
        Some(stamp) if by_agent.is_err() => settings.check_label(&stamp, now),
        _ => by_agent,
    };
    match verdict {
        Ok(()) => Answer::Allow(format!("it was backed up within {}", settings.max_age)),
        Err(why) => {
            let (name, label) = (workspace.name().unwrap_or_default(), &settings.label);
            Answer::Refuse(format!(
                "{why}; run `hostler backup create {name} DIR --external`, or back it up with another tool and run \
                 `hostler label {name} {label}=$(date +%s)`"
            ))
        }
    }
}

/// Only the root of a managed workspace is disposable. What is unknown counts as data.
fn data_disks(workspace: &Workspace) -> Option<Vec<Disk>> {
    let managed = workspace.adopted() == Some(false);
    let data = |disk: &Disk| disk.read_only() != Some(true) && !(managed && disk.role().as_deref() == Some("root"));
    Some(workspace.disks()?.into_iter().filter(data).collect())
}

impl Settings {
    fn check_disks(&self, disks: Option<&[Disk]>, now: Option<i64>) -> Result<(), String> {
        for disk in disks.ok_or("its disks are unknown")? {
            let name = disk.serial().or(disk.role()).unwrap_or_default();
            let age = disk.last_backup().and_then(|then| age(then, now));
            self.check_age(age.ok_or(format!("the disk `{name}` holds data and has no backup"))?)?;
        }
        Ok(())
    }

    fn check_label(&self, stamp: &str, now: Option<i64>) -> Result<(), String> {
        let age = stamp.parse().ok().and_then(|then| age(then, now));
        self.check_age(age.ok_or(format!("{}={stamp} is not a past time in seconds", self.label))?)
    }

    fn check_age(&self, seconds: i64) -> Result<(), String> {
        log!("the last backup was {seconds} seconds ago");
        if seconds.saturating_mul(1000) > i64::try_from(self.max_age.as_millis()).unwrap_or(i64::MAX) {
            return Err(format!("its last backup is older than {}", self.max_age));
        }
        Ok(())
    }
}

/// In seconds. `None` for a time that is not past.
fn age(then: i64, now: Option<i64>) -> Option<i64> {
    now?.checked_sub(then).filter(|age| *age >= -CLOCK_SKEW_SECONDS)
}
