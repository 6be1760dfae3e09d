//! Connects to a guest on one of the host's bridges, and to nobody else.
//!
//! What a guest says of its address is only a hint. An address is dialled if all of this holds:
//!
//! - it lies in one of the bridge's own subnets, and is none of the host's;
//! - libvirt has not leased it to another NIC;
//! - the host's neighbour table has it on that bridge under this NIC's MAC address;
//! - the bridge sends that MAC address's frames to this NIC.
//!
//! The last two are checked again after the handshake.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Duration;

use futures_util::future::join_all;
use hostler_core::domain::Definition;
use hostler_core::domain::route::BridgedNic;
use nix::sys::socket::SockaddrStorage;
use procfs::net::ARPEntry;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::switching;
use crate::host::contract::GuestAddress;
use crate::host::error::HostError;
use crate::host::inside::ConnectError;
use crate::host::real::guest_agent::GuestAgent;
use crate::host::real::libvirt::Queries;
use crate::sync::blocking;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const LOOK_UP_LIMIT: Duration = Duration::from_secs(1);
/// A guest can fill the neighbour table with addresses of its own.
const MOST_TRIED: usize = 4;

pub struct Bridges {
    agent: GuestAgent,
    queries: Queries,
}

impl Bridges {
    pub fn new(agent: GuestAgent, queries: Queries) -> Self {
        Self { agent, queries }
    }

    pub async fn connect(
        &self,
        name: &str,
        live: &Definition,
        nic: &BridgedNic,
        port: NonZeroU16,
    ) -> Result<TcpStream, ConnectError> {
        let link = Link {
            nic,
            host: host_addresses().await?,
            leases: match &nic.network {
                Some(network) => self.queries.leases(network).await?,
                None => Vec::new(),
            },
        };
        let known = link.proven_addresses().await?;
        let failure = match link.dial_any(&known, port).await {
            Ok(stream) => return Ok(stream),
            Err(failure) => failure,
        };
        // The tables may lack the guest, if the host has not spoken to it lately.
        let mut hints = link.worth_looking_up(&self.agent.addresses(name, live).await);
        hints.extend(link.own_addresses(&neighbours().await?).iter().take(MOST_TRIED));
        join_all(hints.difference(&known).map(|hint| look_up(&nic.bridge, *hint))).await;
        let learned = &link.proven_addresses().await? - &known;
        if learned.is_empty() {
            return Err(failure);
        }
        link.dial_any(&learned, port).await
    }
}

struct HostAddress {
    device: String,
    address: Ipv4Addr,
    mask: Ipv4Addr,
}

/// One NIC, with what the host knows of its bridge.
struct Link<'a> {
    nic: &'a BridgedNic,
    host: Vec<HostAddress>,
    leases: Vec<GuestAddress>,
}

impl Link<'_> {
    fn could_be_own(&self, address: Ipv4Addr) -> bool {
        let is_hosts = self.host.iter().any(|host| host.address == address);
        let shares_subnet = |host: &HostAddress| host.address & host.mask == address & host.mask;
        let mut on_bridge = self.host.iter().filter(|host| host.device == self.nic.bridge);
        let is_leased_to_another = |lease: &GuestAddress| lease.address == address && lease.mac != self.nic.mac;
        !is_hosts && on_bridge.any(shares_subnet) && !self.leases.iter().any(is_leased_to_another)
    }

    /// The addresses for which this NIC has answered.
    fn own_addresses(&self, neighbours: &[ARPEntry]) -> BTreeSet<Ipv4Addr> {
        let mac = hex::decode(self.nic.mac.replace(':', "")).ok();
        // An entry with no flags is a question that nobody has answered.
        let answered = neighbours.iter().filter(|entry| !entry.flags.is_empty());
        let own = answered.filter(|entry| entry.device == self.nic.bridge && entry.hw_address.map(Vec::from) == mac);
        let addresses = own.map(|entry| entry.ip_address);
        addresses.filter(|address| self.could_be_own(*address)).collect()
    }

    /// The addresses that lead to this NIC at this moment.
    async fn proven_addresses(&self) -> Result<BTreeSet<Ipv4Addr>, ConnectError> {
        let nic = self.nic.clone();
        match blocking(move || switching::leads_to(&nic)).await {
            Ok(true) => Ok(self.own_addresses(&neighbours().await?)),
            Ok(false) => Ok(BTreeSet::new()),
            // It is no Linux bridge, or the guest has just stopped.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(ConnectError::NoRoute),
            Err(error) => Err(HostError::failed("cannot read the bridge's table")
                .caused_by(error)
                .into()),
        }
    }

    fn worth_looking_up(&self, hints: &[GuestAddress]) -> BTreeSet<Ipv4Addr> {
        let of_this_nic = hints.iter().chain(&self.leases).filter(|hint| hint.mac == self.nic.mac);
        let addresses = of_this_nic.filter_map(|hint| match hint.address {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        });
        addresses.filter(|address| self.could_be_own(*address)).collect()
    }

    async fn dial_any(&self, addresses: &BTreeSet<Ipv4Addr>, port: NonZeroU16) -> Result<TcpStream, ConnectError> {
        let mut failure = ConnectError::NoAddress;
        for address in addresses.iter().take(MOST_TRIED) {
            let socket = socket_on(&self.nic.bridge)?;
            let target = SocketAddr::from((*address, port.get()));
            failure = match timeout(CONNECT_LIMIT, socket.connect(target)).await {
                Ok(Ok(stream)) if self.proven_addresses().await?.contains(address) => return Ok(stream),
                Ok(Ok(_)) => ConnectError::NoAddress,
                Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => ConnectError::Refused,
                Ok(Err(_)) | Err(_) => ConnectError::NoAnswer,
            };
        }
        Err(failure)
    }
}

/// Has the kernel ask who has `address`. Nothing can listen on port 0, so this reaches no service of whoever does.
async fn look_up(bridge: &str, address: Ipv4Addr) {
    if let Ok(socket) = socket_on(bridge) {
        // The answer lands in the neighbour table.
        let _ = timeout(LOOK_UP_LIMIT, socket.connect(SocketAddr::from((address, 0)))).await;
    }
}

/// No route can lead this socket to another network that has the same addresses.
fn socket_on(bridge: &str) -> Result<TcpSocket, HostError> {
    let bound = TcpSocket::new_v4().and_then(|socket| {
        socket.bind_device(Some(bridge.as_bytes()))?;
        Ok(socket)
    });
    bound.map_err(|error| HostError::failed(format!("cannot open a socket on the bridge {bridge}")).caused_by(error))
}

async fn neighbours() -> Result<Vec<ARPEntry>, HostError> {
    let table = blocking(procfs::net::arp).await;
    table.map_err(|error| HostError::failed("cannot read the host's neighbour table").caused_by(error))
}

async fn host_addresses() -> Result<Vec<HostAddress>, HostError> {
    let ipv4 = |address: Option<SockaddrStorage>| Some(address?.as_sockaddr_in()?.ip());
    let list = move || -> nix::Result<Vec<HostAddress>> {
        let found = nix::ifaddrs::getifaddrs()?.filter_map(|entry| {
            Some(HostAddress {
                address: ipv4(entry.address)?,
                mask: ipv4(entry.netmask)?,
                device: entry.interface_name,
            })
        });
        Ok(found.collect())
    };
    let listed = blocking(list).await;
    listed.map_err(|error| HostError::failed("cannot list the host's addresses").caused_by(error))
}

#[cfg(test)]
mod tests {
    use procfs::FromBufRead;
    use procfs::net::ArpEntries;

    use super::*;

    #[test]
    fn an_address_is_a_guests_own_only_if_the_host_ties_it_to_that_nic() {
        let table = "IP address  HW type  Flags  HW address  Mask  Device
            192.0.2.10  0x1  0x2  52:54:00:ab:00:01  *  virbr0
            192.0.2.11  0x1  0x2  52:54:00:ab:00:02  *  virbr0
            192.0.2.12  0x1  0x0  52:54:00:ab:00:01  *  virbr0
            192.0.2.13  0x1  0x2  52:54:00:ab:00:01  *  virbr1
            192.0.2.14  0x1  0x2  52:54:00:ab:00:01  *  virbr0
            192.0.2.1  0x1  0x2  52:54:00:ab:00:01  *  virbr0
            198.51.100.7  0x1  0x2  52:54:00:ab:00:01  *  virbr0";
        let ArpEntries(neighbours) = ArpEntries::from_buf_read(table.as_bytes()).unwrap();
        let host = |device: &str, address: &str| HostAddress {
            device: device.to_owned(),
            address: address.parse().unwrap(),
            mask: Ipv4Addr::new(255, 255, 255, 0),
        };
        let link = Link {
            nic: &BridgedNic {
                mac: "52:54:00:ab:00:01".to_owned(),
                bridge: "virbr0".to_owned(),
                tap: "vnet0".to_owned(),
                network: None,
            },
            host: vec![host("virbr0", "192.0.2.1"), host("eth0", "198.51.100.1")],
            leases: vec![GuestAddress {
                mac: "52:54:00:ab:00:02".to_owned(),
                address: "192.0.2.14".parse().unwrap(),
            }],
        };
        assert_eq!(link.own_addresses(&neighbours), [Ipv4Addr::new(192, 0, 2, 10)].into());
    }
}
