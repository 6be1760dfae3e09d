//! The tags that networks give to the NICs of a guest that boots.

use std::collections::BTreeMap;

use hostler_core::capabilities::Network;
use hostler_core::domain::{Definition, Edit, NetworkTags, Part, XmlError};

/// The live definition, in which each NIC that has no tag shows that of its network.
pub fn tagged(definition: &Definition, networks: &BTreeMap<String, Network>) -> Result<Definition, XmlError> {
    let part = Part::all("devices/interface");
    let mut elements = definition.elements(&part)?;
    for (element, nic) in elements.iter_mut().zip(&definition.interfaces) {
        let own_tag = networks.get(&nic.source).and_then(|network| network.own_tags.first());
        if let Some(tag) = own_tag.filter(|_| nic.on_network && !element.contains("<vlan")) {
            *element = element.replace("</interface>", &format!("<vlan><tag id='{tag}'/></vlan></interface>"));
        }
    }
    let own_tags = |(name, network): (&String, &Network)| (name.clone(), network.own_tags.clone());
    let network_tags: NetworkTags = networks.iter().map(own_tags).collect();
    let live = definition.edited(&[Edit::new(part, elements)])?;
    Ok(live.with_network_tags(network_tags))
}
