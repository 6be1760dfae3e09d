//! What a root gets at its first boot: SSH keys, and user-data as people save it.

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_core::operation::{Operation, Status};
use hostler_core::request::{Disruption, Task};
use hostler_core::spec::SshKey;
use hostler_fake_host::FakeFile;
use serde_json::json;

use crate::requests::*;
use crate::rig::{HEALTHY, Rig, assert_ended, assert_shows};
use crate::view::assert_sound;

pub const MINE: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGMNhvKVoHg3MQv4F+WKyRh2v7RXmfz2QLD36fjjCI4j me";
const YOURS: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINrYZFb1PnB8LoCoOg/z87XVbzsjKlcEEyfEY+Kjic5r you";
const USER_DATA: &str = "#cloud-config\npackages: [git]\n";

/// All that is on the seed in the guest's drive.
fn seed(rig: &Rig, name: &str) -> Option<String> {
    let target = rig.record(name).seed.clone()?.target;
    let domain = rig.host.virsh().domain(name)?;
    let path = domain.current().drive(&target)?.path.clone()?;
    // After its label, the fake host's CD has a line for each file: its name, and its content in base64.
    let listing = rig.host.files().get(&path)?.text();
    let files = listing.lines().filter_map(|line| line.split_once(' '));
    let bytes: Vec<u8> = files
        .flat_map(|(_, content)| BASE64_STANDARD.decode(content).unwrap())
        .collect();
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn pending(operation: &Operation) -> Vec<&str> {
    operation.targets[0].pending.iter().map(|it| &*it.key).collect()
}

#[tokio::test(start_paused = true)]
async fn keys_alone_make_a_seed_and_user_data_comes_and_goes_beside_them() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "ssh_keys": [MINE] })).await;
    assert!(seed(&rig, "dev").unwrap().contains(MINE));
    assert_eq!(rig.dry_run(update("dev", json!({}))).await.steps, []);

    rig.must(update("dev", json!({ "cloud_init": { "user_data": USER_DATA } })))
        .await;
    let with_both = seed(&rig, "dev").unwrap();
    assert!(with_both.contains(MINE) && with_both.contains(USER_DATA), "{with_both}");

    let unset_text = rig.must(unset("dev", "cloud_init")).await;
    let with_keys = seed(&rig, "dev").unwrap();
    assert!(
        with_keys.contains(MINE) && !with_keys.contains(USER_DATA),
        "{with_keys}"
    );
    assert_eq!(pending(&unset_text), [""; 0]);
    assert_eq!(rig.dry_run(unset("dev", "cloud_init")).await.steps, []);
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn other_keys_are_pending_for_as_long_as_the_root_has_the_old_ones() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "ssh_keys": [MINE] })).await;
    let renamed = rig
        .must(update("dev", json!({ "ssh_keys": [format!("{MINE} again")] })))
        .await;
    assert_eq!(pending(&renamed), [""; 0]);

    let changed = rig.must(update("dev", json!({ "ssh_keys": [YOURS] }))).await;
    let [mine, yours] = [MINE, YOURS].map(|key| parsed::<SshKey>(key).fingerprint());
    assert_shows(&changed, &format!("rebuild set ssh_keys: {mine} -> {yours}"));
    assert_eq!(changed.targets[0].pending[0].remedy, "`hostler rebuild dev` applies it");
    assert!(seed(&rig, "dev").unwrap().contains(MINE));

    assert_eq!(pending(&rig.must(rebuild("dev")).await), [""; 0]);
    let rebuilt = seed(&rig, "dev").unwrap();
    assert!(rebuilt.contains(YOURS) && !rebuilt.contains(MINE), "{rebuilt}");
    assert_eq!(pending(&rig.must(task("dev", Task::Rollback)).await), ["ssh_keys"]);

    rig.must(clone("dev", "copy", None)).await;
    assert_eq!(rig.record("copy").spec.ssh_keys, Some(vec![parsed(MINE)]));
    assert!(seed(&rig, "copy").unwrap().contains(MINE));

    assert_eq!(pending(&rig.must(unset("dev", "ssh_keys")).await), ["ssh_keys"]);
    rig.must(up_to(Disruption::Reimage, update("dev", json!({})))).await;
    assert_eq!(seed(&rig, "dev"), None);
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn flatcar_gets_its_keys_through_ignition_with_no_table_for_it() {
    let rig = Rig::new().await;
    let image = rig.host.files().put_upload(FakeFile::image("flatcar"));
    rig.must(put_image("flatcar", image)).await;
    rig.create("dev", "flatcar", json!({ "ssh_keys": [MINE] })).await;
    let rebuilt = rig.must(rebuild_with("dev", json!({ "ssh_keys": [YOURS] }))).await;
    assert_eq!(pending(&rebuilt), [""; 0]);

    let file = rig.record("dev").root.clone().unwrap().ignition.unwrap();
    let config: serde_json::Value = rig.host.files().get(&file.path).unwrap().text().parse().unwrap();
    let users = json!([{ "name": "core", "sshAuthorizedKeys": [YOURS] }]);
    assert_eq!(
        (&*file.key, &config["passwd"]["users"]),
        ("opt/org.flatcar-linux/config", &users)
    );
    assert_eq!(seed(&rig, "dev"), None);
}

#[tokio::test(start_paused = true)]
async fn after_the_database_is_lost_only_a_seed_that_had_text_stands_in_the_way_of_other_keys() {
    let mut rig = Rig::new().await;
    rig.create("plain", HEALTHY, json!({ "ssh_keys": [MINE] })).await;
    let with_text = json!({ "ssh_keys": [MINE], "cloud_init": { "user_data": USER_DATA } });
    rig.create("configured", HEALTHY, with_text).await;
    rig.kill().await;
    std::fs::remove_dir_all(rig.database_folder()).unwrap();
    std::fs::create_dir(rig.database_folder()).unwrap();
    rig.launch().await;
    let with_other_keys = |name| rebuild_with(name, json!({ "ssh_keys": [YOURS] }));

    rig.must(adopt("plain")).await;
    rig.must(with_other_keys("plain")).await;
    assert!(seed(&rig, "plain").unwrap().contains(YOURS));

    rig.must(adopt("configured")).await;
    let refused = rig.run(with_other_keys("configured")).await;
    assert_ended(&refused, Status::Refused, "give `cloud_init` in the spec again");
    rig.must(rebuild("configured")).await;
    assert!(seed(&rig, "configured").unwrap().contains(USER_DATA));
}

#[tokio::test(start_paused = true)]
async fn user_data_loses_its_byte_order_mark_and_what_cloud_init_would_ignore_gets_a_warning() {
    let rig = Rig::new().await;
    // The second is `#!/bin/sh` in UTF-16.
    let marked = [
        (json!({ "user_data": format!("\u{feff}{USER_DATA}") }), USER_DATA),
        (
            json!({ "user_data_base64": "//4jACEALwBiAGkAbgAvAHMAaAA=" }),
            "#!/bin/sh",
        ),
    ];
    for (cloud_init, text) in marked {
        let started = rig
            .must(start_with("dev", json!({ "image": HEALTHY, "cloud_init": cloud_init })))
            .await;
        let seed = seed(&rig, "dev").unwrap();
        assert!(
            seed.contains(text) && !seed.contains(['\u{feff}', '\u{fffd}']),
            "{seed:?}"
        );
        assert!(started.warnings.is_empty(), "{:?}", started.warnings);
    }
    let headless = json!({ "cloud_init": { "user_data": "packages: [git]" } });
    let plan = rig.dry_run(update("dev", headless)).await;
    assert!(plan.warnings[0].contains("cloud-init will ignore the user-data"));
}
