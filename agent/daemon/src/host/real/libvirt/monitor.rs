//! The questions that libvirt passes on to QEMU or to the guest agent. A frozen guest answers none of them.

use std::time::Duration;

use serde_json::Value;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::connections::{Connections, READ_LIMIT};
use super::ffi;
use crate::host::error::{HostError, HostErrorKind};

const QUERY_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Monitor {
    connections: Connections,
}

impl Monitor {
    pub fn new(connections: Connections) -> Self {
        Self { connections }
    }

    /// Fails soon if QEMU is frozen, before a change is sent that could land at any later time.
    pub async fn check_responsive(&self, name: &str) -> Result<(), HostError> {
        let ping = |_: &Connect, domain: &Handle| Ok(ffi::ping(domain)?);
        let answer = self.connections.call_on_domain(name, "reach QEMU", READ_LIMIT, ping);
        answer.await.map_err(|error| match error.kind() {
            HostErrorKind::TimedOut => HostError::timed_out("QEMU does not answer; `stop --force` ends it"),
            HostErrorKind::Unreachable | HostErrorKind::Failed => error,
        })
    }

    /// QEMU's own list of drives. Nothing else tells whether a tray is locked.
    pub async fn query_block(&self, name: &str) -> Result<Value, HostError> {
        self.query(name, r#"{"execute":"query-block"}"#).await
    }

    /// QEMU's list of PCI buses. Nothing else tells the numbers that the guest has given them.
    pub async fn query_pci(&self, name: &str) -> Result<Value, HostError> {
        self.query(name, r#"{"execute":"query-pci"}"#).await
    }

    /// Nothing else tells whether the guest has mounted a 9p share, which keeps its memory from being saved.
    pub async fn query_migrate(&self, name: &str) -> Result<Value, HostError> {
        self.query(name, r#"{"execute":"query-migrate"}"#).await
    }

    async fn query(&self, name: &str, command: &'static str) -> Result<Value, HostError> {
        let query = move |_: &Connect, domain: &Handle| {
            let reply = domain.qemu_monitor_command(command, 0)?;
            Ok(returned_value(&reply))
        };
        self.connections
            .call_on_domain(name, "query QEMU", QUERY_LIMIT, query)
            .await
    }

    /// A command of QEMU's monitor for people, and what it prints. The ports of a `user` NIC have no other.
    pub async fn human_command(&self, name: &str, command: String) -> Result<String, HostError> {
        let send = move |_: &Connect, domain: &Handle| {
            Ok(domain.qemu_monitor_command(&command, sys::VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP)?)
        };
        self.connections
            .call_on_domain(name, "reach QEMU", QUERY_LIMIT, send)
            .await
    }

    /// Sends a command to the guest agent. The limit is kept here too, since libvirt has waits of its own besides.
    pub async fn guest_command(&self, name: &str, command: Value, limit: Duration) -> Result<Value, HostError> {
        let seconds = limit.as_secs().max(1) as i32;
        let send = move |_: &Connect, domain: &Handle| {
            let reply = domain.qemu_agent_command(&ascii_json(&command), seconds, 0)?;
            Ok(returned_value(&reply))
        };
        self.connections
            .call_on_domain(name, "reach the guest agent", limit, send)
            .await
    }
}

/// With json-c 0.18, as on Debian 13, libvirt refuses every character beyond ASCII that is not escaped.
fn ascii_json(value: &Value) -> String {
    let mut text = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => text.push(char::from(byte)),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    text
}

/// Null if the reply has none.
fn returned_value(reply: &str) -> Value {
    let mut reply: Value = serde_json::from_str(reply).unwrap_or_default();
    reply.get_mut("return").map(Value::take).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_command_in_ascii_has_the_same_text() {
        let command = json!({ "arg": ["résumé", "5 €", "\u{1f40e}", "\\é\"\n"] });
        let text = ascii_json(&command);
        assert!(text.is_ascii(), "{text}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), command);
    }
}
