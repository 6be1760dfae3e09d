//! What a step relies on. The executor looks again just before the step acts, since the host may have changed.

use crate::domain::setting::Setting;
use crate::domain::{Part, State};
use crate::names::{Digest, HostPath};
use crate::observed::FileId;

/// One of a domain's two definitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Persistent,
    Live,
}

/// Each guard but `Parts` holds before its step and after it too, so that the step can be repeated and undone.
#[derive(Clone, Debug, PartialEq)]
pub enum Guard {
    /// If there is a domain of the workspace's name, it has this UUID.
    Domain { uuid: String },
    /// The guest is still in this state, or there is none.
    Power { state: State },
    /// The parts of the persistent definition that the step replaces have this digest. libvirt rewrites what it is
    /// given, so this can be checked only before the first attempt.
    Parts { parts: Vec<Part>, digest: Digest },
    /// The setting has one of these values in the persistent definition. `parts` are those that its edits replace.
    Setting {
        setting: Setting,
        values: Vec<String>,
        parts: Vec<Part>,
    },
    /// The drive is absent or empty, or it holds one of these files.
    Drive {
        side: Side,
        target: String,
        files: Vec<HostPath>,
    },
    /// The persistent definition has no disk but these, which passed the storage check or are new.
    Disks { files: Vec<HostPath> },
    /// libvirt has no snapshot of the domain, which would hold its root.
    NoSnapshots,
    /// The path still leads to the file that passed the storage check.
    File { path: HostPath, id: FileId },
    /// The path still lies on the filesystem at this mount point.
    Mount { path: HostPath, mount: String },
}
