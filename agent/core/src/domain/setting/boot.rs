//! `boot`. libvirt has two ways to give an order and rejects a mix: kinds of device under `<os>`, or a number on each
//! device. A domain keeps the way that it has.

use super::support::words;
use crate::domain::edit::Part;
use crate::domain::element::{Element, element};
use crate::names::Serial;
use crate::spec::{Boot, BootDevice};

const DIRECT_BOOT: [&str; 3] = ["os/kernel", "os/initrd", "os/cmdline"];

pub fn summary(domain: &Element) -> String {
    let mut order: Vec<&str> = domain.all("os/boot").iter().filter_map(|it| it.get("dev")).collect();
    let devices = devices_of(domain);
    for index in numbered(&devices) {
        let device = devices[index];
        let other = device.get("device").unwrap_or(device.name());
        let name = kind_of(device).map_or(other, |kind| word(kind));
        if !order.contains(&name) {
            order.push(name);
        }
    }
    let direct = DIRECT_BOOT.map(|path| domain.first(path).map(Element::content));
    let as_in_a_spec = |name| {
        if name == word(BootDevice::Disk) {
            BootDevice::Disk.as_str()
        } else {
            name
        }
    };
    words(order.into_iter().map(as_in_a_spec).map(Some).chain(direct))
}

pub fn summarised_parts(domain: &Element) -> Vec<Part> {
    let devices = devices_of(domain);
    let numbered = numbered(&devices).into_iter();
    let under_os = ["os/boot"].into_iter().chain(DIRECT_BOOT).map(Part::all);
    under_os
        .chain(numbered.map(|index| Part::of_device(devices[index])))
        .collect()
}

pub fn apply(domain: &mut Element, boot: &Boot) {
    let order = match boot.order.as_deref() {
        None | Some([]) => &[BootDevice::Disk],
        Some(order) => order,
    };
    let present = numbered(&devices_of(domain));
    let chosen = choose_devices(&devices_of(domain), order);
    if chosen != present {
        renumber(domain.ensure("devices"), &chosen);
    }
    let os = domain.ensure("os");
    os.remove(&["boot"]);
    if chosen.is_empty() {
        for kind in order {
            os.push(element("boot").attr("dev", word(*kind)));
        }
    }
    for (name, text) in [
        ("kernel", boot.kernel.as_deref()),
        ("initrd", boot.initrd.as_deref()),
        ("cmdline", boot.cmdline.as_deref()),
    ] {
        match text {
            Some(text) => os.ensure(name).set_text(text),
            None => os.remove(&[name]),
        }
    }
}

fn word(kind: BootDevice) -> &'static str {
    match kind {
        BootDevice::Disk => "hd",
        BootDevice::Cdrom => "cdrom",
        BootDevice::Network => "network",
    }
}

fn kind_of(device: &Element) -> Option<BootDevice> {
    match (device.name(), device.get("device")) {
        ("interface", _) => Some(BootDevice::Network),
        ("disk", Some("cdrom")) => Some(BootDevice::Cdrom),
        ("disk", None | Some("disk" | "lun")) => Some(BootDevice::Disk),
        _ => None,
    }
}

fn devices_of(domain: &Element) -> Vec<&Element> {
    let devices = domain.first("devices").into_iter();
    devices.flat_map(Element::elements).collect()
}

/// The indices of the devices that have a boot order, in that order.
fn numbered(devices: &[&Element]) -> Vec<usize> {
    let order_of = |index: &usize| devices[*index].first("boot").and_then(|boot| boot.number("order"));
    let mut indices: Vec<usize> = (0..devices.len()).filter(|index| order_of(index).is_some()).collect();
    indices.sort_by_key(order_of);
    indices
}

/// The indices of the devices to number, in their new order. It is empty if the order goes under `<os>`.
fn choose_devices(devices: &[&Element], order: &[BootDevice]) -> Vec<usize> {
    let present = numbered(devices);
    if present.is_empty() {
        return Vec::new();
    }
    let all_of = |kind: BootDevice| (0..devices.len()).filter(move |index| kind_of(devices[*index]) == Some(kind));
    let is_root = |index: &usize| devices[*index].first("serial").map(Element::content) == Some(Serial::ROOT);
    // Those of a kind that boot now go on doing so. If none does, it is Hostler's root or else the first.
    let booting = |kind: BootDevice| {
        let mut indices = present.clone();
        indices.retain(|index| kind_of(devices[*index]) == Some(kind));
        if indices.is_empty() {
            indices.extend(all_of(kind).find(is_root).or(all_of(kind).next()));
        }
        indices
    };
    let root = booting(BootDevice::Disk).first().copied();
    let root_is_first_disk = root == all_of(BootDevice::Disk).next();
    // Only `<os>` can name a kind of device that the domain has yet to get. There, "disk" means the first disk.
    if root_is_first_disk && order.iter().any(|kind| booting(*kind).is_empty()) {
        return Vec::new();
    }
    let mut chosen: Vec<usize> = order.iter().flat_map(|kind| booting(*kind)).collect();
    if !root_is_first_disk && !order.contains(&BootDevice::Disk) {
        // Nothing but its number says that this disk is the root, and a rebuild must not take another for it.
        chosen.extend(root);
    }
    chosen
}

fn renumber(devices: &mut Element, chosen: &[usize]) {
    for (index, device) in devices.elements_mut().enumerate() {
        match chosen.iter().position(|it| *it == index) {
            Some(place) => device.ensure("boot").set("order", place + 1),
            None => device.remove(&["boot"]),
        }
    }
}
