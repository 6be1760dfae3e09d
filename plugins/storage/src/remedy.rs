//! What a caller can do about a disk that is missing, or is not the one that was expected.

use hostler_sdk::facts::{Disk, Filesystem};
use hostler_sdk::{Size, Snapshot, hostler_command};

use crate::same;

pub struct Remedies<'a> {
    disk: &'a Disk,
    verb: String,
    workspace: String,
    state: String,
    is_adopted: bool,
}

impl<'a> Remedies<'a> {
    pub fn new(facts: &Snapshot, disk: &'a Disk) -> Self {
        let workspace = facts.workspace();
        let workspace = workspace.as_ref();
        Self {
            disk,
            verb: facts.request().and_then(|request| request.verb()).unwrap_or_default(),
            workspace: workspace.and_then(|workspace| workspace.name()).unwrap_or_default(),
            state: workspace.and_then(|workspace| workspace.state()).unwrap_or_default(),
            is_adopted: workspace.and_then(|workspace| workspace.adopted()) != Some(false),
        }
    }

    pub fn for_missing(&self) -> String {
        if self.is_declared_by_the_request() {
            return "put it there, or correct the path".into();
        }
        match self.way_to_do_without() {
            Some(way) => format!("put it back, or {way}"),
            None => "put it back".into(),
        }
    }

    pub fn for_wrong_mount(&self, mount: &str) -> String {
        if self.disk.exists() != Some(true) {
            return format!("mount {mount}");
        }
        format!("mount {mount}, or if the disk has moved, {}", self.way_to_accept())
    }

    pub fn for_wrong_disk(&self) -> String {
        let accept = self.way_to_accept();
        format!("put the right disk in its place, or if this one is right, {accept}")
    }

    /// Its path or its expectations are not recorded yet, so the request is the place to correct them.
    fn is_declared_by_the_request(&self) -> bool {
        self.disk.first_attach() == Some(true)
    }

    /// `None` if Hostler has no command that lets the request pass without the disk.
    fn way_to_do_without(&self) -> Option<String> {
        if self.disk.role().as_deref() == Some("root") {
            let can_rebuild = !self.is_adopted && self.state == "off" && self.verb != "rollback";
            let rebuild = hostler_command(&["rebuild", &self.workspace]);
            return can_rebuild.then(|| format!("make a new root with {rebuild}"));
        }
        // A drive that another tool has added may have no serial by which to name it.
        let is_recorded = self.disk.role().as_deref() == Some("managed")
            || self.disk.known_mount().is_some()
            || self.disk.known_fs_uuid().is_some();
        if !is_recorded {
            return None;
        }
        let detach = format!("detach it with {}", self.detach_command());
        if self.state != "saved" {
            return Some(detach);
        }
        let stop = hostler_command(&["stop", &self.workspace, "--force"]);
        Some(format!("discard the saved memory with {stop}, then {detach}"))
    }

    fn way_to_accept(&self) -> String {
        if self.is_declared_by_the_request() {
            return "correct what is expected of it".into();
        }
        let observed = Expectations::observed(self.disk);
        let attach = self.attach_command(&observed);
        // Only new expectations make the agent forget what it first saw of an attached disk.
        if observed == Expectations::default() || observed == Expectations::declared(self.disk) {
            return format!("accept it with {}, then {attach}", self.detach_command());
        }
        format!("accept it with {attach}")
    }

    fn detach_command(&self) -> String {
        let serial = self.disk.serial().unwrap_or_default();
        let mut arguments = vec!["detach-disk", &self.workspace, "--serial", &serial];
        if self.state != "off" {
            arguments.push("--next-boot");
        }
        hostler_command(&arguments)
    }

    fn attach_command(&self, expect: &Expectations) -> String {
        let options = [
            ("--serial", &self.disk.serial()),
            ("--path", &self.disk.path()),
            ("--format", &self.disk.format()),
            ("--expect-fs-uuid", &expect.fs_uuid),
            ("--expect-fs-type", &expect.fs_type),
            ("--expect-size", &expect.size.map(|size| Size(size).to_string())),
            ("--expect-mount", &expect.mount),
        ];
        let mut arguments = vec!["attach-disk", &self.workspace];
        for (flag, value) in options {
            if let Some(value) = value {
                arguments.extend([flag, value]);
            }
        }
        if self.disk.read_only() == Some(true) {
            arguments.push("--read-only");
        }
        hostler_command(&arguments)
    }
}

#[derive(Default, PartialEq)]
struct Expectations {
    fs_uuid: Option<String>,
    fs_type: Option<String>,
    size: Option<u64>,
    mount: Option<String>,
}

impl Expectations {
    fn declared(disk: &Disk) -> Self {
        Self {
            fs_uuid: disk.expected_fs_uuid(),
            fs_type: disk.expected_fs_type(),
            size: disk.expected_size(),
            mount: disk.expected_mount(),
        }
    }

    /// What the disk has now, for all that was declared or remembered. `attach-disk` drops what it is not told again.
    fn observed(disk: &Disk) -> Self {
        let declared = Self::declared(disk);
        let uuid = declared.fs_uuid.or_else(|| disk.known_fs_uuid());
        let mount = declared.mount.or_else(|| disk.known_mount());
        let found = disk.filesystems().unwrap_or_default();
        let filesystem = likeliest(&found, uuid.as_deref(), declared.fs_type.as_deref());
        Self {
            fs_uuid: uuid.and(filesystem.and_then(Filesystem::uuid)),
            fs_type: declared.fs_type.and(filesystem.and_then(Filesystem::fs_type)),
            size: declared.size.and(disk.size()),
            mount: mount.and(disk.mount()),
        }
    }
}

/// The filesystem that has the UUID, or else one of the type, or else the first that lasts.
fn likeliest<'a>(found: &'a [Filesystem], uuid: Option<&str>, fs_type: Option<&str>) -> Option<&'a Filesystem> {
    let has_uuid = |filesystem: &&Filesystem| uuid.is_some_and(|uuid| same(filesystem.uuid(), uuid));
    let has_type = |filesystem: &&Filesystem| fs_type.is_some_and(|fs_type| same(filesystem.fs_type(), fs_type));
    // Swap gets a new UUID whenever it is set up.
    let lasts = |filesystem: &&Filesystem| !same(filesystem.fs_type(), "swap");
    let by_uuid = found.iter().find(has_uuid);
    by_uuid
        .or_else(|| found.iter().find(has_type))
        .or_else(|| found.iter().find(lasts))
}
