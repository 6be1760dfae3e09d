//! The host lets the agent down: an undo fails, libvirtd goes away, a step panics.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::operation::{Status, StepStatus};
use hostler_core::request::{Disposal, Request, Task};
use hostler_core::roles;
use hostler_fake_host::{Behaviour, Delay, FakeFile, READY};
use hostlerd::operations::Handle;
use serde_json::json;
use tokio::time::sleep;

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{DEAF, HEALTHY, Rig, assert_ended, at_step, caller, has_step, soon};
use crate::view::{View, assert_sound};

/// The command that the message says to run, and the request that it sends.
fn repair_in(message: &str) -> (&str, Request) {
    let (_, rest) = message.split_once("to repair it, run `").expect("it names a repair");
    let (command, _) = rest.split_once('`').unwrap();
    let request = match command {
        "hostler start dev" => start("dev"),
        "hostler rollback dev --force" => forced(task("dev", Task::Rollback)),
        "hostler delete dev --keep-disks" => delete("dev", Disposal::Keep),
        other => panic!("{other:?} is not a repair that this test knows"),
    };
    (command, request)
}

/// Fails each undo of `request` in turn. The command that the error gives must then leave `dev` sound, or gone.
async fn fail_each_undo(rig: &Rig, request: Request, reset: Option<Request>) {
    let failed_commit = (At::Kind("record"), Fault::FailBefore);
    rig.faults.set([failed_commit]);
    let undone = rig.run(request.clone()).await;
    assert_ended(&undone, Status::Undone, "taken back");
    // The image is in the store by now, so the next plans lack that step.
    let steps = undone.steps.iter().filter(|step| step.kind.as_str() != "store");
    for (index, step) in steps.enumerate().filter(|(_, step)| step.status == StepStatus::Undone) {
        rig.faults
            .set([failed_commit, (At::UndoOfStep(index), Fault::FailBefore)]);
        let stuck = rig.run(request.clone()).await;
        assert_ended(&stuck, Status::UndoFailed, "taking it back failed too");
        let message = stuck.summary();
        let (command, repair) = repair_in(&message);
        if rig.record("dev").is_current() {
            assert!(rig.record("dev").needs_repair.as_ref().unwrap().contains(command));
        }

        rig.must(repair).await;
        if rig.host.virsh().state("dev") == State::Absent {
            assert_at_most_the_kept_disk_is_left(rig).await;
        } else {
            assert_eq!(
                rig.host.virsh().state("dev"),
                State::Running,
                "at {}: {message}",
                step.kind
            );
            assert_sound(rig, "dev").await;
        }
        if let Some(reset) = &reset {
            rig.must(reset.clone()).await;
        }
    }
}

async fn assert_at_most_the_kept_disk_is_left(rig: &Rig) {
    let mut files = rig.host.files().below("/state/workspaces/dev");
    if files.is_empty() {
        return;
    }
    files.retain(|file| file.file_name() != hostlerd::host::DESCRIPTION_FILE);
    assert_eq!(files.len(), 1);
    let not_found = rig
        .agent()
        .views()
        .workspace(parsed("dev"), &caller())
        .await
        .unwrap_err();
    assert!(not_found.message.contains("kept disks (home)"), "{not_found}");
}

#[tokio::test(start_paused = true)]
async fn whichever_undo_fails_the_error_names_a_command_that_repairs_it() {
    let rig = Rig::new().await;
    let create = start_with(
        "dev",
        json!({ "image": DEAF, "disks": [{ "serial": "home", "size": "1MiB" }] }),
    );
    fail_each_undo(&rig, create.clone(), Some(forced(delete("dev", Disposal::Delete)))).await;
    rig.must(create).await;
    fail_each_undo(&rig, forced(rebuild("dev")), None).await;
    let attach_extra = attach("dev", json!({ "serial": "extra", "size": "1MiB", "bus": "scsi" }));
    fail_each_undo(&rig, attach_extra, Some(detach_and_delete("dev", "extra"))).await;
}

#[tokio::test(start_paused = true)]
async fn whichever_undo_of_a_clone_or_a_snapshot_restore_fails_the_error_names_a_command_that_repairs_it() {
    let rig = Rig::new().await;
    let spec = json!({ "disks": [{ "serial": "home", "size": "1MiB" }] });
    rig.create("source", HEALTHY, spec).await;
    rig.must(snapshot("source", "first")).await;
    let make_clone = clone("source", "dev", Some("first"));
    fail_each_undo(&rig, make_clone.clone(), Some(forced(delete("dev", Disposal::Delete)))).await;

    rig.must(make_clone).await;
    rig.must(start("dev")).await;
    rig.must(snapshot("dev", "own")).await;
    fail_each_undo(&rig, restore("dev", "own"), None).await;
}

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
