//! What a libvirt network does with VLAN tags.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub kind: NetworkKind,
    /// The tags that it, or one of its port groups, gives to a NIC that has none.
    pub own_tags: BTreeSet<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkKind {
    /// NAT, routed, isolated or macvtap. It carries no tag.
    Untagged,
    /// A bridge of the kernel's that the host's administrator has made.
    HostBridge,
    /// Open vSwitch, or a network card that is passed through.
    Tagging,
}
