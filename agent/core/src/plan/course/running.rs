//! Decides, for each difference between a guest and the desired state, whether the guest takes it while it runs.

use super::hot::{self, HotChange, HotChanges, Restart};
use super::isos::{self, Allowance};
use super::tuning;
use crate::domain::{Definition, Drive, Part, State};
use crate::names::Serial;
use crate::plan::context::Inputs;
use crate::plan::desired::{Desired, OwnMedium, disks};
use crate::plan::diff::hardware::{Delta, Hardware, Item};
use crate::plan::intent::{Power, Scope};
use crate::plan::policy_log::PolicyLog;
use crate::plan::step::Tray;
use crate::problem::{Problem, SubjectKind};
use crate::record::Disk;
use crate::remedy::{Choice, CommandLine, RequestField};
use crate::request::Force;
use crate::roles;
use crate::spec::Bus;

/// `guest` is `None` if there is none, or if it goes down anyway.
pub fn changes(
    inputs: Inputs,
    desired: &Desired,
    guest: Option<&Definition>,
    power: Power,
    scope: &Scope,
    policy: &mut PolicyLog,
) -> Result<HotChanges, Problem> {
    match (scope, guest) {
        (Scope::Everything, _) => {
            let allowance = Allowance::within_ceiling(inputs, power);
            let hot = isos::changes(inputs, desired, guest, &desired.record.iso_drives, allowance, policy)?;
            match guest {
                Some(live) => converge(inputs, desired, live, allowance, hot),
                None => Ok(hot),
            }
        }
        (Scope::Isos(drives), _) => isos::changes(inputs, desired, guest, drives, Allowance::as_needed(inputs), policy),
        (Scope::Attach { serial, next_boot }, Some(live)) => attach(inputs, desired, live, serial, *next_boot)
            .map_err(|problem| problem.about(SubjectKind::Disk, serial)),
        (Scope::Detach { serial, next_boot }, Some(live)) => detach(inputs, desired, live, serial, *next_boot)
            .map_err(|problem| problem.about(SubjectKind::Disk, serial)),
        (Scope::Attach { .. } | Scope::Detach { .. }, None) | (Scope::Nothing | Scope::Size(_), _) => {
            Ok(HotChanges::default())
        }
    }
}

fn deltas(inputs: Inputs, desired: &Desired, live: &Definition) -> Result<Vec<Delta>, Problem> {
    let is_data = |serial: &str| desired.data_disk(inputs, serial).is_some();
    let persistent = Hardware::of(desired.persistent(), &is_data)?;
    Ok(Hardware::of_guest(live, &persistent, &is_data)?.deltas_to(&persistent))
}

/// Takes every difference that it can, and restarts the guest for the others if the ceiling allows that.
fn converge(
    inputs: Inputs,
    desired: &Desired,
    live: &Definition,
    allowance: Allowance,
    mut hot: HotChanges,
) -> Result<HotChanges, Problem> {
    let tunings = tuning::changes(inputs, desired, live)?;
    let mut awaits_boot = !tunings.is_empty() && !allowance.may_change;
    if allowance.may_change {
        hot.changes.extend(tunings);
    }
    let mut lacking = Vec::new();
    for delta in deltas(inputs, desired, live)? {
        match &delta.item {
            Item::Setting(setting) => awaits_boot |= !setting.applies_live(),
            Item::Medium(drive) => match (own_medium_in(desired, drive), hot::cd_drive(live, drive)) {
                // These drives are Hostler's, so their trays are forced. The guest's own reboot then finds the new CD too.
                (Some(medium), Some(drive)) if allowance.may_change => {
                    let file = delta.after.as_ref().and_then(|value| value.file());
                    let summary = format!("swap the {medium} CD");
                    hot.changes
                        .push(HotChange::swap(live, drive, file, Tray::Force, summary)?);
                }
                (Some(_), _) => awaits_boot = true,
                (None, None) => awaits_boot |= isos::is_declared(desired, drive),
                // The `iso` hook has decided.
                (None, Some(_)) => {}
            },
            Item::Disk(serial) if desired.disks_to_unplug.iter().any(|leaving| **leaving == **serial) => {}
            Item::Disk(serial) => match desired.record.disk(serial) {
                Some(disk) if disk.attached && delta.before.is_none() => lacking.push(serial.clone()),
                // A guest that another tool has moved to a newer file would lose data by a restart.
                Some(_) => awaits_boot |= delta.after.is_none() || has_same_file(&delta),
                None => {}
            },
            Item::Root => {}
        }
    }
    for serial in &desired.disks_to_unplug {
        let Some(drive) = roles::drive_with_serial(live, serial) else {
            continue;
        };
        match obstacle_to_unplug(inputs, drive, allowance) {
            None => {
                hot.warnings.extend(unknown_use(inputs, serial));
                hot.changes.push(unplug(live, serial, drive)?);
            }
            Some(obstacle) => {
                awaits_boot = true;
                hot.deferrals.push(format!(
                    "the guest keeps the disk `{serial}` until it is next stopped, since {obstacle}"
                ));
            }
        }
    }
    let is_lacking = |disk: &&Disk| lacking.iter().any(|serial| **serial == *disk.serial);
    for disk in desired.record.attached_disks().filter(is_lacking) {
        if allowance.may_change && obstacle_to_plug(live, disk, &hot.changes).is_none() {
            hot.changes.push(plug(inputs, desired, disk)?);
        } else {
            awaits_boot = true;
        }
    }
    if awaits_boot && allowance.may_restart {
        hot.restart = Restart::Now;
    }
    Ok(hot)
}

fn has_same_file(delta: &Delta) -> bool {
    let both = delta.before.as_ref().zip(delta.after.as_ref());
    both.is_some_and(|(before, after)| before.file() == after.file())
}

/// What an earlier workspace of this name left in the record is not this domain's, so the file must be in the drive.
fn own_medium_in(desired: &Desired, drive: &str) -> Option<OwnMedium> {
    let record = &desired.record;
    let held = desired.persistent().drive(drive)?.path.as_ref()?;
    let media = [
        (OwnMedium::Seed, &record.seed),
        (OwnMedium::Secrets, &record.secrets_medium),
    ];
    let (kind, _) = media.into_iter().find(|(_, medium)| {
        medium
            .as_ref()
            .is_some_and(|medium| *medium.target == *drive && medium.path.as_ref() == Some(held))
    })?;
    Some(kind)
}

/// Why the guest cannot take the disk, after the `earlier` changes of this plan.
fn obstacle_to_plug(live: &Definition, disk: &Disk, earlier: &[HotChange]) -> Option<&'static str> {
    let takes_a_slot = |change: &&HotChange| match change {
        HotChange::Plug { bus, .. } => *bus == Bus::Virtio,
        HotChange::Swap { .. } | HotChange::Unplug { .. } | HotChange::Tune { .. } => false,
    };
    let slots_taken = earlier.iter().filter(takes_a_slot).count();
    match disk.bus {
        Bus::Sata => Some("a SATA disk cannot be hot-plugged"),
        Bus::Scsi if !live.has_scsi => Some("the running guest has no SCSI controller"),
        Bus::Virtio if slots_taken >= live.free_slots => Some("the running guest has no free PCI slot"),
        _ if live.drive(&disk.target).is_some() => Some("the running guest has another drive at that target"),
        Bus::Scsi | Bus::Virtio => None,
    }
}

/// Why the guest is not asked to let go of the drive.
fn obstacle_to_unplug(inputs: Inputs, drive: &Drive, allowance: Allowance) -> Option<String> {
    if let Some(mount_point) = mount_point(inputs, drive) {
        return Some(format!("it has mounted it at {mount_point}"));
    }
    if inputs.state() != State::Running || !drive.can_be_unplugged() {
        return Some(format!(
            "a guest that is {} cannot let go of a {} disk",
            inputs.state(),
            drive.bus
        ));
    }
    (!allowance.may_change).then(|| "the ceiling allows no change to it".to_owned())
}

fn mount_point<'a>(inputs: Inputs<'a>, drive: &Drive) -> Option<&'a String> {
    inputs.workspace.mounted_drives.as_ref()?.get(&drive.target)
}

/// The warning for a guest that did not say what it has mounted.
fn unknown_use(inputs: Inputs, serial: &Serial) -> Option<String> {
    let is_unknown = inputs.workspace.mounted_drives.is_none();
    is_unknown.then(|| {
        format!("the guest could not be asked whether it uses the disk `{serial}`; what it has not written out is lost")
    })
}

fn unplug(live: &Definition, serial: &Serial, drive: &Drive) -> Result<HotChange, Problem> {
    Ok(HotChange::Unplug {
        serial: serial.clone(),
        drive: drive.target.clone(),
        file: drive.path.clone(),
        element: live.elements(&Part::drive(&drive.target))?.concat(),
    })
}

fn plug(inputs: Inputs, desired: &Desired, disk: &Disk) -> Result<HotChange, Problem> {
    let defined = roles::drive_with_serial(desired.persistent(), &disk.serial);
    Ok(HotChange::Plug {
        serial: disk.serial.clone(),
        drive: disk.target.to_string(),
        file: disk.path.clone(),
        bus: disk.bus,
        element: disks::element(inputs, desired, disk, defined.and_then(|drive| drive.address))?,
    })
}

fn at_next_boot() -> [Choice; 1] {
    [Choice::new(RequestField::NextBoot, true)]
}

fn attach(
    inputs: Inputs,
    desired: &Desired,
    live: &Definition,
    serial: &Serial,
    next_boot: bool,
) -> Result<HotChanges, Problem> {
    let mut hot = HotChanges::default();
    let Some(disk) = desired.record.disk(serial) else {
        return Ok(hot);
    };
    if let Some(drive) = roles::drive_with_serial(live, serial) {
        if roles::DiskOptions::of_drive(drive) != roles::DiskOptions::of_disk(disk) {
            hot.deferrals
                .push("the disk's new options apply at the next cold boot".to_owned());
        }
        return Ok(hot);
    }
    if next_boot {
        hot.deferrals
            .push("the guest gets the disk at its next cold boot".to_owned());
        return Ok(hot);
    }
    inputs.check_not_in_job()?;
    if !inputs.can_change_devices() {
        let message = format!("a guest that is {} cannot take a disk", inputs.state());
        return Err(Problem::wrong_state(message).retry_with(at_next_boot()));
    }
    if let Some(obstacle) = obstacle_to_plug(live, disk, &[]) {
        return Err(Problem::wrong_state(obstacle).retry_with(at_next_boot()));
    }
    hot.changes.push(plug(inputs, desired, disk)?);
    Ok(hot)
}

fn detach(
    inputs: Inputs,
    desired: &Desired,
    live: &Definition,
    serial: &Serial,
    next_boot: bool,
) -> Result<HotChanges, Problem> {
    let mut hot = HotChanges::default();
    let Some(drive) = roles::drive_with_serial(live, serial) else {
        return Ok(hot);
    };
    if next_boot {
        hot.deferrals
            .push("the guest keeps the disk until it is next stopped".to_owned());
        return Ok(hot);
    }
    let state = inputs.state();
    if state != State::Running || !drive.can_be_unplugged() {
        let message = format!("a guest that is {state} cannot let go of a {} disk", drive.bus);
        let problem = Problem::wrong_state(message);
        if desired.disks_to_delete.is_empty() {
            return Err(problem.retry_with(at_next_boot()));
        }
        // A deletion cannot wait for the next boot.
        let verb = if state == State::Running { "stop" } else { "start" };
        return Err(problem.advise(CommandLine::hostler(verb, inputs.name(), &[]), |first| {
            format!("run {first} first")
        }));
    }
    hot.warnings.extend(unknown_use(inputs, serial));
    hot.warnings
        .extend(check_not_mounted(inputs, serial, mount_point(inputs, drive))?);
    hot.changes.push(unplug(live, serial, drive)?);
    Ok(hot)
}

/// With `--force`, a mounted disk gets a warning in place of the refusal.
fn check_not_mounted(inputs: Inputs, serial: &Serial, mount_point: Option<&String>) -> Result<Option<String>, Problem> {
    let Some(mount_point) = mount_point else {
        return Ok(None);
    };
    let mounted = format!("the guest has mounted the disk `{serial}` at {mount_point}");
    if inputs.request().force == Force::Now {
        return Ok(Some(format!("{mounted}; what it has not written out is lost")));
    }
    let problem = Problem::wrong_state(format!("{mounted}, and may lose data unless it unmounts it first"));
    Err(problem.retry_with([Choice::new(RequestField::Force, true)]))
}
