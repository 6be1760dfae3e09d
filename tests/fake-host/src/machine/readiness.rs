//! What is learned from inside a guest.

use std::net::Ipv4Addr;

use hostler_core::domain::Definition;
use hostler_core::spec::Ready;
use hostlerd::host::{GuestAddress, HostError, LogPart};

use super::console;
use super::filesystem::FileSystem;
use super::guest::Guest;

/// A guest that is up has an address for each NIC. Only its agent knows the one behind QEMU's own NAT.
pub fn addresses(guest: &Guest, live: &Definition) -> Vec<GuestAddress> {
    let mut found = Vec::new();
    for nic in &live.interfaces {
        let address = match nic.source.as_str() {
            "user" if guest.agent_answers() => Ipv4Addr::new(10, 0, 2, 15),
            "user" => continue,
            _ if guest.is_up() => leased_to(&nic.mac),
            _ => continue,
        };
        found.push(GuestAddress {
            mac: nic.mac.clone(),
            address: address.into(),
        });
    }
    found
}

/// An address in the range that is reserved for documentation.
fn leased_to(mac: &str) -> Ipv4Addr {
    let last_octet = mac.rsplit(':').next().and_then(|hex| u8::from_str_radix(hex, 16).ok());
    Ipv4Addr::new(192, 0, 2, last_octet.unwrap_or(2))
}

/// The first check that does not hold. `guest` is `None` if there is none, or if libvirtd is away.
pub fn not_ready(
    guest: Option<&Guest>,
    files: &FileSystem,
    live: &Definition,
    ready: &Ready,
) -> Result<Option<String>, HostError> {
    if let Some(text) = ready.console.as_deref() {
        let Some(log) = &live.console_log else {
            return Err(HostError::failed(
                "`ready.console` needs a serial console that is logged to a file",
            ));
        };
        let printed = console::read(files, log, LogPart::ThisBoot).bytes;
        if !String::from_utf8_lossy(&printed).contains(text) {
            return Ok(Some(format!("the console has not shown {text:?}")));
        }
    }
    let needs_agent = ready.agent == Some(true) || ready.cloud_init == Some(true);
    let agent_answers = live.agent_connected && guest.is_some_and(Guest::agent_answers);
    if needs_agent && !agent_answers {
        return Ok(Some("the guest agent does not answer".to_owned()));
    }
    let is_routed = live.interfaces.iter().any(|nic| nic.source != "user");
    let listens = is_routed && guest.is_some_and(Guest::is_up);
    match ready.tcp_port {
        Some(port) if !listens => Ok(Some(format!("the guest does not answer on port {port}"))),
        _ => Ok(None),
    }
}
