//! The effects on roots, disks and stored images.

use crate::effect::{Effect, EffectKind};
use crate::names::HostPath;
use crate::plan::context::Inputs;
use crate::plan::course::{Course, Growth};
use crate::plan::desired::cleanup::Cleanup;
use crate::plan::desired::{Desired, Disposition, NewFile};
use crate::plan::diff::drift::image_words;
use crate::record::{Entry, Record, Root};
use crate::request::Disruption;

/// A root is named by its image, and one that Hostler did not make by its path.
pub fn root_words(root: &Root) -> String {
    match &root.image {
        Some(image) => image_words(&image.source, Some(image.checksum())),
        None => root.path.to_string(),
    }
}

pub fn stored_images(desired: &Desired) -> Vec<Effect> {
    let effects = desired.new_files.iter().filter_map(|file| match file {
        NewFile::Image { image, .. } => Some(Effect {
            after: Some(image.checksum().to_string()),
            ..Effect::new(EffectKind::Store, image.checksum())
        }),
        _ => None,
    });
    let pulled = desired.pulled.iter().flat_map(|entry| of_listing(None, entry));
    effects.chain(pulled).collect()
}

/// The effects of putting `new` in the place of `old`.
pub fn of_listing(old: Option<&Entry>, new: &Entry) -> Vec<Effect> {
    let mut effects = vec![Effect {
        before: old.map(|old| old.checksum().to_string()),
        after: Some(new.checksum().to_string()),
        ..Effect::new(EffectKind::Store, &new.name)
    }];
    let old_user = old.and_then(|old| old.user.as_ref());
    if old_user != new.user.as_ref() {
        effects.push(Effect {
            before: old_user.map(ToString::to_string),
            after: new.user.as_ref().map(ToString::to_string),
            ..Effect::new(EffectKind::Set, format!("images.{}.user", new.name))
        });
    }
    effects
}

/// The workspace that receives the disk has the effect of attaching it.
pub fn disk_given_away(inputs: Inputs, desired: &Desired) -> Option<Effect> {
    let disk = desired.disk_given_away.as_ref()?;
    Some(Effect {
        before: Some(inputs.name().to_string()),
        after: inputs.request().workspace().map(ToString::to_string),
        ..Effect::new(EffectKind::Set, format!("disks.{}.workspace", disk.serial))
    })
}

pub fn new_disks(desired: &Desired) -> Vec<Effect> {
    let effects = desired.new_files.iter().filter_map(|file| match file {
        NewFile::Disk(disk) => Some(Effect {
            after: disk.size.map(|size| size.to_string()),
            ..Effect::new(EffectKind::CreateDisk, &disk.serial)
        }),
        _ => None,
    });
    effects.collect()
}

/// What they hold now is kept in a snapshot, so no data is lost.
pub fn restored_disks(inputs: Inputs, desired: &Desired) -> Vec<Effect> {
    let size = |record: Option<&Record>, serial: &str| Some(record?.disk(serial)?.size?.to_string());
    let effect = |serial: &String| Effect {
        before: size(inputs.old_record(), serial),
        after: size(Some(&desired.record), serial),
        disruption: Disruption::Reimage,
        ..Effect::new(EffectKind::RestoreDisk, serial)
    };
    desired.restored_disks.iter().map(effect).collect()
}

pub fn growth(course: &Course) -> Vec<Effect> {
    let effect = |growth: &Growth| Effect {
        before: growth.from.map(|size| size.to_string()),
        after: Some(growth.to.to_string()),
        disruption: growth.disruption(),
        ..Effect::new(EffectKind::GrowDisk, &growth.serial)
    };
    course.growth.iter().map(effect).collect()
}

/// All that the plan removes for good.
pub fn losses(inputs: Inputs, desired: &Desired, cleanup: &Cleanup) -> Vec<Effect> {
    let mut effects = dropped_roots(inputs, desired);
    for disk in &desired.disks_to_delete {
        effects.push(Effect {
            before: inputs
                .file(&disk.path)
                .size()
                .or(disk.size)
                .map(|size| size.to_string()),
            disruption: Disruption::Destroy,
            loses_data: !inputs.file(&disk.path).is_missing(),
            ..Effect::new(EffectKind::DeleteDisk, &disk.serial)
        });
    }
    if desired.disposition == Disposition::Destroyed && (cleanup.removes_folder || !cleanup.changes.is_empty()) {
        let mut roots = desired.record.roots();
        effects.push(Effect {
            before: desired.record.root.as_ref().map(root_words),
            disruption: Disruption::Destroy,
            loses_data: roots.any(|root| cleanup.leftovers.contains(&root.path)),
            ..Effect::new(EffectKind::Delete, "")
        });
    }
    effects
}

/// The roots that rollback can no longer return to. Only those that Hostler made are deleted.
fn dropped_roots(inputs: Inputs, desired: &Desired) -> Vec<Effect> {
    let is_kept = |old: &&Root| {
        let is_a_root = desired.record.roots().any(|root| root.path == old.path);
        is_a_root || desired.root_path() == Some(&old.path) || is_captured(desired, &old.path)
    };
    let old_roots = desired.record_before(inputs).into_iter().flat_map(Record::roots);
    let effect = |root: &Root| {
        let loses_data = root.image.is_some() && !inputs.file(&root.path).is_missing();
        Effect {
            before: Some(root_words(root)),
            disruption: if loses_data {
                Disruption::Reimage
            } else {
                Disruption::None
            },
            loses_data,
            ..Effect::new(EffectKind::DropRoot, "")
        }
    };
    old_roots.filter(|root| !is_kept(root)).map(effect).collect()
}

/// Whether the root at `path` has become a sealed layer.
fn is_captured(desired: &Desired, path: &HostPath) -> bool {
    desired.capture.is_some() && desired.record.is_sealed(path)
}
