//! The database is lost, replaced or older than the files. Nothing is deleted, and `adopt` takes a workspace back.

use std::path::Path;
use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::names::Sensitive;
use hostler_core::observed::HostConfig;
use hostler_core::operation::Status;
use hostler_core::record::{Origin, Record};
use hostler_core::request::{Disposal, Request, Task};
use hostler_fake_host::{Call, Delay, FakeFile, FakeHost, Trust};
use hostlerd::journal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{ANOTHER, DEAF, HEALTHY, Rig, assert_ended, at_step, caller, soon};
use crate::view::{View, assert_sound};

const FOLDER: &str = "/state/workspaces/dev";
/// In every secret of these tests.
const PLANTED: &str = "pl4nted";

fn empty(folder: &Path) {
    std::fs::remove_dir_all(folder).unwrap();
    std::fs::create_dir(folder).unwrap();
}

pub async fn lose_database(rig: &mut Rig) {
    rig.kill().await;
    empty(&rig.database_folder());
    rig.launch().await;
}

pub fn back_up_database(rig: &Rig) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    journal::backup(&rig.database_folder(), &copy.path().join("hostler.db")).unwrap();
    copy
}

/// The agent is not running.
pub fn restore_database(rig: &Rig, copy: &TempDir) {
    empty(&rig.database_folder());
    std::fs::copy(copy.path().join("hostler.db"), rig.database_folder().join("hostler.db")).unwrap();
}

/// A running workspace with a kept root, both kinds of disk, and every kind of secret. Gives the Start that made it.
async fn create_with_everything(rig: &Rig, more: Value) -> Request {
    let digest = rig
        .host
        .files()
        .serve("https://example.org/disk.img", FakeFile::image("served"));
    rig.host.files().put("/srv/db.raw", FakeFile::ext4_disk("uuid-of-db"));
    let mut spec = json!({
        "image": format!("https://me:{PLANTED}@example.org/disk.img"),
        "image_sha256": digest,
        "labels": { "team": "data" },
        "disks": [{ "serial": "home", "size": "1MiB" }, { "serial": "db", "path": "/srv/db.raw", "format": "raw" }],
        "cloud_init": { "user_data": PLANTED },
        "ignition": { "config": json!({ "ignition": { "version": "3.3.0" }, "note": PLANTED }).to_string() },
    });
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let create = start_with_secrets("dev", spec, [(parsed("TOKEN"), Sensitive::new(PLANTED))].into());
    rig.must(create.clone()).await;
    rig.must(rebuild("dev")).await;
    create
}

#[tokio::test(start_paused = true)]
async fn adopt_takes_a_workspace_back_whole_and_its_spec_fits_wherever_its_folder_is() {
    for storage in [json!({}), json!({ "storage": { "dir": "/srv/pool" } })] {
        let mut rig = Rig::new().await;
        rig.host.files().put("/srv/pool", FakeFile::folder());
        let create = create_with_everything(&rig, storage).await;
        let before = rig.record("dev");
        let text = rig.host.files().description(&before.folder).unwrap();
        assert!(!text.contains(PLANTED), "{text}");

        lose_database(&mut rig).await;
        assert_ended(
            &rig.run(create.clone()).await,
            Status::Refused,
            "run `hostler adopt dev`",
        );
        let adopted = rig.must(adopt("dev")).await;
        assert!(
            adopted.targets[0]
                .notes
                .concat()
                .contains("cloud-init text and Ignition config and secrets")
        );
        assert_eq!(*rig.record("dev"), hostler_core::description::without_secrets(&before));
        assert_eq!(
            rig.record("dev").disk("db").unwrap().known_fs_uuid.as_deref(),
            Some("uuid-of-db")
        );

        let boots = rig.host.guest("dev").counts().boots;
        let started = rig.must(create).await;
        assert_eq!(started.targets[0].pending, []);
        assert_eq!(rig.host.guest("dev").counts().boots, boots);
        assert_sound(&rig, "dev").await;
        rig.must(task("dev", Task::Rollback)).await;
        rig.must(delete("dev", Disposal::Delete)).await;
        assert!(!rig.host.files().exists(&before.folder));
        assert!(rig.host.files().exists("/srv/db.raw"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_database_deletes_no_iso_and_prunes_no_image_that_a_kept_root_needs() {
    let mut rig = Rig::new().await;
    rig.must(put_iso(
        "tools",
        rig.host.files().put_upload(FakeFile::with_bytes("unused")),
    ))
    .await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.must(rebuild_with("dev", json!({ "image": ANOTHER }))).await;
    let stored = |rig: &Rig| ["/state/isos", "/state/images"].map(|shelf| rig.host.files().below(shelf));
    let before = stored(&rig);

    lose_database(&mut rig).await;
    rig.create("new", ANOTHER, json!({})).await;
    rig.must(prune_all()).await;
    rig.must(adopt("dev")).await;
    assert_eq!(stored(&rig), before);
    rig.must(task("dev", Task::Rollback)).await;
}

#[tokio::test(start_paused = true)]
async fn a_pattern_does_not_take_a_lost_workspace_for_somebody_elses() {
    let config = HostConfig {
        adopt: vec!["*".to_owned()],
        ..FakeHost::default_config()
    };
    let mut rig = Rig::on(config, "").await;
    rig.create("dev", DEAF, json!({ "labels": { "protected": "true" } }))
        .await;
    lose_database(&mut rig).await;

    assert_ended(
        &rig.run(label("dev", "a", "b")).await,
        Status::Refused,
        "run `hostler adopt dev`",
    );
    // Policy sees the described label.
    assert_ended(&rig.run(forced(stop("dev"))).await, Status::Refused, "protected");
    rig.host.guest("dev").change(|guest| guest.shuts_down = Delay::AtOnce);
    rig.must(stop("dev")).await;
    assert_eq!(rig.host.virsh().state("dev"), State::Off);
    rig.must(adopt("dev")).await;
    assert_eq!(rig.record("dev").origin, Origin::Managed);
}

#[tokio::test(start_paused = true)]
async fn a_description_counts_only_if_it_is_the_agents_and_claims_only_the_workspaces_own() {
    type Forgery = fn(&mut Record);
    let forgeries: [(Forgery, Trust, &str); 8] = [
        (|_| (), Trust::Untrusted, "another user"),
        (
            |record| record.uuid = "another".to_owned(),
            Trust::Trusted,
            "another UUID",
        ),
        (
            |record| record.folder = parsed("/srv"),
            Trust::Trusted,
            "another folder",
        ),
        (
            |record| record.origin = Origin::Adopted,
            Trust::Trusted,
            "not about a workspace that Hostler made",
        ),
        (
            |record| record.kept_roots[0].path = parsed(ANOTHER),
            Trust::Trusted,
            "claims /srv/another.img",
        ),
        (
            |record| record.disks[0].path = parsed(ANOTHER),
            Trust::Trusted,
            "claims /srv/another.img",
        ),
        (
            |record| record.seed.as_mut().unwrap().path = Some(parsed(ANOTHER)),
            Trust::Trusted,
            "claims /srv/another.img",
        ),
        (
            |record| record.garbage.push(parsed("/state/workspaces/dev/a/b")),
            Trust::Trusted,
            "outside",
        ),
    ];
    for (forge, trust, warning) in forgeries {
        let mut rig = Rig::new().await;
        create_with_everything(&rig, json!({})).await;
        let (mut record, revision) =
            journal::description::decode(&rig.host.files().description(FOLDER).unwrap()).unwrap();
        forge(&mut record);
        rig.host
            .files()
            .plant_description(FOLDER, &journal::description::encode(&record, revision), trust);
        lose_database(&mut rig).await;

        let adopted = rig.must(adopt("dev")).await;
        assert!(adopted.warnings.concat().contains(warning), "{adopted:#?}");
        assert_eq!(rig.record("dev").origin, Origin::Adopted);
        assert_eq!(rig.record("dev").disposable_files().count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_description_gives_no_external_disk_that_the_domain_lacks() {
    let mut rig = Rig::new().await;
    create_with_everything(&rig, json!({})).await;
    let (mut record, revision) = journal::description::decode(&rig.host.files().description(FOLDER).unwrap()).unwrap();
    record.disks[1].path = parsed(ANOTHER);
    rig.host
        .files()
        .plant_description(FOLDER, &journal::description::encode(&record, revision), Trust::Trusted);
    lose_database(&mut rig).await;

    rig.must(adopt("dev")).await;
    assert_eq!(rig.record("dev").disks, record.disks[..1]);
}

#[tokio::test(start_paused = true)]
async fn a_description_that_cannot_be_read_is_not_taken_for_none() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.host.files().plant_description(FOLDER, "{", Trust::Trusted);
    lose_database(&mut rig).await;

    assert_ended(
        &rig.run(adopt("dev")).await,
        Status::Refused,
        "workspace.json, or remove it",
    );
    assert!(
        rig.must(prune_all())
            .await
            .warnings
            .concat()
            .contains("every image is kept")
    );
    rig.host.files().lose(&format!("{FOLDER}/workspace.json"));
    rig.must(adopt("dev")).await;
}

#[tokio::test(start_paused = true)]
async fn release_withdraws_the_description() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.must(task("dev", Task::Release)).await;
    assert_eq!(rig.host.files().description(FOLDER), None);

    lose_database(&mut rig).await;
    rig.must(adopt("dev")).await;
    assert_eq!(rig.record("dev").origin, Origin::Adopted);
}

#[tokio::test(start_paused = true)]
async fn a_missing_description_is_written_when_the_agent_starts() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.kill().await;
    rig.host.files().lose(&format!("{FOLDER}/workspace.json"));
    rig.host.libvirtd().stop();
    rig.launch().await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    rig.host.libvirtd().start();
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn a_restored_state_folder_boots_its_own_root_though_libvirt_has_a_later_one() {
    for newer_files_stay in [false, true] {
        let mut rig = Rig::new().await;
        create_with_everything(&rig, json!({})).await;
        rig.must(stop("dev")).await;
        let (database, files, restored_root) =
            (back_up_database(&rig), rig.host.files().copy("/state"), rig.root("dev"));
        rig.must(rebuild_with("dev", json!({ "image": ANOTHER }))).await;
        let later_root = rig.root("dev");

        rig.kill().await;
        restore_database(&rig, &database);
        if newer_files_stay {
            rig.host.files().copy_over(&files);
        } else {
            rig.host.files().replace_with(&files);
        }
        rig.launch().await;
        rig.dry_run(rebuild("dev")).await;
        rig.dry_run(delete("dev", Disposal::Keep)).await;
        rig.must(start("dev")).await;
        let domain = rig.host.virsh().domain("dev").unwrap();
        assert!(domain.live.unwrap().refers_to(&parsed(&restored_root)));
        assert_eq!(rig.host.files().exists(&later_root), newer_files_stay);
    }
}

#[tokio::test(start_paused = true)]
async fn a_database_that_is_older_than_the_files_changes_nothing_until_adopt() {
    let mut rig = Rig::new().await;
    create_with_everything(&rig, json!({})).await;
    let database = back_up_database(&rig);
    rig.must(rebuild_with("dev", json!({ "image": ANOTHER }))).await;
    rig.must(attach("dev", json!({ "serial": "late", "size": "1MiB" })))
        .await;
    let newest = rig.record("dev");
    rig.kill().await;
    restore_database(&rig, &database);
    rig.launch().await;

    let before = View::of(&rig);
    let remedy = "the database is older than the files of `dev`; run `hostler adopt dev`";
    let release = task("dev", Task::Release);
    for request in [
        start("dev"),
        rebuild("dev"),
        label("dev", "a", "b"),
        release,
        delete("dev", Disposal::Delete),
    ] {
        assert_ended(&rig.run(request).await, Status::Refused, remedy);
    }
    rig.must(prune_all()).await;
    assert_eq!(View::of(&rig), before);
    let details = rig.agent().views().details(parsed("dev"), &caller()).await.unwrap();
    assert!(
        details
            .summary
            .listed
            .record
            .needs_repair
            .as_ref()
            .unwrap()
            .contains(remedy)
    );
    rig.must(stop("dev")).await;

    rig.must(adopt("dev")).await;
    let record = rig.record("dev");
    assert_eq!((&record.root, &record.disks), (&newest.root, &newest.disks));
    // The secrets and the Ignition config are still those in use. The seed has been written again since.
    assert_eq!(
        (&record.secrets, &record.spec.ignition),
        (&newest.secrets, &newest.spec.ignition)
    );
    assert_eq!(record.spec.cloud_init, None);
    rig.must(start("dev")).await;
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn an_agent_whose_database_is_no_longer_at_its_path_changes_nothing() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let before = View::of(&rig);
    let aside = rig.database_folder().with_extension("aside");
    std::fs::rename(rig.database_folder(), &aside).unwrap();

    for request in [
        start_with("new", json!({ "image": HEALTHY })),
        rebuild("dev"),
        prune_all(),
    ] {
        assert_ended(&rig.run(request).await, Status::Refused, "restart hostlerd");
    }
    assert!(rig.agent().views().list().await.is_err());
    assert_eq!(View::of(&rig), before);
    std::fs::rename(&aside, rig.database_folder()).unwrap();
    rig.must(rebuild("dev")).await;
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_was_under_way_when_the_database_was_copied_is_not_taken_up() {
    for is_a_plain_copy in [false, true] {
        let mut rig = Rig::new().await;
        rig.create("dev", HEALTHY, json!({})).await;
        rig.faults.set([(At::Kind("boot"), Fault::DieAfter)]);
        let cut = rig.submit(rebuild("dev")).await;
        soon(rig.faults.death()).await;
        rig.kill().await;
        let database = back_up_database(&rig);
        if is_a_plain_copy {
            let copy = database.path().join("hostler.db");
            std::fs::copy(rig.database_folder().join("hostler.db"), copy).unwrap();
        }
        rig.launch().await;
        assert_ended(&rig.wait(cut.id()).await, Status::Succeeded, "");
        rig.must(attach("dev", json!({ "serial": "late", "size": "1MiB" })))
            .await;
        let newest = rig.record("dev");

        rig.kill().await;
        restore_database(&rig, &database);
        rig.launch().await;
        assert_ended(&rig.wait(cut.id()).await, Status::Failed, "the database was copied");
        rig.must(adopt("dev")).await;
        assert_eq!(rig.record("dev"), newest);
        assert_sound(&rig, "dev").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_a_backup_caught_is_not_done_again() {
    let mut rig = Rig::new().await;
    rig.create("dev", DEAF, json!({})).await;
    let caught = rig.submit(patient(stop("dev"))).await;
    at_step(&caught, "shut-down").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let database = back_up_database(&rig);
    rig.kill().await;
    rig.host.guest("dev").change(|guest| guest.shuts_down = Delay::AtOnce);

    restore_database(&rig, &database);
    rig.launch().await;
    assert_ended(&rig.wait(caught.id()).await, Status::Failed, "the database was copied");
    assert_eq!(rig.host.virsh().state("dev"), State::Running);
}

#[tokio::test(start_paused = true)]
async fn a_record_of_format_1_outranks_a_description_only_if_the_domain_bears_it_out() {
    let attach_late = attach("dev", json!({ "serial": "late", "size": "1MiB" }));
    for change in [rebuild("dev"), attach_late] {
        for database_has_the_change in [true, false] {
            let mut rig = Rig::new().await;
            rig.create("dev", HEALTHY, json!({})).await;
            let (old_database, old_text) = (back_up_database(&rig), rig.host.files().description(FOLDER).unwrap());
            rig.must(change.clone()).await;
            let newest = rig.record("dev");
            rig.kill().await;
            if database_has_the_change {
                rig.host.files().plant_description(FOLDER, &old_text, Trust::Trusted);
            } else {
                restore_database(&rig, &old_database);
            }
            let database = rusqlite::Connection::open(rig.database_folder().join("hostler.db")).unwrap();
            database.execute("UPDATE workspaces SET revision = 0", []).unwrap();
            drop(database);

            rig.launch().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            if !database_has_the_change {
                assert_ended(&rig.run(start("dev")).await, Status::Refused, "older than the files");
                rig.must(adopt("dev")).await;
            }
            rig.must(start("dev")).await;
            assert_eq!(rig.record("dev"), newest);
            assert_sound(&rig, "dev").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_stop_goes_by_the_record_while_the_description_cannot_be_read() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let hang = rig.host.hang(Call::Inspect(format!("{FOLDER}/workspace.json")));
    let refused = rig.run(label("dev", "a", "b")).await;
    assert_ended(&refused, Status::Refused, "did not answer");
    let began = tokio::time::Instant::now();
    rig.must(forced(stop("dev"))).await;
    assert!(began.elapsed() < Duration::from_secs(2));
    hang.release();

    rig.host.files().plant_description(FOLDER, "{", Trust::Trusted);
    assert_ended(
        &rig.run(start("dev")).await,
        Status::Refused,
        "remove it to go by the database",
    );
    rig.host.files().lose(&format!("{FOLDER}/workspace.json"));
    rig.must(start("dev")).await;
}

#[tokio::test(start_paused = true)]
async fn stop_obeys_a_label_that_only_the_description_has() {
    let mut rig = Rig::new().await;
    rig.create("dev", DEAF, json!({})).await;
    let database = back_up_database(&rig);
    rig.must(label("dev", "protected", "true")).await;
    rig.kill().await;
    restore_database(&rig, &database);
    rig.launch().await;
    assert_ended(&rig.run(forced(stop("dev"))).await, Status::Refused, "protected");
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_waits_for_an_ignition_config_that_was_lost() {
    let mut rig = Rig::new().await;
    let create = create_with_everything(&rig, json!({})).await;
    lose_database(&mut rig).await;
    rig.must(adopt("dev")).await;
    assert_ended(
        &rig.run(rebuild("dev")).await,
        Status::Refused,
        "give `ignition` in the spec again",
    );
    rig.must(create).await;
    rig.must(rebuild("dev")).await;
    assert!(rig.record("dev").root.as_ref().unwrap().ignition.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_workspace_whose_paths_outgrow_the_limit_on_input_is_there_after_a_restart() {
    let mut rig = Rig::new().await;
    let mut folder = "/srv".to_owned();
    while folder.len() < 3984 {
        folder = format!("{folder}/{}", "d".repeat(198));
        rig.host.files().put(&folder, FakeFile::folder());
    }
    rig.create("dev", HEALTHY, json!({ "storage": { "dir": folder } }))
        .await;
    let before = rig.record("dev");
    assert!(rig.root("dev").len() > 4000);

    rig.restart().await;
    assert_eq!(rig.record("dev"), before);
    rig.must(rebuild("dev")).await;
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_is_away_when_the_database_is_lost_loses_neither_its_images_nor_its_workspace() {
    let mut rig = Rig::new().await;
    rig.host.files().put("/srv/pool", FakeFile::folder());
    let unmounted = rig.host.files().copy("/srv/pool");
    rig.create("dev", HEALTHY, json!({ "storage": { "dir": "/srv/pool" } }))
        .await;
    rig.must(rebuild_with("dev", json!({ "image": ANOTHER }))).await;
    rig.must(stop("dev")).await;
    let (before, mounted) = (rig.record("dev"), rig.host.files().copy("/srv/pool"));
    rig.host.files().replace_with(&unmounted);
    lose_database(&mut rig).await;

    let pruned = rig.must(prune_all()).await;
    assert!(pruned.warnings.concat().contains("may not be mounted"), "{pruned:#?}");
    rig.must(adopt("dev")).await;
    rig.must(prune_all()).await;
    assert_eq!(rig.host.files().below("/state/images").len(), 2);

    rig.host.files().replace_with(&mounted);
    assert_ended(&rig.run(start("dev")).await, Status::Refused, "run `hostler adopt dev`");
    rig.must(adopt("dev")).await;
    assert_eq!(rig.record("dev"), before);
    rig.must(task("dev", Task::Rollback)).await;
    rig.must(start("dev")).await;
}

#[tokio::test(start_paused = true)]
async fn a_start_replaces_a_description_that_is_missing_or_another_workspaces() {
    let rig = Rig::new().await;
    rig.create_stopped("dev").await;
    rig.create_stopped("other").await;
    let own = rig.host.files().description(FOLDER);
    rig.host.files().lose(&format!("{FOLDER}/workspace.json"));
    rig.must(start("dev")).await;
    assert_eq!(rig.host.files().description(FOLDER), own);

    rig.must(stop("dev")).await;
    let others = rig.host.files().description("/state/workspaces/other").unwrap();
    rig.host.files().plant_description(FOLDER, &others, Trust::Trusted);
    rig.must(start("dev")).await;
    assert_eq!(rig.host.files().description(FOLDER), own);
}
