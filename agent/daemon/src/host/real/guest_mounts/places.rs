//! Where a guest finds each of its drives.
//!
//! libvirt's `bus` of a PCI address is the index of a controller, while the guest's firmware numbers the buses itself.
//! The two differ once a bridge lies behind another, so the guest's numbers are read from QEMU.

use std::collections::BTreeMap;

use hostler_core::domain::{Definition, Drive};
use roxmltree::{Document, Node};
use serde::Deserialize;
use serde_json::Value;

/// As the guest numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct PciAddress {
    bus: u8,
    slot: u8,
    function: u8,
}

/// A drive's position on its controller. It is all zeros for a virtio disk, which is a controller of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub bus: u64,
    pub target: u64,
    pub unit: u64,
}

pub struct Place<'a> {
    pub drive: &'a Drive,
    /// `None` if it is unknown, as for a USB disk.
    pub controller: Option<PciAddress>,
    pub position: Position,
}

/// One place for each drive. `pci_buses` is QEMU's reply to `query-pci`, or null if it gave none.
pub fn of_drives<'a>(live: &'a Definition, pci_buses: &Value) -> Option<Vec<Place<'a>>> {
    let mut by_alias = BTreeMap::new();
    for bus in items(pci_buses) {
        add_devices(bus, &mut by_alias);
    }
    let document = Document::parse(live.xml()).ok()?;
    let devices = child(document.root_element(), "devices")?;
    let mut places = Vec::new();
    for disk in devices.children().filter(|node| node.has_tag_name("disk")) {
        let drive = live.drive(attribute(disk, "target", "dev")?)?;
        let controller = controller_of(disk, drive, devices);
        places.push(Place {
            drive,
            controller: controller.and_then(|controller| pci_address(controller, &by_alias)),
            position: position_of(disk).unwrap_or_default(),
        });
    }
    Some(places)
}

/// Adds the devices on a bus, and those behind its bridges.
fn add_devices<'a>(bus: &'a Value, by_alias: &mut BTreeMap<&'a str, PciAddress>) {
    for device in items(&bus["devices"]) {
        if let (Some(alias), Ok(address)) = (device["qdev_id"].as_str(), PciAddress::deserialize(device)) {
            by_alias.insert(alias, address);
        }
        add_devices(&device["pci_bridge"], by_alias);
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn controller_of<'a, 'x>(disk: Node<'a, 'x>, drive: &Drive, devices: Node<'a, 'x>) -> Option<Node<'a, 'x>> {
    if attribute(disk, "address", "type")? == "pci" {
        return Some(disk);
    }
    let index = attribute(disk, "address", "controller")?;
    let mut controllers = devices.children().filter(|node| node.has_tag_name("controller"));
    controllers.find(|node| node.attribute("type") == Some(&drive.bus) && node.attribute("index") == Some(index))
}

fn pci_address(device: Node, by_alias: &BTreeMap<&str, PciAddress>) -> Option<PciAddress> {
    let number = |name| {
        let hex = attribute(device, "address", name)?;
        u8::from_str_radix(hex.trim_start_matches("0x"), 16).ok()
    };
    if number("bus")? != 0 {
        return by_alias.get(attribute(device, "alias", "name")?).copied();
    }
    // Both call the root bus 0, and QEMU has no alias for the IDE and SATA controllers that are built into it.
    Some(PciAddress {
        bus: 0,
        slot: number("slot")?,
        function: number("function")?,
    })
}

fn position_of(disk: Node) -> Option<Position> {
    let number = |name| attribute(disk, "address", name)?.parse().ok();
    Some(Position {
        bus: number("bus")?,
        target: number("target")?,
        unit: number("unit")?,
    })
}

fn child<'a, 'x>(parent: Node<'a, 'x>, name: &str) -> Option<Node<'a, 'x>> {
    parent.children().find(|node| node.has_tag_name(name))
}

fn attribute<'a>(parent: Node<'a, '_>, element: &str, name: &str) -> Option<&'a str> {
    child(parent, element)?.attribute(name)
}
