//! Images by name, and downloads whose SHA-256 is not known beforehand.

use hostler_core::domain::State;
use hostler_core::names::{Digest, Sensitive, Sha512};
use hostler_core::operation::Status;
use hostler_core::record::Entry;
use hostler_core::request::{Command, Disposal, Request, Task};
use hostler_fake_host::{Call, FakeFile};
use hostlerd::access::{Caller, ClientRule, Rules};
use serde_json::json;

use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{HEALTHY, Rig, assert_ended, assert_shows, at_step, effects, soon};
use crate::view::assert_sound;

const URL: &str = "https://example.org/os.img";
const LIST: &str = "https://example.org/SUMS";

/// A rig on which `os` is a well-known name, and the image `first` is published under it.
async fn rig() -> Rig {
    let source = format!("{{ name = 'os', url = '{URL}', checksums = '{LIST}', user = 'admin' }}");
    let rig = Rig::with_settings(&format!("[images]\ndisabled = ['*']\nsources = [{source}]")).await;
    release(&rig, "first", &Sha512::of("first"));
    rig
}

fn release(rig: &Rig, marker: &str, checksum: &str) {
    rig.host.files().serve(URL, FakeFile::image(marker));
    rig.host
        .files()
        .serve(LIST, FakeFile::with_bytes(format!("{checksum}  os.img\n")));
}

fn pull() -> Request {
    command(Command::PullImage {
        name: parsed("os"),
        origin: None,
        format: None,
        user: None,
    })
}

fn create(name: &str) -> Request {
    start_with(name, json!({ "image": "os" }))
}

#[track_caller]
fn entry(rig: &Rig, name: &str) -> Entry {
    let mut catalogue = rig.journal().catalogue().into_iter();
    catalogue.find(|entry| *entry.name == *name).unwrap()
}

fn image_of(rig: &Rig, name: &str) -> Digest {
    rig.record(name).images().next().unwrap().clone()
}

fn user_of(rig: &Rig, name: &str) -> Option<String> {
    rig.record(name).user().map(ToString::to_string)
}

#[tokio::test(start_paused = true)]
async fn a_run_has_the_effects_and_the_digest_of_its_dry_run_whichever_checksum_is_published() {
    let by_list = json!({ "image": URL, "image_checksums": LIST });
    for request in [
        pull(),
        create("dev"),
        start_with("dev", by_list.clone()),
        forced(rebuild_with("old", by_list)),
    ] {
        for checksum in [Sha512::of("first").to_string(), Digest::of("first").to_string()] {
            let rig = rig().await;
            rig.create("old", HEALTHY, json!({})).await;
            release(&rig, "other", &Sha512::of("other"));
            let stale = rig.dry_run(request.clone()).await;
            release(&rig, "first", &checksum);
            let planned = rig.dry_run(request.clone()).await;
            let expecting = |expect_plan| Request {
                expect_plan,
                ..request.clone()
            };
            assert_ended(
                &rig.run(expecting(stale.plan_digest)).await,
                Status::Refused,
                "the plan has changed",
            );

            let done = rig.must(expecting(planned.plan_digest.clone())).await;
            assert_eq!(effects(&done), effects(&planned));
            assert!(
                rig.host
                    .files()
                    .exists(&format!("/state/images/{}.raw", Digest::of("first")))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_name_wins_even_if_it_is_stored_while_the_creation_runs() {
    let rig = rig().await;
    let shown = format!("now store os: - -> sha512:{}", Sha512::of("first"));
    assert_shows(&rig.dry_run(create("dev")).await, &shown);
    let slow = rig.host.hang(Call::Domain("define", "dev".to_owned()));
    let creation = rig.submit(create("dev")).await;
    at_step(&creation, "define").await;
    let own = rig.host.files().put_upload(FakeFile::image("own"));
    rig.must(put_image("os", own.clone())).await;
    drop(slow);
    assert_ended(&soon(creation.ended()).await, Status::Succeeded, "");
    assert_eq!(
        (image_of(&rig, "dev"), entry(&rig, "os").digest),
        (Digest::of("first"), own.clone())
    );

    rig.must(create("next")).await;
    assert_eq!((image_of(&rig, "next"), user_of(&rig, "next")), (own, None));
}

#[tokio::test(start_paused = true)]
async fn only_a_creation_pulls_unasked_and_only_for_a_caller_who_may_put_images() {
    let rig = rig().await;
    rig.create("old", HEALTHY, json!({})).await;
    let rebuilt = rig.run(rebuild_with("old", json!({ "image": "os" }))).await;
    assert_ended(&rebuilt, Status::Refused, "`hostler image pull os` downloads it");

    for (verbs, status, message) in [
        (&["start"][..], Status::Refused, "may not use `image-put`"),
        (&["start", "image-put"], Status::Succeeded, ""),
    ] {
        assert_eq!(rig.journal().catalogue(), []);
        let rules = Rules::default();
        rules.replace(vec![ClientRule {
            name: "ci".to_owned(),
            verbs: verbs.iter().map(ToString::to_string).collect(),
            workspaces: vec!["dev".to_owned()],
        }]);
        let name = "ci".to_owned();
        let handle = rig
            .send_as(Caller::Remote { name, rules }, create("dev"), None, false)
            .await;
        assert_ended(&soon(handle.unwrap().ended()).await, status, message);
    }
    assert_eq!(entry(&rig, "os").digest, Digest::of("first"));
}

#[tokio::test(start_paused = true)]
async fn a_pin_is_held_against_the_sha256_that_a_pull_turns_out_to_have() {
    let rig = rig().await;
    let pinned = |marker| start_with("dev", json!({ "image": "os", "image_sha256": Digest::of(marker) }));
    assert_ended(&rig.run(pinned("other")).await, Status::Refused, "image_sha256 says");
    assert!(rig.journal().record("dev").is_none() && rig.journal().catalogue().is_empty());
    rig.must(pinned("first")).await;
}

#[tokio::test(start_paused = true)]
async fn the_default_user_follows_the_root() {
    let rig = rig().await;
    let admin = Some("admin".to_owned());
    rig.must(create("dev")).await;
    rig.must(remove_image("os")).await;
    rig.must(forced(rebuild("dev"))).await;
    assert_eq!(user_of(&rig, "dev"), admin);
    rig.must(forced(rebuild_with("dev", json!({ "image": HEALTHY })))).await;
    assert_eq!(user_of(&rig, "dev"), None);
    rig.must(forced(task("dev", Task::Rollback))).await;
    rig.must(clone("dev", "twin", None)).await;
    rig.must(publish("dev", "golden")).await;
    rig.create("child", "golden", json!({})).await;
    for name in ["dev", "twin", "child"] {
        assert_eq!(user_of(&rig, name), admin, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_brings_back_the_sha512_that_the_root_was_made_by() {
    let rig = rig().await;
    rig.create("dev", URL, json!({ "image_checksums": LIST })).await;
    release(&rig, "second", &Sha512::of("second"));
    let pinned = json!({ "image": URL, "image_sha512": Sha512::of("second") });
    let updated = rig.must(update("dev", pinned)).await;
    assert_eq!(updated.targets[0].pending[0].key, "image");
    rig.must(forced(rebuild("dev"))).await;
    assert_eq!(image_of(&rig, "dev"), Digest::of("second"));
    rig.must(forced(task("dev", Task::Rollback))).await;
    assert_eq!(rig.record("dev").spec.image_sha512, Some(Sha512::of("first")));
    assert_eq!(rig.must(start("dev")).await.targets[0].pending, []);
}

#[tokio::test(start_paused = true)]
async fn a_pull_survives_a_kill_at_each_step_and_a_failure_leaves_no_name() {
    for (request, checksum) in [
        (pull(), Sha512::of("first").to_string()),
        (create("dev"), Sha512::of("first").to_string()),
        (create("dev"), Digest::of("first").to_string()),
    ] {
        let mut rig = rig().await;
        release(&rig, "first", &checksum);
        rig.faults.set([(At::Kind("record"), Fault::FailBefore)]);
        assert!(rig.run(request.clone()).await.summary().contains("injected"));
        assert_eq!(rig.journal().catalogue(), []);
        rig.must(prune_all()).await;

        let steps = rig.dry_run(request.clone()).await.steps.len();
        let at_step = |index| [Fault::DieBefore, Fault::DieAfter].map(|fault| (At::Step(index), fault));
        rig.faults.set((0..steps).flat_map(at_step));
        let (operation, deaths) = rig.run_through_deaths(request.clone()).await;
        assert_ended(&operation, Status::Succeeded, "");
        assert_eq!((deaths, entry(&rig, "os").digest), (2 * steps, Digest::of("first")));
        if request.workspace().is_some() {
            assert_sound(&rig, "dev").await;
            rig.must(delete("dev", Disposal::Delete)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_that_has_downloaded_its_image_goes_on_with_its_second_plan_after_a_kill() {
    let mut rig = rig().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.faults.set([(At::Kind("create-root"), Fault::DieAfter)]);
    let spec = json!({ "image": URL, "image_sha256": Digest::of("first") });
    let (operation, deaths) = rig.run_through_deaths(forced(rebuild_with("dev", spec))).await;
    assert_ended(&operation, Status::Succeeded, "");
    assert_eq!((deaths, image_of(&rig, "dev")), (1, Digest::of("first")));
}

#[tokio::test(start_paused = true)]
async fn a_start_whose_secrets_a_kill_has_lost_does_not_go_on_without_them() {
    let mut rig = rig().await;
    let spec = json!({ "image": "os" });
    let request = start_with_secrets("dev", spec, [(parsed("TOKEN"), Sensitive::new("x"))].into());
    rig.faults.set([(At::Step(0), Fault::DieAfter)]);
    let (operation, _) = rig.run_through_deaths(request.clone()).await;
    assert!(
        operation.summary().contains("has not kept the secrets"),
        "{operation:#?}"
    );
    assert_eq!(rig.host.virsh().state("dev"), State::Absent);
    rig.must(request).await;
    assert_eq!(rig.record("dev").secrets.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_pass_a_start_that_downloads_and_a_forced_one_ends_it() {
    let rig = rig().await;
    let slow = rig.host.hang(Call::Files("store"));
    let overtaken = rig.submit(create("other")).await;
    at_step(&overtaken, "store").await;
    rig.run(forced(stop("other"))).await;
    assert_ended(&soon(overtaken.ended()).await, Status::Cancelled, "forced stop");

    let creation = rig.submit(create("dev")).await;
    at_step(&creation, "store").await;
    let stopping = rig.submit(stop("dev")).await;
    drop(slow);
    assert_ended(&soon(stopping.ended()).await, Status::Succeeded, "");
    assert_eq!(rig.host.virsh().state("dev"), State::Off);
}
