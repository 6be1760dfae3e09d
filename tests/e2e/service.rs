//! The agent as a service: `hostlerd check`, metrics, systemd's protocols, and a start with no settings.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use hostler_tests::{Agent, Guest, Lab, Outcome, Running, run, spawn};

use crate::pages::repository;
use crate::support::{Host, assert_has, between, scripted_plugin, word};

fn check(lab: &Lab, settings: &str) -> Outcome {
    run(Agent::new(lab, settings).daemon_command().arg("check"))
}

#[test]
fn check_lists_every_problem_and_fails_only_for_those_that_stop_every_workspace() {
    let lab = Lab::system();
    lab.virsh(&["net-destroy", "default"]).ok();
    let (closed, absent) = (lab.mkdir("closed"), word(lab.files().join("absent")));
    let inside = word(lab.mkdir("closed/images"));
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();

    let paths = format!("storage.allowed_paths = ['{inside}', '{absent}']\n");
    let warned = |outcome: Outcome| {
        outcome
            .says("warning  network: `default` is not active")
            .says(&format!("warning  allowed_paths: {absent} does not exist"))
            .says(&format!(
                "warning  allowed_paths: QEMU's user cannot enter {}",
                closed.display()
            ))
    };
    warned(check(&lab, &paths)).ok().says("\n0 error(s)");

    let broken = format!(
        "{paths}state_dir = '{inside}/state'
         listen = {{ tcp = '127.0.0.1:0', unix_group = 'no-such-group' }}
         tls = {{ ca = 'ca.pem', cert = 'server.pem', key = 'server.key' }}
         plugins = [{{ name = 'gate', path = 'gate.wasm' }}]"
    );
    let report = warned(check(&lab, &broken)).exits(1).says("chmod o+x").stdout;
    assert_eq!(
        between(&report, "\nerror    ", ":"),
        ["state_dir", "socket", "certificates", "plugins"]
    );
    assert!(!lab.files().join("closed/images/state").exists());

    lab.stop_libvirtd();
    check(&lab, "")
        .exits(1)
        .says("error    libvirt")
        .says("ok       plugins");
    check(&lab, "adopts = []\nstorage.kept_roots = 'two'")
        .exits(1)
        .says("did you mean `adopt`")
        .says("kept_roots");
}

#[test]
fn every_line_of_the_packaged_settings_is_valid_once_it_is_uncommented() {
    let lab = Lab::session();
    let packaged = fs::read_to_string(repository().join("packaging/hostlerd.toml")).unwrap();
    let lines = packaged.lines().map(|line| {
        line.strip_prefix('#')
            .filter(|rest| !rest.starts_with(' '))
            .unwrap_or(line)
    });
    lab.write("all.toml", lines.collect::<Vec<_>>().join("\n"));
    let mut command = lab.command(lab.install("hostlerd"));
    command
        .args(["check", "--config", "all.toml"])
        .env("HOSTLERD_LIBVIRT__URI", lab.uri());
    run(&mut command)
        .says("ok       settings")
        .says("cannot read tls/server.pem");
}

#[test]
fn prometheus_reads_the_counts_of_real_operations() {
    let lab = Lab::session();
    let settings = format!("listen.metrics = '127.0.0.1:0'\n{}", scripted_plugin(&lab, "{}"));
    let host = Host::new(lab, &settings);
    host.create_stopped("dev", "");
    host.run("label dev scripted.admit=trap").ok();
    host.run("start dev").exits(3);

    let log = host.agent.log();
    let port = between(&log, "serving metrics address=127.0.0.1:", "\n")[0];
    let scrape = "import sys, urllib.request
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
for family in parse(urllib.request.urlopen(sys.argv[1]).read().decode()):
    for sample in family.samples:
        print(sample.name, *sorted(sample.labels.values()), int(sample.value))";
    run(host
        .command("/usr/bin/python3")
        .args(["-c", scrape, &format!("http://127.0.0.1:{port}/metrics")]))
    .ok()
    .says("hostler_operations_total start succeeded 1\n")
    .says("hostler_operations_total refused start 1\n")
    .says("hostler_operation_duration_seconds_count start 2\n")
    .says("hostler_forced_stops_total 1\n")
    .says("hostler_refusals_total plugin-failed 1\n")
    .says("hostler_plugin_errors_total admit scripted 1\n");
}

#[test]
fn systemd_is_told_when_the_agent_serves_and_stops() {
    let lab = Lab::session();
    let path = lab.files().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let told = || {
        let mut message = [0; 256];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };

    let mut agent = Agent::new(&lab, "");
    agent.env("NOTIFY_SOCKET", &word(path)).launch();
    assert_eq!(told(), "READY=1");
    agent.terminate().ok();
    assert_eq!(told(), "STOPPING=1");
}

/// The fields of one entry of the journal.
type Entry = BTreeMap<String, String>;

/// Reads journald's native protocol: `NAME=value`, or a name, a length and a value, each with a line break after it.
fn journal_entry(mut datagram: &[u8]) -> Entry {
    let mut entry = Entry::new();
    while let Some(end) = datagram.iter().position(|byte| *byte == b'\n') {
        let line = String::from_utf8_lossy(&datagram[..end]);
        datagram = &datagram[end + 1..];
        if let Some((name, value)) = line.split_once('=') {
            entry.insert(name.to_owned(), value.to_owned());
        } else {
            let (length, rest) = datagram.split_first_chunk().unwrap();
            let (value, rest) = rest.split_at(u64::from_le_bytes(*length) as usize);
            entry.insert(line.into_owned(), String::from_utf8_lossy(value).into_owned());
            datagram = &rest[1..];
        }
    }
    entry
}

/// Stands in for journald in a system lab, whose /run is its own.
struct Journal(Receiver<Entry>);

impl Journal {
    fn listen(lab: &Lab) -> Self {
        let folder = lab.mkdir(lab.dir().join("run/systemd/journal"));
        let socket = UnixDatagram::bind(folder.join("socket")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let (sender, entries) = mpsc::channel();
        // The agent blocks when the socket's short queue is full, so it is read all the time.
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length) = socket.recv(&mut buffer) {
                let _ = sender.send(journal_entry(&buffer[..length]));
            }
        });
        Self(entries)
    }

    /// Skips to the next entry whose message starts with `text`.
    #[track_caller]
    fn next(&self, text: &str) -> Entry {
        let matches = |entry: &Entry| entry.get("MESSAGE").is_some_and(|message| message.starts_with(text));
        self.0.iter().find(matches).expect(text)
    }
}

/// Starts the agent as systemd does, with a variable that names its standard error.
fn start_as_a_service(lab: &Lab, agent: &Agent) -> Running {
    let script = r#"export JOURNAL_STREAM=$(stat -L -c %d:%i /proc/$$/fd/2); exec "$0" --config "$1""#;
    let mut command = lab.command("sh");
    command.args(["-c", script]);
    spawn(command.arg(lab.install("hostlerd")).arg(agent.config_path()))
}

#[test]
fn journald_gets_priorities_and_fields_and_a_message_that_stands_alone() {
    let lab = Lab::system();
    let journal = Journal::listen(&lab);
    let agent = Agent::new(&lab, "");
    let service = start_as_a_service(&lab, &agent);

    let listening = journal.next("listening socket=");
    assert_eq!(listening["PRIORITY"], "6");
    assert_eq!(listening["SYSLOG_IDENTIFIER"], "hostlerd");
    assert_eq!(listening["HOSTLER_SOCKET"], word(agent.socket()));

    lab.define(lab.domain("dev", Guest::Deaf));
    let reply = agent.run("adopt dev --json").ok().json();
    let id = reply["operation"]["id"].as_str().unwrap();
    let began = journal.next("began");
    assert_eq!(began["HOSTLER_OPERATION"], id);
    assert_has(&began["MESSAGE"], &format!(" operation={id}"));
    assert_has(&began["MESSAGE"], " verb=adopt");

    agent.configure("unknown = 1");
    agent.run("policy reload").exits(2);
    assert_eq!(journal.next("the reload failed")["PRIORITY"], "3");
    service.interrupt().ok().never_says("listening");
}

#[test]
fn the_log_stays_on_standard_error_if_that_is_redirected_or_journald_has_no_socket() {
    let lab = Lab::system();
    let mut agent = Agent::new(&lab, "");
    let mut service = start_as_a_service(&lab, &agent);
    service.wait_for_output("listening socket=");
    service.interrupt().ok().says("cannot reach journald's socket");

    let _journal = Journal::listen(&lab);
    agent.env("JOURNAL_STREAM", "1:1").launch();
    agent.wait_for_log("listening socket=");
}

#[test]
fn with_no_settings_the_agent_serves_its_users_session_and_the_client_finds_it() {
    let lab = Lab::session();
    lab.install("hostler");
    let mut agent = spawn(&mut lab.command(lab.install("hostlerd")));
    agent.wait_for_output("listening");
    lab.spec("outside.toml", Guest::Deaf, "");
    lab.sh("hostler start dev --spec outside.toml").exits(3).says("allowed");

    let image = lab.copy_in(lab.image(Guest::Deaf), lab.dir().join("home/image.raw"));
    lab.spec("dev.toml", Guest::Deaf, &format!("image = '{}'", image.display()));
    lab.sh("hostler start dev --spec dev.toml").ok();
    assert_has(&lab.xml("dev"), "/home/.local/state/hostler/workspaces/dev/root-");
    agent.interrupt().ok();
    assert_eq!(lab.state("dev"), "running");
}
