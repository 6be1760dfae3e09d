//! Many callers at once: queues, pre-emption, races for one disk, slow readers and a history that stays bounded.

use std::collections::BTreeSet;

use hostler_api::v1;
use hostler_tests::{Guest, Lab, MIB, Outcome, Running, wait_until};
use tokio_stream::wrappers::ReceiverStream;

use crate::rig::{faulty_host, state};
use crate::support::{Host, column, drives, sha256, word};

fn all_at_once(host: &Host, lines: impl IntoIterator<Item = String>) -> Vec<Outcome> {
    let spawn = |line: String| host.agent.spawn(&line.split(' ').collect::<Vec<_>>());
    lines
        .into_iter()
        .map(spawn)
        .collect::<Vec<_>>()
        .into_iter()
        .map(Running::wait)
        .collect()
}

#[test]
fn a_forced_stop_overtakes_a_rebuild_and_its_queue_and_the_guest_stays_off() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "");
    let root = host.disk_file("dev", "root");
    host.write("hangs.toml", "ready = { console = 'never', timeout = '1h' }");
    // Once while the old guest is asked to go down, and once while the new one is awaited.
    for (flags, step) in [
        ("--timeout 1h", "shut-down"),
        ("--force --spec hangs.toml", "await-ready"),
    ] {
        host.run("start dev").ok();
        host.run(&format!("rebuild dev {flags} --no-wait --request-id {step}"))
            .ok();
        host.wait_for_step(step, step);
        host.run("start dev --no-wait --request-id queued").ok();

        host.run("stop dev --force").ok();
        for id in [step, "queued"] {
            host.run(&format!("wait {id}"))
                .exits(1)
                .says("cancelled by a forced stop");
        }
        assert_eq!(
            (host.state("dev").as_str(), host.disk_file("dev", "root")),
            ("shut off", root.clone())
        );
        host.assert_sound("dev");
    }
    // The Rebuild's undo cut the power of the new guest, so the Rebuild holds the verdict that the Stop got.
    let history = host.run("history --id await-ready --json").ok().json();
    let mut decisions = history["operation"]["decisions"].as_array().unwrap().iter();
    assert!(
        decisions.any(|it| it["verdict"] == "force" && it.to_string().contains(r#"verb\":\"stop"#)),
        "{history:#}"
    );
}

#[test]
fn ten_rebuilds_at_once_all_succeed_and_ten_disks_at_once_get_distinct_targets() {
    let host = Host::session();
    host.declare("dev", Guest::Deaf, "");
    let each = |line: &str| {
        let outcomes = all_at_once(&host, (0..10).map(|number| line.replace('#', &number.to_string())));
        outcomes.into_iter().for_each(|outcome| drop(outcome.ok()));
    };
    each("start dev# --spec dev.toml");
    let image = host.sparse_file("larger.raw", 2 * MIB);
    each(&format!("rebuild dev# --force --image {}", word(image)));
    for name in host.domains() {
        assert_eq!(host.get(&name)["root"]["sizeBytes"], (2 * MIB).to_string());
        host.assert_sound(&name);
    }

    each("attach-disk dev0 --serial disk# --size 1MiB --bus scsi");
    let disks = drives(&host.xml("dev0"))
        .into_iter()
        .filter(|drive| drive.serial.starts_with("disk"));
    assert_eq!(disks.map(|drive| drive.target).collect::<BTreeSet<_>>().len(), 10);
    host.assert_sound("dev0");
}

#[test]
fn of_two_workspaces_that_race_for_a_disk_one_gets_it_even_across_a_crash() {
    let mut host = faulty_host("");
    // Guests that are off, so that no lock of QEMU's settles it.
    host.create_stopped("left", "");
    host.create_stopped("right", "");
    let attach = |host: &Host, name: &str, serial: &str| {
        format!(
            "attach-disk {name} --serial {serial} --format raw --path {}",
            word(host.files().join(serial))
        )
    };
    for serial in ["a", "b", "c"] {
        host.sparse_file(serial, MIB);
        let outcomes = all_at_once(&host, ["left", "right"].map(|name| attach(&host, name, serial)));
        assert_eq!(
            outcomes.iter().map(|it| it.code).collect::<BTreeSet<_>>(),
            [0, 3].into(),
            "{outcomes:?}"
        );
        assert_ne!(host.has_disk("left", serial), host.has_disk("right", serial));
    }

    // Nothing but its plan tells of a recovered operation's claim, until it has changed the definition.
    host.sparse_file("d", MIB);
    host.inject("do redefine die-before\ndo redefine hang");
    let mut first = host.agent.command(attach(&host, "left", "d").split(' '));
    hostler_tests::run(first.env("HOSTLER_RECONNECT", "1ms")).exits(6);
    host.agent.wait();
    host.agent.launch();
    wait_until("the recovery hangs", || host.read("faults").is_empty());
    host.run(&attach(&host, "right", "d")).exits(3).says("left");
    host.agent.restart();
    host.run("label left recovery=done").ok();
    assert_eq!(
        [host.has_disk("left", "d"), host.has_disk("right", "d")],
        [[true; 2], [false; 2]]
    );
}

#[test]
fn operations_queue_in_order_up_to_a_limit_and_can_be_waited_for_or_cancelled() {
    let mut host = Host::new(Lab::session(), "limits.queue_depth = 4");
    host.create("dev", Guest::Deaf, "");
    host.run("rebuild dev --timeout 1h --no-wait --request-id slow").ok();
    host.wait_for_step("slow", "shut-down");
    for id in ["first", "second", "third"] {
        assert_eq!(
            state(&host.change(&format!("label dev last={id} --no-wait --request-id {id}"))),
            "QUEUED"
        );
    }
    host.run("label dev last=fourth").exits(4).says("limits.queue_depth");
    host.run("cancel third").ok();
    host.run("cancel slow").ok();
    host.run("wait second").ok();
    host.run("wait slow").exits(1).says("cancelled");
    assert_eq!(
        (host.get("dev")["labels"]["last"].as_str(), &*host.state("dev")),
        (Some("second"), "running")
    );
    host.assert_sound("dev");

    // A request that was only queued has no plan to recover, and says so.
    host.run("stop dev --timeout 1h --no-wait --request-id stop").ok();
    host.run("label dev last=lost --no-wait --request-id lost").ok();
    host.agent.kill();
    host.agent.launch();
    host.run("wait lost").exits(1).says("run it again");
    host.run("stop dev --force").ok();
}

#[tokio::test]
async fn a_reader_of_events_that_stalls_holds_up_nobody_and_is_told_what_it_lost() {
    let host = Host::session();
    let (mut reader, mut writer) = (host.connect().await, host.connect().await);
    let mut events = reader
        .watch_events(v1::WatchEventsRequest::default())
        .await
        .unwrap()
        .into_inner();
    // A refusal is the cheapest event. These are more than the agent and the connection hold together.
    for _ in 0..1300 {
        let request = v1::StopRequest {
            name: "x".repeat(120),
            ..Default::default()
        };
        assert_eq!(writer.stop(request).await.unwrap_err().code(), tonic::Code::NotFound);
    }
    host.run("stop last").exits(5);
    let mut kinds = BTreeSet::new();
    while let Some(event) = events
        .message()
        .await
        .unwrap()
        .unwrap()
        .event
        .filter(|it| it.workspace != "last")
    {
        kinds.insert(event.kind);
    }
    assert_eq!(kinds, ["lost", "operation"].map(String::from).into());
}

#[test]
fn history_is_bounded_and_a_request_id_outlives_it_for_its_lifetime() {
    let mut host = Host::new(Lab::session(), "history.operations = 3");
    host.create_stopped("dev", "");
    let rebuild = "rebuild dev --request-id once";
    let first = host.change(rebuild)["id"].take();
    (0..4).for_each(|turn| drop(host.run(&format!("label dev turn={turn}")).ok()));
    assert_eq!(
        column(&host.run("history --json").ok().json()["operations"], "verb"),
        ["label"; 3]
    );
    host.agent.restart();
    assert_eq!(
        host.changes_nothing(&format!("{rebuild} --json"), 0).json()["operation"]["id"],
        first
    );

    host.agent
        .configure("history = { operations = 3, request_id_lifetime = '1ms' }");
    host.agent.restart();
    host.run("label dev turn-").ok();
    assert_ne!(host.change(rebuild)["id"], first);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_that_is_cut_off_at_either_end_leaves_nothing() {
    let mut host = Host::session();
    let whole = vec![7; 2 * MIB as usize];
    let half = v1::UploadRequest {
        sha256: sha256(&whole),
        size_bytes: 2 * MIB,
        data: whole[..MIB as usize].into(),
    };
    for agent_dies in [false, true] {
        let (mut client, (sender, receiver)) = (host.connect().await, tokio::sync::mpsc::channel(1));
        sender.send(half.clone()).await.unwrap();
        let upload = tokio::spawn(async move { client.upload(ReceiverStream::new(receiver)).await });
        wait_until("the upload has begun", || !host.state_files("tmp", "").is_empty());
        if agent_dies {
            host.agent.kill();
            host.agent.launch();
        }
        drop(sender);
        upload.await.unwrap().unwrap_err();
        wait_until("the part is gone", || host.state_files("tmp", "").is_empty());

        let put = v1::PutIsoRequest {
            name: "part".into(),
            sha256: half.sha256.clone(),
            ..Default::default()
        };
        host.connect().await.put_iso(put).await.unwrap_err();
        assert_eq!(host.state_files("isos", ""), [""; 0]);
    }
}

#[test]
fn an_iso_command_that_waits_for_one_workspace_holds_up_no_other() {
    let host = Host::session();
    let put = |text| format!("iso put tools {}", host.iso("TOOLS", &[("version", text)]).display());
    host.run(&put("1")).ok();
    for name in ["a", "b"] {
        host.create(name, Guest::Deaf, "cdroms = [{ iso = 'tools' }]");
    }
    host.run("stop b --never-force --timeout 10m --no-wait --request-id slow")
        .ok();
    let queued = host.change(&format!("{} --no-wait --request-id put", put("2")));
    assert_eq!(queued["state"], "OPERATION_STATE_QUEUED");

    host.run("label a free=yes").ok();
    host.run("cancel slow");
    host.run("wait put").ok();
}
