//! Remote clients that are limited to their own workspaces: what they are told, their request ids, and their withdrawal.

use std::sync::Arc;

use hostler_api::Submission;
use hostler_core::operation::{Operation, Status};
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::{Command, Request};
use hostler_fake_host::{FakeFile, foreign_domain};
use hostlerd::access::Caller;
use hostlerd::operations::Handle;
use serde_json::json;

use crate::requests::*;
use crate::rig::{DEAF, HEALTHY, Rig, assert_ended, at_step, caller, soon};

const RULES: &str = "clients = [
    { name = 'red', verbs = ['*'], workspaces = ['red-*', 'common'] },
    { name = 'blue', verbs = ['*'], workspaces = ['blue-*', 'common'] },
]";

fn client(rig: &Rig, name: &str) -> Caller {
    Caller::Remote {
        name: name.to_owned(),
        rules: rig.agent().rules().clone(),
    }
}

async fn send(rig: &Rig, name: &str, request: Request, request_id: Option<&str>) -> Result<Arc<Handle>, Problem> {
    let submission = Submission {
        request,
        request_id: request_id.map(str::to_owned),
        dry_run: false,
        no_wait: true,
    };
    let handle = rig.agent().intake().submit(submission, client(rig, name)).await?;
    soon(handle.accepted()).await;
    Ok(handle)
}

async fn run(rig: &Rig, name: &str, request: Request, request_id: Option<&str>) -> Operation {
    soon(send(rig, name, request, request_id).await.unwrap().ended()).await
}

/// The id of the operation that the caller finds.
async fn find(rig: &Rig, caller: &Caller, id: &str) -> Result<String, Reason> {
    let found = rig.agent().intake().find(id, caller).await;
    found.map(|found| found.current().id).map_err(|problem| problem.reason)
}

#[tokio::test(start_paused = true)]
async fn no_refusal_or_warning_names_a_hidden_workspace_or_domain() {
    let rig = Rig::with_settings(RULES).await;
    rig.must(put_iso("tools", rig.host.files().put_upload(FakeFile::with_bytes("1"))))
        .await;
    let external = |serial: &str, path: &str| json!({ "serial": serial, "path": path, "format": "raw" });
    let nic = json!([{ "network": "default", "mac": "52:54:00:00:00:01" }]);
    rig.host.files().put("/srv/lent.raw", FakeFile::ext4_disk("lent"));
    rig.host.files().put("/srv/pool/other", FakeFile::with_bytes("other"));
    let spec = json!({
        "cdroms": [{ "iso": "tools" }],
        "disks": [external("lent", "/srv/lent.raw")],
        "networks": nic,
        "storage": { "dir": "/srv/pool" },
    });
    rig.create("blue-secret", HEALTHY, spec).await;
    rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
    rig.host
        .virsh()
        .define(&foreign_domain("foreign-secret", "/srv/theirs.qcow2"));
    rig.create("red-1", HEALTHY, json!({ "cdroms": [{ "iso": "tools" }] }))
        .await;

    let screen = rig.agent().screen(&client(&rig, "red"));
    for request in [
        attach("red-1", external("a", "/srv/lent.raw")),
        attach("red-1", external("a", &rig.root("blue-secret"))),
        attach(
            "red-1",
            json!({ "serial": "a", "path": "/srv/theirs.qcow2", "format": "qcow2" }),
        ),
        start_with("red-2", json!({ "image": HEALTHY, "networks": nic })),
        start_with(
            "red-2",
            json!({ "image": HEALTHY, "shares": [{ "tag": "a", "path": "/srv/pool" }] }),
        ),
        remove_iso("tools"),
        put_iso("tools", rig.host.files().put_upload(FakeFile::with_bytes("2"))),
    ] {
        let mut operation = run(&rig, "red", request, None).await;
        // The history keeps the name, for those who may read it.
        assert_ended(&operation, Status::Refused, "secret");
        let found = find(&rig, &client(&rig, "red"), &operation.id).await;
        assert_eq!(found.as_ref(), Ok(&operation.id));

        screen.operation_with_snapshots(&mut operation);
        assert_ended(&operation, Status::Refused, "(hidden)");
        assert!(!format!("{operation:?}").contains("-secret"), "{operation:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_operation_on_a_hidden_workspace_is_not_found_by_either_of_its_ids() {
    let mut rig = Rig::with_settings(RULES).await;
    rig.create("blue-1", DEAF, json!({})).await;
    let stopping = send(&rig, "blue", patient(stop("blue-1")), Some("job")).await.unwrap();
    let assert_hidden_from_red = async |rig: &Rig| {
        for id in [stopping.id(), "job"] {
            assert_eq!(find(rig, &client(rig, "red"), id).await, Err(Reason::NotFound));
            assert_eq!(find(rig, &client(rig, "blue"), id).await.unwrap(), stopping.id());
        }
    };
    assert_hidden_from_red(&rig).await;
    stopping.cancel();
    stopping.ended().await;
    rig.restart().await;
    assert_hidden_from_red(&rig).await;

    for id in ["job", "no such job"] {
        let found = find(&rig, &client(&rig, "stranger"), id).await;
        assert_eq!(found, Err(Reason::NotAuthorized));
    }
}

#[tokio::test(start_paused = true)]
async fn two_clients_can_each_use_one_request_id_and_repeat_it_safely() {
    let mut rig = Rig::with_settings(&format!("history.operations = 3\n{RULES}")).await;
    for name in ["red-1", "blue-1", "common"] {
        rig.create_stopped(name).await;
    }
    let (red, blue) = tokio::join!(
        run(&rig, "red", rebuild("red-1"), Some("job")),
        run(&rig, "blue", rebuild("blue-1"), Some("job")),
    );
    assert_ended(&red, Status::Succeeded, "red-1");
    assert_ended(&blue, Status::Succeeded, "blue-1");

    // The second round comes after the history has dropped both.
    for _ in 0..2 {
        for (name, first) in [("red", &red), ("blue", &blue)] {
            let again = run(&rig, name, rebuild(&format!("{name}-1")), Some("job")).await;
            assert_eq!(again.id, first.id);
            assert_eq!(find(&rig, &client(&rig, name), "job").await.unwrap(), first.id);
            let other = send(&rig, name, stop("common"), Some("job")).await;
            assert_eq!(other.err().unwrap().reason, Reason::InvalidInput);
        }
        assert_eq!(find(&rig, &caller(), "job").await.unwrap(), blue.id);
        for turn in ["1", "2", "3", "4"] {
            rig.must(label("common", "turn", turn)).await;
        }
        rig.restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn clients_share_a_request_id_on_a_workspace_that_both_see_but_not_on_the_stores() {
    let rig = Rig::with_settings(RULES).await;
    rig.create_stopped("common").await;
    let first = run(&rig, "red", rebuild("common"), Some("shared")).await;
    assert_eq!(run(&rig, "blue", rebuild("common"), Some("shared")).await.id, first.id);
    let other = send(&rig, "blue", stop("common"), Some("shared")).await;
    assert_eq!(other.err().unwrap().reason, Reason::InvalidInput);

    for name in ["red", "blue"] {
        let put = command(Command::PutImage {
            name: parsed(name),
            digest: rig.host.files().put_upload(FakeFile::image(name)),
            url: None,
            format: None,
            user: None,
        });
        assert_ended(&run(&rig, name, put, Some("image")).await, Status::Succeeded, name);
    }
}

#[tokio::test(start_paused = true)]
async fn withdrawing_a_client_ends_its_queued_operation_and_not_its_running_one() {
    let rig = Rig::with_settings(RULES).await;
    rig.create("red-1", DEAF, json!({})).await;
    let running = send(&rig, "red", patient(stop("red-1")), None).await.unwrap();
    at_step(&running, "shut-down").await;
    let queued = send(&rig, "red", label("red-1", "by", "red"), None).await.unwrap();

    rig.agent().rules().replace(Vec::new());
    assert_ended(&soon(queued.ended()).await, Status::Refused, "may not use `label`");
    assert_eq!(running.current().status, Status::Running);
}
