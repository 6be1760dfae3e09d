//! Plugins that misbehave end soon, refuse, and disturb no other call.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use hostler_core::policy::{Answer, Hook, Vote};
use hostler_policy::PluginSet;
use serde_json::json;

use crate::support::*;

/// The bound that docs/policy-reference.md states. It leaves room for a debug build on a busy machine.
const BOUND: Duration = Duration::from_secs(10);

fn tell(unruly: &PluginSet, what: &str) -> Vote {
    let facts = json!({ "request": { "time": 1_800_000_000 }, "workspace": { "labels": { "unruly": what } } });
    vote(unruly, Hook::Admit, facts)
}

#[test]
fn each_kind_of_misbehaviour_ends_in_time_and_refuses() {
    let unruly = load("unruly", json!({}));
    for (what, why) in [
        ("loop", "ran out of fuel"),
        ("recurse", "ran out of stack"),
        ("eat-memory", "ran out of memory"),
        ("flood-log", "flooded the log"),
        ("flood-warnings", "more than 8 warnings"),
        ("give-up", "the plugin failed: it cannot"),
        ("flood-stdout", "too many calls to the host"),
        ("flood-getters", "too many calls to the host"),
        ("flood-random", "too many calls to the host"),
        ("hoard-handles", "the plugin failed"),
        ("huge-answer", "too much data"),
        ("sleep", "tried to sleep"),
        ("read-stdin", "standard input is closed"),
        ("open-file", "no folder is open"),
        ("open-tcp", "no TCP socket"),
        ("open-udp", "no UDP socket"),
        ("use-http", "no network"),
    ] {
        let started = Instant::now();
        let vote = tell(&unruly, what);
        let took = started.elapsed();
        println!("{what}: {took:.0?}: {}", vote.reason);
        assert!(took < BOUND, "{what} took {took:?}");
        assert_eq!((&vote.answer, vote.failed), (&Answer::Refuse, true), "{what}: {vote:?}");
        assert_contains(format!("{} {:?}", vote.reason, vote.logs), why);
        assert!(json!(vote).to_string().len() < 20_000, "{what} would bloat the history");
        assert_eq!(
            tell(&unruly, "behave").answer,
            Answer::Allow,
            "{what} left something behind"
        );
    }
}

#[test]
fn stopping_one_call_does_not_stop_the_others() {
    let unruly = load("unruly", json!({}));
    thread::scope(|scope| {
        let floods = scope.spawn(|| (0..5).all(|_| tell(&unruly, "flood-stdout").failed));
        // Long enough to be in its own code each time that the flood is interrupted.
        assert_contains(tell(&unruly, "loop").reason, "ran out of fuel");
        while !floods.is_finished() {
            assert_eq!(tell(&unruly, "look-around").answer, Answer::Allow);
        }
        assert!(floods.join().unwrap());
    });
}

#[test]
fn a_plugin_sees_the_requests_time_and_nothing_else_of_the_world() {
    let unruly = load("unruly", json!({}));
    let seen = tell(&unruly, "look-around").logs;
    assert_eq!(seen[..4], ["time 1800000000", "uptime 0", "variables 0", "arguments 0"]);
    assert_contains(&seen[4], "random ");
    assert_eq!(tell(&load("unruly", json!({})), "look-around").logs, seen);
}

#[test]
fn wasi_works_on_a_blocking_thread_of_tokio() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let unruly = load("unruly", json!({}));
    let vote = tokio
        .block_on(tokio.spawn_blocking(move || tell(&unruly, "look-around")))
        .unwrap();
    assert_eq!((vote.answer, vote.logs.len()), (Answer::Allow, 5));
}

#[test]
fn a_long_log_keeps_its_start_and_its_last_line() {
    let vote = tell(&load("unruly", json!({})), "chatter");
    assert_eq!((vote.answer, vote.logs.len()), (Answer::Allow, 34));
    assert_eq!(vote.logs[32], "(67 lines left out)");
    assert!(vote.logs[33].starts_with("line 100 é") && vote.logs[33].ends_with("é..."));
}

/// Appends to a component a core module that is nothing but a 48 MiB memory, and `count` instances of it.
fn with_memories(mut component: Vec<u8>, count: u8) -> Vec<u8> {
    const CORE_MODULE: u8 = 1;
    const CORE_INSTANCES: u8 = 2;
    let (mut at, mut modules) = (8, 0);
    while at < component.len() {
        modules += u8::from(component[at] == CORE_MODULE);
        let digits = component[at + 1..].iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
        let length = component[at + 1..][..digits]
            .iter()
            .rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
        at += 1 + digits + length;
    }
    let module = b"\0asm\x01\0\0\0\x05\x04\x01\0\x80\x06";
    component.extend([CORE_MODULE, module.len() as u8].iter().chain(module));
    component.extend([CORE_INSTANCES, 1 + 3 * count, count]);
    component.extend([0, modules, 0].repeat(count.into()));
    component
}

#[test]
fn the_memory_limit_is_on_all_memories_together() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load_with = |count| {
        fs::write(&file, with_memories(fs::read(built("scripted")).unwrap(), count)).unwrap();
        let hungry = json!({ "admit": { "answer": "eat-memory" } });
        try_load(&[config("scripted", json!({ "path": file.path(), "settings": hungry }))])
    };
    assert_contains(
        vote(&load_with(2).unwrap(), Hook::Admit, json!({})).reason,
        "ran out of memory",
    );
    assert_contains(load_with(3).unwrap_err(), "fails to start: it ran out of memory");
}
