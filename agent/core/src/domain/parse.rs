//! Reads what the planner needs from a domain's XML.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use roxmltree::{Document, Node};

use super::XmlError;
use super::element::Find;
use crate::names::HostPath;
use crate::spec::{Firmware, Format, Machine};
use crate::units::Size;

/// The path of each storage volume, by pool and name.
pub type Volumes = BTreeMap<(String, String), HostPath>;

/// One definition of a domain: the saved one or the live one.
#[derive(Clone)]
pub struct Definition {
    xml: Arc<str>,
    volumes: Volumes,
    pub uuid: String,
    /// Differs for each run of QEMU while the host is up.
    pub run: Option<u32>,
    pub cpus: u32,
    pub memory: Size,
    pub machine: Machine,
    pub firmware: Firmware,
    pub secure_boot: bool,
    pub has_acpi: bool,
    pub has_agent_channel: bool,
    pub agent_connected: bool,
    /// A guest that powers off is started again by libvirt.
    pub restarts_on_poweroff: bool,
    pub has_scsi: bool,
    /// PCI devices that can still be hot-plugged.
    pub free_slots: usize,
    pub drives: Vec<Drive>,
    pub interfaces: Vec<Interface>,
    pub console_log: Option<HostPath>,
    /// The kernel, initrd, NVRAM and fw_cfg files.
    pub other_files: Vec<HostPath>,
    /// The `<os>` boot order lists the CD before the disk.
    cdrom_first: bool,
}

/// A `<disk>` element.
#[derive(Clone, Debug, PartialEq)]
pub struct Drive {
    pub target: String,
    pub bus: String,
    /// QEMU's name for it, while it runs.
    pub alias: Option<String>,
    pub is_cdrom: bool,
    /// `None` if it is empty, on the network, or a volume that cannot be found.
    pub path: Option<HostPath>,
    pub volume: Option<(String, String)>,
    pub has_source: bool,
    pub format: String,
    pub serial: Option<String>,
    pub read_only: bool,
    pub shareable: bool,
    pub cache: Option<String>,
    pub discard: bool,
    pub keep_owner: bool,
    /// libvirt boots without it if its file is missing.
    pub optional: bool,
    pub boot_order: Option<u32>,
    /// Its unit on the first SCSI controller.
    pub scsi_unit: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub mac: String,
    /// The network's or bridge's name, or else the kind of interface.
    pub source: String,
    pub on_network: bool,
}

impl Definition {
    pub fn parse(xml: &str) -> Result<Self, XmlError> {
        let document = Document::parse(xml)?;
        let domain = document.root_element();
        let number = |text: Option<&str>| text.and_then(|text| text.trim().parse::<u64>().ok());
        let agent = (domain.all("devices/channel/target").into_iter())
            .find(|target| target.attribute("name") == Some("org.qemu.guest_agent.0"));
        let q35 = domain
            .value("os/type", "machine")
            .is_some_and(|machine| machine.contains("q35"));
        let uefi = domain.value("os", "firmware") == Some("efi") || domain.value("os/loader", "type") == Some("pflash");
        let files = ["os/kernel", "os/initrd", "os/nvram"].map(|path| domain.content(path));
        let entries = domain
            .all("sysinfo/entry")
            .into_iter()
            .map(|entry| entry.attribute("file"));
        let order: Vec<_> = domain
            .all("os/boot")
            .iter()
            .filter_map(|boot| boot.attribute("dev"))
            .collect();
        let log = domain.value("devices/serial/log", "file").or_else(|| {
            domain
                .value("devices/serial/source", "path")
                .filter(|_| domain.value("devices/serial", "type") == Some("file"))
        });
        Ok(Self {
            xml: xml.into(),
            volumes: Volumes::new(),
            uuid: domain.content("uuid").unwrap_or_default().to_owned(),
            run: domain.attribute("id").and_then(|id| id.parse().ok()),
            cpus: number(domain.value("vcpu", "current").or(domain.content("vcpu"))).unwrap_or(1) as u32,
            // libvirt always reports KiB, and Hostler always writes it.
            memory: Size(number(domain.content("memory")).unwrap_or(0).saturating_mul(1024)),
            machine: if q35 { Machine::Q35 } else { Machine::Pc },
            firmware: if uefi { Firmware::Uefi } else { Firmware::Bios },
            secure_boot: domain.value("os/loader", "secure") == Some("yes")
                || (domain.all("os/firmware/feature").iter())
                    .any(|it| (it.attribute("name"), it.attribute("enabled")) == (Some("secure-boot"), Some("yes"))),
            has_acpi: domain.first("features/acpi").is_some(),
            has_agent_channel: agent.is_some(),
            agent_connected: agent.is_some_and(|target| target.attribute("state") == Some("connected")),
            restarts_on_poweroff: domain
                .content("on_poweroff")
                .is_some_and(|action| action.contains("restart")),
            has_scsi: domain
                .all("devices/controller")
                .iter()
                .any(|node| node.attribute("type") == Some("scsi")),
            free_slots: free_slots(domain, q35),
            drives: domain.all("devices/disk").into_iter().map(drive).collect(),
            interfaces: domain.all("devices/interface").into_iter().map(interface).collect(),
            console_log: log.and_then(|path| path.parse().ok()),
            other_files: files
                .into_iter()
                .chain(entries)
                .filter_map(|path| path?.parse().ok())
                .collect(),
            cdrom_first: order.iter().find(|device| matches!(**device, "hd" | "cdrom")) == Some(&"cdrom"),
        })
    }

    /// Gives volume-type drives the paths that their pools report.
    #[must_use]
    pub fn with_volumes(mut self, volumes: Volumes) -> Self {
        for drive in &mut self.drives {
            if let Some(volume) = &drive.volume {
                drive.path = volumes.get(volume).cloned();
            }
        }
        Self { volumes, ..self }
    }

    /// Gives the drive at `target` a path that was seen earlier, if it is a volume that this definition has not had.
    #[must_use]
    pub fn with_volume_at(self, target: &str, path: &HostPath) -> Self {
        let mut volumes = self.volumes.clone();
        if let Some(volume) = self.drive(target).and_then(|drive| drive.volume.clone()) {
            volumes.entry(volume).or_insert_with(|| path.clone());
        }
        self.with_volumes(volumes)
    }

    pub(super) fn reparsed(&self, xml: &str) -> Result<Self, XmlError> {
        Ok(Self::parse(xml)?.with_volumes(self.volumes.clone()))
    }

    /// The text. It may hold a console password.
    pub fn xml(&self) -> &str {
        &self.xml
    }

    pub fn drive(&self, target: &str) -> Option<&Drive> {
        self.drives.iter().find(|drive| drive.target == target)
    }

    pub fn disks(&self) -> impl Iterator<Item = &Drive> {
        self.drives.iter().filter(|drive| !drive.is_cdrom)
    }

    /// Whether `drive` comes before the root disk in the boot order.
    pub fn boots_from(&self, drive: &Drive) -> bool {
        let first_disk = self.disks().filter_map(|disk| disk.boot_order).min();
        drive
            .boot_order
            .map_or(self.cdrom_first, |order| first_disk.is_none_or(|disk| order < disk))
    }

    pub fn refers_to(&self, path: &HostPath) -> bool {
        self.other_files.contains(path) || self.drives.iter().any(|drive| drive.path.as_ref() == Some(path))
    }

    /// Whether the two agree on all that libvirt never rewrites: drives, CPUs and memory.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let drives = |it: &Self| -> BTreeSet<_> {
            let source = |drive: &Drive| drive.path.clone().filter(|_| drive.volume.is_none());
            it.drives
                .iter()
                .map(|drive| (drive.target.clone(), source(drive), drive.volume.clone()))
                .collect()
        };
        (self.cpus, self.memory, drives(self)) == (other.cpus, other.memory, drives(other))
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Definition")
            .field("uuid", &self.uuid)
            .field("drives", &self.drives)
            .finish_non_exhaustive()
    }
}

impl Drive {
    /// Whether its medium is `file`, or with `None` whether it is empty.
    pub fn holds(&self, file: Option<&HostPath>) -> bool {
        self.path.as_ref() == file && self.has_source == file.is_some()
    }

    /// QEMU cannot take a SATA or an IDE disk from a running guest.
    pub fn can_be_unplugged(&self) -> bool {
        !matches!(&*self.bus, "sata" | "ide")
    }

    /// Its format, if it is one that Hostler can look into.
    pub fn known_format(&self) -> Option<Format> {
        self.format.parse().ok()
    }
}

fn drive(disk: Node) -> Drive {
    let owned = |path, attribute| disk.value(path, attribute).map(str::to_owned);
    let bus = owned("target", "bus").unwrap_or_default();
    let is_cdrom = disk.attribute("device") == Some("cdrom");
    let path = disk.value("source", "file").or(disk.value("source", "dev"));
    let volume = owned("source", "pool").zip(owned("source", "volume"));
    let on_first_controller = bus == "scsi" && disk.value("address", "controller").is_none_or(|index| index == "0");
    Drive {
        target: owned("target", "dev").unwrap_or_default(),
        alias: owned("alias", "name"),
        is_cdrom,
        has_source: path.is_some() || volume.is_some() || disk.value("source", "protocol").is_some(),
        path: path.and_then(|path| path.parse().ok()),
        volume,
        format: owned("driver", "type").unwrap_or_else(|| "raw".to_owned()),
        serial: disk.content("serial").map(str::to_owned),
        read_only: is_cdrom || disk.first("readonly").is_some(),
        shareable: disk.first("shareable").is_some(),
        cache: owned("driver", "cache"),
        discard: disk.value("driver", "discard") == Some("unmap"),
        keep_owner: disk.value("source/seclabel", "relabel") == Some("no"),
        optional: disk.value("source", "startupPolicy") == Some("optional"),
        boot_order: disk.value("boot", "order").and_then(|order| order.parse().ok()),
        scsi_unit: disk
            .value("address", "unit")
            .and_then(|unit| unit.parse().ok())
            .filter(|_| on_first_controller),
        bus,
    }
}

pub(super) fn interface(node: Node) -> Interface {
    let network = node.value("source", "network");
    Interface {
        mac: node.value("mac", "address").unwrap_or_default().to_ascii_lowercase(),
        source: network
            .or(node.value("source", "bridge"))
            .or(node.attribute("type"))
            .unwrap_or_default()
            .to_owned(),
        on_network: network.is_some(),
    }
}

/// On q35 each hot-plugged device needs an empty root port. On pc it needs a free slot of the one bus.
fn free_slots(domain: Node, q35: bool) -> usize {
    let hex = |node: &Node, name| u32::from_str_radix(node.attribute(name)?.trim_start_matches("0x"), 16).ok();
    let devices = domain
        .first("devices")
        .into_iter()
        .flat_map(|devices| devices.children());
    let taken: BTreeSet<(u32, u32)> = (devices.filter_map(|device| device.first("address")))
        .filter(|address| address.attribute("type") == Some("pci"))
        .filter_map(|address| hex(&address, "bus").zip(hex(&address, "slot")))
        .collect();
    if !q35 {
        return (2..32).filter(|slot| !taken.contains(&(0, *slot))).count();
    }
    (domain.all("devices/controller").iter())
        .filter(|node| {
            node.attribute("model") == Some("pcie-root-port") && node.value("target", "hotplug") != Some("off")
        })
        .filter(|port| {
            port.attribute("index")
                .and_then(|i| i.parse().ok())
                .is_none_or(|bus| !taken.contains(&(bus, 0)))
        })
        .count()
}
