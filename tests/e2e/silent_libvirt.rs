//! libvirtd's socket accepts connections and nobody answers, as when it is frozen or still starting after a boot.

use std::fs;

use hostler_tests::{Guest, Lab, run};

use crate::rig::{faulty_host, has_step, state};
use crate::support::Host;

/// The client's exit code for a libvirt that cannot be reached.
const HOST_UNAVAILABLE: i32 = 4;

fn signal_libvirtd(lab: &Lab, signal: &str) {
    lab.sh(&format!("kill -{signal} {}", lab.libvirtd_pid())).ok();
}

/// Counts the entries of `fd` or `task` in the agent's folder of /proc.
fn count_of_agents(host: &Host, folder: &str) -> usize {
    let path = format!("/proc/{}/{folder}", host.agent.pid());
    fs::read_dir(path).unwrap().count()
}

#[test]
fn recovery_waits_for_a_libvirtd_that_does_not_answer_and_undoes_no_healthy_create() {
    let mut host = faulty_host("");
    host.declare("dev", Guest::Deaf, "");
    host.inject("do boot die-after");
    let mut create = host
        .agent
        .command("start dev --spec dev.toml --request-id cut".split(' '));
    run(create.env("HOSTLER_RECONNECT", "1ms")).exits(6);
    host.agent.wait();
    let qemu = host.qemu_pid("dev");

    signal_libvirtd(&host, "STOP");
    host.agent.launch();
    host.wait_for_step("cut", "boot");
    // Recovery's call began before this one and has the same limit, so it has run out too when this one ends.
    host.run("get dev")
        .exits(HOST_UNAVAILABLE)
        .says("libvirt cannot be reached");
    let waiting = host.recorded("cut");
    assert_eq!(state(&waiting), "RUNNING");
    assert!(has_step(&waiting, "boot", "RUNNING"), "{waiting:#}");

    signal_libvirtd(&host, "CONT");
    assert_eq!(host.operation("wait cut", 0)["recovered"], true);
    assert_eq!(host.qemu_pid("dev"), qemu);
    host.assert_sound("dev");
}

#[test]
fn callers_that_wait_for_a_frozen_libvirtd_leave_no_thread_or_connection_each() {
    const CALLERS: usize = 40;
    let host = Host::session();
    host.create_stopped("dev", "");
    let files_before = count_of_agents(&host, "fd");
    let threads_before = count_of_agents(&host, "task");

    signal_libvirtd(&host, "STOP");
    let callers: Vec<_> = (0..CALLERS).map(|_| host.agent.spawn(&["get", "dev"])).collect();
    for caller in callers {
        caller.wait().exits(HOST_UNAVAILABLE).says("libvirtd did not answer");
    }
    let files = count_of_agents(&host, "fd");
    let threads = count_of_agents(&host, "task");
    assert!(
        files < files_before + CALLERS / 2,
        "{files_before} open files became {files}"
    );
    assert!(
        threads < threads_before + CALLERS / 2,
        "{threads_before} threads became {threads}"
    );

    signal_libvirtd(&host, "CONT");
    host.run("start dev").ok();
}
