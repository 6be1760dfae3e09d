//! A large host beside a small one.

use std::time::Duration;

use hostler_tests::{Agent, Guest, MIB};

use crate::agent::memory;
use crate::report::{MIDDLING, QUICK, SLOW, figure, interleave, median, row, words};
use crate::rig::{Rig, in_parallel, timed};

const HISTORY: i64 = 100_000;

/// A host with `count` workspaces: one that runs, and stopped ones of each kind that costs the agent something else.
fn host(count: usize) -> Rig {
    let rig = Rig::new("");
    rig.create("dev");
    let image = rig.lab.image(Guest::boot_sector("idle")).display().to_string();
    rig.run(&format!("hostler image put idle {image}"));
    let spec =
        "image = 'idle'\ncpus = 1\nmemory = '32MiB'\nnetworks = []\ndisks = [{ serial = 'home', size = '1MiB' }]";
    rig.lab.write("idle.toml", spec);
    let named = |digits: &[usize]| -> Vec<String> {
        (1..count)
            .filter(|number| digits.contains(&(number % 10)))
            .map(|number| format!("idle{number}"))
            .collect()
    };
    for (names, how) in [(named(&[1, 2, 3]), "--force"), (named(&[4]), "--hibernate")] {
        in_parallel(&names, 2, |name| {
            rig.run(&format!("hostler start {name} --spec idle.toml"));
            rig.run(&format!("hostler stop {name} {how}"));
        });
    }

    let pool = rig.lab.mkdir("pool");
    adopt(&rig, &named(&[5, 6, 7]), |name| {
        rig.run(&format!("qemu-img create -q -f qcow2 -F raw -b {image} pool/{name}"));
        format!("<disk type='volume'><driver name='qemu' type='qcow2'/><source pool='idle' volume='{name}'/>")
    });
    rig.run(&format!("virsh pool-create-as idle dir --target {}", pool.display()));
    adopt(&rig, &named(&[8, 9, 0]), |name| {
        format!(
            "<disk type='file'><source file='{}'/>",
            rig.lab.sparse_file(format!("idle/{name}.raw"), MIB).display()
        )
    });
    rig
}

/// Defines and adopts domains. `root` makes the disk of one, and gives its element as far as the target.
fn adopt(rig: &Rig, names: &[String], root: impl Fn(&str) -> String) {
    let template = rig.lab.domain("NAME", Guest::Deaf).to_string();
    let (before, disk) = template.split_once("<disk ").expect("a root");
    let after = &disk[disk.find("<target ").expect("its target")..];
    for name in names {
        rig.lab.write(
            format!("idle/{name}.xml"),
            format!("{before}{}{after}", root(name)).replace("NAME", name),
        );
    }
    for batch in names.chunks(100) {
        rig.lab
            .virsh(&[&batch
                .iter()
                .map(|name| format!("define idle/{name}.xml;"))
                .collect::<String>()])
            .ok();
    }
    names
        .iter()
        .for_each(|name| drop(rig.run(&format!("hostler adopt {name}"))));
}

/// Fills the history with copies of the operations that it has.
fn lengthen_history(agent: &Agent) {
    let database = rusqlite::Connection::open(agent.state_dir().join("hostler.db")).expect("open the agent's database");
    let copy = format!(
        "WITH RECURSIVE numbers(n) AS (SELECT max(seq) + 1 FROM operations UNION ALL SELECT n + 1 FROM numbers WHERE n < {HISTORY})
         INSERT INTO operations SELECT n, 'copy-' || n, (SELECT operation FROM operations WHERE seq = 1) FROM numbers;
         INSERT OR IGNORE INTO targets SELECT 'dev', seq FROM operations WHERE id LIKE 'copy-%';
         INSERT INTO requests SELECT id, '', id, unixepoch() * 1000, NULL FROM operations WHERE id LIKE 'copy-%';"
    );
    database.execute_batch(&copy).expect("copy the operations");
}

pub fn run() {
    let (small, mut large) = (host(10), host(1000));
    large.restart_afresh(lengthen_history);
    let pick = |is_large| if is_large { &large } else { &small };
    let compare = |work: &str, pairs: Vec<(Duration, Duration)>| {
        row(
            &format!("{work} among 1,000 workspaces and 100,000 operations"),
            "the same among 10",
            1.25,
            &pairs,
        );
    };
    compare("`get`", interleave(QUICK, |side| pick(side).time("hostler get dev")));
    compare(
        "`start` of a running workspace",
        interleave(QUICK, |side| pick(side).time("hostler start dev")),
    );
    let cold = |side| {
        pick(side).run("virsh destroy dev");
        pick(side).time("hostler start dev")
    };
    compare("Cold `start`", interleave(SLOW, cold));
    let mut counts = 0..;
    compare(
        "`attach-disk`",
        interleave(MIDDLING, |side| pick(side).attach(counts.next().unwrap_or(0) / 2, true)),
    );
    row(
        "`list` of 1,000",
        "`list` of 10",
        100.0,
        &interleave(MIDDLING, |side| pick(side).time("hostler list")),
    );
    memory("Resident among those 1,000", large.agent.pid(), "VmRSS:", None);

    let attach = format!(
        "hostler attach-disk dev --serial new --path {} --format raw --dry-run",
        large.disk("new")
    );
    for (what, line) in [("`get`", "hostler get dev"), ("plan that checks all disks", &attach)] {
        let restart = |_| {
            large.agent.terminate();
            timed(|| {
                large.agent.launch();
                large.run(line);
            })
        };
        let seconds = median((0..5).map(restart));
        figure(
            &format!("From the start of that agent to its first {what}"),
            &words(seconds),
            "1 s",
            seconds < 1.0,
        );
    }
}
