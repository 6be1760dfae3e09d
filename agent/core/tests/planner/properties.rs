//! Drives the planner through random histories, and makes sure that they reach the plans that matter.

use std::cell::RefCell;
use std::collections::BTreeMap;

use hostler_core::record::Origin;
use hostler_core::request::Verb;

use crate::generate::{Turn, history};
use crate::simulation::{Simulation, suffer};
use crate::{for_all, promises};

/// A verb with a kind of step in its plan, the state or origin of its workspace, or the reason of its refusal.
const MUST_REACH: &[(&str, &[&str])] = &[
    (
        "start",
        &[
            "define",
            "boot",
            "resume",
            "create-root",
            "create-disk",
            "plug-disk",
            "change-medium",
            "grow-disk",
        ],
    ),
    (
        "start",
        &[
            "deliver-secrets",
            "shut-down",
            "power-off",
            "await-off",
            "saved",
            "crashed",
            "suspended",
            "adopted",
        ],
    ),
    ("start", &["storage-check-failed", "above-ceiling", "host-rule"]),
    ("stop", &["shut-down", "power-off", "hibernate", "resume", "host-rule"]),
    (
        "rebuild",
        &[
            "shut-down",
            "power-off",
            "boot",
            "await-ready",
            "remove-file",
            "saved",
            "off",
            "adopted",
        ],
    ),
    (
        "update",
        &[
            "define",
            "redefine",
            "plug-disk",
            "shut-down",
            "off",
            "saved",
            "adopted",
        ],
    ),
    ("restart", &["shut-down", "boot", "off"]),
    ("rollback", &["boot", "adopted"]),
    ("attach-disk", &["plug-disk", "create-disk", "off", "adopted"]),
    ("detach-disk", &["unplug-disk", "remove-file"]),
    ("resize-disk", &["grow-disk"]),
    ("delete", &["undefine", "shut-down", "remove-file", "adopted"]),
    ("iso-put", &["store", "change-medium", "unstore"]),
    ("iso-rm", &["change-medium", "unstore"]),
    ("iso-insert", &["change-medium"]),
    ("iso-eject", &["change-medium"]),
    ("image-prune", &["unstore"]),
];

/// Checks that many histories, and counts what they have reached.
fn play_histories(cases: u32) -> BTreeMap<String, usize> {
    let counts = RefCell::new(BTreeMap::<String, usize>::new());
    let count = |what: String, by: usize| *counts.borrow_mut().entry(what).or_default() += by;
    for_all(cases, history(), |turns| {
        let mut sim = Simulation::new();
        for turn in &turns {
            let (request, answers) = match turn {
                Turn::Ask(request, answers) => (request, answers),
                Turn::Suffer(name, event) => {
                    suffer(&mut sim, name, event);
                    count("all events".into(), 1);
                    continue;
                }
            };
            let verb = request.verb();
            let record = request.subject().and_then(|name| sim.records.get(&name));
            let adopted = record.is_some_and(|record| record.origin == Origin::Adopted);
            count("all requests".into(), 1);
            match promises::ask(&mut sim, request, answers) {
                Err(problem) => count(format!("{verb} {}", problem.reason), 1),
                Ok(plan) if plan.steps.is_empty() => count("all empty plans".into(), 1),
                Ok(plan) => {
                    count("all plans with steps".into(), 1);
                    count("all steps, each also made to fail".into(), plan.steps.len());
                    count(format!("{verb} adopted"), adopted.into());
                    let states = plan
                        .report
                        .targets
                        .iter()
                        .filter_map(|target| Some(target.state_before?.as_str()));
                    let kinds = plan.steps.iter().map(|step| step.action.kind().as_str());
                    states
                        .chain(kinds)
                        .chain(["planned"])
                        .for_each(|what| count(format!("{verb} {what}"), 1));
                }
            }
        }
    });
    counts.into_inner()
}

#[test]
fn every_promise_holds_through_a_few_histories() {
    assert!(play_histories(12)["all plans with steps"] > 0);
}

/// Much of what these do is decided while they run, so the agent's own `own_bytes` tests play their histories.
const ON_LAYERS: [Verb; 8] = [
    Verb::SnapshotCreate,
    Verb::SnapshotRm,
    Verb::SnapshotRestore,
    Verb::Clone,
    Verb::ImagePublish,
    Verb::BackupCreate,
    Verb::BackupFinish,
    Verb::BackupRestore,
];

#[test]
fn every_promise_holds_through_random_histories() {
    let counts = play_histories(200);
    println!("{counts:?}");
    let wanted = MUST_REACH
        .iter()
        .flat_map(|(verb, all)| all.iter().map(move |what| format!("{verb} {what}")));
    // A drain is planned as a stop is, and a resume as a start.
    let verbs = Verb::requestable().filter(|verb| verb.acts_as() == *verb && !ON_LAYERS.contains(verb));
    let wanted = wanted.chain(verbs.map(|verb| format!("{verb} planned")));
    let missed: Vec<_> = wanted
        .filter(|what| counts.get(what).is_none_or(|count| *count == 0))
        .collect();
    assert!(missed.is_empty(), "the histories never reach {missed:?}");
}
