//! What policy has said: its verdicts, the plugins' votes and their findings.

use hostler_api::v1;

use super::phrases::unless_obvious;
use crate::output::page::Page;
use crate::output::tone::Tone;
use crate::output::words;

/// The answers with which a plan goes ahead in the ordinary way. One from a newer agent is not among them.
const PASSING: [&str; 5] = ["allow", "pass", "graceful", "live", "abstain"];

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// The verdict, and the votes that did not count, without the plugins' digests.
    Brief,
    /// With the plugins' short digests.
    Verdict,
    /// Also the steps, and every vote with its log.
    Everything,
}

fn counts(vote: &v1::Vote) -> bool {
    !vote.monitor && vote.override_reason.is_empty()
}

/// Whether no plugin has objected or failed, not even one that is only monitored or is overridden, and none of the user's
/// has chosen how a guest is shut down.
pub fn is_passing(decision: &v1::Decision) -> bool {
    let passes = |answer: &str| PASSING.contains(&answer);
    let dissents = |vote: &v1::Vote| vote.failed || (!counts(vote) && !passes(&vote.answer));
    let chooses = |vote: &v1::Vote| !vote.bundled && vote.answer == "graceful";
    passes(&decision.verdict) && !decision.votes.iter().any(|vote| dissents(vote) || chooses(vote))
}

pub fn decision(page: &mut Page, operation: &v1::Operation, decision: &v1::Decision, detail: Detail) {
    let when = if decision.preview {
        "if the guest misses its deadline"
    } else {
        ""
    };
    let question = words::join(
        &[&decision.hook, unless_obvious(operation, &decision.workspace), when],
        " ",
    );
    let tone = match decision.verdict.as_str() {
        "refuse" | "fail" => Tone::Bad,
        "force" | "force-tray" | "restart" | "give-up" => Tone::Caution,
        _ => Tone::Plain,
    };
    let lead = format!("{question}: {}", decision.verdict);
    let reason = words::join(&[&decision.subject, &decision.reason], ": ");
    page.line(
        1,
        tone,
        &lead,
        &words::join(&[&decider(decision, detail), &reason], " "),
    );
    for vote in &decision.votes {
        if detail == Detail::Everything || !counts(vote) || vote.failed {
            let answer = words::join(&[&vote.answer, &vote.reason], ": ");
            page.line(2, Tone::Faint, &voter(vote, detail), &answer);
        }
        if !vote.override_reason.is_empty() {
            page.field(3, "overridden:", &vote.override_reason);
        }
        findings(page, 2, &vote.findings);
        if detail == Detail::Everything {
            vote.logs.iter().for_each(|line| page.field(3, "log:", line));
        }
    }
}

fn decider(decision: &v1::Decision, detail: Detail) -> String {
    let is_deciding = |vote: &&v1::Vote| vote.plugin == decision.plugin && counts(vote);
    match decision.votes.iter().find(is_deciding) {
        Some(vote) if detail != Detail::Brief => format!("[{} {}]", vote.plugin, words::short_digest(&vote.sha256)),
        _ if decision.plugin.is_empty() => "[default]".to_owned(),
        _ => format!("[{}]", decision.plugin),
    }
}

fn voter(vote: &v1::Vote, detail: Detail) -> String {
    let digest = match detail {
        Detail::Brief => "",
        Detail::Verdict => words::short_digest(&vote.sha256),
        Detail::Everything => &vote.sha256,
    };
    let mark = |holds, word| if holds { word } else { "" };
    let marks = [
        digest,
        mark(vote.bundled, "bundled"),
        mark(vote.monitor, "monitor only"),
        mark(vote.failed, "failed"),
    ];
    match words::join(&marks, ", ") {
        marks if marks.is_empty() => format!("{}:", vote.plugin),
        marks => format!("{} ({marks}):", vote.plugin),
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
