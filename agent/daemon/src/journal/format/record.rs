//! Stored records of workspaces, and entries of the catalogue.

use std::collections::BTreeMap;

use hostler_core::{layers, record, snapshot};

use super::convert::{stored_enum, stored_struct};
use super::spec::{Bus, Cache, DiskSpec, Expect, Format, Spec};
use super::values::{
    Digest, DriveName, HostPath, ImageSource, Labels, LoginName, Name, PlainName, SecretName, Sensitive, Serial,
    Sha512, Size, SshKey,
};

stored_enum! {
    Origin for record::Origin {
        Managed = "managed",
        Adopted = "adopted",
        Retired = "retired",
        Released = "released",
    }
}

stored_enum! {
    Shelf for record::Shelf {
        Isos = "iso",
        Images = "image",
    }
}

/// The shelf as the catalogue's table has it in its key.
pub fn shelf_key(shelf: record::Shelf) -> &'static str {
    match shelf {
        record::Shelf::Isos => "iso",
        record::Shelf::Images => "image",
    }
}

stored_struct! {
    Record for record::Record {
        name: Name,
        origin: Origin,
        uuid: String,
        created: i64,
        folder: HostPath,
        spec: Spec,
        labels: Labels,
        root: Option<Root>,
        kept_roots: Vec<Root>,
        disks: Vec<Disk>,
        iso_drives: Vec<DriveName>,
        seed: Option<Medium>,
        secrets_medium: Option<Medium>,
        secrets: BTreeMap<SecretName, Sensitive>,
        secrets_pending: bool,
        rebuild_key: Option<String>,
        garbage: Vec<HostPath>,
        needs_repair: Option<String>,
        #[serde(default, skip_serializing_if = "Layers::is_empty")]
        layers: Layers,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        snapshots: Vec<Snapshot>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        backups: Vec<(HostPath, i64)>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        thaw_owed: bool,
    } if_set {
        folder_mount: String,
    }
}

stored_struct! {
    Root for record::Root {
        path: HostPath,
        format: Format,
        image: Option<Image>,
        instance_id: Option<String>,
        ignition: Option<IgnitionFile>,
        element: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        ssh_keys: Vec<SshKey>,
    } if_set {
        machine_id: String,
    }
}

stored_struct! {
    Image for record::Image {
        source: ImageSource,
        digest: Digest,
    } if_set {
        sha512: Sha512,
        user: LoginName,
    }
}

stored_struct! {
    IgnitionFile for record::IgnitionFile {
        path: HostPath,
        key: String,
        digest: Digest,
    }
}

stored_struct! {
    Medium for record::Medium {
        target: DriveName,
        path: Option<HostPath>,
    }
}

stored_struct! {
    Disk for record::Disk {
        serial: Serial,
        path: HostPath,
        format: Format,
        size: Option<Size>,
        target: DriveName,
        bus: Bus,
        read_only: bool,
        cache: Option<Cache>,
        discard: bool,
        keep_owner: bool,
        expect: Expect,
        known_fs_uuid: Option<String>,
        known_mount: Option<String>,
        attached: bool,
    }
}

stored_struct! {
    #[derive(Default)]
    Layers for layers::Layers {
        overlays: Vec<Layer>,
    } if_set {
        merging: HostPath,
    }
}

impl Layers {
    fn is_empty(&self) -> bool {
        self.overlays.is_empty() && self.merging.is_none()
    }
}

stored_struct! {
    Layer for layers::Layer {
        path: HostPath,
        base: HostPath,
    }
}

stored_struct! {
    Snapshot for snapshot::Snapshot {
        name: PlainName,
        occasion: Occasion,
        created: i64,
        consistency: Consistency,
        spec: Spec,
        disks: Vec<SnapshotDisk>,
        not_covered: Vec<String>,
    } if_set {
        root: Root,
        nvram: HostPath,
        tpm: HostPath,
    }
}

stored_struct! {
    SnapshotDisk for snapshot::SnapshotDisk {
        spec: DiskSpec,
        layer: HostPath,
        attached: bool,
    } if_set {
        copy_of: HostPath,
    }
}

stored_enum! {
    Occasion for snapshot::Occasion {
        Manual = "manual",
        Schedule = "scheduled",
        Rebuild = "before-rebuild",
        Restore = "before-restore",
        Backup = "backup",
    }
}

stored_enum! {
    Consistency for snapshot::Consistency {
        Clean = "clean",
        Quiesced = "quiesced",
        Crash = "crash-consistent",
    }
}

stored_struct! {
    Entry for record::Entry {
        shelf: Shelf,
        name: PlainName,
        digest: Digest,
        source: String,
        created: i64,
    } if_set {
        sha512: Sha512,
        user: LoginName,
    }
}

stored_enum! {
    Change for record::Change {
        Save(record: Box<Record>) = "save",
        Forget(name: Name) = "forget",
        List(entry: Entry) = "list",
        Unlist(shelf: Shelf, name: PlainName) = "unlist",
    }
}
