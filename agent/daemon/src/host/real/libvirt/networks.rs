//! libvirt's networks. All that takes a connection blocks.

use std::collections::BTreeMap;

use hostler_core::capabilities::{Network, NetworkKind};
use roxmltree::{Document, Node};
use virt::connect::Connect;
use virt::error::Error;
use virt::network::Network as Handle;

use super::failure::LibvirtError;
use super::{ffi, other_daemons};
use crate::host::contract::GuestAddress;

/// Whether each network is active. `None` if libvirt has no network driver, or cannot reach it.
pub fn list(connection: &Connect) -> Option<BTreeMap<String, bool>> {
    let question = |connection: &Connect| -> Result<_, Error> {
        let mut is_active = BTreeMap::new();
        for network in connection.list_all_networks(0)? {
            if let (Ok(name), Ok(active)) = (network.get_name(), network.is_active()) {
                is_active.insert(name, active);
            }
        }
        Ok(is_active)
    };
    let answer = other_daemons::ask(connection, question);
    answer
        .map_err(|error| tracing::info!("libvirt cannot list its networks: {}", LibvirtError(error)))
        .ok()
}

/// `None` if libvirt does not describe it.
pub fn describe(connection: &Connect, name: &str) -> Option<Network> {
    let question = |connection: &Connect| Handle::lookup_by_name(connection, name)?.get_xml_desc(0);
    parse(&other_daemons::ask(connection, question).ok()?)
}

pub fn leases(connection: &Connect, name: &str) -> Result<Vec<GuestAddress>, Error> {
    let question = |connection: &Connect| ffi::leases(&Handle::lookup_by_name(connection, name)?);
    let parse = |(mac, address): (String, String)| {
        let address = address.parse().ok()?;
        Some(GuestAddress { mac, address })
    };
    let leases = other_daemons::ask(connection, question)?;
    Ok(leases.into_iter().filter_map(parse).collect())
}

fn parse(xml: &str) -> Option<Network> {
    let document = Document::parse(xml).ok()?;
    let all = |name: &'static str| document.descendants().filter(move |node| node.has_tag_name(name));
    let mode = all("forward").find_map(|forward| forward.attribute("mode"));
    let is_open_vswitch = all("virtualport").any(|port| port.attribute("type") == Some("openvswitch"));
    let kind = match mode {
        Some("hostdev" | "passthrough") => NetworkKind::Tagging,
        Some("bridge") if is_open_vswitch => NetworkKind::Tagging,
        Some("bridge") if all("bridge").next().is_some() => NetworkKind::HostBridge,
        // With no bridge to name, the mode `bridge` means macvtap too.
        Some("bridge" | "private" | "vepa") => NetworkKind::Macvtap,
        _ => NetworkKind::Untagged,
    };
    let id_of = |tag: Node| tag.attribute("id")?.parse().ok();
    let own_tags = all("tag").filter_map(id_of).collect();
    Some(Network { kind, own_tags })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(content: &str) -> Network {
        parse(&format!("<network>{content}</network>")).unwrap()
    }

    #[test]
    fn the_way_that_a_network_forwards_tells_whether_it_carries_tags() {
        let bridge = "<forward mode='bridge'/><bridge name='br0'/>";
        let cases = [
            ("<forward mode='nat'/><bridge name='virbr0'/>", NetworkKind::Untagged),
            (
                "<forward mode='bridge'><interface dev='eth0'/></forward>",
                NetworkKind::Macvtap,
            ),
            (bridge, NetworkKind::HostBridge),
            (
                &format!("{bridge}<virtualport type='openvswitch'/>"),
                NetworkKind::Tagging,
            ),
            ("<forward mode='hostdev'/>", NetworkKind::Tagging),
        ];
        for (content, kind) in cases {
            assert_eq!(network(content).kind, kind, "{content}");
        }
    }

    #[test]
    fn the_tags_of_its_port_groups_are_a_networks_own_too() {
        let found = network("<vlan><tag id='7'/></vlan><portgroup name='a'><vlan><tag id='9'/></vlan></portgroup>");
        assert_eq!(found.own_tags, [7, 9].into());
    }
}
