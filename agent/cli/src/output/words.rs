//! The agent's enums, times and sizes in the words that people read.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use hostler_api::v1;
use hostler_core::units::Size;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::tone::Tone;

/// `WORKSPACE_STATE_SHUTTING_DOWN` is `shutting-down`. A value from a newer agent is `unknown`.
fn word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix)
        .replace("UNSPECIFIED", "unknown")
        .replace('_', "-")
        .to_ascii_lowercase()
}

pub fn disruption(class: v1::Disruption) -> String {
    word(class.as_str_name(), "DISRUPTION_")
}

pub fn workspace_state(state: v1::WorkspaceState) -> (Tone, String) {
    use v1::WorkspaceState::*;
    let tone = match state {
        Running => Tone::Good,
        Off | Saved => Tone::Plain,
        Crashed | Absent => Tone::Bad,
        Unspecified | Paused | Suspended | ShuttingDown => Tone::Caution,
    };
    (tone, word(state.as_str_name(), "WORKSPACE_STATE_"))
}

pub fn operation_state(state: v1::OperationState) -> (Tone, String) {
    use v1::OperationState::*;
    let tone = match state {
        Succeeded => Tone::Good,
        Refused | Failed | Undone | UndoFailed => Tone::Bad,
        Unspecified | Queued | Running | Undoing | Cancelled => Tone::Caution,
    };
    (tone, word(state.as_str_name(), "OPERATION_STATE_"))
}

pub fn step_state(state: v1::StepState) -> (Tone, String) {
    use v1::StepState::*;
    let tone = match state {
        Done => Tone::Good,
        Failed | UndoFailed => Tone::Bad,
        Undoing | Undone => Tone::Caution,
        Unspecified | Planned | Running => Tone::Faint,
    };
    (tone, word(state.as_str_name(), "STEP_STATE_"))
}

pub fn outcome(outcome: v1::Outcome) -> String {
    word(outcome.as_str_name(), "OUTCOME_")
}

/// `TimeZone::system` lists the whole time zone database to learn the zone's name, which is never shown.
static ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
    let local = || TimeZone::tzif("local", &std::fs::read("/etc/localtime").ok()?).ok();
    std::env::var_os("TZ")
        .is_none()
        .then(local)
        .flatten()
        .unwrap_or_else(TimeZone::system)
});

/// In this machine's time zone.
pub fn time(time: Option<&pbjson_types::Timestamp>) -> String {
    (time.and_then(|time| Timestamp::from_second(time.seconds).ok()))
        .map(|time| {
            time.to_zoned_datetime(ZONE.clone())
                .strftime("%Y-%m-%d %H:%M:%S")
                .to_string()
        })
        .unwrap_or_default()
}

/// As [`time`], for seconds since the Unix epoch.
pub fn instant(seconds: i64) -> String {
    time(Some(&pbjson_types::Timestamp { seconds, nanos: 0 }))
}

pub fn duration(duration: &pbjson_types::Duration) -> String {
    match duration.seconds {
        0 => format!("{}ms", duration.nanos / 1_000_000),
        seconds @ ..60 => format!("{seconds}.{}s", duration.nanos / 100_000_000),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

/// In its two largest units, such as `3d4h`. The agent's clock may be a little ahead of this machine's.
pub fn time_since(time: Option<&pbjson_types::Timestamp>, now: Timestamp) -> String {
    let Some(time) = time else { return String::new() };
    let seconds = now.as_second().saturating_sub(time.seconds).max(0);
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{}s", seconds % 60),
        3600..86_400 => format!("{hours}h{}m", minutes % 60),
        _ => format!("{days}d{}h", hours % 24),
    }
}

pub fn size(bytes: Option<u64>) -> String {
    bytes.map(|bytes| Size(bytes).approximate()).unwrap_or_default()
}

pub fn short_digest(digest: &str) -> &str {
    digest.get(..12).unwrap_or(digest)
}

pub fn labels(labels: &BTreeMap<String, String>) -> String {
    labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The parts that are not empty, with `separator` between them.
pub fn join(parts: &[&str], separator: &str) -> String {
    parts
        .iter()
        .copied()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(separator)
}

/// `word` as a shell reads it back, for a command that the user is told to run.
pub fn shell_quoted(word: &str) -> String {
    if word
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "._-:/".contains(character))
    {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
