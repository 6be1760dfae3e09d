//! The numbers that libvirt can change while a guest runs: its CPU shares, and the limits of each disk and NIC.

use std::collections::BTreeMap;
use std::fmt;

use super::edit::{Edit, Filter, Part};
use super::element::{Element, element};
use super::parse::Definition;

const CPU_SHARES: &str = "cpu_shares";
const SHARES_PATH: &str = "cputune/shares";

/// What has such numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tunable {
    Cpu,
    /// By its target.
    Disk(String),
    /// By its MAC address.
    Nic(String),
}

/// All numbers of one subject, by the names of libvirt's parameters, such as `total_iops_sec` and `inbound.average`.
/// One that is not listed is not set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub subject: Tunable,
    pub values: BTreeMap<String, u64>,
}

impl fmt::Display for Tunable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("the CPU shares"),
            Self::Disk(target) => write!(f, "the limits of the disk {target}"),
            Self::Nic(mac) => write!(f, "the limits of the NIC {mac}"),
        }
    }
}

impl Tuning {
    pub fn cpu_shares(shares: Option<u64>) -> Self {
        Self {
            subject: Tunable::Cpu,
            values: BTreeMap::from_iter(shares.map(|shares| (CPU_SHARES.to_owned(), shares))),
        }
    }

    /// What libvirt must be told to get from `present` to this. It keeps a number that it is not told, and takes 0 for none.
    pub fn parameters_from(&self, present: &Self) -> BTreeMap<String, u64> {
        let cleared = present.values.keys().map(|name| (name.clone(), 0));
        cleared.chain(self.values.clone()).collect()
    }

    /// `None` for a device that has no such numbers. A `user` NIC has no device on the host that could limit it.
    fn of_device(device: &Element) -> Option<Self> {
        let (subject, mut values) = match device.name() {
            "disk" if is_limited_disk(device) => {
                let target = device.value("target", "dev")?;
                (Tunable::Disk(target.to_owned()), limits_of_disk(device))
            }
            "interface" if !device.has("type", "user") => {
                let mac = device.value("mac", "address")?;
                (Tunable::Nic(mac.to_owned()), limits_of_nic(device))
            }
            _ => return None,
        };
        values.retain(|_, value| *value > 0);
        Some(Self { subject, values })
    }
}

/// A CD is no disk, and the commands of a SCSI device that is passed through go past QEMU's limits.
pub(super) fn is_limited_disk(drive: &Element) -> bool {
    drive.get("device").is_none_or(|device| device == "disk")
}

fn limits_of_disk(drive: &Element) -> BTreeMap<String, u64> {
    let limits = drive.first("iotune").into_iter().flat_map(Element::elements);
    let numbers = limits.filter(|limit| limit.name() != "group_name");
    numbers
        .filter_map(|limit| Some((limit.name().to_owned(), limit.content().trim().parse().ok()?)))
        .collect()
}

fn limits_of_nic(interface: &Element) -> BTreeMap<String, u64> {
    let mut values = BTreeMap::new();
    for direction in interface.first("bandwidth").into_iter().flat_map(Element::elements) {
        for attribute in ["average", "peak", "burst", "floor"] {
            let name = format!("{}.{attribute}", direction.name());
            values.extend(direction.number(attribute).map(|value| (name, value)));
        }
    }
    values
}

impl Definition {
    /// The CPU's first, then those of each disk and NIC.
    pub fn tunings(&self) -> Vec<Tuning> {
        let shares = self.tree().first(SHARES_PATH);
        let cpu = Tuning::cpu_shares(shares.and_then(|shares| shares.content().trim().parse().ok()));
        let of_devices = self.devices().filter_map(Tuning::of_device);
        [cpu].into_iter().chain(of_devices).collect()
    }

    /// `None` if it lacks the device.
    pub fn tuning_of(&self, subject: &Tunable) -> Option<Tuning> {
        self.tunings().into_iter().find(|tuning| tuning.subject == *subject)
    }

    /// What libvirt does to a running guest's definition when it is given `tuning`. `None` if it lacks the device.
    pub fn edit_for(&self, tuning: &Tuning) -> Option<Edit> {
        let is_subject = |device: &&Element| Tuning::of_device(device).is_some_and(|its| its.subject == tuning.subject);
        let device = self.devices().find(is_subject).cloned();
        Some(match &tuning.subject {
            Tunable::Cpu => {
                let shares = tuning.values.get(CPU_SHARES);
                Edit::new(Part::all(SHARES_PATH), shares.map(|it| element("shares").text(it)))
            }
            Tunable::Disk(target) => Edit::new(Part::drive(target), [disk_with(device?, &tuning.values)]),
            Tunable::Nic(mac) => Edit::new(part_of_nic(mac), [nic_with(device?, &tuning.values)]),
        })
    }

    fn devices(&self) -> impl Iterator<Item = &Element> {
        self.tree().first("devices").into_iter().flat_map(Element::elements)
    }
}

fn disk_with(mut drive: Element, values: &BTreeMap<String, u64>) -> Element {
    drive.remove(&["iotune"]);
    for (name, value) in values {
        drive.ensure("iotune").ensure(name).set_text(value);
    }
    drive
}

fn nic_with(mut interface: Element, values: &BTreeMap<String, u64>) -> Element {
    interface.remove(&["bandwidth"]);
    for (name, value) in values {
        if let Some((direction, attribute)) = name.split_once('.') {
            interface.ensure("bandwidth").ensure(direction).set(attribute, value);
        }
    }
    interface
}

fn part_of_nic(mac: &str) -> Part {
    let filter = Filter {
        child: "mac".to_owned(),
        attribute: "address".to_owned(),
        value: mac.to_owned(),
    };
    Part::restore("devices/interface".to_owned(), Some(filter))
}
