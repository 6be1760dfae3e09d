use hostler_api::v1;
use serde_json::{Value, json};

use super::{Detail, plan, record, targets};
use crate::output::Page;

fn shown(operation: Value, write: impl Fn(&mut Page, &v1::Operation)) -> String {
    let mut page = Page::default();
    write(&mut page, &serde_json::from_value(operation).unwrap());
    console::strip_ansi_codes(&page.text).into_owned()
}

fn dry_run(operation: Value, verbose: bool) -> String {
    shown(operation, |page, operation| plan(page, operation, verbose))
}

/// Each effect of the workspace `dev` is written as `kind|subject|before|after|when`, with `|!` if it loses data.
fn with_effects(effects: &[&str]) -> Value {
    let effect = |text: &&str| {
        let parts: Vec<&str> = text.split('|').collect();
        let value = |index: usize| Some(parts[index]).filter(|value| !value.is_empty());
        json!({
            "workspace": "dev", "kind": parts[0], "subject": parts[1], "before": value(2), "after": value(3),
            "when": parts[4], "losesData": parts.len() > 5,
        })
    };
    json!({
        "verb": "rebuild", "subject": "dev", "dryRun": true, "planDigest": "feed",
        "effects": Vec::from_iter(effects.iter().map(effect)),
        "steps": [{ "summary": "a step", "disruption": "DISRUPTION_LIVE" }],
        "targets": [{ "name": "dev" }],
        "decisions": [{
            "hook": "storage", "verdict": "pass", "plugin": "storage",
            "votes": [{ "plugin": "storage", "sha256": "0123456789abcdef", "answer": "pass" }],
        }],
    })
}

fn rebuild() -> Value {
    with_effects(&[
        "set|memory|4GiB|8GiB|next-boot",
        "replace-root||one (111111111111)|two (222222222222)|now",
        "drop-root||zero (000000000000)||now|!",
        "power||running|forced-off|fallback|!",
        "power||running|forced-off|undo",
        "replace-root||two (222222222222)|one (111111111111)|undo",
        "drop-root||two (222222222222)||undo",
        "set|memory|8GiB|4GiB|undo",
    ])
}

#[test]
fn a_plan_says_what_changes_what_is_lost_and_what_may_happen_besides() {
    let expected = "\
Dry run of rebuild dev

Changes
  memory 4GiB -> 8GiB, at the next cold boot
  replace the root: one -> two
  delete a root that was made from zero (loses data)

Lost for good
  what the guest wrote to a root made from zero

If the guest misses its deadline
  cut the power (loses data)

On failure
  cut the power, if need be
  take back the changes to the root, memory

";
    assert_eq!(dry_run(rebuild(), false), expected);
}

#[test]
fn a_verbose_plan_adds_digests_steps_each_undo_and_passing_verdicts() {
    let text = dry_run(rebuild(), true);
    for part in [
        "plan digest: feed",
        "one (111111111111) -> two (222222222222)",
        "memory 8GiB -> 4GiB",
        "1. live     a step",
        "storage: pass [storage 0123456789ab]",
    ] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn each_kind_of_effect_has_its_words() {
    let pulled = format!("store|{0}||{0}|now", "ab".repeat(32));
    let unnamed = format!("unstore|{0}|{0}||now", "ab".repeat(32));
    for (effect, expected) in [
        ("create|||one (111111111111)|now", "create the workspace from one"),
        ("power||off|running|now", "power off -> running"),
        ("power||saved|forced-off|now", "discard the saved memory"),
        ("set|cpus||2|now", "set cpus to 2"),
        ("set|root_size|1GiB||now", "unset root_size (was 1GiB)"),
        (
            "set|image|one (111111111111)|two|rebuild",
            "image one -> two, at the next rebuild",
        ),
        ("set|secrets|digest:11|digest:22|now", "set secrets to a new value"),
        (
            "label|a||b (111111111111)\u{1b}[2J|now",
            "set label a to b (111111111111)\\u{1b}[2J",
        ),
        ("label|a||b (111111111111)|now", "set label a to b (111111111111)"),
        (
            "replace-root||a (111111111111)|a (111111111111)|now",
            "replace the root: a",
        ),
        ("grow-disk|home|1GiB|2GiB|now", "grow disk home: 1GiB -> 2GiB"),
        (
            "detach-disk|db|/db.raw||next-boot",
            "detach disk db: /db.raw, at the next cold boot",
        ),
        ("medium|sda|a (111111111111)|empty|now", "CD drive sda a -> empty"),
        (
            "medium|sda|a (111111111111)|a (222222222222)|now",
            "CD drive sda a (111111111111) -> a (222222222222)",
        ),
        ("medium|sdm|secrets|secrets|now", "renew the CD in sdm: secrets"),
        ("store|tools|11|22|now", "replace the stored tools"),
        (&pulled, "add the image abababababab to the store"),
        (&unnamed, "remove the stored abababababab"),
        ("newer|thing|a|b|later", "newer thing: a -> b, later"),
    ] {
        let text = dry_run(with_effects(&[effect]), false);
        assert_eq!(text, format!("Dry run of rebuild dev\n\nChanges\n  {expected}\n\n"));
    }
}

#[test]
fn a_short_plan_still_shows_every_objection_note_and_pending_change() {
    let mut operation = with_effects(&["set|cpus|1|2|next-boot"]);
    operation["targets"][0] = json!({ "name": "dev", "notes": ["mind this"], "pending": [{ "key": "cpus" }] });
    operation["decisions"] = json!([
        { "hook": "admit", "verdict": "allow", "votes": [{ "plugin": "quiet", "answer": "allow", "monitor": true }] },
        { "hook": "admit", "verdict": "allow", "votes": [{ "plugin": "trial", "answer": "refuse", "monitor": true }] },
        { "hook": "admit", "verdict": "refuse", "plugin": "gate", "reason": "no",
          "votes": [{ "plugin": "gate", "sha256": "0123456789abcdef" }] },
    ]);
    let expected = "\
Notes
  pending: cpus
  note: mind this

Policy
  admit: allow [default]
    trial (monitor only): refuse
  admit: refuse [gate] no

";
    let text = dry_run(operation, false);
    assert!(text.ends_with(expected), "{text}");
}

#[test]
fn a_plan_without_effects_shows_its_steps() {
    assert!(dry_run(with_effects(&[]), false).contains("a step"));
}

#[test]
fn the_history_shows_the_effects_and_gives_advice_as_flags() {
    let mut operation = rebuild();
    operation["summary"] = json!("no; set `force` to true");
    operation["error"] = json!({ "cause": "no", "remedy": { "retryWith": [{ "field": "force", "value": "true" }] } });
    let text = shown(operation, |page, operation| record(page, operation, Detail::Everything));
    for part in [": no; pass --force\n", "plan digest: feed", "cut the power, on failure"] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn a_plan_shows_its_class_steps_workspaces_and_verdicts() {
    let operation = json!({
        "verb": "iso-put", "subject": "tools", "dryRun": true,
        "disruption": "DISRUPTION_SHUTDOWN", "maxDisruption": "DISRUPTION_REIMAGE",
        "steps": [{ "workspace": "a", "summary": "shut down", "disruption": "DISRUPTION_SHUTDOWN" }],
        "targets": [{
            "name": "a", "stateBefore": "WORKSPACE_STATE_RUNNING", "disruption": "DISRUPTION_SHUTDOWN",
            "notes": ["its tray is locked"],
        }],
        "decisions": [{
            "hook": "escalate", "workspace": "a", "verdict": "give-up", "plugin": "gate", "preview": true,
            "reason": "a\u{1b}[2Jb", "votes": [{ "plugin": "gate", "sha256": "0123456789abcdef" }],
        }],
    });
    let expected = "\
Dry run of iso-put tools
  disruption: shutdown (ceiling: reimage)

Steps
  1. shutdown a: shut down

Workspaces
  NAME  STATE    DISRUPTION
  a     running  shutdown

Notes
  note: a: its tray is locked

Policy
  escalate a if the guest misses its deadline: give-up [gate 0123456789ab] a\\u{1b}[2Jb

";
    assert_eq!(dry_run(operation, true), expected);
}

#[test]
fn a_result_shows_what_the_caller_must_know() {
    let operation = json!({ "subject": "a", "targets": [{
        "name": "a", "shutdownMethod": "force", "unverified": true, "addresses": ["192.0.2.1"], "devicePath": "/d",
        "pending": [{ "key": "memory", "declared": "8GiB", "saved": "8GiB", "live": "4GiB", "remedy": "restart" }],
    }]});
    let expected = "  shutdown method: force
  addresses: 192.0.2.1
  device: /d
  unverified: no readiness check has seen the new root run
  pending: memory: declared 8GiB, saved 8GiB, live 4GiB; restart
";
    assert_eq!(shown(operation, targets), expected);
}

#[test]
fn the_history_shows_a_monitored_plugins_dissent() {
    let vote = json!({ "plugin": "trial", "sha256": "ab", "answer": "refuse", "reason": "no", "monitor": true });
    let operation = json!({ "decisions": [{ "hook": "admit", "verdict": "allow", "votes": [vote] }] });
    let text = shown(operation, |page, operation| record(page, operation, Detail::Verdict));
    assert!(
        text.contains("admit: allow [default]\n    trial (ab, monitor only): refuse: no\n"),
        "{text}"
    );
}
