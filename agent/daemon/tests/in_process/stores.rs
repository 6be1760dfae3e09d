//! Operations on the ISO catalogue and the image store, at the same time as those of the workspaces that use them.

use hostler_core::names::Digest;
use hostler_core::operation::{Operation, Status, StepStatus};
use hostler_core::request::{Command, Disposal, Disruption, Request, Task};
use hostler_fake_host::{Behaviour, Call, FakeFile};
use serde_json::{Value, json};

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{HEALTHY, Rig, assert_ended, has_step, soon};
use crate::view::assert_sound;

const URL: &str = "https://mirror.invalid/tools.iso";

fn with_tools() -> Value {
    json!({ "image": HEALTHY, "cdroms": [{ "iso": "tools" }] })
}

fn insert_tools(name: &str) -> Request {
    let iso = parsed("tools");
    task(name, Task::InsertIso { iso, target: None })
}

fn upload_tools(rig: &Rig, version: &str) -> Request {
    put_iso("tools", rig.host.files().put_upload(FakeFile::with_bytes(version)))
}

fn download_tools(rig: &Rig, version: &str) -> Request {
    command(Command::PutIso {
        name: parsed("tools"),
        digest: rig.host.files().serve(URL, FakeFile::with_bytes(version)),
        url: Some(parsed(URL)),
    })
}

/// A host on which `dev` runs with version 1 of the ISO `tools`.
async fn with_a_user() -> Rig {
    let rig = Rig::new().await;
    rig.must(upload_tools(&rig, "1")).await;
    rig.must(start_with("dev", with_tools())).await;
    rig
}

/// Asserts that this version is the only ISO on the host, and is in the workspace's drive.
#[track_caller]
fn assert_has_version(rig: &Rig, name: &str, version: &str) {
    let file = parsed(&format!("/state/isos/{}.iso", Digest::of(version)));
    assert!(rig.host.virsh().domain(name).unwrap().current().refers_to(&file));
    assert_eq!(rig.host.files().below("/state/isos"), [file]);
}

#[tokio::test(start_paused = true)]
async fn removing_an_iso_waits_for_a_creation_that_uses_it_and_is_then_refused_even_across_a_crash() {
    for crashes in [false, true] {
        let mut rig = Rig::new().await;
        rig.must(upload_tools(&rig, "1")).await;
        let slow = rig.host.hang(Call::Files("create-root"));
        let creating = rig.submit(start_with("dev", with_tools())).await;
        slow.reached().await;
        if crashes {
            rig.restart().await;
        }
        let removing = rig.submit(remove_iso("tools")).await;
        assert_eq!(removing.current().status, Status::Queued);

        slow.release();
        assert_ended(&rig.wait(creating.id()).await, Status::Succeeded, "");
        assert_ended(&soon(removing.ended()).await, Status::Refused, "dev");
        rig.must(stop("dev")).await;
        rig.must(start("dev")).await;
        assert_has_version(&rig, "dev", "1");
    }
}

#[tokio::test(start_paused = true)]
async fn replacing_an_iso_reaches_a_workspace_that_is_just_taking_it_up_and_holds_up_no_other() {
    let rig = Rig::new().await;
    rig.must(upload_tools(&rig, "1")).await;
    rig.create("dev", HEALTHY, json!({})).await;
    let slow = rig.host.hang(Call::Domain("change-medium", "dev".to_owned()));
    rig.submit(insert_tools("dev")).await;
    slow.reached().await;
    let putting = rig.submit(upload_tools(&rig, "2")).await;
    rig.must(start_with("other", with_tools())).await;

    slow.release();
    assert_ended(&soon(putting.ended()).await, Status::Succeeded, "in 2 workspace(s)");
    for name in ["dev", "other"] {
        assert_has_version(&rig, name, "2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_for_an_iso_that_is_being_removed_waits_and_is_refused() {
    let mut rig = Rig::new().await;
    rig.must(upload_tools(&rig, "1")).await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.faults.set([(At::Kind("record"), Fault::DieBefore)]);
    rig.submit(remove_iso("tools")).await;
    soon(rig.faults.death()).await;
    for request in [insert_tools("dev"), start_with("new", with_tools())] {
        assert_eq!(rig.submit(request).await.current().status, Status::Queued);
    }

    rig.restart().await;
    let (inserted, created) = tokio::join!(rig.run(insert_tools("dev")), rig.run(start_with("new", with_tools())));
    assert_ended(&inserted, Status::Refused, "tools");
    assert_ended(&created, Status::Refused, "tools");
}

#[tokio::test(start_paused = true)]
async fn of_a_prune_and_a_creation_from_one_image_the_later_gives_way() {
    let rig = Rig::new().await;
    let put_base = || {
        command(Command::PutImage {
            name: parsed("base"),
            digest: rig.host.files().put_upload(FakeFile::image("base")),
            url: None,
            format: None,
            user: None,
        })
    };
    let create = || start_with("dev", json!({ "image": "base" }));
    rig.must(put_base()).await;
    let slow = rig.host.hang(Call::Files("remove-file"));
    let pruning = rig.submit(prune_all()).await;
    slow.reached().await;
    let creating = rig.submit(create()).await;
    assert_eq!(creating.current().status, Status::Queued);
    slow.release();
    assert_ended(&soon(pruning.ended()).await, Status::Succeeded, "pruned");
    assert_ended(&soon(creating.ended()).await, Status::Refused, "base");

    // This time the creation is first, and is still looking at the host.
    rig.must(put_base()).await;
    let slow = rig.host.hang(Call::Inventory);
    let (created, pruned) = tokio::join!(rig.run(create()), async {
        slow.reached().await;
        let pruning = rig.submit(prune_all()).await;
        slow.release();
        soon(pruning.ended()).await
    });
    assert_ended(&created, Status::Succeeded, "");
    assert_ended(&pruned, Status::Succeeded, "nothing to do");
    assert_eq!(rig.journal().catalogue().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_transfer_of_an_iso_holds_no_workspace_and_the_rest_is_planned_afresh() {
    let kinds = |operation: &Operation| Vec::from_iter(operation.steps.iter().map(|step| step.kind));
    for put in [download_tools, upload_tools] {
        let rig = with_a_user().await;
        let slow = rig.host.hang(Call::Files("store"));
        let putting = rig.submit(put(&rig, "2")).await;
        slow.reached().await;
        assert!(has_step(&putting.current(), "store", StepStatus::Running));

        rig.must(label("dev", "set", "meanwhile")).await;
        rig.must(forced(stop("dev"))).await;
        rig.must(start_with("new", with_tools())).await;
        let dry_run = rig.dry_run(put(&rig, "2")).await;
        slow.release();
        let operation = soon(putting.ended()).await;
        assert_ended(&operation, Status::Succeeded, "in 2 workspace(s)");
        assert_eq!(kinds(&operation), kinds(&dry_run));
        assert_eq!(&*rig.record("dev").labels["set"], "meanwhile");
        for name in ["dev", "new"] {
            assert_has_version(&rig, name, "2");
            assert_sound(&rig, name).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_refuses_before_a_download_and_again_after_it_and_then_leaves_no_file() {
    let rig = with_a_user().await;
    let unnoticed = Request {
        ceiling: Some(Disruption::None),
        ..download_tools(&rig, "2")
    };
    let slow = rig.host.hang(Call::Files("store"));
    assert_ended(&rig.run(unnoticed.clone()).await, Status::Refused, "ceiling");
    assert_eq!(slow.arrivals(), 0);

    rig.must(stop("dev")).await;
    let putting = rig.submit(unnoticed).await;
    slow.reached().await;
    rig.must(start("dev")).await;
    slow.release();
    assert_ended(&soon(putting.ended()).await, Status::Refused, "ceiling");
    assert_has_version(&rig, "dev", "1");
}

#[tokio::test(start_paused = true)]
async fn a_cancel_during_a_download_or_in_the_queue_after_it_leaves_no_file() {
    let rig = with_a_user().await;
    let slow = rig.host.hang(Call::Files("store"));
    let putting = rig.submit(download_tools(&rig, "2")).await;
    slow.reached().await;
    putting.cancel();
    assert_ended(&soon(putting.ended()).await, Status::Cancelled, "cancelled");
    assert_has_version(&rig, "dev", "1");

    let putting = rig.submit(download_tools(&rig, "2")).await;
    rig.host.guest("dev").change(|guest| *guest = Behaviour::deaf());
    rig.submit(patient(stop("dev"))).await;
    slow.release();
    let mut watcher = putting.watch();
    let is_queued = |operation: &Operation| operation.status == Status::Queued;
    soon(watcher.wait_for(is_queued)).await.unwrap();
    assert_eq!(rig.host.files().below("/state/isos").len(), 2);
    putting.cancel();
    assert_ended(&soon(putting.ended()).await, Status::Cancelled, "cancelled");
    assert_has_version(&rig, "dev", "1");
}

#[tokio::test(start_paused = true)]
async fn a_download_that_a_crash_cut_off_is_taken_up_and_still_holds_no_workspace() {
    let mut rig = with_a_user().await;
    let slow = rig.host.hang(Call::Files("store"));
    let putting = rig.submit(download_tools(&rig, "2")).await;
    slow.reached().await;
    rig.restart().await;
    rig.must(stop("dev")).await;

    slow.release();
    let operation = rig.wait(putting.id()).await;
    assert_ended(&operation, Status::Succeeded, "in 1 workspace(s)");
    assert!(operation.recovered);
    assert_has_version(&rig, "dev", "2");
}

fn put_base(digest: Digest) -> Request {
    command(Command::PutImage {
        name: parsed("base"),
        digest,
        url: None,
        format: None,
        user: None,
    })
}

#[tokio::test(start_paused = true)]
async fn a_damaged_image_makes_no_root_until_it_is_put_again() {
    let rig = Rig::new().await;
    let upload = || rig.host.files().put_upload(FakeFile::image("base"));
    let create = || start_with("dev", json!({ "image": "base" }));
    rig.must(put_base(upload())).await;
    let stored = format!("/state/images/{}.raw", Digest::of("base"));
    rig.host.files().append(&stored, "damage");
    assert_ended(&rig.run(create()).await, Status::Refused, "hostler image put base");
    assert_ended(
        &rig.run(put_base(Digest::of("base"))).await,
        Status::Refused,
        "no upload",
    );

    let mended = rig.must(put_base(upload())).await;
    assert!(mended.steps[0].summary.contains("mend"), "{mended:?}");
    rig.must(create()).await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_iso_is_mended_where_it_is_in_use_by_the_plan_that_the_dry_run_showed() {
    let rig = with_a_user().await;
    let stored = format!("/state/isos/{}.iso", Digest::of("1"));
    rig.host.files().append(&stored, "damage");
    let request = Request {
        expect_plan: rig.dry_run(upload_tools(&rig, "1")).await.plan_digest,
        ..upload_tools(&rig, "1")
    };
    let mended = rig.must(request).await;
    assert!(mended.warnings[0].contains("damaged"), "{mended:?}");
    assert_eq!(rig.host.files().get(&stored).unwrap().text(), "1");
    assert_has_version(&rig, "dev", "1");
}

#[tokio::test(start_paused = true)]
async fn an_upload_stays_after_a_refusal_and_goes_when_it_cannot_be_stored() {
    let rig = with_a_user().await;
    let unnoticed = Request {
        ceiling: Some(Disruption::None),
        ..upload_tools(&rig, "2")
    };
    assert_ended(&rig.run(unnoticed).await, Status::Refused, "ceiling");
    rig.must(put_iso("tools", Digest::of("2"))).await;

    let empty = rig.host.files().put_upload(FakeFile::with_bytes(""));
    assert_ended(&rig.run(put_base(empty)).await, Status::Undone, "empty");
    assert_eq!(rig.host.files().below("/state/tmp"), []);
}

#[tokio::test(start_paused = true)]
async fn a_removed_image_keeps_its_file_for_as_long_as_a_root_or_a_name_needs_it() {
    let rig = Rig::new().await;
    let image = FakeFile::image("base");
    let is_stored = || {
        rig.host
            .files()
            .all()
            .keys()
            .any(|path| path.contains(&*image.digest()))
    };
    let put = |name| put_image(name, rig.host.files().put_upload(image.clone()));
    rig.must(put("base")).await;
    rig.create("dev", "base", json!({})).await;

    rig.must(remove_image("base")).await;
    rig.must(rebuild("dev")).await;
    assert_ended(
        &rig.run(remove_image("base")).await,
        Status::Refused,
        "the image store has no `base`",
    );

    rig.must(delete("dev", Disposal::Keep)).await;
    rig.must(put("one")).await;
    rig.must(put("two")).await;
    rig.must(remove_image("one")).await;
    assert!(is_stored());
    rig.must(remove_image("two")).await;
    assert!(!is_stored());
}
