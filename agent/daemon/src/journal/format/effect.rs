//! The stored effects of an operation's plan.

use hostler_core::effect;

use super::convert::{stored_enum, stored_struct};
use super::request::Disruption;
use super::values::Name;

stored_struct! {
    Effect for effect::Effect {
        kind: EffectKind,
        subject: String,
        when: When,
        disruption: Disruption,
        loses_data: bool,
    } if_set {
        workspace: Name,
        before: String,
        after: String,
    }
}

stored_enum! {
    EffectKind for effect::EffectKind {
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
        CopyDisk = "copy-disk",
        TakeIn = "take-in",
        Access = "access",
    }
}

stored_enum! {
    When for effect::When {
        Now = "now",
        NextBoot = "next-boot",
        Rebuild = "rebuild",
        Fallback = "fallback",
        Undo = "undo",
    }
}
