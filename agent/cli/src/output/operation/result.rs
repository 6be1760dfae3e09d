//! What an operation has done: its steps, and what became of its workspaces.

use hostler_api::v1;

use super::phrases::{difference, is_about_one_workspace, step_text, unless_obvious};
use crate::output::page::Page;
use crate::output::tone::Tone;
use crate::output::words;

/// What became of each workspace. With only one, the summary says most of it.
pub fn targets(page: &mut Page, operation: &v1::Operation) {
    let several = !is_about_one_workspace(operation);
    for target in &operation.targets {
        if several {
            let (class, state) = (
                words::disruption(target.disruption()),
                words::workspace_state(target.state()).1,
            );
            let text = format!(
                "{}, now {state} (disruption: {class})",
                words::outcome(target.outcome())
            );
            page.line(1, Tone::Strong, &format!("{}:", target.name), &text);
        }
        let depth = 1 + usize::from(several);
        if several
            || !operation
                .summary
                .contains(&format!("shutdown method: {}", target.shutdown_method))
        {
            page.field(depth, "shutdown method:", &target.shutdown_method);
        }
        page.field(depth, "addresses:", &target.addresses.join(", "));
        remarks(page, depth, operation, target);
    }
}

/// One line for a step in its present state.
pub fn step(page: &mut Page, operation: &v1::Operation, step: &v1::Step) {
    let (tone, state) = words::step_state(step.state());
    page.line(
        1,
        tone,
        &format!("{state:7}"),
        &words::join(&[&step_text(operation, step), &took(step)], " "),
    );
}

/// Empty for a step that has not ended.
pub fn took(step: &v1::Step) -> String {
    let duration = step.duration.as_ref().map(words::duration);
    duration.map(|duration| format!("({duration})")).unwrap_or_default()
}

pub fn remarks(page: &mut Page, depth: usize, operation: &v1::Operation, target: &v1::Target) {
    // A plan lists its workspaces in a table, so there is no line above that says whose remark this is.
    let owner = if operation.dry_run {
        unless_obvious(operation, &target.name)
    } else {
        ""
    };
    let mut remark = |tone, kind, text: &str| {
        page.line(depth, tone, kind, &words::join(&[owner, text], ": "));
    };
    if !target.device_path.is_empty() {
        remark(Tone::Faint, "device:", &target.device_path);
    }
    if target.unverified {
        remark(
            Tone::Caution,
            "unverified:",
            "no readiness check has seen the new root run",
        );
    }
    target
        .pending
        .iter()
        .for_each(|pending| remark(Tone::Caution, "pending:", &difference(pending)));
    target.notes.iter().for_each(|note| remark(Tone::Faint, "note:", note));
}
