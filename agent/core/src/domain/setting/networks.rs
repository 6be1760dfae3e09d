//! `networks`. A NIC that stays keeps its PCI address, boot order, filter, limits and all else that a spec cannot say.

use super::support::{counterparts, has_defaults, list, lists, words};
use crate::domain::element::{Element, element};
use crate::domain::parse::NetworkTags;
use crate::spec::{Nic, NicModel, Spec};

/// The children that describe how the old type of interface reached its network.
const OF_THE_TYPE: [&str; 8] = [
    "source",
    "virtualport",
    "script",
    "downscript",
    "backend",
    "ip",
    "route",
    "portForward",
];
/// The children that need a tap device on the host, which QEMU's own NAT does not have.
const OF_A_TAP: [&str; 4] = ["target", "filterref", "coalesce", "port"];

pub fn summary(domain: &Element) -> String {
    list(domain, "devices/interface", summary_of)
}

/// Each NIC of a running guest, in the words that `persistent` has for it if those can mean the same.
pub fn live_summary(domain: &Element, network_tags: &NetworkTags, persistent: &str) -> String {
    list(domain, "devices/interface", |interface| {
        let mut summaries = possible_definitions(interface, network_tags)
            .into_iter()
            .map(|it| summary_of(&it));
        let listed = summaries.find(|summary| lists(persistent, summary));
        listed.unwrap_or_else(|| summary_of(interface))
    })
}

/// How a NIC that runs like this may be defined. libvirt shows a network's own tag and isolation on each of its NICs.
fn possible_definitions(interface: &Element, network_tags: &NetworkTags) -> Vec<Element> {
    let without = |interface: &Element, child: &str| {
        let mut copy = interface.clone();
        copy.remove(&[child]);
        copy
    };
    let mut forms = vec![interface.clone()];
    let is_isolated = isolation(interface) == Some(true);
    if !is_isolated || interface.value("source", "network").is_some() {
        forms.push(without(interface, "port"));
    }
    if !is_isolated {
        forms.push(without(interface, "port").child(element("port").attr("isolated", "no")));
    }
    if has_tag_of_its_network(interface, network_tags) {
        let untagged: Vec<Element> = forms.iter().map(|form| without(form, "vlan")).collect();
        forms.extend(untagged);
    }
    forms
}

/// `None` leaves it to the NIC's network.
fn isolation(interface: &Element) -> Option<bool> {
    interface.value("port", "isolated").map(|word| word == "yes")
}

fn has_tag_of_its_network(interface: &Element, network_tags: &NetworkTags) -> bool {
    let own_tags = interface
        .value("source", "network")
        .and_then(|name| network_tags.get(name));
    let tag = interface.value("vlan/tag", "id").and_then(|id| id.parse().ok());
    own_tags.zip(tag).is_some_and(|(own_tags, tag)| own_tags.contains(&tag))
}

fn summary_of(interface: &Element) -> String {
    // A running guest's NIC on a network names that network's bridge too.
    let bridge = interface.value("source", "bridge").map(|name| format!("bridge {name}"));
    let source = interface
        .value("source", "network")
        .or(bridge.as_deref())
        .or(interface.get("type"));
    let mac = interface.value("mac", "address").map(str::to_ascii_lowercase);
    let vlan = interface.value("vlan/tag", "id").map(|id| format!("vlan {id}"));
    let mtu = interface.value("mtu", "size").map(|size| format!("mtu {size}"));
    let model = interface.value("model", "type");
    let isolated = isolation(interface).map(|is_isolated| if is_isolated { "isolated" } else { "not isolated" });
    words([source, mac.as_deref(), model, vlan.as_deref(), mtu.as_deref(), isolated])
}

pub fn apply(domain: &mut Element, nics: &[Nic], spec: &Spec) {
    let default_model = if spec.is_windows() {
        NicModel::E1000e
    } else {
        NicModel::Virtio
    };
    let has_defaults = has_defaults(spec);
    let devices = domain.ensure("devices");
    let old = counterparts(nics, devices.take("interface"), has_same_mac);
    for (nic, old) in nics.iter().zip(old) {
        let model = nic.model.or((has_defaults || old.is_none()).then_some(default_model));
        let mut interface = old.unwrap_or_else(|| element("interface"));
        if let Some(mac) = &nic.mac {
            interface.ensure("mac").set("address", mac);
        }
        connect(&mut interface, nic);
        if let Some(model) = model {
            set_model(&mut interface, model);
        }
        match nic.vlan {
            Some(id) => interface.ensure("vlan").ensure("tag").set("id", id),
            None => interface.remove(&["vlan"]),
        }
        match nic.mtu {
            Some(size) => interface.ensure("mtu").set("size", size),
            None => interface.remove(&["mtu"]),
        }
        if let Some(is_isolated) = nic.isolated.filter(|_| nic.user != Some(true)) {
            interface
                .ensure("port")
                .set("isolated", if is_isolated { "yes" } else { "no" });
        }
        devices.push(interface);
    }
}

fn has_same_mac(nic: &Nic, interface: &Element) -> bool {
    let both = nic.mac.as_ref().zip(interface.value("mac", "address"));
    both.is_some_and(|(wanted, present)| wanted.eq_ignore_ascii_case(present))
}

fn connect(interface: &mut Element, nic: &Nic) {
    let (kind, name) = match (&nic.network, &nic.bridge) {
        (Some(network), _) => ("network", Some(network)),
        (None, Some(bridge)) => ("bridge", Some(bridge)),
        (None, None) => ("user", None),
    };
    if !interface.has("type", kind) {
        if interface.has("type", "hostdev") {
            interface.unset(&["managed"]);
            interface.remove(&["driver"]);
        }
        interface.set("type", kind);
        interface.remove(&OF_THE_TYPE);
        interface.remove_where(|child| child.name() == "target" && child.has("managed", "no"));
        if name.is_none() {
            interface.remove(&OF_A_TAP);
            if let Some(driver) = interface.first_mut("driver") {
                driver.unset(&["name", "queues"]);
            }
        }
    }
    if let Some(name) = name
        && interface.value("source", kind) != Some(&**name)
    {
        // The other attributes of a source, such as a port group, belong to the old network.
        *interface.ensure("source") = element("source").attr(kind, name);
    }
}

fn set_model(interface: &mut Element, model: NicModel) {
    if interface.value("model", "type") == Some(model.as_str()) {
        return;
    }
    interface.ensure("model").set("type", model);
    if model != NicModel::Virtio {
        // Only virtio has options there.
        interface.remove(&["driver"]);
    }
}
