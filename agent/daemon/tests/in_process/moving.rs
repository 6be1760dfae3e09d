//! Moving a managed disk from one workspace to another.

use hostler_core::operation::{Status, StepStatus};
use hostler_core::problem::Reason;
use hostler_core::request::{Disposal, Request, Task};
use hostler_fake_host::FakeFile;
use hostlerd::access::{Caller, ClientRule, Rules};
use serde_json::json;

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{HEALTHY, Rig, assert_ended, assert_shows, soon};
use crate::view::{View, assert_sound};

fn move_disk(serial: &str, source: &str) -> Request {
    move_disk_to("dev", serial, source)
}

fn move_disk_to(receiver: &str, serial: &str, source: &str) -> Request {
    let moving = Task::MoveDisk {
        source: parsed(source),
        disk: serde_json::from_value(json!({ "serial": serial })).unwrap(),
        next_boot: false,
    };
    task(receiver, moving)
}

/// `old` has the disk `home` with data on it, and `dev` has none. Both run.
async fn rig() -> Rig {
    let rig = Rig::new().await;
    rig.create(
        "old",
        HEALTHY,
        json!({ "disks": [{ "serial": "home", "size": "1MiB" }] }),
    )
    .await;
    rig.write("old", "home", "precious");
    rig.create("dev", HEALTHY, json!({})).await;
    rig
}

/// The ways in which `old` comes to have a disk that can move.
fn preparations() -> [Vec<Request>; 3] {
    [
        vec![detach("old", "home")],
        vec![delete("old", Disposal::Keep)],
        vec![clone("old", "twin", None), detach("old", "home")],
    ]
}

async fn prepared(requests: Vec<Request>) -> Rig {
    let rig = rig().await;
    for request in requests {
        rig.must(request).await;
    }
    rig
}

async fn assert_has_moved(rig: &Rig) {
    assert_eq!(rig.read("dev", "home"), "precious");
    assert_sound(rig, "dev").await;
    let left = rig.host.files().below("/state/workspaces/old");
    assert!(!left.iter().any(|path| path.contains("disk-home")), "{left:?}");
    assert_eq!(rig.record("old").disks, []);
    rig.must(delete("old", Disposal::Delete)).await;
    assert!(rig.journal().record("old").is_none() && !rig.host.files().exists("/state/workspaces/old"));
    if rig.journal().record("twin").is_some() {
        rig.write("dev", "home", " and more");
        assert_eq!(rig.read("twin", "home"), "precious");
    }
}

#[tokio::test(start_paused = true)]
async fn a_kill_before_and_after_each_step_ends_with_the_disk_moved() {
    for requests in preparations() {
        let mut rig = prepared(requests).await;
        let planned = rig.dry_run(move_disk("home", "old")).await;
        assert_shows(&planned, "now set disks.home.workspace: old -> dev");
        let at_step = |index| [Fault::DieBefore, Fault::DieAfter].map(|fault| (At::Step(index), fault));
        rig.faults.set((0..planned.steps.len()).flat_map(at_step));
        let request = Request {
            expect_plan: planned.plan_digest,
            ..move_disk("home", "old")
        };
        let (operation, deaths) = rig.run_through_deaths(request).await;
        assert_ended(&operation, Status::Succeeded, "");
        assert_eq!(deaths, 2 * planned.steps.len());
        assert_has_moved(&rig).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_up_to_the_commit_leaves_the_disk_where_it_was() {
    for requests in preparations() {
        let rig = prepared(requests).await;
        let before = View::of(&rig).state;
        let steps = rig.dry_run(move_disk("home", "old")).await.steps;
        let commit = steps.iter().position(|step| step.kind.as_str() == "record").unwrap();
        for index in 0..=commit {
            rig.faults.set([(At::Step(index), Fault::FailBefore)]);
            assert!(rig.run(move_disk("home", "old")).await.summary().contains("injected"));
            assert_eq!(View::of(&rig).state, before, "step {index}");
        }
        rig.must(move_disk("home", "old")).await;
        assert_has_moved(&rig).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_can_move_straight_back() {
    let rig = prepared(vec![
        detach("old", "home"),
        move_disk("home", "old"),
        detach("dev", "home"),
    ])
    .await;
    rig.must(move_disk_to("old", "home", "dev")).await;
    assert_eq!(rig.read("old", "home"), "precious");
    assert_sound(&rig, "old").await;
    assert_eq!(rig.record("dev").disks, []);
}

#[tokio::test(start_paused = true)]
async fn whichever_undo_of_a_move_fails_the_repair_keeps_the_data() {
    let failed_commit = (At::Kind("record"), Fault::FailBefore);
    for requests in preparations() {
        let trial = prepared(requests.clone()).await;
        trial.faults.set([failed_commit]);
        let steps = trial.run(move_disk("home", "old")).await.steps;
        let undone = (0..steps.len()).filter(|index| steps[*index].status == StepStatus::Undone);
        for index in undone {
            let rig = prepared(requests.clone()).await;
            rig.faults
                .set([failed_commit, (At::UndoOfStep(index), Fault::FailBefore)]);
            let stuck = rig.run(move_disk("home", "old")).await;
            assert_ended(&stuck, Status::UndoFailed, "run `hostler start dev`");

            rig.must(start("dev")).await;
            if rig.record("dev").disk("home").is_none() {
                rig.must(move_disk("home", "old")).await;
            }
            assert_eq!(rig.record("old").disks, []);
            rig.must(delete("old", Disposal::Delete)).await;
            assert_eq!(rig.host.files().below("/state/workspaces/old"), []);
            assert_eq!(rig.read("dev", "home"), "precious");
            assert_sound(&rig, "dev").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_name_that_could_not_be_removed_never_passes_for_a_kept_disk() {
    let rig = prepared(vec![delete("old", Disposal::Keep)]).await;
    rig.faults.set([(At::Kind("remove-file"), Fault::FailBefore)]);
    rig.run(move_disk("home", "old")).await;
    assert!(rig.host.files().exists("/state/workspaces/old/disk-home.qcow2"));

    rig.create(
        "old",
        HEALTHY,
        json!({ "disks": [{ "serial": "home", "size": "1MiB" }] }),
    )
    .await;
    assert_eq!([rig.read("old", "home"), rig.read("dev", "home")], ["", "precious"]);
    assert!(!rig.host.files().exists("/state/workspaces/old/disk-home.qcow2"));
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_something_still_holds_or_that_has_no_room_is_not_moved() {
    let rig = rig().await;
    let is_refused = async |serial, source, message| {
        assert_ended(&rig.run(move_disk(serial, source)).await, Status::Refused, message);
    };
    is_refused("home", "nobody", "there is no workspace `nobody`").await;
    is_refused("logs", "old", "`old` has no disk `logs`").await;
    is_refused("home", "old", "run `hostler detach-disk old --serial home` first").await;
    rig.host.files().put("/srv/db.raw", FakeFile::image("db"));
    rig.must(attach(
        "old",
        json!({ "serial": "db", "path": "/srv/db.raw", "format": "raw" }),
    ))
    .await;
    is_refused("db", "old", "an external disk").await;

    rig.must(snapshot("old", "monday")).await;
    let at_next_boot = Task::DetachDisk {
        serial: parsed("home"),
        next_boot: true,
        delete: false,
    };
    rig.must(task("old", at_next_boot)).await;
    is_refused("home", "old", "`hostler snapshot rm old monday`").await;
    rig.must(remove_snapshot("old", "monday")).await;
    is_refused("home", "old", "still has the disk `home` in a drive").await;
    rig.must(detach("old", "home")).await;

    rig.must(attach("dev", json!({ "serial": "home", "size": "1MiB" })))
        .await;
    is_refused("home", "old", "`dev` has a disk `home` already").await;
    rig.must(detach_and_delete("dev", "home")).await;
    rig.must(move_disk("home", "old")).await;
    assert_eq!(rig.read("dev", "home"), "precious");
}

#[tokio::test(start_paused = true)]
async fn a_move_needs_rights_on_both_sides() {
    let rig = prepared(vec![delete("old", Disposal::Keep)]).await;
    for (on_source, reason) in [
        ("get", Some(Reason::NotAuthorized)),
        ("attach-disk", Some(Reason::NotAuthorized)),
        ("detach-disk", Some(Reason::NotAuthorized)),
        ("*tach-disk", None),
    ] {
        let rule = |verb: &str, workspace: &str| ClientRule {
            name: "ci".to_owned(),
            verbs: vec![verb.to_owned()],
            workspaces: vec![workspace.to_owned()],
        };
        let rules = Rules::default();
        rules.replace(vec![rule("attach-disk", "dev"), rule(on_source, "old")]);
        let name = "ci".to_owned();
        let handle = rig
            .send_as(Caller::Remote { name, rules }, move_disk("home", "old"), None, false)
            .await;
        let operation = soon(handle.unwrap().ended()).await;
        assert_eq!(operation.problem.map(|problem| problem.reason), reason, "{on_source}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_advice_frees_a_disk_that_a_deleted_workspaces_snapshot_holds() {
    let rig = prepared(vec![snapshot("old", "before"), delete("old", Disposal::Keep)]).await;
    let refused = rig.run(move_disk("home", "old")).await;
    assert_ended(
        &refused,
        Status::Refused,
        "`hostler update old --image blank --root-size 1MiB`",
    );

    rig.must(update("old", json!({ "image": "blank", "root_size": "1MiB" })))
        .await;
    rig.must(remove_snapshot("old", "before")).await;
    rig.must(move_disk("home", "old")).await;
    assert_eq!(rig.read("dev", "home"), "precious");
}
