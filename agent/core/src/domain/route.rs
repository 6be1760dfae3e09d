//! The ways by which the host can connect to a running guest.

use roxmltree::{Document, Node};

use super::find::Find;
use super::parse::Definition;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// The NIC is a port of one of the host's bridges.
    Bridge(BridgedNic),
    /// The NIC is behind QEMU's own NAT. This is QEMU's id of that network.
    User { netdev: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BridgedNic {
    pub mac: String,
    pub bridge: String,
    /// The host's end of the NIC.
    pub tap: String,
    /// The libvirt network that the bridge belongs to.
    pub network: Option<String>,
}

/// One for each NIC that has a way in. A macvtap NIC has none, nor has one that passt serves.
pub fn routes(live: &Definition) -> Vec<Route> {
    let document = Document::parse(live.xml()).expect("the text has been parsed before");
    let nics = document.root_element().all("devices/interface");
    nics.into_iter().filter_map(route).collect()
}

fn route(nic: Node) -> Option<Route> {
    if nic.attribute("type") == Some("user") {
        let alias = nic.value("alias", "name")?;
        let has_passt = nic.value("backend", "type") == Some("passt");
        let netdev = format!("host{alias}");
        return (!has_passt).then_some(Route::User { netdev });
    }
    Some(Route::Bridge(BridgedNic {
        mac: nic.value("mac", "address")?.to_ascii_lowercase(),
        bridge: nic.value("source", "bridge")?.to_owned(),
        tap: nic.value("target", "dev")?.to_owned(),
        network: nic.value("source", "network").map(str::to_owned),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bridges_and_the_nat_of_qemu_lead_into_a_guest() {
        let xml = "<domain><devices>
            <interface type='direct'><mac address='52:54:00:00:00:01'/><source dev='eth0'/></interface>
            <interface type='user'><backend type='passt'/><alias name='net1'/></interface>
            <interface type='user'><alias name='ua-nat'/></interface>
            <interface type='network'>
              <mac address='52:54:00:AB:00:04'/><source network='default' bridge='virbr0'/><target dev='vnet0'/>
            </interface>
        </devices></domain>";
        let user = Route::User {
            netdev: "hostua-nat".to_owned(),
        };
        let bridged = Route::Bridge(BridgedNic {
            mac: "52:54:00:ab:00:04".to_owned(),
            bridge: "virbr0".to_owned(),
            tap: "vnet0".to_owned(),
            network: Some("default".to_owned()),
        });
        assert_eq!(routes(&Definition::parse(xml).unwrap()), [user, bridged]);
    }
}
