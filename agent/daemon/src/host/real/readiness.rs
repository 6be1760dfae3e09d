//! The checks by which a guest counts as ready.

use std::net::SocketAddr;
use std::time::Duration;

use hostler_core::domain::Definition;
use hostler_core::spec::Ready;
use procfs::net::ARPEntry;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::console::ConsoleLogs;
use super::guest_agent::GuestAgent;
use crate::host::contract::GuestAddress;
use crate::host::error::HostError;
use crate::sync::blocking;

const CONNECT_LIMIT: Duration = Duration::from_secs(1);

/// cloud-init writes its result before it asks for a reboot, from a child that outlives it. So it has finished when
/// no such process is left and no shutdown is under way, and a result that is new must stay so for a moment.
const CLOUD_INIT_DONE: &str = r#"
result=/run/cloud-init/result.json
settled() {
  [ -e $result ] && ! grep -qsa 'bin/cloud-ini[t]' /proc/[0-9]*/cmdline &&
    [ ! -e /run/systemd/shutdown/scheduled ] && [ "$(systemctl is-system-running 2>/dev/null)" != stopping ]
}
settled && { [ -z "$(find $result -mmin -1)" ] || { sleep 2 && settled; }; }
"#;

pub struct Readiness {
    agent: GuestAgent,
    logs: ConsoleLogs,
}

impl Readiness {
    pub fn new(agent: GuestAgent, logs: ConsoleLogs) -> Self {
        Self { agent, logs }
    }

    /// The first check that does not hold now.
    pub async fn first_unmet(&self, name: &str, live: &Definition, ready: &Ready) -> Result<Option<String>, HostError> {
        if let Some(text) = ready.console.as_deref()
            && !self.has_printed(name, live, text).await?
        {
            return Ok(Some(format!("the console has not shown {text:?}")));
        }
        let needs_cloud_init = ready.cloud_init == Some(true);
        if ready.agent == Some(true) || needs_cloud_init {
            let answers = live.agent_connected && self.agent.answers(name).await;
            if !answers {
                return Ok(Some("the guest agent does not answer".to_owned()));
            }
        }
        if let Some(port) = ready.tcp_port
            && !self.listens(name, live, port).await
        {
            return Ok(Some(format!("the guest does not answer on port {port}")));
        }
        if !needs_cloud_init {
            return Ok(None);
        }
        Ok(match self.agent.run(name, "/bin/sh", &["-c", CLOUD_INIT_DONE]).await {
            Ok(0) => None,
            Ok(_) => Some("cloud-init has not finished".to_owned()),
            Err(_) => Some("the guest agent cannot run a command to ask cloud-init".to_owned()),
        })
    }

    async fn has_printed(&self, name: &str, live: &Definition, text: &str) -> Result<bool, HostError> {
        let Some(log) = &live.console_log else {
            return Err(HostError::failed(
                "`ready.console` needs a serial console that is logged to a file",
            ));
        };
        self.logs.has_printed(name, log, text, live.run).await
    }

    /// Whether this guest, and not whoever now has its old address, accepts a connection.
    async fn listens(&self, name: &str, live: &Definition, port: u16) -> bool {
        for guest in self.agent.addresses(name, live).await {
            // An address behind QEMU's own NAT means something else on the host.
            let is_routed = live
                .interfaces
                .iter()
                .any(|nic| nic.mac == guest.mac && nic.source != "user");
            if !is_routed || !accepts(SocketAddr::new(guest.address, port)).await {
                continue;
            }
            let neighbours = blocking(procfs::net::arp).await.unwrap_or_default();
            if !belongs_to_another(&guest, &neighbours) {
                return true;
            }
        }
        false
    }
}

async fn accepts(address: SocketAddr) -> bool {
    let connected = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await;
    matches!(connected, Ok(Ok(_)))
}

/// Whether the host's ARP table has the guest's address under another MAC address.
fn belongs_to_another(guest: &GuestAddress, neighbours: &[ARPEntry]) -> bool {
    // An entry with no flags is a question that nobody has answered.
    let mut answered = neighbours.iter().filter(|entry| !entry.flags.is_empty());
    let Some(entry) = answered.find(|entry| entry.ip_address == guest.address) else {
        return false;
    };
    let own_mac = hex::decode(guest.mac.replace(':', "")).ok();
    entry.hw_address.map(Vec::from) != own_mac
}

#[cfg(test)]
mod tests {
    use procfs::FromBufRead;
    use procfs::net::ArpEntries;

    use super::*;

    #[test]
    fn an_address_is_anothers_only_if_another_mac_has_answered_for_it() {
        let table = "IP address  HW type  Flags  HW address  Mask  Device
            192.0.2.1  0x1  0x2  52:54:00:ab:00:01  *  virbr0
            192.0.2.2  0x1  0x2  52:54:00:ab:00:02  *  virbr0
            192.0.2.3  0x1  0x0  00:00:00:00:00:00  *  virbr0";
        let ArpEntries(neighbours) = ArpEntries::from_buf_read(table.as_bytes()).unwrap();
        let is_anothers = |address: &str| {
            let guest = GuestAddress {
                mac: "52:54:00:AB:00:01".to_owned(),
                address: address.parse().unwrap(),
            };
            belongs_to_another(&guest, &neighbours)
        };
        assert!(is_anothers("192.0.2.2"));
        for address in ["192.0.2.1", "192.0.2.3", "192.0.2.4", "2001:db8::1"] {
            assert!(!is_anothers(address), "{address}");
        }
    }
}
