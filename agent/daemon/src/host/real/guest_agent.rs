//! What is learned from inside a guest: its addresses, its mounts, and how its scripts end.
//!
//! A guest may say anything, or nothing. Only parsed addresses, exit codes and short, printable mount points are taken
//! from it. The output of a script is for its caller to parse, and never to quote.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_core::domain::{Definition, State};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::guest_mounts;
use super::libvirt::{Monitor, Queries};
use crate::errors::with_causes;
use crate::host::contract::GuestAddress;
use crate::host::error::{HostError, HostErrorKind};

const PING_LIMIT: Duration = Duration::from_secs(5);
const ADDRESSES_LIMIT: Duration = Duration::from_secs(2);
const MOUNTS_LIMIT: Duration = Duration::from_secs(2);
/// Windows gives up a freeze after 10 seconds too.
const FREEZE_LIMIT: Duration = Duration::from_secs(10);
const THAW_LIMIT: Duration = Duration::from_secs(10);
const FREEZE_STATUS_LIMIT: Duration = Duration::from_secs(3);
/// For the agent to start a program, or to say how it is doing.
const EXEC_LIMIT: Duration = Duration::from_secs(10);
/// For the program to end.
const PROGRAM_LIMIT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const MOST_ADDRESSES_OF_A_NIC: usize = 32;

const LINUX_REFRESH_SCRIPT: &str = "/etc/hostler/refresh";
const WINDOWS_REFRESH_SCRIPT: &str = r"C:\ProgramData\Hostler\refresh.ps1";

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("the guest agent has {0} disabled")]
    Disabled(&'static str),
    #[error(transparent)]
    Other(#[from] HostError),
}

/// How a program in the guest has ended.
pub struct Ended {
    pub code: i64,
    /// Its standard output, if that was asked for.
    pub output: Vec<u8>,
}

#[derive(Clone)]
pub struct GuestAgent {
    monitor: Monitor,
    queries: Queries,
}

impl GuestAgent {
    pub fn new(monitor: Monitor, queries: Queries) -> Self {
        Self { monitor, queries }
    }

    pub async fn answers(&self, name: &str) -> bool {
        self.ping(name).await.is_ok()
    }

    pub async fn ping(&self, name: &str) -> Result<(), AgentError> {
        self.send(name, "guest-ping", json!({}), PING_LIMIT).await.map(drop)
    }

    pub async fn send(
        &self,
        name: &str,
        command: &'static str,
        arguments: Value,
        limit: Duration,
    ) -> Result<Value, AgentError> {
        let request = json!({ "execute": command, "arguments": arguments });
        match self.monitor.guest_command(name, request, limit).await {
            Ok(reply) => Ok(reply),
            Err(error) if is_refusal(&error, command) => Err(AgentError::Disabled(command)),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn can_freeze(&self, name: &str) -> bool {
        self.freeze_status(name).await.is_ok_and(|status| status == "thawed")
    }

    pub async fn is_frozen(&self, name: &str) -> bool {
        self.freeze_status(name).await.is_ok_and(|status| status == "frozen")
    }

    async fn freeze_status(&self, name: &str) -> Result<Value, HostError> {
        let command = json!({ "execute": "guest-fsfreeze-status" });
        self.monitor.guest_command(name, command, FREEZE_STATUS_LIMIT).await
    }

    /// The error has no source, since libvirt's message quotes the guest.
    pub async fn freeze(&self, name: &str) -> Result<(), HostError> {
        let command = json!({ "execute": "guest-fsfreeze-freeze" });
        let reply = self.monitor.guest_command(name, command, FREEZE_LIMIT).await;
        reply.map(drop).map_err(|error| without_quotes(error, "freeze"))
    }

    pub async fn thaw(&self, name: &str) -> Result<bool, HostError> {
        let command = json!({ "execute": "guest-fsfreeze-thaw" });
        match self.monitor.guest_command(name, command, THAW_LIMIT).await {
            Ok(count) => Ok(count.as_u64().is_some_and(|count| count > 0)),
            Err(_) if matches!(self.queries.state(name).await?.0, State::Off | State::Absent) => Ok(false),
            Err(error) => Err(without_quotes(error, "thaw")),
        }
    }

    /// The addresses of the guest's NICs: from the guest agent, or else from leases.
    pub async fn addresses(&self, name: &str, live: &Definition) -> Vec<GuestAddress> {
        if live.interfaces.is_empty() {
            return Vec::new();
        }
        let candidates = match self.reported_addresses(name, live).await {
            Some(reported) => reported,
            None => self.queries.leased_addresses(name).await.unwrap_or_default(),
        };
        let mut found = Vec::new();
        for nic in &live.interfaces {
            let of_this_nic = candidates
                .iter()
                .filter(|candidate| candidate.mac.eq_ignore_ascii_case(&nic.mac) && is_useful(candidate.address));
            for candidate in of_this_nic.take(MOST_ADDRESSES_OF_A_NIC) {
                let address = GuestAddress {
                    mac: nic.mac.clone(),
                    address: candidate.address,
                };
                if !found.contains(&address) {
                    found.push(address);
                }
            }
        }
        found
    }

    /// `None` if the guest agent does not say.
    async fn reported_addresses(&self, name: &str, live: &Definition) -> Option<Vec<GuestAddress>> {
        if !live.agent_connected {
            return None;
        }
        let command = json!({ "execute": "guest-network-get-interfaces" });
        let reply = self.monitor.guest_command(name, command, ADDRESSES_LIMIT).await.ok()?;
        let interfaces = reply.as_array()?;
        Some(interfaces.iter().filter_map(addresses_of_interface).flatten().collect())
    }

    /// `None` if the guest agent does not say, or leaves it in doubt.
    pub async fn mounted_drives(&self, name: &str, live: &Definition) -> Option<BTreeMap<String, String>> {
        if !live.agent_connected {
            return None;
        }
        let command = json!({ "execute": "guest-get-fsinfo" });
        let reply = self.monitor.guest_command(name, command, MOUNTS_LIMIT).await.ok()?;
        // Without this, a disk is still known by its serial or by a slot of the root bus.
        let pci_buses = self.monitor.query_pci(name).await.unwrap_or_default();
        guest_mounts::mounted_drives(&reply, live, &pci_buses)
    }

    /// Runs a program in the guest, and gives its exit code.
    async fn run(&self, name: &str, program: &str, arguments: &[&str]) -> Result<i64, AgentError> {
        let ended = self.execute(name, json!({ "path": program, "arg": arguments })).await?;
        Ok(ended.code)
    }

    /// Runs a program in the guest. It counts as ended only once all that it has started has closed its output.
    pub async fn output_of(&self, name: &str, program: &str, arguments: &[&str]) -> Result<Ended, AgentError> {
        let start = json!({ "path": program, "arg": arguments, "capture-output": true });
        self.execute(name, start).await
    }

    async fn execute(&self, name: &str, start: Value) -> Result<Ended, AgentError> {
        let deadline = Instant::now() + PROGRAM_LIMIT;
        let started = self.send(name, "guest-exec", start, EXEC_LIMIT).await?;
        let process = json!({ "pid": started["pid"].as_i64() });
        let mut pause = FIRST_PAUSE;
        while Instant::now() < deadline {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let status = self
                .send(name, "guest-exec-status", process.clone(), EXEC_LIMIT)
                .await?;
            if status["exited"] == true {
                let encoded = status["out-data"].as_str().unwrap_or_default();
                return Ok(Ended {
                    code: status["exitcode"].as_i64().unwrap_or(-1),
                    output: BASE64_STANDARD.decode(encoded).unwrap_or_default(),
                });
            }
        }
        Err(HostError::timed_out("a program did not finish in the guest").into())
    }

    /// Has the guest read its secrets CD again. The error says why it did not.
    ///
    /// That error has no source. libvirt's message quotes the guest, which knows the secrets, and the reason is recorded.
    pub async fn refresh_secrets(&self, name: &str, windows: bool) -> Result<(), HostError> {
        let live = self.queries.running(name).await.ok().flatten();
        if !live.is_some_and(|live| live.agent_connected) {
            return Err(HostError::failed("no guest agent is connected"));
        }
        let script = if windows {
            WINDOWS_REFRESH_SCRIPT
        } else {
            LINUX_REFRESH_SCRIPT
        };
        let ended = if windows {
            let arguments = ["-NoProfile", "-ExecutionPolicy", "Bypass", "-File", script];
            self.run(name, "powershell.exe", &arguments).await
        } else {
            self.run(name, script, &[]).await
        };
        match ended {
            Ok(0) => Ok(()),
            Ok(code) => Err(HostError::failed(format!("{script} ended with {code}"))),
            Err(disabled @ AgentError::Disabled(_)) => Err(HostError::failed(disabled.to_string())),
            Err(AgentError::Other(error)) if error.kind() == HostErrorKind::TimedOut => Err(HostError::timed_out(
                format!("the guest did not finish {script} in time"),
            )),
            Err(AgentError::Other(_)) => Err(HostError::failed(format!("the guest agent could not run {script}"))),
        }
    }
}

/// libvirt has one code for every error of the guest agent, so only the words tell. Asking the guest agent afterwards
/// would not do: it disables most commands while the filesystems are frozen, and they may have thawed by then.
fn is_refusal(error: &HostError, command: &str) -> bool {
    with_causes(error).contains(&format!("{command} has been disabled"))
}

fn without_quotes(error: HostError, verb: &str) -> HostError {
    match error.kind() {
        HostErrorKind::Unreachable => error,
        HostErrorKind::TimedOut => {
            HostError::timed_out(format!("the guest agent did not {verb} the filesystems in time"))
        }
        HostErrorKind::Failed => HostError::failed(format!("the guest agent did not {verb} the filesystems")),
    }
}

/// Reads one entry of the guest agent's list of interfaces.
fn addresses_of_interface(interface: &Value) -> Option<Vec<GuestAddress>> {
    let mac = interface["hardware-address"].as_str()?;
    let parse = |entry: &Value| {
        let address = entry["ip-address"].as_str()?.parse().ok()?;
        let mac = mac.to_owned();
        Some(GuestAddress { mac, address })
    };
    Some(interface["ip-addresses"].as_array()?.iter().filter_map(parse).collect())
}

fn is_useful(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    !(is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}
