//! Workspaces and the stores' entries in words.

use hostler_api::v1;
use hostler_core::power::Wanted;

use super::page::Page;
use super::table::{Cell, Table};
use super::tone::Tone;
use super::{operation, words};

pub(super) fn runs_against_a_stop(workspace: &v1::Workspace) -> bool {
    workspace.state() == v1::WorkspaceState::Running && workspace.wanted == Wanted::Off.as_str()
}

pub fn snapshots(snapshots: &[v1::Snapshot]) -> Table {
    let header = [
        "NAME",
        "TAKEN",
        "OCCASION",
        "CONSISTENCY",
        "ROOM",
        "DISKS",
        "NOT COVERED",
    ];
    let rows = snapshots.iter().map(|snapshot| {
        [
            (&snapshot.name).into(),
            words::time(snapshot.create_time.as_ref()).into(),
            (&snapshot.occasion).into(),
            (&snapshot.consistency).into(),
            words::size(Some(snapshot.room_bytes)).into(),
            snapshot.disks.join(",").into(),
            snapshot.not_covered.join(",").into(),
        ]
    });
    Table::new(header, rows)
}

pub fn artifacts(artifacts: &[v1::Artifact]) -> Table {
    let rows = artifacts.iter().map(|artifact| {
        [
            (&artifact.name).into(),
            words::short_digest(&artifact.sha256).to_owned().into(),
            words::size(Some(artifact.size_bytes)).into(),
            words::time(artifact.create_time.as_ref()).into(),
            artifact.used_by.join(",").into(),
            (&artifact.source).into(),
        ]
    });
    Table::new(["NAME", "SHA256", "SIZE", "ADDED", "USED BY", "SOURCE"], rows)
}

pub fn details(workspace: &v1::Workspace) -> Page {
    let mut page = Page::default();
    summary(&mut page, workspace);
    let disks = workspace.disks.iter().map(disk);
    page.section(
        "Disks",
        &Table::new(["SERIAL", "TARGET", "KIND", "SIZE", "ALLOCATED", "PATH"], disks).uncut(),
    );
    for disk in workspace
        .disks
        .iter()
        .filter(|disk| disk.attached && !disk.device_path.is_empty())
    {
        page.line(
            1,
            Tone::Faint,
            &format!("{} in the guest:", disk.serial),
            &disk.device_path,
        );
    }
    for disk in &workspace.disks {
        let lead = format!("{} is expected to have:", disk.serial);
        page.field(1, &lead, &expectations(workspace, disk));
    }
    let drives = workspace
        .cdroms
        .iter()
        .map(|drive| [(&drive.target).into(), (&drive.iso).into()]);
    page.section("CD drives", &Table::new(["TARGET", "ISO"], drives).uncut());
    let interfaces = workspace
        .interfaces
        .iter()
        .map(|nic| [(&nic.mac).into(), (&nic.source).into(), nic.addresses.join(",").into()]);
    page.section(
        "Networks",
        &Table::new(["MAC", "SOURCE", "ADDRESSES"], interfaces).uncut(),
    );
    let roots = workspace
        .kept_roots
        .iter()
        .map(|root| [(&root.path).into(), image(root).into()]);
    page.section("Roots kept for rollback", &Table::new(["PATH", "IMAGE"], roots).uncut());
    page.section("Snapshots", &snapshots(&workspace.snapshots));
    if !workspace.differences.is_empty() {
        page.heading("Drift and pending changes");
    }
    for difference in &workspace.differences {
        page.line(1, Tone::Plain, "", &operation::difference(difference));
    }
    page
}

fn summary(page: &mut Page, workspace: &v1::Workspace) {
    let (tone, state) = words::workspace_state(workspace.state());
    let reason = if workspace.state_reason.is_empty() {
        String::new()
    } else {
        format!("({})", workspace.state_reason)
    };
    page.line(0, tone, &format!("{} is {state}", workspace.name), &reason);
    if !workspace.needs_repair.is_empty() {
        page.line(1, Tone::Bad, "needs repair:", &workspace.needs_repair);
    }
    if !workspace.why_down.is_empty() {
        page.line(1, Tone::Bad, "should run:", &workspace.why_down);
    }
    if workspace.wanted == Wanted::Drained.as_str() {
        page.line(
            1,
            Tone::Caution,
            "drained:",
            "`hostler host resume` ends that, and starts it if it is down",
        );
    }
    if runs_against_a_stop(workspace) {
        let consequence = "it is not restarted or resumed until `hostler start` wants it running again";
        page.line(1, Tone::Caution, "told to stop:", consequence);
    }
    let addresses: Vec<&str> = workspace
        .interfaces
        .iter()
        .flat_map(|nic| &nic.addresses)
        .map(String::as_str)
        .collect();
    let root = workspace.root.clone().unwrap_or_default();
    let displays: Vec<String> = workspace.displays.iter().map(display).collect();
    let fields = [
        ("operation:", workspace.operation_id.clone()),
        ("addresses:", addresses.join(", ")),
        ("display:", displays.join(", ")),
        (
            "uptime:",
            words::time_since(workspace.running_since.as_ref(), jiff::Timestamp::now()),
        ),
        ("cpus:", workspace.cpus.to_string()),
        ("memory:", words::size(Some(workspace.memory_bytes))),
        (
            "image:",
            if root.image.is_empty() {
                workspace.image.clone()
            } else {
                image(&root)
            },
        ),
        (
            "root:",
            words::join(&[&words::size(root.size_bytes), &root.path], " at "),
        ),
        ("labels:", words::labels(&workspace.labels)),
        ("secrets:", workspace.secret_names.join(", ")),
        ("rebuild key:", workspace.rebuild_key.clone()),
        (
            "kind:",
            if workspace.adopted { "adopted" } else { "managed" }.to_owned(),
        ),
        ("uuid:", workspace.uuid.clone()),
        ("since:", words::time(workspace.create_time.as_ref())),
    ];
    for (name, value) in fields {
        page.field(1, &format!("{name:12}"), &value);
    }
}

/// As a viewer takes it, such as `vnc://127.0.0.1:5900`.
fn display(display: &v1::Display) -> String {
    let protocol = &display.protocol;
    let host = if display.address.contains(':') {
        format!("[{}]", display.address)
    } else {
        display.address.clone()
    };
    match (display.port, display.tls_port) {
        _ if !display.socket.is_empty() => format!("{protocol}+unix://{}", display.socket),
        (Some(port), None) => format!("{protocol}://{host}:{port}"),
        (Some(port), Some(tls_port)) => format!("{protocol}://{host}:{port}?tls-port={tls_port}"),
        (None, Some(tls_port)) => format!("{protocol}://{host}?tls-port={tls_port}"),
        (None, None) => format!("{protocol}, with no port now"),
    }
}

/// What the storage check holds a disk to: what its spec expects, and the filesystem that it was last seen with.
fn expectations(workspace: &v1::Workspace, disk: &v1::Disk) -> String {
    let mut declared = workspace.spec.iter().flat_map(|spec| &spec.disks);
    let declared = declared.find(|declared| declared.serial == disk.serial);
    let expect = declared
        .and_then(|declared| declared.expect.clone())
        .unwrap_or_default();
    let known_fs_uuid = Some(disk.known_fs_uuid.clone()).filter(|uuid| !uuid.is_empty());
    let parts = [
        ("fs_type", expect.fs_type),
        ("fs_uuid", expect.fs_uuid.or(known_fs_uuid)),
        ("size", expect.size),
        ("mount", expect.mount),
    ];
    let given = parts
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key} {}", value?)));
    given.collect::<Vec<_>>().join(", ")
}

fn image(root: &v1::Root) -> String {
    match words::short_digest(&root.image_sha256) {
        "" => root.image.clone(),
        digest => format!("{} ({digest})", root.image),
    }
}

fn disk(disk: &v1::Disk) -> [Cell; 6] {
    let kind = [
        if disk.managed { "managed" } else { "external" },
        &disk.format,
        if disk.read_only { "ro" } else { "" },
    ];
    [
        (&disk.serial).into(),
        if disk.attached {
            (&disk.target).into()
        } else {
            (Tone::Caution, "detached".to_owned()).into()
        },
        words::join(&kind, ",").into(),
        words::size(disk.size_bytes).into(),
        words::size(disk.allocated_bytes).into(),
        (&disk.path).into(),
    ]
}
