//! Finds a free address for a new drive. It follows from the addresses that are in use, and never from a drive's name.

use std::collections::BTreeSet;

use super::drive::DriveAddress;
use super::edit::{Edit, Part};
use super::element::Element;
use super::parse::Definition;
use super::render;
use crate::spec::Bus;

const SATA_PORTS: u32 = 6;
const VIRTIO_SCSI_UNITS: u32 = 16384;
/// What every other model of SCSI controller has at least.
const NARROW_SCSI_UNITS: u32 = 7;
/// On older models this unit is the controller's own.
const RESERVED_SCSI_UNIT: u32 = 7;

/// Where a new drive can go.
#[derive(Debug, Default)]
pub struct DrivePlace {
    /// `None` on virtio, where libvirt finds a free PCI address by itself.
    pub address: Option<DriveAddress>,
    /// Adds the controller that the address is on, if no present one has room.
    pub new_controller: Option<Edit>,
}

impl DrivePlace {
    /// A place on `bus` that is free in the persistent definition, and in the running guest's too.
    pub fn find(bus: Bus, persistent: &Definition, live: Option<&Definition>) -> Self {
        let taken = || -> BTreeSet<DriveAddress> {
            let definitions = live.into_iter().chain([persistent]);
            definitions.flat_map(|it| addresses_on(bus, it)).collect()
        };
        match bus {
            Bus::Virtio => Self::default(),
            Bus::Sata => Self::on_sata(&taken()),
            Bus::Scsi => Self::on_scsi(&taken(), persistent, live),
        }
    }

    /// libvirt adds a SATA controller by itself, since there is only one model.
    fn on_sata(taken: &BTreeSet<DriveAddress>) -> Self {
        let mut ports = (0..).map(|port| unit_on(port / SATA_PORTS, port % SATA_PORTS));
        Self {
            address: ports.find(|address| !taken.contains(address)),
            new_controller: None,
        }
    }

    fn on_scsi(taken: &BTreeSet<DriveAddress>, persistent: &Definition, live: Option<&Definition>) -> Self {
        let free_on = |index: u32, units: u32| {
            let usable = (0..units).filter(|unit| *unit != RESERVED_SCSI_UNIT);
            usable
                .map(|unit| unit_on(index, unit))
                .find(|address| !taken.contains(address))
        };
        let present = scsi_controllers(persistent);
        let running: Vec<u32> = live.into_iter().flat_map(scsi_controllers).map(index_of).collect();
        // A drive can be hot-plugged only into a controller that the guest has.
        let mut preferred = present.clone();
        preferred.sort_by_key(|controller| (!running.contains(&index_of(controller)), !is_virtio(controller)));
        let address = preferred.iter().find_map(|controller| match is_virtio(controller) {
            true => free_on(index_of(controller), VIRTIO_SCSI_UNITS),
            false => free_on(index_of(controller), NARROW_SCSI_UNITS),
        });
        if address.is_some() {
            return Self {
                address,
                new_controller: None,
            };
        }
        let after_last = present.iter().map(|it| index_of(it).saturating_add(1)).max();
        let index = after_last.unwrap_or(0);
        let new = render::scsi_controller(index);
        let all = present.into_iter().chain([&new]);
        Self {
            address: free_on(index, VIRTIO_SCSI_UNITS),
            new_controller: Some(Edit::new(Part::of_type("devices/controller", "scsi"), all)),
        }
    }
}

fn unit_on(controller: u32, unit: u32) -> DriveAddress {
    DriveAddress {
        controller,
        bus: 0,
        target: 0,
        unit,
    }
}

/// A SCSI device of the host that is passed through takes an address as a drive does.
fn addresses_on(bus: Bus, definition: &Definition) -> Vec<DriveAddress> {
    let drives = definition.drives.iter().filter(|drive| drive.bus == bus.as_str());
    let mut addresses: Vec<DriveAddress> = drives.filter_map(|drive| drive.address).collect();
    for device in definition.tree().all("devices/hostdev") {
        if device.has("type", bus.as_str()) {
            addresses.extend(DriveAddress::read(|name| device.value("address", name)));
        }
    }
    addresses
}

fn scsi_controllers(definition: &Definition) -> Vec<&Element> {
    let mut controllers = definition.tree().all("devices/controller");
    controllers.retain(|controller| controller.has("type", "scsi"));
    controllers
}

fn index_of(controller: &Element) -> u32 {
    controller.get("index").and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn is_virtio(controller: &Element) -> bool {
    matches!(
        controller.get("model"),
        Some("virtio-scsi" | "virtio-transitional" | "virtio-non-transitional")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const LSI: &str = "<controller type='scsi' index='0' model='lsilogic'/>";

    fn with_devices(devices: &str) -> Definition {
        Definition::parse(&format!("<domain><devices>{devices}</devices></domain>")).unwrap()
    }

    fn drives(bus: &str, controller: u32, units: impl IntoIterator<Item = u32>) -> String {
        let drive = |unit| {
            format!(
                "<disk><target dev='sdz' bus='{bus}'/>\
                 <address type='drive' controller='{controller}' unit='{unit}'/></disk>"
            )
        };
        units.into_iter().map(drive).collect()
    }

    #[test]
    fn a_sata_drive_gets_the_first_port_that_neither_definition_uses() {
        let persistent = with_devices(&(drives("sata", 0, [0, 2]) + &drives("ide", 0, [3])));
        let live = with_devices(&drives("sata", 0, [1]));
        assert_eq!(
            DrivePlace::find(Bus::Sata, &persistent, None).address,
            Some(unit_on(0, 1))
        );
        assert_eq!(
            DrivePlace::find(Bus::Sata, &persistent, Some(&live)).address,
            Some(unit_on(0, 3))
        );
        let full = with_devices(&drives("sata", 0, 0..6));
        assert_eq!(DrivePlace::find(Bus::Sata, &full, None).address, Some(unit_on(1, 0)));
    }

    #[test]
    fn a_scsi_drive_goes_on_a_controller_that_exists_and_beside_host_devices() {
        let persistent = with_devices(&format!(
            "{LSI}<controller type='scsi' index='2' model='virtio-scsi'/>{}\
             <hostdev type='scsi'><address type='drive' controller='2' unit='1'/></hostdev>",
            drives("scsi", 2, [0])
        ));
        let place = DrivePlace::find(Bus::Scsi, &persistent, None);
        assert_eq!((place.address, place.new_controller), (Some(unit_on(2, 2)), None));
        let live = with_devices(LSI);
        assert_eq!(
            DrivePlace::find(Bus::Scsi, &persistent, Some(&live)).address,
            Some(unit_on(0, 0))
        );
    }

    #[test]
    fn a_full_scsi_controller_stays_and_gets_a_second_beside_it() {
        let persistent = with_devices(&format!("{LSI}{}", drives("scsi", 0, 0..7)));
        let place = DrivePlace::find(Bus::Scsi, &persistent, None);
        assert_eq!(place.address, Some(unit_on(1, 0)));
        let edited = persistent.edited(&[place.new_controller.unwrap()]).unwrap();
        let both = format!("{LSI}<controller type='scsi' index='1' model='virtio-scsi'/>");
        assert!(edited.xml().contains(&both), "{}", edited.xml());
    }
}
