//! A plugin with every hook, which answers what its settings say, or a workspace label `scripted.HOOK=ANSWER`.
//!
//! An answer is its name in the decision log, or `trap`, `loop` or `eat-memory`. A hook without a script abstains,
//! passes or allows. `iso_locked` scripts the `iso` hook for the event `locked`, and falls back to `iso`. `escalate` also
//! takes `force-if-running`, which gives up on a guest in any other state.

use std::hint::black_box;

use hostler_sdk::{Snapshot, admit, escalate, iso, log, shutdown, storage};
use serde::Deserialize;

hostler_sdk::plugin! {
    settings: Settings,
    shutdown: shutdown,
    escalate: escalate,
    iso: iso,
    storage: storage,
    admit: admit,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    shutdown: Script,
    escalate: Script,
    iso: Script,
    iso_locked: Script,
    storage: Script,
    admit: Script,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Script {
    answer: Option<String>,
    /// For `graceful`. The default is ACPI alone.
    methods: Option<Vec<String>>,
    /// For `graceful`. The default is a single press.
    resend_ms: Option<u64>,
    /// For `graceful` and `wait`. The default is the caller's timeout, or five seconds.
    timeout_ms: Option<u64>,
    reason: Option<String>,
}

impl Script {
    fn label(facts: &Snapshot, key: &str) -> Option<String> {
        facts.workspace()?.label(&format!("scripted.{key}"))
    }

    /// The answer and its reason, unless the script is to misbehave.
    fn play(&self, facts: &Snapshot, key: &str, default: &str) -> (String, String) {
        let answer = Self::label(facts, key)
            .or_else(|| self.answer.clone())
            .unwrap_or_else(|| default.into());
        log!("scripted {key}: {answer}");
        match answer.as_str() {
            "trap" => panic!("told to trap"),
            "loop" => loop {
                black_box(());
            },
            "eat-memory" => loop {
                black_box(Vec::<u8>::with_capacity(8 << 20).leak());
            },
            _ => {}
        }
        let reason = self
            .reason
            .clone()
            .unwrap_or_else(|| format!("the script says {answer}"));
        (answer, reason)
    }

    fn timeout_ms(&self, facts: &Snapshot) -> u64 {
        self.timeout_ms
            .or_else(|| facts.request()?.timeout_ms())
            .unwrap_or(5000)
    }
}

fn shutdown(settings: &Settings, facts: &Snapshot) -> shutdown::Answer {
    use shutdown::{Answer, Graceful};
    let script = &settings.shutdown;
    let (answer, reason) = script.play(facts, "shutdown", "abstain");
    match answer.as_str() {
        "refuse" => Answer::Refuse(reason),
        "hibernate" => Answer::Hibernate(reason),
        "graceful" => Answer::Graceful(Graceful {
            methods: script.methods.clone().unwrap_or_else(|| vec!["acpi".into()]),
            resend_ms: script.resend_ms,
            timeout_ms: script.timeout_ms(facts),
            reason,
        }),
        "force" => Answer::Force(reason),
        "abstain" => Answer::Abstain(reason),
        other => panic!("shutdown cannot answer {other}"),
    }
}

fn escalate(settings: &Settings, facts: &Snapshot) -> escalate::Answer {
    use escalate::{Answer, Wait};
    let (answer, reason) = settings.escalate.play(facts, "escalate", "abstain");
    let state = facts.workspace().and_then(|workspace| workspace.state());
    match answer.as_str() {
        "force-if-running" if state.as_deref() == Some("running") => Answer::Force(reason),
        "give-up" | "force-if-running" => Answer::GiveUp(reason),
        "wait" => Answer::Wait(Wait {
            timeout_ms: settings.escalate.timeout_ms(facts),
            reason,
        }),
        "force" => Answer::Force(reason),
        "abstain" => Answer::Abstain(reason),
        other => panic!("escalate cannot answer {other}"),
    }
}

fn iso(settings: &Settings, facts: &Snapshot) -> iso::Answer {
    use iso::Answer;
    let locked = facts.iso().and_then(|iso| iso.event()).as_deref() == Some("locked");
    let own_script = settings.iso_locked.answer.is_some() || Script::label(facts, "iso_locked").is_some();
    let (answer, reason) = if locked && own_script {
        settings.iso_locked.play(facts, "iso_locked", "abstain")
    } else {
        settings.iso.play(facts, "iso", "abstain")
    };
    match answer.as_str() {
        "refuse" => Answer::Refuse(reason),
        "next-boot" => Answer::NextBoot(reason),
        "live" => Answer::Live(reason),
        "force-tray" => Answer::ForceTray(reason),
        "restart" => Answer::Restart(reason),
        "abstain" => Answer::Abstain(reason),
        other => panic!("iso cannot answer {other}"),
    }
}

fn storage(settings: &Settings, facts: &Snapshot) -> storage::Answer {
    use storage::{Answer, Failure, Finding};
    let (answer, reason) = settings.storage.play(facts, "storage", "pass");
    match answer.as_str() {
        "fail" => {
            let finding = Finding {
                code: "scripted".into(),
                message: reason.clone(),
                expected: None,
                observed: None,
            };
            Answer::Fail(Failure {
                findings: vec![finding],
                reason,
            })
        }
        "pass" => Answer::Pass(reason),
        other => panic!("storage cannot answer {other}"),
    }
}

fn admit(settings: &Settings, facts: &Snapshot) -> admit::Answer {
    let (answer, reason) = settings.admit.play(facts, "admit", "allow");
    match answer.as_str() {
        "refuse" => admit::Answer::Refuse(reason),
        "allow" => admit::Answer::Allow(reason),
        other => panic!("admit cannot answer {other}"),
    }
}
