//! Connects to a guest behind QEMU's own NAT.
//!
//! The only way in is a port that QEMU opens on the host, which every local user could reach. So each connection gets a
//! port of its own, and that is closed as soon as QEMU has accepted the connection.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::route::{Route, routes};
use procfs::net::TcpState;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use crate::host::error::HostError;
use crate::host::inside::ConnectError;
use crate::host::real::libvirt::{Monitor, Queries};
use crate::keyed::KeyedLocks;
use crate::sync::blocking;

/// Hostler's ports have a loopback address of their own, which tells them from those that somebody else has opened.
const LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 72, 83, 84);
const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// Whether any port on the host leads to a guest for Hostler.
pub async fn is_any_port_open() -> Result<bool, HostError> {
    let sockets = blocking(procfs::net::tcp).await;
    let sockets = sockets.map_err(|error| HostError::failed("cannot list the host's sockets").caused_by(error))?;
    let mut listeners = sockets.iter().filter(|socket| socket.state == TcpState::Listen);
    Ok(listeners.any(|listener| listener.local_address.ip() == LOOPBACK))
}

#[derive(Clone)]
pub struct UserNat {
    monitor: Monitor,
    queries: Queries,
    /// A guest has one open port at a time.
    turns: Arc<KeyedLocks<String>>,
}

impl UserNat {
    pub fn new(monitor: Monitor, queries: Queries) -> Self {
        Self {
            monitor,
            queries,
            turns: Arc::default(),
        }
    }

    pub async fn connect(&self, name: &str, netdev: &str, port: NonZeroU16) -> Result<TcpStream, ConnectError> {
        let network = self.network(name, netdev);
        let turn = self.turns.exclusive(name.to_owned()).await;
        // In a task of its own, the port is closed even if the caller gives up.
        let entering = tokio::spawn(async move {
            let entered = network.enter(port).await;
            let closed = network.close_ports().await;
            drop(turn);
            closed?;
            entered
        });
        let (stream, host_port) = entering.await.expect("the task does not panic")?;
        self.network(name, netdev).await_guest(&stream, host_port).await?;
        Ok(stream)
    }

    /// Closes the ports that an agent has left open when it was killed.
    pub async fn close_ports_of(&self, name: &str) -> Result<(), HostError> {
        let Some(live) = self.queries.running(name).await? else {
            return Ok(());
        };
        let _turn = self.turns.exclusive(name.to_owned()).await;
        for route in routes(&live) {
            if let Route::User { netdev } = route {
                self.network(name, &netdev).close_ports().await?;
            }
        }
        Ok(())
    }

    fn network(&self, name: &str, netdev: &str) -> Network {
        Network {
            monitor: self.monitor.clone(),
            domain: name.to_owned(),
            netdev: netdev.to_owned(),
        }
    }
}

/// The network behind one `user` NIC.
struct Network {
    monitor: Monitor,
    domain: String,
    netdev: String,
}

impl Network {
    /// Opens a port, and gives a connection that QEMU has accepted on it, with the port's number.
    async fn enter(&self, guest_port: NonZeroU16) -> Result<(TcpStream, u16), ConnectError> {
        // One that could not be closed earlier would lead to another port of the guest.
        self.close_ports().await?;
        let open = format!("hostfwd_add {} tcp:{LOOPBACK}:0-:{guest_port}", self.netdev);
        let complaint = self.monitor.human_command(&self.domain, open).await?;
        let Some(&host_port) = self.open_ports().await?.first() else {
            let error = HostError::failed("QEMU did not open a port to the guest");
            return Err(error.caused_by(complaint.trim().to_owned()).into());
        };
        let stream = TcpStream::connect((LOOPBACK, host_port)).await;
        let stream = stream.map_err(|error| HostError::failed("cannot connect to QEMU").caused_by(error))?;
        self.watch(&stream, host_port, &[Stage::Dialling, Stage::Connected])
            .await?;
        Ok((stream, host_port))
    }

    /// QEMU accepts a connection before it has asked the guest.
    async fn await_guest(&self, stream: &TcpStream, host_port: u16) -> Result<(), ConnectError> {
        self.watch(stream, host_port, &[Stage::Connected]).await
    }

    /// Waits until the connection has reached one of the stages, or the guest has spoken on it.
    async fn watch(&self, stream: &TcpStream, host_port: u16, wanted: &[Stage]) -> Result<(), ConnectError> {
        let deadline = Instant::now() + CONNECT_LIMIT;
        let mut pause = FIRST_PAUSE;
        loop {
            let sockets = self.sockets().await?;
            if wanted.iter().any(|stage| sockets.contains(&(host_port, *stage))) {
                return Ok(());
            }
            match timeout(pause, stream.peek(&mut [0])).await {
                Ok(Ok(1..)) => return Ok(()),
                Ok(Ok(0) | Err(_)) => return Err(ConnectError::Refused),
                Err(_) if Instant::now() >= deadline => return Err(ConnectError::NoAnswer),
                Err(_) => pause = (pause * 2).min(CONNECT_LIMIT / 10),
            }
        }
    }

    async fn close_ports(&self) -> Result<(), HostError> {
        for port in self.open_ports().await? {
            let close = format!("hostfwd_remove {} tcp:{LOOPBACK}:{port}", self.netdev);
            self.monitor.human_command(&self.domain, close).await?;
        }
        Ok(())
    }

    async fn open_ports(&self) -> Result<Vec<u16>, HostError> {
        let sockets = self.sockets().await?.into_iter();
        let listening = sockets.filter(|(_, stage)| *stage == Stage::Listening);
        Ok(listening.map(|(port, _)| port).collect())
    }

    async fn sockets(&self) -> Result<Vec<(u16, Stage)>, HostError> {
        let command = "info usernet".to_owned();
        let table = self.monitor.human_command(&self.domain, command).await?;
        Ok(own_sockets(&table, &self.netdev))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Listening,
    /// QEMU has accepted the connection, and the guest has not yet.
    Dialling,
    Connected,
}

/// Reads Hostler's sockets on one network from QEMU's table, each with its port on the host.
fn own_sockets(table: &str, netdev: &str) -> Vec<(u16, Stage)> {
    let heading = format!("({netdev}):");
    let from_heading = table.lines().skip_while(|line| !line.trim_end().ends_with(&heading));
    let rows = from_heading.skip(1).take_while(|line| line.starts_with(' '));
    rows.filter_map(own_socket).collect()
}

fn own_socket(row: &str) -> Option<(u16, Stage)> {
    let [state, _descriptor, address, port, ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let stage = match state.strip_prefix("TCP")? {
        "[HOST_FORWARD]" => Stage::Listening,
        "[SYN_SENT]" => Stage::Dialling,
        _ => Stage::Connected,
    };
    let is_own = address.parse() == Ok(LOOPBACK);
    is_own.then_some((port.parse().ok()?, stage))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hostlers_own_sockets_on_that_network_are_read() {
        let table = "Hub -1 (hostnet0):\r
  Protocol[State]    FD  Source Address  Port   Dest. Address  Port RecvQ SendQ\r
  TCP[HOST_FORWARD]   8    127.72.83.84 40000       10.0.2.15    22     0     0\r
Hub -1 (hostnet1):\r
  Protocol[State]    FD  Source Address  Port   Dest. Address  Port RecvQ SendQ\r
  TCP[SYN_SENT]      10    127.72.83.84 36069       10.0.2.15    22     0     0\r
  TCP[HOST_FORWARD]   9    127.72.83.84 36069       10.0.2.15    22     0     0\r
  TCP[HOST_FORWARD]  11       127.0.0.1  2222       10.0.2.15    22     0     0\r
  TCP[ESTABLISHED]   12    127.72.83.84 36001       10.0.2.15    80     0     0\r
  UDP[235 sec]       13       10.0.2.15    68        10.0.2.2    67     0     0\r\n";
        assert_eq!(own_sockets(table, "hostnet0"), [(40000, Stage::Listening)]);
        assert_eq!(
            own_sockets(table, "hostnet1"),
            [
                (36069, Stage::Dialling),
                (36069, Stage::Listening),
                (36001, Stage::Connected)
            ]
        );
        assert_eq!(own_sockets(table, "hostnet2"), []);
    }
}
