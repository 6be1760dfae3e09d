//! A plugin that was built once keeps working. The files in tests/plugins/frozen are never rebuilt or edited.

use std::fs;

use hostler_core::policy::Hook;
use hostler_policy::PluginSet;
use serde_json::{Value, json};

use crate::support::*;

const FROZEN_SHA256: &str = "53f3612636833835d8b259b81e3cba1d70f345527dd1d520da76d582f2e66386";

/// The echo plugin calls every getter and has every hook, so any change to either shows here.
fn assert_reads_every_fact(echo: &PluginSet) {
    let recorded = fs::read(repository().join("tests/plugins/frozen/snapshot-1.0.0.json")).unwrap();
    let facts: Value = serde_json::from_slice(&recorded).unwrap();
    for &hook in Hook::ALL {
        let vote = vote(echo, hook, facts.clone());
        assert!(!vote.failed, "{vote:?}");
        assert_eq!(serde_json::from_str::<Value>(&vote.reason).unwrap(), facts);
        assert_eq!(vote.logs, ["team Some(\"dätä\")"]);
    }
    assert_eq!(vote(echo, Hook::Admit, json!({ "disk": {} })).reason, r#"{"disk":{}}"#);
}

#[test]
fn a_binary_built_against_1_0_0_reads_every_fact_of_a_1_0_0_snapshot() {
    let path = repository().join("tests/plugins/frozen/echo-1.0.0.wasm");
    assert_reads_every_fact(&load("echo", json!({ "path": path, "sha256": FROZEN_SHA256 })));
}

#[test]
fn so_does_one_built_with_todays_sdk() {
    assert_reads_every_fact(&load("echo", json!({})));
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
