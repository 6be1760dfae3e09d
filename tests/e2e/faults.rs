//! SIGKILL cuts off each kind of action, and each kind of undo, on real libvirt.
//!
//! The agent dies once the action has had its effect and before that is on record, so the next agent does it again.
//! Every step of every verb is failed and killed in process, in agent/daemon/tests/in_process/every_step.rs.

use std::collections::BTreeSet;

use hostler_tests::Guest;

use crate::rig::{faulty_host, state};
use crate::support::{Host, column};

/// Kills the agent at the first step of each kind that a command has.
struct Killer {
    host: Host,
    killed: BTreeSet<String>,
}

impl Killer {
    fn new(host: Host) -> Self {
        let killed = BTreeSet::new();
        Self { host, killed }
    }

    /// The command must succeed all the same, and leave `dev` sound if it exists.
    #[track_caller]
    fn run(&mut self, line: &str) {
        let plan = self.host.change(&format!("{line} --dry-run"));
        let mut new_kinds = column(&plan["steps"], "kind");
        new_kinds.retain(|kind| self.killed.insert((*kind).to_owned()));
        let faults: String = new_kinds.iter().map(|kind| format!("do {kind} die-after\n")).collect();
        self.host.inject(&faults);
        let (outcome, deaths) = self.host.run_through_crashes(line);
        outcome.ok();
        assert_eq!(deaths, new_kinds.len(), "{line}");
        if self.host.domains().contains(&"dev".to_owned()) {
            self.host.assert_sound("dev");
        }
    }

    #[track_caller]
    fn assert_killed(&self, kinds: &str) {
        let missed: Vec<_> = kinds
            .split_whitespace()
            .filter(|kind| !self.killed.contains(*kind))
            .collect();
        assert!(missed.is_empty(), "no command had a step of the kinds {missed:?}");
    }
}

#[test]
fn sigkill_after_each_kind_of_action_ends_in_the_new_state() {
    let host = faulty_host("");
    host.write("one.iso", [1; 4096]);
    host.write("two.iso", [2; 4096]);
    let extra = "disks = [{ serial = 'home', size = '1MiB' }]
                 cdroms = [{ iso = 'tools' }]
                 cloud_init = { user_data = '#cloud-config' }";
    host.declare("dev", Guest::boot_sector("one"), extra);
    host.write("token", "not a real token");
    let mut killer = Killer::new(host);

    killer.run("iso put tools one.iso");
    killer.run("start dev --spec dev.toml");
    // The disk is on SCSI, where QEMU unplugs it without the guest's help.
    killer.run("attach-disk dev --serial extra --size 1MiB --bus scsi");
    assert_eq!(killer.host.has_disk("dev", "extra"), [true; 2]);
    killer.run("resize-disk dev --serial extra --size 2MiB");
    let grown = killer.host.image_info(&killer.host.disk_file("dev", "extra"));
    assert_eq!(grown["virtual-size"], 2 << 20);
    killer.run("detach-disk dev --serial extra --delete-disk");
    assert_eq!(killer.host.has_disk("dev", "extra"), [false; 2]);
    killer.run("iso put tools two.iso");
    assert_eq!(killer.host.state_files("isos", "").len(), 1);
    killer.host.virsh(&["suspend", "dev"]).ok();
    killer.run("start dev");
    assert_eq!(killer.host.state("dev"), "running");
    killer.run("stop dev --hibernate");
    assert!(killer.host.is_hibernated("dev"));
    killer.run("start dev");
    killer.run("rebuild dev --force");
    killer.run("stop dev");
    assert_eq!(killer.host.state("dev"), "shut off");
    for line in ["delete dev --delete-disks", "iso rm tools", "image prune --all"] {
        killer.run(line);
    }

    for folder in ["workspaces", "images", "isos", "tmp"] {
        assert_eq!(killer.host.state_files(folder, ""), [""; 0], "{folder}");
    }
    killer.assert_killed(
        "store make-folder create-root create-disk write-file define boot record await-ready redefine plug-disk \
         grow-disk unplug-disk remove-file change-medium unstore resume hibernate power-off shut-down undefine \
         remove-folder",
    );
}

#[test]
fn sigkill_after_the_delivery_of_secrets_delivers_them_again() {
    let mut host = faulty_host("");
    host.create("dev", Guest::linux("one"), "ready = { agent = true }");
    let script = "mkdir -p /etc/hostler
                  printf '#!/bin/sh\\necho told >>/tmp/told\\n' >/etc/hostler/refresh
                  chmod +x /etc/hostler/refresh";
    host.guest_sh("dev", script);
    host.write("token", "not a real token");
    let mut killer = Killer::new(host);
    killer.run("start dev --secret TOKEN=file:token");
    killer.assert_killed("deliver-secrets");

    host = killer.host;
    assert_eq!(host.guest_sh("dev", "cat /tmp/told"), "told\ntold");
    assert_eq!(host.read_cd("dev", "TOKEN"), "not a real token");
}

/// Fails the command at its commit, and kills the agent after each of the undos that follow.
#[track_caller]
fn kill_after_each_undo(host: &mut Host, line: &str) {
    let plan = host.change(&format!("{line} --dry-run"));
    let steps = 0..plan["steps"].as_array().unwrap().len();
    let deaths: String = steps.map(|index| format!("undo {index} die-after\n")).collect();
    host.inject(&format!("do record fail-before\n{deaths}"));
    let (outcome, deaths) = host.run_through_crashes(&format!("{line} --json"));
    let operation = outcome.exits(1).json()["operation"].take();
    assert_eq!(state(&operation), "UNDONE", "{operation:#}");
    let states = column(&operation["steps"], "state");
    assert_eq!(
        deaths,
        states.iter().filter(|state| **state == "STEP_STATE_UNDONE").count()
    );
    host.inject("");
}

#[test]
fn sigkill_after_each_kind_of_undo_ends_in_the_old_state() {
    let mut host = faulty_host("");
    host.write("one.iso", [1; 4096]);
    host.write("two.iso", [2; 4096]);
    host.run("iso put tools one.iso").ok();
    host.declare(
        "dev",
        Guest::Deaf,
        "disks = [{ serial = 'home', size = '1MiB' }]\ncdroms = [{ iso = 'tools' }]",
    );
    kill_after_each_undo(&mut host, "start dev --spec dev.toml --force");
    assert_eq!(host.domains(), [""; 0]);
    assert_eq!(host.state_files("workspaces", ""), [""; 0]);

    host.run("start dev --spec dev.toml").ok();
    let view = |host: &Host| {
        let files = [
            host.state_files("workspaces/dev", "root-"),
            host.state_files("isos", ""),
        ];
        (host.state("dev"), host.get("dev"), files)
    };
    let before = view(&host);
    for line in [
        "rebuild dev --force",
        "attach-disk dev --serial extra --size 1MiB --bus scsi",
        "iso put tools two.iso",
    ] {
        kill_after_each_undo(&mut host, line);
        assert_eq!(view(&host), before, "{line}");
        host.assert_sound("dev");
    }
}
