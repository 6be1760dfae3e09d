//! What `list`, `get`, `top` and `disk ls` are told, and what a limited client is not.

use std::time::Duration;

use hostler_core::problem::Reason;
use hostler_core::request::{Disposal, Task};
use hostler_core::units::Size;
use hostler_fake_host::{Call, FakeFile, foreign_domain};
use hostlerd::access::Caller;
use hostlerd::host::counters::Traffic;
use hostlerd::operations::views::{DiskState, Load, ManagedDisk, WorkspaceStatus};
use serde_json::json;
use tokio::time::Instant;

use crate::requests::*;
use crate::rig::{ANOTHER, HEALTHY, Rig, caller, pass};

/// `red` may know of every workspace, and look only at its own.
const RULES: &str = "clients = [
    { name = 'red', verbs = ['list', 'top', 'disk-ls'], workspaces = ['red-*'] },
    { name = 'red', verbs = ['get'], workspaces = ['*'] },
]";

fn red(rig: &Rig) -> Caller {
    Caller::Remote {
        name: "red".to_owned(),
        rules: rig.agent().rules().clone(),
    }
}

/// In the order of the names.
async fn statuses(rig: &Rig) -> Vec<WorkspaceStatus> {
    let views = rig.agent().views();
    views.statuses(&views.list_for(&caller()).await.unwrap()).await
}

async fn disks(rig: &Rig, caller: &Caller) -> Vec<ManagedDisk> {
    rig.agent().views().disks(None, caller).await.unwrap()
}

fn outline(disks: &[ManagedDisk]) -> Vec<(&str, &str, DiskState)> {
    let parts = disks.iter().map(|disk| (&*disk.workspace, &*disk.serial, disk.state));
    parts.collect()
}

#[tokio::test(start_paused = true)]
async fn a_listing_has_the_addresses_and_the_pending_changes_that_get_has() {
    let rig = Rig::new().await;
    for name in ["a-settled", "b-grown", "c-saved", "d-off"] {
        rig.create(name, HEALTHY, json!({})).await;
    }
    rig.must(update("b-grown", json!({"memory": "3GiB"}))).await;
    rig.must(update("c-saved", json!({"cpus": 3}))).await;
    rig.must(hibernate("c-saved")).await;
    rig.must(stop("d-off")).await;
    rig.must(update("d-off", json!({"image": ANOTHER}))).await;

    let listed = statuses(&rig).await;
    let pending: Vec<_> = listed.iter().map(|status| status.pending.join(",")).collect();
    assert_eq!(pending, ["", "memory", "cpus", "image"]);
    let address_counts: Vec<_> = listed.iter().map(|status| status.addresses.len()).collect();
    assert_eq!(address_counts, [1, 1, 0, 0]);
    assert!(listed.iter().all(|status| !status.is_unanswered));
    let details = rig.agent().views().details(parsed("b-grown"), &caller()).await;
    assert_eq!(details.unwrap().addresses, listed[1].addresses);
}

#[tokio::test(start_paused = true)]
async fn a_mute_guest_agent_is_asked_once_and_holds_up_no_listing() {
    let rig = Rig::new().await;
    let behind_nat = json!({"networks": [{"user": true}]});
    rig.create("a-healthy", HEALTHY, behind_nat.clone()).await;
    rig.create("b-leased", HEALTHY, json!({})).await;
    rig.create("c-mute", HEALTHY, behind_nat).await;
    let hang = |name: &str| rig.host.hang(Call::Addresses(name.to_owned()));
    let answers = async || {
        let outline = |status: &WorkspaceStatus| (status.addresses.len(), status.is_unanswered);
        statuses(&rig).await.iter().map(outline).collect::<Vec<_>>()
    };

    let (_leased, mute) = (hang("b-leased"), hang("c-mute"));
    for _ in 0..3 {
        let began = Instant::now();
        assert_eq!(answers().await, [(1, false), (1, false), (0, true)]);
        assert!(began.elapsed() < Duration::from_secs(1));
    }
    assert_eq!(mute.arrivals(), 1);

    // A late answer serves the next listing, and no listing after the guest's next boot.
    mute.release();
    pass(0).await;
    let _mute_again = hang("c-mute");
    assert_eq!(answers().await[2], (1, false));
    rig.host.virsh().destroy("c-mute");
    rig.host.virsh().start("c-mute");
    assert_eq!(answers().await[2], (0, true));
}

#[tokio::test(start_paused = true)]
async fn a_libvirtd_that_falls_silent_leaves_the_running_workspaces_unanswered() {
    let rig = Rig::new().await;
    rig.create("a-running", HEALTHY, json!({})).await;
    rig.create_stopped("b-off").await;
    let views = rig.agent().views();
    let summaries = views.list_for(&caller()).await.unwrap();

    rig.host.libvirtd().freeze();
    let began = Instant::now();
    let listed = views.statuses(&summaries).await;
    assert_eq!((listed[0].is_unanswered, listed[1].is_unanswered), (true, false));
    assert!(began.elapsed() <= Duration::from_secs(4));
}

#[tokio::test(start_paused = true)]
async fn adoptable_domains_are_those_without_a_record_that_the_caller_may_list() {
    let rig = Rig::with_settings(RULES).await;
    for name in ["blue-theirs", "red-adopted", "red-theirs"] {
        let root = format!("/srv/{name}.qcow2");
        rig.host.files().put(&root, FakeFile::overlay(HEALTHY));
        rig.host.virsh().define(&foreign_domain(name, &root));
    }
    rig.must(adopt("red-adopted")).await;
    rig.create_stopped("red-released").await;
    rig.must(task("red-released", Task::Release)).await;
    rig.create_stopped("red-managed").await;
    rig.host.virsh().domrename("red-managed", "red-renamed");

    let names = async |caller: Caller| -> Vec<String> {
        let domains = rig.agent().views().adoptable(&caller).await.unwrap();
        domains.iter().map(|domain| domain.name.to_string()).collect()
    };
    assert_eq!(names(caller()).await, ["blue-theirs", "red-released", "red-theirs"]);
    assert_eq!(names(red(&rig)).await, ["red-released", "red-theirs"]);
}

#[tokio::test(start_paused = true)]
async fn top_gives_rates_for_the_running_workspaces_that_the_caller_may_watch() {
    let rig = Rig::with_settings(RULES).await;
    rig.create("red-1", HEALTHY, json!({"memory": "1GiB"})).await;
    rig.create("blue-1", HEALTHY, json!({})).await;
    rig.create_stopped("red-off").await;
    let (views, interval) = (rig.agent().views(), Duration::from_secs(4));
    assert_eq!(views.loads(interval, &caller()).await.unwrap().len(), 2);

    let red = red(&rig);
    let [(workspace, load)] = &views.loads(interval, &red).await.unwrap()[..] else {
        panic!("`red` has one running workspace");
    };
    let traffic = Some(Traffic {
        inward: 2000,
        outward: 1000,
    });
    let expected = Load {
        busy_cpus: Some(0.25),
        resident_memory: Some(Size::mib(512)),
        disk: traffic,
        network: traffic,
    };
    assert_eq!((&*workspace.record.name, load), ("red-1", &expected));

    let withdraw = async {
        pass(1).await;
        rig.agent().rules().replace(Vec::new());
    };
    let (measured, ()) = tokio::join!(views.loads(interval, &red), withdraw);
    assert!(measured.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_renamed_domain_is_asked_and_measured_under_its_new_name() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({"memory": "1GiB"})).await;
    rig.must(stop("dev")).await;
    let virsh = rig.host.virsh();
    virsh.domrename("dev", "renamed");
    virsh.start("renamed");
    rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
    virsh.define(&foreign_domain("dev", "/srv/theirs.qcow2"));

    let status = statuses(&rig).await.remove(0);
    assert_eq!((status.addresses.len(), status.is_unanswered), (1, false));
    let loads = rig.agent().views().loads(Duration::from_secs(1), &caller()).await;
    assert_eq!(loads.unwrap()[0].1.resident_memory, Some(Size::mib(512)));
}

#[tokio::test(start_paused = true)]
async fn every_managed_disk_is_listed_with_why_it_is_there() {
    use DiskState::*;
    let rig = Rig::with_settings(RULES).await;
    rig.host.files().put("/srv/lent.raw", FakeFile::ext4_disk("lent"));
    let spec = json!({"disks": [
        {"serial": "home", "size": "5GiB"},
        {"serial": "old", "size": "1GiB"},
        {"serial": "lent", "path": "/srv/lent.raw", "format": "raw"},
    ]});
    rig.create("red-1", HEALTHY, spec).await;
    rig.must(detach("red-1", "old")).await;
    rig.must(rebuild("red-1")).await;
    let with_data = json!({"disks": [{"serial": "data", "size": "2GiB"}]});
    rig.create("blue-gone", HEALTHY, with_data).await;
    rig.must(snapshot("blue-gone", "last")).await;
    rig.must(delete("blue-gone", Disposal::Keep)).await;

    let all = disks(&rig, &caller()).await;
    let expected = [
        ("blue-gone", "data", Kept),
        ("blue-gone", "root", Kept),
        ("red-1", "root", Attached),
        ("red-1", "home", Attached),
        ("red-1", "old", Detached),
        ("red-1", "root", Rollback),
    ];
    assert_eq!(outline(&all), expected);
    assert_eq!((all[0].size, all[3].size), (Some(2 << 30), Some(5 << 30)));
    assert_eq!(outline(&disks(&rig, &red(&rig)).await), expected[2..]);

    let of = async |name| rig.agent().views().disks(Some(parsed(name)), &caller()).await;
    assert_eq!(outline(&of("blue-gone").await.unwrap()), expected[..2]);
    assert_eq!(of("absent").await.unwrap_err().reason, Reason::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_disks_room_covers_its_layers_and_is_unknown_once_one_is_lost() {
    let rig = Rig::with_settings(RULES).await;
    rig.create("dev", HEALTHY, json!({})).await;
    let first_layer = rig.root("dev");
    rig.write("dev", "root", "before");
    rig.must(snapshot("dev", "one")).await;
    rig.must(clone("dev", "twin", Some("one"))).await;
    rig.write("dev", "root", "afterwards");
    let bytes_in = |path: &str| rig.host.files().get(path).unwrap().bytes().len() as u64;

    let room = disks(&rig, &caller()).await[0].room.unwrap();
    assert_eq!(room.allocated, bytes_in(&first_layer) + bytes_in(&rig.root("dev")));
    assert_eq!(room.shared, bytes_in(&first_layer));

    let snapshots = async |caller: Caller| {
        let details = rig.agent().views().details(parsed("dev"), &caller).await;
        details.unwrap().snapshots.len()
    };
    assert_eq!((snapshots(caller()).await, snapshots(red(&rig)).await), (1, 0));

    rig.host.files().lose(&first_layer);
    let damaged = disks(&rig, &caller()).await.remove(0);
    assert_eq!(damaged.room, None);
    assert!(damaged.problem.unwrap().contains(&first_layer));
}
