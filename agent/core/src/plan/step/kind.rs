//! The kinds of action, and how the executor treats each.

use crate::domain::State;
use crate::units::keywords;

keywords! {
    /// What callers and plugins are told that a step is.
    StepKind {
        Store = "store",
        Unstore = "unstore",
        MakeFolder = "make-folder",
        RemoveFolder = "remove-folder",
        CreateRoot = "create-root",
        CreateDisk = "create-disk",
        WriteFile = "write-file",
        RemoveFile = "remove-file",
        Define = "define",
        Redefine = "redefine",
        Undefine = "undefine",
        Boot = "boot",
        Resume = "resume",
        Hibernate = "hibernate",
        ShutDown = "shut-down",
        PowerOff = "power-off",
        AwaitOff = "await-off",
        PlugDisk = "plug-disk",
        UnplugDisk = "unplug-disk",
        GrowDisk = "grow-disk",
        ChangeMedium = "change-medium",
        DeliverSecrets = "deliver-secrets",
        AwaitReady = "await-ready",
        Record = "record",
        CreateLayer = "create-layer",
        CopyFile = "copy-file",
        Protect = "protect",
        Freeze = "freeze",
        Thaw = "thaw",
        Seal = "seal",
        BeginCopy = "begin-copy",
        AwaitCopy = "await-copy",
        AbortCopy = "abort-copy",
        ReplaceState = "replace-state",
        MergeLayers = "merge-layers",
        Publish = "publish",
        Tune = "tune",
    }
}

/// What can end a step while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// It is one short call, which is left to finish.
    Nothing,
    /// Only a cut of the power ends the job that it has begun.
    ForcedStop,
    /// It waits for a guest, or copies a file that gets its name only once it is whole.
    Cancel,
    /// It watches for a cancel itself, since it has a job to end before it returns.
    ByItself,
}

impl StepKind {
    pub fn interruption(self) -> Interruption {
        match self {
            Self::Store
            | Self::CreateRoot
            | Self::ShutDown
            | Self::AwaitOff
            | Self::UnplugDisk
            | Self::DeliverSecrets
            | Self::AwaitReady
            | Self::CreateLayer
            | Self::CopyFile
            | Self::Freeze
            | Self::AwaitCopy
            | Self::Publish => Interruption::Cancel,
            Self::MergeLayers => Interruption::ByItself,
            Self::Hibernate => Interruption::ForcedStop,
            Self::Unstore
            | Self::MakeFolder
            | Self::RemoveFolder
            | Self::CreateDisk
            | Self::WriteFile
            | Self::RemoveFile
            | Self::Define
            | Self::Redefine
            | Self::Undefine
            | Self::Boot
            | Self::Resume
            | Self::PowerOff
            | Self::PlugDisk
            | Self::Tune
            | Self::GrowDisk
            | Self::ChangeMedium
            | Self::Record
            | Self::Protect
            | Self::Thaw
            | Self::Seal
            | Self::BeginCopy
            | Self::AbortCopy
            | Self::ReplaceState => Interruption::Nothing,
        }
    }

    /// Whether a step that libvirt's absence has cut short must be repeated, and can be neither given up nor cancelled.
    /// After a seal the guest may be writing to the overlays already, and only a repeat finds that out.
    pub fn must_outlast_outage(self) -> bool {
        self == Self::Seal
    }

    /// The state in which a step of this kind leaves its domain. `None` if it does not change the state.
    pub fn resulting_state(self) -> Option<State> {
        match self {
            Self::Boot | Self::Resume => Some(State::Running),
            Self::Define | Self::ShutDown | Self::PowerOff | Self::AwaitOff => Some(State::Off),
            Self::Hibernate => Some(State::Saved),
            Self::Undefine => Some(State::Absent),
            Self::Store
            | Self::Unstore
            | Self::MakeFolder
            | Self::RemoveFolder
            | Self::CreateRoot
            | Self::CreateDisk
            | Self::WriteFile
            | Self::RemoveFile
            | Self::Redefine
            | Self::PlugDisk
            | Self::Tune
            | Self::UnplugDisk
            | Self::GrowDisk
            | Self::ChangeMedium
            | Self::DeliverSecrets
            | Self::AwaitReady
            | Self::Record
            | Self::Freeze
            | Self::Thaw
            | Self::Seal
            | Self::BeginCopy
            | Self::AwaitCopy
            | Self::AbortCopy
            | Self::ReplaceState
            | Self::MergeLayers
            | Self::CreateLayer
            | Self::CopyFile
            | Self::Protect
            | Self::Publish => None,
        }
    }

    /// Whether a step of this kind changes files and no domain.
    pub fn is_about_files(self) -> bool {
        match self {
            Self::Store
            | Self::Unstore
            | Self::MakeFolder
            | Self::RemoveFolder
            | Self::CreateRoot
            | Self::CreateDisk
            | Self::WriteFile
            | Self::RemoveFile
            | Self::CreateLayer
            | Self::CopyFile
            | Self::Protect
            | Self::Publish => true,
            Self::Define
            | Self::Redefine
            | Self::Undefine
            | Self::Boot
            | Self::Resume
            | Self::Hibernate
            | Self::ShutDown
            | Self::PowerOff
            | Self::AwaitOff
            | Self::PlugDisk
            | Self::Tune
            | Self::UnplugDisk
            | Self::GrowDisk
            | Self::ChangeMedium
            | Self::DeliverSecrets
            | Self::AwaitReady
            | Self::Record
            | Self::Freeze
            | Self::Thaw
            | Self::Seal
            | Self::BeginCopy
            | Self::AwaitCopy
            | Self::AbortCopy
            | Self::ReplaceState
            | Self::MergeLayers => false,
        }
    }
}
