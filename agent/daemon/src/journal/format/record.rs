//! Stored records of workspaces, and entries of the catalogue.

use std::collections::BTreeMap;

use hostler_core::record;

use super::convert::{stored_enum, stored_struct};
use super::spec::{Bus, Cache, Expect, Format, Spec};
use super::values::{
    Digest, DriveName, HostPath, ImageSource, Labels, Name, PlainName, SecretName, Sensitive, Serial, Size,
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
    }
}

stored_struct! {
    Image for record::Image {
        source: ImageSource,
        digest: Digest,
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
    Entry for record::Entry {
        shelf: Shelf,
        name: PlainName,
        digest: Digest,
        source: String,
        created: i64,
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
