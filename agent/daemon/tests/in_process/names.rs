//! A workspace is known by its domain's UUID, and a domain may have any name that libvirt accepts.

use hostler_core::domain::State;
use hostler_core::operation::{Operation, Status};
use hostler_core::problem::Reason;
use hostler_core::request::{Disposal, Request, Task};
use hostler_fake_host::{FakeFile, FakeHost, foreign_domain};
use hostlerd::access::{Caller, ClientRule, Rules};
use serde_json::{Value, json};

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{ANOTHER, HEALTHY, Rig, assert_ended, at_step, caller, effects, soon};
use crate::view::assert_sound;

fn spec() -> Value {
    json!({ "image": HEALTHY, "labels": { "team": "data" }, "disks": [{ "serial": "home", "size": "1MiB" }] })
}

/// The workspace `old` is stopped, and its domain is named `new`.
async fn renamed(spec: Value) -> Rig {
    let mut config = FakeHost::default_config();
    config.adopt = vec!["new".to_owned()];
    let rig = Rig::on(config, "").await;
    rig.host.files().mount("/srv/pool");
    rig.must(start_with("old", spec)).await;
    rig.must(stop("old")).await;
    rig.host.virsh().domrename("old", "new");
    rig
}

async fn run_as_client_of(rig: &Rig, workspaces: &[&str], request: Request) -> Operation {
    let rules = Rules::default();
    rules.replace(vec![ClientRule {
        name: "ci".to_owned(),
        verbs: vec!["*".to_owned()],
        workspaces: workspaces.iter().map(ToString::to_string).collect(),
    }]);
    let name = "ci".to_owned();
    let client = Caller::Remote { name, rules };
    let handle = rig.send_as(client.clone(), request, None, false).await.unwrap();
    let mut operation = soon(handle.ended()).await;
    rig.agent().screen(&client).operation(&mut operation);
    operation
}

#[tokio::test(start_paused = true)]
async fn a_renamed_workspace_is_seen_and_stopped_and_nothing_else_acts_on_either_name() {
    let rig = renamed(spec()).await;
    rig.host.virsh().start("new");
    let listed = rig.agent().views().list().await.unwrap().remove(0).listed;
    let details = rig.agent().views().details(parsed("old"), &caller()).await.unwrap();
    for shown in [listed, details.summary.listed] {
        assert_eq!(shown.state, State::Running);
        assert!(
            shown
                .record
                .needs_repair
                .as_ref()
                .unwrap()
                .contains("`hostler adopt new`")
        );
    }

    let stopped = rig.must(stop("old")).await;
    assert_eq!(stopped.targets[0].state, Some(State::Off));
    assert_eq!(rig.host.virsh().state("new"), State::Off);

    let files = rig.host.files().all();
    for name in ["old", "new"] {
        for request in [
            start(name),
            start_with(name, spec()),
            rebuild(name),
            delete(name, Disposal::Delete),
            label(name, "a", "b"),
        ] {
            assert_ended(
                &rig.run(request).await,
                Status::Refused,
                "`hostler adopt new` moves its record",
            );
        }
    }
    assert_eq!(
        Vec::from_iter(rig.host.files().all().keys()),
        Vec::from_iter(files.keys())
    );
    rig.host.virsh().domrename("new", "old");
    rig.must(start("old")).await;
}

#[tokio::test(start_paused = true)]
async fn adopt_moves_the_record_and_a_new_workspace_of_the_old_name_gets_a_folder_of_its_own() {
    let mut in_pool = spec();
    in_pool["storage"] = json!({ "dir": "/srv/pool" });
    for spec in [spec(), in_pool] {
        let mut rig = renamed(spec.clone()).await;
        let before = rig.record("old");
        assert_eq!(effects(&rig.must(adopt("new")).await), ["now adopt: old -> new"]);
        rig.restart().await;
        assert!(rig.journal().record("old").is_none());
        let moved = rig.record("new");
        assert_eq!(
            (&moved.disks, &moved.root, &moved.labels),
            (&before.disks, &before.root, &before.labels)
        );

        let started = rig.must(start_with("new", spec.clone())).await;
        assert_eq!(effects(&started), ["now power: off -> running"]);
        assert_eq!(started.targets[0].pending, []);
        rig.must(start_with("old", spec)).await;
        assert_eq!(rig.record("old").folder.to_string(), format!("{}+2", moved.folder));
        rig.must(delete("old", Disposal::Delete)).await;

        rig.must(rebuild("new")).await;
        assert_sound(&rig, "new").await;
        rig.must(delete("new", Disposal::Delete)).await;
        assert!(!rig.host.files().exists(&moved.folder));
    }
}

#[tokio::test(start_paused = true)]
async fn a_renamed_workspace_is_taken_back_after_the_database_is_lost() {
    for was_moved in [false, true] {
        let mut rig = renamed(spec()).await;
        if was_moved {
            rig.must(adopt("new")).await;
        }
        rig.kill().await;
        std::fs::remove_dir_all(rig.database_folder()).unwrap();
        std::fs::create_dir(rig.database_folder()).unwrap();
        rig.launch().await;

        let creation = start_with("old", json!({ "image": HEALTHY }));
        assert_ended(&rig.run(creation.clone()).await, Status::Refused, "`hostler adopt new`");
        rig.must(adopt("new")).await;
        assert!(rig.record("new").disk("home").unwrap().is_managed());
        rig.must(creation).await;
        rig.must(start_with("new", spec())).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_released_domain_brings_its_disks_along_to_its_new_name() {
    let rig = renamed(spec()).await;
    rig.must(task("old", Task::Release)).await;
    rig.must(adopt("new")).await;
    assert!(rig.journal().record("old").is_none());
    assert!(rig.record("new").disk("home").unwrap().attached);
    rig.must(start("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_record_does_not_move_over_kept_disks_or_for_a_client_of_only_the_new_name() {
    let rig = renamed(spec()).await;
    let refused = run_as_client_of(&rig, &["new"], adopt("new")).await;
    assert_ended(&refused, Status::Refused, "is the workspace `(hidden)`");
    assert_eq!(refused.problem.unwrap().reason, Reason::NotAuthorized);

    rig.must(start_with("other", spec())).await;
    rig.must(delete("other", Disposal::Keep)).await;
    rig.host.virsh().domrename("new", "other");
    assert_ended(
        &rig.run(adopt("other")).await,
        Status::Refused,
        "`virsh domrename other old`",
    );
    rig.host.virsh().domrename("other", "old");
    rig.must(start("old")).await;
    assert!(rig.record("other").disk("home").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_record_does_not_move_under_an_operation_that_began_before_the_renaming() {
    let rig = Rig::new().await;
    rig.create("old", HEALTHY, json!({})).await;
    rig.must(stop("old")).await;
    rig.faults.set([(At::Kind("record"), Fault::Hang)]);
    let labelling = rig.submit(label("old", "team", "web")).await;
    at_step(&labelling, "record").await;
    rig.host.virsh().domrename("old", "new");
    assert_eq!(rig.run(adopt("new")).await.problem.unwrap().reason, Reason::Busy);
}

#[tokio::test(start_paused = true)]
async fn a_domain_of_any_name_is_adopted_and_takes_every_verb() {
    let long = "long ".repeat(45);
    for name in ["Home Assistant", "..", "-n", "Bob's `vm`, v2", "仮想\tマシン", &long] {
        let rig = Rig::new().await;
        rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
        rig.host.virsh().define(&foreign_domain(name, "/srv/theirs.qcow2"));
        for request in [
            adopt(name),
            start(name),
            attach(name, json!({ "serial": "home", "size": "1MiB" })),
            rebuild_with(
                name,
                json!({ "image": ANOTHER, "cloud_init": { "user_data": "#cloud-config" } }),
            ),
            task(name, Task::Rollback),
            hibernate(name),
            start(name),
        ] {
            rig.must(request).await;
        }
        let folder = rig.record(name).folder.clone();
        assert_eq!(folder.parent().as_deref(), Some("/state/workspaces"));

        let disk = json!({ "serial": "db", "path": "/srv/theirs.qcow2", "format": "qcow2" });
        rig.create("mine", HEALTHY, json!({})).await;
        let refused = run_as_client_of(&rig, &["mine"], attach("mine", disk)).await;
        assert_ended(&refused, Status::Refused, "the workspace `(hidden)`");
        rig.must(delete(name, Disposal::Delete)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_domain_can_give_a_workspace_a_name_that_is_not_plain() {
    let rig = Rig::new().await;
    let name = "no such";
    for request in [
        start_with(name, spec()),
        update(name, spec()),
        adopt(name),
        stop(name),
        delete(name, Disposal::Keep),
    ] {
        let problem = rig.run(request).await.problem.unwrap();
        assert_eq!(problem.reason, Reason::InvalidInput, "{problem}");
        assert!(problem.message.contains("at most 120 letters"), "{problem}");
    }
}
