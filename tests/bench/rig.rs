//! A lab with its agent, and commands that are timed whole, from before their process starts until it has ended.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hostler_tests::{Agent, Filesystem, Guest, Lab, MIB, READY};

pub struct Rig {
    pub agent: Agent,
    pub lab: Lab,
    hostler: PathBuf,
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn in_parallel(names: &[String], threads: usize, work: impl Fn(&str) + Sync) {
    std::thread::scope(|scope| {
        for share in names.chunks(names.len().div_ceil(threads)) {
            scope.spawn(|| share.iter().for_each(|name| work(name)));
        }
    });
}

impl Rig {
    pub fn new(settings: &str) -> Self {
        let lab = Lab::stock_session();
        let rig = Self {
            agent: Agent::start_with(&lab, settings),
            hostler: lab.install("hostler"),
            lab,
        };
        rig.lab.spec("guest.toml", Guest::boot_sector("bench"), "");
        rig
    }

    /// Stops the agent, runs `meanwhile`, and starts it as after an upgrade: compiling its policies makes it largest.
    pub fn restart_afresh(&mut self, meanwhile: impl FnOnce(&Agent)) {
        self.agent.terminate();
        meanwhile(&self.agent);
        std::fs::remove_dir_all(self.agent.state_dir().join("cache")).expect("remove the compiled policies");
        self.agent.launch();
    }

    /// The words of `line`, as the lab's user and with no wrapper process, whose start would pad both sides.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let program = words.next().expect("a command");
        let mut command = Command::new(if program == "hostler" {
            self.hostler.clone()
        } else {
            PathBuf::from("/usr/bin").join(program)
        });
        let (wrapped, owner) = (
            self.lab.command(program),
            self.lab.files().metadata().expect("the lab's folder"),
        );
        command
            .args(words)
            .env_clear()
            .envs(wrapped.get_envs().filter_map(|(key, value)| Some((key, value?))));
        command
            .env("HOSTLER_ENDPOINT", self.agent.endpoint())
            .current_dir(self.lab.files())
            .stdin(Stdio::null());
        command.uid(owner.uid()).gid(owner.gid());
        command
    }

    /// Runs a command that must succeed, and gives its output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().expect("start the command");
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    #[track_caller]
    pub fn time(&self, line: &str) -> Duration {
        timed(|| drop(self.run(line)))
    }

    /// Creates a workspace, and waits until its guest is idle and listens to the power button.
    pub fn create(&self, name: &str) {
        self.run(&format!("hostler start {name} --spec guest.toml"));
        self.settle(name);
    }

    pub fn settle(&self, name: &str) {
        self.lab.wait_for_console(name, READY);
    }

    /// What a script does after `virsh shutdown`.
    pub fn wait_until_off(&self, name: &str) {
        while self.run(&format!("virsh domstate {name}")).trim() != "shut off" {}
    }

    /// A raw file with an ext4 filesystem, for the storage check to read.
    pub fn disk(&self, name: &str) -> String {
        let path = self.lab.sparse_file(format!("{name}.raw"), 16 * MIB);
        self.lab
            .mkfs(&path, Filesystem::Ext4, "0b1f6c52-7d0e-4c55-9a43-5a1d3c0e8f21");
        path.display().to_string()
    }

    /// Times one hot-plug. Each workspace takes eight, so `count` picks a new one in time.
    pub fn attach(&self, count: usize, by_hostler: bool) -> Duration {
        let (name, serial) = (format!("disks{}", count / 8), format!("disk{count}"));
        if count.is_multiple_of(8) {
            self.create(&name);
        }
        let (path, target) = (
            self.disk(&serial),
            format!("vd{}", char::from(b'b' + (count % 8) as u8)),
        );
        self.time(&match by_hostler {
            true => format!("hostler attach-disk {name} --serial {serial} --path {path} --format raw --target {target} --expect-fs-type ext4"),
            false => format!("virsh attach-disk {name} {path} {target} --serial {serial} --subdriver raw --persistent"),
        })
    }
}
