//! A stock gRPC client, with no copy of the contract, drives the agent through reflection.

use hostler_tests::{CLEAN_SHUTDOWN, Guest, Outcome, READY, run};
use serde_json::{Value, json};

use crate::support::{Host, assert_has, target};

#[track_caller]
fn grpcurl(host: &Host, request: Value, method: &str) -> Outcome {
    let mut command = host.command(host.install("grpcurl"));
    run(command.args(["-plaintext", "-d", &request.to_string(), &host.agent.endpoint(), method]))
}

#[track_caller]
fn call(host: &Host, method: &str, request: Value) -> Outcome {
    grpcurl(host, request, &format!("hostler.v1.WorkspaceService/{method}"))
}

#[test]
fn grpcurl_drives_all_four_verbs_through_reflection() {
    let host = Host::session();
    grpcurl(&host, json!({}), "grpc.health.v1.Health/Check")
        .ok()
        .says("\"SERVING\"");

    let spec = json!({
        "image": host.image_of(Guest::boot_sector("one")),
        "cpus": 1,
        "memory": "64MiB",
        "networks": {},
        "ready": { "console": READY },
    });
    let started = call(&host, "Start", json!({ "name": "dev", "spec": spec })).ok().json();
    assert_eq!(started["operation"]["state"], "OPERATION_STATE_SUCCEEDED");
    assert_has(&host.console("dev"), "marker: one");

    call(
        &host,
        "AttachDisk",
        json!({ "name": "dev", "disk": { "serial": "home", "size": "8MiB" } }),
    )
    .ok();
    assert_eq!(host.has_disk("dev", "home"), [true; 2]);

    let image = host.image_of(Guest::boot_sector("two"));
    call(&host, "Rebuild", json!({ "name": "dev", "spec": { "image": image } })).ok();
    assert_has(&host.console("dev"), "marker: two");

    // grpcurl exits with 64 plus the status code.
    let too_much = json!({ "name": "dev", "maxDisruption": "DISRUPTION_LIVE" });
    call(&host, "Stop", too_much)
        .exits(64 + 9)
        .says("ABOVE_CEILING")
        .says("hostler.v1.Operation");
    call(&host, "Stop", json!({ "name": "absent" })).exits(64 + 5);
    let long_serial = json!({ "name": "dev", "disk": { "serial": "x".repeat(21), "size": "8MiB" } });
    call(&host, "AttachDisk", long_serial).exits(64 + 3);
    assert_eq!(host.state("dev"), "running");

    let stopped = call(&host, "Stop", json!({ "name": "dev", "timeout": "60s" }))
        .ok()
        .json();
    assert_eq!(target(&stopped["operation"])["shutdownMethod"], "acpi");
    assert_eq!(host.state("dev"), "shut off");
    assert_has(&host.console("dev"), CLEAN_SHUTDOWN);
}
