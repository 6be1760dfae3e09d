//! Snapshots, restores and clones, one promise at a time. `own_bytes` mixes them at random.

use hostler_core::domain::State;
use hostler_core::operation::{Status, StepStatus};
use hostler_core::request::{Disposal, Disruption, Task};
use hostler_core::snapshot::{Consistency, Occasion};
use hostler_fake_host::{Call, FakeFile, READY, Role};
use serde_json::{Value, json};

use crate::faults::{At, Fault};
use crate::lost_state::{back_up_database, lose_database, restore_database};
use crate::requests::*;
use crate::rig::{ANOTHER, DEAF, HEALTHY, Rig, assert_ended, assert_shows, caller, pass, soon};
use crate::view::{View, assert_sound};

/// A running workspace whose guest has written `+one` to its root and to `home`.
async fn rig_with(mut spec: Value) -> Rig {
    let rig = Rig::new().await;
    spec["disks"] = json!([{ "serial": "home", "size": "1MiB" }]);
    spec["ready"] = json!({ "console": READY });
    rig.create("dev", HEALTHY, spec).await;
    write(&rig, "+one");
    rig
}

fn write(rig: &Rig, text: &str) {
    rig.write("dev", "root", text);
    rig.write("dev", "home", text);
}

fn disks(rig: &Rig, name: &str) -> [String; 2] {
    ["root", "home"].map(|serial| rig.read(name, serial))
}

fn occasions(rig: &Rig) -> Vec<Occasion> {
    rig.record("dev").snapshots.iter().map(|it| it.occasion).collect()
}

fn last_snapshot(rig: &Rig) -> String {
    rig.record("dev").snapshots.last().unwrap().name.to_string()
}

#[tokio::test(start_paused = true)]
async fn a_restore_keeps_what_it_replaces_and_later_snapshots_so_it_can_be_taken_back() {
    let rig = rig_with(json!({})).await;
    assert_shows(
        &rig.must(snapshot("dev", "first")).await,
        "now create-snapshot first: - -> root, home",
    );
    write(&rig, "+two");
    rig.must(snapshot("dev", "second")).await;
    write(&rig, "+three");

    let restored = rig.must(restore("dev", "first")).await;
    assert_eq!(restored.disruption, Some(Disruption::Reimage));
    assert_shows(&restored, "now restore-disk home: 1MiB -> 1MiB");
    assert!(
        restored
            .effects
            .iter()
            .all(|effect| !effect.loses_data || effect.when.as_str() != "now")
    );
    assert_eq!(disks(&rig, "dev"), ["healthy+one", "+one"]);
    assert_eq!(occasions(&rig), [Occasion::Manual, Occasion::Manual, Occasion::Restore]);

    rig.must(restore("dev", &last_snapshot(&rig))).await;
    assert_eq!(disks(&rig, "dev"), ["healthy+one+two+three", "+one+two+three"]);
    assert_sound(&rig, "dev").await;
    let is_protected = |layer: &str| rig.host.files().get(layer).unwrap().is_read_only();
    assert!(rig.record("dev").sealed_layers().all(|layer| is_protected(layer)));
}

#[tokio::test(start_paused = true)]
async fn a_restore_takes_the_hardware_back_and_leaves_labels_and_newer_disks() {
    let rig = rig_with(json!({ "cpus": 1, "labels": { "team": "old" } })).await;
    rig.must(attach("dev", json!({ "serial": "gone", "size": "1MiB" })))
        .await;
    rig.must(snapshot("dev", "first")).await;
    let later = json!({ "cpus": 4, "labels": { "team": "new" }, "disks": [{ "serial": "new", "size": "1MiB" }] });
    for request in [
        update("dev", later),
        resize("dev", "home", "8MiB"),
        detach("dev", "gone"),
    ] {
        rig.must(request).await;
    }
    rig.write("dev", "new", "kept");

    let restored = rig.must(restore("dev", "first")).await;
    assert_shows(&restored, "now restore-disk home: 8MiB -> 1MiB");
    assert!(
        restored.targets[0]
            .notes
            .concat()
            .contains("not covered: `new` (newer than the snapshot)")
    );
    let record = rig.record("dev");
    assert_eq!(
        (record.spec.cpus, record.labels["team"].to_string()),
        (Some(1), "new".to_owned())
    );
    assert_eq!(rig.read("dev", "new"), "kept");
    assert_eq!(rig.drive("dev", "gone"), None);
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_whose_guest_is_not_ready_puts_back_the_disks_and_the_firmwares_state() {
    let rig = rig_with(json!({ "firmware": "uefi", "tpm": true })).await;
    let record = rig.record("dev");
    let states = [
        record.nvram().to_string(),
        format!("/tpm/{}/tpm2/tpm2-00.permall", record.uuid),
    ];
    let set_states = |text| {
        states
            .iter()
            .for_each(|path| rig.host.files().put(path, FakeFile::with_bytes(text)))
    };
    let read_states = || states.clone().map(|path| rig.host.files().get(&path).unwrap().text());
    set_states("then");
    rig.must(snapshot("dev", "first")).await;
    write(&rig, "+two");
    set_states("now");

    let (host, before) = (rig.host.clone(), View::of(&rig));
    rig.faults.set([(At::Kind("await-ready"), Fault::FailBefore)]);
    rig.faults
        .before(At::Kind("await-ready"), move || host.guest("dev").write("vdb", "+lost"));
    assert_ended(&rig.run(restore("dev", "first")).await, Status::Undone, "injected");
    assert_eq!(View::of(&rig), before);
    assert_eq!(
        (disks(&rig, "dev"), read_states()),
        (
            ["healthy+one+two", "+one+two"].map(String::from),
            ["now"; 2].map(String::from)
        )
    );

    rig.must(restore("dev", "first")).await;
    assert_eq!(read_states(), ["then"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_claims_no_more_consistency_than_it_has() {
    let rig = rig_with(json!({})).await;
    let consistency = async |name| {
        rig.must(snapshot("dev", name)).await;
        assert!(!rig.host.guest("dev").is_frozen());
        rig.record("dev").snapshot(name).unwrap().consistency
    };
    assert_eq!(consistency("with-agent").await, Consistency::Quiesced);
    rig.host.guest("dev").change(|guest| guest.has_agent = false);
    assert_eq!(consistency("without-agent").await, Consistency::Crash);
    rig.must(stop("dev")).await;
    assert_eq!(consistency("shut-down").await, Consistency::Clean);
    rig.must(start("dev")).await;
    rig.must(forced(stop("dev"))).await;
    assert_eq!(consistency("power-cut").await, Consistency::Crash);
}

#[tokio::test(start_paused = true)]
async fn no_failure_kill_or_cancel_leaves_the_guest_frozen() {
    let mut rig = rig_with(json!({})).await;
    let faults = [Fault::FailBefore, Fault::FailAfter, Fault::DieBefore, Fault::DieAfter];
    for kind in ["freeze", "seal", "thaw"] {
        for fault in faults {
            rig.faults.set([(At::Kind(kind), fault)]);
            rig.run_through_deaths(snapshot("dev", &format!("{kind}-{fault:?}")))
                .await;
            assert!(
                rig.faults.have_all_happened() && !rig.host.guest("dev").is_frozen(),
                "{kind} {fault:?}"
            );
            write(&rig, "+");
        }

        let handle = rig
            .send_as(crate::rig::caller(), snapshot("dev", kind), None, false)
            .await
            .unwrap();
        let cancelled = handle.clone();
        rig.faults.before(At::Kind(kind), move || cancelled.cancel());
        soon(handle.ended()).await;
        assert!(!rig.host.guest("dev").is_frozen(), "{kind}");
    }
    rig.must(start("dev")).await;
    assert_eq!(rig.read("dev", "home"), format!("+one{}", "+".repeat(12)));
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn a_thaw_that_the_guest_agent_does_not_answer_is_asked_for_until_it_does_even_after_a_restart() {
    let mut rig = rig_with(json!({})).await;
    let host = rig.host.clone();
    rig.faults.before(At::Kind("thaw"), move || {
        host.guest("dev").change(|guest| guest.has_agent = false)
    });
    let taken = rig.must(snapshot("dev", "first")).await;
    assert!(taken.warnings.concat().contains("keeps asking"), "{taken:#?}");
    assert_eq!(rig.record("dev").snapshots[0].consistency, Consistency::Crash);

    rig.restart().await;
    pass(60).await;
    assert!(rig.host.guest("dev").is_frozen());
    rig.host.guest("dev").change(|guest| guest.has_agent = true);
    pass(6).await;
    assert!(!rig.host.guest("dev").is_frozen() && !rig.record("dev").thaw_owed);
}

#[tokio::test(start_paused = true)]
async fn a_hibernated_guest_is_refused_with_a_remedy() {
    let rig = rig_with(json!({})).await;
    rig.must(snapshot("dev", "first")).await;
    rig.must(hibernate("dev")).await;
    let requests = [
        snapshot("dev", "second"),
        restore("dev", "first"),
        clone("dev", "twin", None),
        begin_backup("dev", "b", false),
    ];
    for request in requests {
        assert_ended(
            &rig.run(request).await,
            Status::Refused,
            "run `hostler start dev` first",
        );
    }

    rig.must(clone("dev", "twin", Some("first"))).await;
    rig.must(delete("twin", Disposal::Delete)).await;
    rig.must(remove_snapshot("dev", "first")).await;
    rig.must(start("dev")).await;
    write(&rig, "+two");
    assert_eq!(disks(&rig, "dev"), ["healthy+one+two", "+one+two"]);
}

#[tokio::test(start_paused = true)]
async fn snapshots_count_as_data() {
    let rig = rig_with(json!({})).await;
    rig.must(snapshot("dev", "first")).await;
    assert_ended(
        &rig.run(detach_and_delete("dev", "home")).await,
        Status::Refused,
        "the snapshot `first` holds the disk",
    );
    assert_ended(
        &rig.run(task("dev", Task::Delete { disks: None })).await,
        Status::Refused,
        "snapshots (first)",
    );

    rig.must(delete("dev", Disposal::Keep)).await;
    rig.must(prune_all()).await;
    rig.create(
        "dev",
        ANOTHER,
        json!({ "disks": [{ "serial": "home", "size": "1MiB" }] }),
    )
    .await;
    rig.must(restore("dev", "first")).await;
    assert_eq!(disks(&rig, "dev"), ["healthy+one", "+one"]);

    let deleted = rig.must(delete("dev", Disposal::Delete)).await;
    assert_shows(&deleted, "now delete-snapshot first: root, home -> - !");
    assert_eq!(rig.host.files().below("/state/workspaces"), []);
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_that_is_undone_names_the_snapshot_that_takes_its_writes_back() {
    let rig = rig_with(json!({ "snapshots": { "before_rebuild": true, "keep": 2 } })).await;
    rig.must(snapshot("dev", "named")).await;
    let host = rig.host.clone();
    rig.faults.before(At::Kind("await-ready"), move || {
        host.guest("dev").write("vdb", "+migrated")
    });
    let undone = rig.run(rebuild_with("dev", json!({ "image": DEAF }))).await;
    let before = last_snapshot(&rig);
    assert_ended(
        &undone,
        Status::Undone,
        &format!("`hostler snapshot restore dev {before}`"),
    );
    assert_eq!(disks(&rig, "dev"), ["healthy+one", "+one+migrated"]);
    assert_sound(&rig, "dev").await;
    rig.must(restore("dev", &before)).await;
    assert_eq!(disks(&rig, "dev"), ["healthy+one", "+one"]);

    for _ in 0..3 {
        rig.must(rebuild("dev")).await;
    }
    assert_eq!(
        occasions(&rig),
        [
            Occasion::Manual,
            Occasion::Restore,
            Occasion::Rebuild,
            Occasion::Rebuild
        ]
    );
    rig.must(task("dev", Task::Rollback)).await;
    write(&rig, "+two");
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn scheduled_snapshots_keep_their_number_and_a_guest_that_is_off_gets_only_one() {
    let rig = rig_with(json!({ "snapshots": { "every": "1h", "keep": 3 } })).await;
    rig.must(snapshot("dev", "named")).await;
    let taken = async || {
        let history = rig.history("dev").await;
        history
            .iter()
            .filter(|it| it.caller == "agent" && it.status == Status::Succeeded)
            .count()
    };
    pass(10 * 3600 + 60).await;
    assert_eq!(taken().await, 11);
    assert_eq!(
        occasions(&rig),
        [
            Occasion::Manual,
            Occasion::Schedule,
            Occasion::Schedule,
            Occasion::Schedule
        ]
    );
    assert_eq!(rig.host.files().with_roles(&[Role::DataDisk]).len(), 5);

    rig.must(stop("dev")).await;
    // A record's times are whole seconds of the real clock, which is not paused.
    std::thread::sleep(std::time::Duration::from_secs(1));
    pass(10 * 3600).await;
    assert_eq!(taken().await, 12);
    assert_sound(&rig, "dev").await;
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_wait_for_a_merge_and_the_next_snapshot_makes_up_for_it() {
    let rig = rig_with(json!({})).await;
    rig.must(snapshot("dev", "first")).await;
    write(&rig, "+two");
    let hang = rig.host.hang(Call::HalfOfMerge);
    let removal = rig.submit(remove_snapshot("dev", "first")).await;
    hang.reached().await;
    rig.must(stop("dev")).await;
    assert_ended(&removal.ended().await, Status::Succeeded, "");
    assert_eq!(disks(&rig, "dev"), ["healthy+one+two", "+one+two"]);

    hang.release();
    rig.must(snapshot("dev", "second")).await;
    rig.must(remove_snapshot("dev", "second")).await;
    assert_eq!(rig.record("dev").layers.overlays, []);
    assert_eq!(disks(&rig, "dev"), ["healthy+one+two", "+one+two"]);
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_is_cancelled_too_late_succeeds_and_leaves_the_merge_for_later() {
    for step in ["record", "merge-layers"] {
        let rig = rig_with(json!({})).await;
        rig.must(snapshot("dev", "first")).await;
        write(&rig, "+two");
        let request = remove_snapshot("dev", "first");
        let removal = rig.send_as(caller(), request, None, false).await.unwrap();
        let cancelled = removal.clone();
        rig.faults.before(At::Kind(step), move || cancelled.cancel());

        let ended = soon(removal.ended()).await;
        assert_ended(&ended, Status::Succeeded, "");
        let warning = "the layers are merged with the next snapshot or backup: cancelled";
        assert_eq!(ended.warnings, [warning]);
        assert_eq!(occasions(&rig), []);
        assert_eq!(disks(&rig, "dev"), ["healthy+one+two", "+one+two"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_chain_stops_at_its_limit_and_a_stopped_workspace_can_be_cloned_without_end() {
    let rig = rig_with(json!({})).await;
    for number in 1..64 {
        rig.must(snapshot("dev", &format!("s{number}"))).await;
    }
    assert_ended(
        &rig.run(snapshot("dev", "more")).await,
        Status::Refused,
        "64 layers, which is the limit",
    );
    rig.must(begin_backup("dev", "b", false)).await;
    rig.must(finish_backup("dev", "b", true)).await;

    rig.must(stop("dev")).await;
    rig.must(clone("dev", "twin", None)).await;
    assert_eq!(disks(&rig, "twin"), disks(&rig, "dev"));
}

#[tokio::test(start_paused = true)]
async fn a_clone_has_an_identity_of_its_own_and_no_external_disk_and_outlives_its_source() {
    let rig = rig_with(json!({ "cloud_init": { "user_data": "#cloud-config" } })).await;
    rig.host.files().put("/srv/db.raw", FakeFile::ext4_disk("db"));
    rig.must(attach(
        "dev",
        json!({ "serial": "db", "path": "/srv/db.raw", "format": "raw" }),
    ))
    .await;
    let cloned = rig.must(clone("dev", "twin", None)).await;
    assert!(
        cloned
            .targets
            .iter()
            .any(|target| target.notes.concat().contains("the clone lacks them: `db`"))
    );
    assert_eq!(
        (rig.host.virsh().state("twin"), rig.host.guest("dev").counts().boots),
        (State::Off, 1)
    );
    assert_ended(
        &rig.run(clone("dev", "twin", None)).await,
        Status::Refused,
        "exists already",
    );

    let [source, twin] = ["dev", "twin"].map(|name| rig.record(name));
    let instance_ids = [&source, &twin].map(|record| record.root.as_ref().unwrap().instance_id.clone());
    assert!(source.uuid != twin.uuid && source.spec.networks != twin.spec.networks);
    assert!(instance_ids[0] != instance_ids[1] && twin.disk("db").is_none());

    write(&rig, "+two");
    rig.must(delete("dev", Disposal::Delete)).await;
    rig.must(prune_all()).await;
    rig.must(start("twin")).await;
    assert_eq!(disks(&rig, "twin"), ["healthy+one", "+one"]);
    assert_sound(&rig, "twin").await;
}

#[tokio::test(start_paused = true)]
async fn a_published_image_has_the_root_and_needs_nothing_of_its_source() {
    let rig = rig_with(json!({})).await;
    rig.must(publish("dev", "golden")).await;
    assert_eq!(rig.record("dev").layers.overlays, []);
    write(&rig, "+two");
    rig.must(delete("dev", Disposal::Delete)).await;
    rig.create("next", "golden", json!({})).await;
    assert_eq!(rig.read("next", "root"), "healthy+one");
    assert_eq!(rig.host.files().with_roles(&[Role::Upload]), []);
}

#[tokio::test(start_paused = true)]
async fn a_database_from_before_a_merge_is_refused_until_adopt_and_a_lost_one_loses_no_snapshot() {
    let mut rig = rig_with(json!({})).await;
    rig.must(snapshot("dev", "first")).await;
    let older = back_up_database(&rig);
    write(&rig, "+two");
    rig.must(snapshot("dev", "second")).await;
    rig.must(remove_snapshot("dev", "first")).await;

    rig.kill().await;
    restore_database(&rig, &older);
    rig.launch().await;
    for request in [
        restore("dev", "first"),
        remove_snapshot("dev", "first"),
        clone("dev", "twin", Some("first")),
    ] {
        assert_ended(&rig.run(request).await, Status::Refused, "`hostler adopt dev`");
    }

    lose_database(&mut rig).await;
    rig.must(adopt("dev")).await;
    write(&rig, "+three");
    rig.must(restore("dev", "second")).await;
    assert_eq!(disks(&rig, "dev"), ["healthy+one+two", "+one+two"]);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_no_record_knows_keeps_the_layer_that_it_is_built_on() {
    let rig = rig_with(json!({})).await;
    let sealed = rig.drive("dev", "home").unwrap().path.unwrap();
    rig.must(snapshot("dev", "first")).await;
    write(&rig, "+two");
    let stranger = sealed.sibling("somebodys.qcow2");
    rig.host.files().put(&stranger, FakeFile::overlay(&sealed));

    rig.must(remove_snapshot("dev", "first")).await;
    rig.must(delete("dev", Disposal::Delete)).await;
    assert_eq!(rig.host.files().read_disk(&stranger), "+one");
}

#[tokio::test(start_paused = true)]
async fn kept_disks_and_snapshots_outlast_an_older_database_and_a_lost_one() {
    let mut rig = rig_with(json!({})).await;
    let older = back_up_database(&rig);
    rig.must(snapshot("dev", "first")).await;
    write(&rig, "+two");
    rig.must(delete("dev", Disposal::Keep)).await;
    let create = start_with(
        "dev",
        json!({ "image": HEALTHY, "disks": [{ "serial": "home", "size": "1MiB" }] }),
    );

    rig.kill().await;
    restore_database(&rig, &older);
    rig.launch().await;
    for request in [create.clone(), delete("dev", Disposal::Delete)] {
        assert_ended(&rig.run(request).await, Status::Refused, "`hostler adopt dev`");
    }
    lose_database(&mut rig).await;
    assert_ended(&rig.run(create.clone()).await, Status::Refused, "`hostler adopt dev`");
    rig.must(prune_all()).await;

    rig.must(adopt("dev")).await;
    rig.must(create).await;
    assert_eq!(rig.read("dev", "home"), "+one+two");
    rig.must(restore("dev", "first")).await;
    assert_eq!(disks(&rig, "dev"), ["healthy+one", "+one"]);
}

#[tokio::test(start_paused = true)]
async fn the_schedule_never_pushes_out_the_snapshot_from_before_a_rebuild() {
    let rig = rig_with(json!({ "snapshots": { "before_rebuild": true, "every": "1h", "keep": 1 } })).await;
    pass(60).await;
    rig.must(rebuild("dev")).await;
    pass(3 * 3600).await;
    assert_eq!(occasions(&rig), [Occasion::Rebuild, Occasion::Schedule]);
}

#[tokio::test(start_paused = true)]
async fn the_digest_of_a_plan_tells_snapshots_with_the_same_disks_apart() {
    let rig = rig_with(json!({})).await;
    for name in ["first", "second"] {
        rig.must(snapshot("dev", name)).await;
    }
    let requests = |name| [restore("dev", name), clone("dev", "twin", Some(name))];
    for (of_first, of_second) in requests("first").into_iter().zip(requests("second")) {
        let digest = async |request| rig.dry_run(request).await.plan_digest;
        assert_eq!(digest(of_first.clone()).await, digest(of_first.clone()).await);
        assert_ne!(digest(of_first).await, digest(of_second).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_loses_libvirtd_is_never_taken_back_on_a_guess() {
    let rig = rig_with(json!({})).await;
    let host = rig.host.clone();
    rig.faults.before(At::Kind("seal"), move || host.libvirtd().stop());
    let handle = rig.submit(snapshot("dev", "first")).await;
    pass(3600).await;
    handle.cancel();
    pass(60).await;
    rig.host.libvirtd().start();

    let ended = soon(handle.ended()).await;
    assert!(crate::rig::has_step(&ended, "seal", StepStatus::Done), "{ended:#?}");
    assert!(!rig.host.guest("dev").is_frozen());
    assert_eq!(disks(&rig, "dev"), ["healthy+one", "+one"]);
}
