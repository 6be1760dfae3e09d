//! Each promise of docs/guarantees.md has a row in docs/development/proofs.md, which names only tests that exist.

use std::path::Path;

use crate::pages::text_of;
use crate::rig::checkout;

const PROOFS: &str = "development/proofs.md";

/// Every test below `folder`, as `file::test`.
fn tests_in(folder: &Path) -> Vec<String> {
    let of_entry = |path: std::path::PathBuf| {
        if path.is_dir() {
            return tests_in(&path);
        }
        let module = if path.ends_with("mod.rs") { folder } else { &path };
        let file = module.file_stem().unwrap().display();
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        let marked = ["#[test]", "#[tokio::test"]
            .into_iter()
            .flat_map(|mark| text.split(mark).skip(1));
        marked
            .filter_map(|rest| Some(format!("{file}::{}", rest.split_once("fn ")?.1.split_once('(')?.0)))
            .collect()
    };
    folder
        .read_dir()
        .unwrap()
        .flat_map(|entry| of_entry(entry.unwrap().path()))
        .collect()
}

/// Each row's promise, and the names of its tests.
fn rows_of(page: &str) -> Vec<(&str, &str)> {
    let rows: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("| "))
        .map(|row| row.trim_end_matches([' ', '|']).rsplit_once(" | ").expect(row))
        .filter(|(promise, _)| *promise != "Promise")
        .collect();
    assert!(!rows.is_empty());
    rows
}

#[test]
fn every_promise_names_a_test_that_exists() {
    let tests = ["agent", "tests/e2e"]
        .map(|folder| tests_in(&checkout().join(folder)))
        .concat();
    for (_, names) in rows_of(&text_of(PROOFS)) {
        for name in names.split(", ").map(|name| name.trim_matches('`')) {
            assert!(tests.iter().any(|test| test == name), "there is no test {name}");
        }
    }
}

#[test]
fn the_guarantees_and_their_proofs_have_the_same_promises() {
    let (guarantees, proofs) = (text_of("guarantees.md"), text_of(PROOFS));
    let (promises, _) = guarantees.split_once("\n## Limits\n").unwrap();
    let promised: Vec<_> = promises.lines().filter_map(|line| line.strip_prefix("- ")).collect();
    let proved: Vec<_> = rows_of(&proofs).into_iter().map(|(promise, _)| promise).collect();
    for promise in &promised {
        assert!(proved.contains(promise), "{PROOFS} has no row for: {promise}");
    }
    for promise in &proved {
        assert!(promised.contains(promise), "guarantees.md does not promise: {promise}");
    }
}
