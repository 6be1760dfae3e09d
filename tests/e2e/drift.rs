//! A spec that changed, and a domain that somebody changed: what Start applies, and what `get` reports.

use hostler_tests::{Guest, MIB};
use serde_json::Value;

use crate::support::{Host, assert_has, column, drives, item, target};

fn pending(operation: &Value) -> Vec<&str> {
    column(&target(operation)["pending"], "key")
}

#[test]
fn new_cpus_and_memory_wait_for_a_cold_boot_unless_the_ceiling_allows_a_restart() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    let qemu = host.qemu_pid("dev");
    let memory = |mib: u64| format!("<memory unit='KiB'>{}</memory>", mib * 1024);

    assert_eq!(
        pending(&host.amend("dev", "cpus = 2\nmemory = '96MiB'", "")),
        ["cpus", "memory"]
    );
    assert_eq!(host.qemu_pid("dev"), qemu);
    assert_has(&host.xml("dev"), &memory(64));
    let workspace = host.get("dev");
    let cpus = item(&workspace["differences"], "key", "cpus");
    assert_eq!([&cpus["declared"], &cpus["saved"], &cpus["live"]], ["2", "2", "1"]);

    host.run("stop dev").ok();
    assert!(pending(&host.change("start dev")).is_empty());
    assert_has(&host.xml("dev"), &memory(96));
    assert_has(&host.xml("dev"), ">2</vcpu>");

    let restarted = host.amend("dev", "memory = '128MiB'", "--max-disruption shutdown");
    assert_eq!(target(&restarted)["shutdownMethod"], "acpi");
    assert_has(&host.xml("dev"), &memory(128));
}

#[test]
fn a_new_image_waits_for_a_rebuild_unless_the_ceiling_allows_one() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    let spec = format!("image = '{}'", host.image_of(Guest::boot_sector("two")));
    assert_eq!(pending(&host.amend("dev", &spec, "")), ["image"]);
    host.run("stop dev").ok();
    assert_eq!(pending(&host.amend("dev", &spec, "")), ["image"]);
    assert_has(&host.console("dev"), "marker: one");

    assert!(pending(&host.amend("dev", &spec, "--max-disruption reimage")).is_empty());
    assert_has(&host.console("dev"), "marker: two");
    host.changes_nothing("start dev --spec amendment.toml --max-disruption reimage", 0);
}

#[test]
fn a_changed_spec_adds_and_grows_disks_live_and_never_shrinks_or_drops_one() {
    let host = Host::session();
    host.create(
        "dev",
        Guest::Deaf,
        "root_size = '5MiB'\ndisks = [{ serial = 'home', size = '16MiB' }]",
    );
    let qemu = host.qemu_pid("dev");
    let size = |serial| {
        host.image_info(&host.disk_file("dev", serial))["virtual-size"]
            .as_u64()
            .unwrap()
            / MIB
    };

    assert_eq!(
        pending(&host.amend("dev", "root_size = '20MiB'", "--max-disruption none")),
        ["root_size"]
    );
    assert_eq!(
        (column(&host.get("dev")["differences"], "key"), size("root")),
        (vec!["root_size"], 5)
    );

    assert!(pending(&host.amend("dev", "disks = [{ serial = 'more', size = '8MiB' }]", "")).is_empty());
    assert_eq!(["root", "home", "more"].map(size), [20, 16, 8]);

    let unfit = host.amend(
        "dev",
        "machine = 'pc'\ndisks = [{ serial = 'home', size = '8MiB' }]",
        "",
    );
    assert_eq!(pending(&unfit), ["machine", "disks.home.size"]);
    assert_eq!((size("home"), host.qemu_pid("dev")), (16, qemu));
}

#[test]
fn a_disk_removed_by_hand_is_reported_and_put_back_once() {
    let host = Host::session();
    // SCSI, because a deaf guest lets go of no other kind.
    host.create(
        "dev",
        Guest::Deaf,
        "disks = [{ serial = 'home', size = '8MiB', bus = 'scsi', target = 'sdb' }]",
    );
    let counts = || [host.xml("dev"), host.saved_xml("dev")].map(|xml| drives(&xml).len());
    let before = counts();
    for (from, side, repair) in [
        ("--config", "saved", "start dev"),
        ("--live", "live", "start dev"),
        ("--config", "saved", "attach-disk dev --serial home --size 8MiB"),
        ("--live", "live", "attach-disk dev --serial home --size 8MiB"),
    ] {
        host.virsh(&["detach-disk", "dev", "sdb", from]).ok();
        assert_eq!(item(&host.get("dev")["differences"], "key", "disks.home")[side], "none");
        host.run(repair).ok();
        assert_eq!(
            (host.has_disk("dev", "home"), counts()),
            ([true; 2], before),
            "{repair} after {from}"
        );
        assert!(column(&host.get("dev")["differences"], "key").is_empty());
    }
}

#[test]
fn a_setting_changed_by_hand_stays_until_a_spec_is_given_and_a_lost_domain_is_defined_again() {
    let host = Host::session();
    host.create_stopped("dev", "");
    let (uuid, root) = (host.uuid("dev"), host.disk_file("dev", "root"));
    let with_three_cpus = host.saved_xml("dev").replace(">1</vcpu>", ">3</vcpu>");
    host.define(with_three_cpus.replace("cores='1'", "cores='3'"));
    host.run("start dev").ok();
    assert_has(&host.xml("dev"), ">3</vcpu>");
    assert_eq!(item(&host.get("dev")["differences"], "key", "cpus")["declared"], "1");
    host.run("start dev --spec dev.toml").ok();
    assert_has(&host.saved_xml("dev"), ">1</vcpu>");

    host.run("stop dev --force").ok();
    host.virsh(&["undefine", "dev"]).ok();
    assert_eq!(host.get("dev")["state"], "WORKSPACE_STATE_ABSENT");
    host.run("start dev").ok();
    assert_eq!((host.uuid("dev"), host.disk_file("dev", "root")), (uuid, root));
}
