//! `hostler-bench`: Hostler beside plain virsh, in one lab. scripts/bench runs it, and
//! docs/development/benchmarks.md has the method.
//!
//! Its arguments are the parts to run. With none it runs them all.

mod agent;
mod inside;
mod layers;
mod report;
mod rig;
mod rules;
mod scale;
mod store;
mod terraform;
mod verbs;

use std::process::ExitCode;

const PARTS: [(&str, fn()); 10] = [
    ("verbs", verbs::each),
    ("policy", agent::decisions),
    ("rules", rules::run),
    ("parallel", verbs::fifty_stops),
    ("scale", scale::run),
    ("agent", agent::footprint),
    ("store", store::put),
    ("layers", layers::run),
    ("inside", inside::run),
    ("terraform", terraform::run),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|word| PARTS.iter().all(|(name, _)| name != word)) {
        eprintln!(
            "there is no part {unknown:?}; the parts are {}",
            PARTS.map(|(name, _)| name).join(", ")
        );
        return ExitCode::from(2);
    }
    report::heading();
    for (_, run) in PARTS
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        run();
    }
    ExitCode::SUCCESS
}
