//! The effects on snapshots, and of reading a workspace's layers.

use crate::effect::{Effect, EffectKind};
use crate::plan::context::Inputs;
use crate::plan::desired::Desired;
use crate::record::Shelf;
use crate::request::Disruption;
use crate::snapshot::{Occasion, Snapshot};

pub fn changes(inputs: Inputs, desired: &Desired) -> Vec<Effect> {
    let taken_in = desired.taken_in.iter().flat_map(|taken_in| &taken_in.serials);
    let mut effects: Vec<Effect> = taken_in.map(|serial| Effect::new(EffectKind::TakeIn, serial)).collect();
    effects.extend(snapshots(inputs, desired));
    for export in &desired.exports {
        effects.push(Effect {
            after: Some(export.destination.clone()),
            disruption: class_of_capture(inputs),
            ..Effect::new(EffectKind::CopyDisk, &export.serial)
        });
    }
    if let Some(publication) = &desired.publication {
        let listed = inputs.world().entry(Shelf::Images, &publication.image);
        effects.push(Effect {
            before: listed.map(|entry| entry.digest.to_string()),
            ..Effect::new(EffectKind::Store, &publication.image)
        });
    }
    effects
}

/// A running guest stands still for a moment.
fn class_of_capture(inputs: Inputs) -> Disruption {
    if inputs.state().is_active() {
        Disruption::Live
    } else {
        Disruption::None
    }
}

fn snapshots(inputs: Inputs, desired: &Desired) -> Vec<Effect> {
    let old = inputs
        .workspace
        .record
        .as_ref()
        .map_or(&[][..], |record| &record.snapshots);
    let new = &desired.record.snapshots;
    let is_among = |snapshot: &Snapshot, others: &[Snapshot]| others.iter().any(|other| other.name == snapshot.name);
    let mut effects = Vec::new();
    for created in new.iter().filter(|snapshot| !is_among(snapshot, old)) {
        // A generated name would differ between a dry run and the real one.
        let subject = match created.occasion {
            Occasion::Manual => &*created.name,
            generated => generated.as_str(),
        };
        effects.push(Effect {
            after: Some(created.covered().join(", ")),
            disruption: class_of_capture(inputs),
            ..Effect::new(EffectKind::CreateSnapshot, subject)
        });
    }
    for deleted in old.iter().filter(|snapshot| !is_among(snapshot, new)) {
        let is_data = !deleted.holds_a_backup();
        effects.push(Effect {
            before: Some(deleted.covered().join(", ")),
            disruption: if is_data { Disruption::Destroy } else { Disruption::None },
            loses_data: is_data,
            ..Effect::new(EffectKind::DeleteSnapshot, &deleted.name)
        });
    }
    effects
}
