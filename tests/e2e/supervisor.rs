//! Real crashes, and draining the host.

use hostler_tests::{CLEAN_SHUTDOWN, Guest, Lab, MIB, wait_until};
use serde_json::Value;

use crate::support::{Host, assert_has, column, word};

/// The operations of a workspace, the oldest first.
fn history(host: &Host, name: &str) -> Value {
    let mut operations = host.run(&format!("history {name} --json")).ok().json()["operations"].take();
    operations.as_array_mut().unwrap().reverse();
    operations
}

fn why_down(host: &Host, name: &str) -> String {
    host.get(name)["whyDown"].as_str().unwrap_or_default().to_owned()
}

/// A boot sector that writes 1 to the port of QEMU's panic device, and then loops.
fn panicking_image(host: &Host) -> String {
    let mut disk = vec![0; MIB as usize];
    disk[..8].copy_from_slice(&[0xba, 0x05, 0x05, 0xb0, 0x01, 0xee, 0xeb, 0xfe]);
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    word(host.write("panics.raw", disk))
}

fn seconds(time: &Value) -> f64 {
    let time: jiff::Timestamp = time.as_str().unwrap().parse().unwrap();
    time.as_millisecond() as f64 / 1000.0
}

#[test]
fn a_guest_that_panics_is_restarted_with_growing_pauses_and_then_given_up_on() {
    let host = Host::new(Lab::session(), "supervisor = { restarts = 3, restart_pause = '500ms' }");
    let image = format!("image = '{}'", panicking_image(&host));
    host.create("stays", Guest::Deaf, &image);
    host.create("loops", Guest::Deaf, &format!("{image}\nrestart = 'on-crash'"));
    wait_until("the agent gives up", || why_down(&host, "loops").contains("given up"));

    let operations = history(&host, "loops");
    let rounds = ["start", "observe"].repeat(4);
    assert_eq!(column(&operations, "verb"), [&rounds[..], &["observe"]].concat());
    for (restart, pause) in [(2, 0.5), (4, 1.0), (6, 2.0)] {
        let (crash, start) = (&operations[restart - 1], &operations[restart]);
        assert_eq!(start["caller"], "agent");
        assert!(seconds(&start["createTime"]) - seconds(&crash["createTime"]) >= pause);
    }
    host.agent.wait_for_log("given up on it after 3 attempt(s) in a row");
    host.run("get loops").ok().says("should run: the agent has given up");
    host.run("list")
        .ok()
        .says("crashed,should-run")
        .says("loops should run:");

    assert_eq!(host.state("stays"), "crashed");
    assert_eq!(column(&history(&host, "stays"), "verb"), ["start", "observe"]);
    host.run("history stays")
        .ok()
        .says("it went from running to crashed, unasked (libvirt's reason: panicked)");
}

#[test]
fn a_killed_qemu_is_a_crash_and_a_guest_that_another_tool_stops_is_none() {
    let host = Host::new(Lab::session(), "supervisor.restart_pause = '100ms'");
    host.create("dev", Guest::boot_sector("one"), "restart = 'on-crash'");
    host.sh(&format!("kill -KILL {}", host.qemu_pid("dev"))).ok();
    let has_ended_restart = || history(&host, "dev")[2]["state"] == "OPERATION_STATE_SUCCEEDED";
    wait_until("the agent has restarted it", has_ended_restart);
    assert_eq!(host.state("dev"), "running");
    assert_has(history(&host, "dev")[1]["summary"].as_str().unwrap(), "reason: crashed");

    host.virsh(&["shutdown", "dev"]).ok();
    wait_until("the agent has seen it", || !why_down(&host, "dev").is_empty());
    assert_eq!(
        why_down(&host, "dev"),
        "it went from running to off, unasked (libvirt's reason: shutdown)"
    );
    host.run("stop dev").ok();
    assert_eq!(why_down(&host, "dev"), "");
    assert_eq!(host.get("dev")["wanted"], "off");
}

#[test]
fn a_drain_takes_each_guest_down_by_policy_and_a_resume_brings_just_those_back() {
    let mut host = Host::session();
    host.create("prompt", Guest::boot_sector("one"), "");
    host.create("paused", Guest::boot_sector("one"), "");
    host.create(
        "deaf",
        Guest::Deaf,
        "labels = { protected = 'true' }\nstop = { timeout = '1s' }",
    );
    host.create_stopped("off", "");
    host.virsh(&["suspend", "paused"]).ok();

    host.changes_nothing("host drain --dry-run", 0)
        .says("Dry run of drain prompt");
    host.changes_nothing("host drain --max-disruption live", 3)
        .says("not drained: deaf, paused, prompt");
    host.run("host drain")
        .exits(1)
        .says("prompt: drained")
        .says("not drained: deaf");
    for name in ["prompt", "paused"] {
        assert_has(&host.console(name), CLEAN_SHUTDOWN);
    }
    assert_eq!(host.state("deaf"), "running");

    let reply = host.run("host drain --for-shutdown --json").ok().json();
    assert_eq!(column(&reply["operations"], "subject"), ["deaf", "deaf"]);
    assert!(host.is_hibernated("deaf"));
    host.run("list").ok().says("saved,drained");

    host.agent.restart();
    let reply = host.run("host resume --json").ok().json();
    assert_eq!(column(&reply["operations"], "subject"), ["deaf", "paused", "prompt"]);
    let states = ["deaf", "paused", "prompt", "off"].map(|name| host.state(name));
    assert_eq!(states, ["running", "running", "running", "shut off"]);
    host.changes_nothing("host resume", 0).says("nothing to do");
}

#[test]
fn a_drain_for_the_shutdown_outlasts_a_restart_of_the_agent() {
    let mut host = Host::session();
    host.create("deaf", Guest::Deaf, "stop = { timeout = '4s', force = 'never' }");

    let drain = host.agent.spawn(&["host", "drain", "--for-shutdown"]);
    host.agent.wait_for_log("verb=drain");
    host.agent.restart();
    drain.wait().ok().says("shutdown method: hibernate");
    assert!(host.is_hibernated("deaf"));
}

#[test]
fn a_guest_that_runs_on_after_a_stop_is_marked() {
    let host = Host::session();
    host.create("deaf", Guest::Deaf, "stop = { timeout = '1s', force = 'never' }");
    host.run("list").ok().never_says("told-to-stop");
    host.run("stop deaf").exits(1);
    host.run("list").ok().says("running,told-to-stop");
}
