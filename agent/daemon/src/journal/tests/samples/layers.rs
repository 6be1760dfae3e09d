//! The part of [`added_in_2`](super::added_in_2) that is about layers, snapshots and backups.

use hostler_core::backup::Manifest;
use hostler_core::domain::jobs::DiskCopy;
use hostler_core::layers::{Layer, Layers};
use hostler_core::plan::{Action, Backing, DomainAction, FileAction, StateSource};
use hostler_core::record::{Change, Origin, Record, Root};
use hostler_core::request::{Request, Task};
use hostler_core::snapshot::{Snapshot, SnapshotDisk};
use hostler_core::spec::{AutoSnapshots, Spec};

use super::words::{digest, even, nth, some, value};
use super::{records, specs};

const MANIFEST: &str = include_str!("../../../../../../tests/fixtures/manifest-1.json");

fn layer() -> Layer {
    Layer {
        path: value("/srv/dev/root-2.qcow2"),
        base: value("/srv/dev/root-1.qcow2"),
    }
}

pub fn record(name: &str, origin: Origin) -> Record {
    Record {
        layers: Layers {
            overlays: vec![layer()],
            merging: Some(layer().path),
        },
        snapshots: (0..5).map(snapshot).collect(),
        backups: vec![(layer().base, 1_790_000_200)],
        thaw_owed: true,
        ..records::blank(name, origin)
    }
}

fn snapshot(number: usize) -> Snapshot {
    let root = Root {
        path: layer().base,
        format: value("qcow2"),
        image: None,
        instance_id: None,
        ignition: None,
        element: None,
        machine_id: some("6f1c2d3e000040008000000000000001"),
        ssh_keys: Vec::new(),
    };
    let disk = SnapshotDisk {
        spec: specs::bare_disk(),
        layer: value("/srv/dev/disk-home.qcow2"),
        attached: even(number),
        copy_of: even(number).then(|| value("/mnt/ssd/db.raw")),
    };
    let automatic = AutoSnapshots {
        before_rebuild: (number < 2).then(|| even(number)),
        every: even(number).then(|| value("24h")),
        keep: even(number).then_some(7),
    };
    Snapshot {
        name: value(&format!("snapshot-{number}")),
        occasion: nth("manual scheduled before-rebuild before-restore backup", number),
        created: 1_790_000_100,
        consistency: nth("clean quiesced crash-consistent", number),
        spec: Spec {
            snapshots: Some(automatic),
            ..Spec::default()
        },
        root: even(number).then_some(root),
        disks: vec![disk],
        nvram: even(number).then(|| value("/srv/dev/nvram-1.fd")),
        tpm: even(number).then(|| value("/srv/dev/tpm-1.state")),
        not_covered: vec![value("db")],
    }
}

pub fn requests() -> Vec<Request> {
    let mut tasks = vec![
        Task::RemoveSnapshot { snapshot: value("old") },
        Task::RestoreSnapshot { snapshot: value("old") },
        Task::RestoreBackup {
            manifest: Box::new(Manifest::parse(MANIFEST).unwrap()),
            spec: Spec::default(),
        },
    ];
    for flag in [true, false] {
        let snapshot = || flag.then(|| value("old"));
        tasks.extend([
            Task::CreateSnapshot { snapshot: snapshot() },
            Task::Clone {
                source: value("base"),
                snapshot: snapshot(),
            },
            Task::PublishImage {
                image: value("golden"),
                snapshot: snapshot(),
            },
            Task::BeginBackup {
                id: value("nightly"),
                external: flag,
            },
            Task::FinishBackup {
                id: value("nightly"),
                is_whole: flag,
            },
        ]);
    }
    tasks
        .into_iter()
        .map(|task| Request::plain(value("dev"), task))
        .collect()
}

pub fn actions() -> Vec<Action> {
    let Layer { path, base } = layer();
    let copy = DiskCopy {
        from: value("/mnt/ssd/db.raw"),
        format: value("raw"),
        path: value("/srv/dev/copy-db-1.qcow2"),
    };
    let mut settled = record("dev", Origin::Managed);
    settled.layers.merging = None;

    let mut all = vec![
        Action::Freeze,
        Action::Thaw,
        Action::Seal(vec![layer()]),
        Action::AwaitCopies,
        Action::MergeLayers,
        Action::Publish {
            image: value("golden"),
            layer: base.clone(),
        },
        Action::Commit(vec![Change::Save(Box::new(settled))]),
        FileAction::CreateOverlay(layer()).into(),
        FileAction::LinkLayer {
            path: value("/srv/clone/root-1.qcow2"),
            from: base.clone(),
        }
        .into(),
        FileAction::CopyFile {
            path: value("/srv/dev/nvram-1.fd"),
            from: value("/srv/dev/nvram.fd"),
        }
        .into(),
        FileAction::CopyDisk(copy.clone()).into(),
        FileAction::PrepareCopy(copy.clone()).into(),
        FileAction::Protect(vec![base.clone()]).into(),
        DomainAction::BeginCopies(vec![copy]).into(),
        DomainAction::AbortCopies.into(),
    ];
    for backing in [Backing::Nothing, Backing::Layer(base), Backing::Image(digest("base"))] {
        all.push(
            FileAction::ImportLayer {
                path: path.clone(),
                upload: digest("layer"),
                largest: (backing == Backing::Nothing).then(|| hostler_core::units::Size::mib(8)),
                backing,
            }
            .into(),
        );
    }
    for source in [
        StateSource::Nothing,
        StateSource::File(value("/srv/dev/nvram-1.fd")),
        StateSource::Upload(digest("nvram")),
    ] {
        all.push(
            DomainAction::ReplaceState {
                path: value("/srv/dev/nvram.fd"),
                source,
            }
            .into(),
        );
    }
    all
}
