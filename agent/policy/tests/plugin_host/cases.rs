//! The bundled policies pass their cases, and a case fails when it should.

use std::fs;
use std::path::Path;

use hostler_core::policy::{Decision, Hook};
use hostler_core::problem::Invalid;
use hostler_policy::offline::{Candidate, Cases, Outcome};
use serde_json::{Map, json};

use crate::support::*;

fn run(plugin: &Path, cases: &str) -> Result<Vec<Outcome>, Invalid> {
    Cases::parse(cases.as_bytes(), None)?.run(&Candidate::open(&runtime(), plugin).unwrap(), &Map::new())
}

#[test]
fn the_bundled_policies_pass_their_cases() {
    for name in ["shutdown", "iso", "storage"] {
        let cases = fs::read_to_string(repository().join(format!("plugins/{name}/cases.yaml"))).unwrap();
        let mut outcomes = run(format!("bundled:{name}").as_ref(), &cases).unwrap();
        outcomes.retain(|outcome| !outcome.mismatches.is_empty());
        assert!(outcomes.is_empty(), "{name}: {outcomes:#?}");
    }
}

#[test]
fn every_part_of_an_expectation_can_fail() {
    let cases = "
settings:
  shutdown: { answer: graceful, resend_ms: 1000 }
  storage: { answer: fail }
  admit: { answer: trap }
hook: shutdown
cases:
  - { name: 'expected force, got graceful', expect: force }
  - { name: expected methods, expect: { answer: graceful, methods: [agent] } }
  - { name: expected resend, expect: { answer: graceful, resend: never } }
  - { name: expected timeout, expect: { answer: graceful, timeout: 6s } }
  - { name: expected a reason, expect: { answer: graceful, reason: because } }
  - { name: expected a log line, expect: { answer: graceful, log: hello } }
  - { name: expected rule, expect: { answer: graceful, rule: another } }
  - { name: expected findings, hook: storage, expect: { answer: fail, findings: [] } }
  - { name: 'expected refuse, got error', hook: admit, expect: refuse }
  - { name: got invalid-settings, settings: { typo: 1 }, expect: graceful }
  - { name: expected invalid-settings, expect: invalid-settings }
";
    let outcomes = run(&built("scripted"), cases).unwrap();
    assert_eq!(outcomes.len(), 11);
    for Outcome { name, mismatches, .. } in outcomes {
        assert_eq!(mismatches.len(), 1, "{name}: {mismatches:?}");
        assert_contains(&mismatches[0], &name);
    }
}

#[test]
fn a_mistake_in_the_file_is_an_error_that_names_the_place() {
    for (cases, error) in [
        ("cases: []", "nothing would be tested"),
        ("cases: [{ name: a, expect: allow }]", "case `a`: say which hook"),
        (
            "cases: [{ name: a, hook: admit, expect: { reason: x } }]",
            "names no answer",
        ),
        (
            "cases: [{ name: a, hook: admit, expect: { answer: allow, raeson: x } }]",
            "did you mean `reason`",
        ),
        (
            "cases: [{ name: a, hook: admit, facts: { disk: { seral: x } }, expect: allow }]",
            "facts: disk.seral",
        ),
    ] {
        assert_contains(run(&built("scripted"), cases).unwrap_err(), error);
    }
}

#[test]
fn a_recorded_decision_becomes_a_case_that_its_plugin_passes_and_another_fails() {
    let facts = json!({ "request": {}, "workspace": { "state": "running", "labels": { "off": "no", "n": "010" } } });
    let decision = Decision::ask(&try_load(&[]).unwrap(), Hook::Shutdown, snapshot(facts));
    let mut cases = Cases::default();
    cases.record("recorded".into(), &decision, None);
    for text in [cases.to_yaml(), json!(cases).to_string()] {
        assert_eq!(run("bundled:shutdown".as_ref(), &text).unwrap()[0].mismatches, [""; 0]);
        assert_contains(
            &run(&built("scripted"), &text).unwrap()[0].mismatches[0],
            "expected graceful, got abstain",
        );
    }
}
