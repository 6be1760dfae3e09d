//! The answers about many workspaces at once: `list`, `top` and `disk ls`.

use std::collections::BTreeMap;
use std::time::Duration;

use hostler_api::v1;
use hostler_core::problem::{Invalid, Problem};
use hostler_core::record::Record;

use super::messages;
use crate::access::Caller;
use crate::hiding::Screen;
use crate::host::ListedDomain;
use crate::operations::views::{DiskState, ListedWorkspace, Load, ManagedDisk, Views};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
/// The kernel counts a process's time in hundredths of a second.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

pub async fn list_workspaces(
    views: &Views,
    request: &v1::ListWorkspacesRequest,
    caller: &Caller,
    screen: &Screen,
) -> Result<v1::ListWorkspacesResponse, Problem> {
    let mut summaries = views.list_for(caller).await?;
    summaries.retain(|summary| has_labels(&summary.listed.record, &request.labels));
    let mut workspaces: Vec<_> = summaries.iter().map(|it| messages::summary(it, screen)).collect();
    if request.include_status {
        for (workspace, status) in workspaces.iter_mut().zip(views.statuses(&summaries).await) {
            workspace.addresses = messages::addresses(&status.addresses);
            workspace.pending = status.pending;
            workspace.unanswered = status.is_unanswered;
        }
    }
    let mut adoptable = None;
    if request.include_adoptable {
        let domains = views.adoptable(caller).await?.iter().map(adoptable_domain).collect();
        adoptable = Some(v1::AdoptableDomains { domains });
    }
    Ok(v1::ListWorkspacesResponse { workspaces, adoptable })
}

/// A wanted label with an empty value matches any value.
fn has_labels(record: &Record, wanted: &BTreeMap<String, String>) -> bool {
    wanted.iter().all(|(key, value)| {
        let held = record.labels.get(key.as_str());
        held.is_some_and(|held| value.is_empty() || **held == **value)
    })
}

fn adoptable_domain(domain: &ListedDomain) -> v1::AdoptableDomain {
    v1::AdoptableDomain {
        name: domain.name.to_string(),
        uuid: domain.uuid.to_string(),
        state: v1::WorkspaceState::from(domain.state).into(),
        cpus: domain.cpus,
        memory_bytes: domain.memory.0,
    }
}

pub fn interval(request: &v1::MeasureLoadRequest) -> Result<Duration, Invalid> {
    let Some(given) = request.interval else {
        return Ok(DEFAULT_INTERVAL);
    };
    let seconds = given.seconds as f64 + f64::from(given.nanos) / 1e9;
    let interval = Duration::try_from_secs_f64(seconds).ok();
    let allowed = interval.filter(|interval| (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(interval));
    allowed.ok_or_else(|| Invalid::new("use 100ms to 1m").at("interval"))
}

pub fn load((workspace, load): (ListedWorkspace, Load)) -> v1::WorkspaceLoad {
    v1::WorkspaceLoad {
        name: workspace.record.name.to_string(),
        state: v1::WorkspaceState::from(workspace.state).into(),
        cpus: workspace.cpus.unwrap_or(0),
        memory_bytes: workspace.memory.unwrap_or(0),
        busy_cpus: load.busy_cpus,
        resident_bytes: load.resident_memory.map(|memory| memory.0),
        disk_read_rate: load.disk.map(|disk| disk.inward),
        disk_write_rate: load.disk.map(|disk| disk.outward),
        network_receive_rate: load.network.map(|network| network.inward),
        network_send_rate: load.network.map(|network| network.outward),
    }
}

pub fn disk(disk: ManagedDisk, screen: &Screen) -> v1::ManagedDisk {
    let state = match disk.state {
        DiskState::Attached => "attached",
        DiskState::Detached => "detached",
        DiskState::Rollback => "rollback",
        DiskState::Snapshot => "snapshot",
        DiskState::Kept => "kept",
        DiskState::Released => "released",
    };
    let mut problem = disk.problem.unwrap_or_default();
    screen.text(&mut problem);
    v1::ManagedDisk {
        workspace: disk.workspace.to_string(),
        serial: disk.serial,
        state: state.to_owned(),
        path: disk.path.to_string(),
        format: disk.format.to_string(),
        size_bytes: disk.size,
        allocated_bytes: disk.room.map(|room| room.allocated),
        shared_bytes: disk.room.map(|room| room.shared),
        problem,
    }
}
