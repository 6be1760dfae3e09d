//! The short phrases that a plan, a result and the history share.

use hostler_api::v1;

use crate::output::tone::Tone;
use crate::output::words;

pub fn step_text(operation: &v1::Operation, step: &v1::Step) -> String {
    words::join(
        &[unless_obvious(operation, &step.workspace), &step.summary, &step.detail],
        ": ",
    )
}

/// Where the spec, the persistent definition and the running guest disagree, and what ends it.
pub fn difference(difference: &v1::Difference) -> String {
    let sides = [
        ("declared", &difference.declared),
        ("saved", &difference.saved),
        ("live", &difference.live),
    ];
    let sides: Vec<String> = sides
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(side, value)| format!("{side} {value}"))
        .collect();
    words::join(
        &[
            &words::join(&[&difference.key, &sides.join(", ")], ": "),
            &difference.remedy,
        ],
        "; ",
    )
}

pub fn title(operation: &v1::Operation) -> String {
    words::join(&[&operation.verb, &operation.subject], " ")
}

pub fn class_and_ceiling(operation: &v1::Operation) -> String {
    match (operation.disruption(), operation.max_disruption()) {
        (v1::Disruption::Unspecified, _) => String::new(),
        // It was refused before it had a plan to classify.
        (v1::Disruption::None, _) if operation.steps.is_empty() && operation.error.is_some() => String::new(),
        (class, ceiling) => format!("{} (ceiling: {})", words::disruption(class), words::disruption(ceiling)),
    }
}

pub fn disruption_tone(class: v1::Disruption) -> Tone {
    match class {
        v1::Disruption::Reimage | v1::Disruption::Destroy => Tone::Bad,
        v1::Disruption::Shutdown => Tone::Caution,
        _ => Tone::Plain,
    }
}

pub fn is_about_one_workspace(operation: &v1::Operation) -> bool {
    operation.targets.iter().all(|target| target.name == operation.subject)
}

pub fn unless_obvious<'a>(operation: &v1::Operation, workspace: &'a str) -> &'a str {
    if is_about_one_workspace(operation) {
        ""
    } else {
        workspace
    }
}
