//! The agent's answers as the proto's messages, without what the caller's [`Screen`] hides.

use hostler_api::{timestamp, v1};
use hostler_core::domain::display::{self, Display};
use hostler_core::domain::{Interface, State};
use hostler_core::names::{Name, PlainName};
use hostler_core::observed::ObservedWorkspace;
use hostler_core::operation::Operation;
use hostler_core::power::PowerRecord;
use hostler_core::record::{Disk, Origin, Root};
use hostler_core::snapshot::Snapshot;
use hostler_policy::PluginInfo;

use crate::hiding::Screen;
use crate::host::GuestAddress;
use crate::operations::views::{Artifact, ListedWorkspace, WorkspaceDetails, WorkspaceSummary};
use crate::operations::{Event, EventKind};

pub fn operation(mut operation: Operation, screen: &Screen, include_snapshots: bool) -> v1::Operation {
    if include_snapshots {
        screen.operation_with_snapshots(&mut operation);
    } else {
        screen.operation(&mut operation);
    }
    v1::Operation::new(&operation, include_snapshots)
}

pub fn summary(summary: &WorkspaceSummary, screen: &Screen) -> v1::Workspace {
    let ListedWorkspace {
        record,
        state,
        cpus,
        memory,
    } = &summary.listed;
    let image = record.root.as_ref().and_then(|root| root.image.as_ref());
    let labels = record
        .labels
        .iter()
        .map(|(key, value)| (key.to_string(), value.to_string()));
    let mut needs_repair = record.needs_repair.clone().unwrap_or_default();
    screen.text(&mut needs_repair);
    let power = summary.power.as_ref();
    // The record may be a moment behind the guest.
    let why_down = power
        .and_then(PowerRecord::why_down)
        .filter(|_| *state != State::Running);
    let mut why_down = why_down.unwrap_or_default();
    screen.text(&mut why_down);
    let running = power.filter(|power| power.state == State::Running && *state == State::Running);
    v1::Workspace {
        name: record.name.to_string(),
        state: v1::WorkspaceState::from(*state).into(),
        adopted: record.origin == Origin::Adopted,
        uuid: record.uuid.clone(),
        labels: labels.collect(),
        cpus: cpus.or(record.spec.cpus).unwrap_or(0),
        memory_bytes: memory.or(record.spec.memory.map(|memory| memory.0)).unwrap_or(0),
        image: image.map(|image| image.source.public()).unwrap_or_default(),
        create_time: Some(timestamp(record.created * 1000)),
        needs_repair,
        operation_id: summary.operation_id.clone().unwrap_or_default(),
        wanted: power.map(|power| power.wanted.to_string()).unwrap_or_default(),
        why_down,
        running_since: running.map(|power| timestamp(power.since)),
        ..v1::Workspace::default()
    }
}

pub fn details(details: &WorkspaceDetails, screen: &Screen) -> v1::Workspace {
    let (record, observed) = (&details.summary.listed.record, &details.observed);
    let cdroms = record.isos().map(|(target, iso)| v1::Cdrom {
        target: target.to_string(),
        iso: iso.map(PlainName::to_string).unwrap_or_default(),
    });
    let nics = observed.domain.iter().flat_map(|domain| &domain.current().interfaces);
    let pause = observed.domain.as_ref().and_then(|domain| domain.pause);
    // The ports in a hibernated guest's definition were given up with its QEMU process.
    let displays = observed.domain.iter().flat_map(|domain| {
        let live = domain.live.as_ref().filter(|_| domain.state.is_active());
        display::all_of(live.unwrap_or(&domain.persistent))
    });
    let mut differences = details.differences.clone();
    for difference in &mut differences {
        screen.difference(difference);
    }
    v1::Workspace {
        spec: Some(v1::Spec::from(&details.spec)),
        root: details.root.as_ref().map(|current| root(current, observed)),
        kept_roots: record.kept_roots.iter().map(|kept| root(kept, observed)).collect(),
        disks: record.disks.iter().map(|recorded| disk(recorded, observed)).collect(),
        cdroms: cdroms.collect(),
        secret_names: record.secrets.keys().map(ToString::to_string).collect(),
        rebuild_key: record.rebuild_key.clone().unwrap_or_default(),
        interfaces: nics.map(|nic| interface(nic, &details.addresses)).collect(),
        state_reason: pause.map(|pause| pause.to_string()).unwrap_or_default(),
        differences: differences.iter().map(Into::into).collect(),
        addresses: addresses(&details.addresses),
        pending: differences.iter().map(|difference| difference.key.clone()).collect(),
        displays: displays.map(display).collect(),
        snapshots: details.snapshots.iter().cloned().map(snapshot).collect(),
        ..summary(&details.summary, screen)
    }
}

pub fn addresses(found: &[GuestAddress]) -> Vec<String> {
    found.iter().map(|found| found.address.to_string()).collect()
}

fn display(display: Display) -> v1::Display {
    v1::Display {
        protocol: display.protocol,
        address: display.address.unwrap_or_default(),
        port: display.port.map(u32::from),
        tls_port: display.tls_port.map(u32::from),
        socket: display.socket.unwrap_or_default(),
    }
}

fn root(root: &Root, observed: &ObservedWorkspace) -> v1::Root {
    let image = root.image.as_ref();
    v1::Root {
        path: root.path.to_string(),
        image: image.map(|image| image.source.public()).unwrap_or_default(),
        image_sha256: image.map(|image| image.digest.to_string()).unwrap_or_default(),
        size_bytes: observed.file(&root.path).facts.size,
    }
}

fn disk(disk: &Disk, observed: &ObservedWorkspace) -> v1::Disk {
    let facts = observed.file(&disk.path).facts;
    v1::Disk {
        serial: disk.serial.to_string(),
        managed: disk.is_managed(),
        path: disk.path.to_string(),
        format: disk.format.to_string(),
        target: disk.target.to_string(),
        read_only: disk.read_only,
        attached: disk.attached,
        device_path: disk.device_path(),
        size_bytes: facts.size,
        allocated_bytes: facts.allocated,
        known_fs_uuid: disk.known_fs_uuid.clone().unwrap_or_default(),
    }
}

fn interface(nic: &Interface, addresses: &[GuestAddress]) -> v1::Interface {
    let own = addresses.iter().filter(|found| found.mac == nic.mac);
    v1::Interface {
        mac: nic.mac.clone(),
        source: nic.source.clone(),
        addresses: own.map(|found| found.address.to_string()).collect(),
    }
}

pub fn snapshot((snapshot, room_bytes): (Snapshot, u64)) -> v1::Snapshot {
    let image = snapshot.root.as_ref().and_then(|root| root.image.as_ref());
    v1::Snapshot {
        name: snapshot.name.to_string(),
        create_time: Some(timestamp(snapshot.created * 1000)),
        occasion: snapshot.occasion.to_string(),
        consistency: snapshot.consistency.to_string(),
        disks: snapshot.covered(),
        image: image.map(|image| image.source.public()).unwrap_or_default(),
        not_covered: snapshot.not_covered,
        room_bytes,
    }
}

pub fn artifact(artifact: Artifact) -> v1::Artifact {
    v1::Artifact {
        name: artifact.name.map(|name| name.to_string()).unwrap_or_default(),
        sha256: artifact.digest.to_string(),
        source: artifact.source.unwrap_or_default(),
        size_bytes: artifact.size.map_or(0, |size| size.0),
        create_time: artifact.created.map(|seconds| timestamp(seconds * 1000)),
        used_by: artifact.used_by.iter().map(Name::to_string).collect(),
        user: artifact.user.as_deref().unwrap_or_default().to_owned(),
    }
}

pub fn known_image(image: &crate::known_images::KnownImage) -> v1::KnownImage {
    v1::KnownImage {
        name: image.name.to_string(),
        url: image.url.public(),
        checksums: image.checksums.public(),
        user: image.user.as_deref().unwrap_or_default().to_owned(),
    }
}

pub fn event(mut event: Event, screen: &Screen) -> v1::Event {
    screen.for_texts_about(event.mentioned).text(&mut event.message);
    let kind = match event.kind {
        EventKind::Operation => "operation",
        EventKind::Step => "step",
        EventKind::State => "state",
        EventKind::Lost => "lost",
    };
    v1::Event {
        time: Some(timestamp(event.time)),
        kind: kind.to_owned(),
        workspace: event.workspace.map(|name| name.to_string()).unwrap_or_default(),
        operation_id: event.operation_id.unwrap_or_default(),
        message: event.message,
        sequence: event.sequence,
    }
}

pub fn plugin(mut plugin: PluginInfo, screen: &Screen) -> v1::Plugin {
    plugin.workspaces.iter_mut().for_each(|pattern| screen.name(pattern));
    v1::Plugin {
        name: plugin.name,
        path: plugin.path.map(|path| path.display().to_string()).unwrap_or_default(),
        sha256: plugin.sha256,
        hooks: plugin.hooks.iter().map(ToString::to_string).collect(),
        bundled: plugin.bundled,
        monitor: plugin.monitor,
        workspaces: plugin.workspaces,
        labels: plugin.labels,
        calls: plugin.calls,
        refusals: plugin.refusals,
        errors: plugin.errors,
        rule: plugin.rule,
        overridable: plugin.overridable,
    }
}
