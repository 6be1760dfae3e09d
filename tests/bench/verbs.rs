//! Each verb beside the virsh commands that a script would use.

use hostler_tests::{Guest, MIB};

use crate::report::{MIDDLING, QUICK, SLOW, interleave, row};
use crate::rig::{Rig, in_parallel, timed};

pub fn each() {
    let rig = Rig::new("");
    rig.create("dev");
    let either = |hostler: &'static str, virsh: &'static str| move |ours| if ours { hostler } else { virsh };
    for (work, line, limit) in [
        ("`get`", "hostler get dev", 0.5),
        ("`start` of a running workspace", "hostler start dev", 1.0),
    ] {
        row(
            work,
            "`virsh domstate`",
            limit,
            &interleave(QUICK, |ours| rig.time(either(line, "virsh domstate dev")(ours))),
        );
    }

    let mut tokens = 0..;
    for (work, secret, limit) in [
        ("Cold `start`", "", 1.1),
        ("Cold `start` with a new secret", " --secret TOKEN=file:token", 1.5),
    ] {
        let start = |ours| {
            rig.run("virsh destroy dev");
            rig.lab.write("token", tokens.next().unwrap_or(0).to_string());
            rig.time(&if ours {
                format!("hostler start dev{secret}")
            } else {
                "virsh start dev".to_owned()
            })
        };
        row(work, "`virsh start`", limit, &interleave(SLOW, start));
    }

    let shut_down = || {
        rig.run("virsh shutdown dev");
        rig.wait_until_off("dev");
    };
    let stop = |ours| {
        rig.settle("dev");
        let time = if ours {
            rig.time("hostler stop dev")
        } else {
            timed(shut_down)
        };
        rig.run("hostler start dev");
        time
    };
    row(
        "Graceful `stop`",
        "`virsh shutdown` and a tight wait",
        1.1,
        &interleave(SLOW, stop),
    );

    // The whole command is timed, which is the downtime and the preparing of the new root.
    let rebuild = |ours| {
        rig.settle("dev");
        if ours {
            rig.time("hostler rebuild dev")
        } else {
            timed(shut_down) + rig.time("virsh start dev")
        }
    };
    row(
        "`rebuild`, downtime and all",
        "`virsh shutdown`, wait, `virsh start`",
        1.15,
        &interleave(SLOW, rebuild),
    );

    let mut counts = 0..;
    let attach = interleave(MIDDLING, |ours| rig.attach(counts.next().unwrap_or(0), ours));
    row("`attach-disk`, live", "`virsh attach-disk --persistent`", 1.25, &attach);

    for (words, mib) in [("1 MiB", 1), ("1 GiB", 1024)] {
        create(&rig, words, mib);
    }
}

/// The other side defines the very XML that Hostler does.
fn create(rig: &Rig, words: &str, mib: u64) {
    let image = rig.lab.image(Guest::boot_sector("stored")).display().to_string();
    rig.lab
        .sh(&format!("head -c {} /dev/zero | tr '\\0' x >>{image}", (mib - 1) * MIB))
        .ok();
    rig.run(&format!("hostler image put stored {image}"));
    rig.lab.write(
        "stored.toml",
        "image = 'stored'\ncpus = 1\nmemory = '32MiB'\nnetworks = []",
    );
    rig.run("hostler start made --spec stored.toml");
    let (xml, root) = (rig.lab.saved_xml("made"), rig.run("virsh domblklist made"));
    let root = root
        .split_whitespace()
        .find(|word| word.ends_with(".qcow2"))
        .expect("a root");
    let plain = |name: &str| rig.lab.files().join(name).display().to_string();
    let log = rig
        .agent
        .state_dir()
        .join("workspaces/made/console.log")
        .display()
        .to_string();
    let fresh: Vec<&str> = xml
        .lines()
        .filter(|line| !line.contains("<address ") && !line.contains("<target chassis"))
        .collect();
    rig.lab.write(
        "made.xml",
        fresh
            .join("\n")
            .replace(root, &plain("made.qcow2"))
            .replace(&log, &plain("made.log")),
    );
    rig.run("hostler delete made --force");

    let by_hand = [
        &*format!("qemu-img create -q -f qcow2 -b {image} -F raw made.qcow2"),
        "virsh define made.xml",
        "virsh start made",
    ]
    .map(str::to_owned);
    let make = |ours| {
        let time = if ours {
            rig.time("hostler start made --spec stored.toml")
        } else {
            by_hand.iter().map(|line| rig.time(line)).sum()
        };
        let undo: &[&str] = if ours {
            &["hostler delete made --force"]
        } else {
            &["virsh destroy made", "virsh undefine made"]
        };
        undo.iter().for_each(|line| drop(rig.run(line)));
        time
    };
    row(
        &format!("Create from a stored image of {words}"),
        "`qemu-img create`, `virsh define`, `virsh start`",
        1.1,
        &interleave(SLOW, make),
    );
}

pub fn fifty_stops() {
    let rig = Rig::new("");
    let names: Vec<String> = (0..50).map(|number| format!("ws{number}")).collect();
    let stop = |ours| {
        in_parallel(&names, 2, |name| rig.create(name));
        let stop_one = |name: &str| {
            rig.run(&format!(
                "{} {name}",
                if ours { "hostler stop" } else { "virsh shutdown" }
            ));
            if !ours {
                rig.wait_until_off(name);
            }
        };
        timed(|| in_parallel(&names, names.len(), stop_one))
    };
    row(
        "50 stops at once",
        "the same with parallel `virsh`",
        1.25,
        &interleave(3, stop),
    );
}
