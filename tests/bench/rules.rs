//! What 20 rules add to an operation, and what an agent without rules pays for them.

use std::fs;
use std::path::Path;

use crate::report::{QUICK, figure, interleave, median, words};
use crate::rig::Rig;

const RULES: usize = 20;
const MOST_ADDED_SECONDS: f64 = 0.005;
const WORKSPACES: usize = 10;

/// The ready rules of `admit`, repeated under other names until there are enough.
fn twenty_rules() -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples/rules");
    let mut files: Vec<_> = fs::read_dir(folder)
        .expect("the ready rules")
        .flatten()
        .map(|it| it.path())
        .collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort();
    let text: String = files
        .iter()
        .map(|file| fs::read_to_string(file).expect("a file of rules"))
        .collect();
    let tables = text
        .split("[[rules]]")
        .skip(1)
        .filter(|table| !table.contains("\nhook = "));
    let renamed =
        |(number, table): (usize, &str)| table.replacen("name = \"", &format!("[[rules]]\nname = \"{number}-"), 1);
    tables.cycle().take(RULES).enumerate().map(renamed).collect()
}

pub fn run() {
    let [with_rules, without] = [Rig::new(""), Rig::new("")].map(|mut rig| {
        for number in 0..WORKSPACES {
            rig.run(&format!("hostler update dev{number} --spec guest.toml"));
        }
        rig.restart_afresh(|_| ());
        rig
    });
    with_rules.agent.configure(&twenty_rules());
    with_rules.run("hostler policy reload");

    let mut turn = 0;
    let pairs = interleave(QUICK, |has_rules| {
        turn += 1;
        let rig = if has_rules { &with_rules } else { &without };
        rig.time(&format!("hostler label dev0 turn={turn}"))
    });
    let added = median(pairs.iter().map(|pair| pair.0)) - median(pairs.iter().map(|pair| pair.1));
    let work = format!("What {RULES} rules add to `label`, among {WORKSPACES} workspaces");
    figure(&work, &words(added), "5 ms", added <= MOST_ADDED_SECONDS);

    let compiled = |rig: &Rig| {
        fs::read_dir(rig.agent.state_dir().join("cache"))
            .expect("the cache")
            .count()
    };
    let (count, bundled) = (compiled(&without), compiled(&with_rules) - 1);
    let limit = format!("the {bundled} bundled policies");
    figure(
        "Components that an agent without rules compiles",
        &count.to_string(),
        &limit,
        count == bundled,
    );
}
