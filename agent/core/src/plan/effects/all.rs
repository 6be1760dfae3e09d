//! The effects of one workspace's plan, those of its undo last.

use super::{files, hardware, layers, power, record};
use crate::effect::{Effect, EffectKind, When};
use crate::plan::context::Inputs;
use crate::plan::course::Course;
use crate::plan::desired::Desired;
use crate::plan::desired::cleanup::Cleanup;
use crate::plan::section::Steps;
use crate::problem::Problem;

pub fn of_workspace(
    inputs: Inputs,
    desired: &Desired,
    course: &Course,
    cleanup: &Cleanup,
    steps: &Steps,
) -> Result<Vec<Effect>, Problem> {
    let creation = record::creation(desired);
    let new_disks = files::new_disks(desired);
    let mut devices = hardware::changes(inputs, desired, course)?;
    devices.extend(files::restored_disks(inputs, desired));

    let mut undone = Vec::new();
    if !steps.irreversible {
        undone.extend(power::of_undo_of_boot(course));
        // Undefining a new domain takes all its devices along.
        let taken_back = if creation.is_some() { &[][..] } else { &devices[..] };
        undone.extend(taken_back.iter().chain(&creation).chain(&new_disks).filter_map(reverse));
        undone.extend(power::of_undo_of_power_down(course));
    }

    let mut effects = Vec::from_iter(creation);
    effects.extend(record::changes(inputs, desired, course, cleanup));
    effects.extend(layers::changes(inputs, desired));
    effects.extend(new_disks);
    effects.extend(files::disk_given_away(inputs, desired));
    effects.extend(devices);
    effects.extend(files::growth(course));
    effects.extend(power::changes(inputs, course));
    effects.extend(files::losses(inputs, desired, cleanup));
    effects.extend(undone);
    for effect in &mut effects {
        effect.workspace = Some(inputs.name().clone());
        // No effect weighs more than the steps that bring it about, which are what the ceiling is held against.
        effect.disruption = effect.disruption.min(steps.disruption());
    }
    Ok(files::stored_images(desired).into_iter().chain(effects).collect())
}

/// What an undo does about an effect on the host. The records need none, since they change last and all at once.
fn reverse(effect: &Effect) -> Option<Effect> {
    let kind = match effect.kind {
        EffectKind::Create => EffectKind::Delete,
        EffectKind::CreateDisk => EffectKind::DeleteDisk,
        EffectKind::AttachDisk => EffectKind::DetachDisk,
        EffectKind::DetachDisk => EffectKind::AttachDisk,
        EffectKind::Set | EffectKind::ReplaceRoot | EffectKind::Medium | EffectKind::RestoreDisk => effect.kind,
        EffectKind::Delete
        | EffectKind::Adopt
        | EffectKind::Release
        | EffectKind::Power
        | EffectKind::Label
        | EffectKind::DropRoot
        | EffectKind::GrowDisk
        | EffectKind::DeleteDisk
        | EffectKind::Store
        | EffectKind::Unstore
        | EffectKind::CreateSnapshot
        | EffectKind::DeleteSnapshot
        | EffectKind::CopyDisk
        | EffectKind::TakeIn
        | EffectKind::Access => return None,
    };
    Some(Effect {
        kind,
        before: effect.after.clone(),
        after: effect.before.clone(),
        when: When::Undo,
        loses_data: false,
        ..effect.clone()
    })
}
