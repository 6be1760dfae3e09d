//! Times the bundled policies' decisions beside calls of a plugin that does nothing. scripts/bench runs it.
//!
//! It takes that plugin's path, and prints one JSON object: the nanoseconds of each call, for each round, by hook.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::Instant;

use hostler_core::facts::Facts;
use hostler_core::policy::{Hook, Policy};
use hostler_policy::{BundledSettings, PluginConfig, Runtime};
use serde_json::json;

const ROUNDS: usize = 21;
const CALLS: u32 = 500;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os()
        .nth(1)
        .ok_or("usage: decision_cost EMPTY.wasm")?
        .into();
    let empty = PluginConfig {
        name: "empty".into(),
        path,
        ..PluginConfig::default()
    };
    let plugins = Runtime::new(None)?.load(&[empty], &[], &BundledSettings::default())?;
    let disk = json!({
        "role": "external", "serial": "db", "path": "/mnt/ssd/db.raw", "format": "raw", "read_only": false, "survives": true,
        "to_be_created": false, "first_attach": false, "expected_fs_type": "xfs", "known_fs_uuid": "1234", "known_mount": "/mnt/ssd",
        "exists": true, "kind": "file", "size": 1 << 30, "allocated": 1 << 20, "mount": "/mnt/ssd", "free": 1 << 30,
        "filesystems": [{ "partition": 0, "fs_type": "xfs", "uuid": "1234" }], "other_users": [], "reachable": true,
    });
    let snapshot: Facts = serde_json::from_value(json!({
        "request": { "verb": "stop", "purpose": "stop", "force": false, "never_force": false, "max_disruption": "shutdown" },
        "workspace": {
            "name": "dev", "state": "running", "adopted": false, "labels": { "team": "data" }, "has_acpi": true,
            "agent_connected": true, "disks": [{ "role": "root", "read_only": false, "survives": true }, disk],
        },
        "iso": { "name": "installer", "event": "replace", "tray_locked": false, "booted_from": false },
        "disk": disk,
    }))?;

    let calls = [
        ("empty", Hook::Shutdown, false, "abstain"),
        ("shutdown", Hook::Shutdown, true, "graceful"),
        ("iso", Hook::Iso, true, "live"),
        ("storage", Hook::Storage, true, "pass"),
    ];
    let mut times: BTreeMap<&str, Vec<u128>> = BTreeMap::new();
    for (name, hook, bundled, expected) in calls.into_iter().cycle().take(ROUNDS * calls.len()) {
        let started = Instant::now();
        for _ in 0..CALLS {
            assert_eq!(
                black_box(plugins.votes(hook, &snapshot, bundled))[0].answer.name(),
                expected
            );
        }
        times
            .entry(name)
            .or_default()
            .push((started.elapsed() / CALLS).as_nanos());
    }
    println!("{}", json!(times));
    Ok(())
}
