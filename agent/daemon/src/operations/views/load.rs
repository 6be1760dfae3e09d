//! What `top` shows: the difference between two readings of each guest's counters.

use std::collections::HashMap;
use std::time::Duration;

use hostler_core::units::Size;
use tokio::time::{Instant, sleep};

use super::ListedWorkspace;
use super::side_by_side::until_deadline;
use crate::host::counters::{Counters, Traffic};
use crate::host::{Host, HostError};

/// For one reading of all guests.
const READING_LIMIT: Duration = Duration::from_secs(10);

/// A figure that could not be measured is `None`.
#[derive(Debug, Default, PartialEq)]
pub struct Load {
    /// How many of the host's CPUs were at work for it.
    pub busy_cpus: Option<f64>,
    pub resident_memory: Option<Size>,
    /// These two are in bytes for each second.
    pub disk: Option<Traffic>,
    pub network: Option<Traffic>,
}

/// Each has its own time, since reading hundreds of guests takes a while.
struct Reading {
    time: Instant,
    counters: Counters,
}

/// In the order of `workspaces`.
pub(super) async fn measure(
    host: &dyn Host,
    workspaces: &[ListedWorkspace],
    interval: Duration,
) -> Result<Vec<Load>, HostError> {
    if workspaces.is_empty() {
        return Ok(Vec::new());
    }
    let names = domain_names(host, workspaces).await?;
    let first = read_all(host, &names).await;
    sleep(interval).await;
    let second = read_all(host, &names).await;
    let pairs = first.into_iter().zip(second);
    Ok(pairs.map(|(first, second)| load_between(first, second)).collect())
}

/// Another tool may have renamed a workspace's domain, and given its name to another.
async fn domain_names(host: &dyn Host, workspaces: &[ListedWorkspace]) -> Result<Vec<String>, HostError> {
    let domains = host.list().await?;
    let by_uuid: HashMap<&str, &str> = domains.iter().map(|domain| (&*domain.uuid, &*domain.name)).collect();
    let mut names = Vec::new();
    for ListedWorkspace { record, .. } in workspaces {
        let name: &str = by_uuid.get(record.uuid.as_str()).copied().unwrap_or(&*record.name);
        names.push(name.to_owned());
    }
    Ok(names)
}

async fn read_all(host: &dyn Host, names: &[String]) -> Vec<Option<Reading>> {
    let calls = names.iter().map(|name| read(host, name)).collect();
    let readings = until_deadline(READING_LIMIT, calls).await;
    readings.into_iter().map(Option::flatten).collect()
}

async fn read(host: &dyn Host, name: &str) -> Option<Reading> {
    let counters = host.counters(name).await.ok()??;
    let time = Instant::now();
    Some(Reading { time, counters })
}

fn load_between(first: Option<Reading>, second: Option<Reading>) -> Load {
    let Some(second) = second else {
        return Load::default();
    };
    let resident_memory = second.counters.resident_memory;
    let Some(first) = first.filter(|first| first.counters.run == second.counters.run) else {
        return Load {
            resident_memory,
            ..Load::default()
        };
    };
    let seconds = (second.time - first.time).as_secs_f64();
    let (before, after) = (first.counters, second.counters);
    let cpu_time = after.cpu_time.checked_sub(before.cpu_time);
    Load {
        busy_cpus: cpu_time.map(|time| (time.as_secs_f64() / seconds * 1000.0).round() / 1000.0),
        resident_memory,
        disk: rate(before.disk, after.disk, seconds),
        network: rate(before.network, after.network, seconds),
    }
}

/// A total falls when a device is unplugged, and then tells nothing.
fn rate(before: Option<Traffic>, after: Option<Traffic>, seconds: f64) -> Option<Traffic> {
    let (before, after) = (before?, after?);
    let each_second = |bytes: u64| (bytes as f64 / seconds).round() as u64;
    Some(Traffic {
        inward: each_second(after.inward.checked_sub(before.inward)?),
        outward: each_second(after.outward.checked_sub(before.outward)?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traffic(inward: u64, outward: u64) -> Option<Traffic> {
        Some(Traffic { inward, outward })
    }

    fn load_after_two_seconds(run: u32, disk: Option<Traffic>) -> Load {
        let before = Counters {
            run: 1,
            cpu_time: Duration::from_secs(10),
            resident_memory: Some(Size::mib(1)),
            disk: traffic(1000, 5000),
            network: None,
        };
        let after = Counters {
            run,
            cpu_time: Duration::from_secs(13),
            resident_memory: Some(Size::mib(2)),
            disk,
            network: traffic(10, 10),
        };
        let start = Instant::now();
        let reading = |seconds, counters| {
            let time = start + Duration::from_secs(seconds);
            Some(Reading { time, counters })
        };
        load_between(reading(0, before), reading(2, after))
    }

    #[test]
    fn a_rate_is_the_difference_for_each_second() {
        let expected = Load {
            busy_cpus: Some(1.5),
            resident_memory: Some(Size::mib(2)),
            disk: traffic(100, 2000),
            network: None,
        };
        assert_eq!(load_after_two_seconds(1, traffic(1200, 9000)), expected);
    }

    #[test]
    fn counters_that_began_again_give_no_rate() {
        assert_eq!(load_after_two_seconds(1, traffic(1200, 10)).disk, None);
        let restarted = load_after_two_seconds(2, traffic(1200, 9000));
        assert_eq!((restarted.busy_cpus, restarted.disk), (None, None));
    }
}
