//! A policy's way from an empty folder into force: the guide, the examples, replay, scoping and reloads.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use hostler_tests::{Guest, Outcome, run, wait_until};
use serde_json::{Value, json};

use crate::pages::{blocks, repository};
use crate::support::{Host, assert_has, column, item, sha256, word};

/// Copies a built plugin into the lab, and returns its `[[plugins]]` table with `extra` keys.
#[track_caller]
fn plugin(host: &Host, name: &str, extra: &str) -> String {
    let file = format!("{name}.wasm");
    let path = host.copy_in(repository().join("target/plugins").join(&file), &file);
    // Python takes a minute to compile in a debug build, and scripts/test has done that already.
    let (digest, compiled) = (
        host.sha256(&path),
        repository().join("target/plugins/cache/hostler/plugins"),
    );
    for entry in compiled.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&digest) {
            host.copy_in(
                entry.path(),
                host.agent.state_dir().join("cache").join(entry.file_name()),
            );
        }
    }
    format!("[[plugins]]\nname = '{name}'\npath = '{}'\n{extra}\n", path.display())
}

#[track_caller]
fn put_in_force(host: &Host, settings: &str) {
    host.agent.configure(settings);
    host.run("policy reload").ok();
}

#[track_caller]
fn listed(host: &Host, name: &str) -> Value {
    item(&host.run("policy list --json").ok().json()["plugins"], "name", name).clone()
}

#[track_caller]
fn vote<'a>(operation: &'a Value, hook: &str, plugin: &str) -> &'a Value {
    item(&item(&operation["decisions"], "hook", hook)["votes"], "plugin", plugin)
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

#[test]
fn the_guide_leads_from_an_empty_folder_to_a_refusal() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    let folder = tempfile::tempdir().unwrap();
    let project = folder.path().join("hold");
    // The author works outside the lab, with a Rust that has the target, and reuses what the other plugins have built.
    let prelude = r#"source "$1/scripts/lib/wasm.sh"
        cargo() { mkdir -p "$HOSTLER_ROOT/target/wasm"; ln -s "$_" target; pinned_wasm_cargo "$@"; }
        client=$2
        hostler() { XDG_CACHE_HOME=$PLUGIN_CACHE "$client" "$@"; }"#;
    let follow = |commands: &str| -> Outcome {
        run(Command::new("bash")
            .args(["-ec", &format!("{prelude}\n{commands}"), "guide"])
            .args([repository(), host.install("hostler")])
            .current_dir(if project.exists() { &project } else { folder.path() })
            .env("HOSTLER_ENDPOINT", host.agent.endpoint())
            .env("PLUGIN_CACHE", folder.path().join("cache"))
            .env_remove("CARGO_TARGET_DIR"))
    };
    let [make, test, check, replay, watch, save, enforce] = blocks("plugins.md", "sh").try_into().unwrap();

    follow(&make).ok();
    follow(&test).ok().says("0 failed").says("on hold for bob");
    let file = host.copy_in(project.join("hold.wasm"), "hold.wasm");
    let digest = host.sha256(&file);
    follow(&check).ok().says(&digest);
    follow(&replay).ok().says("none of 1 decisions would change");

    let monitored = blocks("plugins.md", "toml")[0].replace("/etc/hostler/hold.wasm", &word(file));
    host.agent.configure(&monitored);
    follow(&watch).ok().says("on hold for alice");
    assert_eq!(host.state("dev"), "shut off");
    follow(&save).ok().says("5 passed, 0 failed");

    host.agent
        .configure(&monitored.replace("mode = \"monitor\"", &format!("sha256 = '{digest}'")));
    follow(&enforce).exits(3).says(blocks("plugins.md", "text")[0].trim());
    assert_eq!(host.state("dev"), "running");
}

#[test]
fn the_rust_example_wants_a_recent_backup_before_a_rebuild() {
    let host = Host::session();
    host.create_stopped("dev", "disks = [{ serial = 'home', size = '8MiB' }]");
    put_in_force(&host, &plugin(&host, "backup-gate", ""));
    host.refuses("rebuild dev").says("`backup-gate`").says("has no backup");
    host.run(&format!("label dev last-backup={}", now() - 25 * 3600)).ok();
    host.run("delete dev --delete-disks").exits(3).says("older than");
    host.run(&format!("label dev last-backup={}", now())).ok();
    assert_eq!(
        vote(&host.change("rebuild dev"), "admit", "backup-gate")["answer"],
        "allow"
    );
}

#[test]
fn the_python_example_allows_a_stop_only_inside_its_window() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "");
    // The epoch was a Thursday, so this day is three days away.
    let far_off = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"][(now() / (24 * 3600) % 7) as usize];
    let window = plugin(&host, "maintenance-window", &format!("settings.days = ['{far_off}']"));
    put_in_force(&host, &window);
    host.refuses("stop dev --force").says("outside the maintenance window");
    put_in_force(&host, &format!("{window}settings.hours = 168"));
    let stopped = host.change("stop dev --force");
    assert_has(
        vote(&stopped, "admit", "maintenance-window")["reason"]
            .as_str()
            .unwrap(),
        "inside",
    );
    assert_eq!(host.state("dev"), "shut off");
}

#[test]
fn the_javascript_example_counts_an_owners_other_workspaces() {
    let host = Host::session();
    put_in_force(&host, &plugin(&host, "quota", "settings = { cpus = 1 }"));
    host.create("first", Guest::Deaf, "labels = { owner = 'ada' }");
    host.refuses("start second --spec first.toml")
        .says("ada would have 2 of 1 CPUs");
    let created = host.create("second", Guest::Deaf, "labels = { owner = 'bob' }");
    assert_eq!(vote(&created, "admit", "quota")["reason"], "within the quota of bob");
}

#[test]
fn replay_lists_exactly_the_decisions_that_a_stricter_plugin_changes() {
    let host = Host::session();
    host.create_stopped("data", "disks = [{ serial = 'home', size = '8MiB' }]");
    host.create_stopped("plain", "");
    host.run("rebuild data --request-id without-backup").ok();
    host.run("rebuild plain --request-id without-data").ok();
    host.run(&format!("label data last-backup={}", now() - 3600)).ok();
    host.run("rebuild data --request-id an-hour-later").ok();
    // More than the client reads at a time.
    for count in 0..50 {
        host.run(&format!("label plain count={count}")).ok();
    }

    plugin(&host, "backup-gate", "");
    let replay = |flags: &str, code| {
        host.run(&format!("policy replay backup-gate.wasm --json {flags}"))
            .exits(code)
            .json()
    };
    let daily = replay("", 1);
    assert_eq!(column(&daily["changes"], "requestId"), ["without-backup"]);
    assert_eq!([&daily["replayed"], &daily["failedCalls"]], [58, 0]);
    let stricter = replay(r#"--settings {"max_age":"30m"}"#, 1);
    assert_eq!(
        column(&stricter["changes"], "requestId"),
        ["an-hour-later", "without-backup"]
    );
    assert_eq!(replay("--workspace plain", 0)["changes"], json!([]));
}

#[test]
fn a_misbehaving_plugin_refuses_while_another_workspace_carries_on() {
    let host = Host::session();
    host.create_stopped("bad", "");
    host.create_stopped("good", "");
    let unruly = plugin(&host, "unruly", "");
    put_in_force(&host, &unruly);
    let faults = [
        ("loop", "ran out of fuel"),
        ("recurse", "ran out of stack"),
        ("eat-memory", "ran out of memory"),
        ("flood-log", "flooded the log"),
        ("huge-answer", "too much data"),
        ("sleep", "tried to sleep"),
        ("open-file", "no folder is open"),
    ];
    for (fault, why) in faults {
        host.run(&format!("label bad unruly={fault}")).ok();
        let failing = host.agent.spawn(&["start", "bad", "--json"]);
        host.run(&format!("label good beside={fault}")).ok();
        let refused = failing.wait().exits(3).says(why).json();
        assert_eq!(refused["operation"]["error"]["reason"], "PLUGIN_FAILED", "{fault}");

        // The plugin would refuse the removal of its label too.
        let freed = host.change("label bad unruly- --override unruly --reason broken");
        assert_eq!(vote(&freed, "admit", "unruly")["failed"], true);
    }
    assert_eq!(host.state("bad"), "shut off");
    assert_eq!(listed(&host, "unruly")["errors"], (2 * faults.len()).to_string());
}

#[test]
fn reloads_under_a_stream_of_operations_lose_none_and_a_broken_one_changes_nothing() {
    let host = Host::session();
    host.create_stopped("dev", "");
    let scripted = plugin(&host, "scripted", "");
    let edition = |name: &str| format!("{scripted}settings.admit.reason = '{name}'\n");
    let broken = format!(
        "[[plugins]]\nname = 'broken'\npath = '{}'",
        word(host.write("broken.wasm", "not a plugin"))
    );
    put_in_force(&host, &edition("first"));

    let (done, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    let mut reasons = std::thread::scope(|scope| {
        let stream = scope.spawn(|| {
            let mut reasons = Vec::new();
            while !done.load(Ordering::SeqCst) {
                let labelled = host.change(&format!("label dev count={}", reasons.len()));
                reasons.push(vote(&labelled, "admit", "scripted")["reason"].clone());
                count.store(reasons.len(), Ordering::SeqCst);
            }
            reasons
        });
        let reloads = scope.spawn(|| {
            // The next operation to end may have begun before the reload; the one after it has not.
            let let_one_pass = || {
                let goal = count.load(Ordering::SeqCst) + 2;
                wait_until("operations go on", || {
                    count.load(Ordering::SeqCst) >= goal || stream.is_finished()
                });
            };
            let hang_up = |text: &str| {
                let before = host.agent.log().matches(text).count();
                host.sh(&format!("kill -HUP {}", host.agent.pid())).ok();
                wait_until(text, || host.agent.log().matches(text).count() > before);
            };
            let_one_pass();
            host.agent.configure(&(edition("never") + &broken));
            host.run("policy reload")
                .exits(2)
                .says("stay as they were")
                .says("broken");
            let_one_pass();
            hang_up("stay as they were");
            let_one_pass();
            put_in_force(&host, &edition("second"));
            let_one_pass();
            host.agent.configure(&edition("third"));
            hang_up("reloaded the plugins");
            let_one_pass();
            stream
        });
        // On a thread of their own, reloads that fail an assertion still let the stream end.
        let stream = reloads.join();
        done.store(true, Ordering::SeqCst);
        stream.unwrap().join().unwrap()
    });
    assert_eq!(listed(&host, "scripted")["calls"], reasons.len().to_string());
    reasons.dedup();
    assert_eq!(reasons, ["first", "second", "third"]);
}

#[test]
fn monitor_mode_scopes_and_pins_decide_whether_a_refusal_counts() {
    let host = Host::session();
    host.create_stopped("dev", "");
    host.create_stopped("db", "labels = { env = 'prod' }");
    let refusing = plugin(&host, "scripted", "settings.admit.answer = 'refuse'");

    put_in_force(&host, &format!("{refusing}mode = 'monitor'"));
    let watched = host.change("label dev step=1");
    let watched = vote(&watched, "admit", "scripted");
    assert_eq!(
        (&watched["answer"], &watched["monitor"]),
        (&json!("refuse"), &json!(true))
    );

    put_in_force(&host, &format!("{refusing}workspaces = ['de?']"));
    host.run("label dev step=2").exits(3);
    host.run("label db step=2").ok();

    let scoped = format!("{refusing}labels = {{ env = 'prod' }}\n");
    put_in_force(&host, &format!("{scoped}sha256 = '{}'", host.sha256("scripted.wasm")));
    host.run("label dev step=3").ok();
    host.run("label db env-").exits(3);

    host.agent
        .configure(&format!("{refusing}sha256 = '{}'", sha256("another file")));
    host.run("policy reload").exits(2).says(&host.sha256("scripted.wasm"));
    host.run("label dev step=4").ok();
    let counts = listed(&host, "scripted");
    assert_eq!(
        [&counts["calls"], &counts["refusals"], &counts["errors"]],
        ["3", "3", "0"]
    );
    host.run("policy list").ok().says("env=prod").says("bundled");
}

#[test]
fn a_binary_built_against_1_0_0_is_asked_about_real_operations() {
    let host = Host::session();
    let frozen = fs::read(repository().join("tests/plugins/frozen/echo-1.0.0.wasm")).unwrap();
    put_in_force(
        &host,
        &format!(
            "[[plugins]]\nname = 'echo'\npath = '{}'",
            word(host.write("echo.wasm", frozen))
        ),
    );
    let created = host.create("dev", Guest::Deaf, "labels = { team = 'data' }");
    let stopped = host.change("stop dev --timeout 1s");
    for (operation, hook) in [
        (&created, "storage"),
        (&created, "admit"),
        (&stopped, "shutdown"),
        (&stopped, "escalate"),
    ] {
        let vote = vote(operation, hook, "echo");
        assert_eq!(
            (&vote["failed"], &vote["logs"]),
            (&json!(false), &json!(["team Some(\"data\")"])),
            "{hook}"
        );
    }
}
