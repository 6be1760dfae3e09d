//! What a step does to the host. Each action holds all that it needs, is safe to repeat, and is done only once its
//! result has been observed. The journal stores them, so that another run of the agent can finish the plan.

use super::kind::StepKind;
use crate::domain::jobs::DiskCopy;
use crate::domain::{Edit, Tuning};
use crate::facts::Facts;
use crate::layers::Layer;
use crate::names::{Digest, HostPath, PlainName, Sensitive};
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
        facts: Box<Facts>,
    },
    /// Only as an undo: asks `shutdown` how, and does that.
    StopNewRoot {
        facts: Box<Facts>,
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
    /// Has the guest agent flush and freeze the guest's filesystems. If it does not, the plan goes on without.
    Freeze,
    /// If the guest agent does not answer, the record says that a thaw is owed.
    Thaw,
    /// The instant of a snapshot: each drive that holds a base moves to the overlay on it. It is never undone, since a
    /// running guest writes to the overlays at once.
    Seal(Vec<Layer>),
    /// Waits for the copies that [`DomainAction::BeginCopies`] began.
    AwaitCopies,
    /// Merges each layer that nothing needs by itself any more.
    MergeLayers,
    /// Flattens a sealed layer, and lists the result in the image store.
    Publish {
        image: PlainName,
        layer: HostPath,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum FileAction {
    /// Leaves a file that is there and intact as it is, and replaces one that is damaged.
    Store {
        shelf: Shelf,
        digest: Digest,
        source: Source,
        /// Of an image. `Raw` takes the bytes as they are, and does not decompress them. Without one, it is detected.
        format: Option<Format>,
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
    /// An empty layer, as large as its base, which lies in the same folder.
    CreateOverlay(Layer),
    /// Gives a sealed layer of another workspace a name in this one's folder.
    LinkLayer {
        path: HostPath,
        from: HostPath,
    },
    /// Makes a layer of an upload, which must name no other file.
    ImportLayer {
        path: HostPath,
        upload: Digest,
        backing: Backing,
        /// The size that policy was shown. A layer that holds a larger disk is refused.
        largest: Option<Size>,
    },
    CopyFile {
        path: HostPath,
        from: HostPath,
    },
    /// Copies a disk that no guest has open.
    CopyDisk(DiskCopy),
    /// An empty file for the copy of a running guest's disk, with the room that the copy will take.
    PrepareCopy(DiskCopy),
    /// Makes sealed layers read-only.
    Protect(Vec<HostPath>),
}

/// What an imported layer is built on.
#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    Nothing,
    /// A layer in the same folder.
    Layer(HostPath),
    Image(Digest),
}

/// What takes the place of a guest's UEFI variables, or of its TPM's state.
#[derive(Clone, Debug, PartialEq)]
pub enum StateSource {
    /// The file goes, and libvirt makes a new one at the next boot.
    Nothing,
    File(HostPath),
    Upload(Digest),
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
    /// A guest that runs is left alone, and one that is paused or asleep is resumed.
    /// A restored guest has its clock set, if its guest agent can do that.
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
    /// Gives a running guest its CPU shares, or one of its disks or NICs its limits. With no guest it does nothing.
    Tune(Tuning),
    /// Grows the file, through QEMU if a guest has it open.
    Grow {
        path: HostPath,
        format: Format,
        size: Size,
    },
    /// Has QEMU copy these disks as they are at this instant, while the guest runs on.
    BeginCopies(Vec<DiskCopy>),
    AbortCopies,
    /// Only for a guest that is off.
    ReplaceState {
        path: HostPath,
        source: StateSource,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Path(HostPath),
    Url(Url),
    Upload,
    /// An upload that a backup's layers are built on, so it is never converted.
    BaseOfBackup,
    /// A download that is verified by its SHA-512. It is stored under the SHA-256 that it turns out to have.
    UrlWithSha512(Url, crate::names::Sha512),
}

/// What to do if the guest does not open its tray.
#[derive(Clone, Debug, PartialEq)]
pub enum Tray {
    Force,
    /// Go on: the plan has provided for it.
    Leave,
    /// Ask `iso`, with these facts.
    Ask(Box<Facts>),
}

impl Action {
    pub fn kind(&self) -> StepKind {
        use {DomainAction as D, FileAction as F};
        match self {
            Self::File(F::Store { .. }) => StepKind::Store,
            Self::File(F::MakeFolder(_)) => StepKind::MakeFolder,
            Self::File(F::RemoveFolder(_)) => StepKind::RemoveFolder,
            Self::File(F::CreateRoot { .. }) => StepKind::CreateRoot,
            Self::File(F::CreateDisk { .. }) => StepKind::CreateDisk,
            Self::File(F::WriteMedium { .. } | F::WriteFile { .. }) => StepKind::WriteFile,
            Self::Domain(D::Define { .. }) => StepKind::Define,
            Self::Domain(D::Redefine(_)) => StepKind::Redefine,
            Self::Domain(D::Undefine { .. }) => StepKind::Undefine,
            Self::Domain(D::Boot { .. }) => StepKind::Boot,
            Self::Domain(D::Resume) => StepKind::Resume,
            Self::Domain(D::Hibernate) => StepKind::Hibernate,
            Self::Domain(D::PowerOff(_)) => StepKind::PowerOff,
            Self::Domain(D::Plug { .. }) => StepKind::PlugDisk,
            Self::Domain(D::Unplug { .. }) => StepKind::UnplugDisk,
            Self::Domain(D::Tune(_)) => StepKind::Tune,
            Self::Domain(D::Grow { .. }) => StepKind::GrowDisk,
            Self::ShutDown { .. } | Self::StopNewRoot { .. } => StepKind::ShutDown,
            Self::AwaitOff { .. } => StepKind::AwaitOff,
            Self::ChangeMedium { .. } => StepKind::ChangeMedium,
            Self::DeliverSecrets { .. } => StepKind::DeliverSecrets,
            Self::AwaitReady(_) => StepKind::AwaitReady,
            Self::Commit(_) => StepKind::Record,
            Self::Remove(_) | Self::RemoveIfBlank(_) => StepKind::RemoveFile,
            Self::Unstore(..) => StepKind::Unstore,
            Self::File(F::CreateOverlay(_) | F::LinkLayer { .. } | F::ImportLayer { .. } | F::PrepareCopy(_)) => {
                StepKind::CreateLayer
            }
            Self::File(F::CopyFile { .. } | F::CopyDisk(_)) => StepKind::CopyFile,
            Self::File(F::Protect(_)) => StepKind::Protect,
            Self::Domain(D::BeginCopies(_)) => StepKind::BeginCopy,
            Self::Domain(D::AbortCopies) => StepKind::AbortCopy,
            Self::Domain(D::ReplaceState { .. }) => StepKind::ReplaceState,
            Self::Freeze => StepKind::Freeze,
            Self::Thaw => StepKind::Thaw,
            Self::Seal(_) => StepKind::Seal,
            Self::AwaitCopies => StepKind::AwaitCopy,
            Self::MergeLayers => StepKind::MergeLayers,
            Self::Publish { .. } => StepKind::Publish,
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
