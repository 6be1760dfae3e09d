//! `image = "blank"`: an empty root to install onto.

use hostler_core::operation::Status;
use hostler_core::request::Task;
use hostler_core::units::Size;
use hostler_fake_host::FakeFile;
use serde_json::json;

use crate::requests::*;
use crate::rig::{Rig, assert_ended};

#[tokio::test(start_paused = true)]
async fn a_blank_root_needs_a_size_and_is_rebuilt_rolled_back_and_cloned_as_any_other() {
    let rig = Rig::new().await;
    let sizeless = rig.run(start_with("dev", json!({ "image": "blank" }))).await;
    assert_ended(&sizeless, Status::Refused, "needs `root_size`");

    rig.create("dev", "blank", json!({ "root_size": "8MiB" })).await;
    let root = rig.host.files().get(&rig.root("dev")).unwrap();
    assert_eq!((root.size(), root.backing()), (Size::mib(8), None));
    rig.write("dev", "root", "installed");
    assert_eq!(rig.must(start("dev")).await.targets[0].pending, []);

    rig.must(forced(rebuild("dev"))).await;
    assert_eq!(rig.read("dev", "root"), "");
    rig.must(forced(task("dev", Task::Rollback))).await;
    rig.must(prune_all()).await;
    rig.must(clone("dev", "twin", None)).await;
    rig.must(publish("dev", "golden")).await;
    rig.create("child", "golden", json!({})).await;
    for name in ["dev", "twin", "child"] {
        assert_eq!(rig.read(name, "root"), "installed", "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_image_that_is_called_blank_wins() {
    let rig = Rig::new().await;
    let digest = rig.host.files().put_upload(FakeFile::image("stored"));
    rig.must(put_image("blank", digest)).await;
    rig.create("dev", "blank", json!({})).await;
    assert_eq!(rig.read("dev", "root"), "stored");
}
