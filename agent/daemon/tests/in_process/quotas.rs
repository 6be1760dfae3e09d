//! A limit on the whole host holds however many operations are under way.

use futures_util::future::join_all;
use hostler_core::operation::Status;
use hostler_core::request::Request;
use serde_json::json;

use crate::requests::*;
use crate::rig::{DEAF, HEALTHY, Rig, admitted, assert_ended, at_step};

const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

fn refusing(when: &str) -> String {
    format!("[[rules]]\nname = 'limit'\nwhen = {when:?}\nanswer = 'refuse'\nreason = 'over the limit'")
}

fn two_may_run() -> String {
    refusing("plan.workspace.state == 'running' && host.workspaces.filter(w, w.state != 'off').size() >= 2")
}

async fn successes(rig: &Rig, request: impl Fn(&str) -> Request) -> usize {
    let operations = join_all(NAMES.map(|name| rig.run(request(name)))).await;
    operations.iter().filter(|it| it.status == Status::Succeeded).count()
}

#[tokio::test(start_paused = true)]
async fn of_many_creates_starts_or_stops_at_once_just_those_pass_that_fit() {
    let mut rig = Rig::with_settings(&two_may_run()).await;
    assert_eq!(
        successes(&rig, |name| start_with(name, json!({ "image": HEALTHY }))).await,
        2
    );
    assert_eq!(
        successes(&rig, |name| update(name, json!({ "image": HEALTHY }))).await,
        8
    );
    assert_eq!(successes(&rig, stop).await, 8);
    // A start changes no record, so only its plan tells that the guest is about to run.
    assert_eq!(successes(&rig, start).await, 2);

    let one_stays = "request.verb == 'stop' && !host.workspaces.exists(w, w.state == 'running')";
    rig.configure(&refusing(one_stays));
    rig.restart().await;
    assert_eq!(successes(&rig, start).await, 8);
    assert_eq!(successes(&rig, stop).await, 7);
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_is_being_stopped_keeps_its_place_across_a_restart_of_the_agent() {
    let mut rig = Rig::with_settings(&two_may_run()).await;
    rig.create_stopped("waiting").await;
    rig.create("a", HEALTHY, json!({})).await;
    rig.create("deaf", DEAF, json!({})).await;
    let stopping = rig.submit(patient(stop("deaf"))).await;
    at_step(&stopping, "shut-down").await;
    rig.restart().await;

    let refused = rig.run(start("waiting")).await;
    assert_ended(&refused, Status::Refused, "over the limit");
    let peers = admitted(&refused).host.as_ref().unwrap().workspaces.as_ref().unwrap();
    assert_eq!(peers[1].state.as_deref(), Some("shutting-down"));
    rig.must(forced(stop("deaf"))).await;
    rig.must(start("waiting")).await;
}
