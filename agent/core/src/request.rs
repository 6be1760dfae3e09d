//! What a caller asks for.

use crate::names::{Digest, DriveName, LabelKey, Name, PlainName, Serial};
use crate::record::Secrets;
use crate::spec::{DiskSpec, Labels, Spec, SpecKey, Url};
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
        ImagePrune = "image-prune",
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
            Self::IsoRm => plain("removed"),
            Self::IsoInsert => plain("ISO inserted"),
            Self::IsoEject => ejecting("ISO ejected"),
            Self::ImagePrune => plain("pruned"),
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

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub command: Command,
    /// `None` is the ceiling that the verb implies.
    pub ceiling: Option<Disruption>,
    pub force: Force,
    pub timeout: Option<Span>,
    /// The digest that the plan must have.
    pub expect_plan: Option<Digest>,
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
    Release,
    InsertIso {
        iso: PlainName,
        target: Option<DriveName>,
    },
    EjectIso {
        target: Option<DriveName>,
    },
}

impl Task {
    pub fn spec(&self) -> Option<&Spec> {
        match self {
            Self::Start { spec, .. } | Self::Update { spec, .. } | Self::Rebuild { spec } => spec.as_ref(),
            _ => None,
        }
    }

    /// The data disks that it declares.
    pub fn disks(&self) -> &[DiskSpec] {
        match self {
            Self::AttachDisk { disk, .. } => std::slice::from_ref(disk),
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

    pub fn is_forced_stop(&self) -> bool {
        self.verb() == Verb::Stop && self.force == Force::Now
    }

    pub fn verb(&self) -> Verb {
        match &self.command {
            Command::PutIso { .. } => Verb::IsoPut,
            Command::RemoveIso { .. } => Verb::IsoRm,
            Command::PutImage { .. } => Verb::ImagePut,
            Command::PruneImages { .. } => Verb::ImagePrune,
            Command::Workspace(_, task) => match **task {
                Task::Start { .. } => Verb::Start,
                Task::Update { .. } => Verb::Update,
                Task::Restart => Verb::Restart,
                Task::Stop { .. } => Verb::Stop,
                Task::Rebuild { .. } => Verb::Rebuild,
                Task::Rollback => Verb::Rollback,
                Task::AttachDisk { .. } => Verb::AttachDisk,
                Task::DetachDisk { .. } => Verb::DetachDisk,
                Task::ResizeDisk { .. } => Verb::ResizeDisk,
                Task::Delete { .. } => Verb::Delete,
                Task::Label { .. } => Verb::Label,
                Task::Adopt => Verb::Adopt,
                Task::Release => Verb::Release,
                Task::InsertIso { .. } => Verb::IsoInsert,
                Task::EjectIso { .. } => Verb::IsoEject,
            },
        }
    }

    /// The workspace, ISO or image that it names.
    pub fn subject(&self) -> Option<Name> {
        match &self.command {
            Command::Workspace(name, _) => Some(name.clone()),
            Command::PutIso { name, .. } | Command::RemoveIso { name, .. } | Command::PutImage { name, .. } => {
                Some(name.clone().into())
            }
            Command::PruneImages { .. } => None,
        }
    }
}
