//! CPU shares, limits and isolated NICs, and workspaces that are larger than their host.

use hostler_core::capabilities::{Capabilities, Component, Network, NetworkKind, Version};
use hostler_core::domain::{Definition, Edit, Part, Tunable, Tuning};
use hostler_core::operation::Status;
use hostler_core::request::Disruption;
use hostler_fake_host::{FakeFile, foreign_domain};
use serde_json::{Value, json};

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{HEALTHY, Rig, assert_ended, assert_shows, caller, effects};
use crate::view::assert_sound;

const DISK: &str = "total_bytes_sec=1048576 total_iops_sec=50";
const NIC: &str = "inbound.average=2048 outbound.average=512";

fn all_limits() -> Value {
    json!({
        "cpu_shares": 50,
        "disk_limits": { "bandwidth": "1MiB/s", "iops": 50 },
        "network_limits": { "inbound": "2MiB/s", "outbound": "512KiB/s" },
    })
}

fn on_network(isolated: Option<bool>) -> Value {
    let nic = json!({ "network": "default" });
    let nic = isolated.map_or(nic, |isolated| json!({ "network": "default", "isolated": isolated }));
    json!({ "networks": [nic] })
}

async fn rig_with_dev() -> Rig {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, on_network(None)).await;
    rig
}

/// The numbers of the CPU, and of each disk and NIC, in alphabetical order.
fn numbers(definition: &Definition) -> Vec<String> {
    let in_words = |tuning: Tuning| {
        let values = tuning.values.iter().map(|(name, value)| format!("{name}={value}"));
        values.collect::<Vec<_>>().join(" ")
    };
    let mut all: Vec<String> = definition.tunings().into_iter().map(in_words).collect();
    all.sort();
    all
}

#[track_caller]
fn assert_both_definitions_have(rig: &Rig, name: &str, expected: &[&str]) {
    let domain = rig.host.virsh().domain(name).unwrap();
    assert_eq!(numbers(&domain.live.unwrap()), expected);
    assert_eq!(numbers(&domain.persistent), expected);
}

/// Each as `key: remedy`.
async fn differences(rig: &Rig, name: &str) -> Vec<String> {
    let details = rig.agent().views().details(parsed(name), &caller()).await.unwrap();
    let differences = details.differences.iter();
    differences.map(|it| format!("{}: {}", it.key, it.remedy)).collect()
}

fn iops_of_root(iops: u64) -> Tuning {
    Tuning {
        subject: Tunable::Disk("vda".to_owned()),
        values: [("total_iops_sec".to_owned(), iops)].into(),
    }
}

#[tokio::test(start_paused = true)]
async fn limits_reach_a_running_guest_and_its_later_disks_and_are_unset_without_a_restart() {
    let rig = rig_with_dev().await;
    let limited = rig.must(up_to(Disruption::Shutdown, update("dev", all_limits()))).await;
    assert_shows(&limited, "now set cpu_shares: none -> 50");
    assert_shows(&limited, "now set disk_limits: none -> bandwidth 1MiB/s, iops 50");
    assert_shows(
        &limited,
        "undo set network_limits: inbound 2MiB/s, outbound 512KiB/s -> none",
    );
    assert_eq!(limited.disruption, Some(Disruption::Live));
    assert_both_definitions_have(&rig, "dev", &["cpu_shares=50", NIC, DISK]);
    assert_eq!(rig.dry_run(update("dev", all_limits())).await.steps, []);

    rig.must(attach("dev", json!({ "serial": "one", "size": "1MiB" })))
        .await;
    let both = json!({ "disks": [{ "serial": "two", "size": "1MiB" }], "disk_limits": { "iops": 9 } });
    assert_both_definitions_have(&rig, "dev", &["cpu_shares=50", NIC, DISK, DISK]);
    rig.must(update("dev", both)).await;
    let slow = "total_iops_sec=9";
    assert_both_definitions_have(&rig, "dev", &["cpu_shares=50", NIC, slow, slow, slow]);

    for key in ["cpu_shares", "disk_limits", "network_limits"] {
        rig.must(unset("dev", key)).await;
    }
    assert_both_definitions_have(&rig, "dev", &["", "", "", "", "cpu_shares=100"]);
    assert_eq!(differences(&rig, "dev").await, [""; 0]);
    assert_eq!(rig.host.guest("dev").counts().boots, 1);
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn limits_outlast_a_rebuild_a_restore_and_a_clone_and_reach_a_hibernated_guest_as_it_wakes() {
    let rig = rig_with_dev().await;
    rig.must(snapshot("dev", "before")).await;
    rig.must(hibernate("dev")).await;
    let saved = rig.must(update("dev", all_limits())).await;
    assert_eq!(saved.targets[0].pending.len(), 3);
    for request in [start("dev"), rebuild("dev"), restore("dev", "before")] {
        assert_eq!(rig.must(request).await.targets[0].pending, []);
        assert_both_definitions_have(&rig, "dev", &["cpu_shares=50", NIC, DISK]);
    }
    rig.must(clone("dev", "copy", None)).await;
    rig.must(start("copy")).await;
    assert_both_definitions_have(&rig, "copy", &["cpu_shares=50", NIC, DISK]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_takes_the_limits_back_from_the_guest_and_from_its_definition() {
    let rig = rig_with_dev().await;
    rig.must(update("dev", json!({ "disk_limits": { "iops": 9 } }))).await;
    rig.faults.set([(At::Kind("record"), Fault::FailBefore)]);
    let failed = rig.run(update("dev", all_limits())).await;
    assert!(failed.summary().contains("an injected fault"), "{failed:#?}");
    let domain = rig.host.virsh().domain("dev").unwrap();
    assert_eq!(
        numbers(&domain.live.unwrap()),
        ["", "cpu_shares=100", "total_iops_sec=9"]
    );
    assert_eq!(numbers(&domain.persistent), ["", "", "total_iops_sec=9"]);
    assert_eq!(differences(&rig, "dev").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_changed_by_hand_is_drift_and_its_remedy_works() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "disk_limits": { "iops": 50 } }))
        .await;
    rig.host.virsh().tune("dev", &iops_of_root(7));
    let remedy = "disk_limits: `hostler start dev` applies it";
    assert_eq!(differences(&rig, "dev").await, [remedy]);
    assert_shows(&rig.must(start("dev")).await, "now set disk_limits: iops 7 -> iops 50");

    let persistent = rig.host.virsh().domain("dev").unwrap().persistent;
    let edit = persistent.edit_for(&iops_of_root(7)).unwrap();
    rig.host.virsh().edit("dev", &[edit]);
    let remedy = "disk_limits: `hostler update dev` applies it";
    assert_eq!(differences(&rig, "dev").await, [remedy]);
    rig.must(update("dev", json!({}))).await;
    assert_eq!(differences(&rig, "dev").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_adopted_domain_keeps_each_limit_that_its_spec_does_not_give() {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
    rig.host.virsh().define(&foreign_domain("theirs", "/srv/theirs.qcow2"));
    let shares = Edit::new(Part::all("cputune/shares"), ["<shares>7</shares>"]);
    rig.host.virsh().edit("theirs", &[shares]);
    rig.host.virsh().start("theirs");
    rig.host.virsh().tune("theirs", &iops_of_root(7));
    rig.must(adopt("theirs")).await;
    let idle = rig
        .dry_run(up_to(Disruption::Shutdown, update("theirs", json!({}))))
        .await;
    assert_eq!(idle.steps, []);
    let attached = rig
        .must(attach("theirs", json!({ "serial": "one", "size": "1MiB" })))
        .await;
    assert!(!effects(&attached).concat().contains("limits"));

    rig.must(update("theirs", json!({ "disk_limits": { "bandwidth": "1KiB/s" } })))
        .await;
    rig.must(unset("theirs", "disk_limits")).await;
    let live = rig.host.virsh().domain("theirs").unwrap().live.unwrap();
    let expected = [
        "cpu_shares=7",
        "total_bytes_sec=1024",
        "total_bytes_sec=1024 total_iops_sec=7",
    ];
    assert_eq!(numbers(&live), expected);
    assert_eq!(differences(&rig, "theirs").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn isolation_waits_for_a_cold_boot_and_ends_only_when_a_spec_that_gave_it_leaves_it_out() {
    let rig = rig_with_dev().await;
    let is_isolated = || {
        let live = rig.host.virsh().domain("dev").unwrap().live.unwrap();
        live.xml().contains("isolated='yes'")
    };
    let said_plainly = rig.must(update("dev", on_network(Some(false)))).await;
    assert_eq!(said_plainly.targets[0].pending, []);
    for (isolated, expected) in [(Some(true), true), (None, false)] {
        let waiting = rig.must(update("dev", on_network(isolated))).await;
        assert_eq!(waiting.targets[0].pending[0].key, "networks");
        assert_eq!(is_isolated(), !expected);
        rig.must(up_to(Disruption::Shutdown, update("dev", json!({})))).await;
        assert_eq!(is_isolated(), expected);
        assert_eq!(rig.dry_run(update("dev", on_network(isolated))).await.steps, []);
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_host_cannot_hold_a_guest_to_is_refused_before_the_first_change() {
    type Lack = fn(&mut Capabilities);
    let shares = json!({ "cpu_shares": 50 });
    let rate = json!({ "network_limits": { "outbound": "1MiB/s" } });
    let rate_on_user_nic = json!({ "network_limits": { "inbound": "1MiB/s" }, "networks": [{ "user": true }] });
    let on_macvtap = json!({ "networks": [{ "network": "direct", "isolated": true }] });
    let isolated = on_network(Some(true));
    let cases: [(Lack, &Value, &str); 9] = [
        (|host| host.default_cpu_shares = None, &shares, "controller `cpu`"),
        (|host| host.system = None, &shares, "session"),
        (|host| host.system = None, &rate, "session"),
        (|host| host.system = None, &isolated, "session"),
        (|host| host.missing = [Component::Tc].into(), &rate, "`tc`"),
        (
            |host| host.missing = [Component::TrafficControl].into(),
            &rate,
            "kernel",
        ),
        (|host| host.libvirt = Version::new(6, 0), &isolated, "libvirt 6.1"),
        (|_| (), &rate_on_user_nic, "a `user` NIC"),
        (|_| (), &on_macvtap, "no Linux bridge"),
    ];
    for (lack, spec, cause) in cases {
        let rig = Rig::new().await;
        rig.host.change_capabilities(lack);
        rig.create("dev", HEALTHY, on_network(None)).await;
        let macvtap = Network {
            kind: NetworkKind::Macvtap,
            own_tags: [].into(),
        };
        rig.host.virsh().net_create("direct", macvtap);
        let refused = rig.run(update("dev", spec.clone())).await;
        assert_ended(&refused, Status::Refused, cause);
        assert_both_definitions_have(&rig, "dev", &["", "", ""]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_new_guest_on_a_host_that_can_do_it_reports_its_free_pages() {
    let rig = Rig::new().await;
    let reports = |name| {
        let domain = rig.host.virsh().domain(name).unwrap();
        domain.persistent.xml().contains("freePageReporting='on'")
    };
    rig.host.change_capabilities(|host| host.libvirt = Version::new(6, 8));
    rig.create("old", HEALTHY, json!({})).await;
    rig.host.change_capabilities(|host| host.libvirt = Version::new(6, 9));
    rig.create("new", HEALTHY, json!({})).await;
    assert_eq!([reports("old"), reports("new")], [false, true]);
    assert_eq!(rig.dry_run(update("old", json!({}))).await.steps, []);
    assert_eq!(differences(&rig, "old").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_asks_for_more_than_the_host_has_warns_and_later_ones_do_not() {
    let rig = Rig::new().await;
    let all_of_it = json!({ "image": HEALTHY, "cpus": 16, "memory": "64GiB" });
    assert_eq!(rig.must(update("dev", all_of_it)).await.warnings, [""; 0]);
    let more = json!({ "cpus": 17, "memory": "65GiB" });
    let warnings = rig.dry_run(update("dev", more.clone())).await.warnings;
    assert!(warnings[0].contains("17 CPUs, and the host has 16"), "{warnings:?}");
    assert!(
        warnings[1].contains("65GiB of memory, and the host has 64GiB"),
        "{warnings:?}"
    );
    assert_eq!(rig.must(update("dev", more)).await.warnings, warnings);
    assert_eq!(rig.must(start("dev")).await.warnings, [""; 0]);
}
