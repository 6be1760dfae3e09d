//! What happens to a guest and its data is what the plan showed, and the plan shows all that can happen.

use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::effect::{EffectKind, When};
use hostler_core::names::Digest;
use hostler_core::operation::Status;
use hostler_core::policy::Hook;
use hostler_core::problem::Reason;
use hostler_core::request::{Disposal, Disruption, Request, Task};
use hostler_fake_host::{Behaviour, Delay, FakeFile, READY, foreign_domain};
use serde_json::{Value, json};

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{ANOTHER, DEAF, HEALTHY, Rig, admitted, assert_ended, assert_shows, at_step, effects, soon};

const UNDO_CUTS_POWER: &str = "undo power: running -> forced-off !";

fn with_data() -> Value {
    json!({ "ready": { "console": READY }, "disks": [{ "serial": "home", "size": "1MiB" }] })
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_cuts_the_power_was_shown_to_the_caller_and_to_admit_and_is_reported() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, with_data()).await;
    let request = rebuild_with("dev", json!({ "image": DEAF }));
    assert_shows(&rig.dry_run(request.clone()).await, UNDO_CUTS_POWER);

    let failed = rig.run(request).await;
    assert_ended(&failed, Status::Undone, "not ready");
    assert_eq!(failed.targets[0].shutdown_method.as_deref(), Some("force"));
    let told = admitted(&failed).plan.as_ref().unwrap().effects.as_ref().unwrap();
    let is_the_cut = |when: Option<&str>, after: Option<&str>| (when, after) == (Some("undo"), Some("forced-off"));
    assert!(
        told.iter()
            .any(|effect| is_the_cut(effect.when.as_deref(), effect.after.as_deref()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_spec_that_forbids_force_outranks_the_undo() {
    let rig = Rig::new().await;
    let mut spec = with_data();
    spec["stop"] = json!({ "force": "never" });
    rig.create("dev", HEALTHY, spec).await;
    let failed = rig.run(rebuild_with("dev", json!({ "image": DEAF }))).await;
    assert!(!effects(&failed).concat().contains("forced-off"));
    assert_ended(&failed, Status::UndoFailed, "hostler rollback dev --force");
    assert_eq!(rig.host.guest("dev").counts().power_cuts, 0);
    assert_eq!(rig.host.virsh().state("dev"), State::Running);
}

#[tokio::test(start_paused = true)]
async fn a_stop_shows_its_fallback_only_if_policy_would_cut_the_power() {
    let rig = Rig::new().await;
    rig.create("bare", HEALTHY, json!({})).await;
    rig.create("data", HEALTHY, with_data()).await;
    let (off, cut) = ("now power: running -> off", "fallback power: running -> forced-off !");
    assert_eq!(effects(&rig.must(stop("bare")).await), [off, cut]);
    assert_eq!(effects(&rig.must(stop("data")).await), [off]);
}

#[tokio::test(start_paused = true)]
async fn admit_is_told_of_every_disk_that_is_deleted_attached_or_not() {
    let rig = Rig::new().await;
    let disks = ["in", "out", "single"].map(|serial| json!({ "serial": serial, "size": "1MiB" }));
    rig.create("dev", HEALTHY, json!({ "disks": disks })).await;
    rig.must(detach("dev", "out")).await;
    for (request, lost) in [
        (detach_and_delete("dev", "single"), &["single"][..]),
        (delete("dev", Disposal::Delete), &["root", "in", "out"]),
    ] {
        let operation = rig.must(request).await;
        let disks = admitted(&operation).workspace.as_ref().unwrap().disks.as_ref().unwrap();
        let doomed = disks.iter().filter(|disk| disk.survives == Some(false));
        assert_eq!(
            doomed.map(|disk| disk.serial.as_deref().unwrap()).collect::<Vec<_>>(),
            lost
        );
        for serial in lost.iter().filter(|serial| **serial != "root") {
            assert_shows(&operation, &format!("now delete-disk {serial}: 1MiB -> - !"));
        }
    }
}

/// A running workspace whose guest holds the ISO `tools` in a locked tray. Gives the digest of a newer upload.
async fn with_locked_iso(rig: &Rig) -> Digest {
    let first = rig.host.files().put_upload(FakeFile::image("first"));
    rig.must(put_iso("tools", first)).await;
    rig.create("dev", HEALTHY, json!({ "cdroms": [{ "iso": "tools" }] }))
        .await;
    rig.host.guest("dev").change(|guest| guest.locks_trays = true);
    rig.host.files().put_upload(FakeFile::image("second"))
}

#[tokio::test(start_paused = true)]
async fn a_fallback_does_not_boot_a_guest_that_went_off_by_itself() {
    let rig = Rig::new().await;
    let second = with_locked_iso(&rig).await;
    let host = rig.host.clone();
    rig.faults
        .before(At::Kind("redefine"), move || host.guest("dev").power_off());
    let put = rig.must(up_to(Disruption::Shutdown, put_iso("tools", second))).await;
    assert_shows(&put, "fallback power: off -> running");
    assert_eq!(rig.host.virsh().state("dev"), State::Off);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_is_cut_off_after_its_shutdown_still_boots_the_guest() {
    let mut rig = Rig::new().await;
    let second = with_locked_iso(&rig).await;
    rig.faults.set([(At::Kind("shut-down"), Fault::DieAfter)]);
    let (put, deaths) = rig
        .run_through_deaths(up_to(Disruption::Shutdown, put_iso("tools", second)))
        .await;
    assert_eq!((put.status, deaths), (Status::Succeeded, 1));
    assert_eq!(rig.host.virsh().state("dev"), State::Running);
}

#[tokio::test(start_paused = true)]
async fn a_swap_that_was_put_off_is_made_by_any_request_that_accepts_a_restart() {
    for repeats_the_put in [false, true] {
        let rig = Rig::new().await;
        let second = with_locked_iso(&rig).await;
        assert!(rig.must(put_iso("tools", second.clone())).await.targets[0].deferred);
        assert_ended(&rig.run(start("dev")).await, Status::Succeeded, "nothing to do");

        let request = if repeats_the_put {
            put_iso("tools", second.clone())
        } else {
            start("dev")
        };
        rig.must(up_to(Disruption::Shutdown, request)).await;
        let live = rig.host.virsh().domain("dev").unwrap().live.unwrap();
        assert!(live.xml().contains(&*second));
        assert_eq!(rig.host.guest("dev").counts().boots, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_that_is_given_up_or_cancelled_says_that_the_guest_may_still_go_off() {
    for is_cancelled in [false, true] {
        let rig = Rig::new().await;
        rig.create("dev", HEALTHY, with_data()).await;
        rig.host
            .guest("dev")
            .change(|guest| guest.shuts_down = Delay::seconds(6));
        let request = Request {
            timeout: Some(parsed("4s")),
            ..rebuild("dev")
        };
        let handle = rig.submit(request).await;
        if is_cancelled {
            at_step(&handle, "shut-down").await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            handle.cancel();
        }
        let message = soon(handle.ended()).await.summary();
        assert!(
            message.contains("may still go off, and then `hostler start dev` boots it"),
            "{message}"
        );

        tokio::time::sleep(Duration::from_secs(10)).await;
        assert_eq!(rig.host.virsh().state("dev"), State::Off);
        rig.must(start("dev")).await;
        assert_eq!(rig.host.virsh().state("dev"), State::Running);
    }
}

#[tokio::test(start_paused = true)]
async fn an_adopted_root_keeps_its_size_through_every_rebuild_and_the_plan_says_so() {
    let rig = Rig::new().await;
    let files = rig.host.files();
    files.put(
        "/srv/theirs.qcow2",
        FakeFile::overlay(HEALTHY).with_size(parsed("20GiB")),
    );
    let downloaded = files.serve("https://example.org/next.img", FakeFile::image("next"));
    rig.host.virsh().define(&foreign_domain("theirs", "/srv/theirs.qcow2"));
    rig.must(adopt("theirs")).await;
    let from_url = json!({ "image": "https://example.org/next.img", "image_sha256": downloaded });
    for request in [rebuild("theirs"), rebuild_with("theirs", from_url)] {
        let rebuilt = rig.must(request).await;
        let growth = rebuilt
            .effects
            .iter()
            .find(|effect| effect.kind == EffectKind::GrowDisk);
        assert_eq!(growth.unwrap().after.as_deref(), Some("20GiB"));
        assert_eq!(files.get(&rig.root("theirs")).unwrap().size(), parsed("20GiB"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_shows_the_rollback_point_that_it_drops() {
    let rig = Rig::new().await;
    rig.create_stopped("dev").await;
    let first = rig.must(rebuild_with("dev", json!({ "image": ANOTHER }))).await;
    assert!(first.effects.iter().all(|effect| !effect.loses_data));
    let digest = FakeFile::image("healthy").digest();
    let lost = format!("now drop-root: {HEALTHY} ({}) -> - !", digest.short());
    assert_shows(&rig.dry_run(rebuild("dev")).await, &lost);
}

#[tokio::test(start_paused = true)]
async fn a_mounted_disk_is_detached_only_by_force_and_a_guest_that_cannot_be_asked_gets_a_warning() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, with_data()).await;
    rig.host.guest("dev").mount("vdb", "/home");
    let refused = rig.run(detach("dev", "home")).await;
    assert_ended(&refused, Status::Refused, "has mounted the disk `home` at /home");
    let warnings = rig.must(forced(detach("dev", "home"))).await.warnings;
    assert!(warnings[0].contains("has mounted the disk `home`"), "{warnings:?}");

    let mute = Behaviour {
        has_agent: false,
        ..Behaviour::default()
    };
    rig.host
        .files()
        .put("/srv/mute.img", FakeFile::image("mute").with_guest(mute));
    rig.create("mute", "/srv/mute.img", with_data()).await;
    assert!(rig.must(detach("mute", "home")).await.warnings[0].contains("could not be asked"));
}

#[tokio::test(start_paused = true)]
async fn a_kept_disk_is_said_to_return_and_is_not_shown_as_new() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, with_data()).await;
    rig.must(delete("dev", Disposal::Keep)).await;
    let mut spec = with_data();
    spec["image"] = json!(HEALTHY);
    let plan = rig.dry_run(start_with("dev", spec)).await;
    assert!(plan.targets[0].notes[0].contains("returns with its data"));
    assert_shows(&plan, "now attach-disk home: - -> 1MiB");
    assert!(plan.effects.iter().all(|effect| effect.kind != EffectKind::CreateDisk));
}

#[tokio::test(start_paused = true)]
async fn only_a_verb_that_may_eject_tells_policy_so() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let may_eject = async |request| {
        let operation = rig.must(request).await;
        let decision = operation.decisions.iter().find(|decision| decision.hook == Hook::Admit);
        decision.unwrap().snapshot.request.as_ref().unwrap().eject
    };
    assert_eq!(may_eject(label("dev", "a", "b")).await, Some(false));
    assert_eq!(may_eject(stop("dev")).await, Some(false));
    assert_eq!(may_eject(start("dev")).await, Some(true));
}

#[tokio::test(start_paused = true)]
async fn a_change_says_whether_it_comes_now_at_the_next_boot_or_with_a_rebuild() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "memory": "4GiB" })).await;
    let spec = json!({ "memory": "8GiB", "image": ANOTHER, "autostart": true, "labels": { "team": "data" } });
    let changed = rig.must(start_with("dev", spec)).await;
    assert_eq!(
        effects(&changed),
        [
            &format!("rebuild set image: {HEALTHY} -> {ANOTHER}"),
            "now set autostart: false -> true",
            "now label team: - -> data",
            "next-boot set memory: 4GiB -> 8GiB",
            "undo set memory: 8GiB -> 4GiB",
        ]
    );
    assert_shows(
        &rig.must(task("dev", Task::Restart)).await,
        "now set memory: 4GiB -> 8GiB",
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_expects_a_plan_gets_that_plan_or_a_refusal() {
    let rig = Rig::new().await;
    let expecting = async |request: Request| Request {
        expect_plan: rig.dry_run(request.clone()).await.plan_digest,
        ..request
    };
    let spec =
        json!({ "image": HEALTHY, "networks": [{ "user": true }], "cloud_init": { "user_data": "#cloud-config" } });
    rig.must(expecting(start_with("dev", spec.clone())).await).await;

    let with_other_content = expecting(rebuild_with("dev", json!({ "image": ANOTHER }))).await;
    rig.host.files().put(ANOTHER, FakeFile::image("changed"));
    let with_other_effects = expecting(stop("dev")).await;
    let of_another_workspace = expecting(label("dev", "a", "b")).await;
    let refusal = async |request| rig.run(request).await.problem.map(|problem| problem.reason);
    assert_eq!(refusal(with_other_content).await, Some(Reason::PlanChanged));

    rig.must(attach("dev", json!({ "serial": "home", "size": "1MiB" })))
        .await;
    assert_eq!(refusal(with_other_effects).await, Some(Reason::PlanChanged));

    rig.must(delete("dev", Disposal::Delete)).await;
    rig.must(start_with("dev", spec)).await;
    assert_eq!(refusal(of_another_workspace).await, Some(Reason::PlanChanged));
}

#[tokio::test(start_paused = true)]
async fn secret_text_is_shown_as_a_digest_that_differs_from_agent_to_agent_and_outlasts_a_restart() {
    let digest = async |rig: &Rig| {
        let request = start_with(
            "dev",
            json!({ "image": HEALTHY, "cloud_init": { "user_data": "hunter2" } }),
        );
        let plan = rig.dry_run(request).await;
        assert!(!format!("{plan:?}").contains("hunter2"));
        let effect = plan
            .effects
            .iter()
            .find(|effect| effect.subject == "cloud_init" && effect.when == When::Now);
        effect.unwrap().after.clone().unwrap()
    };
    let (mut one, other) = (Rig::new().await, Rig::new().await);
    let before = digest(&one).await;
    assert_ne!(before, digest(&other).await);
    one.restart().await;
    assert_eq!(before, digest(&one).await);
}

#[tokio::test(start_paused = true)]
async fn deleting_an_adopted_workspace_weighs_as_much_as_the_roots_that_go_with_it() {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
    rig.host.virsh().define(&foreign_domain("theirs", "/srv/theirs.qcow2"));
    for request in [adopt("theirs"), rebuild("theirs"), task("theirs", Task::Rollback)] {
        rig.must(request).await;
    }
    let refused = rig
        .run(up_to(Disruption::Reimage, delete("theirs", Disposal::Keep)))
        .await;
    assert_ended(&refused, Status::Refused, "is of class `destroy`");
    assert!(refused.effects.iter().any(|effect| effect.loses_data));
}

#[tokio::test(start_paused = true)]
async fn each_option_of_a_new_disk_is_shown_and_changes_the_digest() {
    let rig = Rig::new().await;
    rig.create_stopped("dev").await;
    let mut digests = std::collections::BTreeSet::new();
    let options = json!({
        "format": "raw", "target": "vdf", "bus": "scsi", "read_only": true, "cache": "unsafe", "discard": false,
    });
    for (option, value) in options.as_object().unwrap() {
        let shown = rig
            .dry_run(attach(
                "dev",
                json!({ "serial": "home", "size": "1MiB", option: value }),
            ))
            .await;
        let value = value.to_string().replace('"', "");
        assert_shows(&shown, &format!("now set disks.home.{option}: - -> {value}"));
        assert!(digests.insert(shown.plan_digest));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_says_that_a_guest_which_is_only_not_ready_is_left_running() {
    let rig = Rig::new().await;
    let creation = start_with("dev", json!({ "image": HEALTHY, "ready": { "console": "never" } }));
    let shown = rig.dry_run(creation.clone()).await;
    assert!(
        shown.targets[0].notes[0].contains("nothing is taken back"),
        "{shown:#?}"
    );
    assert_ended(&rig.run(creation).await, Status::Failed, "`dev` is running");
}

#[tokio::test(start_paused = true)]
async fn the_size_of_an_adopted_domains_own_root_waits_for_a_rebuild() {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
    rig.host.virsh().define(&foreign_domain("theirs", "/srv/theirs.qcow2"));
    rig.must(adopt("theirs")).await;
    let updated = rig.must(update("theirs", json!({ "root_size": "1TiB" }))).await;
    assert_shows(&updated, "rebuild set root_size: - -> 1TiB");
    assert_eq!(
        updated.targets[0].pending[0].remedy,
        "`hostler rebuild theirs` puts it right"
    );
    assert_eq!(rig.must(rebuild("theirs")).await.targets[0].pending, []);
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_is_lost_is_shown_with_the_size_that_it_has() {
    let rig = Rig::new().await;
    let with_size = |size| json!({ "disks": [{ "serial": "home", "size": size }] });
    rig.create("dev", HEALTHY, with_size("8MiB")).await;
    rig.must(update("dev", with_size("4MiB"))).await;
    assert_shows(
        &rig.dry_run(delete("dev", Disposal::Delete)).await,
        "now delete-disk home: 8MiB -> - !",
    );
}
