//! The host lets the agent down: libvirtd goes away, a step panics, an undo meets another tool.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::operation::{Status, StepStatus};
use hostler_core::roles;
use hostler_fake_host::{Behaviour, Delay, FakeFile, READY};
use hostlerd::operations::Handle;
use serde_json::json;
use tokio::time::sleep;

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{DEAF, HEALTHY, Rig, assert_ended, at_step, caller, has_step, soon};
use crate::view::{View, assert_sound};

#[tokio::test(start_paused = true)]
async fn recovery_waits_for_libvirtd_and_comes_before_new_work() {
    let mut rig = Rig::new().await;
    rig.create_stopped("dev").await;
    rig.faults.set([(At::Kind("redefine"), Fault::DieBefore)]);
    let cut = rig
        .submit(attach("dev", json!({ "serial": "a", "size": "1MiB" })))
        .await;
    soon(rig.faults.death()).await;
    rig.host.libvirtd().stop();
    rig.restart().await;
    let later = rig
        .submit(attach("dev", json!({ "serial": "b", "size": "1MiB" })))
        .await;
    sleep(Duration::from_secs(600)).await;
    let recovering = rig.agent().intake().find(cut.id(), &caller()).await;
    let recovering = recovering.unwrap().current();
    assert_eq!(
        [recovering.status, later.current().status],
        [Status::Running, Status::Queued]
    );

    rig.host.libvirtd().start();
    assert_ended(&later.ended().await, Status::Succeeded, "");
    assert!(rig.wait(cut.id()).await.recovered);
    let record = rig.record("dev");
    assert_eq!(
        record.disks.iter().map(|disk| &*disk.serial).collect::<Vec<_>>(),
        ["a", "b"]
    );
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn recovery_after_a_boot_of_the_host_waits_for_a_libvirtd_that_does_not_answer_yet() {
    let mut rig = Rig::new().await;
    rig.faults.set([(At::Kind("boot"), Fault::DieBefore)]);
    let creating = rig.submit(start_with("dev", json!({ "image": HEALTHY }))).await;
    soon(rig.faults.death()).await;
    rig.host.reboot();
    rig.host.libvirtd().freeze();
    rig.restart().await;
    sleep(Duration::from_secs(600)).await;

    rig.host.libvirtd().start();
    assert_ended(&rig.wait(creating.id()).await, Status::Succeeded, "started");
    assert_sound(&rig, "dev").await;
}

/// A workspace whose guest takes five minutes to become ready, and the operation that waits for it.
async fn slow_start(rig: &Rig) -> Arc<Handle> {
    let slow = Behaviour {
        becomes_ready: Delay::seconds(300),
        ..Behaviour::default()
    };
    rig.host
        .files()
        .put("/srv/slow.img", FakeFile::image("slow").with_guest(slow));
    let spec = json!({ "image": "/srv/slow.img", "ready": { "console": READY, "timeout": "1h" } });
    let starting = rig.submit(start_with("dev", spec)).await;
    at_step(&starting, "await-ready").await;
    starting
}

#[tokio::test(start_paused = true)]
async fn each_outage_of_libvirtd_in_one_wait_has_its_own_minute() {
    let rig = Rig::new().await;
    let starting = slow_start(&rig).await;
    for seconds in [5, 5, 50] {
        rig.host.libvirtd().stop();
        sleep(Duration::from_secs(seconds)).await;
        rig.host.libvirtd().start();
        sleep(Duration::from_secs(60)).await;
    }
    assert_ended(&starting.ended().await, Status::Succeeded, "started");
}

#[tokio::test(start_paused = true)]
async fn a_step_gives_up_on_a_libvirtd_that_stays_away_or_keeps_going() {
    let rig = Rig::new().await;
    let starting = slow_start(&rig).await;
    rig.host.libvirtd().stop();
    assert_ended(
        &soon(starting.ended()).await,
        Status::Failed,
        "libvirt cannot be reached",
    );

    let rig = Rig::new().await;
    let starting = slow_start(&rig).await;
    for _ in 0..11 {
        rig.host.libvirtd().stop();
        sleep(Duration::from_secs(5)).await;
        rig.host.libvirtd().start();
        sleep(Duration::from_secs(5)).await;
    }
    assert_ended(
        &soon(starting.ended()).await,
        Status::Failed,
        "libvirt cannot be reached",
    );
}

#[tokio::test(start_paused = true)]
async fn a_step_that_panics_every_time_is_undone() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let before = View::of(&rig);
    rig.faults.set([(At::Kind("boot"), Fault::PanicAfter); 2]);
    assert_ended(&rig.run(rebuild("dev")).await, Status::Undone, "hit a bug");
    assert_eq!(View::of(&rig), before);
}

#[tokio::test(start_paused = true)]
async fn an_undo_leaves_a_guest_alone_that_somebody_else_started_on_the_old_root() {
    let mut rig = Rig::new().await;
    rig.create("dev", DEAF, json!({})).await;
    let root = rig.root("dev");
    rig.faults.set([(At::Kind("redefine"), Fault::Hang)]);
    let cut = rig.submit(forced(rebuild("dev"))).await;
    soon(rig.faults.hang()).await;
    rig.host.virsh().start("dev");
    let counts = rig.host.guest("dev").counts();

    rig.restart().await;
    let operation = rig.wait(cut.id()).await;
    assert_ended(&operation, Status::Undone, "not on its root");
    assert_eq!(rig.host.guest("dev").counts(), counts);
    assert_eq!(rig.root("dev"), root);
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn an_undo_boots_the_old_guest_before_it_removes_the_new_root() {
    let rig = Rig::new().await;
    rig.create("dev", DEAF, json!({})).await;
    rig.faults.set([
        (At::Kind("record"), Fault::FailBefore),
        (At::UndoBy("remove-file"), Fault::Hang),
    ]);
    let undoing = rig.submit(forced(rebuild("dev"))).await;
    soon(rig.faults.hang()).await;
    assert!(has_step(&undoing.current(), "create-root", StepStatus::Undoing));

    let domain = rig.host.virsh().domain("dev").unwrap();
    let booted_from = roles::root_drive(&rig.record("dev"), domain.current()).unwrap();
    assert_eq!(domain.state, State::Running);
    assert_eq!(booted_from.path, Some(parsed(&rig.root("dev"))));
}
