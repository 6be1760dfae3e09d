//! What a plan does, as data. Policy, the clients' rules and callers all read the same effects.

use crate::names::Name;
use crate::request::Disruption;
use crate::units::keywords;

keywords! {
    EffectKind {
        Create = "create",
        Delete = "delete",
        Adopt = "adopt",
        Release = "release",
        Power = "power",
        Set = "set",
        Label = "label",
        ReplaceRoot = "replace-root",
        DropRoot = "drop-root",
        CreateDisk = "create-disk",
        AttachDisk = "attach-disk",
        DetachDisk = "detach-disk",
        GrowDisk = "grow-disk",
        DeleteDisk = "delete-disk",
        Medium = "medium",
        Store = "store",
        Unstore = "unstore",
        CreateSnapshot = "create-snapshot",
        DeleteSnapshot = "delete-snapshot",
        RestoreDisk = "restore-disk",
        /// A disk's contents become available elsewhere: to a clone, in a backup or as an image.
        CopyDisk = "copy-disk",
        /// An overlay that the record did not know becomes the top of its disk.
        TakeIn = "take-in",
        /// A caller is let into the guest. The subject is `console`, `port`, `run`, `read` or `write`.
        Access = "access",
    }
}

keywords! {
    /// When an effect comes about.
    When {
        Now = "now",
        /// It is recorded now, and the guest gets it at its next cold boot.
        NextBoot = "next-boot",
        /// It is recorded now, and waits for a rebuild.
        Rebuild = "rebuild",
        /// Only if the guest misses its deadline, or keeps a tray locked.
        Fallback = "fallback",
        /// Only if the operation fails and is taken back.
        Undo = "undo",
    }
}

/// The value of a `power` effect that cuts the power or discards saved memory. The others are a workspace's states.
pub const FORCED_OFF: &str = "forced-off";

#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    /// `None` for the image store and the ISO catalogue.
    pub workspace: Option<Name>,
    pub kind: EffectKind,
    /// The spec key, label, serial, drive or stored name. Empty if the effect is about the whole workspace.
    pub subject: String,
    /// Values are written as a spec writes them. A digest stands in for secret text.
    pub before: Option<String>,
    pub after: Option<String>,
    pub when: When,
    pub disruption: Disruption,
    /// Bytes that a guest has written can no longer be recovered. A cut of the power counts. A file that the
    /// same plan made and takes back does not.
    pub loses_data: bool,
}

impl Effect {
    /// An effect that comes about now and disturbs nothing.
    pub fn new(kind: EffectKind, subject: impl ToString) -> Self {
        Self {
            workspace: None,
            kind,
            subject: subject.to_string(),
            before: None,
            after: None,
            when: When::Now,
            disruption: Disruption::None,
            loses_data: false,
        }
    }
}
