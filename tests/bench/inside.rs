//! `forward` beside a direct connection, and `exec` beside the guest agent's own commands.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Stdio;

use hostler_tests::{Guest, Lab, MIB};
use serde_json::{Value, json};

use crate::report::{MIDDLING, SLOW, interleave, row};
use crate::rig::{Rig, timed};

const BYTES: u64 = 256 * MIB;
/// A throughput of 0.7 is this much of the time.
const SLOWEST_FORWARD: f64 = 1.42;

pub fn run() {
    exec();
    forward();
}

fn exec() {
    let rig = Rig::new("");
    rig.lab
        .spec("dev.toml", Guest::linux("bench"), "ready = { agent = true }");
    rig.run("hostler start dev --spec dev.toml");
    let ask = |command: &str, arguments: Value| {
        let request = json!({ "execute": command, "arguments": arguments });
        let reply = rig.run(&format!("virsh qemu-agent-command dev {request}"));
        serde_json::from_str::<Value>(&reply).expect("JSON from virsh")["return"].take()
    };
    let by_virsh = || {
        let started = ask("guest-exec", json!({ "path": "true", "capture-output": true }));
        while ask("guest-exec-status", started.clone())["exited"] != true {}
    };
    let side = |ours| {
        if ours {
            rig.time("hostler exec dev -- true")
        } else {
            timed(by_virsh)
        }
    };
    let beside = "`virsh qemu-agent-command`, to start it and for its end";
    row("`exec true`", beside, 1.5, &interleave(MIDDLING, side));
}

/// A direct connection needs a bridge, and so a system lab.
fn forward() {
    let lab = Lab::system();
    let agent = hostler_tests::Agent::start(&lab);
    let server = format!(
        "nc -ll -p 80 -e dd if=/dev/zero bs=1M count={} status=none &",
        BYTES / MIB
    );
    let keys = "ready = { agent = true, address = true }\nnetworks = [{ network = 'default' }]";
    lab.spec("dev.toml", Guest::linux("bench").on_boot(&server), keys);
    let started = agent.run("start dev --spec dev.toml --json").ok().json();
    let address = started["operation"]["targets"][0]["addresses"][0].as_str();
    let direct = format!("{}:80", address.expect("an address"));

    let mut command = agent.command(["forward", "dev", "0:80"]);
    let mut listener = command.stdout(Stdio::piped()).spawn().expect("start the client");
    let announcement = BufReader::new(listener.stdout.take().expect("its output"))
        .lines()
        .next();
    let announcement = announcement.expect("a line").expect("text");
    let forwarded = announcement.split(' ').next().expect("an address");

    let download = |address: &str| {
        let stream = lab.in_network(|| TcpStream::connect(address)).expect("connect");
        let received = std::io::copy(
            &mut BufReader::with_capacity(MIB as usize, stream),
            &mut std::io::sink(),
        );
        assert_eq!(received.expect("download"), BYTES);
    };
    let side = |ours| timed(|| download(if ours { forwarded } else { &direct }));
    let pairs = interleave(SLOW, side);
    row(
        "256 MiB through `forward`",
        "a direct connection",
        SLOWEST_FORWARD,
        &pairs,
    );
    listener.kill().expect("end the client");
    listener.wait().expect("reap the client");
}
