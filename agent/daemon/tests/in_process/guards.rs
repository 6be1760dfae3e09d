//! The host changes between the plan and a step. The step acts on what was planned, or not at all.

use std::time::Duration;

use hostler_core::domain::{Edit, Part, State};
use hostler_core::operation::Status;
use hostler_core::request::{Disposal, Disruption, Task};
use hostler_fake_host::{Delay, FakeFile, foreign_domain};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{ANOTHER, DEAF, HEALTHY, Rig, assert_ended, at_step, caller, soon};
use crate::view::assert_sound;

const THEIR_DISK: &str = "<disk type='file' device='disk'><driver name='qemu' type='raw'/>\
    <source file='/srv/theirs.raw'/><target dev='vdb' bus='virtio'/></disk>";

fn home() -> Value {
    json!({ "serial": "home", "size": "1MiB" })
}

/// `/srv/data/db.raw` is on a mount, with an old copy beneath. Gives the disk's spec.
fn disk_over_old_copy(rig: &Rig) -> Value {
    let files = rig.host.files();
    files.put("/srv/data/db.raw", FakeFile::ext4_disk("same"));
    files.mount("/srv/data");
    files.put("/srv/data/db.raw", FakeFile::ext4_disk("same"));
    json!({ "serial": "db", "path": "/srv/data/db.raw", "format": "raw", "expect": { "mount": "/srv/data" } })
}

fn unmount_before(rig: &Rig, step: &'static str, folder: &'static str) {
    let host = rig.host.clone();
    rig.faults.before(At::Kind(step), move || host.files().unmount(folder));
}

#[tokio::test(start_paused = true)]
async fn a_guest_does_not_boot_on_a_file_that_has_taken_the_place_of_the_checked_one() {
    let rig = Rig::new().await;
    let disk = disk_over_old_copy(&rig);
    unmount_before(&rig, "store", "/srv/data");
    let failed = rig
        .run(start_with("dev", json!({ "image": HEALTHY, "disks": [disk] })))
        .await;
    assert_ended(
        &failed,
        Status::Undone,
        "/srv/data/db.raw is no longer the file that was checked",
    );
    assert_eq!(rig.host.virsh().state("dev"), State::Absent);
}

#[tokio::test(start_paused = true)]
async fn a_guest_is_neither_given_such_a_file_nor_stopped_for_a_boot_on_it() {
    let rig = Rig::new().await;
    let disk = disk_over_old_copy(&rig);
    rig.create("dev", HEALTHY, json!({})).await;
    unmount_before(&rig, "redefine", "/srv/data");
    assert_ended(
        &rig.run(attach("dev", disk.clone())).await,
        Status::Undone,
        "no longer the file",
    );

    rig.host.files().mount("/srv/data");
    rig.must(attach("dev", disk)).await;
    unmount_before(&rig, "store", "/srv/data");
    let failed = rig.run(rebuild_with("dev", json!({ "image": ANOTHER }))).await;
    assert_ended(&failed, Status::Undone, "no longer the file");
    assert_eq!(rig.host.guest("dev").counts().shutdown_requests, 0);
}

#[tokio::test(start_paused = true)]
async fn no_file_is_made_on_a_bare_mount_point_and_no_disk_is_taken_for_deleted_there() {
    let rig = Rig::new().await;
    rig.host.files().mount("/srv/pool");
    let spec = json!({ "image": HEALTHY, "storage": { "dir": "/srv/pool" }, "disks": [home()] });
    unmount_before(&rig, "store", "/srv/pool");
    assert_ended(
        &rig.run(start_with("dev", spec.clone())).await,
        Status::Failed,
        "no longer on the filesystem",
    );
    assert!(!rig.host.files().exists("/srv/pool/hostler-dev"));

    rig.host.files().mount("/srv/pool");
    rig.must(start_with("dev", spec)).await;
    unmount_before(&rig, "shut-down", "/srv/pool");
    assert_ended(
        &rig.run(delete("dev", Disposal::Delete)).await,
        Status::Failed,
        "no longer on the filesystem",
    );
    assert!(rig.record("dev").disk("home").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_cancel_or_a_forced_stop_ends_the_wait_for_an_unplug_at_once_and_the_disk_stays() {
    for is_stopped in [false, true] {
        let rig = Rig::new().await;
        rig.create("dev", HEALTHY, json!({ "disks": [home()] })).await;
        rig.host
            .guest("dev")
            .change(|guest| guest.release_takes = Delay::seconds(5));
        let handle = rig.submit(detach_and_delete("dev", "home")).await;
        at_step(&handle, "unplug-disk").await;
        sleep(Duration::from_secs(1)).await;

        let asked = Instant::now();
        if is_stopped {
            rig.must(forced(stop("dev"))).await;
        } else {
            handle.cancel();
        }
        assert_ended(&soon(handle.ended()).await, Status::Cancelled, "taken back");
        assert!(asked.elapsed() < Duration::from_secs(1));
        sleep(Duration::from_secs(10)).await;
        assert!(rig.host.files().exists(&rig.record("dev").disks[0].path));
        rig.must(start("dev")).await;
        assert!(
            rig.host
                .virsh()
                .domain("dev")
                .unwrap()
                .live
                .unwrap()
                .drive("vdb")
                .is_some()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_comes_just_before_the_first_destruction_averts_it() {
    for (request, last_step) in [
        (detach_and_delete("dev", "home"), "redefine"),
        (forced(delete("dev", Disposal::Delete)), "power-off"),
    ] {
        let rig = Rig::new().await;
        rig.create("dev", HEALTHY, json!({ "disks": [home()] })).await;
        if last_step == "redefine" {
            rig.must(stop("dev")).await;
        }
        let handle = rig.send_as(caller(), request, None, false).await.unwrap();
        let cancelled = handle.clone();
        rig.faults.before(At::Kind(last_step), move || cancelled.cancel());
        assert_eq!(soon(handle.ended()).await.status, Status::Cancelled);
        let disk = &rig.record("dev").disks[0];
        assert!(rig.host.files().exists(&disk.path));
        assert!(rig.host.virsh().domain("dev").unwrap().persistent.refers_to(&disk.path));
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_and_its_undo_leave_alone_a_drive_that_another_tool_has_taken() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.host.files().put("/srv/theirs.raw", FakeFile::image("theirs"));
    rig.faults.set([(At::Kind("redefine"), Fault::DieBefore)]);
    let handle = rig.submit(attach("dev", home())).await;
    rig.faults.death().await;
    rig.kill().await;
    rig.host.virsh().attach("dev", THEIR_DISK);

    rig.launch().await;
    assert_ended(
        &rig.wait(handle.id()).await,
        Status::Undone,
        "the drive vdb now holds /srv/theirs.raw",
    );
    for definition in rig.host.virsh().domain("dev").unwrap().definitions() {
        assert!(definition.refers_to(&parsed("/srv/theirs.raw")));
    }
    rig.must(attach("dev", home())).await;
}

#[tokio::test(start_paused = true)]
async fn a_domain_that_has_taken_the_workspaces_name_is_not_touched() {
    for (request, step) in [(forced(stop("dev")), "power-off"), (attach("dev", home()), "redefine")] {
        let rig = Rig::new().await;
        rig.create("dev", HEALTHY, json!({})).await;
        rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
        let host = rig.host.clone();
        rig.faults.before(At::Kind(step), move || {
            let virsh = host.virsh();
            virsh.destroy("dev");
            virsh.undefine("dev");
            virsh.define(&foreign_domain("dev", "/srv/theirs.qcow2"));
            virsh.start("dev");
        });
        assert!(
            rig.run(request)
                .await
                .summary()
                .contains("the name now belongs to another domain")
        );
        let theirs = rig.host.virsh().domain("dev").unwrap();
        assert_eq!((theirs.state, theirs.persistent.drives.len()), (State::Running, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_misses_a_guest_which_was_saved_meanwhile_is_a_failure() {
    let rig = Rig::new().await;
    let iso = rig.host.files().put_upload(FakeFile::image("tools"));
    rig.must(put_iso("tools", iso)).await;
    rig.create("dev", HEALTHY, json!({ "disks": [home()] })).await;
    for (request, step) in [
        (detach("dev", "home"), "unplug-disk"),
        (attach("dev", json!({ "serial": "more", "size": "1MiB" })), "plug-disk"),
        (
            start_with("dev", json!({ "cdroms": [{ "iso": "tools" }] })),
            "change-medium",
        ),
    ] {
        let host = rig.host.clone();
        rig.faults
            .before(At::Kind(step), move || host.virsh().managed_save("dev"));
        assert_ended(&rig.run(request).await, Status::Undone, "somebody else saved the guest");
        rig.must(start("dev")).await;
        assert_sound(&rig, "dev").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_detach_that_is_taken_back_after_its_unplug_gives_the_disk_back_to_the_guest() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "disks": [home()] })).await;
    rig.faults.set([(At::Kind("unplug-disk"), Fault::FailAfter)]);
    assert_ended(
        &rig.run(detach_and_delete("dev", "home")).await,
        Status::Undone,
        "taken back",
    );
    let domain = rig.host.virsh().domain("dev").unwrap();
    assert!(domain.definitions().all(|definition| definition.drive("vdb").is_some()));
}

#[tokio::test(start_paused = true)]
async fn the_power_of_a_crashed_guest_is_not_cut_once_somebody_has_booted_it_again() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "disks": [home()] })).await;
    rig.host.guest("dev").crash();
    let host = rig.host.clone();
    rig.faults.before(At::Kind("power-off"), move || {
        host.virsh().destroy("dev");
        host.virsh().start("dev");
    });
    let failed = rig.run(start("dev")).await;
    assert_ended(&failed, Status::Failed, "the guest was crashed, and now it is running");
    assert_eq!(rig.host.virsh().state("dev"), State::Running);
}

#[tokio::test(start_paused = true)]
async fn an_edit_does_not_erase_what_somebody_added_while_the_guest_shut_down() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "graphics": "vnc" })).await;
    let host = rig.host.clone();
    rig.faults.before(At::Kind("shut-down"), move || {
        let display = "<graphics type='vnc' listen='127.0.0.1' passwd='secret'><listen type='address' address='127.0.0.1'/></graphics>";
        host.virsh()
            .edit("dev", &[Edit::new(Part::all("devices/graphics"), [display])]);
    });
    let request = up_to(
        Disruption::Shutdown,
        update("dev", json!({ "graphics_listen": "0.0.0.0" })),
    );
    let has_password = || {
        rig.host
            .virsh()
            .domain("dev")
            .unwrap()
            .persistent
            .xml()
            .contains("passwd='secret'")
    };
    assert_ended(
        &rig.run(request.clone()).await,
        Status::Undone,
        "somebody else has edited",
    );
    assert!(has_password());
    assert_eq!(rig.host.virsh().state("dev"), State::Running);
    rig.must(request).await;
    assert!(has_password());
}

#[tokio::test(start_paused = true)]
async fn an_undo_leaves_alone_a_setting_that_somebody_has_changed_since() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "cpus": 1, "memory": "1GiB" })).await;
    let host = rig.host.clone();
    rig.faults.before(At::Kind("record"), move || {
        host.virsh()
            .edit("dev", &[Edit::new(Part::all("vcpu"), ["<vcpu>7</vcpu>"])]);
    });
    rig.faults.set([(At::Kind("record"), Fault::FailBefore)]);
    let failed = rig.run(update("dev", json!({ "cpus": 2, "memory": "2GiB" }))).await;
    assert!(
        failed.warnings[0].contains("somebody else has set `cpus` to 7"),
        "{failed:#?}"
    );
    let persistent = rig.host.virsh().domain("dev").unwrap().persistent;
    assert_eq!((persistent.cpus, persistent.memory), (7, parsed("1GiB")));
}

#[tokio::test(start_paused = true)]
async fn a_guest_does_not_boot_on_a_disk_that_was_added_after_the_check() {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/theirs.raw", FakeFile::ext4_disk("theirs"));
    rig.create(
        "other",
        HEALTHY,
        json!({ "disks": [{ "serial": "db", "path": "/srv/theirs.raw", "format": "raw" }] }),
    )
    .await;
    rig.must(stop("other")).await;
    rig.create_stopped("dev").await;
    let host = rig.host.clone();
    rig.faults.before(At::Kind("boot"), move || {
        host.virsh().edit("dev", &[Edit::new(Part::drive("vdb"), [THEIR_DISK])])
    });
    assert_ended(
        &rig.run(start("dev")).await,
        Status::Failed,
        "/srv/theirs.raw, which has not been checked",
    );
    assert_eq!(rig.host.virsh().state("dev"), State::Off);
}

#[tokio::test(start_paused = true)]
async fn a_root_is_not_replaced_under_a_snapshot_that_was_taken_meanwhile() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let (root, host) = (rig.root("dev"), rig.host.clone());
    rig.faults
        .before(At::Kind("shut-down"), move || host.virsh().snapshot_create("dev"));
    assert_ended(&rig.run(rebuild("dev")).await, Status::Undone, "has taken a snapshot");
    assert!(
        rig.host
            .virsh()
            .domain("dev")
            .unwrap()
            .live
            .unwrap()
            .refers_to(&parsed(&root))
    );
}

#[tokio::test(start_paused = true)]
async fn an_undo_does_not_wake_a_guest_that_somebody_has_paused_or_saved() {
    for state in [State::Paused, State::Saved] {
        let rig = Rig::new().await;
        rig.create("dev", DEAF, json!({})).await;
        let handle = rig.submit(patient(task("dev", Task::Restart))).await;
        at_step(&handle, "shut-down").await;
        sleep(Duration::from_secs(1)).await;
        match state {
            State::Paused => rig.host.virsh().suspend("dev"),
            _ => rig.host.virsh().managed_save("dev"),
        }
        handle.cancel();
        soon(handle.ended()).await;
        assert_eq!(rig.host.virsh().state("dev"), state);
    }
}
