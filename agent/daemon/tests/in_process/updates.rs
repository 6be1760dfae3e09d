//! `update`, `restart`, and the spec that `get` gives.

use hostler_core::domain::{Edit, Part, State};
use hostler_core::names::Sensitive;
use hostler_core::operation::Status;
use hostler_core::request::{Disruption, Task};
use hostler_core::spec::{Spec, SpecKey};
use hostler_fake_host::{FakeFile, foreign_domain};
use serde_json::{Value, json};

use crate::requests::*;
use crate::rig::{ANOTHER, HEALTHY, Rig, assert_ended, assert_shows, caller};
use crate::view::assert_sound;

const URL: &str = "https://me:password@example.org/base.img";

/// A spec with every key, for a host that has all that it names.
async fn full_spec(rig: &Rig) -> Value {
    let files = rig.host.files();
    files.put("/srv/pool", FakeFile::folder());
    files.put("/srv/shared", FakeFile::folder());
    files.put("/srv/db.raw", FakeFile::ext4_disk("db"));
    rig.must(put_iso("tools", files.put_upload(FakeFile::image("tools"))))
        .await;
    json!({
        "image": URL, "image_sha256": files.serve("https://example.org/base.img", FakeFile::image("base")), "clone": "full", "root_size": "1GiB",
        "cpus": 3, "memory": "3GiB", "guest_os": "linux", "machine": "q35", "firmware": "bios", "secure_boot": false,
        "tpm": true, "cpu_mode": "host-model", "graphics": "vnc", "graphics_listen": "127.0.0.2",
        "disk_bus": "virtio", "cdrom_bus": "scsi", "autostart": true, "restart": "on-crash", "storage": { "dir": "/srv/pool" },
        "boot": { "order": ["cdrom", "disk"] }, "labels": { "team": "data", "tier": "gold" },
        "ready": { "agent": true }, "stop": { "timeout": "1m" }, "networks": [{ "user": true }, { "user": true }],
        "cpu_shares": 50, "disk_limits": { "iops": 9 }, "network_limits": { "inbound": "0" },
        "snapshots": { "before_rebuild": true }, "ssh_keys": [crate::first_boot::MINE],
        "cdroms": [{ "iso": "tools" }], "shares": [{ "path": "/srv/shared", "tag": "shared" }],
        "cloud_init": { "user_data_base64": "I2Nsb3VkLWNvbmZpZw==", "meta_data": "a: b" },
        "ignition": { "config": r#"{"ignition":{"version":"3.3.0"}}"# },
        "disks": [{ "serial": "home", "size": "1MiB" }, { "serial": "db", "path": "/srv/db.raw", "format": "raw" }],
    })
}

async fn shown_spec(rig: &Rig, name: &str) -> Spec {
    rig.agent().views().details(parsed(name), &caller()).await.unwrap().spec
}

#[tokio::test(start_paused = true)]
async fn the_spec_that_get_gives_plans_nothing_when_it_is_sent_back() {
    let rig = Rig::new().await;
    rig.must(start_with("dev", full_spec(&rig).await)).await;
    rig.must(label("dev", "team", "web")).await;
    rig.must(attach(
        "dev",
        json!({ "serial": "more", "size": "1MiB", "bus": "scsi" }),
    ))
    .await;
    let shown = shown_spec(&rig, "dev").await;
    // An image is verified in only one way.
    let mut keys = SpecKey::ALL.iter().filter(|key| !key.is_about_image());
    assert!(keys.all(|key| key.value_in(&shown).is_some()) && shown.image_sha256.is_some());
    let sent = serde_json::to_value(&shown).unwrap();
    assert!(!sent.to_string().contains("password") && !sent.to_string().contains("3.3.0"));

    for request in [update("dev", sent.clone()), start_with("dev", sent.clone())] {
        let plan = rig.dry_run(up_to(Disruption::Reimage, request)).await;
        assert_eq!((plan.steps, plan.effects), (Vec::new(), Vec::new()));
    }
    let copied = rig.run(start_with("copy", sent)).await;
    assert_ended(
        &copied,
        Status::Refused,
        "stands for a text that this workspace does not have",
    );
}

#[tokio::test(start_paused = true)]
async fn each_key_that_is_unset_returns_to_what_a_new_workspace_has() {
    let rig = Rig::new().await;
    rig.must(update("dev", full_spec(&rig).await)).await;
    rig.must(update("plain", json!({ "image": HEALTHY }))).await;
    for key in SpecKey::ALL {
        let operation = rig.run(unset("dev", key.as_str())).await;
        assert_eq!(
            operation.status == Status::Refused,
            key.is_about_image() || *key == SpecKey::Disks,
            "{key}: {}",
            operation.summary()
        );
    }
    let [dev, plain] = ["dev", "plain"].map(|name| rig.host.virsh().domain(name).unwrap());
    let (mut settings, mut defaults) = (dev.persistent.settings().unwrap(), plain.persistent.settings().unwrap());
    for all in [&mut settings, &mut defaults] {
        all.remove(&parsed("networks"));
        all.remove(&parsed("boot"));
        all.remove(&parsed("cpu_shares"));
    }
    assert_eq!(settings, defaults);
    assert_eq!(dev.persistent.interfaces.len(), plain.persistent.interfaces.len());
    assert!(
        dev.persistent
            .drives
            .iter()
            .all(|drive| !drive.is_cdrom || !drive.has_source)
    );
    assert!(dev.persistent.other_files.is_empty() && rig.record("dev").labels.is_empty());
    assert_eq!((dev.state, rig.host.guest("dev").counts().boots), (State::Off, 0));
    rig.must(rebuild("dev")).await;
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn an_update_restarts_a_running_guest_only_within_its_ceiling_and_wakes_none() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let pending = rig.must(update("dev", json!({ "cpus": 4 }))).await;
    assert_eq!(pending.targets[0].pending[0].key, "cpus");
    rig.must(up_to(Disruption::Shutdown, update("dev", json!({})))).await;
    assert_eq!(rig.host.virsh().domain("dev").unwrap().live.unwrap().cpus, 4);

    rig.must(hibernate("dev")).await;
    let spec = json!({ "cpus": 8, "disks": [{ "serial": "home", "size": "1MiB" }] });
    let saved = rig.must(up_to(Disruption::Shutdown, update("dev", spec))).await;
    assert_shows(&saved, "next-boot attach-disk home: - -> 1MiB");
    assert_eq!(rig.host.virsh().state("dev"), State::Saved);
    rig.must(task("dev", Task::Restart)).await;
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn an_adopted_domains_secrets_move_to_the_bus_that_its_spec_names_later() {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
    rig.host.virsh().define(&foreign_domain("theirs", "/srv/theirs.qcow2"));
    let cd = "<disk type='file' device='cdrom'><target dev='sda' bus='sata'/></disk>";
    rig.host.virsh().edit("theirs", &[Edit::new(Part::drive("sda"), [cd])]);
    rig.must(adopt("theirs")).await;
    let token = [(parsed("TOKEN"), Sensitive::new("a"))].into();
    rig.must(start_with_secrets("theirs", Value::Null, token)).await;
    let bus_of_secrets = || {
        let drive = rig.record("theirs").secrets_medium.clone().unwrap().target;
        let live = rig.host.virsh().domain("theirs").unwrap().live.unwrap();
        live.drive(&drive)
            .filter(|drive| drive.has_source)
            .map(|drive| drive.bus.clone())
    };
    assert_eq!(bus_of_secrets().as_deref(), Some("sata"));
    rig.must(up_to(
        Disruption::Shutdown,
        start_with("theirs", json!({ "cdrom_bus": "scsi" })),
    ))
    .await;
    assert_eq!(bus_of_secrets().as_deref(), Some("scsi"));
}

#[tokio::test(start_paused = true)]
async fn a_hibernated_guest_is_not_restored_for_a_new_root() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.must(hibernate("dev")).await;
    let updated = rig
        .must(up_to(Disruption::Reimage, update("dev", json!({ "image": ANOTHER }))))
        .await;
    assert_eq!(updated.targets[0].pending[0].key, "image");
    assert_eq!(rig.host.virsh().state("dev"), State::Saved);
}

#[tokio::test(start_paused = true)]
async fn a_bridge_is_not_taken_for_the_network_of_the_same_name() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "networks": [{ "network": "default" }] }))
        .await;
    rig.must(update("dev", json!({ "networks": [{ "bridge": "default" }] })))
        .await;
    assert!(!rig.host.virsh().domain("dev").unwrap().persistent.interfaces[0].on_network);
}
