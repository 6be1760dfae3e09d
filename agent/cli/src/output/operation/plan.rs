//! What a dry run found: what changes, what is lost, and what may happen besides.

use hostler_api::v1;
use hostler_core::effect::When;

use super::effects;
use super::phrases::{class_and_ceiling, disruption_tone, is_about_one_workspace, step_text, title, unless_obvious};
use super::result::remarks;
use super::verdicts::{self, Detail};
use crate::output::page::Page;
use crate::output::table::Table;
use crate::output::tone::Tone;
use crate::output::words;

pub fn plan(page: &mut Page, operation: &v1::Operation, verbose: bool) {
    page.line(0, Tone::Strong, &format!("Dry run of {}", title(operation)), "");
    page.field(1, "disruption:", &class_and_ceiling(operation));
    if verbose {
        page.field(1, "plan digest:", &operation.plan_digest);
    }
    changes(page, operation, verbose);
    losses(page, operation, verbose);
    fallbacks(page, operation, verbose);
    undo(page, operation, verbose);
    // A plan that only tidies up has no effects, and neither has any plan of an older agent.
    if verbose || operation.effects.is_empty() {
        steps(page, operation);
    }
    if verbose || !is_about_one_workspace(operation) {
        workspaces(page, operation);
    }
    notes(page, operation);
    policy(page, operation, verbose);
    page.text.push('\n');
}

/// Starts a section if any effect belongs in it, and returns those that do.
fn section<'a>(
    page: &mut Page,
    heading: &str,
    operation: &'a v1::Operation,
    belongs: impl Fn(&v1::Effect) -> bool,
) -> Vec<&'a v1::Effect> {
    let found: Vec<_> = operation.effects.iter().filter(|effect| belongs(effect)).collect();
    if !found.is_empty() {
        page.heading(heading);
    }
    found
}

fn changes(page: &mut Page, operation: &v1::Operation, verbose: bool) {
    let is_certain = |effect: &v1::Effect| !matches!(effects::when(effect), Some(When::Fallback | When::Undo));
    for effect in section(page, "Changes", operation, is_certain) {
        effects::line(page, operation, effect, &effects::with_time(effect, verbose));
    }
}

fn losses(page: &mut Page, operation: &v1::Operation, verbose: bool) {
    let loses_now = |effect: &v1::Effect| effect.loses_data && effects::when(effect) == Some(When::Now);
    for effect in section(page, "Lost for good", operation, loses_now) {
        effects::line(page, operation, effect, &effects::loss(effect, verbose));
    }
}

fn fallbacks(page: &mut Page, operation: &v1::Operation, verbose: bool) {
    let heading = if operation.steps.iter().all(|step| step.condition.is_empty()) {
        "If the guest misses its deadline"
    } else {
        "If the guest keeps a tray locked, or misses its deadline"
    };
    let is_fallback = |effect: &v1::Effect| effects::when(effect) == Some(When::Fallback);
    for effect in section(page, heading, operation, is_fallback) {
        effects::line(page, operation, effect, &effects::with_loss(effect, verbose));
    }
}

fn undo(page: &mut Page, operation: &v1::Operation, verbose: bool) {
    let is_undo = |effect: &v1::Effect| effects::when(effect) == Some(When::Undo);
    let undos = section(page, "On failure", operation, is_undo);
    let needs_own_line = |effect: &&v1::Effect| verbose || effect.loses_data || effects::cuts_power(effect);
    let (apart, summed_up): (Vec<_>, Vec<_>) = undos.into_iter().partition(needs_own_line);
    for effect in apart {
        let occasion = if effects::cuts_power(effect) {
            ", if need be"
        } else {
            ""
        };
        effects::line(
            page,
            operation,
            effect,
            &(effects::with_loss(effect, verbose) + occasion),
        );
    }
    for of_one_workspace in summed_up.chunk_by(|one, next| one.workspace == next.workspace) {
        let mut nouns = Vec::new();
        for noun in of_one_workspace.iter().copied().map(effects::noun) {
            if !nouns.contains(&noun) {
                nouns.push(noun);
            }
        }
        let owner = unless_obvious(operation, &of_one_workspace[0].workspace);
        let text = format!("take back the changes to {}", nouns.join(", "));
        page.line(1, Tone::Plain, "", &words::join(&[owner, &text], ": "));
    }
}

fn steps(page: &mut Page, operation: &v1::Operation) {
    if !operation.steps.is_empty() {
        page.heading("Steps");
    }
    for (index, step) in operation.steps.iter().enumerate() {
        let class = format!("{}. {:8}", index + 1, words::disruption(step.disruption()));
        page.line(
            1,
            disruption_tone(step.disruption()),
            &class,
            &step_text(operation, step),
        );
    }
}

fn workspaces(page: &mut Page, operation: &v1::Operation) {
    let rows = operation.targets.iter().map(|target| {
        let class = target.disruption();
        [
            (&target.name).into(),
            words::workspace_state(target.state_before()).into(),
            (disruption_tone(class), words::disruption(class)).into(),
        ]
    });
    page.section("Workspaces", &Table::new(["NAME", "STATE", "DISRUPTION"], rows));
}

fn notes(page: &mut Page, operation: &v1::Operation) {
    let mut notes = Page::default();
    for target in &operation.targets {
        remarks(&mut notes, 1, operation, target);
    }
    if !notes.text.is_empty() {
        page.heading("Notes");
        page.text += &notes.text;
    }
}

fn policy(page: &mut Page, operation: &v1::Operation, verbose: bool) {
    let decisions = operation.decisions.iter();
    let shown: Vec<_> = decisions.filter(|it| verbose || !verdicts::is_passing(it)).collect();
    if !shown.is_empty() {
        page.heading("Policy");
    }
    let detail = if verbose { Detail::Verdict } else { Detail::Brief };
    for decision in shown {
        verdicts::decision(page, operation, decision, detail);
    }
}
