//! Every exit code and JSON field that a release produced is still produced, by the same calls on a real guest.
//!
//! The frozen list names each call by its command line, so add calls here, and never change or remove one.

use std::fs::File;

use hostler_gates::{Surface, json_fields};
use hostler_tests::{Agent, Guest, Lab, Outcome, run, spawn, wait_until};
use serde_json::Value;

use crate::support::{Host, UUID, scripted_plugin, word};

/// The commands whose second word is part of their name.
const FAMILIES: [&str; 5] = ["iso", "image", "policy", "snapshot", "backup"];

/// A host, and what the calls on it have produced so far.
struct Recorder {
    host: Host,
    surface: Surface,
}

impl Recorder {
    /// Runs the client with `--json`. `FILES` stands for the lab's folder, which differs from run to run.
    #[track_caller]
    fn call(&mut self, line: &str) {
        let words = line.replace("FILES", &word(self.host.files()));
        let outcome = self.host.run(&format!("{words} --json"));
        self.record(line, &outcome);
    }

    #[track_caller]
    fn record(&mut self, line: &str, outcome: &Outcome) {
        self.record_exit(&format!("hostler {line}"), outcome);
        self.record_fields(line, outcome);
    }

    fn record_exit(&mut self, line: &str, outcome: &Outcome) {
        // The test runner shows this only after a failure, when it says why a call ended as it did.
        println!("{line}: exit code {}\n{}", outcome.code, outcome.stderr);
        self.surface.offer(format!("exit {}: {line}", outcome.code));
    }

    #[track_caller]
    fn record_fields(&mut self, line: &str, outcome: &Outcome) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let name_length = if FAMILIES.contains(&words[0]) { 2 } else { 1 };
        let command = words[..name_length].join(" ");
        for reply in serde_json::Deserializer::from_str(&outcome.stdout).into_iter::<Value>() {
            let reply = reply.unwrap_or_else(|error| panic!("expected only JSON ({error})\n{outcome:?}"));
            for field in json_fields(&reply) {
                self.surface.offer(format!("{command} {field}"));
            }
        }
    }

    fn stores(&mut self) {
        let iso = self.host.iso("TOOLS", &[("readme", "tools")]);
        self.host.copy_in(iso, "tools.iso");
        self.host.copy_in(self.host.image(Guest::boot_sector("one")), "one.img");
        self.host.copy_in(self.host.image(Guest::boot_sector("two")), "two.img");
        self.call("iso put tools tools.iso");
        self.call("image put one one.img");
        self.call("image put two two.img");
    }

    /// Leaves `dev` running, with something in every part of its description.
    fn creation(&mut self) {
        let database = self.host.ext4("db.raw", UUID);
        let pool = word(self.host.mkdir("pool"));
        let spec = format!(
            "image = 'one'
             root_size = '2MiB'
             storage = {{ dir = '{pool}' }}
             boot = {{ order = ['disk'] }}
             labels = {{ team = 'data' }}
             ready = {{ console = 'guest ready', timeout = '5m' }}
             stop = {{ timeout = '5m', force = 'after-timeout' }}
             cdroms = [{{ iso = 'tools' }}]
             cloud_init = {{ user_data = '#cloud-config' }}
             disks = [
                 {{ serial = 'home', size = '8MiB', cache = 'writeback', discard = true }},
                 {{ serial = 'db', path = '{database}', format = 'raw', expect = {{ fs_type = 'ext4' }} }},
             ]"
        );
        self.host.spec("dev.toml", Guest::Deaf, &spec);
        self.host.write("token", "secret");
        self.host.write("more.toml", "cpus = 2");
        self.call("start dev --spec dev.toml --dry-run");
        self.call("start dev --spec dev.toml --secret TOKEN=file:token --request-id create");
        self.call("start dev --spec more.toml");
    }

    fn changes(&mut self) {
        self.host.ext4("other.raw", UUID);
        self.call("attach-disk dev --serial other --path FILES/other.raw --format raw --expect-fs-type xfs");
        self.call("attach-disk dev --serial scratch --size 8MiB --next-boot");
        self.call("detach-disk dev --serial scratch --next-boot");
        self.call("resize-disk dev --serial home --size 16MiB");
        self.call("iso eject dev");
        self.call("iso insert dev tools");
        self.call("label dev tier=gold");
    }

    fn reading(&mut self) {
        self.call("get dev");
        self.call("list");
        self.call("iso ls");
        self.call("image ls");
        self.call("history dev");
        self.call("history --id create");
        self.call("logs dev");
        self.call("wait create");
        self.call("cancel create");
    }

    fn events(&mut self) {
        let mut events = self.host.agent.spawn(&["events", "--json"]);
        let mut round = 0;
        wait_until("an event arrives", || {
            round += 1;
            self.host.run(&format!("label dev round={round}")).ok();
            events.output().contains('\n') || !events.is_running()
        });
        self.record_fields("events", &events.kill());
    }

    /// The guest writes to its console only when it shuts down, so this stops it.
    fn console(&mut self) {
        let mut console = self.host.agent.spawn(&["console", "dev", "--json"]);
        self.host.agent.wait_for_log("joined the serial console");
        self.call("stop dev --request-id stop");
        console.wait_for_output("\n");
        self.record_fields("console", &console.wait());

        self.call("console dev");
        self.call("start dev");
        let escape_key = File::open(self.host.write("escape", b"\x1d")).unwrap();
        let left = run(self.host.agent.command(["console", "dev"]).stdin(escape_key));
        self.record_exit("hostler console dev, then Ctrl+]", &left);
    }

    fn roots(&mut self) {
        self.call("rebuild dev --image two");
        self.call("get dev");
        self.call("rollback dev");
    }

    fn copies(&mut self) {
        self.call("snapshot create dev first");
        self.call("snapshot create dev first");
        self.call("snapshot ls dev");
        self.call("snapshot restore dev first");
        self.call("snapshot restore dev absent");
        self.call("clone dev twin --snapshot first");
        self.call("image publish golden --from dev");
        self.call("snapshot rm dev first");
        self.call("backup create dev backups");
        self.call("backup create dev backups --external");
        self.call("backup ls backups");
        self.call("backup verify backups");
        self.call("backup prune backups --keep 1");
        self.call("backup restore backups moved");
        self.call("delete moved --delete-disks");
        self.call("delete twin --delete-disks");
    }

    fn policy(&mut self) {
        self.host.write("facts.json", "{}");
        self.host.write(
            "cases.yaml",
            "cases: [{ name: absent, facts: { disk: { exists: false } }, expect: fail }]",
        );
        self.host
            .write("wrong.yaml", "cases: [{ name: wrong, expect: refuse }]");
        self.call("policy list");
        self.call("policy reload");
        self.call("policy new hold");
        self.call("policy check bundled:shutdown --settings {\"unknown\":1}");
        self.call("policy eval bundled:storage facts.json");
        self.call("policy eval bundled:shutdown facts.json --hook shutdown");
        self.call("policy test bundled:storage cases.yaml");
        self.call("policy test bundled:storage wrong.yaml");
        self.call("policy save create");
        self.call("policy save stop");
        self.call("policy replay bundled:storage");
        self.call("policy replay bundled:shutdown --settings {\"press_once\":true}");
    }

    /// Only the bundled policies themselves know their keys of the agent's settings.
    fn bundled_settings(&mut self) {
        for (policy, settings) in [
            ("shutdown", r#"{"timeout":"2m","resend":"3s"}"#),
            ("shutdown", r#"{"press_once":true,"undo_timeout":"10s"}"#),
            ("iso", r#"{"when_busy":"restart","when_missing":"refuse"}"#),
            ("iso", r#"{"when_busy":"next-boot","when_missing":"boot-empty"}"#),
            ("iso", r#"{"when_busy":"force-tray"}"#),
            ("iso", r#"{"when_busy":"refuse"}"#),
            ("storage", r#"{"min_free":"1GiB","max_overcommit":2}"#),
        ] {
            self.call(&format!("policy check bundled:{policy} --settings {settings}"));
        }
    }

    fn local_commands(&mut self) {
        self.call("certs tls --host 127.0.0.1 --client ci");
        for line in [
            "completions bash",
            "manual --man man",
            "--version",
            "--help",
            "help start",
        ] {
            let outcome = self.host.run(line);
            self.record_exit(&format!("hostler {line}"), &outcome);
        }
    }

    fn mistakes(&mut self) {
        self.host.write("misspelt.toml", "cpu = 1");
        self.call("start dev --no-such-flag");
        self.call("start dev --spec misspelt.toml");
        self.call("stop dev --max-disruption live");
        self.call("delete dev");
        self.call("iso rm tools");
        self.call("stop absent");
        self.call("stop absent --if-exists");
        self.call("delete absent");
        self.call("get absent");
        self.call("iso insert dev absent");
        self.call("wait absent");
        self.call("list --endpoint unix://FILES/absent.sock");
    }

    /// An adopted guest that ignores the power button, for the calls that time out or are left.
    fn unfinished_stops(&mut self) {
        self.host.define(self.host.domain("deaf", Guest::Deaf));
        self.call("adopt deaf");
        self.call("start deaf");
        self.call("stop deaf --never-force --timeout 1s");

        let line = "stop deaf --never-force --timeout 10m --request-id slow";
        let mut stop = spawn(&mut self.host.agent.command(line.split(' ')));
        stop.wait_for_output("running");
        self.record_exit(&format!("hostler {line}, then Ctrl-C"), &stop.interrupt());
        self.call("cancel slow");
        self.call("wait slow");
        self.call("release deaf");
    }

    fn removal(&mut self) {
        self.call("stop dev --force");
        self.call("iso rm tools --eject");
        self.call("delete dev --delete-disks");
        self.call("image prune --all");
    }

    fn agent(&mut self) {
        let checked = run(self.host.agent.daemon_command().arg("check"));
        self.record_exit("hostlerd check", &checked);

        let second = run(&mut self.host.agent.daemon_command());
        self.record_exit("hostlerd, while another runs", &second);

        let misconfigured = Agent::new(&self.host, "unknown = 1");
        let checked = run(misconfigured.daemon_command().arg("check"));
        self.record_exit("hostlerd check, with an unknown setting", &checked);
        let started = run(&mut misconfigured.daemon_command());
        self.record_exit("hostlerd, with an unknown setting", &started);

        let terminated = self.host.agent.terminate();
        self.record_exit("hostlerd, then SIGTERM", &terminated);
    }
}

#[test]
fn every_released_exit_code_and_json_field_is_still_produced() {
    let lab = Lab::session();
    // This plugin writes to its log and is asked at `admit`, which fills the fields that the bundled ones leave empty.
    let settings = scripted_plugin(&lab, "{}");
    let mut recorder = Recorder {
        host: Host::new(lab, &settings),
        surface: Surface::default(),
    };
    recorder.stores();
    recorder.creation();
    recorder.changes();
    recorder.reading();
    recorder.events();
    recorder.console();
    recorder.roots();
    recorder.policy();
    recorder.bundled_settings();
    recorder.local_commands();
    recorder.mistakes();
    recorder.unfinished_stops();
    recorder.copies();
    recorder.removal();
    recorder.agent();
    recorder.surface.assert_keeps_released("results.txt");
}
