//! The agent itself: what a decision costs, how much memory it holds, and whether it sleeps when idle.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hostler_tests::MIB;

use crate::report::{figure, row};
use crate::rig::Rig;

const MOST_MIB: f64 = 64.0;
/// Memory that has grown by no more than this counts as flat.
const FLAT_MIB: f64 = 4.0;

pub fn decisions() {
    let binaries = PathBuf::from(std::env::var_os("HOSTLER_BIN_DIR").expect("scripts/bench sets HOSTLER_BIN_DIR"));
    let empty = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target/plugins/empty.wasm");
    let times = hostler_tests::run(Command::new(binaries.join("examples/decision_cost")).arg(empty))
        .ok()
        .json();
    let of = |name: &str| {
        times[name]
            .as_array()
            .expect("the rounds")
            .iter()
            .filter_map(|it| it.as_u64())
            .map(Duration::from_nanos)
            .collect::<Vec<_>>()
    };
    for hook in ["shutdown", "iso", "storage"] {
        let pairs: Vec<_> = of(hook).into_iter().zip(of("empty")).collect();
        row(
            &format!("The bundled `{hook}` decision"),
            "a call of an empty component",
            2.0,
            &pairs,
        );
    }
}

/// The first number on the line `key` of a file in /proc.
fn field(file: impl AsRef<Path>, key: &str) -> u64 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
        .unwrap_or(0)
}

/// Prints and gives the agent's memory in MiB, as `key` in its status has it. It may be little more than `before`.
pub fn memory(what: &str, pid: u32, key: &str, before: Option<f64>) -> f64 {
    let mib = field(format!("/proc/{pid}/status"), key) as f64 / 1024.0;
    let limit = format!(
        "{MOST_MIB} MiB{}",
        before
            .map(|_| format!(", and a growth of {FLAT_MIB} MiB"))
            .unwrap_or_default()
    );
    let met = 0.0 < mib && mib < before.map_or(MOST_MIB, |before| MOST_MIB.min(before + FLAT_MIB));
    figure(what, &format!("{mib:.1} MiB"), &limit, met);
    mib
}

pub fn footprint() {
    let mut rig = Rig::new("");
    rig.restart_afresh(|_| ());
    let pid = rig.agent.pid();
    rig.create("dev");

    // Each is planned, put to policy where it has a hook, and written to the journal.
    let operate = |count: usize| {
        let lines = [
            "hostler start dev",
            "hostler label dev turn=odd",
            "hostler start dev",
            "hostler label dev turn=even",
        ];
        lines.iter().cycle().take(count).for_each(|line| drop(rig.run(line)));
    };
    operate(1000);
    let early = memory("Resident after 1,000 operations", pid, "VmRSS:", None);
    operate(9000);
    let late = memory("Resident after 10,000 operations", pid, "VmRSS:", Some(early));

    let iso = rig.lab.sparse_file("large.iso", 4096 * MIB).display().to_string();
    std::fs::write(format!("/proc/{pid}/clear_refs"), "5").expect("reset the peak");
    rig.run(&format!("hostler iso put large {iso}"));
    memory("Peak during an upload of 4 GiB", pid, "VmHWM:", Some(late));

    // Blocking threads end after ten idle seconds.
    std::thread::sleep(Duration::from_secs(12));
    let switches = || -> u64 {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
            .expect("the agent's threads")
            .flatten();
        threads
            .map(|thread| field(thread.path().join("status"), "voluntary_ctxt_switches:"))
            .sum()
    };
    let before = switches();
    std::thread::sleep(Duration::from_secs(20));
    let wakeups = switches().saturating_sub(before);
    figure(
        "Wake-ups in 20 idle seconds",
        &wakeups.to_string(),
        "libvirt's keep-alive",
        wakeups < 20,
    );
}
