//! Reads what the planner needs from a domain's XML.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use roxmltree::{Document, Node};

use super::drive::Drive;
use super::element::{Element, escape_white_space};
use super::error::XmlError;
use super::find::Find;
use super::path::{FollowedPaths, OddPath, WrittenPath};
use crate::names::HostPath;
use crate::spec::{Firmware, Machine};
use crate::units::Size;

/// The path of each storage volume, by pool and name.
pub type Volumes = BTreeMap<(String, String), HostPath>;

/// The VLAN tags that each network gives to the NICs that have none.
pub type NetworkTags = BTreeMap<String, BTreeSet<u16>>;

/// One definition of a domain: the saved one or the live one.
#[derive(Clone)]
pub struct Definition {
    xml: Arc<str>,
    /// The same as a tree. It is built when it is first needed, which for most definitions is never.
    tree: Arc<OnceLock<Element>>,
    volumes: Volumes,
    followed: FollowedPaths,
    network_tags: NetworkTags,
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
    /// The log is not emptied when QEMU starts.
    pub console_log_appends: bool,
    /// The kernel, initrd, NVRAM and fw_cfg files.
    pub other_files: Vec<HostPath>,
    /// Those of them whose paths are odd. Each is also among `other_files` once it has been followed.
    pub odd_files: Vec<OddPath>,
    /// The `<os>` boot order lists the CD before the disk.
    cdrom_first: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub mac: String,
    /// The network's or bridge's name, or else the kind of interface.
    pub source: String,
    pub on_network: bool,
    pub on_bridge: bool,
    pub model: Option<String>,
}

impl Interface {
    /// Whether the host can connect to the guest through it. An address behind QEMU's own NAT means something else there.
    pub fn takes_connections(&self) -> bool {
        self.on_network || self.source != "user"
    }
}

impl Definition {
    pub fn parse(xml: &str) -> Result<Self, XmlError> {
        let document = Document::parse(xml)?;
        if let Some(escaped) = with_escaped_white_space(&document) {
            return Self::parse(&escaped);
        }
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
        let (mut other_files, mut odd_files) = (Vec::new(), Vec::new());
        for path in files.into_iter().chain(entries).flatten().filter_map(WrittenPath::of) {
            match path {
                WrittenPath::Plain(path) => other_files.push(path),
                WrittenPath::Odd(path) => odd_files.push(path),
            }
        }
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
            tree: Arc::default(),
            volumes: Volumes::new(),
            followed: FollowedPaths::new(),
            network_tags: NetworkTags::new(),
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
            drives: domain.all("devices/disk").into_iter().map(Drive::read).collect(),
            interfaces: domain.all("devices/interface").into_iter().map(interface).collect(),
            console_log: log.and_then(|path| path.parse().ok()),
            console_log_appends: ["devices/serial/log", "devices/serial/source"]
                .iter()
                .any(|path| domain.value(path, "append") == Some("on")),
            other_files,
            odd_files,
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

    /// Tells a live definition which of its NICs' tags may be their networks' own.
    #[must_use]
    pub fn with_network_tags(self, network_tags: NetworkTags) -> Self {
        Self { network_tags, ..self }
    }

    pub(super) fn network_tags(&self) -> &NetworkTags {
        &self.network_tags
    }

    /// The paths that only the host can follow.
    pub fn odd_paths(&self) -> impl Iterator<Item = &OddPath> {
        let of_drives = self.drives.iter().filter_map(|drive| drive.odd_path.as_ref());
        of_drives.chain(&self.odd_files)
    }

    /// Gives the drives and files whose paths are odd the paths that those lead to.
    #[must_use]
    pub fn with_followed_paths(mut self, followed: FollowedPaths) -> Self {
        for drive in &mut self.drives {
            if let Some(odd) = &drive.odd_path {
                drive.path = followed.get(odd).cloned();
            }
        }
        for path in self.odd_files.iter().filter_map(|odd| followed.get(odd)) {
            if !self.other_files.contains(path) {
                self.other_files.push(path.clone());
            }
        }
        Self { followed, ..self }
    }

    /// Gives the drive at `target` a path that was seen earlier, if it names a volume or an odd path that this
    /// definition has not had.
    #[must_use]
    pub fn with_volume_at(self, target: &str, path: &HostPath) -> Self {
        let mut volumes = self.volumes.clone();
        let mut followed = self.followed.clone();
        if let Some(volume) = self.drive(target).and_then(|drive| drive.volume.clone()) {
            volumes.entry(volume).or_insert_with(|| path.clone());
        }
        if let Some(odd) = self.drive(target).and_then(|drive| drive.odd_path.clone()) {
            followed.entry(odd).or_insert_with(|| path.clone());
        }
        self.with_volumes(volumes).with_followed_paths(followed)
    }

    pub(super) fn reparsed(&self, xml: &str) -> Result<Self, XmlError> {
        let definition = Self::parse(xml)?.with_volumes(self.volumes.clone());
        let definition = definition.with_network_tags(self.network_tags.clone());
        Ok(definition.with_followed_paths(self.followed.clone()))
    }

    /// The `<domain>` element.
    pub(super) fn tree(&self) -> &Element {
        let build = || Element::parse(&self.xml).expect("the text has been parsed before");
        self.tree.get_or_init(build)
    }

    /// The text. It may hold a console password.
    pub fn xml(&self) -> &str {
        &self.xml
    }

    /// Whether it has the file as a disk that cannot be written. QEMU cannot grow such a one.
    pub fn only_reads(&self, file: &HostPath) -> bool {
        self.disks().any(|drive| drive.read_only && drive.holds(Some(file)))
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
            it.drives
                .iter()
                .map(|drive| (drive.target.clone(), drive.written_path(), drive.volume.clone()))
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

/// libvirt writes a tab or a line break in an attribute as it is, and every XML parser then reads a space. A path that
/// has one would be taken for another, and would become that other at the next edit. `None` if there is no such thing.
fn with_escaped_white_space(document: &Document) -> Option<String> {
    let xml = document.input_text();
    let values = document.descendants().flat_map(|node| node.attributes());
    let mut ranges = values
        .map(|attribute| attribute.range_value())
        .filter(|range| xml[range.clone()].contains(['\t', '\n', '\r']))
        .peekable();
    ranges.peek()?;
    let (mut escaped, mut position) = (String::new(), 0);
    for range in ranges {
        escaped += &xml[position..range.start];
        escaped += &escape_white_space(&xml[range.clone()]);
        position = range.end;
    }
    Some(escaped + &xml[position..])
}

fn interface(node: Node) -> Interface {
    let network = node.value("source", "network");
    Interface {
        mac: node.value("mac", "address").unwrap_or_default().to_ascii_lowercase(),
        source: network
            .or(node.value("source", "bridge"))
            .or(node.attribute("type"))
            .unwrap_or_default()
            .to_owned(),
        on_network: network.is_some(),
        on_bridge: node.attribute("type") == Some("bridge"),
        model: node.value("model", "type").map(str::to_owned),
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
