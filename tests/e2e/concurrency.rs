//! Many callers at once on real guests, slow readers, and uploads that break. Queues are tested in process, in
//! agent/daemon/tests/in_process/queues.rs.

use std::collections::BTreeSet;

use hostler_api::v1;
use hostler_tests::{Guest, MIB, Outcome, Running, wait_until};
use tokio_stream::wrappers::ReceiverStream;

use crate::support::{Host, drives, sha256, word};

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
