//! Seeing the host and acting on many workspaces: spec flags, selectors, `list`, `get`, `top`, `disk ls` and completion.

use std::net::TcpStream;

use hostler_tests::{Guest, Lab, Outcome, run, spawn, wait_until};
use serde_json::Value;

use crate::remote::{endpoint, settings};
use crate::support::{Host, UUID, assert_has, column, item};

/// The words of the line in a table that begins with `name`.
#[track_caller]
fn row(outcome: &Outcome, name: &str) -> Vec<String> {
    let mut rows = outcome.stdout.lines().map(|line| line.split_whitespace());
    let Some(found) = rows.find(|words| words.clone().next() == Some(name)) else {
        panic!("no row for {name} in {outcome:?}");
    };
    found.map(str::to_owned).collect()
}

/// JSON has 64-bit numbers as text. One that is unset counts as 0.
fn number(value: &Value) -> u64 {
    value.as_str().map_or(0, |text| text.parse().unwrap())
}

/// Runs a command on a terminal of 60 columns, and types `keys`.
fn on_terminal(host: &Host, line: &str, keys: &str) -> Outcome {
    let typed = std::fs::File::open(host.write("keys", keys)).unwrap();
    let mut script = host.command("script");
    script.args(["--quiet", "--return", "--command"]);
    script.args([&format!("stty cols 60 rows 24; {line}"), "/dev/null"]);
    script.env("HOSTLER_ENDPOINT", host.agent.endpoint());
    run(script.env("TERM", "xterm").stdin(typed))
}

#[test]
fn list_get_top_and_disk_ls_tell_of_a_guest_at_work() {
    let host = Host::system();
    let lent = host.ext4("lent.raw", UUID);
    let spec = format!(
        "graphics = 'vnc'
         networks = [{{ network = 'default' }}]
         ready = {{ agent = true, address = true }}
         disks = [
             {{ serial = 'home', size = '64MiB' }},
             {{ serial = 'lent', path = '{lent}', format = 'raw', expect = {{ fs_type = 'ext4' }} }},
         ]"
    );
    host.create("dev", Guest::linux("one"), &spec);
    host.define(host.domain("theirs", Guest::Deaf));

    let address = host.get("dev")["addresses"][0].as_str().unwrap().to_owned();
    assert_has(&host.guest_sh("dev", "ip address"), &address);
    let listed = row(&host.run("list").ok().never_says("theirs"), "dev");
    assert_eq!((&*listed[1], &listed[7]), ("running", &address));
    assert!(listed[6].ends_with('s'), "{listed:?}");
    host.run("update dev --memory 300MiB").ok();
    let listing = host.run("list --adoptable").ok();
    assert_eq!(row(&listing, "dev")[8], "memory");
    assert_eq!(row(&listing, "theirs")[1], "off");

    let work = format!(
        "ping -A -s 1000 {} >/dev/null &
         while dd if=/dev/urandom of=$(find-disk home) bs=1M count=4 conv=fsync; do :; done",
        address.rsplit_once('.').unwrap().0.to_owned() + ".1"
    );
    host.guest_spawn("dev", &work);
    wait_until("top shows the guest's work", || {
        let load = host.run("top --json").ok().json()["workspaces"][0].take();
        let rates = ["diskWriteRate", "networkReceiveRate", "networkSendRate"];
        let holds_memory = number(&load["residentBytes"]) > 16 << 20;
        load["busyCpus"].as_f64() > Some(0.05) && holds_memory && rates.iter().all(|rate| number(&load[rate]) > 0)
    });
    assert!(row(&host.run("top --interval 100ms").ok(), "dev")[1].ends_with('%'));
    host.run("top --interval 2m").exits(2).says("use 100ms to 1m");

    host.run("snapshot create dev first").ok();
    let workspace = host.get("dev");
    let port = u16::try_from(workspace["displays"][0]["port"].as_u64().unwrap()).unwrap();
    host.in_network(|| TcpStream::connect(("127.0.0.1", port))).unwrap();
    on_terminal(&host, "hostler get dev", "")
        .ok()
        .says(&format!("vnc://127.0.0.1:{port}"))
        .says(&format!("fs_type ext4, fs_uuid {UUID}"))
        .says(&host.disk_file("dev", "home"))
        .says("first");

    host.run("delete dev --force --keep-disks").ok();
    let disks = host.run("disk ls --json").ok().never_says("lent").json()["disks"].take();
    let home = item(&disks, "serial", "home");
    assert_eq!((&home["state"], number(&home["sizeBytes"])), (&"kept".into(), 64 << 20));
    assert!(number(&home["allocatedBytes"]) >= 1 << 20, "{home}");
    assert_eq!(
        row(&host.run("disk ls dev").ok(), "dev")[1..4],
        ["home", "kept", "64MiB"]
    );
}

#[test]
fn a_frozen_guest_holds_up_neither_list_nor_top() {
    let host = Host::session();
    host.create("mute", Guest::linux("one").mute_agent(), "networks = [{ user = true }]");
    host.create("frozen", Guest::Deaf, "");
    host.sh(&format!("kill -STOP {}", host.qemu_pid("frozen"))).ok();

    let listing = host.run("list").ok();
    assert_eq!([&row(&listing, "mute")[1], &row(&listing, "frozen")[1]], ["running"; 2]);
    let loads = host.run("top --interval 100ms --json").ok().json()["workspaces"].take();
    assert!(number(&item(&loads, "name", "mute")["residentBytes"]) > 0, "{loads}");
    assert_eq!(item(&loads, "name", "frozen")["diskReadRate"], Value::Null);
    host.run("stop --all --force").ok();
}

#[test]
fn flags_create_many_workspaces_and_selectors_choose_among_them() {
    let host = Host::session();
    host.run("start a").exits(5).says("`hostler start a --image debian-13`");
    host.run("stop --all").ok().says("nothing to do");
    let image = host.image_of(Guest::Deaf);
    let flags = format!("--image {image} --cpus 1 --memory 64MiB --root-size 8MiB");
    let started = host.run(&format!("start a b c {flags}")).ok();
    assert_eq!(row(&started, "b:")[1], "started;");
    assert_has(&host.xml("c"), "<memory unit='KiB'>65536</memory>");
    assert_eq!(number(&host.get("c")["root"]["sizeBytes"]), 8 << 20);
    host.run("label a env=prod note=x,y").ok();
    host.run("label b env=test").ok();

    let listed = |flag: &str, text: &str| {
        let reply = host.agent.hostler(&["list", "--json", flag, text]).ok().json();
        column(&reply["workspaces"], "name").join(" ")
    };
    assert_eq!(listed("--label", "note=x,y"), "a");
    assert_eq!(listed("--label", "env!=prod"), "b c");
    assert_eq!(listed("--selector", "env in (prod,test),!note"), "b");
    host.run("list -l env=prod,note")
        .ok()
        .says("--selector 'env=prod,note'");

    host.changes_nothing("stop --selector= --force", 2).says("empty");
    host.changes_nothing("stop -l env=staging --force", 5);
    host.changes_nothing("stop -l env=staging --if-exists", 0);
    host.changes_nothing(&format!("stop a b --expect-plan {}", "0".repeat(64)), 2);
    host.changes_nothing("stop --all --max-disruption live", 3)
        .says("not stopped: a, b, c");
    let plans = host.changes_nothing("stop -l env --dry-run", 0);
    plans
        .says("Dry run of stop a")
        .says("Dry run of stop b")
        .never_says("stop c");

    let restart = "restart -l env --force --request-id once --json";
    let first = host.run(restart).ok().json();
    assert_eq!(column(&first["operations"], "requestId"), ["once/a", "once/b"]);
    let again = host.changes_nothing(restart, 0).json();
    assert_eq!(column(&again["operations"], "id"), column(&first["operations"], "id"));

    let mixed = host.run("stop a absent --force --json").exits(1).json();
    assert_eq!(mixed["failed"], serde_json::json!(["absent"]));
    assert_eq!([host.state("a"), host.state("b")], ["shut off", "running"]);
    let accepted = host.run("start a b --no-wait").ok();
    host.agent.hostler(&["wait", &row(&accepted, "a:")[1]]).ok();
    host.run("stop --all --force").ok();
    assert!(["a", "b", "c"].iter().all(|name| host.state(name) == "shut off"));
}

#[test]
fn many_stops_run_side_by_side_and_outlive_ctrl_c_and_the_agent() {
    let mut host = Host::session();
    host.create("a", Guest::Deaf, "");
    host.create("b", Guest::Deaf, "");
    let line = "stop a b --never-force --timeout 10m --request-id night";
    let stop = spawn(&mut host.agent.command(line.split(' ')));
    for id in ["night/a", "night/b"] {
        wait_until("the stop has begun", || {
            host.agent.hostler(&["history", "--id", id]).code == 0
        });
        host.wait_for_step(id, "shut-down");
    }
    let interrupted = stop.interrupt().exits(6);
    interrupted
        .says("`hostler cancel night/b`")
        .says("again with --request-id night");

    // The workspace that is absent tells when the client has reached the agent.
    let mut again = spawn(host.agent.command(line.split(' ')).arg("absent"));
    again.wait_for_output("no workspace `absent`");
    host.agent.restart();
    host.wait_for_step("night/a", "shut-down");
    host.virsh(&["destroy", "a"]).ok();
    again.wait_for_output("a: stopped");
    host.run("cancel night/b").ok();
    again.wait().exits(1).says("not stopped: absent, b");
}

#[test]
fn a_remote_client_needs_each_verb_and_reaches_only_its_own_workspaces() {
    let lab = Lab::session();
    lab.install("hostler");
    lab.sh("hostler certs pki --host 127.0.0.1 --client red --client blue")
        .ok();
    let rules = "{ name = 'red', verbs = ['list', 'top', 'disk-ls', 'stop'], workspaces = ['red-*'] }, \
                 { name = 'blue', verbs = ['get', 'stop'], workspaces = ['*'] }";
    let settings = settings(&lab, rules);
    let host = Host::new(lab, &settings);
    host.create("red-1", Guest::Deaf, "");
    host.create("secret", Guest::Deaf, "");
    host.define(host.domain("secret-domain", Guest::Deaf));
    let run_as = |client: &str, line: &str| {
        let files = format!("--tls-ca pki/ca.pem --tls-cert pki/client-{client}.pem --tls-key pki/client-{client}.key");
        host.run(&format!("{line} --endpoint {} {files}", endpoint(&host.agent)))
    };

    for (line, verb) in [
        ("list --adoptable", "list"),
        ("top --interval 100ms", "top"),
        ("disk ls", "disk-ls"),
        ("stop --all --force", "list"),
    ] {
        run_as("blue", line).exits(3).says(&format!("may not use `{verb}`"));
        run_as("red", line).ok().says("red-1").never_says("secret");
    }
    run_as("red", "disk ls secret").exits(3);
    assert_eq!([host.state("red-1"), host.state("secret")], ["shut off", "running"]);
}

#[test]
fn in_a_pipe_each_step_is_one_line_however_long_it_takes() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one").stops_after(3), "");
    let stop = host.run("stop dev --request-id slow").ok();
    let steps = host.recorded("slow")["steps"].take();
    assert_eq!(stop.stderr.lines().count(), column(&steps, "kind").len(), "{stop:?}");
    stop.says(" ... done");
}

#[test]
fn bash_completes_names_and_runs_none_of_them() {
    let mut host = Host::session();
    let odd = "odd $(touch ran) `touch ran`; 'x";
    host.create_stopped("development", "");
    host.define(host.domain("plain", Guest::Deaf));
    host.virsh(&["domrename", "plain", odd]).ok();
    host.write("completion.bash", host.run("completions bash").ok().stdout);
    let type_in_bash = |host: &Host, keys: &str| {
        let bash = "bash --noprofile --rcfile completion.bash -i";
        on_terminal(host, bash, &format!("{keys}\nexit 0\n")).ok()
    };

    let keys = "hostler ado\to\t\nhostler label de\tseen=yes\nhostler label --js\to\tseen=too";
    type_in_bash(&host, keys).says("\"operation\"");
    assert_eq!(host.get("development")["labels"]["seen"], "yes");
    let adopted = host.agent.hostler(&["get", odd, "--json"]).ok().json();
    assert_eq!(adopted["workspace"]["labels"]["seen"], "too");
    assert!(!host.reach("ran").exists());

    host.agent.kill();
    let unanswered = type_in_bash(&host, "hostler get de\t\x01echo line: \x05.");
    unanswered.says("line: hostler get de.").never_says("error");
}
