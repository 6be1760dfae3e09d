//! `hostler exec`.

use hostler_tests::{Guest, MIB, wait_until};
use serde_json::json;

use super::{WITH_AGENT, feed};
use crate::support::{Host, sha256};

#[test]
fn a_program_gets_its_arguments_and_its_input_and_gives_its_output_and_its_code() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), WITH_AGENT);
    let exec = |command: &[&str]| host.agent.hostler(&[&["exec", "dev", "--"], command].concat());

    let awkward = [
        "",
        "two words",
        "$HOME `id` *",
        "it's \"so\"",
        "-n",
        "a\nb",
        "é🐎\\",
        "hunter2",
    ];
    let echoed = exec(&[&["printf", "[%s]"], &awkward[..]].concat()).ok();
    assert_eq!(echoed.stdout, awkward.map(|word| format!("[{word}]")).concat());

    let both = exec(&["sh", "-c", "printf out; printf err >/proc/self/fd/2; exit 42"]).exits(42);
    assert_eq!((&*both.stdout, &*both.stderr), ("out", "err"));
    let killed = exec(&["sh", "-c", "kill -KILL $$"]).exits(137);
    assert_eq!(killed.stderr, "");
    exec(&["no-such-program"]).exits(127).says("not found");
    exec(&["ls -l"]).exits(127).says("put `sh -c` before it");
    let reply = host.run("exec dev --json -- false").exits(1).json();
    assert_eq!(reply["exitCode"], 1);

    let every_byte: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    feed(&host, &["exec", "dev", "sha256sum"], &every_byte)
        .ok()
        .says(&sha256(&every_byte));
    host.sh(&format!(
        "HOSTLER_ENDPOINT={} hostler exec dev cat <input | cmp - input",
        host.agent.endpoint()
    ))
    .ok();
    wait_until("the input is gone", || {
        !host.guest_sh("dev", "ls -A /run").contains(".part")
    });
    assert_eq!(feed(&host, &["exec", "dev", "cat"], "short").ok().stdout, "short");
    let longest = "x".repeat(60_000);
    assert_eq!(exec(&["printf", "%s", &longest]).ok().stdout, longest);
    exec(&["true", &"\x01".repeat(60_000)]).exits(125).says("too long");
    assert_eq!(feed(&host, &["exec", "dev", "-n", "cat"], "unread").ok().stdout, "");
    feed(&host, &["exec", "dev", "cat"], vec![0; 2 * MIB as usize + 1])
        .exits(125)
        .says("over the limit");

    // So much would make libvirt drop the guest agent.
    let flood = "head -c 12000000 /dev/zero; printf end; exit 3";
    let cut = exec(&["sh", "-c", flood]).exits(3);
    assert!(cut.stdout.len() == MIB as usize && cut.stdout.ends_with("end"));
    assert!(cut.stderr.contains("standard output was cut"), "{}", cut.stderr);
    let at_the_limit = exec(&["head", "-c", &MIB.to_string(), "/dev/zero"]);
    assert_eq!((at_the_limit.stdout.len(), &*at_the_limit.stderr), (MIB as usize, ""));

    let entry = &host.run("history dev --limit 1 --json").ok().json()["operations"][0];
    assert_eq!(
        (&entry["verb"], &entry["effects"][0]["after"]),
        (&json!("exec"), &json!("head"))
    );
    host.run("history dev --json").ok().says("printf").never_says("hunter2");
    assert!(!host.agent.log().contains("hunter2"));

    let sleepers = || host.guest_sh("dev", "ps | grep -c 'sleep 777$' || true");
    let sleeping = host.agent.spawn(&["exec", "dev", "--", "sh", "-c", "sleep 777; true"]);
    wait_until("the program runs", || sleepers() != "0");
    sleeping.interrupt();
    wait_until("the program has ended with its caller", || sleepers() == "0");
    // This one's parent has gone.
    host.agent
        .hostler(&["exec", "dev", "--timeout=3s", "--", "sh", "-c", "sleep 777 &"])
        .exits(125)
        .says("within 3s");
    wait_until("the program has ended at its timeout", || sleepers() == "0");

    host.run("exec dev").exits(125);
    host.run("exec deb -- true").exits(125).says("did you mean `dev`");
    host.run("stop dev").ok();
    host.run("exec dev -- true").exits(125).says("`hostler start dev`");
}

#[test]
fn without_a_guest_agent_that_obeys_exec_and_cp_say_what_is_missing() {
    let host = Host::session();
    host.create("bare", Guest::Deaf, "");
    host.create("strict", Guest::linux("one").agent_without_exec(), WITH_AGENT);
    host.write("notes", "text");

    for (name, advice) in [
        ("bare", "install the package qemu-guest-agent"),
        ("strict", "has guest-exec disabled"),
    ] {
        host.run(&format!("exec {name} -- true")).exits(125).says(advice);
        host.run(&format!("cp notes {name}:/run/")).exits(3).says(advice);
        host.run(&format!("cp {name}:/etc/marker .")).exits(3).says(advice);
    }
}
