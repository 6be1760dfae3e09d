//! Input that is too large is refused by name and within a cap on memory, and input that looks like code stays text.

use std::collections::BTreeMap;

use hostler_api::v1;
use hostler_tests::{Agent, Guest, Lab, MIB, Outcome};
use serde_json::{Value, json};
use tonic::Code;

use crate::support::{Host, assert_has, scripted_plugin, sha256, word};

/// For the agent and the client alike. A process that asks for more is ended by its allocator.
const MEMORY: u64 = 512 * MIB;
/// Seconds of processor time, which unlike the clock does not depend on how busy the machine is.
const PROCESSOR: u32 = 60;

fn capped_host(settings: &str) -> Host {
    let mut host = Host::new(Lab::session(), settings);
    // Each thread's stack counts, so their number must not depend on the machine.
    host.agent
        .env("TOKIO_WORKER_THREADS", "2")
        .env("RAYON_NUM_THREADS", "2")
        .restart();
    host.sh(&format!(
        "prlimit --pid {} --data={MEMORY} --cpu={PROCESSOR}",
        host.agent.pid()
    ))
    .ok();
    host
}

fn capped_client(host: &Host, line: &str) -> Outcome {
    host.install("hostler");
    let endpoint = host.agent.endpoint();
    host.sh(&format!(
        "TOKIO_WORKER_THREADS=2 prlimit --data={MEMORY} --cpu={PROCESSOR} hostler {line} --endpoint {endpoint}"
    ))
}

fn text(bytes: u64) -> String {
    "x".repeat(bytes as usize)
}

fn table(count: usize) -> Value {
    json!(
        (0..count)
            .map(|number| (format!("k{number}"), "v"))
            .collect::<BTreeMap<_, _>>()
    )
}

#[tokio::test]
async fn the_agent_refuses_what_is_past_each_limit_and_names_the_limit() {
    let mut host = capped_host("limits.file_size = '2MiB'");
    let mut client = host.connect().await;
    let disks: Vec<_> = (0..65)
        .map(|number| json!({ "serial": format!("d{number}"), "size": "1MiB" }))
        .collect();
    let requests = [
        (json!({ "requestId": text(257) }), "limit of 256"),
        (json!({ "rebuildKey": text(257) }), "limit of 256"),
        (json!({ "name": text(MIB) }), "at most 120"),
        (json!({ "secrets": table(65) }), "limit of 64"),
        (json!({ "secrets": { "A": text(MIB + 1) } }), "limit of 1MiB"),
        (json!({ "spec": { "labels": { "items": table(129) } } }), "limit of 128"),
        (
            json!({ "spec": { "labels": { "items": { "a": text(4097) } } } }),
            "at most 4096",
        ),
        (json!({ "spec": { "disks": disks } }), "limit of 64"),
        (
            json!({ "spec": { "networks": { "items": vec![json!({ "network": "a" }); 17] } } }),
            "limit of 16",
        ),
        (
            json!({ "spec": { "cloudInit": { "userData": text(4 * MIB + 1) } } }),
            "limit of 4MiB",
        ),
        (
            json!({ "spec": { "cloudInit": { "userData": text(17 * MIB) } } }),
            "limit of 16MiB",
        ),
    ];
    for (mut request, limit) in requests {
        request.as_object_mut().unwrap().entry("name").or_insert("dev".into());
        let status = client
            .start(serde_json::from_value::<v1::StartRequest>(request).unwrap())
            .await
            .unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument, "{limit}: {status:?}");
        assert_has(status.message(), limit);
    }

    // Two bytes each on the wire, and many times that once they are decoded.
    let swarm = v1::LabelRequest {
        name: "dev".into(),
        remove: vec![String::new(); 8_000_000],
        ..Default::default()
    };
    assert_has(
        client.label(swarm).await.unwrap_err().message(),
        "limit of 200000 entries",
    );

    let upload = |size_bytes| v1::UploadRequest {
        sha256: sha256(""),
        size_bytes,
        data: vec![1; 16],
    };
    for (size, why) in [(2 * MIB + 1, "limits.file_size"), (8, "longer than")] {
        assert_has(
            client
                .upload(tokio_stream::iter([upload(size)]))
                .await
                .unwrap_err()
                .message(),
            why,
        );
    }
    host.sh("head -c 64M /dev/zero | gzip -1 >bomb.gz").ok();
    host.run("image put bomb bomb.gz").exits(1).says("limits.file_size");
    assert!(host.agent.is_running() && host.domains().is_empty() && host.state_files("images", "").is_empty());
}

#[test]
fn the_client_refuses_a_spec_that_is_huge_endless_deep_or_self_multiplying() {
    let host = Host::session();
    let aliases = (1..40).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1));
    let specs = [
        ("huge.toml", format!("# {}", text(16 * MIB)), "16MiB"),
        (
            "endless.toml",
            "cloud_init.user_data_file = '/dev/zero'".to_owned(),
            "4MiB",
        ),
        (
            "deep.json",
            format!("{{\"labels\": {}", "[".repeat(100_000)),
            "recursion limit",
        ),
        ("deep.toml", format!("labels = {}", "[".repeat(100_000)), "recurs"),
        (
            "deep.yaml",
            format!("labels: {}{}", "[".repeat(1000), "]".repeat(1000)),
            "recursion limit",
        ),
        (
            "laughs.yaml",
            format!("k0: &k0 x\n{}", aliases.collect::<String>()),
            "repetition limit",
        ),
    ];
    for (name, spec, limit) in specs {
        host.write(name, spec);
        capped_client(&host, &format!("start dev --spec {name}"))
            .exits(2)
            .says(limit);
    }
    capped_client(&host, "start dev --secret A=file:/dev/zero")
        .exits(2)
        .says("1MiB");

    let plugin = format!(
        "[[plugins]]\nname = 'big'\npath = '{}'",
        word(host.sparse_file("big.wasm", 65 * MIB))
    );
    Agent::try_start(&host, &plugin).unwrap_err().says("64MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_past_the_limit_is_told_so_and_a_freed_place_is_used_again() {
    let host = Host::new(Lab::session(), "limits.connections = 2");
    let mut held = Vec::new();
    while held.len() < 2 {
        // The lab's own look at the socket may still hold a place.
        let mut client = host.connect().await;
        if client
            .list_workspaces(v1::ListWorkspacesRequest::default())
            .await
            .is_ok()
        {
            held.push(client);
        }
    }
    host.run("list").exits(4).says("limits.connections is 2");
    held.pop();
    hostler_tests::wait_until("there is room again", || host.run("list").code == 0);
}

#[test]
fn markup_shell_syntax_and_escape_sequences_stay_text() {
    let lab = Lab::session();
    let plugin = scripted_plugin(&lab, r#"{ shutdown = { reason = "no\u001b[2J\nFORGED\u202e" } }"#);
    let host = Host::new(lab, &plugin);
    host.create("dev", Guest::Deaf, "");
    let hostile = "-o x,y=z '\"><x a='&amp;$(touch ran);`touch ran`%n\u{202e}";
    let disk = word(host.files().join(hostile));
    host.sh("qemu-img create -f qcow2 plain.qcow2 1M").ok();
    std::fs::rename(host.files().join("plain.qcow2"), &disk).unwrap();

    let mut seen = Vec::new();
    let mut run = |arguments: &[&str], code| seen.push(host.agent.hostler(arguments).exits(code));
    run(
        &[
            "attach-disk",
            "dev",
            "--serial",
            "odd",
            "--format",
            "qcow2",
            "--path",
            &disk,
        ],
        0,
    );
    run(
        &[
            "label",
            "dev",
            &format!("note={hostile}"),
            &format!("--request-id={hostile}"),
        ],
        0,
    );
    run(&["rebuild", "dev", "--force"], 0);
    run(&["label", "dev", "note=a\x1b[2J"], 2);
    host.write("odd.json", json!({ "labels": { "a\x1b[2J\nFORGED": "b" } }).to_string());
    run(&["start", "dev", "--spec", "odd.json"], 2);
    run(&["start", "../dev"], 2);
    run(&["label", "dev", "scripted.shutdown=refuse"], 0);
    run(&["stop", "dev"], 3);
    for arguments in [
        &["get", "dev"][..],
        &["list"],
        &["history"],
        &["history", &format!("--id={hostile}")],
    ] {
        run(arguments, 0);
    }

    assert_has(&host.virsh(&["domblklist", "dev"]).ok().stdout, &disk);
    assert!(!host.xml("dev").contains("<x ") && !host.files().join("ran").exists());
    assert_eq!(host.get("dev")["labels"]["note"], hostile);
    let shown: String = seen.iter().flat_map(|it| [&*it.stdout, &*it.stderr]).collect();
    for text in [shown, host.agent.log()] {
        assert_has(&text, "[2J\\nFORGED");
        assert!(
            !text.contains(['\x1b', '\u{202e}']) && !text.contains("\nFORGED"),
            "{text}"
        );
    }
}
