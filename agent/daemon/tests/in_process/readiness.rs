//! When a guest counts as ready, what cloud-init's errors do, and what is said when a check cannot hold.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::operation::{Operation, Status};
use hostler_core::plan::StepKind;
use hostler_core::request::Request;
use hostler_fake_host::{Behaviour, CloudInit, FakeFile, foreign_domain};
use hostlerd::operations::Handle;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::requests::{adopt, forced, hibernate, rebuild, rebuild_with, start, start_with, stop, update};
use crate::rig::{DEAF, HEALTHY, Rig, assert_ended, at_step, soon};

const IMAGE: &str = "/srv/guest.img";
const BEGAN: &str = "Cloud-init v. 24.4 running 'init-local' at noon";
const HOST_KEYS: &str = "-----BEGIN SSH HOST KEY KEYS-----";
const FINAL_STAGE: &str = "Cloud-init v. 24.4 running 'modules:final' at noon";
const SCRIPT_FAILED: &str = "log_util.py[WARNING]: Running module scripts_user (<module 'hunter2'>) failed";
const FINISHED: &str = "Cloud-init v. 24.4 finished at noon";
const RESTART: &str = "reboot: Restarting system";

fn with_cloud_init(cloud_init: CloudInit) -> Behaviour {
    Behaviour {
        cloud_init,
        ..Behaviour::default()
    }
}

fn without_agent() -> Behaviour {
    Behaviour {
        has_agent: false,
        ..Behaviour::default()
    }
}

fn without_exec() -> Behaviour {
    Behaviour {
        runs_commands: false,
        ..Behaviour::default()
    }
}

async fn rig_with(guest: Behaviour) -> Rig {
    let rig = Rig::new().await;
    rig.host.files().put(IMAGE, FakeFile::image("guest").with_guest(guest));
    rig
}

fn ready(errors: &str) -> Value {
    json!({ "cloud_init": true, "cloud_init_errors": errors, "timeout": "1h" })
}

fn creation(errors: &str, config: &str) -> Request {
    let cloud_init = json!({ "user_data": format!("#cloud-config\n{config}") });
    start_with(
        "dev",
        json!({ "image": IMAGE, "ready": ready(errors), "cloud_init": cloud_init }),
    )
}

/// An operation on `dev` that waits for its guest.
struct Wait<'a> {
    rig: &'a Rig,
    handle: Arc<Handle>,
}

impl<'a> Wait<'a> {
    async fn begin(rig: &'a Rig, request: Request) -> Self {
        let handle = rig.submit(request).await;
        at_step(&handle, "await-ready").await;
        sleep(Duration::from_millis(100)).await;
        Self { rig, handle }
    }

    fn print(&self, lines: &[&str]) {
        for line in lines {
            self.rig.host.guest("dev").print(line);
        }
    }

    /// After so many seconds it still waits, and gives this reason.
    async fn goes_on(&self, seconds: u64, reason: &str) {
        sleep(Duration::from_secs(seconds)).await;
        let operation = self.handle.watch().borrow().clone();
        assert_eq!(operation.status, Status::Running, "{operation:#?}");
        let step = operation.steps.iter().find(|step| step.kind == StepKind::AwaitReady);
        let detail = &step.unwrap().detail;
        assert!(detail.contains(reason), "{reason:?} is not in {detail:?}");
    }

    async fn ends_within(&self, seconds: u64) -> Operation {
        let started = Instant::now();
        let operation = soon(self.handle.ended()).await;
        assert!(started.elapsed().as_secs() <= seconds, "{operation:#?}");
        operation
    }
}

#[track_caller]
fn assert_warns(operation: &Operation, text: &str) {
    assert!(operation.warnings.concat().contains(text), "{operation:#?}");
}

#[tokio::test(start_paused = true)]
async fn the_console_tells_of_cloud_init_where_the_guest_agent_is_absent_restricted_or_confined() {
    let guests = [
        (without_agent(), "no guest agent answers"),
        (without_exec(), "has guest-exec disabled"),
        (with_cloud_init(CloudInit::Unseen), "sees no status of cloud-init"),
    ];
    for (guest, reason) in guests {
        let rig = rig_with(guest).await;
        let wait = Wait::begin(&rig, creation("fail", "")).await;
        wait.goes_on(0, reason).await;
        wait.print(&[BEGAN, HOST_KEYS, FINAL_STAGE]);
        wait.goes_on(60, "has not shown cloud-init's final message").await;
        wait.print(&[FINISHED]);
        let started = wait.ends_within(6).await;
        assert_ended(&started, Status::Succeeded, "");
        assert_eq!(started.warnings, [""; 0]);
        assert_eq!(rig.must(start("dev")).await.steps, []);

        rig.must(hibernate("dev")).await;
        rig.must(start("dev")).await;
        rig.must(stop("dev")).await;
        let wait = Wait::begin(&rig, start("dev")).await;
        wait.goes_on(60, "has printed nothing").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_says_why_nothing_told_of_cloud_init() {
    let guests = [
        (
            without_exec(),
            "has guest-exec disabled, and cloud-init has printed nothing",
        ),
        (
            with_cloud_init(CloudInit::Disabled),
            "cloud-init is disabled in this boot",
        ),
    ];
    for (guest, reason) in guests {
        let rig = rig_with(guest).await;
        assert_ended(&rig.run(creation("warn", "")).await, Status::Failed, reason);
    }
}

#[tokio::test(start_paused = true)]
async fn the_final_message_of_a_new_roots_user_data_ends_the_wait() {
    let rig = rig_with(without_agent()).await;
    rig.create("dev", HEALTHY, json!({ "ready": ready("fail") })).await;
    let cloud_init = json!({ "user_data": "#cloud-config\nfinal_message: up after $uptime" });
    let request = rebuild_with("dev", json!({ "image": IMAGE, "cloud_init": cloud_init }));
    let wait = Wait::begin(&rig, request).await;
    wait.print(&[BEGAN, FINAL_STAGE, "cloud-init[7]: up after 9.1"]);
    assert_ended(&wait.ends_within(6).await, Status::Succeeded, "");
    assert_eq!(rig.must(start("dev")).await.steps, []);
}

#[tokio::test(start_paused = true)]
async fn a_reboot_that_the_user_data_asks_for_is_waited_for_and_hides_no_error() {
    let rig = rig_with(without_agent()).await;
    let wait = Wait::begin(&rig, creation("warn", "power_state: {mode: reboot, delay: 5}")).await;
    wait.print(&[BEGAN, HOST_KEYS, FINAL_STAGE, SCRIPT_FAILED, FINISHED]);
    wait.goes_on(330, "a reboot may follow").await;
    wait.print(&[RESTART]);
    wait.goes_on(300, "about to reboot").await;
    wait.print(&[BEGAN, FINAL_STAGE, FINISHED]);
    let started = wait.ends_within(6).await;
    assert_ended(&started, Status::Succeeded, "");
    assert_warns(&started, "the module scripts_user failed");
}

#[tokio::test(start_paused = true)]
async fn an_error_before_a_reboot_that_no_look_saw_fails_the_check() {
    let rig = rig_with(with_cloud_init(CloudInit::Running)).await;
    let wait = Wait::begin(&rig, creation("fail", "")).await;
    wait.print(&[BEGAN, SCRIPT_FAILED, FINISHED, RESTART, BEGAN]);
    assert_ended(&wait.ends_within(2).await, Status::Failed, "scripts_user failed");
}

#[tokio::test(start_paused = true)]
async fn the_guest_agent_is_believed_before_the_console_and_its_silence_may_be_a_shutdown() {
    let rig = rig_with(with_cloud_init(CloudInit::Running)).await;
    let wait = Wait::begin(&rig, creation("fail", "")).await;
    wait.print(&[BEGAN, FINISHED]);
    wait.goes_on(300, "cloud-init has not finished").await;
    rig.host.guest("dev").change(|guest| guest.has_agent = false);
    wait.goes_on(100, "a reboot may follow").await;
    rig.host.guest("dev").change(|guest| *guest = Behaviour::default());
    assert_ended(&wait.ends_within(2).await, Status::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn errors_are_a_warning_of_every_start_unless_the_spec_makes_them_fail_it() {
    let rig = rig_with(with_cloud_init(CloudInit::Failed("bootcmd"))).await;
    let spec = json!({ "image": IMAGE, "ready": { "cloud_init": true } });
    assert_warns(&rig.must(start_with("dev", spec)).await, "the module bootcmd failed");
    let repeated = rig.must(start("dev")).await;
    assert_warns(&repeated, "the module bootcmd failed");
    assert_eq!(repeated.steps, []);

    let started = Instant::now();
    let failed = rig.run(start_with("dev", json!({ "ready": ready("fail") }))).await;
    assert_ended(&failed, Status::Failed, "the module bootcmd failed");
    assert_warns(&failed, "the module bootcmd failed");
    assert!(started.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_whose_user_data_fails_is_taken_back_at_once_and_quotes_nothing_of_the_guest() {
    let rig = rig_with(without_agent()).await;
    rig.create("dev", HEALTHY, json!({ "ready": ready("fail") })).await;
    let old_root = rig.root("dev");
    let mut checks = ready("fail");
    checks["console"] = json!("what the failed script would have printed");
    let wait = Wait::begin(&rig, rebuild_with("dev", json!({ "image": IMAGE, "ready": checks }))).await;
    wait.print(&[BEGAN, FINAL_STAGE, SCRIPT_FAILED]);
    wait.goes_on(60, "has not shown cloud-init's final message").await;
    wait.print(&[FINISHED]);
    let undone = wait.ends_within(5).await;
    assert_ended(&undone, Status::Undone, "the module scripts_user failed");
    assert_eq!(rig.root("dev"), old_root);
    assert!(!format!("{undone:?}").contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn a_degraded_cloud_init_is_only_a_warning() {
    let rig = rig_with(with_cloud_init(CloudInit::Degraded)).await;
    assert_warns(&rig.must(creation("fail", "")).await, "cloud-init has logged warnings");
}

#[tokio::test(start_paused = true)]
async fn a_check_that_the_devices_rule_out_is_refused_in_the_plan() {
    let rig = Rig::new().await;
    for (networks, reason) in [(json!([]), "has no NIC"), (json!([{ "user": true }]), "`user` NIC")] {
        let spec = json!({ "image": HEALTHY, "networks": networks, "ready": { "tcp_port": 22 } });
        assert_ended(&rig.run(start_with("dev", spec)).await, Status::Refused, reason);
    }
    assert!(rig.journal().record("dev").is_none());

    rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
    let xml = foreign_domain("theirs", "/srv/theirs.qcow2").replace("guest_agent", "something_else");
    rig.host.virsh().define(&xml);
    rig.must(adopt("theirs")).await;
    for (key, value) in [
        ("console", json!("up")),
        ("agent", json!(true)),
        ("cloud_init", json!(true)),
    ] {
        let refused = rig.run(start_with("theirs", json!({ "ready": { key: value } }))).await;
        assert_ended(&refused, Status::Refused, &format!("`ready.{key}` needs"));
    }
    assert_eq!(rig.host.guest("theirs").counts().boots, 0);
}

#[tokio::test(start_paused = true)]
async fn a_recorded_check_that_cannot_hold_still_lets_the_guest_boot_and_fails_at_once() {
    let rig = Rig::new().await;
    let spec = json!({ "image": HEALTHY, "networks": [], "ready": { "tcp_port": 22 } });
    rig.must(update("dev", spec)).await;
    assert_warns(&rig.dry_run(start("dev")).await, "has no NIC");
    let started = Instant::now();
    assert_ended(&rig.run(start("dev")).await, Status::Failed, "has no NIC");
    assert!(started.elapsed() < Duration::from_secs(1));
    assert_eq!(rig.host.guest("dev").counts().boots, 1);
    assert_ended(&rig.run(forced(rebuild("dev"))).await, Status::Refused, "has no NIC");
}

#[tokio::test(start_paused = true)]
async fn a_port_that_cannot_be_tried_says_that_no_address_is_known() {
    let rig = Rig::new().await;
    let spec = json!({ "image": DEAF, "networks": [{ "network": "default" }], "ready": { "tcp_port": 22 } });
    let failed = rig.run(start_with("dev", spec)).await;
    assert_ended(&failed, Status::Failed, "nor a DHCP lease gives an address");
}
