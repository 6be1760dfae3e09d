//! How much of the host's CPUs and memory is in use.

use std::time::Duration;

use hostler_core::units::Size;
use procfs::{CpuTime, Current, CurrentSI, KernelStats, Meminfo, ProcResult};

use crate::host::contract::Usage;
use crate::host::error::HostError;
use crate::sync::blocking;

/// The kernel counts in hundredths of a second, so a shorter look would be too coarse.
const SAMPLE: Duration = Duration::from_millis(250);

pub async fn measure() -> Result<Usage, HostError> {
    let before = read(KernelStats::current).await?;
    tokio::time::sleep(SAMPLE).await;
    let after = read(KernelStats::current).await?;
    let memory = read(Meminfo::current).await?;

    let busy = busy_ticks(&after.total).saturating_sub(busy_ticks(&before.total));
    let idle = idle_ticks(&after.total).saturating_sub(idle_ticks(&before.total));
    let share = busy as f64 / (busy + idle).max(1) as f64;
    let cpus = after.cpu_time.len() as u32;
    let available = memory.mem_available.unwrap_or(memory.mem_free);
    Ok(Usage {
        cpus,
        busy_cpus: (share * f64::from(cpus) * 100.0).round() / 100.0,
        memory: Size(memory.mem_total),
        used_memory: Size(memory.mem_total.saturating_sub(available)),
    })
}

async fn read<T: Send + 'static>(file: fn() -> ProcResult<T>) -> Result<T, HostError> {
    let result = blocking(file).await;
    result.map_err(|error| HostError::failed("cannot read the host's load").caused_by(error))
}

/// The time of guests is part of `user` and `nice`.
fn busy_ticks(time: &CpuTime) -> u64 {
    time.user + time.nice + time.system + time.irq.unwrap_or(0) + time.softirq.unwrap_or(0)
}

fn idle_ticks(time: &CpuTime) -> u64 {
    time.idle + time.iowait.unwrap_or(0) + time.steal.unwrap_or(0)
}
