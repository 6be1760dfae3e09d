//! What cannot be seen is not taken for absent, and what was handed over is no longer Hostler's.

use hostler_core::operation::Status;
use hostler_core::request::{Disposal, Disruption, Task};
use hostler_fake_host::FakeFile;
use serde_json::{Value, json};

use crate::requests::*;
use crate::rig::{HEALTHY, Rig, assert_ended};

fn in_pool(serial: &str) -> Value {
    json!({ "image": HEALTHY, "storage": { "dir": "/srv/pool" }, "disks": [{ "serial": serial, "size": "1MiB" }] })
}

async fn stopped_in_pool() -> Rig {
    let rig = Rig::new().await;
    rig.host.files().mount("/srv/pool");
    rig.must(start_with("dev", in_pool("home"))).await;
    rig.must(stop("dev")).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn nothing_is_deleted_or_made_while_the_workspaces_storage_is_not_mounted() {
    let rig = stopped_in_pool().await;
    rig.host.files().unmount("/srv/pool");
    for request in [
        start("dev"),
        delete("dev", Disposal::Delete),
        delete("dev", Disposal::Keep),
        detach_and_delete("dev", "home"),
        attach("dev", json!({ "serial": "more", "size": "1MiB" })),
    ] {
        assert_ended(&rig.run(request).await, Status::Refused, "may not be mounted");
    }
    rig.host.files().mount("/srv/pool");
    rig.must(delete("dev", Disposal::Keep)).await;

    rig.host.files().unmount("/srv/pool");
    for request in [delete("dev", Disposal::Delete), start_with("dev", in_pool("other"))] {
        assert_ended(&rig.run(request).await, Status::Refused, "may not be mounted");
    }
    rig.host.files().mount("/srv/pool");
    rig.must(delete("dev", Disposal::Delete)).await;
    assert_eq!(rig.host.files().below("/srv/pool"), []);
}

#[tokio::test(start_paused = true)]
async fn a_workspace_whose_storage_is_lost_for_good_is_deleted_once_its_folder_is_made() {
    let rig = stopped_in_pool().await;
    rig.host.files().unmount("/srv/pool");
    let refused = rig.run(delete("dev", Disposal::Delete)).await;
    assert_ended(&refused, Status::Refused, "`mkdir -p /srv/pool/hostler-dev`");
    rig.host.files().put("/srv/pool/hostler-dev", FakeFile::folder());
    rig.must(delete("dev", Disposal::Delete)).await;
    assert!(rig.journal().record("dev").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_released_root_goes_only_if_the_caller_says_so() {
    let rig = Rig::new().await;
    rig.create_stopped("dev").await;
    let root = rig.root("dev");
    rig.must(task("dev", Task::Release)).await;
    rig.host.virsh().undefine("dev");

    assert_eq!(rig.must(task("dev", Task::Delete { disks: None })).await.steps, []);
    let creation = start_with("dev", json!({ "image": HEALTHY }));
    assert_ended(
        &rig.run(creation.clone()).await,
        Status::Refused,
        "`hostler delete dev --delete-disks`",
    );
    assert!(rig.host.files().exists(&root));

    let deleted = rig.must(delete("dev", Disposal::Delete)).await;
    assert!(deleted.effects[0].loses_data && !rig.host.files().exists(&root));
    rig.must(creation).await;
}

#[tokio::test(start_paused = true)]
async fn storage_is_told_the_truth_about_a_disks_other_users_or_that_they_are_unknown() {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/shared.raw", FakeFile::ext4_disk("shared"));
    let disks =
        json!({ "disks": [{ "serial": "shared", "path": "/srv/shared.raw", "format": "raw", "read_only": true }] });
    rig.create("one", HEALTHY, disks.clone()).await;
    rig.create("two", HEALTHY, disks).await;
    let other_users = async |request| {
        let operation = rig.must(request).await;
        let mut disks = operation
            .decisions
            .iter()
            .filter_map(|decision| decision.snapshot.disk.as_ref());
        disks
            .find(|disk| disk.serial.as_deref() == Some("shared"))
            .unwrap()
            .other_users
            .clone()
    };
    assert_eq!(other_users(start("one")).await, None);
    assert_eq!(
        other_users(up_to(Disruption::Live, start("one"))).await,
        Some(vec!["two".to_owned()])
    );
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_that_an_unmount_lays_bare_is_neither_booted_nor_deleted_until_somebody_accepts_it() {
    let rig = stopped_in_pool().await;
    let files = rig.host.files();
    let copy = files.copy("/srv/pool/hostler-dev");
    files.unmount("/srv/pool");
    files.copy_over(&copy);
    for request in [
        start("dev"),
        delete("dev", Disposal::Delete),
        resize("dev", "home", "2MiB"),
    ] {
        assert_ended(&rig.run(request).await, Status::Refused, "/srv/pool is not mounted");
    }
    assert_ended(
        &rig.run(start("dev")).await,
        Status::Refused,
        "`hostler adopt dev` if you have moved",
    );
    rig.must(adopt("dev")).await;
    rig.must(start("dev")).await;
}
