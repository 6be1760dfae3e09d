//! What has changed on the fake host between two moments, in the terms of effects. It knows nothing of the planner.

use std::collections::{BTreeMap, BTreeSet};

use hostler_core::domain::{Definition, Domain, Drive, State};
use hostler_core::effect::{Effect, EffectKind, FORCED_OFF};
use hostler_core::names::HostPath;
use hostler_fake_host::{FakeFile, FakeHost, Role};

#[derive(Clone, Debug, PartialEq)]
pub enum HostChange {
    Defined,
    Undefined,
    /// To this state, or to `forced-off`.
    Power(String),
    Setting(String),
    Root,
    Attached(String),
    Detached(String),
    Medium(String),
    RootMade,
    RootRemoved(HostPath),
    DiskMade(String),
    DiskRemoved(String),
    Grown(String),
    Stored(String),
    Unstored(String),
}

impl HostChange {
    pub fn is_shown_by(&self, effect: &Effect) -> bool {
        let is = |kind, subject: &str| effect.kind == kind && effect.subject == subject;
        match self {
            Self::Defined => effect.kind == EffectKind::Create,
            Self::Undefined => effect.kind == EffectKind::Delete,
            Self::Power(state) => effect.kind == EffectKind::Power && effect.after.as_ref() == Some(state),
            Self::Setting(key) => is(EffectKind::Set, key),
            Self::Root => effect.kind == EffectKind::ReplaceRoot,
            Self::Attached(serial) => is(EffectKind::AttachDisk, serial),
            Self::Detached(serial) => is(EffectKind::DetachDisk, serial),
            Self::Medium(drive) => is(EffectKind::Medium, drive),
            Self::RootMade => matches!(effect.kind, EffectKind::Create | EffectKind::ReplaceRoot),
            Self::RootRemoved(_) => {
                matches!(effect.kind, EffectKind::DropRoot | EffectKind::Delete) && effect.loses_data
            }
            Self::DiskMade(serial) => is(EffectKind::CreateDisk, serial),
            Self::DiskRemoved(serial) => is(EffectKind::DeleteDisk, serial),
            Self::Grown(serial) => is(EffectKind::GrowDisk, serial),
            Self::Stored(digest) => effect.kind == EffectKind::Store && effect.after.as_ref() == Some(digest),
            Self::Unstored(digest) => is(EffectKind::Unstore, digest),
        }
    }
}

/// One workspace's domain, and all files.
pub struct Moment {
    domain: Option<Domain>,
    power_cuts: usize,
    files: BTreeMap<HostPath, FakeFile>,
}

impl Moment {
    pub fn of(host: &FakeHost, name: &str) -> Self {
        let domain = host.virsh().domain(name);
        Self {
            power_cuts: domain
                .as_ref()
                .map_or(0, |_| host.guest(name).counts().power_cuts as usize),
            domain,
            files: host.files().all(),
        }
    }

    pub fn has_file(&self, path: &HostPath) -> bool {
        self.files.contains_key(path)
    }

    pub fn changes_until(&self, later: &Self) -> Vec<HostChange> {
        let mut changes = match (&self.domain, &later.domain) {
            (None, None) => Vec::new(),
            (None, Some(_)) => vec![HostChange::Defined],
            (Some(_), None) => vec![HostChange::Undefined],
            (Some(before), Some(after)) => of_domain(before, after, later.power_cuts > self.power_cuts),
        };
        let paths: BTreeSet<&HostPath> = self.files.keys().chain(later.files.keys()).collect();
        changes.extend(
            paths
                .into_iter()
                .filter_map(|path| of_file(path, self.files.get(path), later.files.get(path))),
        );
        changes
    }
}

fn of_domain(before: &Domain, after: &Domain, was_cut: bool) -> Vec<HostChange> {
    let mut changes = of_definition(&before.persistent, &after.persistent);
    if let Some((before, after)) = before.live.as_ref().zip(after.live.as_ref()) {
        changes.extend(of_definition(before, after));
    }
    let lost_memory = (before.state, after.state) == (State::Saved, State::Off);
    if was_cut || lost_memory {
        changes.push(HostChange::Power(FORCED_OFF.to_owned()));
    } else if before.state != after.state {
        changes.push(HostChange::Power(after.state.to_string()));
    }
    changes
}

fn of_definition(before: &Definition, after: &Definition) -> Vec<HostChange> {
    let (old, new) = (before.settings().unwrap(), after.settings().unwrap());
    let settings = old.keys().filter(|setting| old[setting] != new[setting]);
    let mut changes: Vec<_> = settings
        .map(|setting| HostChange::Setting(setting.to_string()))
        .collect();
    let targets: BTreeSet<&str> = before
        .drives
        .iter()
        .chain(&after.drives)
        .map(|drive| &*drive.target)
        .collect();
    let name = |drive: &Drive| drive.serial.clone().unwrap_or(drive.target.clone());
    for target in targets {
        match (before.drive(target), after.drive(target)) {
            (Some(old), Some(new)) if old.path == new.path => {}
            (Some(drive), _) | (_, Some(drive)) if drive.is_cdrom => {
                changes.push(HostChange::Medium(target.to_owned()))
            }
            (Some(drive), _) | (_, Some(drive)) if drive.target == "vda" => changes.push(HostChange::Root),
            (old, new) => {
                changes.extend(old.map(|drive| HostChange::Detached(name(drive))));
                changes.extend(new.map(|drive| HostChange::Attached(name(drive))));
            }
        }
    }
    changes
}

/// Seeds, secrets and logs come and go with the drives and the boots that they belong to.
fn of_file(path: &HostPath, before: Option<&FakeFile>, after: Option<&FakeFile>) -> Option<HostChange> {
    let stem = path.as_path().file_stem()?.to_str()?.to_owned();
    let is_stored = ["/state/images/", "/state/isos/"]
        .iter()
        .any(|shelf| path.starts_with(shelf));
    let serial = stem.trim_start_matches("disk-").to_owned();
    let has_grown = before
        .zip(after)
        .is_some_and(|(before, after)| before.size() != after.size());
    Some(match (before.or(after)?.role(), before, after) {
        (_, None, _) if is_stored => HostChange::Stored(stem),
        (_, _, None) if is_stored => HostChange::Unstored(stem),
        (Role::Root, None, _) => HostChange::RootMade,
        (Role::Root, _, None) => HostChange::RootRemoved(path.clone()),
        (Role::Root, _, _) if has_grown => HostChange::Grown("root".to_owned()),
        (Role::DataDisk, None, _) => HostChange::DiskMade(serial),
        (Role::DataDisk, _, None) => HostChange::DiskRemoved(serial),
        (Role::DataDisk, _, _) if has_grown => HostChange::Grown(serial),
        _ => return None,
    })
}
