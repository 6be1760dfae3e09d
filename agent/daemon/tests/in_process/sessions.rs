//! Who is let into a guest, what policy is told of it, and what the history keeps.

use std::num::NonZeroU16;

use hostler_core::limits;
use hostler_core::observed::HostConfig;
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Task;
use hostler_core::session::{Access, root_id};
use hostler_fake_host::{Behaviour, Call, Delay, FakeFile, FakeHost};
use hostlerd::operations::Session;
use serde_json::json;

use crate::requests::*;
use crate::rig::{HEALTHY, Rig, admitted, at_step, caller, effects, outline, pass, soon};

const SSH: Access = Access::Port(NonZeroU16::new(22).unwrap());

async fn enter(rig: &Rig, name: &str, access: &Access) -> Result<Session, Problem> {
    rig.agent().doorman().admit(parsed(name), access, &caller()).await
}

async fn refusal(rig: &Rig, name: &str, access: &Access) -> Reason {
    enter(rig, name, access).await.err().unwrap().reason
}

#[tokio::test(start_paused = true)]
async fn each_session_is_in_the_history_and_like_connections_share_an_entry_for_a_while() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "labels": { "team": "red" } })).await;
    let run = Access::Run(parsed("uname"));
    for access in [&SSH, &run, &SSH, &run, &Access::Port(parsed("80"))] {
        enter(&rig, "dev", access).await.unwrap();
    }
    pass(600).await;
    enter(&rig, "dev", &SSH).await.unwrap();
    rig.restart().await;

    let history = rig.history("dev").await;
    let verbs = ["start", "forward", "exec", "exec", "forward", "forward"];
    assert_eq!(outline(&history), verbs.map(|verb| format!("{verb} succeeded")));
    assert_eq!(history[2].summary(), "dev: let in to run uname");
    assert_eq!(effects(&history[4]), ["now access port: - -> 80"]);

    let facts = admitted(&history[2]);
    let (workspace, plan) = (facts.workspace.as_ref().unwrap(), facts.plan.as_ref().unwrap());
    assert_eq!(facts.request.as_ref().unwrap().verb.as_deref(), Some("exec"));
    assert_eq!(workspace.labels.as_ref().unwrap()["team"], "red");
    assert_eq!(workspace.disks.as_ref().unwrap()[0].role.as_deref(), Some("root"));
    assert_eq!(plan.effects.as_ref().unwrap()[0].after.as_deref(), Some("uname"));
    assert_eq!(plan.workspace.as_ref(), Some(workspace));
}

#[tokio::test(start_paused = true)]
async fn a_workspace_at_its_limit_of_sessions_refuses_one_more_and_keeps_nobody_from_another() {
    let rig = Rig::new().await;
    for name in ["full", "other"] {
        rig.create(name, HEALTHY, json!({})).await;
    }
    let mut open = Vec::new();
    for _ in 0..limits::SESSIONS {
        open.push(enter(&rig, "full", &SSH).await.unwrap());
    }
    assert_eq!(refusal(&rig, "full", &SSH).await, Reason::LimitExceeded);
    enter(&rig, "full", &Access::Console).await.unwrap();
    enter(&rig, "other", &SSH).await.unwrap();
    open.pop();
    enter(&rig, "full", &SSH).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_is_off_is_worth_waiting_for_only_while_an_operation_may_boot_it() {
    let rig = Rig::new().await;
    rig.create_stopped("dev").await;
    assert_eq!(refusal(&rig, "dev", &SSH).await, Reason::WrongState);

    let boot = rig.host.hang(Call::Domain("boot", "dev".to_owned()));
    let starting = rig.submit(start("dev")).await;
    boot.reached().await;
    assert_eq!(refusal(&rig, "dev", &SSH).await, Reason::GuestUnreachable);
    boot.release();
    soon(starting.ended()).await;
    enter(&rig, "dev", &SSH).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_root_follows_the_guest_that_runs_through_a_rebuild_and_a_rollback() {
    let rig = Rig::new().await;
    let slow = Behaviour {
        becomes_ready: Delay::seconds(30),
        shuts_down: Delay::seconds(30),
        ..Behaviour::default()
    };
    let image = "/srv/slow.img";
    rig.host.files().put(image, FakeFile::image("slow").with_guest(slow));
    rig.create("dev", image, json!({ "ready": { "agent": true } })).await;
    let seen = async || enter(&rig, "dev", &SSH).await.unwrap().root_id();
    let first = seen().await;
    rig.must(task("dev", Task::Restart)).await;
    assert_eq!(seen().await, first);

    let rebuilding = rig.submit(rebuild("dev")).await;
    at_step(&rebuilding, "shut-down").await;
    assert_eq!(seen().await, first);
    at_step(&rebuilding, "await-ready").await;
    let second = seen().await;
    assert_ne!(second, first);
    soon(rebuilding.ended()).await;
    assert_eq!(root_id(&rig.record("dev")), second);

    rig.must(task("dev", Task::Rollback)).await;
    assert_eq!(seen().await, first);
}

#[tokio::test(start_paused = true)]
async fn a_pattern_that_adopts_does_not_open_the_guest_of_a_renamed_workspace() {
    let config = HostConfig {
        adopt: vec!["ci-*".to_owned()],
        ..FakeHost::default_config()
    };
    let rig = Rig::on(config, "").await;
    rig.create_stopped("prod").await;
    rig.host.virsh().domrename("prod", "ci-old");
    rig.host.virsh().start("ci-old");
    assert_eq!(refusal(&rig, "ci-old", &SSH).await, Reason::WrongState);
    enter(&rig, "prod", &SSH).await.unwrap();
}
