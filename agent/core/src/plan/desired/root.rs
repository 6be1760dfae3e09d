//! The root disk: making one, switching to it, and keeping the old ones.

use super::state::{Desired, NewFile};
use super::{folder, image, slots};
use crate::description;
use crate::domain::render::{self, Slot};
use crate::domain::{Edit, Part};
use crate::names::{Digest, HostPath};
use crate::observed::Description;
use crate::plan::context::Inputs;
use crate::plan::remedies;
use crate::problem::Problem;
use crate::record::{IgnitionFile, Origin, Record, Root, Shelf};
use crate::remedy::CommandLine;
use crate::roles;
use crate::spec::{Bus, CloneMode, Flavor, Format, ImageSource};
use crate::units::Size;

/// Snapshots hold the root by its path, and Hostler deletes none.
pub fn check_can_go(inputs: Inputs, desired: &Desired) -> Result<(), Problem> {
    let name = inputs.name();
    let count = inputs.workspace.domain.as_ref().map_or(0, |domain| domain.snapshots);
    if count > 0 {
        let list = CommandLine::virsh(&["snapshot-list", name]);
        return Err(Problem::wrong_state(format!(
            "`{name}` has {count} snapshot(s); list them with {list}, and delete them first"
        )));
    }
    let record = &desired.record;
    let (Some(root), Some(now)) = (&record.root, desired.root_path()) else {
        return Ok(());
    };
    let is_displaced = record.origin == Origin::Managed
        && root.path != *now
        && record.needs_repair.is_none()
        && !is_newer_than_restored_folder(inputs, record, now);
    if is_displaced || inputs.file(now).is_built_on(&root.path) {
        return Err(boots_from_another_file(inputs, desired, root, now));
    }
    Ok(())
}

fn boots_from_another_file(inputs: Inputs, desired: &Desired, root: &Root, now: &HostPath) -> Problem {
    let name = inputs.name();
    let drive = roles::root_drive(&desired.record, desired.persistent()).map_or("", |drive| &drive.target);
    let mut problem = Problem::wrong_state(format!("`{name}` boots from {now}, not from its root {}", root.path));
    if inputs.file(now).is_built_on(&root.path) {
        return remedies::advise_merge(problem, inputs, drive, &root.path);
    }
    // Only a person can tell whether the other file is a copy, so this is no remedy for a program to run.
    let copy = remedies::copies_it(&remedies::copy_back(name, drive, &root.path, root.format));
    let edit = CommandLine::virsh(&["edit", name]);
    problem.message += &format!("; {copy}; otherwise put the root back with {edit}");
    problem
}

/// Whether the persistent definition's root was made after the copy of the state folder that has been put back.
/// libvirt's definitions are no part of such a copy. If the file is still there, the folder's description must agree
/// with the record: otherwise only the database may be old, and the file may be the true root.
fn is_newer_than_restored_folder(inputs: Inputs, record: &Record, now: &HostPath) -> bool {
    let recorded = record.root.as_ref().map(|root| &root.path);
    let description = &inputs.workspace.description;
    let folder_agrees = matches!(description, Description::Known { root } if root.as_ref() == recorded);
    record.origin == Origin::Managed
        && record.may_have_made_root(now)
        && (folder_agrees || inputs.file(now).is_missing())
}

/// Puts the recorded root back where another tool, or an undo that failed, left an earlier one or none.
pub fn reconcile(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    let Some(root) = desired.record.root.clone() else {
        return Ok(desired);
    };
    let Some(now) = desired.root_path().cloned() else {
        return switch_to(inputs, desired, &root);
    };
    if now == root.path || inputs.file(&now).is_built_on(&root.path) {
        return Ok(desired);
    }
    let record = &desired.record;
    let is_same_domain = inputs
        .old_record()
        .is_some_and(|old| old.uuid == desired.persistent().uuid);
    let is_earlier_root = record.kept_roots.iter().any(|kept| kept.path == now)
        || record.garbage.contains(&now)
        || record.is_sealed(&now);
    if is_earlier_root && is_same_domain {
        return switch_to(inputs, desired, &root);
    }
    if is_newer_than_restored_folder(inputs, record, &now) {
        if !inputs.file(&now).is_missing() {
            let note = format!("{now} is newer than what the state folder records; it is no longer used, and stays");
            desired = desired.with_note(note);
        }
        return switch_to(inputs, desired, &root);
    }
    if record.origin != Origin::Adopted {
        return Err(boots_from_another_file(inputs, &desired, &root, &now));
    }
    let displaced = &root.path;
    let rollback = CommandLine::hostler("rollback", inputs.name(), &[]);
    let note = format!("another tool has given the domain the root {now}; {rollback} returns to {displaced}");
    desired.record.root = None;
    desired.record.kept_roots.retain(|kept| kept.image.is_some());
    desired.record.kept_roots.insert(0, root);
    Ok(desired.with_note(note))
}

/// Makes the persistent definition boot from `root`, with the Ignition config that goes with it.
pub fn switch_to(inputs: Inputs, mut desired: Desired, root: &Root) -> Result<Desired, Problem> {
    let present = roles::root_drive(&desired.record, desired.persistent()).map(|drive| drive.target.clone());
    let (target, element) = match (present, &root.element) {
        (Some(target), Some(element)) => {
            let element = desired.persistent().drive_in_place_of(&target, element)?;
            (target, element)
        }
        (Some(target), None) => {
            let element = desired
                .persistent()
                .drive_with_file(&target, Some((&root.path, root.format)))?;
            (target, element)
        }
        (None, _) => {
            let bus = desired.record.spec.disk_bus.unwrap_or(Bus::Virtio);
            let address;
            (desired, address) = slots::free_address(inputs, desired, bus)?;
            let target = slots::free_name(inputs, &desired, bus, "")?;
            let slot = Slot {
                target: &target,
                bus: bus.as_str(),
                address,
            };
            (target.to_string(), render::root(root, &slot))
        }
    };
    let mut edits = vec![Edit::new(Part::drive(&target), [element])];
    match &root.ignition {
        Some(file) => edits.push(render::ignition(file)),
        None => edits.extend(removal_of_ignition(&desired)),
    }
    let mut desired = desired.edited(format!("root {}", root.path), edits)?;
    desired.definition = desired.definition.with_volume_at(&target, &root.path);
    Ok(desired)
}

/// `None` unless the definition passes an Ignition config of Hostler's to the guest.
fn removal_of_ignition(desired: &Desired) -> Option<Edit> {
    let mut files = desired.record.roots().filter_map(|root| root.ignition.as_ref());
    let is_passed = files.any(|file| desired.persistent().refers_to(&file.path));
    is_passed.then(|| Edit::remove(Part::of_type("sysinfo", "fwcfg")))
}

/// Ignition runs only at a root's first boot, so the root in use can do without its config.
pub fn without_ignition(mut desired: Desired) -> Result<Desired, Problem> {
    if let Some(edit) = removal_of_ignition(&desired) {
        desired = desired.edited("no Ignition config", vec![edit])?;
    }
    if let Some(root) = &mut desired.record.root {
        root.ignition = None;
    }
    Ok(desired)
}

/// The root that is in use, as a record. An adopted domain's own has none until it is replaced.
fn outgoing(desired: &Desired) -> Result<Option<Root>, Problem> {
    if desired.record.root.is_some() {
        return Ok(desired.record.root.clone());
    }
    let Some(drive) = roles::root_drive(&desired.record, desired.persistent()) else {
        return Ok(None);
    };
    let Some(path) = drive.path.clone() else {
        return Err(Problem::wrong_state(
            "the domain's root is not a file or a block device",
        ));
    };
    Ok(Some(Root {
        path,
        format: drive.known_format().unwrap_or(Format::Raw),
        image: None,
        instance_id: None,
        ignition: None,
        element: desired.persistent().elements(&Part::drive(&drive.target))?.pop(),
        machine_id: None,
        ssh_keys: Vec::new(),
    }))
}

/// The size that somebody gave a root, as opposed to the one that it has from its image.
fn given_size(inputs: Inputs, desired: &Desired, root: &Root) -> Option<Size> {
    let size = desired.size_of(inputs, &root.path)?;
    let Some(image) = &root.image else {
        return Some(size);
    };
    let image_size = inputs.world().stored.get(&(Shelf::Images, image.digest.clone()))?;
    (size > image_size.rounded_up(512)).then_some(size)
}

/// Makes a root from the declared image, and switches the persistent definition to it.
pub fn make(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    let found = image::find(inputs, &desired.record)?;
    let size = desired.record.spec.root_size.map(|size| size.rounded_up(512));
    if let Some((size, needed)) = size.zip(found.size).filter(|(size, needed)| size < needed) {
        return Err(Problem::wrong_state(format!(
            "root_size is {size}, and the image holds {needed}; set root_size to at least that"
        )));
    }
    desired.record.spec.image = Some(found.image.source.clone());
    desired.pulled = found.pulled;
    if let Some(source) = found.fetch {
        let image = found.image.clone();
        // It comes first, so that a download can run ahead of the rest.
        desired.new_files.insert(
            0,
            NewFile::Image {
                image,
                source,
                format: None,
            },
        );
    }
    let outgoing = outgoing(&desired)?;
    let path = desired.record.root_file(inputs.suffix());
    let file = NewFile::Root {
        path: path.clone(),
        image: found.image.clone(),
        clone: desired.record.spec.clone.unwrap_or(CloneMode::Linked),
        size,
        image_size: found.size,
        at_least: outgoing
            .as_ref()
            .filter(|_| size.is_none())
            .and_then(|old| given_size(inputs, &desired, old)),
    };
    let desired = folder::with_file(inputs, desired, file)?;
    let (desired, ignition) = with_ignition(inputs, desired)?;
    let root = Root {
        path,
        format: Format::Qcow2,
        image: Some(found.image),
        instance_id: Some(format!("hostler-{}", inputs.context.nonce)),
        ignition,
        element: None,
        machine_id: None,
        ssh_keys: desired.record.spec.declared_ssh_keys().to_vec(),
    };

    let mut desired = switch_to(inputs, desired, &root)?;
    desired.record.root = Some(root);
    if let Some(outgoing) = outgoing {
        desired.record.kept_roots.insert(0, outgoing);
    }
    drop_oldest(&mut desired.record.kept_roots, inputs.host().kept_roots);
    Ok(desired)
}

/// Keeps the first `most` of the roots that Hostler made. An adopted domain's own root is never deleted, so it stays.
fn drop_oldest(kept_roots: &mut Vec<Root>, most: usize) {
    let mut made_by_hostler = 0;
    kept_roots.retain(|kept| {
        if kept.image.is_none() {
            return true;
        }
        made_by_hostler += 1;
        made_by_hostler <= most
    });
}

pub fn with_ignition(inputs: Inputs, desired: Desired) -> Result<(Desired, Option<IgnitionFile>), Problem> {
    if description::has_lost_ignition(&desired.record) {
        let name = inputs.name();
        return Err(Problem::wrong_state(format!(
            "`{name}` was made with an Ignition config that was lost with the database; give `ignition` in the spec again"
        )));
    }
    let Some(ignition) = desired.record.spec.ignition_for_new_root() else {
        return Ok((desired, None));
    };
    let path = desired
        .record
        .folder
        .join(&format!("ignition-{}.json", inputs.suffix()));
    if path.contains([',', '&', '<', '>', '\'', '"']) {
        return Err(Problem::wrong_state(format!(
            "libvirt cannot pass {path} to QEMU; keep the workspace in a folder without , & < > ' \""
        )));
    }
    let recorded = IgnitionFile {
        path: path.clone(),
        key: ignition.flavor.unwrap_or(Flavor::Flatcar).key().to_owned(),
        digest: Digest::of(ignition.config.reveal()),
    };
    let config = ignition.config_with(desired.record.spec.declared_ssh_keys())?;
    let desired = folder::with_file(inputs, desired, NewFile::Ignition { path, config })?;
    Ok((desired, Some(recorded)))
}

/// Returns to the next kept root. The present one goes to the end of the list, so nothing is lost.
pub fn return_to_previous(inputs: Inputs, desired: Desired) -> Result<Desired, Problem> {
    let Some(root) = desired.record.kept_roots.first().cloned() else {
        let name = inputs.name();
        return Err(Problem::wrong_state(format!(
            "`{name}` has no earlier root to return to"
        )));
    };
    let outgoing = outgoing(&desired)?;
    let mut desired = switch_to(inputs, desired, &root)?;
    let record = &mut desired.record;
    record.kept_roots.remove(0);
    record.kept_roots.extend(outgoing);
    let image = root.image.as_ref();
    let downloaded = image.filter(|image| matches!(image.source, ImageSource::Url(_)));
    record.spec.image = image.map(|image| image.source.clone());
    let by_sha256 = downloaded.filter(|image| image.sha512.is_none());
    record.spec.image_sha256 = by_sha256.map(|image| image.digest.clone());
    record.spec.image_sha512 = downloaded.and_then(|image| image.sha512.clone());
    record.spec.image_checksums = None;
    record.root = Some(root).filter(|root| root.image.is_some());
    Ok(desired)
}
