//! A plugin that was built once keeps working. The files in tests/plugins/frozen are never rebuilt or edited.

use std::fs;

use hostler_core::policy::Hook;
use hostler_policy::PluginSet;
use serde_json::{Value, json};

use crate::support::*;

const FROZEN_SHA256: &str = "53f3612636833835d8b259b81e3cba1d70f345527dd1d520da76d582f2e66386";

fn echo_built_against_1_0_0() -> PluginSet {
    let path = repository().join("tests/plugins/frozen/echo-1.0.0.wasm");
    load("echo", json!({ "path": path, "sha256": FROZEN_SHA256 }))
}

fn snapshot_of_1_0_0() -> Value {
    let recorded = fs::read(repository().join("tests/plugins/frozen/snapshot-1.0.0.json")).unwrap();
    serde_json::from_slice(&recorded).unwrap()
}

/// Has every fact that there is today.
pub fn todays_snapshot() -> Value {
    let mut facts = snapshot_of_1_0_0();
    facts["plan"]["effects"] = json!([
        {
            "workspace": "dev",
            "kind": "power",
            "subject": "guest",
            "before": "running",
            "after": "forced-off",
            "when": "undo",
            "disruption": "shutdown",
            "loses_data": false,
        },
        { "kind": "unstore", "loses_data": true },
    ]);
    facts["workspace"]["spec"] = json!({
        "image": "debian-13",
        "image_sha256": "ab12",
        "networks": [{ "kind": "bridge", "source": "br0", "mac": "52:54:00:00:00:01", "vlan": 7, "isolated": true }],
        "shares": [{ "path": "/srv/code", "tag": "code", "read_only": false }],
    });
    facts["host"]["cpus"] = json!(16);
    facts["host"]["memory"] = json!(1_u64 << 36);
    facts
}

/// The echo plugin calls every getter and has every hook, so any change to either shows here.
#[track_caller]
fn assert_reads(echo: &PluginSet, given: &Value, read: &Value) {
    for &hook in Hook::ALL {
        let vote = vote(echo, hook, given.clone());
        assert!(!vote.failed, "{vote:?}");
        assert_eq!(&serde_json::from_str::<Value>(&vote.reason).unwrap(), read);
        assert_eq!(vote.logs, ["team Some(\"dätä\")"]);
    }
    assert_eq!(vote(echo, Hook::Admit, json!({ "disk": {} })).reason, r#"{"disk":{}}"#);
}

#[test]
fn a_binary_built_against_1_0_0_reads_every_fact_of_a_1_0_0_snapshot() {
    let facts = snapshot_of_1_0_0();
    assert_reads(&echo_built_against_1_0_0(), &facts, &facts);
}

#[test]
fn a_binary_built_against_1_0_0_votes_on_a_plan_that_has_effects() {
    assert_reads(&echo_built_against_1_0_0(), &todays_snapshot(), &snapshot_of_1_0_0());
}

#[test]
fn one_built_with_todays_sdk_reads_the_newer_facts_too() {
    let facts = todays_snapshot();
    assert_reads(&load("echo", json!({})), &facts, &facts);
}

#[test]
fn the_effects_of_a_decision_from_1_0_0_are_unknown_and_not_empty() {
    let echo = load("echo", json!({}));
    let facts = snapshot_of_1_0_0();
    assert_reads(&echo, &facts, &facts);

    let without_effects = json!({ "plan": { "effects": [] } });
    let vote = vote(&echo, Hook::Admit, without_effects);
    assert_eq!(vote.reason, r#"{"plan":{"effects":[]}}"#);
}

#[test]
fn the_reference_names_every_fact() {
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    let reference = read("docs/policy-reference.md");
    let wit = read("wit/facts.wit");
    let getters: Vec<_> = wit
        .lines()
        .filter_map(|line| line.trim().split_once(": func()"))
        .collect();
    assert!(getters.len() > 60);
    for (getter, _) in getters {
        assert!(
            reference.contains(&format!("`{}`", getter.replace('-', "_"))),
            "{getter} is not in the reference"
        );
    }
}
