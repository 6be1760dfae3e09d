//! What is learned from inside a guest.

use std::net::Ipv4Addr;

use hostler_core::domain::Definition;
use hostler_core::spec::Ready;
use hostlerd::host::cloud_init::{ConsoleStatus, Evidence, Failure, NoAnswer, Phase, Status};
use hostlerd::host::{GuestAddress, HostError, LogPart};

use super::console;
use super::filesystem::FileSystem;
use super::guest::Guest;
use crate::behaviour::CloudInit;

/// A guest that is up has an address for each NIC. Only its agent knows the one behind QEMU's own NAT.
pub fn addresses(guest: &Guest, live: &Definition) -> Vec<GuestAddress> {
    let mut found = Vec::new();
    for nic in &live.interfaces {
        let address = match nic.source.as_str() {
            "user" if live.agent_connected && guest.agent_answers() => Ipv4Addr::new(10, 0, 2, 15),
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

/// The first check that does not hold, other than cloud-init. `guest` is `None` if there is none, or if libvirtd is away.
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
    let agent_answers = live.agent_connected && guest.is_some_and(Guest::agent_answers);
    if ready.agent == Some(true) && !agent_answers {
        return Ok(Some("the guest agent does not answer".to_owned()));
    }
    let has_address = guest.is_some_and(|guest| !addresses(guest, live).is_empty());
    if ready.address == Some(true) && !has_address {
        return Ok(Some(
            "neither a guest agent nor a DHCP lease gives an address".to_owned(),
        ));
    }
    let Some(port) = ready.tcp_port else {
        return Ok(None);
    };
    if !has_address {
        return Ok(Some(format!(
            "neither a guest agent nor a DHCP lease gives an address at which to try port {port}"
        )));
    }
    let is_routed = live.interfaces.iter().any(|nic| nic.takes_connections());
    Ok((!is_routed).then(|| format!("the guest does not answer on port {port}")))
}

pub fn cloud_init(
    guest: Option<&Guest>,
    files: &FileSystem,
    live: &Definition,
    final_message: Option<&str>,
) -> Evidence {
    let answering = guest.filter(|guest| live.agent_connected && guest.agent_answers());
    let read = |log| ConsoleStatus::read(&console::read(files, log, LogPart::ThisBoot).bytes, final_message);
    Evidence {
        agent: answering.ok_or(NoAnswer::NoAgent).and_then(ask_cloud_init),
        console: live.console_log.as_ref().map(read),
    }
}

fn ask_cloud_init(guest: &Guest) -> Result<Status, NoAnswer> {
    let behaviour = guest.behaviour();
    if !behaviour.runs_commands {
        return Err(NoAnswer::Disabled("guest-exec"));
    }
    let mut status = Status {
        phase: Phase::Finished,
        ..Status::default()
    };
    match behaviour.cloud_init {
        CloudInit::Unseen => return Err(NoAnswer::CannotSee),
        CloudInit::Disabled => status.phase = Phase::Disabled,
        CloudInit::Running => status.phase = Phase::Running,
        CloudInit::Succeeded => {}
        CloudInit::Degraded => status.is_degraded = true,
        CloudInit::Failed(module) => status.failures.add([Failure::of_module(module)]),
    }
    Ok(status)
}
