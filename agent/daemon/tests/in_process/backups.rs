//! The agent's side of a backup: what it holds, what it sends, and what policy is told.

use hostler_core::backup::Manifest;
use hostler_core::domain::State;
use hostler_core::names::Sensitive;
use hostler_core::operation::Status;
use hostler_core::request::Disposal;
use hostler_fake_host::{FakeFile, Role};
use serde_json::json;

use crate::requests::*;
use crate::rig::{HEALTHY, Rig, admitted, assert_ended, caller, pass};
use crate::view::assert_sound;

/// What a client has of a backup.
pub struct Copy {
    pub manifest: Manifest,
    files: Vec<FakeFile>,
}

impl Copy {
    pub async fn read(rig: &Rig, name: &str, id: &str) -> Self {
        let contents = rig
            .agent()
            .views()
            .backup(parsed(name), &parsed(id), &caller())
            .await
            .unwrap();
        let mut manifest = contents.manifest;
        let mut files = Vec::new();
        for listed in manifest.files_mut() {
            let mut bytes = vec![0; listed.bytes as usize];
            contents.files[&listed.key].file.read_exact_at(&mut bytes, 0).unwrap();
            let file = FakeFile::with_bytes(bytes);
            listed.sha256 = Some(file.digest());
            files.push(file);
        }
        Self { manifest, files }
    }

    pub async fn make(rig: &Rig, name: &str, external: bool) -> Self {
        rig.must(begin_backup(name, "nightly", external)).await;
        let copy = Self::read(rig, name, "nightly").await;
        rig.must(finish_backup(name, "nightly", true)).await;
        copy
    }

    pub fn upload(&self, rig: &Rig) {
        for file in &self.files {
            rig.host.files().put_upload(file.clone());
        }
    }
}

async fn rig_with_data() -> Rig {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/db.raw", FakeFile::ext4_disk("db:"));
    let disks =
        json!([{ "serial": "home", "size": "1MiB" }, { "serial": "db", "path": "/srv/db.raw", "format": "raw" }]);
    let spec = json!({ "image": HEALTHY, "disks": disks, "labels": { "team": "data" } });
    rig.must(start_with_secrets(
        "dev",
        spec,
        [(parsed("TOKEN"), Sensitive::new("pl4nted"))].into(),
    ))
    .await;
    for serial in ["root", "home", "db"] {
        rig.write("dev", serial, "+one");
    }
    rig
}

#[tokio::test(start_paused = true)]
async fn a_workspace_moves_to_another_host_with_its_identity_and_without_its_secrets() {
    let source = rig_with_data().await;
    let copy = Copy::make(&source, "dev", true).await;
    assert_sound(&source, "dev").await;
    assert!(!copy.manifest.to_json().contains("pl4nted"));
    assert!(copy.files.iter().all(|file| !file.text().contains("pl4nted")));

    let target = Rig::new().await;
    assert_ended(
        &target.run(restore_backup("dev", &copy.manifest)).await,
        Status::Refused,
        "upload each file",
    );
    copy.upload(&target);
    target.must(restore_backup("dev", &copy.manifest)).await;
    assert_eq!(target.host.virsh().state("dev"), State::Off);
    assert_eq!(target.host.files().with_roles(&[Role::Upload]), []);
    assert_sound(&target, "dev").await;

    let (old, new) = (source.record("dev"), target.record("dev"));
    assert_eq!(
        (&old.uuid, &old.labels, &old.spec.networks),
        (&new.uuid, &new.labels, &new.spec.networks)
    );
    assert!(new.secrets.is_empty() && new.disk("db").unwrap().is_managed());
    target.must(start("dev")).await;
    for serial in ["root", "home", "db"] {
        assert_eq!(target.read("dev", serial), source.read("dev", serial));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_beside_its_original_gets_an_identity_of_its_own_and_takes_no_name_over() {
    let rig = rig_with_data().await;
    let copy = Copy::make(&rig, "dev", false).await;
    copy.upload(&rig);
    assert_ended(
        &rig.run(restore_backup("dev", &copy.manifest)).await,
        Status::Refused,
        "exists already",
    );

    copy.upload(&rig);
    let restored = rig.must(restore_backup("old", &copy.manifest)).await;
    assert_eq!(
        restored
            .warnings
            .iter()
            .filter(|it| it.contains("not covered by the backup: `db`"))
            .count(),
        1
    );
    let (dev, old) = (rig.record("dev"), rig.record("old"));
    assert!(dev.uuid != old.uuid && dev.spec.networks != old.spec.networks);
    rig.must(start("old")).await;
}

#[tokio::test(start_paused = true)]
async fn the_spec_of_a_backup_passes_the_host_rules() {
    let rig = rig_with_data().await;
    let mut copy = Copy::make(&rig, "dev", false).await;
    let share = json!([{ "path": "/etc", "tag": "etc" }]);
    copy.manifest.spec.shares = Some(serde_json::from_value(share).unwrap());
    rig.host.files().put("/etc", FakeFile::folder());
    copy.upload(&rig);
    assert_ended(
        &rig.run(restore_backup("other", &copy.manifest)).await,
        Status::Refused,
        "allowed_paths",
    );
}

#[tokio::test(start_paused = true)]
async fn policy_knows_of_a_backup_only_once_it_is_whole_and_only_for_the_disks_that_it_has() {
    let rig = rig_with_data().await;
    let backed_up = async || {
        let plan = rig.dry_run(delete("dev", Disposal::Delete)).await;
        let disks = admitted(&plan).workspace.clone().unwrap().disks.unwrap();
        let with_backup = disks.into_iter().filter(|disk| disk.last_backup.is_some());
        Vec::from_iter(with_backup.map(|disk| disk.role.unwrap()))
    };

    rig.must(begin_backup("dev", "given-up", true)).await;
    assert_eq!(backed_up().await, [""; 0]);
    rig.must(finish_backup("dev", "given-up", false)).await;
    assert_eq!(backed_up().await, [""; 0]);

    Copy::make(&rig, "dev", false).await;
    assert_eq!(backed_up().await, ["root", "managed"]);
    Copy::make(&rig, "dev", true).await;
    rig.must(snapshot("dev", "later")).await;
    assert_eq!(backed_up().await, ["root", "managed", "external"]);

    rig.must(remove_snapshot("dev", "later")).await;
    rig.must(rebuild("dev")).await;
    rig.must(detach_and_delete("dev", "home")).await;
    rig.must(attach("dev", json!({ "serial": "home", "size": "1MiB" })))
        .await;
    assert_eq!(backed_up().await, ["external"]);
}

#[tokio::test(start_paused = true)]
async fn a_backup_under_way_holds_its_files_and_no_queue_and_is_given_up_after_three_days() {
    let rig = rig_with_data().await;
    rig.must(snapshot("dev", "early")).await;
    rig.must(begin_backup("dev", "slow", false)).await;
    let before = Copy::read(&rig, "dev", "slow").await;

    rig.write("dev", "home", "+two");
    for request in [
        remove_snapshot("dev", "early"),
        rebuild("dev"),
        rebuild("dev"),
        stop("dev"),
        prune_all(),
    ] {
        rig.must(request).await;
    }
    assert_eq!(Copy::read(&rig, "dev", "slow").await.manifest, before.manifest);

    pass(3 * 24 * 3600 - 60).await;
    assert_eq!(rig.record("dev").snapshots.len(), 1);
    pass(120).await;
    assert_eq!(rig.record("dev").snapshots, []);
    assert_eq!(rig.read("dev", "home"), "+one+two");
    assert_sound(&rig, "dev").await;
}
