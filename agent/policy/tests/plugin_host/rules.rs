//! Rules: what loads, what a condition can say, and how a rule votes.

use std::collections::BTreeSet;
use std::fs;
use std::sync::LazyLock;

use hostler_core::policy::{Answer, Decision, Hook, Vote};
use hostler_core::request::Overrides;
use hostler_policy::offline::{Candidate, Cases, Replay};
use hostler_policy::{BundledSettings, LoadError, PluginConfig, PluginSet, Reach, RuleEntry, Runtime};
use serde_json::{Map, Value, json};

use crate::contract::todays_snapshot;
use crate::support::*;

/// The tests share it, so that the rules' component is compiled once.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = runtime();
    runtime
        .load(&[], &[entry(json!({}))], &BundledSettings::default())
        .unwrap();
    runtime
});

/// The rule `test`, which always refuses, with `keys` laid over it.
fn table(keys: Value) -> Value {
    let mut table = json!({ "name": "test", "when": "true", "answer": "refuse", "reason": "as the rule says" });
    table.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    table
}

fn entry(keys: Value) -> RuleEntry {
    serde_json::from_value(table(keys)).unwrap()
}

fn try_entries(entries: &[RuleEntry]) -> Result<PluginSet, LoadError> {
    RUNTIME.load(&[], entries, &BundledSettings::default())
}

fn rule(keys: Value) -> PluginSet {
    try_entries(&[entry(keys)]).unwrap()
}

fn ask(when: &str, facts: Value) -> Vote {
    vote(&rule(json!({ "when": when })), Hook::Admit, facts)
}

#[track_caller]
fn holds(when: &str, facts: &Value) -> bool {
    let vote = ask(when, facts.clone());
    assert!(!vote.failed, "{when}: {}", vote.reason);
    vote.answer == Answer::Refuse
}

#[test]
fn a_rule_with_a_mistake_does_not_load_and_the_error_names_the_rule_and_the_place() {
    for (when, error) in [
        (
            "workspace.memroy > 1",
            "line 1, column 10: `workspace` has no fact `memroy`; its facts are name,",
        ),
        (
            "false &&\n  has(plan.workspace.cpu)",
            "line 2, column 3: `plan.workspace` has no fact `cpu`",
        ),
        (
            "plan.effects.filter(e, false).exists(e, e.lose_data)",
            "`plan.effects[]` has no fact `lose_data`",
        ),
        ("host.workspaces[0].size > 1", "`host.workspaces[]` has no fact `size`"),
        (
            "'é' == 'é' && worksapce.name == 'a'",
            "column 15: there is no `worksapce`",
        ),
        (
            "disk.size > 1",
            "at this hook the facts are under request, workspace, host, plan",
        ),
        ("lable('a') == ''", "there is no function `lable`"),
        ("label('a') = 'b'", "line 1, column 12"),
        ("label('a') == ", "line 1, column"),
        ("label(“a”) == ''", "where CEL wants a plain quote"),
        ("label('a')", "of type string, where true or false is needed"),
        ("false && workspace.cpus", "of type int, where true or false is needed"),
        ("label(1) == ''", "`label` does not take (int)"),
        ("workspace.memory > '8GiB'", "`>` does not take (int, string)"),
        ("workspace.memory == '8GiB'", "int and string cannot be compared"),
        ("workspace.cpus in ['1']", "int and string cannot be compared"),
        ("workspace.memory > size('8GiB')", "for bytes write quantity()"),
        ("workspace.memory > quantity('8 gigs')", "is not a size"),
        ("age(1) > duration('a day')", "is not a duration"),
        ("hour('Mars/Base') > 8", "is not a time zone"),
        ("workspace.name.matches('(')", "matches():"),
        ("workspace.cpus.exists(x, true)", "type int has no items"),
        (
            "plan.disruption in ['reimage', 'destory']",
            "column 32: `plan.disruption` is never \"destory\"",
        ),
        ("'drain' == request.verb", "`request.verb` is never \"drain\""),
        (
            "host.workspaces.exists(w, w.state == 'stopped')",
            "`workspace.state` is never \"stopped\"",
        ),
        ("weekday('UTC') == 'Monday'", "it is one of mon, tue"),
        (
            "plan.disruption >= 'reimage'",
            "`plan.disruption` would be compared by the alphabet",
        ),
        (
            "'fri' > weekday('UTC')",
            "`weekday()` would be compared by the alphabet",
        ),
        ("clock('UTC') >= '9:00'", "it is written as \"09:30\""),
        ("date('UTC') in ['24.12.2027']", "it is written as \"2027-12-24\""),
        ("request.caller == 'root'", "it is written as \"unix:root\""),
        (
            "has(request.purpose)",
            "never known here, only at the hooks shutdown and escalate",
        ),
        (
            "host.workspaces.exists(w, has(w.spec))",
            "`host.workspaces[].spec` is never known here",
        ),
        (
            "workspace.disks.exists(d, d.free < 1)",
            "only of `disk`, at the hook storage",
        ),
        (
            "workspace.labels['a'].startswith('b')",
            "there is no function `startswith`",
        ),
        ("true and false", "write &&"),
        ("workspace.memory > 8GiB", "quantity("),
        (" ", "when: it is empty"),
        (&"1 + ".repeat(2000), "longer than 4096 bytes"),
        (&"(".repeat(2000), "when: "),
    ] {
        let found = try_entries(&[entry(json!({ "when": when }))]).expect_err(when);
        assert_contains(&found, "rule `test`: when: ");
        assert_contains(&found, error);
    }
    for (keys, error) in [
        (
            json!({ "answer": "force" }),
            "answer: the hook admit has no answer \"force\", only refuse, allow and warn",
        ),
        (json!({ "hook": "stop" }), "rule `test`: hook: "),
        (json!({ "wen": "true" }), "did you mean `when`?"),
        (json!({ "name": 3 }), "rule number 1: name: "),
        (json!({ "name": "iso" }), "a bundled policy has that name"),
        (json!({ "reason": "" }), "reason: write 1 to"),
        (json!({ "timeout": "1m" }), "timeout: only the answers"),
        (
            json!({ "hook": "escalate", "answer": "wait" }),
            "timeout: the answer `wait` needs one",
        ),
        (
            json!({ "hook": "shutdown", "answer": "graceful", "methods": [] }),
            "methods: list 1 to 8",
        ),
        (
            json!({ "hook": "shutdown", "when": "host.cpus > 1" }),
            "never known here, only at the hook admit",
        ),
    ] {
        assert_contains(try_entries(&[entry(keys)]).unwrap_err(), error);
    }
}

#[test]
fn all_mistakes_are_told_at_once_with_their_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        serde_json::from_value(json!({ "file": folder.path().join(name) })).unwrap()
    };
    let twin = "[[rules]]\nname = 'test'\nwhen = 'true'\nanswer = 'warn'\nreason = 'twice'";
    let entries = [
        entry(json!({})),
        file("twin.toml", twin),
        file("empty.toml", "# nothing"),
        file("single.toml", "[rules]\nname = 'a'"),
        file("none.toml", "rules = []"),
        serde_json::from_value(json!({ "file": "/nowhere.toml" })).unwrap(),
    ];
    let problems = try_entries(&entries).unwrap_err().problems;
    let expected = [
        "twin.toml): two plugins or rules have that name",
        "empty.toml: it has no [[rules]]",
        "single.toml: `rules` is a list",
        "/nowhere.toml: cannot read it",
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    problems
        .iter()
        .zip(expected)
        .for_each(|(found, part)| assert_contains(found, part));
}

#[test]
fn a_condition_can_speak_of_labels_sizes_ages_local_time_and_sums() {
    // 23:30 UTC on Saturday 2027-03-27. In Berlin it is Sunday, and summer time begins an hour and a half later.
    let time = 1_806_190_200;
    let facts = json!({
        "request": { "time": time, "caller": "tls:ci-7" },
        "workspace": { "labels": { "env": "prod", "n": "12" }, "memory": 3_u64 << 29, "disks": [{ "last_backup": time - 7200 }] },
        "host": { "workspaces": [{ "cpus": 2, "labels": { "owner": "ada" } }, { "cpus": 4 }, { "cpus": 8, "labels": { "owner": "ada" } }] },
    });
    for when in [
        "label('env') == 'prod' && label('absent') == '' && workspace.label('env') == 'prod'",
        "int(label('n')) == 12 && workspace.labels['env'] == 'prod' && !('absent' in workspace.labels)",
        "workspace.memory == quantity('1.5GiB') && workspace.memory / 1024 == 1572864",
        "age(workspace.disks[0].last_backup) == duration('2h')",
        "weekday('UTC') == 'sat' && hour('UTC') == 23 && date('UTC') == '2027-03-27'",
        "weekday('Europe/Berlin') == 'sun' && clock('Europe/Berlin') == '00:30' && clock('Asia/Kolkata') == '05:00'",
        "host.workspaces.filter(w, w.label('owner') == 'ada').map(w, w.cpus).sum() == 10",
        "host.workspaces.filter(w, false).map(w, w.cpus).sum() == 0 && size(host.workspaces) == 3",
        "request.caller.matches('^tls:ci-[0-9]+$') && !request.caller.matches('^ci')",
        "!has(plan.workspace) && !has(workspace.cpus) && has(workspace.memory) // and a comment",
    ] {
        assert!(holds(when, &facts), "{when}");
        assert!(!holds(&format!("!({when}\n)"), &facts), "{when}");
    }
    assert!(holds(
        "clock('Europe/Berlin') == '03:30'",
        &json!({ "request": { "time": time + 7200 } })
    ));
    assert!(holds("label('env') == ''", &json!({})));
}

#[test]
fn a_rule_reads_every_fact_that_the_contract_has() {
    fn conditions(path: &str, fact: &Value, found: &mut Vec<String>) {
        match fact {
            Value::Object(group) if !path.ends_with("labels") => {
                for (name, fact) in group {
                    conditions(&format!("{path}.{name}"), fact, found);
                }
            }
            Value::Array(items) if items.first().is_some_and(Value::is_object) => {
                conditions(&format!("{path}[0]"), &items[0], found);
            }
            Value::Number(number) if number.as_i64().is_none() => found.push(format!("{path} == {}", i64::MAX)),
            // The brackets keep the trial from objecting to a sample word.
            _ => found.push(format!("[{path}] == [{fact}]")),
        }
    }
    let mut facts = todays_snapshot();
    facts["disk"] = facts["workspace"]["disks"][0].clone();
    facts["disk"]["last_snapshot"] = json!(1);
    facts["disk"]["last_backup"] = json!(2);
    let mut read = BTreeSet::new();
    for (group, hook, answer) in [
        ("request", Hook::Shutdown, "refuse"),
        ("workspace", Hook::Admit, "refuse"),
        ("host", Hook::Admit, "refuse"),
        ("plan", Hook::Admit, "refuse"),
        ("attempt", Hook::Escalate, "give-up"),
        ("iso", Hook::Iso, "refuse"),
        ("disk", Hook::Storage, "fail"),
    ] {
        let mut found = Vec::new();
        conditions(group, &facts[group], &mut found);
        for when in found {
            // The frozen snapshot has facts in places where no agent gives them.
            let set = match try_entries(&[entry(json!({ "hook": hook, "when": when, "answer": answer }))]) {
                Err(error) if error.to_string().contains("is never known here") => continue,
                loaded => loaded.unwrap(),
            };
            let vote = vote(&set, hook, facts.clone());
            assert_eq!(
                (vote.answer.name(), vote.failed),
                (answer, false),
                "{when}: {}",
                vote.reason
            );
            read.extend(when.split(['.', '[', ']', ' ']).map(str::to_owned));
        }
    }
    let wit = fs::read_to_string(repository().join("wit/facts.wit")).unwrap();
    for (getter, _) in wit.lines().filter_map(|line| line.trim().split_once(": func()")) {
        assert!(read.contains(&getter.replace('-', "_")), "no rule has read {getter}");
    }
}

#[test]
fn an_unknown_fact_or_the_end_of_its_fuel_makes_a_rule_refuse() {
    let endless = "[host.workspaces].all(list, list.all(a, list.all(b, list.all(c, true))))";
    let crowd = json!({ "host": { "workspaces": vec![json!({}); 300] } });
    for (when, facts, why) in [
        ("workspace.cpus > 8", json!({}), "`workspace.cpus` is unknown here"),
        (
            "plan.workspace.cpus > 8",
            json!({ "plan": {} }),
            "`plan.workspace` is unknown here",
        ),
        ("!(hour('UTC') > 8)", json!({}), "`request.time` is unknown here"),
        (
            "host.workspaces.exists(w, w.cpus > 1)",
            crowd.clone(),
            "`host.workspaces[].cpus` is unknown",
        ),
        ("int(label('n')) > 8", json!({}), "the rule failed: int():"),
        (endless, crowd, "ran out of fuel"),
    ] {
        let vote = ask(when, facts);
        assert_eq!((&vote.answer, vote.failed), (&Answer::Refuse, true), "{when}: {vote:?}");
        assert_contains(&vote.reason, why);
    }
}

#[test]
fn a_rule_gives_each_answer_of_each_hook_under_its_own_name_and_is_neutral_otherwise() {
    let facts = json!({ "request": { "purpose": "stop" } });
    for (hook, answers) in [
        (Hook::Shutdown, "refuse hibernate graceful force abstain"),
        (Hook::Escalate, "give-up wait force abstain"),
        (Hook::Iso, "refuse next-boot live force-tray restart abstain"),
        (Hook::Storage, "fail pass"),
        (Hook::Admit, "refuse allow"),
    ] {
        for answer in answers.split(' ') {
            let timeout = (answer == "wait").then_some("5m");
            let keys = |when| json!({ "hook": hook, "when": when, "answer": answer, "timeout": timeout });
            let given = vote(&rule(keys("true")), hook, facts.clone());
            assert_eq!(
                [&*given.plugin, given.answer.name(), &given.reason],
                ["test", answer, "as the rule says"]
            );
            assert_eq!(
                vote(&rule(keys("false")), hook, facts.clone()).answer,
                Answer::neutral(hook)
            );
        }
        let warned = vote(&rule(json!({ "hook": hook, "answer": "warn" })), hook, facts.clone());
        assert_eq!(warned.answer, Answer::neutral(hook));
        assert_eq!(warned.warnings, ["as the rule says"]);
    }
}

#[test]
fn a_graceful_rule_takes_what_it_leaves_out_from_the_request_and_only_a_stop_hibernates() {
    let answer = |keys: Value, facts: Value| json!(vote(&rule(keys), Hook::Shutdown, facts).answer);
    let facts =
        json!({ "request": { "timeout_ms": 7000, "purpose": "rebuild" }, "workspace": { "agent_connected": true } });
    assert_eq!(
        answer(json!({ "hook": "shutdown", "answer": "graceful" }), facts.clone()),
        json!({ "answer": "graceful", "methods": ["agent", "acpi"], "resend": "3s", "timeout": "7s" })
    );
    let own = json!({ "answer": "graceful", "methods": ["acpi"], "resend": "10s", "timeout": "1h30m" });
    let mut keys = own.clone();
    keys["hook"] = json!("shutdown");
    assert_eq!(
        json!(serde_json::from_value::<Answer>(own).unwrap()),
        answer(keys, facts.clone())
    );
    assert_eq!(
        answer(json!({ "hook": "shutdown", "answer": "hibernate" }), facts)["answer"],
        "abstain"
    );
}

#[test]
fn a_rule_gives_way_to_a_caller_who_asks_for_more_care_and_tells_one_whom_it_overrules() {
    let outcome = |answer: &str, mut request: Value| {
        request["purpose"] = json!("stop");
        let timeout = (answer == "graceful").then_some("20m");
        let set = rule(json!({ "hook": "shutdown", "answer": answer, "timeout": timeout }));
        let vote = vote(&set, Hook::Shutdown, json!({ "request": request }));
        format!("{} {:?}", vote.answer.name(), vote.warnings)
    };
    assert_eq!(outcome("force", json!({ "hibernate": true })), "abstain []");
    assert_eq!(outcome("force", json!({ "never_force": true })), "abstain []");
    assert_eq!(outcome("graceful", json!({ "hibernate": true })), "abstain []");
    assert_eq!(outcome("graceful", json!({})), "graceful []");
    assert_contains(
        outcome("graceful", json!({ "force": true })),
        "the power is not cut at once",
    );
    assert_contains(
        outcome("graceful", json!({ "timeout_ms": 1000 })),
        "gets 20m, and not 1s",
    );
}

#[test]
fn every_rule_that_refuses_is_named_and_a_failure_that_abstains_hides_none() {
    let broken = json!({ "name": "broken", "when": "workspace.cpus > 1", "on_error": "abstain" });
    let keys = [broken, json!({}), json!({ "name": "second" })];
    let set = try_entries(&keys.clone().map(entry)).unwrap();
    let refusal = Decision::ask(&set, Hook::Admit, snapshot(json!({}))).refusal();
    assert_contains(refusal, "`test`: as the rule says; also by `second`: as the rule says");

    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    fs::write(&file, json!({ "rules": keys.map(table) }).to_string()).unwrap();
    let offline = Candidate::open(&RUNTIME, file.path()).unwrap();
    let offline = offline.configure(PluginConfig::default()).unwrap();
    assert_eq!(offline.vote(Hook::Admit, &snapshot(json!({}))).plugin, "test");
}

#[test]
fn an_override_passes_an_overridable_rule_or_with_more_reach_a_failure_and_nothing_else() {
    let verdict = |keys: Value, reach| {
        let overrides = Overrides {
            names: vec!["test".parse().unwrap()],
            reason: "because".parse().unwrap(),
        };
        let set = rule(keys).with_overrides(overrides, reach);
        let decision = Decision::ask(&set, Hook::Admit, snapshot(json!({})));
        (
            set.check_overrides().is_ok(),
            decision.verdict == Answer::Allow,
            decision.warnings(),
        )
    };
    let passed = (true, true, vec!["policy `test` was overridden: because".to_owned()]);
    let stands = vec!["policy `test`: it is not overridable, so its answer stands".to_owned()];
    let broken = json!({ "when": "workspace.cpus > 1" });
    assert_eq!(verdict(json!({ "overridable": true }), Reach::OverridableRules), passed);
    assert_eq!(verdict(broken.clone(), Reach::FailuresToo), passed);
    assert_eq!(verdict(broken, Reach::OverridableRules), (false, false, stands.clone()));
    assert_eq!(
        verdict(json!({}), Reach::OverridableRules),
        (false, false, stands.clone())
    );
    assert_eq!(verdict(json!({}), Reach::FailuresToo), (true, false, stands));
}

#[test]
fn a_replay_puts_each_rule_of_a_file_in_the_place_of_its_namesake() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.yaml");
    let lenient = "{ name: test, when: 'label(\"a\") != \"\"', answer: refuse, reason: a, mode: monitor }";
    let new = "{ name: new, when: 'true', answer: refuse, reason: b, labels: { b: 'yes' } }";
    fs::write(&path, format!("rules: [{lenient}, {new}]")).unwrap();
    let candidate = Candidate::open(&RUNTIME, &path).unwrap();
    let replay = Replay::new(&runtime(), candidate.configure(PluginConfig::default()).unwrap()).unwrap();
    let decider = |labels: Value| {
        let facts = snapshot(json!({ "workspace": { "labels": labels } }));
        let again = replay
            .again(&Decision::ask(&rule(json!({})), Hook::Admit, facts))
            .unwrap();
        again.plugin.filter(|_| again.verdict == Answer::Refuse)
    };
    assert_eq!(decider(json!({})), None);
    assert_eq!(decider(json!({ "a": "yes" })).unwrap(), "test");
    assert_eq!(decider(json!({ "b": "yes" })).unwrap(), "new");
}

#[test]
fn the_ready_rules_pass_their_cases() {
    let mut files = 0;
    for entry in fs::read_dir(repository().join("examples/rules")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().unwrap() != "toml" {
            continue;
        }
        let cases = Cases::parse(&fs::read(path.with_extension("cases.yaml")).unwrap(), None).unwrap();
        let candidate = Candidate::open(&RUNTIME, &path).unwrap();
        let mut outcomes = cases.run(&candidate, &Map::new()).unwrap();
        outcomes.retain(|outcome| !outcome.mismatches.is_empty());
        assert!(outcomes.is_empty(), "{path:?}: {outcomes:#?}");
        files += 1;
    }
    assert_eq!(files, 10);
}
