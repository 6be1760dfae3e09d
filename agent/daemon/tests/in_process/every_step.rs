//! Every step of every verb fails, is repeated and is cut off by a kill.
//!
//! One story uses all the verbs. It is told once without faults, and each faulty telling must pass through the same
//! states.

use std::collections::BTreeSet;

use hostler_core::backup::Manifest;
use hostler_core::domain::State;
use hostler_core::names::{Digest, Sensitive};
use hostler_core::operation::{Operation, Status, StepRecord, StepStatus};
use hostler_core::plan::StepKind;
use hostler_core::request::{Command, Disposal, Disruption, FinalPower, Request, Task, Verb};
use hostler_fake_host::{FakeFile, READY, foreign_domain};
use serde_json::{Value, json};

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{HEALTHY, Rig, assert_ended, has_step};
use crate::view::{View, assert_sound, without_random_parts};

const UPLOADS: [&str; 3] = ["first ISO", "second ISO", "next image"];

fn story() -> Vec<Request> {
    let [first_iso, second_iso, next_image] = UPLOADS.map(Digest::of);
    let spec = json!({
        "image": HEALTHY,
        "ready": { "console": READY },
        "disks": [{ "serial": "home", "size": "1MiB" }],
        "cdroms": [{ "iso": "tools" }],
        "cloud_init": { "user_data": "#cloud-config" },
    });
    let token = [(parsed("TOKEN"), Sensitive::new("new"))].into();
    vec![
        put_iso("tools", first_iso),
        start_with("dev", spec),
        put_image("next", next_image),
        forced(rebuild_with("dev", json!({ "image": "next" }))),
        forced(task("dev", Task::Rollback)),
        rebuild("dev"),
        attach("dev", json!({ "serial": "extra", "size": "1MiB", "bus": "scsi" })),
        resize("dev", "extra", "2MiB"),
        detach_and_delete("dev", "extra"),
        put_iso("tools", second_iso),
        task("dev", Task::EjectIso { target: None }),
        task(
            "dev",
            Task::InsertIso {
                iso: parsed("tools"),
                target: None,
            },
        ),
        command(Command::RemoveIso {
            name: parsed("tools"),
            eject: true,
        }),
        label("dev", "team", "data"),
        update("dev", json!({ "disk_limits": { "iops": 500 } })),
        start_with_secrets("dev", Value::Null, token),
        update(
            "dev",
            json!({ "autostart": true, "disks": [{ "serial": "more", "size": "1MiB" }] }),
        ),
        apply(
            "dev",
            FinalPower::Running,
            json!({ "disks": [{ "serial": "last", "size": "1MiB" }] }),
            &["more"],
        ),
        apply("dev", FinalPower::Off, json!({ "cpus": 3 }), &["last"]),
        task("dev", Task::Restart),
        hibernate("dev"),
        start("dev"),
        task("dev", DRAIN),
        task("dev", Task::Resume { keep_trying: false }),
        snapshot("dev", "first"),
        forced(restore("dev", "first")),
        remove_snapshot("dev", "first"),
        publish("dev", "golden"),
        remove_image("golden"),
        begin_backup("dev", "nightly", false),
        finish_backup("dev", "nightly", true),
        clone("dev", "twin", None),
        delete("twin", Disposal::Delete),
        restore_backup("moved", &manifest()),
        delete("moved", Disposal::Delete),
        stop("dev"),
        rebuild_with("dev", json!({ "image": "next" })),
        delete("dev", Disposal::Delete),
        adopt("other"),
        task("other", Task::Release),
        prune_all(),
        task("dev", Task::Delete { disks: None }),
    ]
}

fn layer_of_backup() -> FakeFile {
    FakeFile::with_bytes(FakeFile::image("moved").exported())
}

fn manifest() -> Manifest {
    let layer = json!({ "key": "root", "bytes": 1, "sha256": layer_of_backup().digest() });
    let manifest = json!({
        "format": 1,
        "id": "nightly",
        "workspace": "moved",
        "created": 0,
        "consistency": "clean",
        "uuid": "6f1c2d3e-0000-4000-8000-000000000001",
        "spec": {},
        "root": { "layers": [layer] },
        "disks": [],
        "not_covered": [],
    });
    Manifest::parse(&manifest.to_string()).unwrap()
}

async fn stage() -> Rig {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/other.qcow2", FakeFile::overlay(HEALTHY));
    rig.host.virsh().define(&foreign_domain("other", "/srv/other.qcow2"));
    rig
}

/// Does what a client does before it sends the request.
fn upload_for(rig: &Rig, request: &Request) {
    if request.manifest().is_some() {
        rig.host.files().put_upload(layer_of_backup());
    }
    if let Command::PutIso { digest, .. } | Command::PutImage { digest, .. } = &request.command {
        let marker = UPLOADS
            .into_iter()
            .find(|marker| Digest::of(marker) == *digest)
            .unwrap();
        rig.host.files().put_upload(FakeFile::image(marker));
    }
}

/// The host after each request of the story, with no faults.
async fn expected_shapes() -> Vec<String> {
    let rig = stage().await;
    let mut shapes = Vec::new();
    for request in story() {
        upload_for(&rig, &request);
        rig.must(request).await;
        if rig.host.virsh().state("dev") != State::Absent {
            assert_sound(&rig, "dev").await;
        }
        shapes.push(View::of(&rig).shape());
    }
    for folder in ["workspaces", "images", "isos", "tmp"] {
        assert_eq!(rig.host.files().below(&format!("/state/{folder}")), []);
    }
    shapes
}

async fn plan(rig: &Rig, request: &Request) -> Vec<StepRecord> {
    upload_for(rig, request);
    rig.dry_run(request.clone()).await.steps
}

fn at_every_step(steps: &[StepRecord], at: fn(usize) -> At, faults: &[Fault]) -> Vec<(At, Fault)> {
    let mut all = Vec::new();
    for index in 0..steps.len() {
        all.extend(faults.iter().map(|fault| (at(index), *fault)));
    }
    all
}

/// Whether it did something that is never taken back, so that the way leads on to the new state.
fn is_past_return(operation: &Operation) -> bool {
    let has = |kind, status| has_step(operation, kind, status);
    ["record", "grow-disk", "remove-file", "seal"]
        .into_iter()
        .any(|kind| has(kind, StepStatus::Done))
        || operation.disruption == Some(Disruption::Destroy)
        || has("boot", StepStatus::Done)
        || has("boot", StepStatus::Failed)
        || operation
            .steps
            .iter()
            .any(|step| is_stop(step) && step.status == StepStatus::Done)
}

/// A guest that was asked to stay down is not booted again by an undo.
fn is_stop(step: &StepRecord) -> bool {
    step.kind == StepKind::ShutDown && step.undo.is_none()
}

/// Whether the same request would now act again, or be refused.
fn cannot_be_repeated(operation: &Operation) -> bool {
    match operation.verb {
        Verb::Rebuild | Verb::Rollback | Verb::IsoRm | Verb::ImageRm => true,
        Verb::SnapshotCreate
        | Verb::SnapshotRestore
        | Verb::SnapshotRm
        | Verb::Clone
        | Verb::BackupCreate
        | Verb::BackupFinish
        | Verb::BackupRestore => has_step(operation, "record", StepStatus::Done),
        _ => false,
    }
}

/// The first failure that has not been tried. A plan shrinks as its steps get done, so a step is known by its summary.
fn next_failure(steps: &[StepRecord], tried: &mut BTreeSet<(Fault, String)>) -> Option<(At, Fault)> {
    for (index, step) in steps.iter().enumerate() {
        let may_land = ["define", "redefine", "plug-disk", "boot"].contains(&step.kind.as_str());
        for fault in [Fault::FailBefore]
            .into_iter()
            .chain(may_land.then_some(Fault::FailAfter))
        {
            if tried.insert((fault, without_random_parts(&step.summary))) {
                return Some((At::Step(index), fault));
            }
        }
    }
    None
}

#[tokio::test(start_paused = true)]
async fn a_failure_at_any_step_leaves_the_old_state_or_a_way_to_the_new_and_any_step_can_be_repeated() {
    let rig = stage().await;
    let mut failures = 0;
    for (mut request, expected) in story().into_iter().zip(expected_shapes().await) {
        let verb = request.verb();
        let mut tried = BTreeSet::new();
        let mut steps = plan(&rig, &request).await;
        while let Some(failure) = next_failure(&steps, &mut tried) {
            let before = View::of(&rig);
            let repeated_undos = at_every_step(&steps, At::UndoOfStep, &[Fault::Repeat]);
            rig.faults.set([failure].into_iter().chain(repeated_undos));
            let operation = rig.run(request.clone()).await;
            failures += 1;
            assert!(operation.summary().contains("injected"), "{operation:#?}");
            assert!(
                matches!(operation.status, Status::Failed | Status::Undone),
                "{operation:#?}"
            );
            if !is_past_return(&operation) {
                assert_eq!(View::of(&rig).state, before.state, "{verb}: {failure:?}");
            } else if cannot_be_repeated(&operation) {
                // These would act again, or find nothing. A request about disks tidies up, even one that holds already.
                request = resize("dev", "home", "1MiB");
            }
            steps = plan(&rig, &request).await;
        }
        rig.faults.set(at_every_step(&steps, At::Step, &[Fault::Repeat]));
        rig.must(request).await;
        assert!(rig.faults.have_all_happened(), "{verb}");
        assert_eq!(View::of(&rig).shape(), expected, "{verb}");
    }
    println!("{failures} failures");
}

/// Whether a failure of the plan's commit takes everything back.
fn can_be_undone(steps: &[StepRecord]) -> bool {
    let is_final = |step: &StepRecord| {
        step.disruption == Disruption::Destroy
            || matches!(step.kind, StepKind::GrowDisk | StepKind::Seal)
            || is_stop(step)
    };
    let commit = steps.iter().position(|step| step.kind == StepKind::Record);
    commit.is_some_and(|index| index > 0) && !steps.iter().any(is_final)
}

#[tokio::test(start_paused = true)]
async fn a_kill_before_and_after_any_step_or_undo_ends_in_the_new_state_or_the_old() {
    const DEATHS: [Fault; 2] = [Fault::DieBefore, Fault::DieAfter];
    let mut rig = stage().await;
    let mut all_deaths = 0;
    for (request, expected) in story().into_iter().zip(expected_shapes().await) {
        let verb = request.verb();
        let steps = plan(&rig, &request).await;
        if can_be_undone(&steps) {
            let before = View::of(&rig);
            let failed_commit = (At::Kind("record"), Fault::FailBefore);
            rig.faults.set(
                [failed_commit]
                    .into_iter()
                    .chain(at_every_step(&steps, At::UndoOfStep, &DEATHS)),
            );
            let (operation, deaths) = rig.run_through_deaths(request.clone()).await;
            assert!(operation.summary().contains("injected"), "{operation:#?}");
            let undone = operation.steps.iter().filter(|step| step.status == StepStatus::Undone);
            assert_eq!(deaths, 2 * undone.count(), "{operation:#?}");
            assert_eq!(View::of(&rig).state, before.state, "{verb}");
            all_deaths += deaths;
        }
        let steps = plan(&rig, &request).await;
        rig.faults.set(at_every_step(&steps, At::Step, &DEATHS));
        let (operation, deaths) = rig.run_through_deaths(request).await;
        assert_ended(&operation, Status::Succeeded, "");
        assert_eq!(deaths, 2 * steps.len(), "{verb}");
        assert_eq!(View::of(&rig).shape(), expected, "{verb}");
        if rig.host.virsh().state("dev") != State::Absent {
            assert_sound(&rig, "dev").await;
        }
        all_deaths += deaths;
    }
    println!("{all_deaths} deaths");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_any_step_is_recovered_from_as_a_kill_is() {
    let rig = stage().await;
    for (request, expected) in story().into_iter().zip(expected_shapes().await) {
        let steps = plan(&rig, &request).await;
        rig.faults.set(at_every_step(&steps, At::Step, &[Fault::PanicAfter]));
        let operation = rig.must(request).await;
        assert!(rig.faults.have_all_happened(), "{operation:#?}");
        assert_eq!(operation.recovered, !steps.is_empty());
        assert_eq!(View::of(&rig).shape(), expected, "{}", operation.verb);
    }
}

#[test]
fn the_story_uses_every_verb() {
    let used: BTreeSet<Verb> = story().iter().map(Request::verb).collect();
    assert_eq!(used, Verb::requestable().collect());
}
