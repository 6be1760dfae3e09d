//! A workspace from creation to deletion, and what all commands share: dry runs, ceilings, request ids and exit codes.

use std::path::Path;

use hostler_tests::{CLEAN_SHUTDOWN, Guest, POWER_BUTTON, READY, run, wait_until};
use serde_json::json;

use crate::support::{Host, OTHER_UUID, UUID, assert_has, column, item, macs, outline, target};

#[test]
fn a_linux_guest_takes_disks_live_and_keeps_its_data_and_identity_across_a_rebuild() {
    let host = Host::system();
    let guest = Guest::linux("one").on_shutdown("echo flushed >/mnt/last-words");
    host.create(
        "dev",
        guest,
        "ready = { agent = true }\nnetworks = [{ network = 'default' }]",
    );
    let (qemu, uuid, mac) = (host.qemu_pid("dev"), host.uuid("dev"), macs(&host.xml("dev")));
    assert_eq!(mac.len(), 1);

    let data = host.ext4("data.raw", UUID);
    let attached = host.change(&format!(
        "attach-disk dev --serial data --path {data} --format raw --target vdd"
    ));
    host.run("attach-disk dev --serial twenty-characters-xx --size 8MiB")
        .ok();
    assert_eq!(host.qemu_pid("dev"), qemu);
    // The guest names its disks in the order that they came, whatever the target says.
    assert_eq!(host.guest_sh("dev", "find-disk data"), "/dev/vdb");
    assert_eq!(host.guest_sh("dev", "find-disk twenty-characters-xx"), "/dev/vdc");
    let by_id = target(&attached)["devicePath"].as_str().unwrap();
    host.guest_sh(
        "dev",
        &format!("mount {by_id} /mnt; echo precious >/mnt/note; touch /persist/disposable"),
    );

    let rebuilt = host.change(&format!("rebuild dev --image {}", host.image_of(Guest::linux("two"))));
    assert_eq!(target(&rebuilt)["shutdownMethod"], "agent");
    assert_eq!(target(&rebuilt)["unverified"], false);
    let script = "mount $(find-disk data) /mnt; cat /etc/marker /mnt/note /mnt/last-words";
    assert_eq!(host.guest_sh("dev", script), "two\nprecious\nflushed");
    host.guest_sh("dev", "test ! -e /persist/disposable; find-disk twenty-characters-xx");
    assert_eq!(host.uuid("dev"), uuid);
    assert_eq!(host.guest_sh("dev", "cat /sys/class/net/eth0/address"), mac[0]);

    host.run("stop dev").ok().says("agent");
    assert_eq!(host.state("dev"), "shut off");
    assert_has(&host.console("dev"), CLEAN_SHUTDOWN);

    host.run("delete dev --delete-disks").ok();
    assert!(host.domains().is_empty() && host.state_files("workspaces", "").is_empty());
    assert!(Path::new(&data).exists());
}

#[test]
fn a_dry_run_changes_nothing_and_shows_the_steps_that_then_run() {
    let host = Host::session();
    host.declare("dev", Guest::boot_sector("one"), "");
    let rebuild = format!("rebuild dev --image {}", host.image_of(Guest::boot_sector("two")));
    for (line, class) in [
        ("start dev --spec dev.toml", "LIVE"),
        ("attach-disk dev --serial home --size 8MiB", "LIVE"),
        ("label dev team=data", "NONE"),
        (&rebuild, "REIMAGE"),
        ("rollback dev", "REIMAGE"),
        ("stop dev", "SHUTDOWN"),
        ("delete dev --delete-disks", "DESTROY"),
    ] {
        let preview = host.changes_nothing(&format!("{line} --dry-run --json"), 0).json()["operation"].take();
        assert_eq!(preview["disruption"], format!("DISRUPTION_{class}"), "{line}");
        if class == "SHUTDOWN" {
            let escalation = item(&preview["decisions"], "hook", "escalate");
            assert_eq!(
                (&escalation["preview"], &escalation["verdict"]),
                (&json!(true), &json!("give-up"))
            );
        }
        assert_eq!(outline(&preview), outline(&host.change(line)), "{line}");
    }
    assert!(host.domains().is_empty());
}

#[test]
fn a_plan_above_its_ceiling_is_refused_and_a_repeat_changes_nothing() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "");
    for line in [
        "attach-disk dev --serial home --size 8MiB --max-disruption none",
        "stop dev --force --max-disruption live",
        "rebuild dev --force --max-disruption shutdown",
        "delete dev --force --max-disruption reimage",
    ] {
        host.refuses(line).says("ceiling");
    }
    for line in [
        "start dev --spec dev.toml",
        "attach-disk dev --serial home --size 8MiB",
        "label dev team=data",
        "stop dev --force",
    ] {
        host.run(line).ok();
        let repeat = host.changes_nothing(&format!("{line} --json"), 0).json();
        assert_eq!(target(&repeat["operation"])["outcome"], "OUTCOME_UNCHANGED", "{line}");
    }
    host.refuses("start dev --max-disruption none").says("ceiling");
}

#[test]
fn a_request_id_makes_a_repeat_safe() {
    let mut host = Host::session();
    host.create("dev", Guest::Deaf, "");
    let first = host.change("rebuild dev --force --request-id build-1");
    host.agent.restart();
    let again = host
        .changes_nothing("rebuild dev --force --request-id build-1 --json", 0)
        .json();
    assert_eq!(again["operation"]["id"], first["id"]);
    host.changes_nothing("stop dev --force --request-id build-1", 2);

    host.run("label dev protected=true").ok();
    host.refuses("stop dev --force --request-id build-2");
    host.run("label dev protected-").ok();
    host.run("stop dev --force --request-id build-2").ok();
    assert_eq!(host.state("dev"), "shut off");
}

#[test]
fn an_operation_outlives_its_client_and_is_joined_by_its_request_id() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one").stops_after(4), "");
    let client = host.agent.spawn(&["stop", "dev", "--request-id", "once"]);
    host.wait_for_console("dev", POWER_BUTTON);
    client.kill();

    let joined = host.change("stop dev --request-id once");
    assert_eq!(target(&joined)["shutdownMethod"], "acpi");
    assert_eq!(host.state("dev"), "shut off");
    assert_eq!(
        column(&host.run("history dev --json").ok().json()["operations"], "verb"),
        ["stop", "start"]
    );
}

#[test]
fn each_kind_of_failure_has_its_exit_code() {
    let mut host = Host::session();
    host.declare(
        "late",
        Guest::Deaf,
        "ready = { console = 'never printed', timeout = '1s' }",
    );
    host.run("start late --spec late.toml").exits(1).says("is running");
    assert_eq!(host.state("late"), "running");

    host.write("typo.toml", "memroy = '1GiB'");
    host.changes_nothing("start late --spec typo.toml", 2).says("memory");
    host.write("imageless.toml", "cpus = 1");
    host.changes_nothing("start new --spec imageless.toml", 2).says("image");
    host.refuses("rollback late");
    for line in ["start lata", "stop lata", "rebuild lata", "get lata"] {
        host.changes_nothing(line, 5).says("lata");
    }
    host.changes_nothing("stop lata --if-exists", 0);
    host.changes_nothing("delete lata", 0);

    host.kill_libvirtd();
    host.run("stop late --force").exits(4);
    host.start_libvirtd();
    assert_eq!(host.state("late"), "running");

    host.create("slow", Guest::boot_sector("one").stops_after(600), "");
    let mut stop = host.agent.command(["stop", "slow", "--request-id", "lost-in-flight"]);
    stop.env("HOSTLER_RECONNECT", "1s");
    let outcome = std::thread::scope(|scope| {
        let client = scope.spawn(|| run(&mut stop));
        host.wait_for_console("slow", POWER_BUTTON);
        host.agent.kill();
        client.join().unwrap()
    });
    outcome.exits(6).says("lost-in-flight");
    host.run("list").exits(4);
}

#[test]
fn labels_history_and_logs_tell_what_happened() {
    let host = Host::session();
    host.create(
        "dev",
        Guest::boot_sector("one"),
        "labels = { team = 'data', tier = 'gold' }",
    );
    host.run("label dev owner=ann tier-").ok();
    host.run("logs dev").ok().says("marker: one").says(READY);

    host.run(&format!(
        "rebuild dev --image {}",
        host.image_of(Guest::boot_sector("two"))
    ))
    .ok();
    host.run("logs dev").ok().says("marker: two").never_says("marker: one");
    host.run("logs dev --previous")
        .ok()
        .says("marker: one")
        .says(CLEAN_SHUTDOWN);

    host.run("stop dev").ok();
    host.run("label dev team=web").ok();
    host.refuses("start dev --max-disruption none");
    let listed = host.run("list --json").ok().json();
    let dev = item(&listed["workspaces"], "name", "dev");
    assert_eq!(dev["labels"], json!({ "owner": "ann", "team": "web" }));
    assert_eq!(dev["state"], "WORKSPACE_STATE_OFF");
    assert_eq!(dev["uuid"], host.uuid("dev"));

    let history = host.run("history dev --json").ok().json()["operations"].take();
    assert_eq!(
        column(&history, "verb"),
        ["start", "label", "stop", "rebuild", "label", "start"]
    );
    assert_eq!(history[0]["error"]["reason"], "ABOVE_CEILING");
    let decision = item(&history[2]["decisions"], "hook", "shutdown");
    assert_eq!(
        (&decision["verdict"], &decision["plugin"]),
        (&json!("graceful"), &json!("shutdown"))
    );
}

#[test]
fn sigterm_ends_the_agent_and_leaves_guests_running() {
    let mut host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    let qemu = host.qemu_pid("dev");
    host.agent.terminate().ok();
    assert_eq!((host.state("dev").as_str(), host.qemu_pid("dev")), ("running", qemu));

    host.agent.launch();
    host.changes_nothing("start dev", 0);
    host.run("stop dev").ok();
    assert_has(&host.console("dev"), CLEAN_SHUTDOWN);
}

#[test]
fn the_agent_autostarts_once_per_host_boot_and_only_through_the_storage_checks() {
    let mut host = Host::session();
    let data = host.ext4("data.raw", UUID);
    let disk = format!("disks = [{{ serial = 'data', path = '{data}', format = 'raw' }}]");
    host.create_stopped("auto", "autostart = true");
    host.create_stopped("broken", &format!("autostart = true\n{disk}"));
    host.create_stopped("manual", "");
    assert_eq!(host.virsh(&["list", "--all", "--autostart", "--name"]).ok().text(), "");
    host.ext4("data.raw", OTHER_UUID);
    let history =
        |host: &Host, name: &str| host.run(&format!("history {name} --json")).ok().json()["operations"].take();

    // A start on a mere restart would be counted below.
    host.agent.restart();
    host.changes_nothing("stop auto", 0);
    host.agent.terminate().ok();
    std::fs::remove_file(host.agent.state_dir().join("boot-id")).unwrap();
    host.agent.launch();

    host.wait_for_state("auto", "running");
    wait_until("the swapped disk is refused", || {
        history(&host, "broken")[0]["state"] == "OPERATION_STATE_REFUSED"
    });
    assert_eq!([host.state("broken"), host.state("manual")], ["shut off"; 2]);
    host.run("start auto").ok();
    let starts = column(&history(&host, "auto"), "verb")
        .iter()
        .filter(|verb| **verb == "start")
        .count();
    assert_eq!(starts, 3, "creation, the host's boot, and the line above");
}
