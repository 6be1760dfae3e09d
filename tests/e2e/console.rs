//! The interactive serial console.

use std::io::Write;
use std::process::Stdio;

use hostler_tests::{Guest, wait_until};

use crate::support::Host;

#[test]
fn the_console_carries_keys_in_and_output_out_for_one_user_at_a_time() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), "ready = { agent = true }");
    host.guest_spawn("dev", "setsid sh </dev/ttyS0 >/dev/ttyS0 2>&1");

    let screen = host.write("screen", "");
    let mut command = host.agent.command(["console", "dev"]);
    let mut first = command
        .stdin(Stdio::piped())
        .stdout(std::fs::File::create(&screen).unwrap())
        .spawn()
        .unwrap();
    let mut keys = first.stdin.take().unwrap();
    wait_until("the guest's shell answers", || {
        keys.write_all(b"echo $((6 * 7))nd\n").unwrap();
        host.read(&screen).contains("42nd")
    });
    host.run("logs dev").ok().says("42nd");

    host.run("console dev").exits(3).says("--take-over");
    let second = host.agent.spawn(&["console", "dev", "--take-over"]);
    first.wait().unwrap();

    // The console ends with the guest.
    host.run("stop dev --force").ok();
    second.wait();
    host.run("console dev").exits(3).says("start it first");
}

#[test]
fn the_escape_key_leaves_the_console_free_and_the_guest_running() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "");
    let escape = host.write("escape", b"a\x1d");
    for _ in 0..2 {
        wait_until("the console is free, and is left again", || {
            let mut command = host.agent.command(["console", "dev"]);
            command
                .stdin(std::fs::File::open(&escape).unwrap())
                .output()
                .unwrap()
                .status
                .success()
        });
    }
    assert_eq!(host.state("dev"), "running");
}
