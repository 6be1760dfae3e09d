//! A client may cause an effect only if its rules allow a verb that stands for it, and reaches no other's disks.

use hostler_core::operation::{Operation, Status};
use hostler_core::problem::Reason;
use hostler_core::record::Secrets;
use hostler_core::request::{Disruption, Request, Task};
use hostler_fake_host::FakeFile;
use hostlerd::access::{Caller, ClientRule, Rules};
use serde_json::json;

use crate::requests::*;
use crate::rig::{ANOTHER, HEALTHY, Rig, assert_ended, soon};

async fn run_with(rig: &Rig, verbs: &[&str], request: Request) -> Operation {
    let rules = Rules::default();
    rules.replace(vec![ClientRule {
        name: "ci".to_owned(),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        workspaces: vec!["dev".to_owned()],
    }]);
    let name = "ci".to_owned();
    let handle = rig.send_as(Caller::Remote { name, rules }, request, None, false).await;
    soon(handle.unwrap().ended()).await
}

#[tokio::test(start_paused = true)]
async fn no_flag_lends_a_client_the_power_of_a_verb_that_it_lacks() {
    let rekeyed = Task::Start {
        spec: None,
        secrets: Secrets::new(),
        rebuild_key: Some("new".to_owned()),
    };
    let (more_cpus, new_image) = (json!({ "cpus": 4 }), json!({ "image": ANOTHER }));
    for (verbs, request, lacking) in [
        (&["start", "stop"][..], task("dev", rekeyed.clone()), "rebuild"),
        (&["start", "rollback"], task("dev", rekeyed), "rebuild"),
        (
            &["start", "stop"],
            up_to(Disruption::Reimage, start_with("dev", new_image.clone())),
            "rebuild",
        ),
        (
            &["update", "stop"],
            up_to(Disruption::Reimage, update("dev", new_image)),
            "rebuild",
        ),
        (
            &["start"],
            forced(up_to(Disruption::Shutdown, start_with("dev", more_cpus.clone()))),
            "stop",
        ),
        (
            &["update"],
            up_to(Disruption::Shutdown, update("dev", more_cpus)),
            "stop",
        ),
    ] {
        let rig = Rig::new().await;
        rig.create("dev", HEALTHY, json!({})).await;
        let refused = run_with(&rig, verbs, request.clone()).await;
        assert_ended(&refused, Status::Refused, &format!("may not use `{lacking}` on `dev`"));
        assert_eq!(refused.problem.unwrap().reason, Reason::NotAuthorized);
        assert_eq!(rig.host.guest("dev").counts().boots, 1);

        let allowed = run_with(&rig, &[verbs, &[lacking]].concat(), request).await;
        assert_eq!(
            (allowed.status, rig.host.guest("dev").counts().boots),
            (Status::Succeeded, 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn start_alone_creates_a_workspace_with_disks_and_labels_and_revives_a_crashed_guest() {
    let rig = Rig::new().await;
    let spec = json!({ "image": HEALTHY, "labels": { "a": "b" }, "disks": [{ "serial": "home", "size": "1MiB" }] });
    assert_eq!(
        run_with(&rig, &["start"], start_with("dev", spec)).await.status,
        Status::Succeeded
    );
    rig.host.guest("dev").crash();
    assert_eq!(run_with(&rig, &["start"], start("dev")).await.status, Status::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn no_key_of_a_spec_leads_to_a_disk_that_another_workspace_writes_to() {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/data/db.raw", FakeFile::ext4_disk("db"));
    rig.host
        .files()
        .put("/srv/on-top.qcow2", FakeFile::overlay("/srv/data/db.raw"));
    let disk = json!({ "serial": "db", "path": "/srv/data/db.raw", "format": "raw" });
    rig.create("other", HEALTHY, json!({ "disks": [disk] })).await;
    for spec in [
        json!({ "image": "/srv/data/db.raw" }),
        json!({ "image": "/srv/on-top.qcow2" }),
        json!({ "image": HEALTHY, "boot": { "kernel": "/srv/data/db.raw" } }),
        json!({ "image": HEALTHY, "shares": [{ "path": "/srv/data", "tag": "data" }] }),
        json!({ "image": HEALTHY, "disks": [{ "serial": "db", "path": "/srv/data/db.raw", "format": "raw", "read_only": true }] }),
    ] {
        let refused = run_with(&rig, &["*"], start_with("dev", spec.clone())).await;
        assert_eq!(
            refused.problem.map(|problem| problem.reason),
            Some(Reason::HostRule),
            "{spec}"
        );
    }
}
