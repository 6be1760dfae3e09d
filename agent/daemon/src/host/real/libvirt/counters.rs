//! Reads what a guest has used of the CPUs, the memory, the disks and the network.

use std::collections::BTreeMap;
use std::time::Duration;

use hostler_core::units::Size;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::connections::Connections;
use super::failure::{Failure, unless_gone};
use super::ffi;
use crate::host::counters::{Counters, Traffic};
use crate::host::error::HostError;

/// Only the first question to a frozen QEMU takes this long. libvirt then has that one pending, and answers the later
/// ones without QEMU.
const LIMIT: Duration = Duration::from_secs(3);

pub struct CounterReader {
    connections: Connections,
}

impl CounterReader {
    pub fn new(connections: Connections) -> Self {
        Self { connections }
    }

    pub async fn read(&self, name: &str) -> Result<Option<Counters>, HostError> {
        let name = name.to_owned();
        let read = move |connection: &Connect| Ok(unless_gone(counters(connection, &name))?.flatten());
        self.connections.call("tell what the guest uses", LIMIT, read).await
    }
}

/// Blocks.
fn counters(connection: &Connect, name: &str) -> Result<Option<Counters>, Failure> {
    let domain = Handle::lookup_by_name(connection, name)?;
    let Some(run) = domain.get_id() else {
        return Ok(None);
    };
    // This works without a cgroup, which a session's guests may lack.
    let cpu_time = Duration::from_nanos(domain.get_info()?.cpu_time);
    let groups = sys::VIR_DOMAIN_STATS_BALLOON | sys::VIR_DOMAIN_STATS_BLOCK | sys::VIR_DOMAIN_STATS_INTERFACE;
    let statistics = ffi::statistics(&domain, groups)?;
    Ok(Some(Counters {
        run,
        cpu_time,
        resident_memory: statistics.get("balloon.rss").map(|kib| Size(kib.saturating_mul(1024))),
        disk: traffic(&statistics, "block.", ".rd.bytes", ".wr.bytes"),
        network: traffic(&statistics, "net.", ".rx.bytes", ".tx.bytes"),
    }))
}

/// Adds up the devices of one group, whose keys are such as `block.0.rd.bytes`. `None` if no device has figures.
fn traffic(statistics: &BTreeMap<String, u64>, group: &str, inward: &str, outward: &str) -> Option<Traffic> {
    let total = |ending: &str| {
        let of_devices = statistics
            .iter()
            .filter(|(key, _)| key.starts_with(group) && key.ends_with(ending));
        of_devices.map(|(_, bytes)| *bytes).reduce(u64::saturating_add)
    };
    Some(Traffic {
        inward: total(inward)?,
        outward: total(outward)?,
    })
}
