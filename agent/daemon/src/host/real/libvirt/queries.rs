//! What libvirt is asked. None of it talks to QEMU, so a frozen guest holds none of it up.

use std::collections::BTreeMap;

use hostler_core::domain::{Definition, Domain, Pause, State};
use hostler_core::names::HostPath;
use hostler_core::power::Sighting;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::connections::{Connections, READ_LIMIT};
use super::failure::{Failure, unless_gone};
use super::{ffi, read, storage};
use crate::host::contract::GuestAddress;
use crate::host::error::HostError;
use crate::host::real::bounded::BoundedCalls;
use crate::host::real::odd_paths;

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
        let list = |connection: &Connect| {
            let Ok(networks) = connection.list_all_networks(0) else {
                return Ok(None);
            };
            let mut is_active = BTreeMap::new();
            for network in networks {
                if let (Ok(name), Ok(active)) = (network.get_name(), network.is_active()) {
                    is_active.insert(name, active);
                }
            }
            Ok(Some(is_active))
        };
        self.connections.call("list the networks", READ_LIMIT, list).await
    }

    /// The folder of an active pool that has one.
    pub async fn pool_folder(&self, pool: &str) -> Result<Option<HostPath>, HostError> {
        let pool = pool.to_owned();
        let find = move |connection: &Connect| Ok(storage::pool_folder(connection, &pool));
        self.connections.call("describe the pool", READ_LIMIT, find).await
    }

    /// The first time after its start, libvirtd runs each QEMU to learn this.
    pub async fn capabilities_xml(&self) -> Result<String, HostError> {
        let read = |connection: &Connect| Ok(connection.get_capabilities()?);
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
