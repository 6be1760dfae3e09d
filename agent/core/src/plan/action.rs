//! What a step does to the host. Each action holds all that it needs, is safe to repeat, and is done only once its
//! result has been observed. The journal stores them, so that another run of the agent can finish the plan.

use crate::domain::Edit;
use crate::facts::Snapshot;
use crate::names::{Digest, HostPath, Sensitive};
use crate::policy::{ForcePermit, Graceful};
use crate::record::{Change, Shelf};
use crate::spec::{CloneMode, Format, Ready, Url};
use crate::units::{Size, Span};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Changes files and no domain.
    File(FileAction),
    /// Changes the step's domain.
    Domain(DomainAction),
    /// Asks the guest to shut down. `facts` is for `escalate`.
    ShutDown {
        how: Graceful,
        facts: Box<Snapshot>,
    },
    /// Only as an undo: asks `shutdown` how, and does that.
    StopNewRoot {
        facts: Box<Snapshot>,
    },
    /// Waits for a guest that is already on its way down.
    AwaitOff {
        timeout: Span,
    },
    /// Swaps the medium in a running guest. `element` is the whole drive.
    ChangeMedium {
        target: String,
        file: Option<HostPath>,
        element: String,
        tray: Tray,
    },
    /// Tells a running guest that its secrets are new.
    DeliverSecrets {
        windows: bool,
    },
    AwaitReady(Ready),
    /// Changes the agent's records, all at once. What comes after it is never undone.
    Commit(Vec<Change>),
    /// Removes a file that Hostler made, unless something refers to it. The workspace's own record does not count:
    /// what is destroyed stays recorded until it is gone.
    Remove(HostPath),
    /// Only as an undo: removes a data disk that this operation made, unless a guest has written to it.
    RemoveIfBlank(HostPath),
    /// Removes a stored image or ISO, unless something needs it.
    Unstore(Shelf, Digest),
}

#[derive(Clone, Debug, PartialEq)]
pub enum FileAction {
    Store {
        shelf: Shelf,
        digest: Digest,
        source: Source,
    },
    MakeFolder(HostPath),
    /// Removes the console logs and the NVRAM, and then the folder if that leaves it empty.
    RemoveFolder(HostPath),
    /// With no size, as large as the image.
    CreateRoot {
        path: HostPath,
        image: Digest,
        size: Option<Size>,
        clone: CloneMode,
    },
    /// Leaves a file that exists as it is.
    CreateDisk {
        path: HostPath,
        format: Format,
        size: Size,
    },
    /// An ISO image. Each file's content is in base64.
    WriteMedium {
        path: HostPath,
        label: String,
        files: Vec<(String, Sensitive)>,
    },
    WriteFile {
        path: HostPath,
        content: Sensitive,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum DomainAction {
    Define {
        xml: String,
    },
    Redefine(Vec<Edit>),
    Undefine {
        uuid: String,
    },
    /// Starts a guest that is off, or restores one that is saved. It must then run on `root`, if one is given.
    /// A guest that has a QEMU process, paused or not, is left alone: the undo of a failed stop finds one.
    Boot {
        root: Option<HostPath>,
    },
    /// Resumes a paused guest, or wakes a suspended one.
    Resume,
    Hibernate,
    /// Cuts the power, and discards saved memory.
    PowerOff(ForcePermit),
    Plug {
        target: String,
        element: String,
    },
    Unplug {
        target: String,
    },
    /// Grows the file, through QEMU if a guest has it open.
    Grow {
        path: HostPath,
        format: Format,
        size: Size,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Path(HostPath),
    Url(Url),
    Upload,
}

/// What to do if the guest does not open its tray.
#[derive(Clone, Debug, PartialEq)]
pub enum Tray {
    Force,
    /// Go on: the plan has provided for it.
    Leave,
    /// Ask `iso`, with these facts.
    Ask(Box<Snapshot>),
}

impl Action {
    /// The step kind that callers and plugins see.
    pub fn kind(&self) -> &'static str {
        use {DomainAction as D, FileAction as F};
        match self {
            Self::File(F::Store { .. }) => "store",
            Self::File(F::MakeFolder(_)) => "make-folder",
            Self::File(F::RemoveFolder(_)) => "remove-folder",
            Self::File(F::CreateRoot { .. }) => "create-root",
            Self::File(F::CreateDisk { .. }) => "create-disk",
            Self::File(F::WriteMedium { .. } | F::WriteFile { .. }) => "write-file",
            Self::Domain(D::Define { .. }) => "define",
            Self::Domain(D::Redefine(_)) => "redefine",
            Self::Domain(D::Undefine { .. }) => "undefine",
            Self::Domain(D::Boot { .. }) => "boot",
            Self::Domain(D::Resume) => "resume",
            Self::Domain(D::Hibernate) => "hibernate",
            Self::Domain(D::PowerOff(_)) => "power-off",
            Self::Domain(D::Plug { .. }) => "plug-disk",
            Self::Domain(D::Unplug { .. }) => "unplug-disk",
            Self::Domain(D::Grow { .. }) => "grow-disk",
            Self::ShutDown { .. } | Self::StopNewRoot { .. } => "shut-down",
            Self::AwaitOff { .. } => "await-off",
            Self::ChangeMedium { .. } => "change-medium",
            Self::DeliverSecrets { .. } => "deliver-secrets",
            Self::AwaitReady(_) => "await-ready",
            Self::Commit(_) => "record",
            Self::Remove(_) | Self::RemoveIfBlank(_) => "remove-file",
            Self::Unstore(..) => "unstore",
        }
    }

    pub fn is_boot(&self) -> bool {
        matches!(self, Self::Domain(DomainAction::Boot { .. }))
    }
}

impl From<FileAction> for Action {
    fn from(action: FileAction) -> Self {
        Self::File(action)
    }
}

impl From<DomainAction> for Action {
    fn from(action: DomainAction) -> Self {
        Self::Domain(action)
    }
}
