//! `hostlerd check` agrees with the agent: it fails for what keeps the agent from starting, and changes nothing.

use std::net::TcpListener;

use hostler_tests::{Agent, Lab, Outcome, run};

use crate::support::{Host, word};

fn check(agent: &Agent) -> Outcome {
    run(agent.daemon_command().arg("check"))
}

/// Asserts that `check` fails with an error about `subject`, and that the agent does not start either.
#[track_caller]
fn assert_both_refuse(agent: &mut Agent, subject: &str) -> Outcome {
    let report = check(agent).exits(1).says(&format!("\nerror    {subject}: "));
    agent.try_launch().expect_err("the agent started").exits(1);
    report
}

#[test]
fn check_fails_for_a_state_folder_or_a_socket_that_the_agent_cannot_use() {
    let lab = Lab::session();
    lab.sh("touch file; mkdir -m 555 closed; mkdir locked; touch locked/lock; chmod 400 locked/lock")
        .ok();
    let files = word(lab.files());
    let long_name = "s".repeat(120);
    let cases = [
        (format!("state_dir = '{files}/file'"), "state_dir"),
        (format!("state_dir = '{files}/closed/state'"), "state_dir"),
        (format!("state_dir = '{files}/locked'"), "lock"),
        (format!("listen.unix = '{files}/file'"), "socket"),
        (format!("listen.unix = '{files}/closed/agent.sock'"), "socket"),
        (format!("listen.unix = '{files}/{long_name}'"), "socket"),
        ("listen.unix_group = 'no-such-group'".to_owned(), "socket"),
        ("listen.unix_group = 'root'".to_owned(), "socket"),
    ];
    for (settings, subject) in cases {
        assert_both_refuse(&mut Agent::new(&lab, &settings), subject);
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
    check(&agent).ok();
    agent.launch();
    check(&agent).ok().says("an agent is running");

    let same_socket = format!("listen.unix = '{}'", word(agent.socket()));
    assert_both_refuse(&mut Agent::new(&lab, &same_socket), "socket").says("another agent listens");
}

#[test]
fn check_ends_quietly_and_with_its_result_when_its_reader_has_gone() {
    let host = Host::session();
    let broken = Agent::new(&host, "listen.unix_group = 'no-such-group'");
    for (agent, code) in [(&host.agent, 0), (&broken, 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = agent.daemon_command().arg("check").stdout(writer).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&ended.stderr), "");
        assert_eq!(ended.status.code(), Some(code));
    }
}
