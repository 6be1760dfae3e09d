//! Snapshots, clones and backups.

use std::time::Duration;

use hostler_tests::{Guest, MIB};

use crate::report::{SLOW, figure, interleave, row};
use crate::rig::{Rig, timed};

/// Each takes seconds.
const BACKUP_ROUNDS: usize = 7;

pub fn run() {
    let rig = Rig::new("");
    let image = rig.lab.image(Guest::boot_sector("stored"));
    rig.run(&format!("hostler image put stored {}", image.display()));
    let spec =
        "image = 'stored'\ncpus = 1\nmemory = '32MiB'\nnetworks = []\ndisks = [{ serial = 'home', size = '4GiB' }]";
    rig.lab.write("stored.toml", spec);

    for (name, words, mib) in [("small", "1 MiB", 1), ("large", "2 GiB", 2048)] {
        create_with_data(&rig, name, mib);
        snapshot(&rig, name, words);
    }
    clone(&rig, "large");
    backups(&rig);
}

fn home_of(rig: &Rig, name: &str) -> String {
    let drives = rig.run(&format!("virsh domblklist {name}"));
    let mut words = drives.split_whitespace().skip_while(|word| *word != "vdb");
    words.nth(1).expect("a data disk").to_owned()
}

/// Writes random bytes over the start of a stopped workspace's data disk.
fn write_data(rig: &Rig, name: &str, bytes: u64) {
    let script = format!(
        "head -c {bytes} /dev/urandom >data.raw
         qemu-img convert -n -f raw -O qcow2 data.raw {}
         rm data.raw
         sync",
        home_of(rig, name)
    );
    rig.lab.sh(&script).ok();
}

fn create_with_data(rig: &Rig, name: &str, mib: u64) {
    rig.run(&format!("hostler update {name} --spec stored.toml"));
    write_data(rig, name, mib * MIB);
    rig.run(&format!("hostler start {name}"));
    rig.settle(name);
}

/// Both sides act on the same guest, and each then merges its overlays away again.
fn snapshot(rig: &Rig, name: &str, words: &str) {
    let take = |ours| {
        if ours {
            let time = rig.time(&format!("hostler snapshot create {name} bench"));
            rig.run(&format!("hostler snapshot rm {name} bench"));
            return time;
        }
        let time = rig.time(&format!(
            "virsh snapshot-create-as {name} bench --disk-only --no-metadata"
        ));
        for drive in ["vda", "vdb"] {
            rig.run(&format!(
                "virsh blockcommit {name} {drive} --shallow --active --pivot --delete"
            ));
        }
        time
    };
    let work = format!("`snapshot create`, running, with {words} of data");
    row(
        &work,
        "`virsh snapshot-create-as --disk-only`",
        1.5,
        &interleave(2 * SLOW + 1, take),
    );
}

fn clone(rig: &Rig, source: &str) {
    let make = |ours| {
        let time = if ours {
            rig.time(&format!("hostler clone {source} made")) + rig.time("hostler start made")
        } else {
            rig.time("hostler start made --spec stored.toml")
        };
        rig.run("hostler delete made --delete-disks --force");
        time
    };
    let work = "`clone` of a running guest with 2 GiB of data, and `start`";
    row(work, "a create from a stored image", 1.25, &interleave(SLOW, make));
}

fn backups(rig: &Rig) {
    const DATA_MIB: u64 = 1024;
    create_with_data(rig, "saved", DATA_MIB);
    let data = home_of(rig, "saved");
    let by_hand = || {
        rig.run(&format!("sha256sum {data}"));
        rig.run(&format!("cp {data} copy.qcow2"));
        rig.run("sync copy.qcow2");
    };
    let back_up = |ours| -> Duration {
        rig.run("rm -rf backups copy.qcow2");
        if ours {
            rig.time("hostler backup create saved backups")
        } else {
            timed(by_hand)
        }
    };
    let pairs = interleave(BACKUP_ROUNDS, back_up);
    row("A first backup of 1 GiB", "`sha256sum`, `cp` and `sync`", 1.5, &pairs);

    let sent_bytes = || {
        let report = rig.run("hostler backup create saved backups --json");
        let report: serde_json::Value = serde_json::from_str(&report).expect("a report");
        report["sentBytes"].as_f64().expect("the bytes that were sent")
    };
    rig.run("rm -rf backups");
    let first = sent_bytes();
    rig.run("hostler stop saved");
    write_data(rig, "saved", DATA_MIB * MIB / 100);
    rig.run("hostler start saved");
    let percent = 100.0 * sent_bytes() / first;
    let work = "The bytes of the next backup, after 1% has changed";
    figure(work, &format!("{percent:.2}% of the first"), "5%", percent <= 5.0);
}
