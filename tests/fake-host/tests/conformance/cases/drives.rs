//! Plugging, unplugging, limiting and growing disks, and changing media, in each state.

use hostler_core::domain::{State, Tunable, Tuning};
use hostler_core::names::HostPath;
use hostler_core::observed::Look;
use hostler_core::plan::{DomainAction, FileAction};
use hostler_core::spec::Format;
use hostler_core::units::Size;
use hostlerd::host::{HostErrorKind, Swap};

use crate::scene::{BOOT, Scene, assert_fails, cdrom, disk, power_off};
use crate::stage::System;

const VM: &str = "vm";

pub fn plug(target: &str, bus: &str, path: &HostPath) -> DomainAction {
    DomainAction::Plug {
        target: target.to_owned(),
        element: disk(target, bus, path),
    }
}

pub fn unplug(target: &str) -> DomainAction {
    DomainAction::Unplug {
        target: target.to_owned(),
    }
}

pub async fn new_disk(scene: &Scene, name: &str) -> HostPath {
    let path = scene.path(&format!("{name}.qcow2"));
    let create = FileAction::CreateDisk {
        path: path.clone(),
        format: Format::Qcow2,
        size: Size::mib(1),
    };
    scene.files_change(create).await;
    path
}

fn grow(path: &HostPath, mib: u64) -> DomainAction {
    DomainAction::Grow {
        path: path.clone(),
        format: Format::Qcow2,
        size: Size::mib(mib),
    }
}

fn limits(target: &str, values: &[(&str, u64)]) -> Tuning {
    Tuning {
        subject: Tunable::Disk(target.to_owned()),
        values: values
            .iter()
            .map(|(name, value)| ((*name).to_owned(), *value))
            .collect(),
    }
}

async fn size_of(scene: &Scene, path: &HostPath) -> Option<Size> {
    scene.look(path, Look::Disk(Format::Qcow2)).await.size()
}

pub async fn drives_change_as_the_state_allows(scene: &Scene) {
    without_a_qemu_process(scene, "when-absent").await;
    scene.define(VM, System::BootSector, &cdrom(None)).await;
    without_a_qemu_process(scene, "when-off").await;

    scene.changes(VM, BOOT, State::Running).await;
    with_a_qemu_process(scene, "when-running").await;
    what_qemu_cannot_use_is_refused(scene).await;
    scene.stage.pause(VM);
    with_a_qemu_process(scene, "when-paused").await;

    scene.changes(VM, DomainAction::Hibernate, State::Saved).await;
    without_a_qemu_process(scene, "when-saved").await;
    let image = scene.domain(VM).await.live.unwrap();
    assert!(image.drive("sdb").is_none() && image.drive("vda").is_some());
}

/// Only growing has anything to do. The rest is left to the persistent definition.
async fn without_a_qemu_process(scene: &Scene, label: &str) {
    let data = new_disk(scene, label).await;
    scene.accepts(VM, plug("sdb", "scsi", &data)).await;
    scene.accepts(VM, unplug("vda")).await;
    scene
        .accepts(VM, DomainAction::Tune(limits("vda", &[("total_iops_sec", 9)])))
        .await;
    let iso = scene.path("missing.iso");
    assert_eq!(scene.swap(VM, Some(&iso), false).await.unwrap(), Swap::Done);

    scene.accepts(VM, grow(&data, 3)).await;
    scene.accepts(VM, grow(&data, 2)).await;
    assert_eq!(size_of(scene, &data).await, Some(Size::mib(3)), "a disk never shrinks");
    scene.refuses(VM, grow(&scene.path("missing.qcow2"), 2)).await;
}

async fn with_a_qemu_process(scene: &Scene, label: &str) {
    let data = new_disk(scene, label).await;
    scene.accepts(VM, plug("sdb", "scsi", &data)).await;
    assert_eq!(scene.file_in(VM, "sdb").await.as_ref(), Some(&data));
    assert!(scene.domain(VM).await.persistent.drive("sdb").is_none());

    scene.accepts(VM, grow(&data, 2)).await;
    assert_eq!(size_of(scene, &data).await, Some(Size::mib(2)));
    scene.refuses("another", grow(&data, 3)).await;

    let with_burst = [
        ("read_bytes_sec", 4096),
        ("read_bytes_sec_max", 8192),
        ("total_iops_sec", 9),
    ];
    for values in [&with_burst[..], &[("total_bytes_sec", 1024)], &with_burst, &[]] {
        let tuning = limits("sdb", values);
        scene.accepts(VM, DomainAction::Tune(tuning.clone())).await;
        assert_eq!(scene.live(VM).await.tuning_of(&tuning.subject), Some(tuning));
    }
    scene.accepts(VM, DomainAction::Tune(limits("sdz", &with_burst))).await;

    // A SCSI disk leaves without the guest's consent.
    scene.accepts(VM, unplug("sdb")).await;
    assert_eq!(scene.file_in(VM, "sdb").await, None);

    let iso = scene.stage.iso(label);
    for file in [Some(&iso), Some(&iso), None, None] {
        assert_eq!(scene.swap(VM, file, false).await.unwrap(), Swap::Done);
        assert_eq!(scene.file_in(VM, "sda").await.as_ref(), file);
        assert!(!scene.domain(VM).await.persistent.refers_to(&iso));
    }
}

async fn what_qemu_cannot_use_is_refused(scene: &Scene) {
    let data = new_disk(scene, "refused").await;
    let missing = scene.path("missing.raw");
    for action in [
        plug("vda", "virtio", &data),
        plug("sdc", "sata", &data),
        plug("sdb", "scsi", &missing),
    ] {
        scene.refuses(VM, action).await;
    }
    assert_fails(scene.swap(VM, Some(&missing), false).await);
    let live = scene.live(VM).await;
    assert!(!live.refers_to(&data) && !live.refers_to(&missing));
}

pub async fn a_disk_that_the_guest_keeps_times_out_and_stays(scene: &Scene) {
    let data = new_disk(scene, "data").await;
    let devices = disk("vdb", "virtio", &data);
    scene.define(VM, System::BootSector, &devices).await;
    scene.boot(VM).await;
    let without_an_agent = scene.host.mounted_drives(VM, &scene.live(VM).await).await;
    assert_eq!(without_an_agent, None);
    // A paused guest costs no processor time while the host waits for it.
    scene.stage.pause(VM);
    let error = scene.try_change(VM, &unplug("vdb")).await.unwrap_err();
    assert_eq!(error.kind(), HostErrorKind::TimedOut);
    assert!(error.to_string().ends_with("; unmount it and try again"), "{error}");
    assert_eq!(scene.file_in(VM, "vdb").await, Some(data));
    scene.changes(VM, power_off(), State::Off).await;
}
