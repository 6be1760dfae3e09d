//! What a step relies on. The executor looks again just before the step acts, since the host may have changed.

use crate::names::HostPath;
use crate::observed::FileId;

/// One of a domain's two definitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Persistent,
    Live,
}

/// Each guard holds before its step and after it too, so that the step can be repeated and undone.
#[derive(Clone, Debug, PartialEq)]
pub enum Guard {
    /// If there is a domain of the workspace's name, it has this UUID.
    Domain { uuid: String },
    /// The drive is absent or empty, or it holds one of these files.
    Drive {
        side: Side,
        target: String,
        files: Vec<HostPath>,
    },
    /// The path still leads to the file that passed the storage check.
    File { path: HostPath, id: FileId },
    /// The path still lies on the filesystem at this mount point.
    Mount { path: HostPath, mount: String },
}
