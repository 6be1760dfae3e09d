//! The effects on a domain's settings and drives, from the same comparison that finds drift.

use std::collections::BTreeMap;

use super::files::root_words;
use crate::domain::Definition;
use crate::domain::setting::Setting;
use crate::effect::{Effect, EffectKind, When};
use crate::names::{Digest, HostPath, Mac};
use crate::plan::context::Inputs;
use crate::plan::course::{Course, PowerUp};
use crate::plan::desired::isos::declared_in;
use crate::plan::desired::{Base, Desired};
use crate::plan::diff::hardware::{Delta, Hardware, Item, Value};
use crate::problem::Problem;
use crate::record::{Record, Shelf};
use crate::request::{Disruption, Task};
use crate::roles::DiskOptions;
use crate::spec::Spec;

pub fn changes(inputs: Inputs, desired: &Desired, course: &Course) -> Result<Vec<Effect>, Problem> {
    let is_booted_anew = inputs.live().is_some() && matches!(course.power_up, Some(PowerUp::Boot { .. }));
    if desired.definition.edits().is_empty() && course.hot.is_empty() && !is_booted_anew {
        return Ok(Vec::new());
    }
    let words = Words { inputs, desired };
    let is_data = |serial: &str| desired.data_disk(inputs, serial).is_some();
    let wanted = Hardware::of(desired.persistent(), &is_data)?;
    if desired.definition.base() == Base::New {
        return of_new_domain(&words, &wanted);
    }
    let guest = |live| Hardware::of_guest(live, &wanted, &is_data);
    let guest_before = inputs.live().map(guest).transpose()?;
    let guest_after = course.live.as_ref().map(guest).transpose()?;

    let mut effects = BTreeMap::new();
    let is_told = |delta: &Delta| !is_only_another_layer(desired, delta) && !is_left_to_others(inputs, desired, delta);
    let defined = Hardware::of(desired.definition.original(), &is_data)?;
    for delta in defined.deltas_to(&wanted).into_iter().filter(is_told) {
        let is_pending = guest_after
            .as_ref()
            .is_some_and(|guest| guest.get(&delta.item) != delta.after.as_ref());
        let when = if is_pending { When::NextBoot } else { When::Now };
        effects.insert(
            delta.item.clone(),
            Effect {
                when,
                ..words.effect(&delta)
            },
        );
    }
    // Where the guest itself changes, the effect says what it had, which may not be what was defined.
    let (reached, disruption) = match &guest_after {
        Some(guest) => (Some(guest), Disruption::Live),
        None => (Some(&wanted).filter(|_| is_booted_anew), Disruption::None),
    };
    if let Some((before, after)) = guest_before.as_ref().zip(reached) {
        for delta in before.deltas_to(after).into_iter().filter(is_told) {
            let mut effect = words.effect(&delta);
            effect.disruption = effect.disruption.max(disruption);
            effects.insert(delta.item, effect);
        }
    }
    Ok(effects.into_values().collect())
}

/// The limits that no spec has given come and go with their disks and NICs, which have effects of their own.
fn is_left_to_others(inputs: Inputs, desired: &Desired, delta: &Delta) -> bool {
    let Item::Setting(setting) = &delta.item else {
        return false;
    };
    let mut records = inputs.old_record().into_iter().chain([&desired.record]);
    records.all(|record| setting.is_left_to_others(&record.spec))
}

/// Whether a drive only moves to a new overlay. The effect of the snapshot or of the restore tells of that.
fn is_only_another_layer(desired: &Desired, delta: &Delta) -> bool {
    match (&delta.item, &delta.before, &delta.after) {
        (Item::Disk(serial), Some(Value::Disk(_, before)), Some(Value::Disk(Some(file), after))) => {
            before == after && (desired.goes_on_in(file) || desired.restored_disks.contains(serial))
        }
        (Item::Root, _, Some(Value::File(Some(file)))) => desired.goes_on_in(file),
        _ => false,
    }
}

/// Only what the spec declares. The root is part of the creation itself.
fn of_new_domain(words: &Words, wanted: &Hardware) -> Result<Vec<Effect>, Problem> {
    let Words { inputs, desired } = words;
    let declared = Hardware::declared(&desired.record, desired.persistent(), inputs.host(), inputs.world())?;
    let is_told = |delta: &Delta| match &delta.item {
        Item::Root => false,
        Item::Medium(_) => delta.after != Some(Value::Empty),
        Item::Setting(_) | Item::Disk(_) => declared.get(&delta.item).is_some(),
    };
    let mut deltas = Hardware::default().deltas_to(wanted);
    let networks = deltas
        .iter_mut()
        .find(|delta| delta.item == Item::Setting(Setting::Networks));
    if let Some(networks) = networks.filter(|_| inputs.old_record().is_none()) {
        networks.after = Some(networks_without_generated_macs(*inputs, &desired.record.spec)?);
    }
    Ok(deltas
        .iter()
        .filter(|delta| is_told(delta))
        .map(|delta| words.effect(delta))
        .collect())
}

/// A new workspace's addresses follow from its UUID, which each plan draws anew.
fn networks_without_generated_macs(inputs: Inputs, recorded: &Spec) -> Result<Value, Problem> {
    let given = inputs.request().task().and_then(Task::spec);
    let given_nics = given.iter().flat_map(|spec| spec.networks.iter().flatten());
    let given_macs: Vec<&Mac> = given_nics.filter_map(|nic| nic.mac.as_ref()).collect();
    let mut spec = recorded.clone();
    for nic in spec.networks.iter_mut().flatten() {
        nic.mac.take_if(|mac| !given_macs.contains(&&*mac));
    }
    let edits = Setting::Networks.edits(&spec, &Definition::parse("<domain/>")?)?;
    Ok(Value::Words(Setting::Networks.summary_after(&edits)?))
}

/// Puts deltas into words that are the same for a dry run and the real one, so without the names that a plan generates.
struct Words<'a> {
    inputs: Inputs<'a>,
    desired: &'a Desired,
}

impl Words<'_> {
    fn effect(&self, delta: &Delta) -> Effect {
        let blank = match (&delta.item, &delta.before, &delta.after) {
            (Item::Setting(setting), _, _) => Effect::new(EffectKind::Set, setting),
            (Item::Root, _, _) if self.desired.replaces_root() => Effect {
                disruption: Disruption::Reimage,
                ..Effect::new(EffectKind::ReplaceRoot, "")
            },
            (Item::Root, _, _) => Effect::new(EffectKind::ReplaceRoot, ""),
            (Item::Disk(serial), None, _) => Effect::new(EffectKind::AttachDisk, serial),
            (Item::Disk(serial), _, None) => Effect::new(EffectKind::DetachDisk, serial),
            (Item::Disk(serial), _, _) => Effect::new(EffectKind::Set, format!("disks.{serial}")),
            (Item::Medium(drive), _, _) => Effect::new(EffectKind::Medium, drive),
        };
        let with_options = blank.kind == EffectKind::Set;
        let words = |value: &Value, record| self.value(&delta.item, value, record, with_options);
        Effect {
            before: delta
                .before
                .as_ref()
                .map(|value| words(value, self.desired.record_before(self.inputs))),
            after: delta
                .after
                .as_ref()
                .map(|value| words(value, Some(&self.desired.record))),
            ..blank
        }
    }

    /// `record` is the one of the value's own time.
    fn value(&self, item: &Item, value: &Value, record: Option<&Record>, with_options: bool) -> String {
        match (item, value) {
            (_, Value::Words(words)) => words.clone(),
            (_, Value::Empty) => "empty".to_owned(),
            (_, Value::File(None) | Value::Disk(None, _)) => "a source on the network".to_owned(),
            (Item::Medium(drive), Value::File(Some(file))) => self.medium(drive, file, record),
            (_, Value::File(Some(file))) => {
                let mut roots = record.into_iter().flat_map(Record::roots);
                roots
                    .find(|root| root.path == *file)
                    .map_or(file.to_string(), root_words)
            }
            (_, Value::Disk(Some(file), options)) => {
                let mut disks = record.into_iter().flat_map(|record| &record.disks);
                let size = disks.find(|disk| disk.path == *file).and_then(|disk| disk.size);
                let disk = size.map_or(file.to_string(), |size| size.to_string());
                if with_options {
                    format!("{disk}, {}", option_words(options))
                } else {
                    disk
                }
            }
        }
    }

    fn medium(&self, drive: &str, file: &HostPath, record: Option<&Record>) -> String {
        let Some(record) = record else {
            return file.to_string();
        };
        for (medium, words) in [(&record.seed, "cloud-init seed"), (&record.secrets_medium, "secrets")] {
            if medium.as_ref().is_some_and(|medium| medium.path.as_ref() == Some(file)) {
                return words.to_owned();
            }
        }
        match declared_in(record, drive).zip(self.digest_of_iso(file)) {
            Some((name, digest)) => format!("{name} ({})", digest.short()),
            None => file.to_string(),
        }
    }

    fn digest_of_iso(&self, file: &HostPath) -> Option<Digest> {
        let stem = file.as_path().file_stem()?.to_str()?;
        stem.parse()
            .ok()
            .filter(|_| file.is_under(&self.inputs.host().shelf(Shelf::Isos)))
    }
}

fn option_words(options: &DiskOptions) -> String {
    let DiskOptions {
        read_only,
        discard,
        keep_owner,
        cache,
    } = options;
    let cache = cache.as_deref().unwrap_or("default");
    format!("read_only {read_only}, discard {discard}, keep_owner {keep_owner}, cache {cache}")
}
