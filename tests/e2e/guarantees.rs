//! docs/guarantees.md names only tests that exist.

use std::path::Path;

use crate::rig::checkout;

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

#[test]
fn every_promise_names_a_test_that_exists() {
    let tests = ["agent", "tests/e2e"]
        .map(|folder| tests_in(&checkout().join(folder)))
        .concat();
    let page = std::fs::read_to_string(checkout().join("docs/guarantees.md")).unwrap();
    let promises = page
        .split("## Limits")
        .next()
        .unwrap()
        .lines()
        .filter(|line| line.starts_with("| "));
    let proofs: Vec<_> = promises
        .map(|row| row.rsplit(" | ").next().unwrap())
        .filter(|it| *it != "Proved by |")
        .collect();
    assert!(!proofs.is_empty());
    for name in proofs
        .iter()
        .flat_map(|proof| proof.split(", "))
        .map(|name| name.trim_matches(['`', ' ', '|']))
    {
        assert!(tests.iter().any(|test| test == name), "there is no test {name}");
    }
}
