use hostler_core::domain::{Edit, Part};
use serde_json::json;

use super::*;

type Pci = (i32, i32, i32);

const NO_PCI: Pci = (-1, -1, -1);
const ROOT: Pci = (0, 4, 0);
/// libvirt has this disk on its bus 2, and the SCSI controller on its bus 3.
const HOME: Pci = (3, 0, 0);
const SCSI: Pci = (2, 0, 0);
const SATA: Pci = (0, 31, 2);

fn definition() -> Definition {
    let pci = |bus, slot, function| format!("<address type='pci' bus='{bus}' slot='{slot}' function='{function}'/>");
    let at = |target, unit| format!("<address type='drive' controller='0' bus='0' target='{target}' unit='{unit}'/>");
    let drive = |device, target, bus, serial, address: String| {
        format!(
            "<disk device='{device}'><source file='/srv/{target}'/><target dev='{target}' bus='{bus}'/>\
             <serial>{serial}</serial><alias name='alias-{target}'/>{address}</disk>"
        )
    };
    let controller = |bus, address: String| {
        format!("<controller type='{bus}' index='0'><alias name='{bus}0'/>{address}</controller>")
    };
    let devices = [
        drive("disk", "vda", "virtio", "root", pci("0x00", "0x04", "0x0")),
        drive("disk", "vdb", "virtio", "home", pci("0x02", "0x00", "0x0")),
        drive("disk", "sda", "scsi", "my_home", at(0, 1)),
        drive("disk", "sdb", "sata", "old", at(0, 1)),
        drive("disk", "sdc", "scsi", "twin", at(0, 2)),
        drive("disk", "sdd", "scsi", "twin", at(1, 2)),
        drive("cdrom", "sde", "sata", "cd", at(0, 2)),
        controller("scsi", pci("0x03", "0x00", "0x0")),
        controller("sata", pci("0x00", "0x1f", "0x2")),
    ];
    Definition::parse(&format!("<domain><devices>{}</devices></domain>", devices.concat())).unwrap()
}

fn pci_buses() -> Value {
    let behind_a_port = |alias, (bus, slot, function): Pci| {
        let device = json!({ "qdev_id": alias, "bus": bus, "slot": slot, "function": function });
        json!({ "qdev_id": "port", "bus": 0, "slot": 1, "function": bus, "pci_bridge": { "devices": [device] } })
    };
    json!([{ "bus": 0, "devices": [behind_a_port("alias-vdb", HOME), behind_a_port("scsi0", SCSI)] }])
}

fn disk((bus, slot, function): Pci, unit: u32) -> Value {
    let controller = json!({ "domain": 0, "bus": bus, "slot": slot, "function": function });
    json!({ "pci-controller": controller, "bus": 0, "target": 0, "unit": unit, "dev": "/dev/vda" })
}

fn disk_with_serial(serial: &str) -> Value {
    let mut disk = disk(NO_PCI, 0);
    disk["serial"] = json!(serial);
    disk
}

fn mount(name: &str, mount_point: &str, disks: &[Value]) -> Value {
    json!({ "name": name, "mountpoint": mount_point, "type": "ext4", "disk": disks })
}

fn mounted(mounts: &[Value]) -> Option<BTreeMap<String, String>> {
    mounted_drives(&json!(mounts), &definition(), &pci_buses())
}

/// The drives beneath one filesystem, with spaces between them.
fn drives_of(disks: &[Value]) -> Option<String> {
    let targets: Vec<String> = mounted(&[mount("dm-0", "/data", disks)])?.into_keys().collect();
    Some(targets.join(" "))
}

#[test]
fn without_udev_a_disk_is_found_by_the_guests_own_bus_numbers() {
    for (controller, unit, target) in [(ROOT, 0, "vda"), (HOME, 0, "vdb"), (SCSI, 1, "sda"), (SATA, 1, "sdb")] {
        assert_eq!(drives_of(&[disk(controller, unit)]).as_deref(), Some(target));
    }
}

#[test]
fn a_serial_names_its_disk_on_each_bus_and_the_end_of_one_names_no_other() {
    for (serial, target) in [
        ("home", "vdb"),
        ("my_home", "sda"),
        ("0QEMU_QEMU_HARDDISK_my_home", "sda"),
        ("QEMU_HARDDISK_old", "sdb"),
    ] {
        assert_eq!(drives_of(&[disk_with_serial(serial)]).as_deref(), Some(target));
    }
}

#[test]
fn a_volume_that_spans_disks_counts_for_each() {
    assert_eq!(drives_of(&[disk(HOME, 0), disk(SCSI, 1)]).as_deref(), Some("sda vdb"));
}

#[test]
fn a_mount_that_could_lie_on_a_drive_makes_the_answer_unknown() {
    for (what, disks) in [
        ("no disk", vec![]),
        ("no address", vec![disk(NO_PCI, 0)]),
        ("an empty position", vec![disk(SCSI, 7)]),
        ("a unit that two SCSI targets have", vec![disk(SCSI, 2)]),
        ("a serial that two disks have", vec![disk_with_serial("twin")]),
        ("one of two disks", vec![disk(HOME, 0), disk(NO_PCI, 0)]),
    ] {
        assert_eq!(drives_of(&disks), None, "{what}");
    }
}

#[test]
fn bus_numbers_are_not_guessed_when_qemu_does_not_give_them() {
    let reply = json!([mount("vdb", "/data", &[disk(HOME, 0)])]);
    assert_eq!(mounted_drives(&reply, &definition(), &Value::Null), None);
}

#[test]
fn a_mount_that_lies_on_no_drive_is_left_out() {
    let mounts = [
        mount("loop12", "/snap/core", &[]),
        mount("zram0", "/tmp", &[]),
        mount("nvme0n1p1", "/fast", &[disk((9, 0, 0), 0)]),
    ];
    assert_eq!(mounted(&mounts), Some(BTreeMap::new()));
}

#[test]
fn an_untied_mount_leaves_no_doubt_once_every_disk_is_known_to_be_mounted() {
    let twins = ["sdc", "sdd"].map(|target| Edit::remove(Part::drive(target)));
    let live = definition().edited(&twins).unwrap();
    let all = [disk(ROOT, 0), disk(HOME, 0), disk(SCSI, 1), disk(SATA, 1)];
    let reply = json!([mount("md0", "/", &all), mount("sdx", "/iscsi", &[disk(NO_PCI, 0)])]);
    assert_eq!(mounted_drives(&reply, &live, &pci_buses()).unwrap().len(), 4);
}

#[test]
fn the_shortest_mount_point_is_given_printable_and_bounded() {
    let on_home = |mount_point: &str| mount("vdb", mount_point, &[disk(HOME, 0)]);
    let shown = |mounts: &[Value]| mounted(mounts).unwrap().remove("vdb").unwrap();
    assert_eq!(shown(&[on_home("/var/lib/bound"), on_home("/home")]), "/home");
    assert_eq!(shown(&[on_home("/a\n\u{1b}[2J")]), r"/a\n\u{1b}[2J");
    assert_eq!(shown(&[on_home(&"é\n".repeat(100_000))]).chars().count(), 200);
}

#[test]
fn a_reply_that_makes_no_sense_is_unknown() {
    for reply in [json!(null), json!({}), json!([7]), json!([{ "mountpoint": "/" }])] {
        assert_eq!(mounted_drives(&reply, &definition(), &pci_buses()), None, "{reply}");
    }
}
