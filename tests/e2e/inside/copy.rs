//! `hostler cp`.

use hostler_tests::{Guest, wait_until};

use super::WITH_AGENT;
use crate::support::Host;

const NAME: &str = "résumé de l'été $1.txt";

#[test]
fn a_file_keeps_its_bytes_and_its_name_both_ways_and_is_never_there_by_halves() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), WITH_AGENT);
    let cp = |source: &str, destination: &str| host.agent.hostler(&["cp", source, destination]);
    host.guest_sh(
        "dev",
        "mkdir /home /small; chown 1000:1000 /home; mount -t tmpfs -o size=1m none /small",
    );

    host.write(NAME, "first\r\n\0");
    host.sh("chmod 750 r*.txt; mkdir back; : >empty; ln -s ../empty back/link")
        .ok();
    cp(NAME, "dev:/home").ok().says(&format!("/home/{NAME}"));
    assert_eq!(
        host.guest_sh("dev", "stat -c '%a %u %n' /home/*"),
        format!("750 1000 /home/{NAME}")
    );
    cp(&format!("dev:/home/{NAME}"), "back").ok();
    assert_eq!(host.read(format!("back/{NAME}")), "first\r\n\0");

    // A file that is replaced keeps its owner and its permissions, and a link to it stays a link.
    host.guest_sh(
        "dev",
        "echo old >/home/kept; chmod 600 /home/kept; ln -s kept /home/link",
    );
    cp("empty", "dev:/home/link").ok();
    assert_eq!(
        host.guest_sh("dev", "test -L /home/link; stat -c '%a %u %s' /home/kept"),
        "600 0 0"
    );
    cp("dev:/proc/version", "back/link").ok();
    assert!(host.read("empty").starts_with("Linux"));

    cp("dev:/nowhere", ".").exits(5).says("no such file");
    cp(NAME, "dev:/nowhere/").exits(5).says("no such file");
    for (source, destination) in [("dev:/home", "."), ("back", "dev:/home"), (NAME, "dev:/dev/null")] {
        cp(source, destination).exits(2).says("not a regular file");
    }
    cp("dev:/etc/marker", "/dev/null").exits(2);

    host.sh("head -c 30000000 /dev/urandom >large").ok();
    host.guest_sh("dev", "echo old >/small/file");
    cp("large", "dev:/small/file").exits(1).says("No space left");
    wait_until("the half is gone", || host.guest_sh("dev", "ls -A /small") == "file");
    assert_eq!(host.guest_sh("dev", "cat /small/file"), "old");

    let in_guest = || host.guest_sh("dev", "mkdir -p /in; ls -A /in");
    assert_eq!(in_guest(), "");
    let copying = host.agent.spawn(&["cp", "large", "dev:/in/large"]);
    wait_until("the copy has begun", || !in_guest().is_empty());
    copying.kill();
    wait_until("the half is gone", || in_guest().is_empty());

    host.guest_sh("dev", "truncate -s 1G /in/endless");
    let on_host = || host.sh("mkdir -p out; ls -A out").ok().text();
    assert_eq!(on_host(), "");
    let copying = host.agent.spawn(&["cp", "dev:/in/endless", "out"]);
    wait_until("the copy has begun", || !on_host().is_empty());
    copying.interrupt().exits(1);
    assert_eq!(on_host(), "");
    wait_until("the guest agent has closed the file", || {
        !host.guest_sh("dev", "ls -l /proc/$(pidof qemu-ga)/fd").contains("/in/")
    });
}

#[test]
fn a_file_goes_both_ways_while_the_guest_is_frozen_for_a_snapshot() {
    copy_across_freezes("20M");
}

#[test]
fn a_file_of_100_mib_goes_both_ways_while_the_guest_is_frozen_for_a_snapshot() {
    copy_across_freezes("100M");
}

fn copy_across_freezes(size: &str) {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), &format!("{WITH_AGENT}\nmemory = '512MiB'"));
    host.sh(&format!("head -c {size} /dev/urandom >large")).ok();

    let copying = host.agent.spawn(&["cp", "large", "dev:/run/large"]);
    wait_until("the copy has begun", || {
        host.guest_sh("dev", "ls -A /run").contains(".part")
    });
    host.run("snapshot create dev meanwhile").ok();
    assert_eq!(host.snapshots("dev")[0]["consistency"], "quiesced");
    // Each of these is over before the agent can ask whether the guest is frozen.
    for _ in 0..10 {
        host.virsh(&["domfsfreeze dev; domfsthaw dev"]).ok();
    }
    copying.wait().ok();

    host.run("cp dev:/run/large back").ok();
    host.sh("cmp large back").ok();
}
