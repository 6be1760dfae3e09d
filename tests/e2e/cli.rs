//! The client's own promises: its output, its exit codes, and how it holds on to an operation.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use hostler_tests::{Agent, Guest, Lab, MIB, Outcome, Running, run, spawn, wait_until};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

fn running(guest: impl Into<Guest>) -> (Lab, Agent) {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    lab.spec("dev.toml", guest, "");
    agent.run("start dev --spec dev.toml").ok();
    (lab, agent)
}

fn last_line(outcome: &Outcome) -> &str {
    outcome.stderr.lines().last().unwrap_or_default()
}

/// A stop of a deaf guest, once it is waiting.
fn slow_stop(agent: &Agent, reconnect: &str) -> Running {
    let line = "stop dev --never-force --timeout 10m --request-id slow";
    let mut stop = spawn(agent.command(line.split(' ')).env("HOSTLER_RECONNECT", reconnect));
    stop.wait_for_output("running");
    stop
}

/// Runs the client on a terminal of 60 columns.
fn on_terminal(lab: &Lab, agent: &Agent, line: &str) -> Outcome {
    let mut script = lab.command("script");
    script.args([
        "--quiet",
        "--return",
        "--command",
        &format!("stty cols 60 rows 24; {line}"),
        "/dev/null",
    ]);
    run(script.env("HOSTLER_ENDPOINT", agent.endpoint()).env("TERM", "xterm"))
}

#[test]
fn a_dry_run_shows_the_plan_and_a_refusal_ends_with_its_reason() {
    let (lab, agent) = running(Guest::Deaf);
    let plan = agent.run("stop dev --dry-run --verbose").ok();
    for part in [
        "disruption: shutdown (ceiling: shutdown)",
        "shutdown: graceful [",
        "misses its deadline: force",
    ] {
        assert!(plan.stdout.contains(part), "no {part:?} in {plan:?}");
    }
    let refused = agent.run("stop dev --max-disruption live").exits(3);
    assert!(
        refused.stdout.is_empty() && last_line(&refused).starts_with("error: refused"),
        "{refused:?}"
    );
    let operation = &agent.run("stop dev --max-disruption live --json").exits(3).json()["operation"];
    assert_eq!(operation["state"], "OPERATION_STATE_REFUSED");
    assert_eq!(operation["error"]["reason"], "ABOVE_CEILING");
    assert_eq!(
        agent.run("stop absent --json").exits(5).json()["operation"]["error"]["reason"],
        "NOT_FOUND"
    );
    assert_eq!(lab.state("dev"), "running");
}

#[test]
fn results_go_to_stdout_and_the_history_names_each_verdicts_plugin() {
    let (_lab, agent) = running(Guest::boot_sector("one"));
    let stop = agent.run("stop dev --request-id bye").ok().never_says("\x1b");
    assert!(
        stop.stdout.contains("shutdown method: acpi") && stop.stderr.contains("done"),
        "{stop:?}"
    );

    let operation = &agent.run("history --id bye --json").ok().json()["operation"];
    let decision = operation["decisions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["hook"] == "shutdown")
        .unwrap();
    let sha256 = decision["votes"][0]["sha256"].as_str().unwrap();
    serde_json::from_str::<Value>(decision["recordJson"].as_str().unwrap()).unwrap();
    agent
        .run("history dev --limit 1")
        .ok()
        .says(&sha256[..12])
        .never_says("start dev");
    agent
        .run("history --id bye")
        .ok()
        .says(sha256)
        .says(decision["reason"].as_str().unwrap());
}

#[test]
fn ctrl_c_leaves_the_operation_running_for_wait_and_cancel() {
    let (lab, agent) = running(Guest::Deaf);
    let interrupted = slow_stop(&agent, "").interrupt().exits(6);
    assert!(
        last_line(&interrupted).contains("`hostler cancel slow`"),
        "{interrupted:?}"
    );

    let mut wait = agent.spawn(&["wait", "slow"]);
    wait.wait_for_output("running");
    agent.run("cancel slow").ok().says("cancelled");
    wait.wait().exits(1);
    assert_eq!(lab.state("dev"), "running");
    agent.run("wait unheard-of").exits(5);

    let id = agent.run("stop dev --force --no-wait").ok().text();
    agent.hostler(&["wait", &id]).ok().says("shutdown method: force");
}

#[test]
fn an_agent_that_stays_away_is_exit_6_with_the_request_id_and_one_never_reached_is_exit_4() {
    let (_lab, mut agent) = running(Guest::Deaf);
    let stop = slow_stop(&agent, "1s");
    agent.kill();
    let lost = stop.wait().exits(6);
    assert!(last_line(&lost).contains("request id is slow"), "{lost:?}");
    agent.run("stop dev").exits(4);
}

#[test]
fn the_client_rides_out_a_restart_of_the_agent() {
    let (lab, mut agent) = running(Guest::Deaf);
    let mut stop = slow_stop(&agent, "10m");
    agent.kill();
    stop.wait_for_output("lost the agent");
    lab.virsh(&["destroy", "dev"]).ok();
    agent.launch();
    stop.wait().ok();
}

/// An endpoint that leads to the agent, except that its first connection ends once the client has sent `marker`.
/// With `deliver`, the agent has taken that request by then. No reply gets through.
fn cut_first_connection(lab: &Lab, agent: &Agent, marker: &'static str, deliver: bool) -> String {
    let (path, target) = (lab.dir().join(format!("cut-{deliver}.sock")), agent.socket());
    let listener = UnixListener::bind(&path).unwrap();
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o666)).unwrap();
    let mut history = agent.command(["history"]);
    thread::spawn(move || {
        let mut first = listener.accept().unwrap().0;
        let mut sent = Vec::new();
        while !String::from_utf8_lossy(&sent).contains(marker) {
            let mut chunk = [0; 4096];
            let count = first.read(&mut chunk).unwrap();
            assert!(count > 0, "the client never sent {marker}");
            sent.extend(&chunk[..count]);
        }
        if deliver {
            let mut upstream = UnixStream::connect(&target).unwrap();
            io::Write::write_all(&mut upstream, &sent).unwrap();
            wait_until("the agent has the request", || {
                run(&mut history).stdout.contains(&format!("label {marker}"))
            });
        }
        drop(first);
        let (client, upstream) = (listener.accept().unwrap().0, UnixStream::connect(&target).unwrap());
        thread::scope(|scope| {
            for (mut from, mut to) in [(&client, &upstream), (&upstream, &client)] {
                scope.spawn(move || drop((io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))));
            }
        });
    });
    format!("unix://{}", path.display())
}

#[test]
fn a_request_runs_once_whether_it_or_only_its_reply_was_lost() {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    for (name, deliver) in [("reply-lost", true), ("request-lost", false)] {
        lab.define(lab.domain(name, Guest::Deaf));
        agent.hostler(&["adopt", name]).ok();
        let endpoint = cut_first_connection(&lab, &agent, name, deliver);
        agent
            .hostler(&["label", name, "a=b", "--endpoint", &endpoint])
            .ok()
            .says("lost the agent");
        let history = agent.hostler(&["history", name, "--json"]).ok().json();
        let verbs: Vec<_> = history["operations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["verb"])
            .collect();
        assert_eq!(verbs, ["label", "adopt"]);
    }
}

#[test]
fn a_file_is_uploaded_with_its_digest_checked_and_not_at_all_in_a_dry_run() {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    let content: Vec<u8> = (0..3 * MIB + 512).map(|index| (index % 251) as u8).collect();
    let sha256 = hex::encode(Sha256::digest(&content));
    lab.write("disk.raw", content);

    agent
        .run(&format!("image put base disk.raw --sha256 {}", "0".repeat(64)))
        .exits(2)
        .says(&sha256);
    agent
        .run(&format!("image put base {}", lab.http_server().url("disk.raw")))
        .exits(2)
        .says("--sha256");
    agent.run("image put base disk.raw --dry-run").ok();
    assert_eq!(
        lab.sh(&format!(
            "find {} -size +2M ! -name reserve ! -name '*.compiled'",
            agent.state_dir().display()
        ))
        .ok()
        .text(),
        ""
    );
    assert_eq!(agent.run("image ls --json").ok().json()["images"], json!([]));
    agent.run("image put base disk.raw").ok();
    agent.run("image ls").ok().says("base").says(&sha256[..12]);
}

#[test]
fn a_spec_on_standard_input_finds_its_files_in_the_current_folder() {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    let spec = lab.spec(
        "specs/dev.toml",
        Guest::Deaf,
        "cloud_init = { user_data_file = 'user-data' }",
    );
    lab.write("user-data", "#cloud-config\n");
    agent
        .run("start dev --spec specs/dev.toml")
        .exits(2)
        .says("specs/user-data");
    run(agent
        .command(["start", "dev", "--spec", "-"])
        .stdin(std::fs::File::open(spec).unwrap()))
    .ok();
}

#[test]
fn lists_filter_by_label_fit_a_terminal_and_survive_a_closed_pipe() {
    let (lab, agent) = running(Guest::Deaf);
    let mut events = agent.spawn(&["events", "--json"]);
    let mut round = 0;
    wait_until("an event arrives", || {
        round += 1;
        agent
            .run(&format!("label dev team=data note={}{round}", "x".repeat(80)))
            .ok();
        events.output().contains('\n') || !events.is_running()
    });
    let event: Value = serde_json::from_str(events.kill().stdout.lines().next().unwrap()).unwrap();
    assert!(event["event"]["kind"].is_string());

    for (filter, found) in [
        ("team", true),
        ("team=data", true),
        ("team=web", false),
        ("team=", false),
    ] {
        assert_eq!(
            agent.hostler(&["list", "--label", filter]).ok().stdout.contains("dev"),
            found,
            "{filter}"
        );
    }
    on_terminal(&lab, &agent, "hostler list").ok().says("\x1b[");
    let plain = on_terminal(&lab, &agent, "NO_COLOR=1 hostler list")
        .ok()
        .never_says("\x1b[");
    assert!(plain.stdout.lines().all(|line| line.chars().count() <= 60), "{plain:?}");

    for (line, code) in [
        ("list", 0),
        ("completions bash", 0),
        ("stop dev --max-disruption none --json", 3),
    ] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = agent.command(line.split(' ')).stdout(writer).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}: {output:?}");
    }
}

#[test]
fn a_guests_escape_sequences_reach_a_pipe_but_not_a_terminal() {
    let (lab, agent) = running(Guest::linux("one").on_boot(r"printf 'before\033]52;c;aGk=\007after\n'"));
    let mut follow = agent.spawn(&["logs", "dev", "--follow"]);
    follow.wait_for_output("before\x1b]52;c;aGk=\x07after");
    on_terminal(&lab, &agent, "hostler logs dev").ok().says("beforeafter");
}

#[test]
fn certificates_from_one_command_open_mutual_tls_and_another_cas_are_named_as_rejected() {
    let lab = Lab::system();
    for folder in ["tls", "other"] {
        run(lab
            .command(lab.install("hostler"))
            .args(["certs", folder, "--host", "127.0.0.1", "--client", "ci"]))
        .ok();
    }
    let tls = lab.files().join("tls").display().to_string();
    let settings = format!(
        "listen.tcp = '127.0.0.1:7420'
         tls = {{ ca = '{tls}/ca.pem', cert = '{tls}/server.pem', key = '{tls}/server.key' }}
         clients = [{{ name = 'ci', verbs = ['*'], workspaces = ['*'] }}]"
    );
    let agent = Agent::start_with(&lab, &settings);
    let call = |ca: &str, client: &str| {
        let mut command = agent.command(["stop", "dev", "--if-exists", "--endpoint", "https://127.0.0.1:7420"]);
        command.env("HOSTLER_TLS_CA", format!("{ca}/ca.pem"));
        command.env("HOSTLER_TLS_CERT", lab.read(format!("{client}/client-ci.pem")));
        run(command.env("HOSTLER_TLS_KEY", lab.read(format!("{client}/client-ci.key")))).never_says("BEGIN")
    };
    call("tls", "tls").ok();
    call("tls", "other").exits(4).says("rejected the client certificate");
    call("tls", "absent")
        .exits(4)
        .says("rejected a client without a certificate");
    call("other", "tls").exits(4).says("its certificate was rejected");
}

#[test]
fn a_time_is_shown_in_the_zone_that_date_uses() {
    let (lab, agent) = running(Guest::Deaf);
    let created = agent.run("get dev --json").ok().json()["workspace"]["createTime"].take();
    for zone in [None, Some(("TZ", "<+0545>-5:45"))] {
        let expected = run(lab
            .command("date")
            .args(["+%F %T", "--date", created.as_str().unwrap()])
            .envs(zone));
        run(agent.command(["get", "dev"]).envs(zone))
            .ok()
            .says(&expected.ok().text());
    }
}
