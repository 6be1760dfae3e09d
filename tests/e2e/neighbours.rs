//! Guests that share a host: their limits, their isolation from each other, and the memory that they give back.

use std::time::{SystemTime, UNIX_EPOCH};

use hostler_tests::{Guest, Lab, wait_until};
use serde_json::Value;

use crate::support::{Host, assert_has, column, item, target};

const ISOLATED: &str = "networks = [{ network = 'default', isolated = true }]";

/// The limits on bytes and on operations that QEMU itself has for each disk.
fn limits_in_qemu(host: &Host, name: &str) -> Vec<[u64; 2]> {
    let reply = host.virsh(&["qemu-monitor-command", name, "query-block"]).ok().json();
    let media = reply["return"].as_array().unwrap().iter().map(|it| &it["inserted"]);
    let limits = |disk: &Value| ["bps", "iops"].map(|key| disk[key].as_u64().unwrap());
    media.filter(|medium| medium["ro"] == false).map(limits).collect()
}

fn resident_mib(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

#[test]
fn disk_limits_reach_the_running_qemu_and_a_change_by_virsh_is_drift() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "disk_limits = { iops = 500 }");
    let qemu = host.qemu_pid("dev");
    assert_eq!(limits_in_qemu(&host, "dev"), [[0, 500]]);

    let changed = host.amend("dev", "disk_limits = { bandwidth = '8MiB/s' }", "");
    let effect = item(&changed["effects"], "subject", "disk_limits");
    assert_eq!([&effect["before"], &effect["after"]], ["iops 500", "bandwidth 8MiB/s"]);
    host.run("attach-disk dev --serial data --size 1MiB --bus scsi").ok();
    assert_eq!(limits_in_qemu(&host, "dev"), [[8 << 20, 0]; 2]);
    host.run("snapshot create dev one").ok();
    assert_eq!(limits_in_qemu(&host, "dev"), [[8 << 20, 0]; 2]);
    assert_eq!(column(&host.get("dev")["differences"], "key"), [""; 0]);

    host.virsh(&["blkdeviotune", "dev", "vda", "--read-bytes-sec", "4096", "--live"])
        .ok();
    host.run("get dev").ok().says("hostler start dev");
    host.run("start dev").ok().never_says("pending");
    assert_eq!(limits_in_qemu(&host, "dev"), [[8 << 20, 0]; 2]);

    host.run("update dev --unset disk_limits").ok().never_says("pending");
    assert_eq!(limits_in_qemu(&host, "dev"), [[0, 0]; 2]);
    assert!(!host.saved_xml("dev").contains("iotune"));
    assert_eq!(host.qemu_pid("dev"), qemu);

    for (spec, cause) in [
        ("cpu_shares = 50", "session"),
        (
            "network_limits.inbound = '1MiB/s'\nnetworks = [{ user = true }]",
            "a `user` NIC",
        ),
        ("networks = [{ bridge = 'br0', isolated = true }]", "session"),
    ] {
        host.write("refused.toml", spec);
        host.refuses("update dev --spec refused.toml").says(cause);
    }
    host.write("huge.toml", "memory = '1000GiB'\ncpus = 255");
    host.run("update dev --spec huge.toml --dry-run")
        .ok()
        .says("asks for 255 CPUs, and the host has")
        .says("asks for 1000GiB of memory, and the host has");
}

/// The kernels that tests run on lack parts of traffic control. So inside the lab, the kernel's configuration claims to
/// have them, and `tc` only notes what libvirt asks of it.
fn lab_that_notes_traffic_control() -> Lab {
    let lab = Lab::system();
    let log = lab.write("tc.log", "");
    lab.write("tc", format!("#!/bin/sh\necho \"$@\" >>{}\n", log.display()));
    lab.sh("chmod +x tc
        mount --bind tc \"$(PATH=$PATH:/usr/sbin:/sbin command -v tc)\"
        printf '\\nCONFIG_NET_%s=m' SCH_HTB SCH_SFQ SCH_INGRESS CLS_FW CLS_U32 ACT_POLICE | gzip >config.gz
        [ ! -e /proc/config.gz ] || mount --bind config.gz /proc/config.gz")
        .ok();
    lab
}

#[test]
fn network_limits_have_libvirt_shape_the_running_guests_tap_device() {
    let lab = lab_that_notes_traffic_control();
    let host = Host::new(lab, "");
    host.create("dev", Guest::Deaf, "networks = [{ network = 'default' }]");
    let qemu = host.qemu_pid("dev");
    let both = "network_limits = { inbound = '2MiB/s', outbound = '512KiB/s' }";
    let limited = host.amend("dev", both, "");
    assert_eq!(column(&target(&limited)["pending"], "key"), [""; 0]);
    assert_has(&host.read("tc.log"), "htb rate 2048kbps");
    assert_has(&host.read("tc.log"), "police rate 512kbps");

    host.write("tc.log", "");
    host.amend("dev", "network_limits = { outbound = '1MiB/s' }", "");
    let log = host.read("tc.log");
    assert!(
        log.contains("police rate 1024kbps") && !log.contains("htb rate"),
        "{log}"
    );
    host.run("update dev --unset network_limits").ok().never_says("pending");
    assert!(!(host.xml("dev") + &host.saved_xml("dev")).contains("average"));
    assert_eq!(host.qemu_pid("dev"), qemu);

    // A lab's libvirtd has no cgroups.
    host.write("shares.toml", "cpu_shares = 50");
    host.refuses("update dev --spec shares.toml").says("controller `cpu`");
}

#[test]
fn two_isolated_guests_reach_their_gateway_and_not_each_other() {
    let host = Host::system();
    let start_both = || {
        let start = |name| ["start", name, "--spec", "dev.toml", "--max-disruption", "shutdown"];
        let starts = ["one", "two"].map(|name| host.agent.spawn(&start(name)));
        for start in starts {
            start.wait().ok().never_says("pending");
        }
    };
    let address_of = |name: &str| {
        let script = "until ip -4 -o address show eth0 | grep -o '192[.0-9]*/'; do sleep 0.2; done";
        host.guest_sh(name, script).trim_end_matches('/').to_owned()
    };
    let reaches = |name: &str, address: &str| host.try_guest_sh(name, &format!("ping -c 1 -W 3 {address}")).code == 0;

    host.declare("dev", Guest::linux("one"), &format!("ready.agent = true\n{ISOLATED}"));
    start_both();
    let [one, two] = ["one", "two"].map(address_of);
    assert!(reaches("one", "192.168.122.1") && reaches("two", "192.168.122.1"));
    assert!(!reaches("one", &two) && !reaches("two", &one));

    host.write("dev.toml", "networks = [{ network = 'default' }]");
    start_both();
    let [_, two] = ["one", "two"].map(address_of);
    assert!(reaches("one", &two));
}

#[test]
fn a_guest_gives_freed_memory_back_and_has_its_clock_set_when_it_wakes() {
    let host = Host::session();
    // The guest agent sets the clock only if it finds `hwclock` there.
    let guest = Guest::linux("one").on_boot("ln -s /bin/busybox /sbin/hwclock");
    host.declare("dev", guest, "ready.agent = true");
    host.run("update dev --spec dev.toml").ok();
    host.amend("dev", "memory = '384MiB'", "");
    let qemu = host.qemu_pid("dev");
    let fill = "modprobe virtio_balloon
        mkdir /ram
        mount -t tmpfs -o size=200m ram /ram
        dd if=/dev/zero of=/ram/file bs=1M count=160";
    host.guest_sh("dev", fill);
    let when_full = resident_mib(qemu);
    host.guest_sh("dev", "rm /ram/file");
    wait_until("QEMU has given the memory back", || resident_mib(qemu) < when_full - 80);

    // This stands for the time that passes while the guest is hibernated.
    host.guest_sh("dev", "date -s '2020-01-01 00:00'");
    host.run("stop dev --hibernate").ok();
    let before_wake = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    host.run("start dev").ok();
    let in_guest: u64 = host.guest_sh("dev", "date +%s").parse().unwrap();
    assert!(in_guest >= before_wake, "{in_guest} is before {before_wake}");
}
