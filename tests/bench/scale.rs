//! A large host beside a small one.

use std::time::Duration;

use hostler_tests::{Guest, MIB};

use crate::report::{figure, interleave, median, row, words};
use crate::rig::{Rig, timed};

const HISTORY: i64 = 100_000;

/// A host with `count` workspaces: one that runs, and adopted ones that are off, each with a disk of its own.
fn host(count: usize) -> Rig {
    let rig = Rig::new("");
    rig.create("dev");
    let template = rig.lab.domain("NAME", Guest::Deaf).to_string();
    let image =
        template.split("<source file='").nth(1).and_then(|rest| rest.split('\'').next()).expect("a root").to_owned();
    let names: Vec<String> = (1..count).map(|number| format!("idle{number}")).collect();
    for name in &names {
        let disk = rig.lab.sparse_file(format!("idle/{name}.raw"), MIB);
        rig.lab.write(
            format!("idle/{name}.xml"),
            template.replace("NAME", name).replace(&image, &disk.display().to_string()),
        );
    }
    for batch in names.chunks(100) {
        rig.lab.virsh(&[&batch.iter().map(|name| format!("define idle/{name}.xml;")).collect::<String>()]).ok();
    }
    names.iter().for_each(|name| drop(rig.run(&format!("hostler adopt {name}"))));
    rig
}

/// Fills the history with copies of the operations that it has.
fn lengthen_history(rig: &mut Rig) {
    rig.agent.terminate();
    let database =
        rusqlite::Connection::open(rig.agent.state_dir().join("hostler.db")).expect("open the agent's database");
    let copy = format!(
        "WITH RECURSIVE numbers(n) AS (SELECT max(seq) + 1 FROM operations UNION ALL SELECT n + 1 FROM numbers WHERE n < {HISTORY})
         INSERT INTO operations SELECT n, 'copy-' || n, (SELECT operation FROM operations WHERE seq = 1) FROM numbers;
         INSERT OR IGNORE INTO targets SELECT 'dev', seq FROM operations WHERE id LIKE 'copy-%';
         INSERT INTO requests SELECT id, '', id, unixepoch() * 1000, NULL FROM operations WHERE id LIKE 'copy-%';"
    );
    database.execute_batch(&copy).expect("copy the operations");
    drop(database);
    rig.agent.launch();
}

pub fn run() {
    let (small, mut large) = (host(10), host(1000));
    lengthen_history(&mut large);
    let pick = |is_large| if is_large { &large } else { &small };
    let compare = |work: &str, pairs: Vec<(Duration, Duration)>| {
        row(&format!("{work} among 1,000 workspaces and 100,000 operations"), "the same among 10", 1.25, &pairs);
    };
    compare("`get`", interleave(101, |side| pick(side).time("hostler get dev")));
    compare("`start` of a running workspace", interleave(101, |side| pick(side).time("hostler start dev")));
    let cold = |side| {
        pick(side).run("virsh destroy dev");
        pick(side).time("hostler start dev")
    };
    compare("Cold `start`", interleave(15, cold));
    let mut counts = 0..;
    compare("`attach-disk`", interleave(15, |side| pick(side).attach(counts.next().unwrap_or(0) / 2, true)));
    row("`list` of 1,000", "`list` of 10", 100.0, &interleave(15, |side| pick(side).time("hostler list")));

    let restart = |_| {
        large.agent.terminate();
        timed(|| {
            large.agent.launch();
            large.run("hostler get dev");
        })
    };
    let seconds = median((0..5).map(restart));
    figure("From the start of that agent to its first answer", &words(seconds), "1 s", seconds < 1.0);
}
