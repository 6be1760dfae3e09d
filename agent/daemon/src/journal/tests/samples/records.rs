use hostler_core::names::HostPath;
use hostler_core::record::{Disk, Entry, IgnitionFile, Image, Medium, Origin, Record, Root, Shelf};
use hostler_core::spec::{Expect, Format};

use super::specs::{self, BUSES, CACHES, IMAGES};
use super::words::{digest, nth, sensitive, some, value};

/// In the order of their names.
pub fn records() -> Vec<Record> {
    vec![adopted(), managed(), retired()]
}

/// In the order of the catalogue.
pub fn entries() -> Vec<Entry> {
    let entry = |shelf, name: &str, source: &str| Entry {
        shelf,
        name: value(name),
        digest: digest(name),
        source: source.to_owned(),
        created: 1_790_000_001,
        sha512: None,
        user: None,
    };
    vec![
        entry(Shelf::Isos, "tools", "upload"),
        entry(Shelf::Images, "base", "https://example.org/base.qcow2"),
    ]
}

pub fn blank(name: &str, origin: Origin) -> Record {
    let uuid = "6f1c2d3e-0000-4000-8000-000000000001".to_owned();
    let folder = value(&format!("/var/lib/hostler/workspaces/{name}"));
    Record::new(value(name), origin, uuid, 1_790_000_000, folder)
}

/// Every optional field is set.
fn managed() -> Record {
    let mut record = blank("dev", Origin::Managed);
    let folder = record.folder.clone();
    record.spec = specs::full(0);
    record.labels = specs::labels();
    record.root = Some(root(&folder, 0));
    record.kept_roots = vec![root(&folder, 1), root(&folder, 2)];
    record.disks = vec![external_disk(), detached_disk(&folder)];
    record.iso_drives = vec![value("sda"), value("sdb")];
    record.seed = Some(Medium {
        target: value("sdd"),
        path: Some(folder.join("seed-1.iso")),
    });
    record.secrets_medium = Some(Medium {
        target: value("sde"),
        path: None,
    });
    record.secrets = [(value("TOKEN"), sensitive("not a real token"))].into();
    record.secrets_pending = true;
    record.rebuild_key = some("first");
    record.garbage = vec![folder.join("seed-0.iso")];
    record.needs_repair = some("a failed rebuild could not be taken back");
    record
}

/// It was rebuilt once, so its own root is among the kept ones.
fn adopted() -> Record {
    let mut record = blank("adopted", Origin::Adopted);
    record.spec = specs::hollow();
    record.root = Some(root(&record.folder, 1));
    record.kept_roots = vec![Root {
        path: value("/var/lib/libvirt/images/own.raw"),
        format: Format::Raw,
        image: None,
        instance_id: None,
        ignition: None,
        element: some("<disk type='file'><target dev='vda'/></disk>"),
        machine_id: None,
        ssh_keys: Vec::new(),
    }];
    record
}

pub fn retired() -> Record {
    let mut record = blank("gone", Origin::Retired);
    record.disks = vec![detached_disk(&record.folder)];
    record
}

fn root(folder: &HostPath, number: usize) -> Root {
    Root {
        path: folder.join(&format!("root-{number}.qcow2")),
        format: Format::Qcow2,
        image: Some(Image {
            source: nth(IMAGES, number),
            digest: digest("image"),
            sha512: None,
            user: None,
        }),
        instance_id: Some(format!("instance-{number}")),
        ignition: Some(IgnitionFile {
            path: folder.join(&format!("ignition-{number}.json")),
            key: value("opt/com.coreos/config"),
            digest: digest("ignition"),
        }),
        element: None,
        machine_id: None,
        ssh_keys: Vec::new(),
    }
}

fn external_disk() -> Disk {
    Disk {
        serial: value("db"),
        path: value("/mnt/ssd/db.raw"),
        format: Format::Raw,
        size: None,
        target: value("sdc"),
        bus: nth(BUSES, 1),
        read_only: true,
        cache: Some(nth(CACHES, 0)),
        discard: false,
        keep_owner: true,
        expect: specs::expect(),
        known_fs_uuid: some("0b1c-known"),
        known_mount: some("/mnt/known"),
        attached: true,
    }
}

fn detached_disk(folder: &HostPath) -> Disk {
    Disk {
        serial: value("home"),
        path: folder.join("disk-home.qcow2"),
        format: Format::Qcow2,
        size: some("50GiB"),
        target: value("vdb"),
        bus: nth(BUSES, 0),
        read_only: false,
        cache: None,
        discard: true,
        keep_owner: false,
        expect: Expect::default(),
        known_fs_uuid: None,
        known_mount: None,
        attached: false,
    }
}
