//! What a definition needs of its host.

use std::collections::BTreeSet;

use super::element::Element;
use super::parse::Definition;
use crate::capabilities::Feature;

/// A NIC with a VLAN tag.
#[derive(Clone, Debug, PartialEq)]
pub struct TaggedNic {
    pub tag: u16,
    pub attachment: Attachment,
}

/// What a NIC is plugged into.
#[derive(Clone, Debug, PartialEq)]
pub enum Attachment {
    Network(String),
    Bridge(String),
    /// QEMU's own NAT.
    User,
    /// Open vSwitch, or another kind that no spec can ask for.
    Other,
}

impl Definition {
    pub fn uses_kvm(&self) -> bool {
        self.tree().has("type", "kvm")
    }

    /// The program that runs it, once libvirt has filled that in.
    pub fn emulator(&self) -> Option<&str> {
        self.tree().first("devices/emulator").map(Element::content)
    }

    /// A share or a device of the host has state that QEMU may be unable to save.
    pub fn has_device_that_may_block_hibernation(&self) -> bool {
        let mut devices = self.tree().first("devices").into_iter().flat_map(Element::elements);
        devices.any(|device| matches!(device.name(), "filesystem" | "hostdev") || device.has("type", "hostdev"))
    }

    /// The features that its CPU and its devices need.
    pub fn features(&self) -> BTreeSet<Feature> {
        let domain = self.tree();
        let devices = domain.first("devices").into_iter().flat_map(Element::elements);
        let mut features: BTreeSet<Feature> = devices.filter_map(feature_of).collect();
        if domain.value("cpu", "mode") == Some("maximum") {
            features.insert(Feature::MaximumCpu);
        }
        features
    }

    /// libvirt limits a NIC's traffic at its tap device. It takes limits for a NIC without one, and ignores them.
    pub fn has_nic_without_tap(&self) -> bool {
        let has_tap = |nic: &&Element| matches!(nic.get("type"), Some("network" | "bridge" | "direct" | "ethernet"));
        !self.tree().all("devices/interface").iter().all(has_tap)
    }

    pub fn tagged_nics(&self) -> Vec<TaggedNic> {
        let interfaces = self.tree().all("devices/interface");
        interfaces.into_iter().filter_map(tagged_nic).collect()
    }

    /// The networks on which it has a NIC with a VLAN tag.
    pub fn vlan_networks(&self) -> BTreeSet<String> {
        let interfaces = self.tree().all("devices/interface").into_iter();
        let tagged = interfaces.filter(|interface| interface.first("vlan").is_some());
        let networks = tagged.filter_map(|interface| interface.value("source", "network"));
        networks.map(str::to_owned).collect()
    }
}

fn feature_of(device: &Element) -> Option<Feature> {
    match device.name() {
        "graphics" if device.has("type", "spice") => Some(Feature::Spice),
        "tpm" if device.value("backend", "type") == Some("emulator") => Some(Feature::Tpm),
        // Somebody else runs the virtiofsd behind a socket.
        "filesystem" if device.value("source", "socket").is_some() => None,
        "filesystem" if device.value("driver", "type") == Some("virtiofs") => Some(Feature::Virtiofs),
        "filesystem" => Some(Feature::NineP),
        _ => None,
    }
}

fn tagged_nic(interface: &Element) -> Option<TaggedNic> {
    let tag = interface.value("vlan/tag", "id")?.parse().ok()?;
    let source = |attribute| interface.value("source", attribute).unwrap_or_default().to_owned();
    let attachment = match interface.get("type") {
        _ if interface.first("virtualport").is_some() => Attachment::Other,
        Some("network") => Attachment::Network(source("network")),
        Some("bridge") => Attachment::Bridge(source("bridge")),
        Some("user") => Attachment::User,
        _ => Attachment::Other,
    };
    Some(TaggedNic { tag, attachment })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_and_devices_of_the_host_may_block_hibernation() {
        let cases = [
            ("<filesystem type='mount'/>", true),
            ("<hostdev mode='subsystem' type='pci'/>", true),
            ("<interface type='hostdev'/>", true),
            ("<interface type='user'/>", false),
        ];
        for (device, expected) in cases {
            let definition = Definition::parse(&format!("<domain><devices>{device}</devices></domain>")).unwrap();
            assert_eq!(definition.has_device_that_may_block_hibernation(), expected, "{device}");
        }
    }
}
