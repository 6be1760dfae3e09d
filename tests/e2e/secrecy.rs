//! A planted secret reaches the guest's media, and no place where anybody else looks.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::*;
use hostler_tests::{Guest, Lab, run, wait_until};

use crate::rig::checkout;
use crate::support::{Host, assert_has, between, media, word};

/// Unique to the run, so that no other test's process can hold it.
fn planted() -> String {
    format!("planted-{}-hush-hush-hush", std::process::id())
}

/// The secret as it is, and as it shows in base64 at each of the three alignments.
fn spellings() -> Vec<String> {
    let secret = planted();
    let encoded = (0..3).map(|skip| BASE64_STANDARD.encode(&secret.as_bytes()[skip..skip + 21]));
    encoded.chain([secret.clone()]).collect()
}

/// Has each tool that the agent runs note its arguments and environment, which a look at the processes could miss.
fn spy_on_tools(lab: &Lab) {
    let notes = word(lab.files().join("tools.log"));
    for tool in ["qemu-img", "xorriso", "blkid"] {
        let real = lab.sh(&format!("command -v {tool}")).ok().text();
        let script = format!("#!/bin/sh\n{{ echo {tool} \"$@\"; export; }} >>{notes}\nexec {real} \"$@\"\n");
        let path = lab.write(lab.dir().join("bin").join(tool), script);
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
}

fn metrics(host: &Host) -> String {
    let address = between(&host.agent.log(), "serving metrics address=", "\n")[0].to_owned();
    host.in_network(|| {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    })
}

#[test]
fn a_planted_secret_is_nowhere_but_in_files_that_only_the_agent_and_qemu_can_read() {
    let (lab, secret) = (Lab::system(), planted());
    spy_on_tools(&lab);
    // This plugin gives all that it can read as its reason, which the history keeps.
    let echo = word(lab.copy_in(checkout().join("target/plugins/echo.wasm"), "echo.wasm"));
    let mut host = Host::new(lab, &format!("[[plugins]]\nname = 'echo'\npath = '{echo}'"));
    host.agent
        .env("HOSTLERD_LOG", "debug")
        .env("HOSTLERD_LISTEN__METRICS", "127.0.0.1:0")
        .restart();
    let events = host.agent.spawn(&["events", "--json"]);
    wait_until("the stream is open", || {
        host.run("stop absent").code == 5 && events.output().contains("absent")
    });

    let mut places = Vec::new();
    let mut start = |name: &str, extra: &str, code| {
        let spec = host.spec("private.toml", Guest::Deaf, extra);
        let mut command = host
            .agent
            .command(["start", name, "--spec", "private.toml", "--secret", "TOKEN=env:TOKEN"]);
        places.push((
            "a reply",
            format!("{:?}", run(command.env("TOKEN", &secret)).exits(code)),
        ));
        std::fs::remove_file(spec).unwrap();
    };
    let user_data = format!("cloud_init.user_data = '#cloud-config {secret}'");
    start("dev", &user_data, 0);
    start("dev", &user_data.replace('#', "# changed"), 0);
    start(
        "flatcar",
        &format!(r#"ignition.config = '{{"ignition":{{"version":"3.3.0"}},"x":"{secret}"}}'"#),
        0,
    );
    start(
        "late",
        &format!("{user_data}\nready = {{ console = 'never', timeout = '1s' }}"),
        1,
    );
    start("wrong", &format!("cloud_init.user_data = ['{secret}']"), 2);
    start("wrong", &format!("ignition.config = '{{\"{secret}'"), 2);
    for line in [
        "rebuild dev --force --dry-run",
        "rebuild dev --force",
        "get dev",
        "get flatcar",
        "list",
        "history",
    ] {
        places.extend(["", "--json"].map(|flag| (line, format!("{:?}", host.run(&format!("{line} {flag}")).ok()))));
    }
    places.extend([
        ("the log", host.agent.log()),
        ("libvirtd's log", host.read(host.dir().join("libvirtd.log"))),
        ("the events", events.output()),
        ("the metrics", metrics(&host)),
        (
            "the XML",
            ["dev", "flatcar"]
                .map(|name| host.xml(name) + &host.saved_xml(name))
                .concat(),
        ),
        ("the processes", host.sh("ps -eww -o args").ok().stdout),
        ("the tools", host.read("tools.log")),
    ]);
    let all: String = places.iter().map(|(_, text)| &**text).collect();
    for witness in [
        "DEBUG",
        "hostler_operations_total",
        "guest=flatcar",
        "xorriso -no_rc",
        "\"plugin\": \"echo\"",
    ] {
        assert_has(&all, witness);
    }
    for (place, text) in &places {
        assert!(
            !spellings().iter().any(|spelling| text.contains(spelling)),
            "the secret is in {place}\n{text}"
        );
    }

    // Folders may be entered without being listed, so the other user is told every file's name.
    let patterns: String = spellings().iter().map(|spelling| format!(" -e {spelling}")).collect();
    let search = format!(
        "grep -rlF -D skip {patterns} --exclude-dir=bin {} /run/libvirt /var/log/libvirt",
        host.dir().display()
    );
    let holders = host.sh(&search).text();
    assert!(
        media(&host.xml("dev")).iter().all(|medium| holders.contains(medium)),
        "{holders}"
    );
    for part in ["hostler.db", "ignition-"] {
        assert_has(&holders, part);
    }
    let read_as_nobody = |file: &str| {
        host.sh(&format!(
            "setpriv --reuid=65534 --regid=65534 --clear-groups cat {file}"
        ))
    };
    read_as_nobody(&word(host.write("public", "text"))).ok();
    for file in holders.lines() {
        read_as_nobody(file).exits(1).says("Permission denied");
    }
}
