//! Connects to a port of a guest, through whichever of its NICs leads there.

use std::num::NonZeroU16;
use std::time::Duration;

use hostler_core::domain::Definition;
use hostler_core::domain::route::{Route, routes};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::bridge::Bridges;
use super::user_nat::UserNat;
use crate::host::contract::ListedDomain;
use crate::host::error::HostError;
use crate::host::inside::ConnectError;
use crate::host::real::guest_agent::GuestAgent;
use crate::host::real::libvirt::{Monitor, Queries};

/// A guest that has lost its power says nothing, so an idle connection is probed after this long, and then as often.
const IDLE_BEFORE_PROBE: Duration = Duration::from_secs(15);

pub struct GuestPorts {
    bridges: Bridges,
    user_nat: UserNat,
}

impl GuestPorts {
    pub fn new(agent: GuestAgent, queries: Queries, monitor: Monitor) -> Self {
        Self {
            bridges: Bridges::new(agent, queries.clone()),
            user_nat: UserNat::new(monitor, queries),
        }
    }

    pub async fn connect(&self, name: &str, live: &Definition, port: NonZeroU16) -> Result<TcpStream, ConnectError> {
        let mut failure = ConnectError::NoRoute;
        for route in routes(live) {
            let attempt = match route {
                Route::Bridge(nic) => self.bridges.connect(name, live, &nic, port).await,
                Route::User { netdev } => self.user_nat.connect(name, &netdev, port).await,
            };
            match attempt {
                Ok(stream) => return Ok(tuned(stream)?),
                // A NIC that has an address tells more than one that has none.
                Err(ConnectError::NoAddress) if !matches!(failure, ConnectError::NoRoute) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// It goes on after a failure, so that one guest that does not answer keeps no other's ports open.
    pub async fn close_ports_of(&self, domains: &[ListedDomain]) -> Result<(), HostError> {
        let mut result = Ok(());
        for domain in domains {
            result = self.user_nat.close_ports_of(&domain.name).await.and(result);
        }
        result
    }
}

fn tuned(stream: TcpStream) -> Result<TcpStream, HostError> {
    let probes = TcpKeepalive::new()
        .with_time(IDLE_BEFORE_PROBE)
        .with_interval(IDLE_BEFORE_PROBE);
    let result = SockRef::from(&stream).set_tcp_keepalive(&probes);
    result
        .and_then(|()| stream.set_nodelay(true))
        .map_err(|error| HostError::failed("cannot set up the connection to the guest").caused_by(error))?;
    Ok(stream)
}
