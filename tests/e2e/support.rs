//! What the end-to-end tests share: a lab with its agent, and ways to read what libvirt and the files show.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use hostler_tests::{Agent, Filesystem, Guest, Lab, MIB, Outcome, READY, wait_until};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub const UUID: &str = "0b1f6c52-7d0e-4c55-9a43-5a1d3c0e8f21";
pub const OTHER_UUID: &str = "7c9e2d14-3b6a-4f08-8d51-e2a4b7c90f36";

/// A lab with one agent. It dereferences to the lab.
pub struct Host {
    pub agent: Agent,
    lab: Lab,
}

impl Deref for Host {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Host {
    #[track_caller]
    pub fn new(lab: Lab, settings: &str) -> Self {
        Self {
            agent: Agent::start_with(&lab, settings),
            lab,
        }
    }

    #[track_caller]
    pub fn session() -> Self {
        Self::new(Lab::session(), "")
    }

    #[track_caller]
    pub fn system() -> Self {
        Self::new(Lab::system(), "")
    }

    /// A session whose agent has the scripted plugin, driven by labels.
    #[track_caller]
    pub fn scripted() -> Self {
        let lab = Lab::session();
        let settings = scripted_plugin(&lab, "{}");
        Self::new(lab, &settings)
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.agent.run(line)
    }

    /// Mounts a tmpfs on a folder of the agent's state, or with "" on all of it.
    #[track_caller]
    pub fn mount_in_state(&mut self, folder: &str, size: &str) {
        self.agent.terminate().ok();
        // The cache is emptied first. It has every plugin that an earlier test has compiled, so its size varies.
        let cache = word(self.agent.state_dir().join("cache"));
        let folder = word(self.agent.state_dir().join(folder));
        let script = format!(
            "rm {cache}/*
             cp -a {folder} saved
             mount -t tmpfs -o size={size} tmpfs {folder}
             cp -a saved/. {folder}"
        );
        self.sh(&script).ok();
        self.agent.launch();
    }

    /// Runs a change that must succeed, and returns its operation.
    #[track_caller]
    pub fn change(&self, line: &str) -> Value {
        self.operation(line, 0)
    }

    #[track_caller]
    pub fn operation(&self, line: &str, code: i32) -> Value {
        self.run(&format!("{line} --json")).exits(code).json()["operation"].take()
    }

    /// Runs a command that must exit with `code` and leave every domain and file as it was.
    #[track_caller]
    pub fn changes_nothing(&self, line: &str, code: i32) -> Outcome {
        let before = self.footprint();
        let outcome = self.run(line).exits(code);
        let after = self.footprint();
        assert!(
            before == after,
            "something changed\n{outcome:?}--- before\n{before}\n--- after\n{after}"
        );
        outcome
    }

    #[track_caller]
    pub fn refuses(&self, line: &str) -> Outcome {
        self.changes_nothing(line, 3)
    }

    /// Writes `NAME.toml`. Unless `extra` has a `ready` of its own, a guest that can say it is ready is waited for.
    #[track_caller]
    pub fn declare(&self, name: &str, guest: impl Into<Guest>, extra: &str) {
        let guest = guest.into();
        let waits = !matches!(guest, Guest::Deaf) && !extra.lines().any(|line| line.trim().starts_with("ready"));
        let ready = if waits {
            format!("ready = {{ console = '{READY}' }}")
        } else {
            String::new()
        };
        self.spec(&format!("{name}.toml"), guest, &format!("{ready}\n{extra}"));
    }

    #[track_caller]
    pub fn create(&self, name: &str, guest: impl Into<Guest>, extra: &str) -> Value {
        self.declare(name, guest, extra);
        self.change(&format!("start {name} --spec {name}.toml"))
    }

    #[track_caller]
    pub fn create_stopped(&self, name: &str, extra: &str) {
        self.create(name, Guest::Deaf, extra);
        self.run(&format!("stop {name} --force")).ok();
    }

    /// Starts an existing workspace with a spec that holds only `text`.
    #[track_caller]
    pub fn amend(&self, name: &str, text: &str, flags: &str) -> Value {
        self.write("amendment.toml", text);
        self.change(&format!("start {name} --spec amendment.toml {flags}"))
    }

    /// Without the time of the guest's last boot, so that two answers about the same workspace are equal.
    #[track_caller]
    pub fn get(&self, name: &str) -> Value {
        let mut workspace = self.run(&format!("get {name} --json")).ok().json()["workspace"].take();
        workspace["runningSince"].take();
        workspace
    }

    /// The path of a new image, as a word of a command line.
    pub fn image_of(&self, guest: impl Into<Guest>) -> String {
        word(self.image(guest))
    }

    /// A raw file of 16 MiB that holds an ext4 filesystem.
    #[track_caller]
    pub fn ext4(&self, name: &str, uuid: &str) -> String {
        let path = self.sparse_file(name, 16 * MIB);
        self.mkfs(&path, Filesystem::Ext4, uuid);
        word(path)
    }

    /// The names in a folder of the agent's state that begin with `prefix`, in order.
    pub fn state_files(&self, folder: &str, prefix: &str) -> Vec<String> {
        let entries = self
            .reach(self.agent.state_dir().join(folder))
            .read_dir()
            .into_iter()
            .flatten();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.retain(|name| name.starts_with(prefix));
        names.sort();
        names
    }

    /// The file of the disk with this serial, in the definition that is in effect.
    #[track_caller]
    pub fn disk_file(&self, name: &str, serial: &str) -> String {
        let xml = self.xml(name);
        let Some(drive) = drive(&xml, serial) else {
            panic!("{name} has no disk `{serial}`\n{xml}")
        };
        drive.source
    }

    /// Whether the live and the persistent definition have a disk with this serial.
    #[track_caller]
    pub fn has_disk(&self, name: &str, serial: &str) -> [bool; 2] {
        [self.xml(name), self.saved_xml(name)].map(|xml| drive(&xml, serial).is_some())
    }

    #[track_caller]
    pub fn is_hibernated(&self, name: &str) -> bool {
        self.virsh(&["list", "--all", "--with-managed-save", "--name"])
            .ok()
            .text()
            .lines()
            .any(|line| line == name)
    }

    #[track_caller]
    pub fn uuid(&self, name: &str) -> String {
        self.virsh(&["domuuid", name]).ok().text()
    }

    /// What `qemu-img info` says, also of a file that a guest has open.
    #[track_caller]
    pub fn image_info(&self, path: &str) -> Value {
        self.sh(&format!("qemu-img info -U --output=json {path}")).ok().json()
    }

    #[track_caller]
    pub fn sha256(&self, path: impl AsRef<Path>) -> String {
        sha256(std::fs::read(self.reach(path)).unwrap())
    }

    /// Mounts, at /cd in a Linux guest, the CD that holds `file`, and returns the file's text. This locks the tray.
    #[track_caller]
    pub fn mount_cd(&self, name: &str, file: &str) -> String {
        let script = format!(
            "mkdir -p /cd
             for drive in /dev/sr*; do
                 mount -r $drive /cd || continue
                 if cat /cd/{file}; then exit; fi
                 umount /cd
             done
             exit 1"
        );
        let mut text = String::new();
        // A drive needs a moment to notice a new medium.
        wait_until(&format!("{name} has a CD with {file}"), || {
            let outcome = self.try_guest_sh(name, &script);
            text = outcome.text();
            outcome.code == 0
        });
        text
    }

    #[track_caller]
    pub fn read_cd(&self, name: &str, file: &str) -> String {
        let text = self.mount_cd(name, file);
        self.guest_sh(name, "umount /cd");
        text
    }

    /// Every domain's state, process, drives and persistent definition, and the name of every file that the agent keeps.
    #[track_caller]
    fn footprint(&self) -> String {
        let mut lines = Vec::new();
        for name in self.domains() {
            let state = self.state(&name);
            let process = (state != "shut off").then(|| self.qemu_pid(&name));
            let hibernated = process.is_none() && self.is_hibernated(&name);
            lines.push(format!(
                "{name}: {state} {process:?} {hibernated} {:?}",
                drives(&self.xml(&name))
            ));
            lines.push(self.saved_xml(&name));
        }
        let workspaces = self
            .state_files("workspaces", "")
            .into_iter()
            .map(|name| format!("workspaces/{name}"));
        for folder in workspaces.chain(["images".into(), "isos".into()]) {
            lines.push(format!("{folder}: {:?}", self.state_files(&folder, "")));
        }
        lines.join("\n")
    }
}

/// The agent's settings for the scripted plugin. `settings` is an inline TOML table.
#[track_caller]
pub fn scripted_plugin(lab: &Lab, settings: &str) -> String {
    let built = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target/plugins/scripted.wasm");
    assert!(
        built.exists(),
        "{} is missing: run scripts/build-plugins",
        built.display()
    );
    let path = lab.copy_in(built, "scripted.wasm");
    format!(
        "[[plugins]]\nname = 'scripted'\npath = '{}'\nsettings = {settings}\n",
        path.display()
    )
}

/// A `<disk>` element. What it lacks is empty.
#[derive(Debug, PartialEq)]
pub struct Drive {
    pub is_cdrom: bool,
    pub source: String,
    pub target: String,
    pub bus: String,
    pub serial: String,
}

pub fn drives(xml: &str) -> Vec<Drive> {
    let drive = |element: &str| {
        let first = |element, start, end| {
            between(element, start, end)
                .first()
                .map_or(String::new(), |it| (*it).into())
        };
        // A backing file has a source of its own.
        let top = element.split("<backingStore").next().unwrap();
        Drive {
            is_cdrom: element.contains("device='cdrom'"),
            source: first(top, "<source file='", "'") + &first(top, "<source dev='", "'"),
            target: first(element, "<target dev='", "'"),
            bus: first(element, " bus='", "'"),
            serial: first(element, "<serial>", "<"),
        }
    };
    between(xml, "<disk ", "</disk>").into_iter().map(drive).collect()
}

pub fn drive(xml: &str, serial: &str) -> Option<Drive> {
    drives(xml).into_iter().find(|drive| drive.serial == serial)
}

/// The files in a definition's CD drives.
pub fn media(xml: &str) -> Vec<String> {
    drives(xml)
        .into_iter()
        .filter(|it| it.is_cdrom && !it.source.is_empty())
        .map(|it| it.source)
        .collect()
}

pub fn macs(xml: &str) -> Vec<String> {
    between(xml, "<mac address='", "'")
        .into_iter()
        .map(str::to_owned)
        .collect()
}

/// Every part of `text` that follows `start`, up to the next `end`.
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    text.split(start)
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(end)?.0))
        .collect()
}

/// The text under `key` in each item of a JSON list.
#[track_caller]
pub fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    let Some(items) = list.as_array() else {
        panic!("{list} is not a list")
    };
    items
        .iter()
        .map(|item| {
            item[key]
                .as_str()
                .unwrap_or_else(|| panic!("{item} has no text at `{key}`"))
        })
        .collect()
}

/// The item of a JSON list that has `value` under `key`.
#[track_caller]
pub fn item<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let Some(index) = column(list, key).iter().position(|it| *it == value) else {
        panic!("no {value} in {list:#}")
    };
    &list[index]
}

/// What an operation did to its only workspace.
pub fn target(operation: &Value) -> &Value {
    &operation["targets"][0]
}

/// What a dry run and the real run must agree on. Summaries differ, since they name new files.
#[track_caller]
pub fn outline(operation: &Value) -> [Vec<&str>; 5] {
    let (steps, targets) = (&operation["steps"], &operation["targets"]);
    [
        (steps, "workspace"),
        (steps, "kind"),
        (steps, "disruption"),
        (targets, "name"),
        (targets, "disruption"),
    ]
    .map(|(list, key)| column(list, key))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn word(path: PathBuf) -> String {
    path.display().to_string()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in\n{text}");
}
