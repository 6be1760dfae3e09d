//! Many callers at once: queues, forced Stops, races for one disk, and a history that stays bounded.

use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::operation::Status;
use hostler_core::policy::{Answer, Decision};
use hostler_core::problem::Reason;
use hostler_core::request::{Request, Task, Verb};
use hostler_fake_host::FakeFile;
use serde_json::json;

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{DEAF, HEALTHY, Rig, assert_ended, at_step, soon};
use crate::view::assert_sound;

#[tokio::test(start_paused = true)]
async fn a_forced_stop_overtakes_a_rebuild_and_its_queue_and_the_guest_stays_off() {
    let rig = Rig::new().await;
    rig.create("dev", DEAF, json!({})).await;
    let root = rig.root("dev");
    let slow_shutdown = Request {
        timeout: Some(parsed("1h")),
        ..rebuild("dev")
    };
    let slow_boot = forced(rebuild_with(
        "dev",
        json!({ "ready": { "console": "never", "timeout": "1h" } }),
    ));
    let mut last_rebuild = None;
    for (request, step) in [(slow_shutdown, "shut-down"), (slow_boot, "await-ready")] {
        rig.must(start("dev")).await;
        let rebuilding = rig.submit(request).await;
        at_step(&rebuilding, step).await;
        let queued = rig.submit(start("dev")).await;

        rig.must(forced(stop("dev"))).await;
        for overtaken in [&rebuilding, &queued] {
            assert_ended(
                &overtaken.ended().await,
                Status::Cancelled,
                "cancelled by a forced stop",
            );
        }
        assert_eq!(rig.host.virsh().state("dev"), State::Off);
        assert_eq!(rig.root("dev"), root);
        assert_sound(&rig, "dev").await;
        last_rebuild = Some(rebuilding);
    }

    // The Rebuild's undo cut the power of the new guest, so the Rebuild holds the verdict that the Stop got.
    let recorded = rig.journal().by_id(last_rebuild.unwrap().id()).await.unwrap().unwrap();
    let is_the_stops =
        |decision: &Decision| decision.snapshot.request.as_ref().unwrap().verb.as_deref() == Some("stop");
    let mut decisions = recorded.decisions.iter();
    assert!(decisions.any(|decision| decision.verdict == Answer::Force && is_the_stops(decision)));
}

#[tokio::test(start_paused = true)]
async fn of_two_workspaces_that_race_for_a_disk_one_gets_it_even_across_a_crash() {
    let mut rig = Rig::new().await;
    // Guests that are off, so that no lock of QEMU's settles it.
    rig.create_stopped("left").await;
    rig.create_stopped("right").await;
    let attach_to = |name, serial| {
        attach(
            name,
            json!({ "serial": serial, "path": format!("/srv/{serial}"), "format": "raw" }),
        )
    };
    let users = |rig: &Rig, serial| {
        let path = parsed(&format!("/srv/{serial}"));
        let mut domains = rig.host.virsh().domains();
        domains.retain(|_, domain| domain.persistent.refers_to(&path));
        domains.into_keys().collect::<Vec<_>>()
    };
    for serial in ["a", "b", "c", "d"] {
        rig.host
            .files()
            .put(&format!("/srv/{serial}"), FakeFile::ext4_disk(serial));
    }
    for serial in ["a", "b", "c"] {
        let (left, right) = tokio::join!(rig.run(attach_to("left", serial)), rig.run(attach_to("right", serial)));
        let mut statuses = [left.status, right.status];
        statuses.sort();
        assert_eq!(statuses, [Status::Succeeded, Status::Refused]);
        assert_eq!(users(&rig, serial).len(), 1);
    }

    // Nothing but its plan tells of a recovered operation's claim, until it has changed the definition.
    rig.faults.set([
        (At::Kind("redefine"), Fault::DieBefore),
        (At::Kind("redefine"), Fault::Hang),
    ]);
    let first = rig.submit(attach_to("left", "d")).await;
    soon(rig.faults.death()).await;
    rig.restart().await;
    soon(rig.faults.hang()).await;
    assert_ended(&rig.run(attach_to("right", "d")).await, Status::Refused, "left");
    rig.restart().await;
    assert_ended(&rig.wait(first.id()).await, Status::Succeeded, "");
    assert_eq!(users(&rig, "d"), ["left"]);
}

#[tokio::test(start_paused = true)]
async fn operations_queue_in_order_up_to_a_limit_and_can_be_waited_for_or_cancelled() {
    let rig = Rig::with_settings("limits.queue_depth = 4").await;
    rig.create("dev", DEAF, json!({})).await;
    let slow = rig.submit(patient(rebuild("dev"))).await;
    at_step(&slow, "shut-down").await;
    let mut queued = Vec::new();
    for value in ["first", "second", "third"] {
        let handle = rig.submit(label("dev", "last", value)).await;
        assert_eq!(handle.current().status, Status::Queued);
        queued.push(handle);
    }
    let refusal = rig
        .try_submit(label("dev", "last", "fourth"), None)
        .await
        .err()
        .unwrap();
    assert_eq!(refusal.reason, Reason::LimitExceeded);
    assert!(refusal.message.contains("limits.queue_depth"), "{refusal}");

    queued[2].cancel();
    assert_ended(&queued[2].ended().await, Status::Cancelled, "cancelled");
    slow.cancel();
    assert_ended(&queued[1].ended().await, Status::Succeeded, "labelled");
    assert_ended(&slow.ended().await, Status::Cancelled, "cancelled");
    assert_eq!(&*rig.record("dev").labels["last"], "second");
    assert_eq!(rig.host.virsh().state("dev"), State::Running);
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_was_only_queued_does_not_survive_the_agent_and_says_so() {
    let mut rig = Rig::with_settings("limits.queue_depth = 2").await;
    rig.create("dev", DEAF, json!({})).await;
    let stopping = rig.submit(patient(stop("dev"))).await;
    let lost = rig.submit(label("dev", "last", "lost")).await;
    rig.restart().await;
    assert_ended(&rig.wait(lost.id()).await, Status::Cancelled, "run it again");

    // The queue is full again, and a forced Stop still gets in.
    rig.submit(label("dev", "last", "queued")).await;
    rig.must(forced(stop("dev"))).await;
    assert_ended(
        &rig.wait(stopping.id()).await,
        Status::Cancelled,
        "cancelled by a forced stop",
    );
}

#[tokio::test(start_paused = true)]
async fn history_is_bounded_and_a_request_id_outlives_it_for_its_lifetime() {
    let mut rig = Rig::with_settings("history.operations = 3").await;
    rig.create_stopped("dev").await;
    let rebuild_once = async |rig: &Rig| {
        rig.try_submit(rebuild("dev"), Some("once"))
            .await
            .unwrap()
            .ended()
            .await
    };
    let first = rebuild_once(&rig).await;
    for turn in ["1", "2", "3", "4"] {
        rig.must(label("dev", "turn", turn)).await;
    }
    let (history, _) = rig.agent().views().history(None, i64::MAX, 20).await.unwrap();
    assert_eq!(
        history.iter().map(|operation| operation.verb).collect::<Vec<_>>(),
        [Verb::Label; 3]
    );
    rig.restart().await;
    let root = rig.root("dev");
    assert_eq!(rebuild_once(&rig).await.id, first.id);
    assert_eq!(rig.root("dev"), root);

    rig.configure("history = { operations = 3, request_id_lifetime = '1ms' }");
    rig.restart().await;
    // A request id's age is by the time of day, which is not paused.
    std::thread::sleep(Duration::from_millis(2));
    rig.must(label("dev", "turn", "5")).await;
    assert_ne!(rebuild_once(&rig).await.id, first.id);
}

#[tokio::test(start_paused = true)]
async fn an_iso_command_that_waits_for_one_workspace_holds_up_no_other() {
    let rig = Rig::new().await;
    let put = |version| put_iso("tools", rig.host.files().put_upload(FakeFile::with_bytes(version)));
    rig.must(put("1")).await;
    for name in ["a", "b"] {
        rig.create(name, DEAF, json!({ "cdroms": [{ "iso": "tools" }] })).await;
    }
    let slow = rig.submit(patient(stop("b"))).await;
    let putting = rig.submit(put("2")).await;

    rig.must(label("a", "free", "yes")).await;
    assert_eq!(putting.current().status, Status::Queued);
    slow.cancel();
    assert_ended(&putting.ended().await, Status::Succeeded, "in 2 workspace(s)");
}

#[tokio::test(start_paused = true)]
async fn a_stored_file_stays_while_the_undo_of_a_running_operation_may_need_it() {
    let mut rig = Rig::new().await;
    let put = |name, version| put_iso(name, rig.host.files().put_upload(FakeFile::with_bytes(version)));
    rig.must(put("tools", "1")).await;
    rig.create("dev", HEALTHY, json!({ "cdroms": [{ "iso": "tools" }] }))
        .await;
    rig.host.guest("dev").change(|guest| guest.locks_trays = true);
    let old_file = rig.host.files().below("/state/isos").remove(0);
    rig.must(put("tools", "2")).await;
    assert!(rig.host.files().exists(&old_file), "the guest still has it");

    // The swap succeeds this time, so only its undo names the old file.
    rig.host.guest("dev").change(|guest| guest.locks_trays = false);
    rig.faults.set([(At::Kind("change-medium"), Fault::DieAfter)]);
    let insert = Task::InsertIso {
        iso: parsed("tools"),
        target: None,
    };
    let swapping = rig.submit(task("dev", insert)).await;
    soon(rig.faults.death()).await;
    assert!(!rig.host.virsh().domain("dev").unwrap().current().refers_to(&old_file));
    rig.must(put("unrelated", "3")).await;
    assert!(rig.host.files().exists(&old_file));

    rig.restart().await;
    assert_ended(&rig.wait(swapping.id()).await, Status::Succeeded, "");
    assert!(
        !rig.host.files().exists(&old_file),
        "its release was on record, across the restart"
    );
}
