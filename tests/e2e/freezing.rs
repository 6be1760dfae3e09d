//! A snapshot holds one instant of all its disks, and leaves no guest frozen.

use hostler_tests::{Guest, wait_until};

use crate::rig::faulty_host;
use crate::support::{Host, OTHER_UUID, UUID, column, word};

const SERIALS: [&str; 2] = ["first", "second"];
const DISKS: &str = "disks = [{ serial = 'first', size = '16MiB' }, { serial = 'second', size = '16MiB' }]";

/// Takes snapshots while the guest writes each number to the first disk and then to the second. `last_number` reads
/// one layer.
fn assert_snapshots_agree(host: &Host, count: usize, last_number: impl Fn(&str) -> u64) {
    let mut numbers = Vec::new();
    for snapshot in 0..count {
        let layers = SERIALS.map(|serial| host.disk_file("dev", serial));
        host.run(&format!("snapshot create dev s{snapshot}"))
            .ok()
            .never_says("warning");
        let [first, second] = layers.map(|layer| last_number(&layer));
        assert!(first == second || first == second + 1, "s{snapshot}: {first}, {second}");
        numbers.push(first);
    }
    assert!(numbers.is_sorted() && numbers[0] < numbers[count - 1], "{numbers:?}");
}

#[test]
fn each_of_twenty_snapshots_has_whole_filesystems_that_agree_on_the_last_record() {
    let host = Host::session();
    host.declare("dev", Guest::linux("one"), DISKS);
    host.run("update dev --spec dev.toml").ok();
    for (serial, uuid) in SERIALS.into_iter().zip([UUID, OTHER_UUID]) {
        let (filesystem, disk) = (host.ext4(serial, uuid), host.disk_file("dev", serial));
        host.sh(&format!("qemu-img convert -n -f raw -O qcow2 {filesystem} {disk}"))
            .ok();
    }
    host.run("start dev").ok();
    host.guest_sh(
        "dev",
        "for it in first second; do mkdir /$it; mount $(find-disk $it) /$it; done",
    );
    // Nothing here flushes, so only a freeze gets the records onto the disks.
    let writer = "number=0
        while :; do
            number=$((number + 1))
            echo $number >>/first/records
            echo $number >>/second/records
            [ $number != 1 ] || echo writing >/dev/console
        done";
    host.guest_spawn("dev", writer);
    host.wait_for_console("dev", "writing");

    assert_snapshots_agree(&host, 20, |layer| {
        let script = format!(
            "qemu-img convert -U -O raw {layer} disk.raw
             e2fsck -fn disk.raw >&2
             debugfs -R 'cat records' disk.raw"
        );
        let records = host.sh(&script).ok().text();
        let count = records.lines().count() as u64;
        assert!(records.lines().map(str::parse).eq((1..=count).map(Ok)));
        count
    });
    assert_eq!(column(&host.snapshots("dev"), "consistency"), ["quiesced"; 20]);
}

#[test]
fn with_no_guest_agent_a_snapshot_still_holds_one_instant_of_both_disks() {
    let writer = "number=0
        while :; do
            number=$((number + 1))
            for disk in vdb vdc; do printf %12d $number | dd of=/dev/$disk conv=fsync 2>/dev/null; done
            [ $number != 1 ] || echo writing
        done &";
    let host = Host::session();
    host.create("dev", Guest::linux("one").without_agent().on_boot(writer), DISKS);
    host.wait_for_console("dev", "writing");

    assert_snapshots_agree(&host, 10, |layer| {
        let contents = host.contents_of(layer);
        String::from_utf8_lossy(&contents[..12]).trim().parse().unwrap()
    });
    assert_eq!(column(&host.snapshots("dev"), "consistency"), ["crash-consistent"; 10]);
}

/// What the guest agent says: `frozen`, `thawed`, or nothing.
fn freeze_status(host: &Host) -> String {
    let question = r#"{"execute": "guest-fsfreeze-status"}"#;
    let reply = host.virsh(&["qemu-agent-command", "dev", question]).stdout;
    crate::support::between(&reply, r#""return":""#, "\"").concat()
}

#[test]
fn neither_a_kill_between_freeze_and_thaw_nor_a_guest_agent_that_hangs_leaves_the_guest_frozen() {
    let mut host = faulty_host("");
    host.create("dev", Guest::linux("one"), "");
    let faults = [
        "freeze die-after",
        "seal die-before",
        "seal die-after",
        "thaw die-before",
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        host.inject(&format!("do {fault}"));
        let _client = host.agent.spawn(&["snapshot", "create", "dev", &format!("s{number}")]);
        host.agent.wait().exits(128 + 9);
        assert_eq!(freeze_status(&host), "frozen", "{fault}");
        host.agent.launch();
        wait_until("the snapshot is there", || {
            column(&host.snapshots("dev"), "name").len() > number
        });
        assert_eq!(freeze_status(&host), "thawed", "{fault}");
    }

    // An agent that is told to stop thaws the guest on its way out.
    host.inject("do seal hang");
    host.run("snapshot create dev stopped --no-wait").ok();
    wait_until("the guest is frozen", || freeze_status(&host) == "frozen");
    host.agent.terminate().ok();
    assert_eq!(freeze_status(&host), "thawed");
    host.inject("");
    host.agent.launch();
    wait_until("the snapshot is there", || {
        column(&host.snapshots("dev"), "name").contains(&"stopped")
    });

    // The guest agent writes this file as it begins to freeze, and removes it when it thaws. As a pipe, it makes the
    // agent hang until a new disk wakes its reader. So the freeze lands long after Hostler has stopped waiting.
    let mark = "/run/qga.state.isfrozen";
    host.guest_sh("dev", &format!("mkfifo {mark}"));
    host.guest_spawn("dev", &format!("until find-disk wake; do :; done; cat {mark}"));
    host.run("snapshot create dev hung").ok().says("keeps asking");
    assert_eq!(
        column(&host.snapshots("dev"), "consistency").pop(),
        Some("crash-consistent")
    );
    host.agent.restart();

    let disk = word(host.sparse_file("wake.raw", 4096));
    host.virsh(&["attach-disk", "dev", &disk, "vdz", "--serial", "wake", "--live"])
        .ok();
    wait_until("the guest is thawed", || freeze_status(&host) == "thawed");
    host.guest_sh("dev", &format!("test ! -e {mark}; echo written >/persist/after"));
}
