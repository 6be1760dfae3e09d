//! What a libvirt network is made of, and what it does with VLAN tags.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub kind: NetworkKind,
    /// The tags that it, or one of its port groups, gives to a NIC that has none.
    pub own_tags: BTreeSet<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkKind {
    /// NAT, routed or isolated, on a bridge that libvirt has made. It carries no tag.
    Untagged,
    /// It carries no tag either, and has no bridge.
    Macvtap,
    /// A bridge of the kernel's that the host's administrator has made.
    HostBridge,
    /// Open vSwitch, or a network card that is passed through.
    Tagging,
}
