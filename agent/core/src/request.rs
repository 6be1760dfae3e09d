//! What a caller asks for.

use crate::backup::Manifest;
use crate::download::ImageOrigin;
use crate::names::{Digest, DriveName, LabelKey, Line, LoginName, Name, PlainName, Serial};
use crate::record::Secrets;
use crate::spec::{DiskSpec, Format, Labels, Spec, SpecKey, Url};
use crate::units::{Size, Span, keywords};

keywords! {
    /// How much a plan disturbs, in rising order.
    Disruption { None = "none", Live = "live", Shutdown = "shutdown", Reimage = "reimage", Destroy = "destroy" }
}

keywords! {
    Verb {
        Start = "start",
        Update = "update",
        Restart = "restart",
        Stop = "stop",
        Rebuild = "rebuild",
        Rollback = "rollback",
        AttachDisk = "attach-disk",
        DetachDisk = "detach-disk",
        ResizeDisk = "resize-disk",
        Delete = "delete",
        Label = "label",
        Adopt = "adopt",
        Release = "release",
        IsoPut = "iso-put",
        IsoRm = "iso-rm",
        IsoInsert = "iso-insert",
        IsoEject = "iso-eject",
        ImagePut = "image-put",
        ImageRm = "image-rm",
        ImagePrune = "image-prune",
        Drain = "drain",
        Resume = "resume",
        SnapshotCreate = "snapshot-create",
        SnapshotRm = "snapshot-rm",
        SnapshotRestore = "snapshot-restore",
        Clone = "clone",
        ImagePublish = "image-publish",
        BackupCreate = "backup-create",
        BackupFinish = "backup-finish",
        BackupRestore = "backup-restore",
        Console = "console",
        Forward = "forward",
        Exec = "exec",
        Cp = "cp",
        /// Nobody asks for this one. It marks the entries of the history that tell what the agent has seen.
        Observe = "observe",
    }
}

/// What the rest of the agent must know of a verb.
pub struct VerbTraits {
    /// What it has done, as a reply says it.
    pub deed: &'static str,
    /// A client that has this verb may have a guest taken down, by whichever verb.
    pub implies_stop: bool,
    /// It empties a CD drive if the request or the spec says so.
    pub may_eject: bool,
    /// Its reply has the guest's addresses.
    pub gives_addresses: bool,
}

impl Verb {
    /// The verbs that open a [session](crate::session) in a guest.
    pub const SESSIONS: [Self; 4] = [Self::Console, Self::Forward, Self::Exec, Self::Cp];

    /// The verbs that a [`Request`] can have.
    pub fn requestable() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|verb| verb.has_request())
    }

    /// The others only mark entries of the history.
    pub fn has_request(self) -> bool {
        self != Self::Observe && !Self::SESSIONS.contains(&self)
    }

    /// The verb whose work it does for one workspace. Policy is told this one, so what it says of a stop holds for a drain.
    #[must_use]
    pub fn acts_as(self) -> Self {
        match self {
            Self::Drain => Self::Stop,
            Self::Resume => Self::Start,
            other => other,
        }
    }

    /// The verb that a client's rules must allow. Whoever may begin a backup may finish it.
    #[must_use]
    pub fn in_rules(self) -> Self {
        match self {
            Self::BackupFinish => Self::BackupCreate,
            other => other,
        }
    }

    pub fn traits(self) -> VerbTraits {
        let plain = |deed| VerbTraits {
            deed,
            implies_stop: false,
            may_eject: false,
            gives_addresses: false,
        };
        let stopping = |deed| VerbTraits {
            implies_stop: true,
            ..plain(deed)
        };
        let ejecting = |deed| VerbTraits {
            may_eject: true,
            ..plain(deed)
        };
        let booting = |deed| VerbTraits {
            gives_addresses: true,
            ..ejecting(deed)
        };
        let rebooting = |deed| VerbTraits {
            implies_stop: true,
            ..booting(deed)
        };
        match self {
            Self::Start => booting("started"),
            Self::Update => ejecting("updated"),
            Self::Restart => rebooting("restarted"),
            Self::Stop => stopping("stopped"),
            Self::Rebuild => rebooting("rebuilt"),
            Self::Rollback => rebooting("rolled back"),
            Self::AttachDisk => plain("disk attached"),
            Self::DetachDisk => plain("disk detached"),
            Self::ResizeDisk => plain("disk resized"),
            Self::Delete => stopping("deleted"),
            Self::Label => plain("labelled"),
            Self::Adopt => plain("adopted"),
            Self::Release => plain("released"),
            Self::IsoPut | Self::ImagePut => plain("stored"),
            Self::IsoRm | Self::ImageRm => plain("removed"),
            Self::IsoInsert => plain("ISO inserted"),
            Self::IsoEject => ejecting("ISO ejected"),
            Self::ImagePrune => plain("pruned"),
            Self::Drain => stopping("drained"),
            Self::Resume => booting("resumed"),
            Self::SnapshotCreate => plain("snapshot taken"),
            Self::SnapshotRm => plain("snapshot removed"),
            Self::SnapshotRestore => rebooting("restored"),
            Self::Clone => ejecting("cloned"),
            Self::ImagePublish => plain("image published"),
            Self::BackupCreate => plain("backup begun"),
            Self::BackupFinish => plain("backup ended"),
            Self::BackupRestore => ejecting("restored"),
            Self::Console | Self::Forward | Self::Exec | Self::Cp => plain("let in"),
            Self::Observe => plain("observed"),
        }
    }
}

keywords! {
    /// What the caller says about cutting the power, or about unplugging a disk that is mounted.
    Force { ByPolicy = "by-policy", Now = "now", Never = "never" }
}

keywords! {
    /// What Delete does with managed data disks.
    Disposal { Delete = "delete", Keep = "keep" }
}

keywords! {
    /// The state in which Apply leaves a guest.
    FinalPower { Running = "running", Off = "off", Saved = "saved" }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub command: Command,
    /// `None` is the ceiling that the verb implies.
    pub ceiling: Option<Disruption>,
    pub force: Force,
    pub timeout: Option<Span>,
    /// The digest that the plan must have.
    pub expect_plan: Option<Digest>,
    /// The workspace must have been created or adopted with this text.
    pub claim: Option<Line>,
    pub overrides: Option<Overrides>,
}

/// The rules, or plugins that fail, which the caller sets aside for one operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Overrides {
    /// Sorted, so that their order does not change the request's fingerprint.
    pub names: Vec<Line>,
    pub reason: Line,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Changes one workspace.
    Workspace(Name, Box<Task>),
    /// Without a URL, the file is the upload with that digest.
    PutIso {
        name: PlainName,
        digest: Digest,
        url: Option<Url>,
    },
    RemoveIso {
        name: PlainName,
        eject: bool,
    },
    PutImage {
        name: PlainName,
        digest: Digest,
        url: Option<Url>,
        /// Without one, it is detected.
        format: Option<Format>,
        user: Option<LoginName>,
    },
    /// A PutImage of a download whose SHA-256 the caller does not give.
    PullImage {
        name: PlainName,
        /// Without one, the name is a well-known one.
        origin: Option<ImageOrigin>,
        format: Option<Format>,
        user: Option<LoginName>,
    },
    RemoveImage {
        name: PlainName,
    },
    PruneImages {
        all: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Start {
        spec: Option<Spec>,
        /// Left out of the fingerprint, and of the journal's copy of the request.
        secrets: Secrets,
        rebuild_key: Option<String>,
    },
    Update {
        spec: Option<Spec>,
        /// The keys that return to their defaults.
        unset: Vec<SpecKey>,
    },
    /// All that Start and Update do, with the disks to detach and the final state of the guest, in one plan.
    Apply {
        spec: Spec,
        unset: Vec<SpecKey>,
        detach: Vec<Serial>,
        secrets: Secrets,
        rebuild_key: Option<String>,
        power: FinalPower,
    },
    Restart,
    Stop {
        hibernate: bool,
        if_exists: bool,
    },
    Rebuild {
        spec: Option<Spec>,
    },
    Rollback,
    AttachDisk {
        disk: DiskSpec,
        next_boot: bool,
    },
    /// An AttachDisk of the managed disk that `source` has with that serial. `disk` has no size, path or format.
    MoveDisk {
        source: Name,
        disk: DiskSpec,
        next_boot: bool,
    },
    DetachDisk {
        serial: Serial,
        next_boot: bool,
        delete: bool,
    },
    ResizeDisk {
        serial: Serial,
        size: Size,
    },
    Delete {
        disks: Option<Disposal>,
    },
    Label {
        set: Labels,
        remove: Vec<LabelKey>,
    },
    Adopt,
    /// An Adopt that sets labels in the same plan, for a policy that wants every workspace to have some.
    AdoptWithLabels {
        labels: Labels,
    },
    Release,
    InsertIso {
        iso: PlainName,
        target: Option<DriveName>,
    },
    EjectIso {
        target: Option<DriveName>,
    },
    /// One workspace's part of `host drain`.
    Drain {
        hibernate: bool,
        /// The host is going down, so the guest will end whatever becomes of this request.
        for_shutdown: bool,
    },
    /// One workspace's part of `host resume`.
    Resume {
        /// If it fails, the supervisor takes over.
        keep_trying: bool,
    },
    /// The supervisor's start.
    Revive,
    CreateSnapshot {
        /// `None` for the one that `snapshots.every` calls for.
        snapshot: Option<PlainName>,
    },
    RemoveSnapshot {
        snapshot: PlainName,
    },
    RestoreSnapshot {
        snapshot: PlainName,
    },
    /// The request's workspace is the new one.
    Clone {
        source: Name,
        snapshot: Option<PlainName>,
    },
    PublishImage {
        image: PlainName,
        snapshot: Option<PlainName>,
    },
    BeginBackup {
        id: PlainName,
        external: bool,
    },
    FinishBackup {
        id: PlainName,
        /// The client has all the files on its disk. Otherwise it has given the backup up.
        is_whole: bool,
    },
    RestoreBackup {
        manifest: Box<Manifest>,
        /// The manifest's spec, with the caller's changes.
        spec: Spec,
    },
}

impl Task {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Start { .. } | Self::Revive => Verb::Start,
            Self::Update { .. } => Verb::Update,
            Self::Apply { power, .. } => match power {
                FinalPower::Running => Verb::Start,
                FinalPower::Off | FinalPower::Saved => Verb::Update,
            },
            Self::Restart => Verb::Restart,
            Self::Stop { .. } => Verb::Stop,
            Self::Rebuild { .. } => Verb::Rebuild,
            Self::Rollback => Verb::Rollback,
            Self::AttachDisk { .. } | Self::MoveDisk { .. } => Verb::AttachDisk,
            Self::DetachDisk { .. } => Verb::DetachDisk,
            Self::ResizeDisk { .. } => Verb::ResizeDisk,
            Self::Delete { .. } => Verb::Delete,
            Self::Label { .. } => Verb::Label,
            Self::Adopt | Self::AdoptWithLabels { .. } => Verb::Adopt,
            Self::Release => Verb::Release,
            Self::InsertIso { .. } => Verb::IsoInsert,
            Self::EjectIso { .. } => Verb::IsoEject,
            Self::Drain { .. } => Verb::Drain,
            Self::Resume { .. } => Verb::Resume,
            Self::CreateSnapshot { .. } => Verb::SnapshotCreate,
            Self::RemoveSnapshot { .. } => Verb::SnapshotRm,
            Self::RestoreSnapshot { .. } => Verb::SnapshotRestore,
            Self::Clone { .. } => Verb::Clone,
            Self::PublishImage { .. } => Verb::ImagePublish,
            Self::BeginBackup { .. } => Verb::BackupCreate,
            Self::FinishBackup { .. } => Verb::BackupFinish,
            Self::RestoreBackup { .. } => Verb::BackupRestore,
        }
    }

    pub fn spec(&self) -> Option<&Spec> {
        match self {
            Self::Start { spec, .. } | Self::Update { spec, .. } | Self::Rebuild { spec } => spec.as_ref(),
            Self::Apply { spec, .. } | Self::RestoreBackup { spec, .. } => Some(spec),
            _ => None,
        }
    }

    /// The snapshot whose layers it reads.
    pub fn snapshot_to_read(&self) -> Option<&PlainName> {
        match self {
            Self::RestoreSnapshot { snapshot } => Some(snapshot),
            Self::Clone { snapshot, .. } | Self::PublishImage { snapshot, .. } => snapshot.as_ref(),
            _ => None,
        }
    }

    pub fn asks_to_hibernate(&self) -> bool {
        matches!(
            self,
            Self::Stop { hibernate: true, .. }
                | Self::Drain { hibernate: true, .. }
                | Self::Apply {
                    power: FinalPower::Saved,
                    ..
                }
        )
    }

    pub fn is_for_shutdown(&self) -> bool {
        matches!(self, Self::Drain { for_shutdown: true, .. })
    }

    /// Whether it has the work of DetachDisk among its own.
    pub fn detaches_disks(&self) -> bool {
        matches!(self, Self::Apply { detach, .. } if !detach.is_empty())
    }

    /// The data disks that it declares.
    pub fn disks(&self) -> &[DiskSpec] {
        match self {
            Self::AttachDisk { disk, .. } | Self::MoveDisk { disk, .. } => std::slice::from_ref(disk),
            _ => self.spec().and_then(|spec| spec.disks.as_deref()).unwrap_or_default(),
        }
    }
}

impl Request {
    /// A request about one workspace, with no options.
    pub fn plain(name: Name, task: Task) -> Self {
        Self::new(Command::Workspace(name, Box::new(task)))
    }

    /// A request with no options.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            ceiling: None,
            force: Force::ByPolicy,
            timeout: None,
            expect_plan: None,
            claim: None,
            overrides: None,
        }
    }

    pub fn task(&self) -> Option<&Task> {
        match &self.command {
            Command::Workspace(_, task) => Some(task),
            _ => None,
        }
    }

    /// The one workspace that it changes, unless it is about a store.
    pub fn workspace(&self) -> Option<&Name> {
        match &self.command {
            Command::Workspace(name, _) => Some(name),
            _ => None,
        }
    }

    /// The workspace that it makes a clone of, or takes a disk from.
    pub fn source(&self) -> Option<&Name> {
        match self.task()? {
            Task::Clone { source, .. } | Task::MoveDisk { source, .. } => Some(source),
            _ => None,
        }
    }

    /// The backup that it restores.
    pub fn manifest(&self) -> Option<&Manifest> {
        match self.task()? {
            Task::RestoreBackup { manifest, .. } => Some(manifest),
            _ => None,
        }
    }

    /// Whether it only takes a guest down. Neither a full disk nor a folder that hangs may keep it from that.
    pub fn is_stop(&self) -> bool {
        self.verb().acts_as() == Verb::Stop
    }

    pub fn is_forced_stop(&self) -> bool {
        self.is_stop() && self.force == Force::Now
    }

    pub fn verb(&self) -> Verb {
        match &self.command {
            Command::PutIso { .. } => Verb::IsoPut,
            Command::RemoveIso { .. } => Verb::IsoRm,
            Command::PutImage { .. } | Command::PullImage { .. } => Verb::ImagePut,
            Command::RemoveImage { .. } => Verb::ImageRm,
            Command::PruneImages { .. } => Verb::ImagePrune,
            Command::Workspace(_, task) => task.verb(),
        }
    }

    /// The workspace, ISO or image that it names.
    pub fn subject(&self) -> Option<Name> {
        match &self.command {
            Command::Workspace(name, _) => Some(name.clone()),
            Command::PutIso { name, .. }
            | Command::RemoveIso { name, .. }
            | Command::PutImage { name, .. }
            | Command::PullImage { name, .. }
            | Command::RemoveImage { name } => Some(name.clone().into()),
            Command::PruneImages { .. } => None,
        }
    }
}
