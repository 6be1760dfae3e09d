//! The bundled storage policy: a disk is used only if it is the disk that was meant, where it was meant to be.
//!
//! It does not read `other_users`. A host rule keeps two domains off one writable disk, and that fact is unknown
//! whenever the agent had no reason to look, as at the start of a guest that already runs.

mod remedy;
mod report;

use hostler_sdk::facts::{Disk, Filesystem};
use hostler_sdk::storage::{Answer, Failure};
use hostler_sdk::{Size, Snapshot};
use serde::Deserialize;

use crate::remedy::Remedies;
use crate::report::Report;

hostler_sdk::plugin! { settings: Settings where check, storage: storage }

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// What must be free on the filesystem that holds a writable file.
    min_free: Size,
    /// How many times that free space a sparse file may still grow by.
    max_overcommit: Option<f64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            min_free: Size::mib(16),
            max_overcommit: None,
        }
    }
}

fn check(settings: &Settings) -> Result<(), String> {
    match settings.max_overcommit {
        Some(ratio) if ratio <= 0.0 => Err("`max_overcommit` must be more than 0; 1 allows no over-commit".into()),
        _ => Ok(()),
    }
}

fn storage(settings: &Settings, facts: &Snapshot) -> Answer {
    let Some(disk) = facts.disk() else {
        return Answer::Fail(Failure {
            findings: Vec::new(),
            reason: "nothing is known about the disk".into(),
        });
    };
    let remedies = Remedies::new(facts, &disk);
    let mut report = Report::new(&disk);
    // First, because a mount that is absent explains every other finding.
    check_mount(&disk, &remedies, &mut report);
    if disk.to_be_created() == Some(true) {
        check_reach(&disk, &mut report);
        check_room(settings, &disk, &mut report);
        return report.answer();
    }
    match report.need("whether it exists", disk.exists()) {
        Some(true) => {
            check_reach(&disk, &mut report);
            check_filesystems(&disk, &remedies, &mut report);
            check_size(&disk, &remedies, &mut report);
            check_room(settings, &disk, &mut report);
        }
        Some(false) => report.add("missing", "the disk does not exist", &remedies.for_missing()),
        None => check_reach(&disk, &mut report),
    }
    report.answer()
}

fn check_mount(disk: &Disk, remedies: &Remedies, report: &mut Report) {
    let expected = disk.expected_mount();
    let replaced = expected.is_some() && disk.first_attach() == Some(true);
    let known = disk.known_mount().filter(|_| !replaced);
    if expected.is_none() && known.is_none() {
        return;
    }
    let observed = match disk.kind().as_deref() {
        Some("block") => Some("a block device".to_owned()),
        _ => disk.mount(),
    };
    let differs = |mount: &String| {
        observed
            .as_ref()
            .is_none_or(|observed| observed.trim_end_matches('/') != mount.trim_end_matches('/'))
    };
    let (code, mount) = match (expected.filter(differs), known.filter(differs)) {
        (Some(mount), _) => ("mount-mismatch", mount),
        (None, Some(mount)) => ("mount-changed", mount),
        (None, None) => return,
    };
    let Some(observed) = report.need(&format!("whether it is on the mount {mount}"), observed) else {
        return;
    };
    let remedy = remedies.for_wrong_mount(&mount);
    report.compare(
        code,
        &format!("the disk is not on the mount {mount}"),
        mount,
        observed,
        &remedy,
    );
}

fn check_reach(disk: &Disk, report: &mut Report) {
    if report.need("whether QEMU can open it", disk.reachable()) == Some(false) {
        let obstacle = disk
            .blocked_by()
            .or_else(|| disk.path())
            .unwrap_or_else(|| "the disk".into());
        let message = format!("QEMU's user is stopped by the permissions of {obstacle}");
        report.add(
            "unreachable",
            &message,
            &format!("give QEMU's user access to {obstacle}"),
        );
    }
}

fn check_filesystems(disk: &Disk, remedies: &Remedies, report: &mut Report) {
    // The agent looks only into disks that somebody else owns.
    let found = match disk.role().as_deref() {
        Some("root" | "managed") => disk.filesystems(),
        _ => report.need("which filesystems it holds", disk.filesystems()),
    };
    let Some(found) = found else { return };
    let (fs_type, uuid) = (disk.expected_fs_type(), disk.expected_fs_uuid());

    let mut candidates: Vec<&Filesystem> = found.iter().collect();
    if let Some(uuid) = &uuid {
        if found.iter().any(|filesystem| same(filesystem.uuid(), uuid)) {
            candidates.retain(|filesystem| same(filesystem.uuid(), uuid));
        } else {
            let observed = listed(found.iter().map(Filesystem::uuid));
            report.compare(
                "fs-uuid-mismatch",
                "the filesystem UUID differs",
                uuid.clone(),
                observed,
                &remedies.for_wrong_disk(),
            );
        }
    }
    if let Some(fs_type) = &fs_type
        && !candidates.iter().any(|filesystem| same(filesystem.fs_type(), fs_type))
    {
        let observed = listed(candidates.iter().map(|filesystem| filesystem.fs_type()));
        report.compare(
            "fs-type-mismatch",
            "the filesystem type differs",
            fs_type.clone(),
            observed,
            &remedies.for_wrong_disk(),
        );
    }

    let replaced = (uuid.is_some() || fs_type.is_some()) && disk.first_attach() == Some(true);
    if let Some(known) = disk.known_fs_uuid().filter(|known| !replaced && !same(uuid, known))
        && !found.iter().any(|filesystem| same(filesystem.uuid(), &known))
    {
        let observed = listed(found.iter().map(Filesystem::uuid));
        report.compare(
            "fs-identity-changed",
            "the filesystem first seen on it is gone",
            known,
            observed,
            &remedies.for_wrong_disk(),
        );
    }
}

fn same(value: Option<String>, wanted: &str) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case(wanted))
}

fn listed(values: impl Iterator<Item = Option<String>>) -> String {
    const SHOWN: usize = 8;
    let mut values: Vec<String> = values.flatten().collect();
    if values.len() > SHOWN {
        let more = format!("and {} more", values.len() - SHOWN);
        values.truncate(SHOWN);
        values.push(more);
    }
    if values.is_empty() {
        "none".into()
    } else {
        values.join(", ")
    }
}

fn check_size(disk: &Disk, remedies: &Remedies, report: &mut Report) {
    if let Some(expected) = disk.expected_size()
        && let Some(size) = report.need("its size", disk.size())
        && size != expected
    {
        report.compare(
            "size-mismatch",
            "the size differs",
            Size(expected).to_string(),
            Size(size).to_string(),
            &remedies.for_wrong_disk(),
        );
    }
}

fn check_room(settings: &Settings, disk: &Disk, report: &mut Report) {
    if disk.read_only() == Some(true) || disk.kind().as_deref() == Some("block") {
        return;
    }
    let Some(free) = report.need("the free space around it", disk.free()) else {
        return;
    };
    let mount = || disk.mount().unwrap_or_else(|| "its filesystem".into());
    if free < settings.min_free.0 {
        let (message, expected) = (format!("{} is full", mount()), format!("{} free", settings.min_free));
        report.compare(
            "no-room",
            &message,
            expected,
            Size(free).to_string(),
            &format!("free space on {}", mount()),
        );
    } else if let Some(ratio) = settings.max_overcommit {
        let allocated = if disk.to_be_created() == Some(true) {
            Some(0)
        } else {
            disk.allocated()
        };
        let Some((size, allocated)) = report.need("how much it can grow", disk.size().zip(allocated)) else {
            return;
        };
        let growth = size.saturating_sub(allocated);
        let needed = (growth as f64 / ratio) as u64;
        if free < needed {
            let message = format!("the disk can grow by {}, too much for {}", Size(growth), mount());
            let remedy = format!(
                "free space on {}, or raise the storage policy's max_overcommit",
                mount()
            );
            report.compare(
                "overcommitted",
                &message,
                format!("{} free", Size(needed)),
                Size(free).to_string(),
                &remedy,
            );
        }
    }
}
