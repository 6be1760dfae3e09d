//! Which drives a guest has mounted.

use std::collections::BTreeMap;

use hostler_core::domain::State;
use hostler_core::plan::{DomainAction, FileAction};

use super::drives::unplug;
use crate::scene::{Scene, disk, eventually, power_off};
use crate::stage::System;

const VM: &str = "vm";
const FS_UUID: &str = "0a0b0c0d-1111-4222-8333-444455556666";

/// Each drive's target, which is its serial too, and its bus.
const DRIVES: [(&str, &str); 4] = [("vdb", "virtio"), ("vdc", "virtio"), ("sdb", "scsi"), ("sdc", "sata")];

/// The firmware numbers the buses by their slots, so the guest's numbers for these ports are not libvirt's indexes.
const PORTS_IN_REVERSE: &str = "
    <controller type='pci' index='1' model='pcie-root-port'><address type='pci' bus='0' slot='0x12'/></controller>
    <controller type='pci' index='2' model='pcie-root-port'><address type='pci' bus='0' slot='0x11'/></controller>
    <controller type='pci' index='3' model='pcie-root-port'><address type='pci' bus='0' slot='0x10'/></controller>";

fn new_drive(scene: &Scene, target: &str, bus: &str) -> String {
    let path = scene.path(&format!("{target}.raw"));
    scene.stage.make_ext4_disk(&path, FS_UUID);
    disk(target, bus, &path).replace("</disk>", &format!("<serial>{target}</serial></disk>"))
}

/// Leaves the root out, of which the real guest has mounted a partition.
async fn mounted(scene: &Scene) -> Option<BTreeMap<String, String>> {
    let mut mounted = scene.host.mounted_drives(VM, &scene.live(VM).await).await?;
    mounted.remove("vda");
    Some(mounted)
}

/// The agent of an emulated guest on a busy machine may miss the host's short deadline, so this asks again.
async fn assert_mounted(scene: &Scene, expected: &BTreeMap<String, String>) {
    let mut answer = None;
    eventually("the guest agent lists the mounts", async || {
        answer = mounted(scene).await;
        answer.is_some()
    })
    .await;
    assert_eq!(answer.as_ref(), Some(expected));
}

pub async fn a_guest_agent_tells_which_drives_are_mounted(scene: &Scene) {
    let drives = DRIVES.map(|(target, bus)| new_drive(scene, target, bus));
    let root = scene.stage.image(System::LinuxWithSata);
    let xml = scene.xml(VM, &root, &(drives.concat() + PORTS_IN_REVERSE));
    let xml = xml.replace("machine='pc'", "machine='q35'");
    scene.files_change(FileAction::MakeFolder(scene.folder_of(VM))).await;
    scene.changes(VM, DomainAction::Define { xml }, State::Off).await;
    scene.boot(VM).await;

    let mut expected = BTreeMap::new();
    assert_mounted(scene, &expected).await;
    for (target, _) in DRIVES {
        let mount_point = format!("/mnt/my {target}");
        scene.stage.mount_in_guest(VM, target, &mount_point);
        expected.insert(target.to_owned(), mount_point);
        assert_mounted(scene, &expected).await;
    }
    for target in ["vdb", "sdb"] {
        let mount_point = expected.remove(target).unwrap();
        scene.stage.unmount_in_guest(VM, target, &mount_point);
        assert_mounted(scene, &expected).await;
    }
    scene.accepts(VM, unplug("sdb")).await;
    assert_mounted(scene, &expected).await;

    another_tool_attaches_a_drive_to_both_definitions(scene).await;
    scene.stage.mount_in_guest(VM, "sdd", "/late");
    expected.insert("sdd".to_owned(), "/late".to_owned());
    assert_mounted(scene, &expected).await;

    scene.stage.pause(VM);
    assert_eq!(mounted(scene).await, None);
    let live = scene.live(VM).await;
    scene.changes(VM, power_off(), State::Off).await;
    assert_eq!(scene.host.mounted_drives(VM, &live).await, None);
}

async fn another_tool_attaches_a_drive_to_both_definitions(scene: &Scene) {
    scene.stage.attach(VM, &new_drive(scene, "sdd", "scsi"));
    let domain = scene.domain(VM).await;
    for definition in [domain.live.unwrap(), domain.persistent] {
        assert_eq!(definition.drive("sdd").unwrap().path, Some(scene.path("sdd.raw")));
    }
}
