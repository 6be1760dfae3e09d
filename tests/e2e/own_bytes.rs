//! Each disk, snapshot and clone reads back its own bytes from real qcow2 files, whatever is killed on the way.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use hostler_tests::{Guest, MIB, wait_until};
use serde_json::{Value, json};

use crate::blocks::BLOCK_BYTES;
use crate::rig::{faulty_host, state};
use crate::soak::draw;
use crate::support::{Host, column, item, word};

/// The byte that fills each block of the disk `home`.
type Blocks = Vec<u8>;

#[derive(Clone, Default)]
struct Expected {
    home: Blocks,
    snapshots: BTreeMap<String, Blocks>,
}

/// The file that holds `home` in a snapshot.
fn layer_of(host: &Host, name: &str, snapshot: &str) -> String {
    let description = host.read(host.agent.state_dir().join(format!("workspaces/{name}/workspace.json")));
    let description: Value = serde_json::from_str(&description).unwrap();
    let snapshot = item(&description["record"]["snapshots"], "name", snapshot);
    column(&snapshot["disks"], "layer")[0].to_owned()
}

#[track_caller]
fn assert_reads(host: &Host, name: &str, expected: &Expected) {
    assert!(host.blocks_of(&host.disk_file(name, "home")) == expected.home, "{name}");
    let mut listed = column(&host.snapshots(name), "name")
        .into_iter()
        .map(str::to_owned)
        .collect::<Vec<_>>();
    listed.sort();
    assert_eq!(listed, Vec::from_iter(expected.snapshots.keys().cloned()));
    for (snapshot, blocks) in &expected.snapshots {
        assert!(
            host.blocks_of(&layer_of(host, name, snapshot)) == *blocks,
            "{snapshot} of {name}"
        );
    }
}

/// The steps at which the agent may be killed. One that a plan lacks kills nothing.
const DEATHS: [&str; 8] = [
    "create-layer die-after",
    "seal die-before",
    "seal die-after",
    "redefine die-after",
    "record die-after",
    "merge-layers die-before",
    "merge-layers die-after",
    "remove-file die-after",
];

#[test]
fn a_random_history_with_kills_loses_no_byte_and_orphans_no_file() {
    let mut host = faulty_host("");
    host.create("w0", Guest::Deaf, "disks = [{ serial = 'home', size = '1MiB' }]");
    let first = Expected {
        home: vec![0; MIB as usize / BLOCK_BYTES],
        ..Expected::default()
    };
    let mut model = BTreeMap::from([("w0".to_owned(), first)]);
    let mut deaths = 0;

    for turn in 1..=50 {
        let name = model.keys().nth(draw("workspace", turn, model.len())).unwrap().clone();
        let mut expected = model[&name].clone();
        let block = draw("block", turn, expected.home.len() - 2);
        host.fill_blocks(&name, "home", block, 3, turn as u8);
        expected.home[block..block + 3].fill(turn as u8);

        let snapshots = expected.snapshots.keys();
        let snapshot = snapshots
            .clone()
            .nth(draw("snapshot", turn, snapshots.len().max(1)))
            .cloned();
        let present = expected.home.clone();
        let line = match (draw("act", turn, 14), snapshot) {
            (0..=2, Some(snapshot)) => {
                expected.snapshots.remove(&snapshot);
                format!("snapshot rm {name} {snapshot}")
            }
            (3..=4, Some(snapshot)) => {
                expected.home = expected.snapshots[&snapshot].clone();
                format!("snapshot restore {name} {snapshot} --force")
            }
            (5, _) if model.len() > 1 => format!("delete {name} --delete-disks --force"),
            (5..=6, _) if model.len() < 3 => {
                let clone = Expected {
                    home: present.clone(),
                    ..Expected::default()
                };
                model.insert(format!("w{turn}"), clone);
                format!("clone {name} w{turn}")
            }
            (7, _) => format!("rebuild {name} --force"),
            (8, _) => {
                expected.home.resize(present.len() + MIB as usize / BLOCK_BYTES, 0);
                format!(
                    "resize-disk {name} --serial home --size {}KiB",
                    (expected.home.len() * BLOCK_BYTES) >> 10
                )
            }
            (9..=10, _) if host.state(&name) == "running" => format!("stop {name} --force"),
            (9..=10, _) => format!("start {name}"),
            _ => {
                expected.snapshots.insert(format!("s{turn}"), present.clone());
                format!("snapshot create {name} s{turn}")
            }
        };
        println!("{line}");
        host.inject(&format!("do {}", DEATHS[draw("death", turn, DEATHS.len())]));
        let (outcome, died) = host.run_through_crashes(&line);
        outcome.ok().never_says("are merged with the next");
        deaths += died;

        if line.starts_with("snapshot restore") {
            let replaced = column(&host.snapshots(&name), "name").pop().unwrap().to_owned();
            expected.snapshots.insert(replaced, present);
        }
        if line.starts_with("delete") {
            model.remove(&name);
        } else {
            model.insert(name, expected);
        }
        for (name, expected) in &model {
            assert_reads(&host, name, expected);
        }
    }

    assert!(deaths >= 10, "the agent was killed only {deaths} times");
    host.inject("");
    for name in model.keys() {
        host.assert_sound(name);
        host.run(&format!("delete {name} --delete-disks --force")).ok();
    }
    assert_eq!(host.state_files("workspaces", ""), [""; 0]);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victims {
    Agent,
    AgentAndQemu,
    /// The guest is off, and `qemu-img` merges.
    AgentAndTool,
}

/// Removes a snapshot, and kills the victims once the merge has begun. Says whether that was before its end.
fn kill_during_merge(host: &mut Host, name: &str, victims: Victims) -> bool {
    const LAYER_BLOCKS: usize = 3072;
    host.create(name, Guest::Deaf, "disks = [{ serial = 'home', size = '200MiB' }]");
    let base = host.reach(host.disk_file(name, "home"));
    host.fill_blocks(name, "home", LAYER_BLOCKS - 1, 2, 1);
    host.run(&format!("snapshot create {name} lower")).ok();
    host.fill_blocks(name, "home", 0, LAYER_BLOCKS, 2);
    let mut expected = Expected {
        home: vec![2; LAYER_BLOCKS],
        ..Expected::default()
    };
    expected.home.push(1);
    expected.home.resize(200 * MIB as usize / BLOCK_BYTES, 0);

    let mut others = format!("{}", host.qemu_pid(name));
    if victims == Victims::AgentAndTool {
        host.run(&format!("snapshot create {name} upper")).ok();
        expected.snapshots.insert("upper".to_owned(), expected.home.clone());
        host.run(&format!("stop {name} --force")).ok();
        others = format!("$(pgrep --parent {} qemu-img)", host.agent.pid());
    }
    let signal = if victims == Victims::Agent { "0" } else { "KILL" };
    let killer = format!(
        "hostler snapshot rm {name} lower --no-wait --request-id {name} --endpoint {}
         until [ $(stat --format %b {}) -gt 4096 ]; do :; done
         others={others}
         kill -KILL {}
         kill -{signal} $others || true",
        host.agent.endpoint(),
        word(base.clone()),
        host.agent.pid(),
    );
    host.sh(&killer).ok();
    let was_half_way = base.metadata().unwrap().blocks() * 512 < (LAYER_BLOCKS * BLOCK_BYTES) as u64;
    host.agent.wait().exits(128 + 9);
    if victims == Victims::AgentAndQemu {
        host.wait_for_state(name, "shut off");
    }

    host.agent.launch();
    wait_until("the removal has ended", || state(&host.recorded(name)) == "SUCCEEDED");
    assert_reads(host, name, &expected);
    host.run(&format!("start {name}")).ok();
    assert_eq!(
        host.state_files(&format!("workspaces/{name}"), "disk-home").len(),
        1 + expected.snapshots.len()
    );
    host.assert_sound(name);
    host.run(&format!("delete {name} --delete-disks --force")).ok();
    was_half_way
}

#[test]
fn a_merge_that_is_killed_half_way_loses_nothing_and_is_finished() {
    let mut host = Host::session();
    host.install("hostler");
    for victims in [Victims::Agent, Victims::AgentAndQemu, Victims::AgentAndTool] {
        // On a busy machine the kill can come too late to prove anything.
        let mut attempts = (0..5).map(|attempt| format!("{victims:?}{attempt}"));
        assert!(
            attempts.any(|name| kill_during_merge(&mut host, &name, victims)),
            "{victims:?}"
        );
    }
}

#[test]
fn a_switch_that_a_killed_libvirtd_has_not_recorded_loses_none_of_the_writes_since() {
    let mut host = faulty_host("");
    host.create("dev", Guest::Deaf, "disks = [{ serial = 'home', size = '1MiB' }]");
    host.fill_blocks("dev", "home", 0, 1, 1);
    host.inject("do seal die-before");
    let client = host.agent.spawn(&["snapshot", "create", "dev", "first"]);
    host.agent.wait().exits(128 + 9);

    // This is what libvirtd does before it saves the domain's status.
    let ask_qemu = |command: Value| {
        host.virsh(&["qemu-monitor-command", "dev", &command.to_string()])
            .ok()
            .json()["return"]
            .take()
    };
    let drives = ask_qemu(json!({ "execute": "query-block" }));
    for (drive, prefix) in drives.as_array().unwrap().iter().zip(["root-", "disk-home-"]) {
        let mut files = host.state_files("workspaces/dev", prefix);
        files.retain(|file| !drive["inserted"]["file"].as_str().unwrap().contains(file));
        let arguments = json!({
            "node-name": drive["inserted"]["node-name"],
            "snapshot-node-name": format!("{prefix}overlay"),
            "snapshot-file": host.agent.state_dir().join("workspaces/dev").join(&files[0]),
            "mode": "existing",
        });
        assert_eq!(
            ask_qemu(json!({ "execute": "blockdev-snapshot-sync", "arguments": arguments })),
            json!({})
        );
    }
    host.agent.launch();
    client.wait().ok();
    host.fill_blocks("dev", "home", 1, 1, 2);

    // Until a cold boot, libvirt would act on the wrong files.
    host.refuses("snapshot create dev second").says("does not hold");
    host.run("snapshot rm dev first").ok();
    host.run("start dev").ok();
    host.fill_blocks("dev", "home", 2, 1, 3);
    host.run("restart dev --force").ok();
    assert_eq!(host.first_blocks("dev", "home"), [1, 2, 3]);
    host.assert_sound("dev");
}
