//! An operation's entry in the history.

use hostler_api::v1;
use hostler_core::request::Verb;

use super::effects;
use super::phrases::{class_and_ceiling, title};
use super::result::{step, targets};
use super::verdicts::{Detail, decision};
use crate::advice;
use crate::output::page::Page;
use crate::output::tone::Tone;
use crate::output::words;

/// An operation as the history shows it.
pub fn record(page: &mut Page, operation: &v1::Operation, detail: Detail) {
    page.heading(&words::join(
        &[&words::time(operation.create_time.as_ref()), &title(operation)],
        "  ",
    ));
    outcome(page, operation);
    let request = if operation.request_id == operation.id {
        ""
    } else {
        &operation.request_id
    };
    let marks = [
        (operation.dry_run, "dry run"),
        (operation.recovered, "recovered after a restart of the agent"),
    ];
    let origin: Vec<String> = [("id", &*operation.id), ("request", request), ("by", &operation.caller)]
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name} {value}"))
        .chain(
            marks
                .into_iter()
                .filter(|(holds, _)| *holds)
                .map(|(_, mark)| mark.to_owned()),
        )
        .collect();
    page.line(1, Tone::Faint, &origin.join(", "), "");
    if detail == Detail::Everything {
        page.field(1, "ended:", &words::time(operation.end_time.as_ref()));
        page.field(1, "disruption:", &class_and_ceiling(operation));
        page.field(1, "plan digest:", &operation.plan_digest);
        targets(page, operation);
        if !operation.effects.is_empty() {
            page.heading("Planned effects");
        }
        for effect in &operation.effects {
            effects::line(page, operation, effect, &effects::with_time(effect, true));
        }
        if !operation.steps.is_empty() {
            page.heading("Steps");
        }
        operation.steps.iter().for_each(|one| step(page, operation, one));
        if !operation.decisions.is_empty() {
            page.heading("Policy");
        }
    }
    operation
        .decisions
        .iter()
        .for_each(|one| decision(page, operation, one, detail));
    for warning in &operation.warnings {
        page.line(1, Tone::Caution, "warning:", warning);
    }
}

fn outcome(page: &mut Page, operation: &v1::Operation) {
    let summary = advice::summary(operation);
    let (tone, state) = words::operation_state(operation.state());
    if operation.verb == Verb::Observe.as_str() {
        // What the agent has only seen, such as a crash, is no success.
        page.line(1, Tone::Caution, &summary, "");
    } else if summary.is_empty() {
        page.line(1, tone, &state, "");
    } else {
        let label = format!("{state}:");
        let rest = summary.strip_prefix(&format!("{label} ")).unwrap_or(&summary);
        page.line(1, tone, &label, rest);
    }
}
