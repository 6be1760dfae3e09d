//! An operation in words: its plan, its result, and its entry in the history.

use hostler_api::v1;

use super::page::Page;
use super::table::Table;
use super::tone::Tone;
use super::words;

/// What a dry run found.
pub fn plan(page: &mut Page, operation: &v1::Operation) {
    page.line(0, Tone::Strong, &format!("Dry run of {}", title(operation)), "");
    page.field(1, "disruption:", &class_and_ceiling(operation));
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
    let targets = operation.targets.iter().map(|target| {
        let class = (
            disruption_tone(target.disruption()),
            words::disruption(target.disruption()),
        );
        [
            (&target.name).into(),
            words::workspace_state(target.state_before()).into(),
            class.into(),
        ]
    });
    page.section("Workspaces", &Table::new(["NAME", "STATE", "DISRUPTION"], targets));
    operation
        .targets
        .iter()
        .for_each(|target| remarks(page, 1, operation, target));
    if !operation.decisions.is_empty() {
        page.heading("Policy");
    }
    operation
        .decisions
        .iter()
        .for_each(|one| decision(page, 1, operation, one, Detail::Verdict));
    page.text.push('\n');
}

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

/// Why policy or a check said no, expected beside observed.
pub fn findings(page: &mut Page, depth: usize, findings: &[v1::Finding]) {
    for finding in findings {
        page.line(depth, Tone::Bad, &format!("{}:", finding.code), &finding.message);
        if finding.expected.is_some() || finding.observed.is_some() {
            let [expected, observed] = [&finding.expected, &finding.observed].map(|it| it.as_deref().unwrap_or("-"));
            page.line(
                depth + 1,
                Tone::Plain,
                "",
                &format!("expected {expected}, observed {observed}"),
            );
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Each verdict, and the votes that did not count.
    Verdict,
    /// Also the steps, and every vote with its log.
    Everything,
}

/// An operation as the history shows it.
pub fn record(page: &mut Page, operation: &v1::Operation, detail: Detail) {
    page.heading(&words::join(
        &[&words::time(operation.create_time.as_ref()), &title(operation)],
        "  ",
    ));
    let (tone, state) = words::operation_state(operation.state());
    page.line(
        1,
        tone,
        &if operation.summary.is_empty() {
            state
        } else {
            state + ":"
        },
        &operation.summary,
    );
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
        targets(page, operation);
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
        .for_each(|one| decision(page, 1, operation, one, detail));
    for warning in &operation.warnings {
        page.line(1, Tone::Caution, "warning:", warning);
    }
}

/// One line for a step in its present state.
pub fn step(page: &mut Page, operation: &v1::Operation, step: &v1::Step) {
    let (tone, state) = words::step_state(step.state());
    let took = step
        .duration
        .as_ref()
        .map(|duration| format!("({})", words::duration(duration)))
        .unwrap_or_default();
    page.line(
        1,
        tone,
        &format!("{state:7}"),
        &words::join(&[&step_text(operation, step), &took], " "),
    );
}

pub fn step_text(operation: &v1::Operation, step: &v1::Step) -> String {
    words::join(
        &[unless_obvious(operation, &step.workspace), &step.summary, &step.detail],
        ": ",
    )
}

/// Where the spec, the saved definition and the running guest disagree, and what ends it.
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

fn title(operation: &v1::Operation) -> String {
    words::join(&[&operation.verb, &operation.subject], " ")
}

fn class_and_ceiling(operation: &v1::Operation) -> String {
    match (operation.disruption(), operation.max_disruption()) {
        (v1::Disruption::Unspecified, _) => String::new(),
        // It was refused before it had a plan to classify.
        (v1::Disruption::None, _) if operation.steps.is_empty() && operation.error.is_some() => String::new(),
        (class, ceiling) => format!("{} (ceiling: {})", words::disruption(class), words::disruption(ceiling)),
    }
}

fn disruption_tone(class: v1::Disruption) -> Tone {
    match class {
        v1::Disruption::Reimage | v1::Disruption::Destroy => Tone::Bad,
        v1::Disruption::Shutdown => Tone::Caution,
        _ => Tone::Plain,
    }
}

fn is_about_one_workspace(operation: &v1::Operation) -> bool {
    operation.targets.iter().all(|target| target.name == operation.subject)
}

fn unless_obvious<'a>(operation: &v1::Operation, workspace: &'a str) -> &'a str {
    if is_about_one_workspace(operation) {
        ""
    } else {
        workspace
    }
}

fn remarks(page: &mut Page, depth: usize, operation: &v1::Operation, target: &v1::Target) {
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

fn decision(page: &mut Page, depth: usize, operation: &v1::Operation, decision: &v1::Decision, detail: Detail) {
    let when = if decision.preview {
        "if the guest misses its deadline"
    } else {
        ""
    };
    let question = words::join(
        &[&decision.hook, unless_obvious(operation, &decision.workspace), when],
        " ",
    );
    let deciding = decision
        .votes
        .iter()
        .find(|vote| vote.plugin == decision.plugin && !vote.monitor);
    let who = match deciding {
        Some(vote) => format!("[{} {}]", vote.plugin, words::short_digest(&vote.sha256)),
        None if decision.plugin.is_empty() => "[default]".to_owned(),
        None => format!("[{}]", decision.plugin),
    };
    let tone = match decision.verdict.as_str() {
        "refuse" | "fail" => Tone::Bad,
        "force" | "force-tray" | "restart" | "give-up" => Tone::Caution,
        _ => Tone::Plain,
    };
    let lead = format!("{question}: {}", decision.verdict);
    let reason = words::join(&[&decision.subject, &decision.reason], ": ");
    page.line(depth, tone, &lead, &words::join(&[&who, &reason], " "));
    for vote in &decision.votes {
        if detail == Detail::Everything || vote.monitor || vote.failed {
            let marks = [
                (vote.bundled, "bundled"),
                (vote.monitor, "monitor only"),
                (vote.failed, "failed"),
            ];
            let digest = if detail == Detail::Everything {
                &vote.sha256
            } else {
                words::short_digest(&vote.sha256)
            };
            let marks: Vec<&str> = marks
                .iter()
                .filter(|(holds, _)| *holds)
                .map(|(_, mark)| *mark)
                .collect();
            let voter = format!("{} ({}):", vote.plugin, words::join(&[digest, &marks.join(", ")], ", "));
            page.line(
                depth + 1,
                Tone::Faint,
                &voter,
                &words::join(&[&vote.answer, &vote.reason], ": "),
            );
        }
        findings(page, depth + 1, &vote.findings);
        if detail == Detail::Everything {
            vote.logs.iter().for_each(|line| page.field(depth + 2, "log:", line));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(operation: serde_json::Value, write: impl Fn(&mut Page, &v1::Operation)) -> String {
        let mut page = Page::default();
        write(&mut page, &serde_json::from_value(operation).unwrap());
        console::strip_ansi_codes(&page.text).into_owned()
    }

    #[test]
    fn a_plan_shows_its_class_steps_workspaces_and_verdicts() {
        let operation = json!({
            "verb": "iso-put", "subject": "tools", "dryRun": true,
            "disruption": "DISRUPTION_SHUTDOWN", "maxDisruption": "DISRUPTION_REIMAGE",
            "steps": [{ "workspace": "a", "summary": "shut down", "disruption": "DISRUPTION_SHUTDOWN" }],
            "targets": [{
                "name": "a", "stateBefore": "WORKSPACE_STATE_RUNNING", "disruption": "DISRUPTION_SHUTDOWN",
                "notes": ["its tray is locked"],
            }],
            "decisions": [{
                "hook": "escalate", "workspace": "a", "verdict": "give-up", "plugin": "gate", "preview": true,
                "reason": "a\u{1b}[2Jb", "votes": [{ "plugin": "gate", "sha256": "0123456789abcdef" }],
            }],
        });
        let expected = "\
Dry run of iso-put tools
  disruption: shutdown (ceiling: reimage)

Steps
  1. shutdown a: shut down

Workspaces
  NAME  STATE    DISRUPTION
  a     running  shutdown
  note: a: its tray is locked

Policy
  escalate a if the guest misses its deadline: give-up [gate 0123456789ab] a\\u{1b}[2Jb

";
        assert_eq!(shown(operation, plan), expected);
    }

    #[test]
    fn a_result_shows_what_the_caller_must_know() {
        let operation = json!({ "subject": "a", "targets": [{
            "name": "a", "shutdownMethod": "force", "unverified": true, "addresses": ["192.0.2.1"], "devicePath": "/d",
            "pending": [{ "key": "memory", "declared": "8GiB", "saved": "8GiB", "live": "4GiB", "remedy": "restart" }],
        }]});
        let expected = "  shutdown method: force
  addresses: 192.0.2.1
  device: /d
  unverified: no readiness check has seen the new root run
  pending: memory: declared 8GiB, saved 8GiB, live 4GiB; restart
";
        assert_eq!(shown(operation, targets), expected);
    }

    #[test]
    fn the_history_shows_a_monitored_plugins_dissent() {
        let vote = json!({ "plugin": "trial", "sha256": "ab", "answer": "refuse", "reason": "no", "monitor": true });
        let operation = json!({ "decisions": [{ "hook": "admit", "verdict": "allow", "votes": [vote] }] });
        let text = shown(operation, |page, operation| record(page, operation, Detail::Verdict));
        assert!(
            text.contains("admit: allow [default]\n    trial (ab, monitor only): refuse: no\n"),
            "{text}"
        );
    }
}
