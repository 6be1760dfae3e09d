//! What libvirt is asked. None of it talks to QEMU, so a frozen guest holds none of it up.

use std::collections::BTreeMap;

use hostler_core::capabilities::{Network, Version};
use hostler_core::domain::{Definition, Domain, Pause, State};
use hostler_core::names::HostPath;
use hostler_core::power::Sighting;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::connections::{Connections, READ_LIMIT};
use super::failure::{Failure, unless_gone};
use super::{ffi, networks, read, storage};
use crate::host::contract::GuestAddress;
use crate::host::error::HostError;
use crate::host::real::bounded::BoundedCalls;
use crate::host::real::odd_paths;

/// What libvirt says of its host. With no QEMU, it has no answer about that or about domains.
pub struct CapabilityAnswers {
    pub libvirt: Version,
    pub qemu: Option<Version>,
    pub host_xml: String,
    pub domain_xml: Option<String>,
}

#[derive(Clone)]
pub struct Queries {
    connections: Connections,
    calls: BoundedCalls,
}

impl Queries {
    pub fn new(connections: Connections) -> Self {
        Self {
            connections,
            calls: BoundedCalls::default(),
        }
    }

    pub async fn domain(&self, name: &str) -> Result<Option<Domain>, HostError> {
        let name = name.to_owned();
        let read = move |connection: &Connect| unless_gone(read::domain(connection, &name));
        let Some(mut domain) = self.connections.call("describe the domain", READ_LIMIT, read).await? else {
            return Ok(None);
        };
        domain.persistent = odd_paths::follow_all(&self.calls, domain.persistent).await;
        if let Some(live) = domain.live {
            domain.live = Some(odd_paths::follow_all(&self.calls, live).await);
        }
        Ok(Some(domain))
    }

    /// Two calls, where [`Queries::domain`] takes seven.
    pub async fn running(&self, name: &str) -> Result<Option<Definition>, HostError> {
        let name = name.to_owned();
        let read = move |connection: &Connect| {
            let current = unless_gone(read::current_definition(connection, &name))?;
            // Only the XML of an active domain has an id.
            Ok(current.filter(|definition| definition.run.is_some()))
        };
        match self.connections.call("describe the guest", READ_LIMIT, read).await? {
            Some(live) => Ok(Some(odd_paths::follow_all(&self.calls, live).await)),
            None => Ok(None),
        }
    }

    pub async fn persistent(&self, name: &str) -> Result<Option<Definition>, HostError> {
        let name = name.to_owned();
        let read = move |connection: &Connect| {
            let domain = Handle::lookup_by_name(connection, &name).map_err(Failure::from);
            unless_gone(domain.and_then(|domain| read::persistent_definition(connection, &domain)))
        };
        match self.connections.call("describe the domain", READ_LIMIT, read).await? {
            Some(persistent) => Ok(Some(odd_paths::follow_all(&self.calls, persistent).await)),
            None => Ok(None),
        }
    }

    pub async fn state(&self, name: &str) -> Result<(State, Option<Pause>), HostError> {
        let name = name.to_owned();
        let read = move |connection: &Connect| read::state(connection, &name);
        self.connections.call("tell the domain's state", READ_LIMIT, read).await
    }

    pub async fn sighting(&self, name: &str) -> Result<Sighting, HostError> {
        let name = name.to_owned();
        let read = move |connection: &Connect| read::sighting(connection, &name);
        self.connections.call("tell the domain's state", READ_LIMIT, read).await
    }

    /// Whether each network is active. `None` if this libvirt has no network driver.
    pub async fn networks(&self) -> Result<Option<BTreeMap<String, bool>>, HostError> {
        let list = |connection: &Connect| Ok(networks::list(connection));
        self.connections.call("list the networks", READ_LIMIT, list).await
    }

    pub async fn network(&self, name: &str) -> Result<Option<Network>, HostError> {
        let name = name.to_owned();
        let describe = move |connection: &Connect| Ok(networks::describe(connection, &name));
        self.connections
            .call("describe the network", READ_LIMIT, describe)
            .await
    }

    /// The addresses that the network's DHCP server has given out.
    pub async fn leases(&self, network: &str) -> Result<Vec<GuestAddress>, HostError> {
        let network = network.to_owned();
        let list = move |connection: &Connect| Ok(networks::leases(connection, &network)?);
        self.connections.call("list the DHCP leases", READ_LIMIT, list).await
    }

    /// The folder of an active pool that has one.
    pub async fn pool_folder(&self, pool: &str) -> Result<Option<HostPath>, HostError> {
        let pool = pool.to_owned();
        let find = move |connection: &Connect| Ok(storage::pool_folder(connection, &pool)?);
        self.connections.call("describe the pool", READ_LIMIT, find).await
    }

    /// The first time after its start, libvirtd runs each QEMU to learn this.
    pub async fn capabilities(&self) -> Result<CapabilityAnswers, HostError> {
        let read = |connection: &Connect| {
            let host_xml = connection.get_capabilities()?;
            // The devices are the same under KVM, and emulation is what a host without it can be asked about.
            let domain_xml = connection
                .get_domain_capabilities(None, Some("x86_64"), Some("q35"), Some("qemu"), 0)
                .or_else(|_| connection.get_domain_capabilities(None, Some("x86_64"), Some("q35"), Some("kvm"), 0));
            Ok(CapabilityAnswers {
                libvirt: Version::from_number(connection.get_lib_version()?),
                qemu: connection.get_hyp_version().ok().map(Version::from_number),
                host_xml,
                domain_xml: domain_xml.ok(),
            })
        };
        self.connections.call("describe the host", READ_LIMIT * 4, read).await
    }

    /// The addresses that DHCP leases give the domain, and then those in the host's neighbour table.
    pub async fn leased_addresses(&self, name: &str) -> Result<Vec<GuestAddress>, HostError> {
        let read = |_: &Connect, domain: &Handle| {
            let sources = [
                sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE,
                sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP,
            ];
            let mut found = Vec::new();
            for source in sources {
                for (mac, address) in ffi::addresses(domain, source).unwrap_or_default() {
                    if let Ok(address) = address.parse() {
                        found.push(GuestAddress { mac, address });
                    }
                }
            }
            Ok(found)
        };
        self.connections
            .call_on_domain(name, "tell the domain's addresses", READ_LIMIT, read)
            .await
    }
}
