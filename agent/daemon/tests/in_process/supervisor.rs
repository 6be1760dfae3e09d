//! What happens to a guest outside of operations is recorded, and the agent starts what it has been told to.

use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::operation::Status;
use hostler_core::power::Wanted;
use hostler_core::request::{Disposal, Task, Verb};
use hostler_fake_host::{FakeFile, FakeHost};
use serde_json::{Value, json};

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{DEAF, HEALTHY, Rig, assert_ended, at_step, outline, pass};

type Change = fn(&FakeHost);

async fn running(spec: Value) -> Rig {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, spec).await;
    rig
}

fn on_crash() -> Value {
    json!({ "restart": "on-crash" })
}

/// The summaries of what the agent has seen and decided.
async fn observed(rig: &Rig) -> Vec<String> {
    let mut history = rig.history("dev").await;
    history.retain(|operation| operation.verb == Verb::Observe);
    history.iter().map(|entry| entry.summary()).collect()
}

fn boots(rig: &Rig) -> u32 {
    rig.host.guest("dev").counts().boots
}

#[track_caller]
fn assert_down_because(rig: &Rig, part: &str) {
    let why = rig.power("dev").why_down().expect("it should run, and does not");
    assert!(why.contains(part), "{part:?} is not in {why:?}");
}

#[tokio::test(start_paused = true)]
async fn the_halt_before_a_panic_is_no_pause_and_one_that_stays_unexplained_is() {
    let rig = running(json!({})).await;
    rig.host.guest("dev").halt();
    pass(1).await;
    rig.host.guest("dev").crash();
    pass(5).await;
    let changes = observed(&rig).await;
    assert!(
        matches!(&changes[..], [only] if only.contains("running to crashed")),
        "{changes:?}"
    );

    let rig = running(json!({})).await;
    rig.host.guest("dev").halt();
    pass(5).await;
    let changes = observed(&rig).await;
    assert!(
        matches!(&changes[..], [only] if only.contains("running to paused")),
        "{changes:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn each_change_that_no_operation_made_is_in_the_history_with_its_reason() {
    let rig = running(json!({})).await;
    let changes: [(Change, &str); 11] = [
        (
            |host| host.virsh().suspend("dev"),
            "running to paused, unasked (libvirt's reason: user)",
        ),
        (
            |host| host.virsh().resume("dev"),
            "paused to running, unasked (libvirt's reason: unpaused)",
        ),
        (|host| host.virsh().managed_save("dev"), "running to saved"),
        (
            |host| host.virsh().start("dev"),
            "saved to running, unasked (libvirt's reason: restored)",
        ),
        (|host| host.guest("dev").hit_io_error(), "(libvirt's reason: I/O error)"),
        (
            |host| host.virsh().destroy("dev"),
            "paused to off, unasked (libvirt's reason: destroyed)",
        ),
        (
            |host| host.virsh().start("dev"),
            "off to running, unasked (libvirt's reason: booted)",
        ),
        (
            |host| {
                host.virsh().destroy("dev");
                host.virsh().start("dev");
            },
            "stopped and started again",
        ),
        (
            |host| host.guest("dev").crash(),
            "running to crashed, unasked (libvirt's reason: panicked)",
        ),
        (|host| host.virsh().destroy("dev"), "crashed to off"),
        (|host| host.virsh().undefine("dev"), "off to absent"),
    ];
    for (count, (change, words)) in changes.into_iter().enumerate() {
        change(&rig.host);
        let entries = observed(&rig).await;
        assert_eq!(entries.len(), count + 1, "{entries:#?}");
        assert!(entries[count].contains(words), "{words:?} is not in {entries:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_that_an_operation_does_counts_as_unasked_not_even_across_a_kill() {
    let mut rig = running(on_crash()).await;
    let requests = [
        task("dev", Task::Restart),
        hibernate("dev"),
        start("dev"),
        rebuild("dev"),
        forced(stop("dev")),
        start("dev"),
    ];
    for request in requests {
        let steps = rig.dry_run(request.clone()).await.steps.len();
        rig.faults
            .set((0..steps).map(|index| (At::Step(index), Fault::DieAfter)));
        rig.run_through_deaths(request).await;
    }
    rig.faults.set([(At::Kind("record"), Fault::FailBefore)]);
    assert_ended(&rig.run(rebuild("dev")).await, Status::Undone, "injected");
    assert_eq!(rig.power("dev").state, State::Running);
    rig.must(delete("dev", Disposal::Delete)).await;
    assert_eq!(observed(&rig).await, [""; 0]);
    assert_eq!(rig.journal().power("dev"), None);
}

#[tokio::test(start_paused = true)]
async fn a_change_is_found_after_the_agent_libvirtd_or_the_host_was_away() {
    let mut rig = running(json!({})).await;
    rig.kill().await;
    rig.host.virsh().suspend("dev");
    rig.launch().await;
    // The operation must not cover up what came before it.
    rig.must(start("dev")).await;

    rig.host.libvirtd().stop();
    rig.host.guest("dev").power_off();
    pass(60).await;
    rig.host.libvirtd().start();
    pass(0).await;
    assert_down_because(&rig, "running to off, unasked (libvirt's reason: shutdown)");

    rig.must(start("dev")).await;
    rig.reboot().await;
    let entries = observed(&rig).await;
    assert_eq!(entries.len(), 3, "{entries:#?}");
    assert!(entries[0].contains("running to paused"));
    assert_eq!(
        entries[2],
        "dev: the host went down while it was running, and now it is off"
    );
    pass(3600).await;
    assert_down_because(&rig, "the host went down");
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_is_restarted_with_growing_pauses_and_then_given_up_on() {
    let mut rig = running(on_crash()).await;
    for (restarts, pause) in (0..).zip([5, 10, 20, 40, 80]) {
        rig.host.guest("dev").crash();
        if restarts == 2 {
            // The count outlives the agent.
            rig.restart().await;
        }
        pass(pause - 1).await;
        assert_eq!(boots(&rig), 1 + restarts);
        assert_down_because(&rig, "the agent is going to restart it");
        pass(1).await;
        assert_eq!(boots(&rig), 2 + restarts);
        assert_eq!(rig.power("dev").why_down(), None);
    }
    rig.host.guest("dev").crash();
    pass(3600).await;
    rig.restart().await;
    pass(3600).await;
    assert_eq!((boots(&rig), rig.host.virsh().state("dev")), (6, State::Crashed));
    assert_down_because(&rig, "given up on it after 5 attempt(s) in a row");
    let history = rig.history("dev").await;
    assert_eq!(
        history
            .iter()
            .filter(|it| it.caller == "agent" && it.verb == Verb::Start)
            .count(),
        5
    );
    assert_ended(
        history.last().unwrap(),
        Status::Succeeded,
        "it stays down until `hostler start dev` succeeds",
    );

    rig.must(start("dev")).await;
    rig.host.guest("dev").crash();
    pass(5).await;
    assert_eq!(boots(&rig), 8, "a caller's start begins a new count");
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_has_run_for_a_while_begins_a_new_count() {
    let rig = Rig::with_settings("supervisor = { restarts = 1, stable_after = '1ms' }").await;
    rig.create("dev", HEALTHY, on_crash()).await;
    for _ in 0..3 {
        // That time is the wall clock's, since it must outlive the agent.
        std::thread::sleep(Duration::from_millis(5));
        rig.host.guest("dev").crash();
        pass(5).await;
    }
    assert_eq!(boots(&rig), 4);
}

#[tokio::test(start_paused = true)]
async fn only_a_crash_is_restarted_and_only_with_the_key() {
    let crash: Change = |host| host.guest("dev").crash();
    let cases: [(Value, Change, State); 7] = [
        (on_crash(), crash, State::Running),
        (on_crash(), |host| host.guest("dev").kill_qemu(), State::Running),
        (on_crash(), |host| host.guest("dev").power_off(), State::Off),
        (on_crash(), |host| host.virsh().destroy("dev"), State::Off),
        (on_crash(), |host| host.virsh().suspend("dev"), State::Paused),
        (json!({ "restart": "never" }), crash, State::Crashed),
        (json!({}), crash, State::Crashed),
    ];
    for (spec, change, state) in cases {
        let rig = running(spec).await;
        change(&rig.host);
        pass(3600).await;
        assert_eq!(rig.host.virsh().state("dev"), state);
        assert_eq!(observed(&rig).await.len(), 1);
        assert_eq!(rig.power("dev").why_down().is_some(), state != State::Running);
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_crashes_before_its_start_has_ended_is_restarted_too() {
    let rig = Rig::new().await;
    let host = rig.host.clone();
    rig.faults.before(At::Kind("record"), move || host.guest("dev").crash());
    rig.create("dev", HEALTHY, on_crash()).await;
    pass(5).await;
    assert_eq!(
        outline(&rig.history("dev").await),
        ["start succeeded", "observe succeeded", "start succeeded"]
    );
    assert_eq!(rig.host.virsh().state("dev"), State::Running);
}

#[tokio::test(start_paused = true)]
async fn a_restart_is_called_off_by_whoever_takes_the_guest_in_hand() {
    let drain = task("dev", DRAIN);
    for request in [Some(stop("dev")), Some(unset("dev", "restart")), Some(drain), None] {
        let rig = running(on_crash()).await;
        rig.host.guest("dev").crash();
        pass(1).await;
        match request {
            Some(request) => drop(rig.must(request).await),
            None => rig.host.virsh().destroy("dev"),
        }
        pass(3600).await;
        assert_eq!((boots(&rig), rig.power("dev").duty), (1, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_waits_behind_a_stop_starts_nothing() {
    let rig = running(on_crash()).await;
    rig.host.guest("dev").crash();
    pass(1).await;
    let stopping = rig.submit(stop("dev")).await;
    let revival = rig.must(task("dev", Task::Revive)).await;
    assert_eq!(stopping.current().status, Status::Succeeded);
    assert_eq!((revival.steps.len(), boots(&rig)), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn policy_decides_a_restart_as_it_does_any_start() {
    let rig = running(json!({ "restart": "on-crash", "labels": { "protected": "true" } })).await;
    rig.host.guest("dev").crash();
    pass(3600).await;
    assert_eq!(rig.host.guest("dev").counts().power_cuts, 0);
    assert_down_because(
        &rig,
        "given up on it after 5 attempt(s) in a row: refused by policy `shutdown`",
    );
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_goes_off_after_its_stop_has_timed_out_is_not_missed() {
    let rig = Rig::new().await;
    rig.create("dev", DEAF, json!({})).await;
    let stopping = rig.submit(patient(stop("dev"))).await;
    at_step(&stopping, "shut-down").await;
    assert_ended(&stopping.ended().await, Status::Failed, "did not shut down");
    rig.host.guest("dev").power_off();
    assert_eq!(observed(&rig).await.len(), 1);
    let power = rig.power("dev");
    assert_eq!((power.wanted, power.why_down()), (Wanted::Off, None));
}

async fn autostarted_from_pool() -> Rig {
    let mut rig = Rig::new().await;
    rig.host.files().mount("/srv/pool");
    let spec = json!({ "autostart": true, "storage": { "dir": "/srv/pool" } });
    rig.create("dev", HEALTHY, spec).await;
    rig.must(stop("dev")).await;
    rig.host.files().unmount("/srv/pool");
    rig.reboot().await;
    // Files are written on threads that the paused clock waits for.
    pass(0).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn autostart_waits_for_a_late_mount_and_keeps_the_history_short() {
    let mut rig = autostarted_from_pool().await;
    pass(30).await;
    assert_down_because(&rig, "may not be mounted");
    assert_down_because(&rig, "the agent keeps trying");
    assert_eq!(outline(&rig.history("dev").await[2..]), ["start refused"]);

    rig.restart().await;
    pass(60).await;
    rig.host.files().mount("/srv/pool");
    pass(5).await;
    assert_eq!(rig.host.virsh().state("dev"), State::Running);
    assert_eq!(rig.power("dev").why_down(), None);

    rig.must(stop("dev")).await;
    rig.restart().await;
    pass(3600).await;
    assert_eq!(rig.host.virsh().state("dev"), State::Off);
}

#[tokio::test(start_paused = true)]
async fn autostart_gives_up_after_its_time_and_after_a_stop() {
    let rig = autostarted_from_pool().await;
    pass(599).await;
    assert_down_because(&rig, "the agent keeps trying");
    pass(2).await;
    assert_down_because(&rig, "given up on it after trying for 10m");
    assert_eq!(
        outline(&rig.history("dev").await[2..]),
        ["start refused", "start refused", "observe succeeded"]
    );

    let stopped = autostarted_from_pool().await;
    stopped.must(stop("dev")).await;
    for rig in [rig, stopped] {
        rig.host.files().mount("/srv/pool");
        pass(3600).await;
        assert_eq!(rig.host.virsh().state("dev"), State::Off);
    }
}

#[tokio::test(start_paused = true)]
async fn autostart_leaves_a_guest_off_whose_disk_was_swapped_and_says_why() {
    let mut rig = Rig::new().await;
    let put_disk = |rig: &Rig, uuid| rig.host.files().put("/srv/db.raw", FakeFile::ext4_disk(uuid));
    put_disk(&rig, "0b1f6c52-7d0e-4c55-9a43-5a1d3c0e8f21");
    let disk = json!({ "serial": "db", "path": "/srv/db.raw", "format": "raw" });
    rig.create("dev", HEALTHY, json!({ "autostart": true, "disks": [disk] }))
        .await;
    put_disk(&rig, "7c9e2d14-3b6a-4f08-8d51-e2a4b7c90f36");
    rig.reboot().await;
    pass(3600).await;
    assert_eq!(boots(&rig), 1);
    assert_down_because(&rig, "refused by policy `storage`");
}

#[tokio::test(start_paused = true)]
async fn the_gauges_count_workspaces_by_state_and_those_that_should_run() {
    let rig = running(json!({})).await;
    rig.create("fine", HEALTHY, json!({})).await;
    rig.create_stopped("stopped").await;
    rig.host.guest("dev").crash();
    pass(0).await;
    let text = rig.metrics.encode(rig.journal()).unwrap();
    for line in [
        r#"hostler_workspaces{state="running"} 1"#,
        r#"hostler_workspaces{state="crashed"} 1"#,
        r#"hostler_workspaces{state="off"} 1"#,
        r#"hostler_workspaces{state="paused"} 0"#,
        r#"hostler_unasked_changes_total{state="crashed",reason="panicked"} 1"#,
        "hostler_workspaces_down 1",
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
    }
    rig.must(stop("dev")).await;
    let text = rig.metrics.encode(rig.journal()).unwrap();
    assert!(text.contains("hostler_workspaces_down 0"), "{text}");
}
