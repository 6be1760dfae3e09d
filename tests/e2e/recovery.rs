//! The host lets the agent down: libvirtd goes away, QEMU freezes, a tool hangs, the disk fills.

use std::os::unix::fs::PermissionsExt;

use hostler_tests::{Agent, CLEAN_SHUTDOWN, Guest, Lab, MIB, POWER_BUTTON, wait_until};
use serde_json::Value;

use crate::rig::state;
use crate::support::{Host, assert_has, column, word};

#[test]
fn a_second_agent_and_an_older_one_refuse_to_start() {
    let mut host = Host::session();
    let same_folder = format!("state_dir = '{}'", word(host.agent.state_dir()));
    Agent::try_start(&host, &same_folder)
        .unwrap_err()
        .exits(1)
        .says("another hostlerd is using");
    host.run("list").ok();

    host.agent.terminate().ok();
    let path = host.agent.state_dir().join("hostler.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .pragma_update(None, "user_version", 1000)
        .unwrap();
    let before = host.sha256(&path);
    host.agent
        .try_launch()
        .unwrap_err()
        .exits(1)
        .says("format 1000")
        .says("run a newer hostlerd");
    assert_eq!(host.sha256(&path), before);
}

#[test]
fn libvirtd_may_restart_while_idle_or_during_a_stop_and_be_absent_at_start() {
    let mut host = Host::session();
    host.create("dev", Guest::boot_sector("one").stops_after(3), "");
    let qemu = host.qemu_pid("dev");
    host.restart_libvirtd();
    host.changes_nothing("start dev", 0);

    host.stop_libvirtd();
    host.agent.restart();
    host.run("stop dev").exits(4).says("libvirt");
    host.start_libvirtd();
    assert_eq!(host.get("dev")["state"], "WORKSPACE_STATE_RUNNING");
    assert_eq!(host.qemu_pid("dev"), qemu);

    let stop = host.agent.spawn(&["stop", "dev", "--never-force"]);
    host.wait_for_console("dev", POWER_BUTTON);
    host.kill_libvirtd();
    host.start_libvirtd();
    stop.wait().ok();
    assert_eq!(host.state("dev"), "shut off");
    assert_has(&host.console("dev"), CLEAN_SHUTDOWN);
}

#[test]
fn a_frozen_qemu_fails_its_own_operations_and_holds_up_nothing_else() {
    let host = Host::session();
    host.create("frozen", Guest::Deaf, "");
    host.create("other", Guest::Deaf, "");
    host.sh(&format!("kill -STOP {}", host.qemu_pid("frozen"))).ok();
    host.run("stop frozen --never-force --timeout 1s")
        .exits(1)
        .says("did not shut down");

    // The press of the button above still waits for QEMU inside libvirtd, and will until QEMU ends.
    host.run("stop frozen --never-force --timeout 1h --no-wait --request-id patient")
        .ok();
    host.wait_for_step("patient", "shut-down");
    host.run("list").ok().says("frozen");
    host.run("get frozen").ok();
    host.run("rebuild other --force").ok();
    assert_eq!(state(&host.recorded("patient")), "RUNNING");

    host.run("stop frozen --force").ok();
    assert_eq!(host.state("frozen"), "shut off");
    assert_eq!(state(&host.recorded("patient")), "CANCELLED");
}

#[test]
fn a_disk_is_not_sent_to_a_frozen_qemu_where_it_could_land_at_any_later_time() {
    let host = Host::new(Lab::session(), "adopt = ['frozen']");
    // It has no balloon, so libvirt answers most questions about it without asking QEMU.
    host.boot(host.domain("frozen", Guest::Deaf).pc());
    let qemu = host.qemu_pid("frozen");
    host.sh(&format!("kill -STOP {qemu}")).ok();
    host.run("attach-disk frozen --serial late --size 1MiB")
        .exits(1)
        .says("QEMU does not answer");
    host.sh(&format!("kill -CONT {qemu}")).ok();
    // This waits its turn behind whatever libvirt still has for QEMU.
    host.virsh(&["suspend", "frozen"]).ok();
    assert_eq!(host.has_disk("frozen", "late"), [false; 2]);
}

/// Puts a `tool` on the agent's PATH that hangs when its arguments mention `stuck`, and notes that it does.
fn hang(host: &Host, tool: &str) {
    let (real, note) = (
        host.sh(&format!("command -v {tool}")).ok().text(),
        word(host.files().join(tool)),
    );
    let script = format!("#!/bin/sh\ncase $* in *stuck*) : >{note}; exec /bin/sleep 600;; esac\nexec {real} \"$@\"\n");
    let path = host.write(host.dir().join("bin").join(tool), script);
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_hung_disk_or_tool_delays_no_other_workspace_and_no_forced_stop() {
    let host = Host::new(Lab::session(), "storage.probe_timeout = '1h'");
    for name in ["stuck", "prober", "other"] {
        host.create(name, Guest::Deaf, "");
    }
    hang(&host, "qemu-img");
    hang(&host, "blkid");
    let attach = |name, file| {
        format!(
            "attach-disk {name} --serial a --format raw --path {}",
            word(host.sparse_file(file, MIB))
        )
    };
    let probe = host
        .agent
        .spawn(&attach("prober", "stuck.raw").split(' ').collect::<Vec<_>>());
    host.run("rebuild stuck --force --no-wait --request-id clone").ok();
    wait_until("both tools hang", || {
        ["qemu-img", "blkid"]
            .iter()
            .all(|tool| host.files().join(tool).exists())
    });

    host.run(&attach("other", "sound.raw")).ok();
    host.run("rebuild other --force").ok();
    assert_eq!(state(&host.recorded("clone")), "RUNNING");

    for name in ["stuck", "prober"] {
        host.run(&format!("stop {name} --force")).ok();
        host.assert_sound(name);
    }
    probe.wait().exits(1).says("cancelled by a forced stop");
    host.run("wait clone").exits(1).says("cancelled by a forced stop");
}

#[test]
fn with_the_state_disk_full_stop_works_and_says_what_it_could_not_record() {
    let mut host = Host::system();
    host.mount_in_state("", "32m");
    let lab = Lab::clone(&host);
    let agent = &mut host.agent;
    let folder = word(agent.state_dir());
    for (name, guest) in [("polite", Guest::boot_sector("one").into()), ("deaf", Guest::Deaf)] {
        lab.spec("dev.toml", guest, "");
        agent.run(&format!("start {name} --spec dev.toml")).ok();
    }
    lab.sh(&format!("cat /dev/zero >{folder}/filler"))
        .exits(1)
        .says("No space left");

    agent.run("label deaf room=none").exits(1).says("cannot record");
    agent
        .run("stop polite --never-force")
        .ok()
        .says("could not be recorded");
    agent
        .run("stop deaf --force --request-id forced")
        .ok()
        .says("the verdict to cut the power");
    assert_eq!([lab.state("polite"), lab.state("deaf")], ["shut off"; 2]);
    assert_has(&agent.log(), "cutting the power");

    // What was owed is written once there is room, and so survives a crash.
    lab.sh(&format!("rm {folder}/filler")).ok();
    agent.run("label deaf room=again").ok();
    agent.kill();
    agent.launch();
    let forced: Value = agent.run("history --id forced --json").ok().json()["operation"].take();
    assert_eq!(
        (state(&forced), column(&forced["decisions"], "verdict")[0]),
        ("SUCCEEDED", "force")
    );
    assert_eq!(lab.state("deaf"), "shut off");
}
