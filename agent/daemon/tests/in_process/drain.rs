//! `host drain` and `host resume`.

use std::time::Duration;

use hostler_api::HostSubmission;
use hostler_core::domain::State;
use hostler_core::operation::Status;
use hostler_core::power::Wanted;
use hostler_core::problem::Reason;
use hostler_core::request::{Disruption, Task};
use hostler_fake_host::{Delay, READY};
use hostlerd::access::{Caller, ClientRule, Rules};
use hostlerd::operations::DrainReport;
use serde_json::json;
use tokio::time::Instant;

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{DEAF, HEALTHY, Rig, admitted, assert_ended, at_step, caller, outline, pass, soon};

fn drain() -> HostSubmission {
    HostSubmission::new(DRAIN)
}

fn drain_for_shutdown() -> HostSubmission {
    HostSubmission::new(Task::Drain {
        hibernate: false,
        for_shutdown: true,
    })
}

fn resume() -> HostSubmission {
    HostSubmission::new(Task::Resume { keep_trying: false })
}

async fn run_as(rig: &Rig, caller: Caller, submission: HostSubmission) -> DrainReport {
    let change = rig.agent().drainer().submit(submission, caller).await.unwrap();
    soon(change.ended()).await
}

async fn run(rig: &Rig, submission: HostSubmission) -> DrainReport {
    run_as(rig, caller(), submission).await
}

fn subjects(report: &DrainReport) -> Vec<&str> {
    let subjects = report.operations.iter().map(|operation| operation.subject.as_deref());
    subjects.map(Option::unwrap).collect()
}

fn failed(report: &DrainReport) -> Vec<&str> {
    report.failed.iter().map(|name| &**name).collect()
}

fn states<const N: usize>(rig: &Rig, names: [&str; N]) -> [State; N] {
    names.map(|name| rig.host.virsh().state(name))
}

async fn create_protected_and_deaf(rig: &Rig, name: &str) {
    let spec = json!({ "labels": { "protected": "true" }, "stop": { "timeout": "1m" } });
    rig.create(name, DEAF, spec).await;
}

#[tokio::test(start_paused = true)]
async fn a_drain_stops_guests_side_by_side_and_a_resume_starts_just_those() {
    let mut rig = Rig::new().await;
    for name in ["a", "b", "c", "crashed", "saved"] {
        rig.create(name, HEALTHY, json!({})).await;
        rig.host
            .guest(name)
            .change(|guest| guest.shuts_down = Delay::seconds(30));
    }
    rig.create_stopped("off").await;
    rig.must(hibernate("saved")).await;
    rig.host.virsh().suspend("b");
    rig.host.guest("crashed").crash();

    let began = Instant::now();
    let drained = run(&rig, drain()).await;
    assert!(began.elapsed() < Duration::from_secs(40));
    assert_eq!(
        (subjects(&drained), failed(&drained)),
        (vec!["a", "b", "c", "crashed"], vec![])
    );
    assert_eq!(states(&rig, ["a", "b", "c", "crashed"]), [State::Off; 4]);
    assert_eq!(rig.host.guest("b").counts().clean_shutdowns, 1);
    assert_eq!(rig.power("a").why_down(), None);
    let verb = &admitted(&drained.operations[0]).request.as_ref().unwrap().verb;
    assert_eq!(verb.as_deref(), Some("stop"), "policy takes a drain for a stop");

    // A later drain adds to the first, and a stop takes a workspace out of it.
    rig.must(start("off")).await;
    assert_eq!(subjects(&run(&rig, drain()).await), ["off"]);
    rig.must(stop("c")).await;
    rig.reboot().await;
    pass(3600).await;
    assert_eq!(states(&rig, ["a", "b", "off"]), [State::Off; 3]);

    let resumed = run(&rig, resume()).await;
    assert_eq!((subjects(&resumed), failed(&resumed)), (vec!["a", "b", "off"], vec![]));
    assert_eq!(states(&rig, ["a", "b", "off"]), [State::Running; 3]);
    assert_eq!(
        states(&rig, ["c", "crashed", "saved"]),
        [State::Off, State::Off, State::Saved]
    );
    assert_eq!(run(&rig, resume()).await.operations, []);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_changes_and_remembers_nothing() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let dry_run = HostSubmission {
        dry_run: true,
        ..drain_for_shutdown()
    };
    let report = run(&rig, dry_run).await;
    assert_eq!(report.operations[0].steps.len(), 1);
    assert_eq!(states(&rig, ["dev"]), [State::Running]);
    assert_eq!(rig.power("dev").wanted, Wanted::Running);
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_may_not_be_forced_fails_a_drain_and_is_hibernated_only_for_the_hosts_shutdown() {
    let mut rig = Rig::new().await;
    create_protected_and_deaf(&rig, "deaf").await;
    rig.create("prompt", HEALTHY, json!({})).await;
    assert_eq!(failed(&run(&rig, drain()).await), ["deaf"]);
    assert_eq!(states(&rig, ["deaf", "prompt"]), [State::Running, State::Off]);

    let report = run(&rig, drain_for_shutdown()).await;
    assert_eq!(outline(&report.operations), ["drain failed", "drain succeeded"]);
    assert_eq!((failed(&report), states(&rig, ["deaf"])), (vec![], [State::Saved]));

    rig.reboot().await;
    assert_eq!(subjects(&run(&rig, resume()).await), ["deaf", "prompt"]);
    let counts = rig.host.guest("deaf").counts();
    assert_eq!((counts.boots, counts.restores, counts.power_cuts), (1, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_cannot_be_hibernated_either_delays_the_shutdown_and_the_history_says_so() {
    let mut rig = Rig::with_settings("supervisor.shutdown_grace = '5m'").await;
    create_protected_and_deaf(&rig, "dev").await;
    rig.faults.set([(At::Kind("hibernate"), Fault::FailBefore)]);
    let began = Instant::now();
    assert_eq!(failed(&run(&rig, drain_for_shutdown()).await), ["dev"]);
    assert_eq!(began.elapsed().as_secs(), 60 + 300);

    rig.reboot().await;
    run(&rig, resume()).await;
    let history = rig.history("dev").await;
    assert_eq!(
        outline(&history[1..]),
        [
            "drain failed",
            "drain failed",
            "observe succeeded",
            "observe succeeded",
            "resume succeeded"
        ]
    );
    assert_ended(
        &history[3],
        Status::Succeeded,
        "neither stopped nor hibernated, and is still running",
    );
    assert_ended(
        &history[4],
        Status::Succeeded,
        "the host went down while it was running",
    );
    assert_eq!(states(&rig, ["dev"]), [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn the_shutdown_goes_on_as_soon_as_such_a_guest_is_down() {
    let rig = Rig::new().await;
    create_protected_and_deaf(&rig, "dev").await;
    rig.host
        .guest("dev")
        .change(|guest| guest.shuts_down = Delay::seconds(70));
    rig.faults.set([(At::Kind("hibernate"), Fault::FailBefore)]);
    let began = Instant::now();
    assert_eq!(failed(&run(&rig, drain_for_shutdown()).await), [""; 0]);
    assert_eq!(began.elapsed().as_secs(), 70);
    assert_eq!(rig.power("dev").wanted, Wanted::Drained);
}

#[tokio::test(start_paused = true)]
async fn the_hosts_shutdown_does_not_wait_for_a_guest_to_become_ready() {
    let rig = Rig::new().await;
    let spec = json!({ "image": DEAF, "ready": { "console": READY, "timeout": "1h" }, "stop": { "timeout": "1s" } });
    let starting = rig.submit(start_with("dev", spec)).await;
    at_step(&starting, "await-ready").await;
    let began = Instant::now();
    assert_eq!(failed(&run(&rig, drain_for_shutdown()).await), [""; 0]);
    assert!(began.elapsed() < Duration::from_secs(10));
    assert_eq!(starting.current().status, Status::Cancelled);
    assert_eq!(rig.power("dev").wanted, Wanted::Drained);
}

#[tokio::test(start_paused = true)]
async fn a_workspace_that_is_still_being_created_is_drained_too() {
    let rig = Rig::new().await;
    let spec = json!({ "image": HEALTHY });
    rig.faults.set([(At::Kind("create-root"), Fault::Hang)]);
    let creating = rig.submit(start_with("dev", spec)).await;
    rig.faults.hang().await;
    assert_eq!(subjects(&run(&rig, drain_for_shutdown()).await), ["dev"]);
    assert_eq!(creating.current().status, Status::Cancelled);
    assert_eq!(states(&rig, ["dev"]), [State::Absent]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_the_loss_of_power_cuts_off_is_still_resumed() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.faults.set([(At::Kind("shut-down"), Fault::DieBefore)]);
    rig.agent().drainer().submit(drain(), caller()).await.unwrap();
    rig.faults.death().await;
    rig.reboot().await;
    assert_eq!(subjects(&run(&rig, resume()).await), ["dev"]);
    assert_eq!(states(&rig, ["dev"]), [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_workspace_that_does_not_resume_stays_drained_and_is_tried_again_only_if_asked() {
    let rig = Rig::new().await;
    rig.host.files().mount("/srv/pool");
    rig.create("dev", HEALTHY, json!({ "storage": { "dir": "/srv/pool" } }))
        .await;
    run(&rig, drain()).await;

    rig.host.files().unmount("/srv/pool");
    assert_eq!(failed(&run(&rig, resume()).await), ["dev"]);
    assert!(rig.power("dev").why_down().unwrap().contains("may not be mounted"));
    rig.host.files().mount("/srv/pool");
    pass(3600).await;
    assert_eq!(states(&rig, ["dev"]), [State::Off]);

    rig.host.files().unmount("/srv/pool");
    let patiently = HostSubmission::new(Task::Resume { keep_trying: true });
    assert_eq!(failed(&run(&rig, patiently).await), ["dev"]);
    // A plain resume that fails does not end those tries.
    run(&rig, resume()).await;
    pass(30).await;
    rig.host.files().mount("/srv/pool");
    pass(5).await;
    assert_eq!(states(&rig, ["dev"]), [State::Running]);
    assert_eq!(rig.power("dev").wanted, Wanted::Running);
}

#[tokio::test(start_paused = true)]
async fn guests_come_back_though_libvirt_was_away_at_the_shutdown_and_is_late_at_the_boot() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.create_stopped("off").await;
    rig.host.libvirtd().stop();
    assert_eq!(failed(&run(&rig, drain_for_shutdown()).await), ["dev"]);

    rig.reboot().await;
    let patiently = HostSubmission::new(Task::Resume { keep_trying: true });
    assert_eq!(failed(&run(&rig, patiently).await), ["dev"]);
    pass(60).await;
    rig.host.libvirtd().start();
    pass(10).await;
    assert_eq!(states(&rig, ["dev", "off"]), [State::Running, State::Off]);
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_a_caller_has_told_to_stop_does_not_come_back() {
    let mut rig = Rig::new().await;
    create_protected_and_deaf(&rig, "dev").await;
    assert_ended(&rig.run(stop("dev")).await, Status::Failed, "did not shut down");
    assert_eq!(failed(&run(&rig, drain_for_shutdown()).await), [""; 0]);
    rig.reboot().await;
    assert_eq!(run(&rig, resume()).await.operations, []);
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_is_refused_leaves_the_guest_supervised() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "restart": "on-crash" })).await;
    let too_gentle = HostSubmission {
        ceiling: Some(Disruption::Live),
        ..drain()
    };
    assert_eq!(failed(&run(&rig, too_gentle).await), ["dev"]);
    rig.host.guest("dev").crash();
    pass(5).await;
    assert_eq!(states(&rig, ["dev"]), [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_guest_whose_restart_the_shutdown_cancels_comes_back() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "restart": "on-crash" })).await;
    rig.host.guest("dev").kill_qemu();
    pass(1).await;
    // The restart is still being planned when the shutdown begins.
    rig.host.libvirtd().freeze();
    pass(5).await;
    run(&rig, drain_for_shutdown()).await;
    rig.host.libvirtd().start();
    rig.reboot().await;
    assert_eq!(subjects(&run(&rig, resume()).await), ["dev"]);
}

#[tokio::test(start_paused = true)]
async fn the_shutdown_ends_though_the_drains_turn_never_comes() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.faults.set([(At::Kind("record"), Fault::Hang)]);
    rig.submit(label("dev", "team", "data")).await;
    rig.faults.hang().await;
    let began = Instant::now();
    assert_eq!(failed(&run(&rig, drain_for_shutdown()).await), ["dev"]);
    assert_eq!(began.elapsed().as_secs(), 300 + 300 + 120);
    assert_eq!(rig.power("dev").wanted, Wanted::Drained);
}

#[tokio::test(start_paused = true)]
async fn a_drained_workspace_with_autostart_is_still_resumed_after_the_agent_has_given_up() {
    let mut rig = Rig::new().await;
    rig.host.files().mount("/srv/pool");
    let spec = json!({ "autostart": true, "storage": { "dir": "/srv/pool" } });
    rig.create("dev", HEALTHY, spec).await;
    run(&rig, drain()).await;
    rig.host.files().unmount("/srv/pool");
    rig.reboot().await;
    pass(3600).await;
    assert!(rig.power("dev").why_down().unwrap().contains("given up"));
    rig.host.files().mount("/srv/pool");
    run(&rig, resume()).await;
    assert_eq!(states(&rig, ["dev"]), [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_client_drains_only_with_the_verb_and_only_its_own_workspaces() {
    let rig = Rig::new().await;
    rig.create("ci-1", HEALTHY, json!({})).await;
    rig.create("other", HEALTHY, json!({})).await;
    let client = |verb: &str| {
        let rules = Rules::default();
        rules.replace(vec![ClientRule {
            name: "ci".to_owned(),
            verbs: vec![verb.to_owned()],
            workspaces: vec!["ci-*".to_owned()],
        }]);
        let name = "ci".to_owned();
        Caller::Remote { name, rules }
    };
    for (verb, submission) in [("stop", drain()), ("start", resume())] {
        let refused = rig.agent().drainer().submit(submission, client(verb)).await;
        assert_eq!(refused.err().unwrap().reason, Reason::NotAuthorized);
    }
    assert_eq!(subjects(&run_as(&rig, client("drain"), drain()).await), ["ci-1"]);
    assert_eq!(states(&rig, ["ci-1", "other"]), [State::Off, State::Running]);
    run(&rig, drain()).await;
    assert_eq!(subjects(&run_as(&rig, client("resume"), resume()).await), ["ci-1"]);
    assert_eq!(states(&rig, ["ci-1", "other"]), [State::Running, State::Off]);
}

#[tokio::test(start_paused = true)]
async fn a_request_id_makes_a_repeat_safe() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let with_id = || HostSubmission {
        request_id: Some("window-7".to_owned()),
        ..drain()
    };
    let first = run(&rig, with_id()).await;
    assert_eq!(rig.wait("window-7/dev").await, first.operations[0]);
    run(&rig, resume()).await;
    assert_eq!(run(&rig, with_id()).await.operations, first.operations);
    assert_eq!(states(&rig, ["dev"]), [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_workspace_stays_drained_when_its_record_moves_to_a_new_name() {
    let rig = Rig::new().await;
    rig.create("old", HEALTHY, json!({})).await;
    run(&rig, drain()).await;
    rig.host.virsh().domrename("old", "new");
    rig.must(adopt("new")).await;

    assert_eq!(subjects(&run(&rig, resume()).await), ["new"]);
    assert_eq!(states(&rig, ["new"]), [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_warns_of_what_follows_its_operations() {
    let rig = Rig::new().await;
    create_protected_and_deaf(&rig, "dev").await;
    let warnings = |report: DrainReport| report.operations[0].warnings.join("\n");
    let dry_run = |submission| HostSubmission {
        dry_run: true,
        ..submission
    };
    assert_eq!(warnings(run(&rig, dry_run(drain())).await), "");
    assert_eq!(
        warnings(run(&rig, dry_run(drain_for_shutdown())).await),
        "if `dev` stays up, a second operation will hibernate it"
    );

    assert_eq!(rig.run(stop("dev")).await.status, Status::Failed);
    assert!(warnings(run(&rig, drain()).await).contains("`hostler host resume` will not start it"));
}
