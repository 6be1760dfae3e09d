//! Replacing the root is a transaction: prepared first, proved afterwards, and taken back if it fails.

use std::path::Path;

use hostler_tests::{CLEAN_SHUTDOWN, Guest, Lab, MIB, READY};

use crate::support::{Host, assert_has, column, target, word};

#[track_caller]
fn assert_runs(host: &Host, marker: &str) {
    assert_eq!(host.state("dev"), "running");
    host.wait_for_console("dev", &format!("marker: {marker}\n{READY}"));
}

fn roots(host: &Host) -> usize {
    host.state_files("workspaces/dev", "root-").len()
}

fn rebuild_onto(host: &Host, guest: impl Into<Guest>) -> String {
    format!("rebuild dev --image {}", host.image_of(guest))
}

#[test]
fn a_rebuild_boots_the_new_image_and_rollback_returns_to_the_kept_root() {
    let mut host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    let first = host.disk_file("dev", "root");
    let rebuilt = host.change(&rebuild_onto(&host, Guest::boot_sector("two")));
    assert_runs(&host, "two");
    let mut order = column(&rebuilt["steps"], "kind");
    order.retain(|kind| ["create-root", "shut-down", "redefine", "boot", "await-ready"].contains(kind));
    assert_eq!(order, ["create-root", "shut-down", "redefine", "boot", "await-ready"]);
    host.run("logs dev --previous").ok().says(CLEAN_SHUTDOWN);

    host.run("rollback dev").ok();
    assert_runs(&host, "one");
    assert_eq!(host.disk_file("dev", "root"), first);

    host.run(&rebuild_onto(&host, Guest::boot_sector("three"))).ok();
    host.run("rebuild dev").ok();
    assert_runs(&host, "three");
    assert_eq!(roots(&host), 2);
    assert!(!Path::new(&first).exists());

    host.agent.configure("storage.kept_roots = 0");
    host.agent.restart();
    host.run("rebuild dev").ok();
    assert_eq!(roots(&host), 1);
    host.refuses("rollback dev").says("no earlier root");
}

#[test]
fn a_stopped_workspace_stays_stopped_and_its_new_root_is_called_unverified() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    host.run("stop dev").ok();
    let rebuilt = host.change(&rebuild_onto(&host, Guest::boot_sector("two")));
    assert_eq!(target(&rebuilt)["unverified"], true);
    assert_eq!(host.state("dev"), "shut off");
    host.run("start dev").ok();
    assert_runs(&host, "two");
}

/// A running workspace with a data disk, and the command that rebuilds it onto an image that hangs.
fn doomed(extra: &str) -> (Host, String) {
    let host = Host::new(Lab::session(), "bundled.shutdown = { undo_timeout = '1s' }");
    host.create(
        "dev",
        Guest::boot_sector("one"),
        &format!("{extra}\ndisks = [{{ serial = 'home', size = '8MiB' }}]"),
    );
    let image = host.image_of(Guest::Deaf);
    host.write(
        "hangs.toml",
        format!("image = '{image}'\nready = {{ console = '{READY}', timeout = '2s' }}"),
    );
    (host, "rebuild dev --spec hangs.toml".into())
}

#[test]
fn a_rebuild_onto_an_image_that_hangs_puts_the_old_root_and_power_state_back() {
    let (host, rebuild) = doomed("");
    let (definition, home) = (host.saved_xml("dev"), host.disk_file("dev", "home"));
    host.run("stop dev").ok();
    host.sh(&format!("qemu-io -c 'write -P 90 0 4k' {home}")).ok();

    host.run("start dev --spec hangs.toml --rebuild-key new").exits(1);
    assert_eq!(
        (host.state("dev").as_str(), host.saved_xml("dev")),
        ("shut off", definition.clone())
    );

    host.run("start dev").ok();
    assert_eq!(host.operation(&rebuild, 1)["state"], "OPERATION_STATE_UNDONE");
    assert_runs(&host, "one");
    assert_eq!((host.saved_xml("dev"), roots(&host)), (definition, 1));
    assert_eq!(host.disk_file("dev", "home"), home);
    host.sh(&format!("qemu-io -r -U -c 'read -P 90 0 4k' {home}")).ok();
    assert_eq!(host.get("dev")["differences"], serde_json::json!([]));
}

#[test]
fn an_undo_that_may_not_force_keeps_both_roots_and_says_what_to_run() {
    let (host, rebuild) = doomed("labels = { protected = 'true' }");
    // A guest that may not be forced is given the caller's whole timeout, in an undo too.
    host.run(&format!("{rebuild} --timeout 5s"))
        .exits(1)
        .says("hostler rollback dev --force");
    assert_eq!((host.state("dev").as_str(), roots(&host)), ("running", 2));
    assert_has(host.get("dev")["needsRepair"].as_str().unwrap(), "rollback");

    // The failed spec's short timeout is recorded now, and a busy machine needs longer.
    host.run("label dev protected-").ok();
    host.run("stop dev --force").ok();
    host.run("rollback dev --force").ok();
    host.amend("dev", &format!("ready = {{ console = '{READY}', timeout = '2m' }}"), "");
    assert_runs(&host, "one");
    assert_eq!(host.get("dev")["needsRepair"], "");
}

#[test]
fn a_new_rebuild_key_resets_the_root_once() {
    let host = Host::session();
    host.declare("dev", Guest::boot_sector("one"), "");
    host.run("start dev --spec dev.toml --rebuild-key first").ok();
    let first = host.disk_file("dev", "root");
    assert_eq!(roots(&host), 1);
    host.changes_nothing("start dev --rebuild-key first", 0);
    host.refuses("start dev --rebuild-key second --max-disruption live")
        .says("ceiling");

    host.run("start dev --rebuild-key second").ok();
    assert_runs(&host, "one");
    assert_ne!(host.disk_file("dev", "root"), first);
    host.changes_nothing("start dev", 0);
    host.changes_nothing("start dev --rebuild-key second", 0);
}

#[test]
fn a_root_smaller_than_its_image_is_refused_before_anything_stops() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "root_size = '16MiB'");
    assert_eq!(
        host.image_info(&host.disk_file("dev", "root"))["virtual-size"],
        16 * MIB
    );
    // The file is far smaller than 16 MiB; the disk in it is not.
    host.sh("qemu-img create -f qcow2 large.qcow2 64M").ok();
    host.refuses(&format!(
        "rebuild dev --image {}",
        word(host.files().join("large.qcow2"))
    ))
    .says("root_size");
    host.changes_nothing(
        &format!("rebuild dev --image {}", word(host.files().join("absent.qcow2"))),
        2,
    );
}

#[test]
fn libvirts_snapshots_refuse_a_rebuild_until_libvirt_has_forgotten_them() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    host.virsh(&["snapshot-create-as", "dev", "internal"]).ok();
    host.refuses("rebuild dev").says("snapshot");
    host.refuses("delete dev").says("snapshot");
    host.virsh(&["snapshot-delete", "dev", "internal"]).ok();

    host.virsh(&["snapshot-create-as", "dev", "external", "--disk-only"])
        .ok();
    host.refuses("rebuild dev").says("snapshot");
    // libvirt forgets the snapshot, and the guest goes on writing to its file.
    host.virsh(&["snapshot-delete", "dev", "external", "--metadata"]).ok();
    let overlay = host.disk_file("dev", "root");
    host.run("rebuild dev").ok();
    host.run("rollback dev").ok();
    assert_eq!(host.disk_file("dev", "root"), overlay);
}
