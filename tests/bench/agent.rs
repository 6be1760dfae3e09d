//! The agent itself: what a decision costs, how much memory it holds, and whether it sleeps when idle.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hostler_tests::MIB;

use crate::report::{figure, row};
use crate::rig::Rig;

const MOST_MIB: f64 = 64.0;

pub fn decisions() {
    let binaries = PathBuf::from(std::env::var_os("HOSTLER_BIN_DIR").expect("scripts/bench sets HOSTLER_BIN_DIR"));
    let empty = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target/plugins/empty.wasm");
    let times = hostler_tests::run(Command::new(binaries.join("examples/decision_cost")).arg(empty)).ok().json();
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
        row(&format!("The bundled `{hook}` decision"), "a call of an empty component", 2.0, &pairs);
    }
}

/// The first number on the line `key` of a file in /proc.
fn field(file: impl AsRef<Path>, key: &str) -> u64 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

pub fn footprint() {
    let rig = Rig::new("");
    let pid = rig.agent.pid();
    let mib = |key| field(format!("/proc/{pid}/status"), key) as f64 / 1024.0;
    let memory = |what: &str, value: f64| figure(what, &format!("{value:.1} MiB"), "64 MiB", value < MOST_MIB);
    rig.create("dev");

    // Each is planned, put to policy where it has a hook, and written to the journal.
    let operate = |count: usize| {
        let lines =
            ["hostler start dev", "hostler label dev turn=odd", "hostler start dev", "hostler label dev turn=even"];
        lines.iter().cycle().take(count).for_each(|line| drop(rig.run(line)));
    };
    operate(1000);
    memory("Resident after 1,000 operations", mib("VmRSS:"));
    operate(9000);
    memory("Resident after 10,000 operations", mib("VmRSS:"));

    let iso = rig.lab.sparse_file("large.iso", 4096 * MIB).display().to_string();
    std::fs::write(format!("/proc/{pid}/clear_refs"), "5").expect("reset the peak");
    rig.run(&format!("hostler iso put large {iso}"));
    memory("Peak during an upload of 4 GiB", mib("VmHWM:"));

    // Blocking threads end after ten idle seconds.
    std::thread::sleep(Duration::from_secs(12));
    let switches = || -> u64 {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).expect("the agent's threads").flatten();
        threads.map(|thread| field(thread.path().join("status"), "voluntary_ctxt_switches:")).sum()
    };
    let before = switches();
    std::thread::sleep(Duration::from_secs(20));
    let wakeups = switches().saturating_sub(before);
    figure("Wake-ups in 20 idle seconds", &wakeups.to_string(), "libvirt's keep-alive", wakeups < 20);
}
