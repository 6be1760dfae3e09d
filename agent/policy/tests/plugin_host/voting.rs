//! What a call of a plugin turns into, and which plugins are called.

use hostler_core::policy::{Answer, Decision, Hook, Policy};
use serde_json::{Value, json};

use crate::support::*;

fn told(hook: Hook, answer: &str) -> Value {
    json!({ "request": { "purpose": "stop" }, "workspace": { "labels": { format!("scripted.{hook}"): answer } } })
}

#[test]
fn every_answer_of_every_hook_reaches_the_core() {
    let set = load("scripted", json!({}));
    let answers: [(Hook, &[&str]); 5] = [
        (Hook::Shutdown, &["refuse", "hibernate", "graceful", "force", "abstain"]),
        (Hook::Escalate, &["give-up", "wait", "force", "abstain"]),
        (
            Hook::Iso,
            &["refuse", "next-boot", "live", "force-tray", "restart", "abstain"],
        ),
        (Hook::Storage, &["fail", "pass"]),
        (Hook::Admit, &["refuse", "allow"]),
    ];
    for (hook, answers) in answers {
        for answer in answers {
            let vote = vote(&set, hook, told(hook, answer));
            assert_eq!((vote.answer.name(), vote.failed), (*answer, false), "{vote:?}");
            assert_eq!(vote.reason, format!("the script says {answer}"));
            assert_eq!(vote.logs, [format!("scripted {hook}: {answer}")]);
        }
    }
}

#[test]
fn a_graceful_answer_keeps_its_methods_in_order_and_its_times() {
    let script = json!({ "answer": "graceful", "methods": ["acpi", "agent"], "resend_ms": 250, "timeout_ms": 90_000 });
    let vote = vote(
        &load("scripted", json!({ "settings": { "shutdown": script } })),
        Hook::Shutdown,
        json!({}),
    );
    let expected = json!({ "answer": "graceful", "methods": ["acpi", "agent"], "resend": "250ms", "timeout": "90s" });
    assert_eq!(json!(vote.answer), expected);
}

#[test]
fn nonsense_is_a_failed_vote() {
    for (hook, script, why) in [
        (
            Hook::Shutdown,
            json!({ "answer": "graceful", "methods": ["ssh"] }),
            "unknown method: \"ssh\"",
        ),
        (
            Hook::Shutdown,
            json!({ "answer": "graceful", "methods": [] }),
            "lists 0 methods",
        ),
        (
            Hook::Shutdown,
            json!({ "answer": "graceful", "resend_ms": 0 }),
            "resend of zero",
        ),
        (
            Hook::Shutdown,
            json!({ "answer": "graceful", "timeout_ms": u64::MAX }),
            "timeout of over a year",
        ),
        (Hook::Shutdown, json!({ "answer": "hibernate" }), "only a stop can"),
        (
            Hook::Escalate,
            json!({ "answer": "wait", "timeout_ms": 0 }),
            "timeout of zero",
        ),
        (
            Hook::Admit,
            json!({ "answer": "allow", "reason": "x".repeat(4097) }),
            "the limit is 4096",
        ),
    ] {
        let set = load("scripted", json!({ "settings": { hook.as_str(): script } }));
        let vote = vote(&set, hook, json!({ "request": { "purpose": "rebuild" } }));
        assert_eq!(
            (&vote.answer, vote.failed),
            (&Answer::on_failure(hook), true),
            "{vote:?}"
        );
        assert_contains(vote.reason, why);
    }
}

#[test]
fn a_trap_is_the_most_cautious_answer_and_logs_its_panic() {
    let set = load("scripted", json!({}));
    for &hook in Hook::ALL {
        let decision = Decision::ask(&set, hook, snapshot(told(hook, "trap")));
        assert_eq!(decision.verdict, Answer::on_failure(hook));
        assert!(decision.plugin_failed());
        assert_contains(decision.votes[0].logs.join("\n"), "told to trap");
    }
}

#[test]
fn on_error_abstain_holds_everywhere_but_at_storage() {
    let set = load("scripted", json!({ "on_error": "abstain" }));
    for &hook in Hook::ALL {
        let vote = vote(&set, hook, told(hook, "trap"));
        assert_eq!(
            (vote.answer.name(), vote.failed),
            (if hook == Hook::Storage { "fail" } else { "abstain" }, true)
        );
    }
}

#[test]
fn a_monitored_plugin_is_recorded_and_does_not_count() {
    let set = load("scripted", json!({ "mode": "monitor" }));
    let decision = Decision::ask(&set, Hook::Admit, snapshot(told(Hook::Admit, "refuse")));
    assert_eq!(
        (decision.verdict, &decision.votes[0].answer),
        (Answer::Allow, &Answer::Refuse)
    );
}

#[test]
fn only_the_listed_hooks_are_asked() {
    let set = load("scripted", json!({ "hooks": ["iso"] }));
    assert_eq!(set.votes(Hook::Iso, &snapshot(json!({})), false).len(), 1);
    assert!(set.votes(Hook::Shutdown, &snapshot(json!({})), false).is_empty() && !set.has_hook(Hook::Admit));
}

#[test]
fn scope_needs_a_name_and_all_labels_before_or_after_the_plan() {
    let set = load(
        "scripted",
        json!({ "workspaces": ["db-*", "ci-?"], "labels": { "env": "prod", "tier": "1" } }),
    );
    let covered = |facts| !set.votes(Hook::Admit, &snapshot(facts), false).is_empty();
    let inside = json!({ "name": "ci-7", "labels": { "env": "prod", "tier": "1", "team": "data" } });
    let outside = json!({ "name": "ci-7", "labels": { "env": "prod" } });
    assert!(covered(
        json!({ "workspace": inside, "plan": { "workspace": outside } })
    ));
    assert!(covered(
        json!({ "workspace": outside, "plan": { "workspace": inside } })
    ));
    assert!(!covered(
        json!({ "workspace": outside, "plan": { "workspace": outside } })
    ));
    assert!(!covered(
        json!({ "workspace": { "name": "web", "labels": inside["labels"] } })
    ));
    assert!(!covered(json!({})));
}

#[test]
fn a_plugins_text_cannot_drive_a_terminal() {
    let set = load(
        "scripted",
        json!({ "settings": { "storage": { "answer": "fail", "reason": "a\u{1b}[2J\nb" } } }),
    );
    let decision = Decision::ask(&set, Hook::Storage, snapshot(json!({})));
    assert_eq!(decision.reason, "a\\u{1b}[2J\\nb");
    assert_eq!(decision.findings().next().unwrap().message, decision.reason);
    assert_eq!(
        vote(&set, Hook::Admit, told(Hook::Admit, "\u{7}")).logs[0],
        "scripted admit: \\u{7}"
    );
}
