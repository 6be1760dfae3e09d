//! `hostlerd check` agrees with the agent: it fails for what keeps the agent from starting, and changes nothing.

use std::net::TcpListener;

use hostler_tests::{Agent, Lab, Outcome, run};

use crate::support::{Host, assert_has, between, word};

fn check(agent: &Agent) -> Outcome {
    run(agent.daemon_command().arg("check"))
}

fn database_warnings(agent: &Agent) -> String {
    let report = check(agent).ok().stdout;
    let warnings = report.lines().filter(|line| line.starts_with("warning  database: "));
    warnings.collect::<Vec<_>>().join("\n")
}

/// Asserts that `check` fails with an error about `subject`, and that the agent does not start either.
#[track_caller]
fn assert_both_refuse(agent: &mut Agent, subject: &str) -> Outcome {
    let report = check(agent).exits(1).says(&format!("\nerror    {subject}: "));
    agent.try_launch().expect_err("the agent started").exits(1);
    report
}

/// A host with the workspaces `dev` and `other`, whose agent has been stopped.
fn stopped_host() -> Host {
    let mut host = Host::session();
    host.create_stopped("dev", "");
    host.create_stopped("other", "");
    host.agent.terminate().ok();
    host
}

fn sh_in_state(host: &Host, script: &str) -> String {
    let state = word(host.agent.state_dir());
    host.sh(&format!("cd {state}; {script}")).ok().text()
}

/// Runs SQL as the agent's user, so that SQLite's own files stay that user's.
fn sql(host: &Host, statement: &str) {
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    let database = word(host.agent.state_dir().join("hostler.db"));
    run(host
        .command("/usr/bin/python3")
        .args(["-c", script, &database, statement]))
    .ok();
}

#[test]
fn check_fails_for_a_database_that_is_cut_in_half_or_too_new_and_leaves_it_as_it_is() {
    let mut host = stopped_host();
    sql(&host, "PRAGMA wal_checkpoint(TRUNCATE)");
    sh_in_state(
        &host,
        "cp hostler.db whole; truncate -s $(($(stat -c %s whole) / 2)) hostler.db",
    );
    let before = sh_in_state(&host, "ls; sha256sum hostler.db*");
    check(&host.agent).exits(1);
    assert_eq!(sh_in_state(&host, "ls; sha256sum hostler.db*"), before);
    assert_both_refuse(&mut host.agent, "database").says("damaged");

    sh_in_state(&host, "rm -f hostler.db*; mv whole hostler.db");
    check(&host.agent).ok().says("with 2 workspace(s)");
    sql(&host, "PRAGMA user_version = 99");
    assert_both_refuse(&mut host.agent, "database").says("run a newer hostlerd");
}

#[test]
fn check_warns_of_a_database_that_others_can_read_or_that_does_not_fit_the_descriptions() {
    let host = stopped_host();
    assert_eq!(database_warnings(&host.agent), "");
    sql(&host, "UPDATE workspaces SET revision = 1 WHERE name = 'dev'");
    sh_in_state(&host, "chmod 644 hostler.db; : >workspaces/other/workspace.json");
    for part in ["it holds secrets", "lacks `dev`, or is older", "other/workspace.json"] {
        assert_has(&database_warnings(&host.agent), part);
    }
}

#[test]
fn check_only_warns_of_a_row_that_cannot_be_read_and_of_files_without_a_database() {
    let mut host = stopped_host();
    sql(&host, "UPDATE workspaces SET record = 'nonsense' WHERE name = 'dev'");
    let before_the_agent_saw_it = database_warnings(&host.agent);
    assert_has(&before_the_agent_saw_it, "dev");
    assert_has(&before_the_agent_saw_it, "set aside");
    host.agent.launch();
    host.run("get other").ok();
    assert_eq!(database_warnings(&host.agent), before_the_agent_saw_it);

    host.agent.terminate().ok();
    sh_in_state(&host, "rm hostler.db*");
    assert_has(&database_warnings(&host.agent), "holds workspaces, images or ISOs");
    sh_in_state(&host, "test ! -e hostler.db; rm -r workspaces/* images/*");
    assert_eq!(database_warnings(&host.agent), "");
}

#[test]
fn check_fails_for_a_state_folder_or_a_socket_that_the_agent_cannot_use() {
    let lab = Lab::session();
    lab.sh("touch file; mkdir -m 555 closed; mkdir locked; touch locked/lock; chmod 400 locked/lock")
        .ok();
    let files = word(lab.files());
    let long_name = "s".repeat(120);
    // Each run of `check` compiles the plugins, so one run is given several mistakes. The agent gets each alone.
    let rounds = [
        vec![
            ("state_dir", format!("state_dir = '{files}/file'")),
            ("socket", format!("listen.unix = '{files}/file'")),
            ("socket", "listen.unix_group = 'no-such-group'".to_owned()),
        ],
        vec![
            ("state_dir", format!("state_dir = '{files}/closed/state'")),
            ("socket", format!("listen.unix = '{files}/closed/agent.sock'")),
            ("socket", "listen.unix_group = 'root'".to_owned()),
        ],
        vec![
            ("lock", format!("state_dir = '{files}/locked'")),
            ("socket", format!("listen.unix = '{files}/{long_name}'")),
        ],
    ];
    for mistakes in rounds {
        let (subjects, settings): (Vec<&str>, Vec<String>) = mistakes.into_iter().unzip();
        for setting in &settings {
            let mut agent = Agent::new(&lab, setting);
            // The socket takes connections for a moment before it gets its group, so the launch can seem to succeed.
            let refusal = agent.try_launch().err().unwrap_or_else(|| agent.wait());
            refusal.exits(1);
        }
        let report = check(&Agent::new(&lab, &settings.join("\n"))).exits(1).stdout;
        let mut found = between(&report, "\nerror    ", ":");
        // A state folder that cannot be used may keep the database from being looked for, too.
        found.retain(|subject| *subject != "database");
        assert_eq!(found, subjects, "{report}");
    }
}

#[test]
fn check_fails_for_a_socket_or_a_port_that_is_taken_unless_the_agent_itself_has_it() {
    let lab = Lab::session();
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let metrics = format!("listen.metrics = '{}'", squatter.local_addr().unwrap());
    let mut agent = Agent::new(&lab, &metrics);
    assert_both_refuse(&mut agent, "listen.metrics");

    drop(squatter);
    agent.launch();
    check(&agent).ok().says("an agent is running");

    let same_socket = format!("listen.unix = '{}'", word(agent.socket()));
    assert_both_refuse(&mut Agent::new(&lab, &same_socket), "socket").says("another agent listens");
}

#[test]
fn check_ends_quietly_and_with_its_result_when_its_reader_has_gone() {
    let lab = Lab::session();
    for (settings, code) in [("", 0), ("no_such_key = 1", 1)] {
        let agent = Agent::new(&lab, settings);
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = agent.daemon_command().arg("check").stdout(writer).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&ended.stderr), "");
        assert_eq!(ended.status.code(), Some(code));
    }
}
