//! The stored request, which is also what a fingerprint is taken of.
//!
//! The order of the fields is part of the format. A field that is added must be optional and left out when unset, or
//! every request id from before the upgrade would seem to have been used for another request.

use hostler_core::{download, names, record, request};

use super::convert::{NotStored, stored_enum, stored_struct};
use super::json::encode;
use super::spec::{DiskSpec, Format, Spec};
use super::values::{
    Digest, DriveName, LabelKey, Labels, Line, LoginName, Manifest, Name, PlainName, Serial, Sha512, Size, Span,
    SpecKey, Url,
};

/// Equal for two requests that ask the same, secrets aside, whichever version of the agent received them.
pub fn fingerprint(request: &request::Request) -> names::Digest {
    names::Digest::of(encode::<Request>(request))
}

stored_enum! {
    Disruption for request::Disruption {
        None = "none",
        Live = "live",
        Shutdown = "shutdown",
        Reimage = "reimage",
        Destroy = "destroy",
    }
}

stored_enum! {
    Verb for request::Verb {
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
        Observe = "observe",
    }
}

stored_enum! {
    Force for request::Force {
        ByPolicy = "by-policy",
        Now = "now",
        Never = "never",
    }
}

stored_enum! {
    Disposal for request::Disposal {
        Delete = "delete",
        Keep = "keep",
    }
}

stored_enum! {
    FinalPower for request::FinalPower {
        Running = "running",
        Off = "off",
        Saved = "saved",
    }
}

stored_struct! {
    Request for request::Request {
        command: Command,
        ceiling: Option<Disruption>,
        force: Force,
        timeout: Option<Span>,
    } if_set {
        expect_plan: Digest,
        claim: Line,
        overrides: Overrides,
    }
}

stored_struct! {
    Overrides for request::Overrides {
        names: Vec<Line>,
        reason: Line,
    }
}

stored_struct! {
    ImageOrigin for download::ImageOrigin {
        url: Url,
        proof: Proof,
    }
}

stored_enum! {
    Proof for download::Proof {
        Sha512(sha512: Sha512) = "sha512",
        List(url: Url) = "list",
    }
}

stored_enum! {
    Command for request::Command {
        Workspace(name: Name, task: Box<Task>) = "workspace",
        PutIso { name: PlainName, digest: Digest, url: Option<Url> } = "put-iso",
        RemoveIso { name: PlainName, eject: bool } = "remove-iso",
        PutImage {
            name: PlainName,
            digest: Digest,
            url: Option<Url>,
            #[serde(skip_serializing_if = "Option::is_none")]
            format: Option<Format>,
            #[serde(skip_serializing_if = "Option::is_none")]
            user: Option<LoginName>,
        } = "put-image",
        PullImage {
            name: PlainName,
            origin: Option<ImageOrigin>,
            format: Option<Format>,
            user: Option<LoginName>,
        } = "pull-image",
        RemoveImage { name: PlainName } = "remove-image",
        PruneImages { all: bool } = "prune-images",
    }
}

stored_enum! {
    Task for request::Task {
        Start {
            spec: Option<Spec>,
            #[serde(skip)]
            secrets: NotStored<record::Secrets>,
            rebuild_key: Option<String>,
        } = "start",
        Update { spec: Option<Spec>, unset: Vec<SpecKey> } = "update",
        Apply {
            spec: Spec,
            unset: Vec<SpecKey>,
            detach: Vec<Serial>,
            #[serde(skip)]
            secrets: NotStored<record::Secrets>,
            rebuild_key: Option<String>,
            power: FinalPower,
        } = "apply",
        Restart = "restart",
        Stop { hibernate: bool, if_exists: bool } = "stop",
        Rebuild { spec: Option<Spec> } = "rebuild",
        Rollback = "rollback",
        AttachDisk { disk: DiskSpec, next_boot: bool } = "attach-disk",
        MoveDisk { source: Name, disk: DiskSpec, next_boot: bool } = "move-disk",
        DetachDisk { serial: Serial, next_boot: bool, delete: bool } = "detach-disk",
        ResizeDisk { serial: Serial, size: Size } = "resize-disk",
        Delete { disks: Option<Disposal> } = "delete",
        Label { set: Labels, remove: Vec<LabelKey> } = "label",
        Adopt = "adopt",
        AdoptWithLabels { labels: Labels } = "adopt-with-labels",
        Release = "release",
        InsertIso { iso: PlainName, target: Option<DriveName> } = "insert-iso",
        EjectIso { target: Option<DriveName> } = "eject-iso",
        Drain { hibernate: bool, for_shutdown: bool } = "drain",
        Resume { keep_trying: bool } = "resume",
        Revive = "revive",
        CreateSnapshot { snapshot: Option<PlainName> } = "create-snapshot",
        RemoveSnapshot { snapshot: PlainName } = "remove-snapshot",
        RestoreSnapshot { snapshot: PlainName } = "restore-snapshot",
        Clone { source: Name, snapshot: Option<PlainName> } = "clone",
        PublishImage { image: PlainName, snapshot: Option<PlainName> } = "publish-image",
        BeginBackup { id: PlainName, external: bool } = "begin-backup",
        FinishBackup { id: PlainName, is_whole: bool } = "finish-backup",
        RestoreBackup { manifest: Box<Manifest>, spec: Spec } = "restore-backup",
    }
}
