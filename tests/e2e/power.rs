//! Start and Stop from every state that libvirt has, against guests that are slow, deaf or broken.

use hostler_tests::{CLEAN_SHUTDOWN, Guest, Lab, POWER_BUTTON, wait_until};
use serde_json::Value;

use crate::support::{Host, assert_has, column, item, target};

const DATA_DISK: &str = "disks = [{ serial = 'home', size = '8MiB' }]";

#[track_caller]
fn assert_stops_cleanly(host: &Host, line: &str) -> Value {
    let stopped = host.change(line);
    let name = target(&stopped)["name"].as_str().unwrap();
    assert_eq!(host.state(name), "shut off");
    assert_has(&host.console(name), CLEAN_SHUTDOWN);
    assert_ne!(target(&stopped)["shutdownMethod"], "force");
    stopped
}

#[test]
fn a_stop_sent_during_boot_ends_in_a_clean_shutdown() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one").listens_after(4), "ready = {}");
    let stopped = assert_stops_cleanly(&host, "stop dev --timeout 60s");
    assert_eq!(target(&stopped)["shutdownMethod"], "acpi");
}

#[test]
fn the_button_is_pressed_again_unless_policy_says_once() {
    let mut host = Host::new(Lab::session(), "bundled.shutdown = { resend = '500ms' }");
    let presses = |host: &Host| host.console("dev").matches(POWER_BUTTON).count();
    host.create("dev", Guest::boot_sector("one").stops_after(3), "");
    assert_stops_cleanly(&host, "stop dev");
    assert!(presses(&host) > 1);

    host.agent
        .configure("bundled.shutdown = { resend = '500ms', press_once = true }");
    host.agent.restart();
    host.run("start dev").ok();
    assert_stops_cleanly(&host, "stop dev");
    assert_eq!(presses(&host), 1);
}

#[test]
fn a_deaf_guest_is_forced_only_where_policy_allows_it() {
    let host = Host::session();
    let assert_forced = |line: &str| {
        let stopped = host.change(line);
        assert_eq!(target(&stopped)["shutdownMethod"], "force");
        assert_eq!(item(&stopped["decisions"], "hook", "escalate")["verdict"], "force");
        assert_eq!(host.state("dev"), "shut off");
    };
    host.create("dev", Guest::Deaf, "stop = { timeout = '1s' }");
    host.changes_nothing("stop dev --never-force", 1).says("is running");
    host.run("label dev protected=true").ok();
    host.changes_nothing("stop dev", 1).says("protected");
    host.refuses("stop dev --force").says("protected");
    host.run("label dev protected-").ok();
    assert_forced("stop dev");

    host.amend("dev", DATA_DISK, "");
    host.changes_nothing("stop dev", 1).says("home");
    host.changes_nothing("rebuild dev", 1).says("home");
    host.amend("dev", "stop = { force = 'after-timeout' }", "");
    assert_forced("stop dev --timeout 1s");

    host.create("patient", Guest::Deaf, "stop = { timeout = '1s', force = 'never' }");
    host.changes_nothing("stop patient", 1).says("stop.force");
}

#[test]
fn a_guest_agent_that_never_answers_does_not_use_up_the_grace_period() {
    let host = Host::session();
    host.create("dev", Guest::linux("one").mute_agent(), "");
    wait_until("the agent's port is open", || {
        host.xml("dev").contains("state='connected'")
    });
    let stopped = assert_stops_cleanly(&host, "stop dev --timeout 15s --never-force");
    assert_eq!(target(&stopped)["shutdownMethod"], "acpi");
}

#[test]
fn a_forced_stop_does_not_ask_the_guest_with_or_without_acpi() {
    let host = Host::session();
    host.create("modern", Guest::boot_sector("one"), "");
    host.boot(host.domain("ancient", Guest::Deaf).pc().without_acpi());
    host.run("adopt ancient").ok();
    for name in ["modern", "ancient"] {
        let preview = host.change(&format!("stop {name} --dry-run"));
        let asks = item(&preview["steps"], "kind", "shut-down")["summary"]
            .as_str()
            .unwrap();
        assert_eq!(asks.contains("acpi"), name == "modern", "{asks}");

        let stopped = host.change(&format!("stop {name} --force"));
        assert_eq!(target(&stopped)["shutdownMethod"], "force");
        assert!(!column(&stopped["steps"], "kind").contains(&"shut-down"));
        assert_eq!(host.state(name), "shut off");
    }
    assert!(!host.console("modern").contains(POWER_BUTTON));
}

#[test]
fn a_paused_guest_is_resumed_by_start_and_by_stop() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    let qemu = host.qemu_pid("dev");
    host.virsh(&["suspend", "dev"]).ok();
    assert_eq!(host.get("dev")["state"], "WORKSPACE_STATE_PAUSED");
    host.run("start dev").ok();
    assert_eq!((host.state("dev").as_str(), host.qemu_pid("dev")), ("running", qemu));

    host.virsh(&["suspend", "dev"]).ok();
    assert_stops_cleanly(&host, "stop dev");
}

#[test]
fn a_guest_that_suspended_itself_is_woken_by_start_and_by_stop() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), "machine = 'pc'");
    let qemu = host.qemu_pid("dev");
    let suspend = || {
        host.guest_spawn("dev", "echo mem >/sys/power/state; echo awake >/dev/console");
        host.wait_for_state("dev", "pmsuspended");
    };
    suspend();
    assert_eq!(host.get("dev")["state"], "WORKSPACE_STATE_SUSPENDED");
    host.run("start dev").ok();
    assert_eq!((host.state("dev").as_str(), host.qemu_pid("dev")), ("running", qemu));
    host.wait_for_console("dev", "awake");

    suspend();
    assert_stops_cleanly(&host, "stop dev --never-force");
}

#[test]
fn a_crashed_guest_is_booted_afresh_by_start_and_powered_off_by_stop() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), "");
    let crash = || {
        host.guest_spawn("dev", "echo c >/proc/sysrq-trigger");
        host.wait_for_state("dev", "crashed");
    };
    crash();
    assert_eq!(host.get("dev")["state"], "WORKSPACE_STATE_CRASHED");
    host.refuses("start dev --never-force").says("crashed");
    host.run("start dev").ok();
    assert_eq!(host.guest_sh("dev", "cat /persist/boots"), "2");

    crash();
    let stopped = host.change("stop dev");
    assert_eq!(target(&stopped)["shutdownMethod"], "force");
    assert!(!column(&stopped["steps"], "kind").contains(&"shut-down"));
    assert_eq!(host.state("dev"), "shut off");
}

#[test]
fn a_hibernated_guest_keeps_its_memory_until_a_forced_stop() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), "");
    host.guest_sh("dev", "echo remembered >/run/note");
    assert_eq!(
        target(&host.change("stop dev --hibernate"))["shutdownMethod"],
        "hibernate"
    );
    assert!(host.is_hibernated("dev"));
    assert_eq!(host.get("dev")["state"], "WORKSPACE_STATE_SAVED");

    host.changes_nothing("stop dev", 0);
    host.refuses("attach-disk dev --serial home --size 8MiB")
        .says("--next-boot");
    host.run("label dev team=data").ok();
    host.run("start dev").ok();
    assert_eq!(host.guest_sh("dev", "cat /run/note /persist/boots"), "remembered\n1");

    host.run("stop dev --hibernate").ok();
    let discarded = host.change("stop dev --force");
    assert_eq!(item(&discarded["decisions"], "hook", "shutdown")["verdict"], "force");
    assert!(!host.is_hibernated("dev"));
}

#[test]
fn saved_memory_never_meets_a_new_root() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    let assert_boots_afresh = |marker: &str| {
        assert!(!host.is_hibernated("dev"));
        host.run("start dev").ok();
        assert_has(&host.console("dev"), &format!("marker: {marker}"));
    };
    host.virsh(&["managedsave", "dev"]).ok();
    let rebuilt = host.change(&format!(
        "rebuild dev --image {}",
        host.image_of(Guest::boot_sector("two"))
    ));
    assert_eq!(item(&rebuilt["decisions"], "hook", "shutdown")["verdict"], "force");
    assert_boots_afresh("two");

    // Discarding the memory would be a power cut for this disk, so the guest is restored and asked.
    host.amend("dev", DATA_DISK, "");
    host.virsh(&["managedsave", "dev"]).ok();
    let rebuilt = host.change(&format!(
        "rebuild dev --image {}",
        host.image_of(Guest::boot_sector("three"))
    ));
    assert_eq!(target(&rebuilt)["shutdownMethod"], "acpi");
    assert_has(&host.console("dev"), CLEAN_SHUTDOWN);
    assert_boots_afresh("three");

    host.run("stop dev --hibernate").ok();
    host.run("delete dev --delete-disks").ok();
    assert!(host.domains().is_empty());
}
