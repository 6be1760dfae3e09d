//! A candidate joins the recorded votes under the same rules as in the agent.

use hostler_core::policy::{Decision, Hook};
use hostler_policy::offline::{Candidate, Replay};
use serde_json::{Value, json};

use crate::support::*;

fn replay(path: &str, keys: Value) -> Replay {
    let runtime = runtime();
    let path = if path.starts_with("bundled:") {
        path.into()
    } else {
        built(path)
    };
    let candidate = Candidate::open(&runtime, &path)
        .unwrap()
        .configure(config("scripted", keys))
        .unwrap();
    Replay::new(&runtime, candidate).unwrap()
}

/// A stop of `db`, decided with the plugin `old` answering `answer`.
fn recorded(answer: &str) -> Decision {
    let set = load(
        "scripted",
        json!({ "name": "old", "settings": { "shutdown": { "answer": answer } } }),
    );
    Decision::ask(
        &set,
        Hook::Shutdown,
        snapshot(json!({ "request": {}, "workspace": { "name": "db" } })),
    )
}

/// The new verdict, if it differs.
fn change(replay: &Replay, recorded: &Decision) -> Option<&'static str> {
    Some(replay.again(recorded).unwrap())
        .filter(|again| Replay::differs(recorded, again))
        .map(|it| it.verdict.name())
}

#[test]
fn an_added_plugin_changes_only_what_it_is_more_cautious_about() {
    let added = replay(
        "scripted",
        json!({ "settings": { "shutdown": { "answer": "graceful" } } }),
    );
    assert_eq!(change(&added, &recorded("force")), Some("graceful"));
    assert_eq!(change(&added, &recorded("refuse")), None);
}

#[test]
fn a_replacement_takes_the_old_vote_away_and_the_bundled_policy_steps_in() {
    assert_eq!(
        change(&replay("scripted", json!({ "name": "old" })), &recorded("refuse")),
        Some("graceful")
    );
    let narrower = replay("scripted", json!({ "name": "old", "workspaces": ["web"] }));
    assert_eq!(change(&narrower, &recorded("refuse")), Some("graceful"));
}

#[test]
fn new_bundled_settings_matter_only_where_the_bundled_policy_decided() {
    let longer = replay(
        "bundled:shutdown",
        json!({ "name": "shutdown", "settings": { "timeout": "5m" } }),
    );
    assert_eq!(change(&longer, &recorded("abstain")), Some("graceful"));
    assert_eq!(change(&longer, &recorded("force")), None);
    assert_eq!(
        change(
            &replay("bundled:shutdown", json!({ "name": "shutdown" })),
            &recorded("abstain")
        ),
        None
    );
}

#[test]
fn a_decision_outside_the_candidates_hooks_or_scope_is_not_replayed() {
    for keys in [json!({ "hooks": ["admit"] }), json!({ "workspaces": ["web"] })] {
        assert!(replay("scripted", keys).again(&recorded("force")).is_none());
    }
}
