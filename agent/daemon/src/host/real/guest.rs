//! What is learned from inside a guest: its addresses, whether it is ready, and whether it took its secrets.
//!
//! A guest may say anything, or nothing. Only parsed addresses and exit codes are taken from it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hostler_core::domain::Definition;
use hostler_core::spec::Ready;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::domains::{check_running, woken};
use super::{Host, HostError, console};

const AGENT: Duration = Duration::from_secs(5);
const REFRESH: Duration = Duration::from_secs(30);
const LINUX_REFRESH: &[&str] = &["/etc/hostler/refresh"];
const WINDOWS_REFRESH: &[&str] = &[
    "powershell.exe",
    "-NoProfile",
    "-ExecutionPolicy",
    "Bypass",
    "-File",
    r"C:\ProgramData\Hostler\refresh.ps1",
];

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

fn is_useful(address: &IpAddr) -> bool {
    let link_local = match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    !(link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}

impl Host {
    pub async fn agent_answers(&self, name: &str) -> bool {
        self.libvirt
            .guest_command(name, json!({ "execute": "guest-ping" }), AGENT)
            .await
            .is_ok()
    }

    /// The addresses of the guest's NICs, each with its MAC: from the guest agent, or else from leases.
    pub async fn addresses(&self, name: &str, live: &Definition) -> Vec<(String, IpAddr)> {
        if live.interfaces.is_empty() {
            return Vec::new();
        }
        let command = json!({ "execute": "guest-network-get-interfaces" });
        let reply = if live.agent_connected {
            self.libvirt
                .guest_command(name, command, Duration::from_secs(2))
                .await
                .ok()
        } else {
            None
        };
        let pairs: Vec<(String, String)> = match reply.as_ref().and_then(|reply| reply.as_array()) {
            Some(interfaces) => (interfaces.iter())
                .flat_map(|nic| {
                    nic["ip-addresses"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .map(move |it| (&nic["hardware-address"], &it["ip-address"]))
                })
                .filter_map(|(mac, address)| Some((mac.as_str()?.to_owned(), address.as_str()?.to_owned())))
                .collect(),
            None => self.libvirt.leased_addresses(name).await.unwrap_or_default(),
        };
        let mut found = Vec::new();
        for nic in &live.interfaces {
            let own = pairs.iter().filter(|(mac, _)| mac.eq_ignore_ascii_case(&nic.mac));
            for address in own
                .filter_map(|(_, address)| address.parse().ok())
                .filter(is_useful)
                .take(32)
            {
                if !found.contains(&(nic.mac.clone(), address)) {
                    found.push((nic.mac.clone(), address));
                }
            }
        }
        found
    }

    /// Runs a program in the guest, and gives its exit code.
    async fn run_in_guest(&self, name: &str, command: &[&str], limit: Duration) -> Result<i64, HostError> {
        let deadline = Instant::now() + limit;
        let start = json!({ "execute": "guest-exec", "arguments": { "path": command[0], "arg": command[1..] } });
        let pid = self.libvirt.guest_command(name, start, AGENT * 2).await?["pid"].as_i64();
        let mut pause = Duration::from_millis(20);
        while Instant::now() < deadline {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
            let status = self
                .libvirt
                .guest_command(
                    name,
                    json!({ "execute": "guest-exec-status", "arguments": { "pid": pid } }),
                    AGENT * 2,
                )
                .await?;
            if status["exited"] == true {
                return Ok(status["exitcode"].as_i64().unwrap_or(-1));
            }
        }
        Err(HostError::TimedOut(format!(
            "{} did not finish in the guest",
            command[0]
        )))
    }

    /// Has the guest read its secrets CD again. The error says why it did not.
    pub async fn refresh_secrets(&self, name: &str, windows: bool, just_woken: bool) -> Result<(), String> {
        let connected = async || {
            self.running(name)
                .await
                .ok()
                .flatten()
                .is_some_and(|live| live.agent_connected)
        };
        let deadline = Instant::now() + if just_woken { AGENT * 2 } else { Duration::ZERO };
        let mut wakeups = self.libvirt.wakeups();
        while !connected().await {
            if Instant::now() >= deadline {
                return Err("no guest agent is connected".to_owned());
            }
            woken(&mut wakeups, name, deadline).await;
        }
        let command = if windows { WINDOWS_REFRESH } else { LINUX_REFRESH };
        let script = command[command.len() - 1];
        match self.run_in_guest(name, command, REFRESH).await {
            Ok(0) => Ok(()),
            Ok(code) => Err(format!("{script} ended with {code}")),
            Err(HostError::TimedOut(_)) => Err(format!("the guest did not finish {script} in time")),
            Err(_) => Err(format!("the guest agent could not run {script}")),
        }
    }

    /// Whether this guest, and not whoever now has its old address, accepts a connection.
    async fn listens(&self, name: &str, live: &Definition, port: u16) -> bool {
        for (mac, address) in self.addresses(name, live).await {
            // An address behind QEMU's own NAT means something else on the host.
            let routed = live.interfaces.iter().any(|nic| nic.mac == mac && nic.source != "user");
            let connect = || {
                timeout(
                    Duration::from_secs(1),
                    tokio::net::TcpStream::connect(SocketAddr::new(address, port)),
                )
            };
            if routed && matches!(connect().await, Ok(Ok(_))) {
                let table = std::fs::read_to_string("/proc/net/arp").unwrap_or_default();
                let mut neighbours = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
                let answered_by =
                    neighbours.find(|row| row.first() == Some(&&*address.to_string()) && row.get(2) != Some(&"0x0"));
                if answered_by.is_none_or(|row| row.get(3).is_some_and(|theirs| theirs.eq_ignore_ascii_case(&mac))) {
                    return true;
                }
            }
        }
        false
    }

    /// The first readiness check that does not hold now.
    pub async fn not_ready(&self, name: &str, live: &Definition, ready: &Ready) -> Result<Option<String>, HostError> {
        if let Some(text) = ready.console.clone() {
            let log = live.console_log.as_ref().ok_or_else(|| {
                HostError::Failed("`ready.console` needs a serial console that is logged to a file".to_owned())
            })?;
            let (wanted, run) = (text.clone(), live.run.filter(|_| self.owns_log(name, log)));
            if !self
                .on_disk("read", log, move |log| console::has_printed(log, &wanted, run))
                .await?
            {
                return Ok(Some(format!("the console has not shown {:?}", &*text)));
            }
        }
        if (ready.agent == Some(true) || ready.cloud_init == Some(true))
            && !(live.agent_connected && self.agent_answers(name).await)
        {
            return Ok(Some("the guest agent does not answer".to_owned()));
        }
        if let Some(port) = ready.tcp_port
            && !self.listens(name, live, port).await
        {
            return Ok(Some(format!("the guest does not answer on port {port}")));
        }
        if ready.cloud_init == Some(true) {
            return Ok(
                match self
                    .run_in_guest(name, &["/bin/sh", "-c", CLOUD_INIT_DONE], REFRESH)
                    .await
                {
                    Ok(0) => None,
                    Ok(_) => Some("cloud-init has not finished".to_owned()),
                    Err(_) => Some("the guest agent cannot run a command to ask cloud-init".to_owned()),
                },
            );
        }
        Ok(None)
    }

    /// Waits until every check holds. `tell` hears what is still missing.
    pub async fn await_ready(&self, name: &str, ready: &Ready, tell: &(dyn Fn(&str) + Sync)) -> Result<(), HostError> {
        let (started, mut wakeups) = (Instant::now(), self.libvirt.wakeups());
        let deadline = started + ready.timeout().0;
        let mut missing = "it could not be asked in time".to_owned();
        loop {
            let Some(domain) = self.libvirt.domain(name).await? else {
                return Err(HostError::Failed("the domain has been undefined".to_owned()));
            };
            check_running((domain.state, domain.pause))?;
            // Even the shortest timeout allows one whole look.
            match tokio::time::timeout_at(
                deadline.max(started + AGENT),
                self.not_ready(name, domain.current(), ready),
            )
            .await
            {
                Ok(Ok(None)) => return Ok(()),
                Ok(found) => missing = found?.unwrap_or_default(),
                Err(_) => {}
            }
            if Instant::now() >= deadline {
                return Err(HostError::TimedOut(format!(
                    "the guest was not ready within {}: {missing}; see `hostler logs {name}`",
                    ready.timeout()
                )));
            }
            tell(&missing);
            // Asking cloud-init costs the guest a few processes each time.
            let least = Duration::from_millis(if ready.cloud_init == Some(true) { 1000 } else { 25 });
            woken(
                &mut wakeups,
                name,
                deadline.min(Instant::now() + (started.elapsed() / 20).clamp(least, Duration::from_secs(2))),
            )
            .await;
        }
    }
}
