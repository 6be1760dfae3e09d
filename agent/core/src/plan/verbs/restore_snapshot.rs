//! RestoreSnapshot: the workspace goes on from a snapshot, in new overlays. What it replaces becomes a snapshot too,
//! and returns if the guest does not become ready. A guest that was stopped stays so.

use super::contract::{Needs, VerbPlanner};
use crate::names::{HostPath, PlainName, Serial};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::coverage::{Coverage, Outside};
use crate::plan::desired::{Desired, RootChange, StateChange, capture, devices, open, root, snapshots, spec};
use crate::plan::intent::{Intent, Power, Scope};
use crate::plan::step::StateSource;
use crate::policy::Purpose;
use crate::portable;
use crate::problem::Problem;
use crate::record::{Origin, Root, Secrets};
use crate::remedy::CommandLine;
use crate::request::Disruption;
use crate::snapshot::{Occasion, Snapshot};
use crate::spec::{Application, Spec, SpecKey};

pub struct RestoreSnapshot<'a> {
    pub name: &'a PlainName,
}

impl VerbPlanner for RestoreSnapshot<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Reimage
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs {
            layers: true,
            ..Needs::BOOT
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let desired = open::existing(inputs)?;
        let snapshot = snapshots::find_usable(inputs, &desired.record, self.name)?;
        capture::check_is_not_hibernated(inputs)?;
        check_fits(inputs, &desired, &snapshot)?;
        let desired = desired.choosing("snapshot", &snapshot.name, snapshot.created);

        let (mut desired, present) = keep_present(inputs, desired, &snapshot)?;
        desired = restore_disks(inputs, desired, &snapshot)?;
        // The firmware's state belongs with the root.
        if let Some(root) = &snapshot.root {
            desired = restore_root(inputs, desired, root)?;
            desired.state_changes = state_changes(inputs, &desired, &snapshot, &present)?;
        }
        let hardware = hardware(&desired, &snapshot);
        let mut desired = spec::lay_over(inputs, desired, Some(&hardware))?;
        if snapshot.root.is_some() {
            desired.record.spec.root_size = snapshot.spec.root_size;
        }
        let mut desired = devices::align(inputs, desired, Some(&hardware), &Secrets::new())?;
        desired.root_change = RootChange::Replaced;
        Ok(Intent::change(
            desired,
            Power::Cycle(Purpose::Rebuild),
            Scope::Everything,
        ))
    }
}

fn check_fits(inputs: Inputs, desired: &Desired, snapshot: &Snapshot) -> Result<(), Problem> {
    if snapshot.root.is_some() && desired.record.root.is_none() {
        let problem = Problem::wrong_state("the domain boots from a root of its own, which no snapshot could keep");
        let rollback = CommandLine::hostler("rollback", inputs.name(), &[]);
        return Err(problem.advise(rollback, |rollback| {
            format!("{rollback} returns to one that Hostler made")
        }));
    }
    // A snapshot that was kept through a deletion may be of another kind of machine.
    for key in SpecKey::ALL
        .iter()
        .filter(|key| key.application() == Application::Fixed)
    {
        if let (Some(then), Some(now)) = (key.value_in(&snapshot.spec), key.value_in(&desired.record.spec))
            && then != now
        {
            let clone = CommandLine::hostler("clone", inputs.name(), &["NEW", "--snapshot", &snapshot.name]);
            return Err(Problem::wrong_state(format!(
                "the snapshot has `{key}` {then}, and the workspace has {now}; {clone} makes a workspace of it"
            )));
        }
    }
    Ok(())
}

/// Makes a snapshot of all that the restore replaces. Its layers are the present tops, as they are.
fn keep_present(inputs: Inputs, mut desired: Desired, restored: &Snapshot) -> Result<(Desired, Snapshot), Problem> {
    let mut replaced = Coverage::of(inputs, &desired);
    replaced.outside.retain(|disk| restored.disk(&disk.name).is_none());
    for (serial, _) in replaced.tops() {
        if !restored.covered().contains(&serial) {
            replaced.outside.push(Outside {
                name: serial,
                why: "newer than the snapshot",
                drive: None,
            });
        }
    }
    replaced.root.take_if(|_| restored.root.is_none());
    replaced.disks.clone_from(&desired.record.disks);
    replaced.disks.retain(|disk| restored.disk(&disk.serial).is_some());
    replaced.check_is_in_use(inputs, &desired)?;

    let name = snapshots::automatic_name(inputs, &desired.record, Occasion::Restore)?;
    desired.remarks.notes.extend(replaced.words_on_outside());
    desired = desired.with_note(format!("the snapshot `{name}` holds what the restore has replaced"));
    let present = capture::snapshot_of(inputs, &desired, &replaced, name.clone(), Occasion::Restore);
    let desired = capture::keep(inputs, desired, present)?;
    let present = snapshots::find(&desired.record, &name)?.clone();
    Ok((desired, present))
}

/// [`devices::align`] then moves each drive from its old top, which is sealed now, to the new one.
fn restore_disks(inputs: Inputs, mut desired: Desired, snapshot: &Snapshot) -> Result<Desired, Problem> {
    for then in &snapshot.disks {
        let serial = &then.spec.serial;
        let overlay;
        (desired, overlay) = capture::add_overlay(inputs, desired, serial, &then.layer)?;
        let Some(disk) = desired.record.disks.iter_mut().find(|disk| disk.serial == *serial) else {
            return Err(Problem::wrong_state(format!(
                "the disk `{serial}` of the snapshot is gone"
            )));
        };
        disk.path = overlay.path;
        disk.size = then.spec.size;
        desired.restored_disks.push(serial.to_string());
    }
    Ok(desired)
}

fn restore_root(inputs: Inputs, desired: Desired, then: &Root) -> Result<Desired, Problem> {
    let (desired, overlay) = capture::add_overlay(inputs, desired, Serial::ROOT, &then.path)?;
    let root = Root {
        path: overlay.path,
        ..then.clone()
    };
    let mut desired = root::switch_to(inputs, desired, &root)?;
    desired.record.root = Some(root);
    Ok(desired)
}

fn state_changes(
    inputs: Inputs,
    desired: &Desired,
    restored: &Snapshot,
    present: &Snapshot,
) -> Result<Vec<StateChange>, Problem> {
    let source = |copy: &Option<HostPath>| copy.clone().map_or(StateSource::Nothing, StateSource::File);
    let change = |path, then, now| StateChange {
        path,
        source: source(then),
        undo: source(now),
    };
    let nvram = desired.persistent().nvram();
    let mut changes = Vec::from_iter(nvram.map(|path| change(path, &restored.nvram, &present.nvram)));
    if restored.tpm.is_some() || present.tpm.is_some() {
        let path = capture::tpm_file(inputs, &desired.record)?;
        changes.push(change(path, &restored.tpm, &present.tpm));
    }
    Ok(changes)
}

/// The keys that go back. A root that stays keeps the keys that describe it.
fn hardware(desired: &Desired, snapshot: &Snapshot) -> Spec {
    let mut spec = portable::hardware_of(&snapshot.spec);
    if desired.record.origin == Origin::Managed && desired.record.spec.boot.is_some() {
        spec.boot.get_or_insert_default();
    }
    if snapshot.root.is_some() {
        return spec;
    }
    Spec {
        image: None,
        image_sha256: None,
        image_sha512: None,
        image_checksums: None,
        root_size: None,
        clone: None,
        ..spec
    }
}
