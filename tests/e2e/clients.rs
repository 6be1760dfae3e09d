//! Two TLS clients, each limited to its own workspaces: what they are told, their withdrawal, and the stream of events.

use std::io::Write;
use std::net::TcpListener;

use hostler_api::v1::workspace_service_client::WorkspaceServiceClient;
use hostler_api::{status, v1};
use hostler_tests::{Guest, Lab, Outcome, Running, wait_until};
use serde_json::Value;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::remote::{endpoint, settings};
use crate::support::{Host, between, column, item, sha256, word};

const RED: &str = "{ name = 'red', verbs = ['*'], workspaces = ['red-*'] }";
const BLUE: &str = "{ name = 'blue', verbs = ['*'], workspaces = ['blue-*'] }";

fn host_with_two_clients() -> Host {
    let lab = Lab::session();
    lab.install("hostler");
    lab.sh("hostler certs pki --host 127.0.0.1 --client red --client blue")
        .ok();
    let settings = settings(&lab, &format!("{RED}, {BLUE}"));
    Host::new(lab, &settings)
}

fn spawn(host: &Host, line: &str) -> Running {
    host.agent.spawn(&line.split(' ').collect::<Vec<_>>())
}

fn spawn_as(host: &Host, client: &str, line: &str) -> Running {
    let files = format!("--tls-ca pki/ca.pem --tls-cert pki/client-{client}.pem --tls-key pki/client-{client}.key");
    spawn(host, &format!("{line} --endpoint {} {files}", endpoint(&host.agent)))
}

#[track_caller]
fn run_as(host: &Host, client: &str, line: &str) -> Outcome {
    spawn_as(host, client, line).wait()
}

async fn connect_as(host: &Host, client: &str) -> WorkspaceServiceClient<Channel> {
    let [certificate, key] = ["pem", "key"].map(|ending| host.read(format!("pki/client-{client}.{ending}")));
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(host.read("pki/ca.pem")))
        .identity(Identity::from_pem(certificate, key));
    let endpoint = Endpoint::from_shared(endpoint(&host.agent)).unwrap();
    WorkspaceServiceClient::new(endpoint.tls_config(tls).unwrap().connect().await.unwrap())
}

/// The events in what `hostler events --json` has printed so far.
fn events_in(watcher: &Running) -> Vec<Value> {
    let output = watcher.output();
    let replies = output
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    replies.map(|mut reply| reply["event"].take()).collect()
}

/// Waits until the last state that the watcher has printed is `last`, and gives them all.
#[track_caller]
fn states_up_to(watcher: &Running, last: &str) -> Vec<String> {
    let mut states = Vec::new();
    wait_until(&format!("an event says {last}"), || {
        let events = events_in(watcher).into_iter().filter(|event| event["kind"] == "state");
        states = Vec::from_iter(events.map(|event| event["message"].as_str().unwrap().to_owned()));
        states.last().is_some_and(|state| state == last)
    });
    // A guest whose power is cut passes through this state, and only sometimes for long enough to be seen.
    states.retain(|state| state != "shutting-down");
    states
}

/// Starts `hostler events --json`, and returns once its stream is open.
fn watch(host: &Host) -> Running {
    let watcher = spawn(host, "events --json");
    wait_until("the stream is open", || {
        host.run("stop absent").exits(5);
        !events_in(&watcher).is_empty()
    });
    watcher
}

#[test]
fn a_client_is_told_nothing_of_anothers_workspace_and_request_ids_do_not_collide() {
    let host = host_with_two_clients();
    host.run(&format!("iso put tools {}", word(host.iso("TOOLS", &[("a", "1")]))))
        .ok();
    let disk = word(host.sparse_file("lent.raw", 1 << 20));
    for name in ["red-1", "blue-secret"] {
        host.create_stopped(name, "cdroms = [{ iso = 'tools' }]");
    }
    let lend = |name: &str| format!("attach-disk {name} --serial lent --path {disk} --format raw --request-id job");
    let theirs = run_as(&host, "blue", &format!("{} --json", lend("blue-secret"))).ok();
    let theirs = theirs.json()["operation"]["id"].as_str().unwrap().to_owned();

    let as_red = |line: &str, code| run_as(&host, "red", line).exits(code).never_says("blue-secret");
    for id in [&theirs, "job"] {
        for command in ["wait", "cancel", "history --id"] {
            as_red(&format!("{command} {id}"), 5).says("there is no operation");
        }
    }
    as_red(&lend("red-1"), 3).says("(hidden)");
    as_red(&format!("{} --dry-run --json", lend("red-1")), 3);
    as_red("wait job", 3).says("a writable disk has one user");
    as_red("cancel job --json", 0);
    as_red("iso rm tools --eject --request-id removal --json", 3);
    as_red("wait removal", 3).says("may not use `iso-rm`");
    for line in ["history --json", "iso ls --json", "list --json", "get red-1 --json"] {
        as_red(line, 0).says("red-1");
    }
    let mut events = spawn_as(&host, "red", "events --after 0");
    events.wait_for_output("iso-rm refused");
    events.kill().says("attach-disk refused").never_says("blue-secret");

    run_as(&host, "blue", &format!("{} --json", lend("blue-secret")))
        .ok()
        .says(&theirs);
    host.run("wait removal").exits(3).says("blue-secret");
}

#[tokio::test(flavor = "multi_thread")]
async fn withdrawing_a_client_ends_each_of_its_open_calls_though_no_message_is_due() {
    let host = host_with_two_clients();
    for name in ["red-1", "blue-1"] {
        host.create(name, Guest::Deaf, "");
    }
    let mut red = connect_as(&host, "red").await;
    let name = || "red-1".to_owned();
    let stop = v1::StopRequest {
        name: name(),
        request_id: "slow".to_owned(),
        never_force: true,
        timeout: Some(std::time::Duration::from_secs(3600).into()),
        ..Default::default()
    };
    let mut sender = red.clone();
    let stopping = tokio::spawn(async move { sender.stop(stop).await });
    wait_until("the stop has begun", || host.run("history --id slow").code == 0);
    host.wait_for_step("slow", "shut-down");

    let (chunks, upload) = tokio::sync::mpsc::channel(1);
    let half = v1::UploadRequest {
        sha256: sha256("ab"),
        size_bytes: 2,
        data: b"a".into(),
    };
    chunks.send(half).await.unwrap();
    let mut sender = red.clone();
    let uploading = tokio::spawn(async move { sender.upload(ReceiverStream::new(upload)).await });
    wait_until("the upload has begun", || !host.state_files("tmp", "").is_empty());

    let (keys, typed) = tokio::sync::mpsc::channel(1);
    let join = v1::ConsoleRequest {
        name: name(),
        ..Default::default()
    };
    keys.send(join).await.unwrap();
    let console = red.console(ReceiverStream::new(typed)).await.unwrap();
    let follow = v1::ReadLogsRequest {
        name: name(),
        follow: true,
        previous: false,
    };
    let log = red.read_logs(follow).await.unwrap();
    let events = red.watch_events(v1::WatchEventsRequest::default()).await.unwrap();
    let mut waiting = spawn_as(&host, "red", "wait slow");
    waiting.wait_for_output("running");
    let mut blues_events = spawn_as(&host, "blue", "events --after 0");
    blues_events.wait_for_output("blue-1");

    host.agent.configure(&settings(&host, BLUE));
    host.run("policy reload").ok();
    waiting.wait().exits(6).says("access rules");
    let ends = async {
        assert_withdrawn(console.into_inner()).await;
        assert_withdrawn(log.into_inner()).await;
        assert_withdrawn(events.into_inner()).await;
        assert_eq!(uploading.await.unwrap().unwrap_err().code(), Code::PermissionDenied);
        stopping.await.unwrap().unwrap_err()
    };
    let stopped = tokio::time::timeout(std::time::Duration::from_secs(60), ends).await;
    let stopped = stopped.expect("every call ends");
    // The stop goes on, so the status must not promise that nothing has changed.
    assert_eq!(
        (stopped.code(), status::reason_in(&stopped)),
        (Code::PermissionDenied, None)
    );
    assert_eq!(host.recorded("slow")["state"], "OPERATION_STATE_RUNNING");
    wait_until("the part is gone", || host.state_files("tmp", "").is_empty());

    run_as(&host, "blue", "label blue-1 still=here").ok();
    blues_events.wait_for_output("label succeeded");
}

async fn assert_withdrawn<T>(mut stream: tonic::Streaming<T>) {
    loop {
        match stream.message().await {
            Ok(Some(_)) => {}
            Ok(None) => panic!("the stream ended without saying why"),
            Err(status) => return assert_eq!(status.code(), Code::PermissionDenied, "{status}"),
        }
    }
}

#[test]
fn no_event_is_lost_between_watchers_and_a_watcher_goes_on_across_a_restart() {
    let mut host = Host::session();
    host.create("dev", Guest::Deaf, "");
    let first = watch(&host);
    host.virsh(&["destroy", "dev"]).ok();
    states_up_to(&first, "off");
    let seen = events_in(&first);
    let sequence = seen.last().unwrap()["sequence"].as_str().unwrap();
    first.kill();

    host.run("start dev").ok();
    let second = watch(&host);
    host.virsh(&["suspend dev; resume dev; destroy dev"]).ok();
    assert_eq!(states_up_to(&second, "off"), ["paused", "running", "off"]);

    let mut resumed = spawn(&host, &format!("events dev --json --after {sequence}"));
    assert_eq!(states_up_to(&resumed, "off"), ["running", "paused", "running", "off"]);
    host.agent.restart();
    host.run("label dev after=restart").ok();
    resumed.wait_for_output("label succeeded");
    let kinds = Value::from(events_in(&resumed));
    assert_eq!(column(&kinds, "kind").iter().filter(|it| **it == "lost").count(), 1);

    // A watcher without --after ends with the agent, and gives the command that goes on.
    let ended = second.wait().exits(4);
    let arguments = between(&ended.stderr, "go on with `hostler ", "`")[0];
    let mut went_on = spawn(&host, arguments);
    went_on.wait_for_output("label succeeded");
    went_on.kill().says("lost").never_says("paused");
}

#[test]
fn a_slow_download_of_an_iso_shows_its_progress_and_holds_up_no_stop() {
    let host = Host::session();
    host.run(&format!("iso put tools {}", word(host.iso("TOOLS", &[("a", "1")]))))
        .ok();
    host.create("dev", Guest::Deaf, "cdroms = [{ iso = 'tools' }]");
    let bytes = std::fs::read(host.iso("NEWER", &[("a", "2")])).unwrap();
    let server = host.in_network(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let (url, digest) = (
        format!("http://{}/tools.iso", server.local_addr().unwrap()),
        sha256(&bytes),
    );
    host.run(&format!(
        "iso put tools {url} --sha256 {digest} --request-id put --no-wait"
    ))
    .ok();

    let (mut download, _) = server.accept().unwrap();
    let (first, rest) = bytes.split_at(1000);
    write!(download, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", bytes.len()).unwrap();
    download.write_all(first).unwrap();
    wait_until("the progress shows", || {
        item(&host.recorded("put")["steps"], "kind", "store")["doneBytes"] == "1000"
    });
    host.run("stop dev --timeout 1s").ok();

    download.write_all(rest).unwrap();
    host.run("wait put").ok();
    assert_eq!(host.state("dev"), "shut off");
    assert!(host.saved_xml("dev").contains(&digest));
}
