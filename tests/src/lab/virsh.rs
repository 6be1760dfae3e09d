//! Looks at domains through virsh, so that a test never takes Hostler's word for what happened.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use base64::prelude::*;
use serde_json::{Value, json};

use super::Lab;
use crate::process::{Outcome, run};
use crate::wait::{PATIENCE, holds_within, wait_until};

impl Lab {
    #[track_caller]
    pub fn virsh(&self, arguments: &[&str]) -> Outcome {
        run(self
            .command("virsh")
            .args(["--quiet", "--connect", &self.uri()])
            .args(arguments))
    }

    /// Defines a domain behind Hostler's back, from XML text or a `Domain`.
    #[track_caller]
    pub fn define(&self, xml: impl ToString) {
        let file = self.write(
            self.dir().join(format!("domain-{}.xml", self.next_number())),
            xml.to_string(),
        );
        self.virsh(&["define", file.to_str().unwrap()]).ok();
    }

    /// The names of all domains, running or not, in order.
    #[track_caller]
    pub fn domains(&self) -> Vec<String> {
        let listing = self.virsh(&["list", "--all", "--name"]).ok().text();
        let mut names: Vec<_> = listing.lines().map(str::to_owned).collect();
        names.sort();
        names
    }

    /// The state as virsh words it: "running", "shut off", "paused", "pmsuspended", "crashed" or "in shutdown".
    #[track_caller]
    pub fn state(&self, name: &str) -> String {
        self.virsh(&["domstate", name]).ok().text()
    }

    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) {
        let reached = holds_within(PATIENCE, || self.virsh(&["domstate", name]).text() == state);
        assert!(
            reached,
            "{name} is {}, not {state}. Its console:\n{}",
            self.state(name),
            self.console(name)
        );
    }

    /// The live definition, or the saved one of a domain that is off.
    #[track_caller]
    pub fn xml(&self, name: &str) -> String {
        self.virsh(&["dumpxml", name]).ok().stdout
    }

    /// The definition that the next cold boot will use.
    #[track_caller]
    pub fn saved_xml(&self, name: &str) -> String {
        self.virsh(&["dumpxml", "--inactive", name]).ok().stdout
    }

    /// The process id of a running domain's QEMU. It changes at every cold boot.
    #[track_caller]
    pub fn qemu_pid(&self, name: &str) -> u32 {
        let places = ["run/libvirt/qemu/run", "run/libvirt/qemu"];
        let read = |place| {
            self.read(self.dir().join(place).join(format!("{name}.pid")))
                .trim()
                .parse()
                .ok()
        };
        let Some(pid) = places.into_iter().find_map(read) else {
            panic!("{name} has no QEMU process")
        };
        pid
    }

    /// What is in the file that the domain's serial port is logged to. Empty while there is no such domain.
    pub fn console(&self, name: &str) -> String {
        let xml = self.virsh(&["dumpxml", name]).stdout;
        let Some(serial) = between(&xml, "<serial ", "</serial>") else {
            return String::new();
        };
        let log = between(serial, "<log file='", "'").or_else(|| between(serial, "<source path='", "'"));
        log.filter(|log| self.reach(log).is_file())
            .map(|log| self.read(log).replace('\r', ""))
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_console(&self, name: &str, text: &str) {
        let seen = holds_within(PATIENCE, || self.console(name).contains(text));
        assert!(
            seen,
            "{name} never printed {text:?}. Its console:\n{}",
            self.console(name)
        );
    }

    /// Runs a script in the guest, asserts that it succeeds, and returns its output, trimmed.
    #[track_caller]
    pub fn guest_sh(&self, name: &str, script: &str) -> String {
        self.try_guest_sh(name, script).ok().text()
    }

    /// Runs a script in the guest as root, stopping at its first failing command. Waits for the guest agent first.
    #[track_caller]
    pub fn try_guest_sh(&self, name: &str, script: &str) -> Outcome {
        let started = Instant::now();
        let pid = self.guest_exec(name, script, true);
        let mut status = Value::Null;
        wait_until(&format!("`{script}` ends in {name}"), || {
            status = self
                .ask_guest(name, "guest-exec-status", json!({ "pid": pid }))
                .ok()
                .json()["return"]
                .take();
            status["exited"] == true
        });
        let [stdout, stderr] = ["out-data", "err-data"].map(|key| {
            let bytes = BASE64_STANDARD
                .decode(status[key].as_str().unwrap_or_default())
                .expect("base64 from qemu-ga");
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let number = |key| status[key].as_i64().unwrap_or(0) as i32;
        let status = ExitStatus::from_raw(number("exitcode") << 8 | number("signal"));
        Outcome::new(
            &format!("(in {name}) {script}"),
            status,
            stdout,
            stderr,
            started.elapsed(),
        )
    }

    /// Starts a script in the guest and does not wait, for one that suspends, crashes or reboots it.
    #[track_caller]
    pub fn guest_spawn(&self, name: &str, script: &str) {
        // The pause lets the agent's reply out first.
        self.guest_exec(name, &format!("sleep 1; {script}"), false);
    }

    #[track_caller]
    fn guest_exec(&self, name: &str, script: &str, capture: bool) -> Value {
        let answers = holds_within(PATIENCE * 3, || self.ask_guest(name, "guest-ping", json!({})).code == 0);
        assert!(
            answers,
            "the guest agent of {name} does not answer. Its console:\n{}",
            self.console(name)
        );
        let arguments = json!({ "path": "/bin/sh", "arg": ["-ec", script], "capture-output": capture });
        self.ask_guest(name, "guest-exec", arguments).ok().json()["return"]["pid"].take()
    }

    #[track_caller]
    fn ask_guest(&self, name: &str, command: &str, arguments: Value) -> Outcome {
        let request = json!({ "execute": command, "arguments": arguments }).to_string();
        self.virsh(&["qemu-agent-command", name, "--timeout", "60", &request])
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
