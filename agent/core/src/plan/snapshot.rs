//! Turns what was observed into the facts that plugins see.

use super::draft::Draft;
use super::{Context, Parts, highest, root};
use crate::domain::{Definition, Drive, State};
use crate::facts::{self, Snapshot};
use crate::observed::ObservedWorkspace;
use crate::record::{Change, Disk, Origin, Record};
use crate::request::{Command, Force, Task};

fn base(cx: &Context, purpose: Option<&str>) -> Snapshot {
    let request = cx.request;
    let eject = matches!(request.command, Command::RemoveIso { eject: true, .. }) || request.task().is_some();
    Snapshot {
        request: Some(facts::Request {
            verb: Some(request.verb().to_string()),
            caller: Some(cx.caller.to_owned()),
            time: Some(cx.now),
            max_disruption: Some(cx.ceiling().to_string()),
            force: Some(request.force == Force::Now),
            never_force: Some(request.force == Force::Never),
            hibernate: Some(matches!(request.task(), Some(Task::Stop { hibernate: true, .. }))),
            timeout_ms: request.timeout.map(|timeout| timeout.as_millis()),
            eject: Some(eject),
            purpose: purpose.map(str::to_owned),
            undoing: Some(false),
            recovering: Some(false),
        }),
        host: Some(facts::Host {
            name: Some(cx.site.hostname.clone()),
            workspaces: None,
        }),
        ..Snapshot::default()
    }
}

/// A workspace as its record describes it, with no disks and nothing that only libvirt knows.
pub fn recorded(record: &Record, state: Option<State>) -> facts::Workspace {
    let stop = record.spec.stop.clone().unwrap_or_default();
    facts::Workspace {
        name: Some(record.name.to_string()),
        state: state.map(|state| state.to_string()),
        adopted: Some(record.origin == Origin::Adopted),
        labels: Some(
            record
                .labels
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
        ),
        cpus: record.spec.cpus,
        memory: record.spec.memory.map(|memory| memory.0),
        stop_timeout_ms: stop.timeout.map(|timeout| timeout.as_millis()),
        stop_force: stop.force.map(|force| force.to_string()),
        ..facts::Workspace::default()
    }
}

/// What is declared about a data disk.
pub(super) fn data_disk(disk: &Disk) -> facts::Disk {
    facts::Disk {
        role: Some(if disk.is_managed() { "managed" } else { "external" }.to_owned()),
        serial: Some(disk.serial.to_string()),
        path: Some(disk.path.to_string()),
        format: Some(disk.format.to_string()),
        read_only: Some(disk.read_only),
        survives: Some(true),
        ..facts::Disk::default()
    }
}

/// What a definition says about a drive: the root, a recorded disk, or else somebody's external one.
pub(super) fn drive(record: &Record, definition: &Definition, drive: &Drive) -> facts::Disk {
    let recorded = drive.serial.as_deref().and_then(|serial| record.disk(serial));
    let is_root = root::root_drive(record, definition) == Some(drive);
    let role = match recorded {
        _ if is_root => "root",
        Some(disk) if disk.is_managed() => "managed",
        _ => "external",
    };
    facts::Disk {
        role: Some(role.to_owned()),
        serial: drive.serial.clone().or_else(|| Some(drive.target.clone())),
        path: drive.path.as_ref().map(ToString::to_string),
        format: Some(drive.format.clone()),
        read_only: Some(drive.read_only),
        survives: Some(true),
        ..facts::Disk::default()
    }
}

/// A workspace with the devices of `definition`.
pub fn defined(record: &Record, state: State, definition: &Definition) -> facts::Workspace {
    facts::Workspace {
        cpus: Some(definition.cpus),
        memory: Some(definition.memory.0),
        has_acpi: Some(definition.has_acpi),
        has_agent_channel: Some(definition.has_agent_channel),
        agent_connected: Some(definition.agent_connected && state.is_active()),
        disks: Some(definition.disks().map(|disk| drive(record, definition, disk)).collect()),
        ..recorded(record, Some(state))
    }
}

impl Draft<'_> {
    /// The facts about the request and the workspace as it is now.
    pub fn snapshot(&self, purpose: Option<&str>) -> Snapshot {
        let definition = self.seen.domain.as_ref().map_or(&self.saved, |domain| domain.current());
        self.snapshot_of(definition, purpose)
    }

    pub fn snapshot_of(&self, definition: &Definition, purpose: Option<&str>) -> Snapshot {
        let mut workspace = defined(&self.record, self.state(), definition);
        // A spec that drops a label such as `protected` does not lift it from its own operation.
        if let (Some(labels), Some(old)) = (&mut workspace.labels, self.seen.current_record()) {
            labels.extend(
                old.labels
                    .iter()
                    .map(|(key, value)| (key.to_string(), value.to_string())),
            );
        }
        for disk in workspace.disks.iter_mut().flatten() {
            disk.survives = Some(match disk.role.as_deref() {
                Some("root") => !self.ends_root || self.record.origin == Origin::Adopted,
                Some("managed") => !self.ends_disks,
                _ => true,
            });
        }
        Snapshot {
            workspace: Some(workspace),
            ..base(self.cx, purpose)
        }
    }
}

pub(super) fn for_admit(cx: &Context, seen: Option<&ObservedWorkspace>, parts: &Parts) -> Snapshot {
    let steps = parts.before.iter().chain(&parts.after);
    let mut snapshot = base(cx, None);
    let mut planned = None;
    if let Some(seen) = seen {
        let saved = parts.changes.iter().find_map(Change::saved);
        let ends = parts.changes.iter().any(|change| matches!(change, Change::Forget(_)))
            || saved.is_some_and(|it| !it.is_current());
        let describe = |record: &Record| match &seen.domain {
            Some(domain) => defined(record, domain.state, domain.current()),
            None => recorded(record, Some(State::Absent)),
        };
        snapshot.workspace = seen.current_record().or(saved).or(seen.record.as_ref()).map(describe);
        planned = saved
            .or(seen.current_record())
            .filter(|_| !ends)
            .map(|record| as_planned(record, seen, parts));
    }
    if let (Some(host), Some(peers)) = (&mut snapshot.host, &cx.world.peers) {
        let own = seen.map(|seen| &*seen.name);
        host.workspaces = Some(
            peers
                .iter()
                .filter(|peer| peer.name.as_deref() != own)
                .cloned()
                .collect(),
        );
    }
    let describe = |step: &super::Step| facts::Step {
        kind: Some(step.action.kind().to_owned()),
        summary: Some(step.summary.clone()),
        disruption: Some(step.disruption.to_string()),
    };
    snapshot.plan = Some(facts::Plan {
        disruption: Some(highest(steps.clone()).to_string()),
        steps: Some(steps.map(describe).collect()),
        workspace: planned,
    });
    snapshot
}

fn as_planned(record: &Record, seen: &ObservedWorkspace, parts: &Parts) -> facts::Workspace {
    let state = parts
        .before
        .iter()
        .fold(seen.state(), |state, step| match step.action.kind() {
            "boot" | "resume" => State::Running,
            "define" | "shut-down" | "power-off" => State::Off,
            "hibernate" => State::Saved,
            _ => state,
        });
    let saved = seen.domain.as_ref().map(|domain| &domain.saved);
    facts::Workspace {
        cpus: record.spec.cpus.or(saved.map(|saved| saved.cpus)),
        memory: record
            .spec
            .memory
            .or(saved.map(|saved| saved.memory))
            .map(|memory| memory.0),
        disks: Some(record.attached_disks().map(data_disk).collect()),
        ..recorded(record, Some(state))
    }
}
