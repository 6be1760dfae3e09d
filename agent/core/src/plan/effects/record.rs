//! The effects that lie in the record: that the workspace exists, its labels, and the keys that no definition holds.

use std::collections::BTreeSet;

use super::files::root_words;
use crate::effect::{Effect, EffectKind, When};
use crate::plan::context::Inputs;
use crate::plan::course::Course;
use crate::plan::desired::cleanup::Cleanup;
use crate::plan::desired::{Base, Desired, Disposition, NewFile};
use crate::record::{Disk, Record};
use crate::request::Task;
use crate::spec::{Application, DiskSpec, Expect, Graphics, Labels, Spec, SpecKey, SshKey};

/// A domain that libvirt has lost is created again too.
pub fn creation(desired: &Desired) -> Option<Effect> {
    let is_new = desired.definition.base() == Base::New;
    is_new.then(|| Effect {
        after: desired.record.root.as_ref().map(root_words),
        ..Effect::new(EffectKind::Create, "")
    })
}

pub fn changes(inputs: Inputs, desired: &Desired, course: &Course, cleanup: &Cleanup) -> Vec<Effect> {
    if cleanup.changes.is_empty() {
        return Vec::new();
    }
    let (old, new) = (inputs.old_record(), &desired.record);
    let mut effects = Vec::new();
    match desired.disposition {
        Disposition::Lives if old.is_none() && inputs.has_domain() => effects.push(Effect::new(EffectKind::Adopt, "")),
        Disposition::Lives => {}
        Disposition::TakenBack => return vec![Effect::new(EffectKind::Adopt, "")],
        Disposition::Moved => {
            return vec![Effect {
                before: inputs.workspace.former_record().map(|former| former.name.to_string()),
                after: Some(new.name.to_string()),
                ..Effect::new(EffectKind::Adopt, "")
            }];
        }
        Disposition::Released | Disposition::Abandoned => return vec![Effect::new(EffectKind::Release, "")],
        Disposition::Unrecorded | Disposition::Destroyed => return effects,
    }
    effects.extend(spec_keys(inputs, desired));
    effects.extend(labels(old.map(|old| &old.labels), &new.labels));
    effects.extend(set(
        "secrets",
        old.and_then(|old| secrets(inputs, old)),
        secrets(inputs, new),
    ));
    effects.extend(set(
        "rebuild_key",
        old.and_then(|old| old.rebuild_key.clone()),
        new.rebuild_key.clone(),
    ));
    for given in inputs.request().task().map_or(&[][..], Task::disks) {
        let was_attached = old
            .and_then(|old| old.disk(&given.serial))
            .is_some_and(|disk| disk.attached);
        if !was_attached {
            effects.extend(options_of_new_disk(given));
        }
    }
    effects.extend(unused_listen_address(old, new));
    for disk in &new.disks {
        if !desired.restored_disks.iter().any(|serial| **serial == *disk.serial) {
            effects.extend(of_disk(old.and_then(|old| old.disk(&disk.serial)), disk, course));
        }
    }
    effects
}

fn set(subject: impl ToString, before: Option<String>, after: Option<String>) -> Option<Effect> {
    (before != after).then(|| Effect {
        before,
        after,
        ..Effect::new(EffectKind::Set, subject)
    })
}

fn spec_keys(inputs: Inputs, desired: &Desired) -> Vec<Effect> {
    let old = inputs.old_record().map(|old| &old.spec);
    if old == Some(&desired.record.spec) {
        return Vec::new();
    }
    let digest_key = inputs.context.digest_key;
    let before = old.map(|old| digest_key.conceal(old)).unwrap_or_default();
    let after = digest_key.conceal(&desired.record.spec);
    let makes_root = desired
        .new_files
        .iter()
        .any(|file| matches!(file, NewFile::Root { .. }))
        || desired.definition.base() == Base::New && old.is_none();
    let has_other_root = makes_root || desired.replaces_root();
    let is_being_adopted = old.is_none() && inputs.has_domain();

    let mut effects = Vec::new();
    for key in SpecKey::ALL {
        let when = match key.application() {
            Application::Devices => continue,
            // The effect on the root names its image.
            Application::Rebuild if has_other_root && key.is_about_image() => continue,
            Application::Rebuild if !makes_root => When::Rebuild,
            // Hostler never resizes an adopted domain's own root.
            Application::Record if *key == SpecKey::RootSize && desired.record.root.is_none() => When::Rebuild,
            // The record only takes note of what the domain has.
            Application::Fixed if is_being_adopted => continue,
            Application::Rebuild | Application::Record | Application::Fixed => When::Now,
        };
        let effect = set(key, words_for(*key, &before), words_for(*key, &after));
        effects.extend(effect.map(|effect| Effect { when, ..effect }));
    }
    effects
}

fn words_for(key: SpecKey, spec: &Spec) -> Option<String> {
    match key {
        SpecKey::SshKeys => SshKey::fingerprints(spec.declared_ssh_keys()),
        _ => key.value_in(spec),
    }
}

fn labels(old: Option<&Labels>, new: &Labels) -> Vec<Effect> {
    let keys: BTreeSet<_> = old.into_iter().flatten().chain(new).map(|(key, _)| key).collect();
    let changes = keys.into_iter().filter_map(|key| {
        let before = old.and_then(|old| old.get(key)).map(ToString::to_string);
        let effect = set(key, before, new.get(key).map(ToString::to_string))?;
        Some(Effect {
            kind: EffectKind::Label,
            ..effect
        })
    });
    changes.collect()
}

fn secrets(inputs: Inputs, record: &Record) -> Option<String> {
    let all = serde_json::to_string(&record.secrets).expect("secrets are plain data");
    (!record.secrets.is_empty()).then(|| inputs.context.digest_key.digest_of(&all))
}

/// The options that the request gives. The others are the defaults, or those that a kept disk had.
fn options_of_new_disk(given: &DiskSpec) -> Vec<Effect> {
    fn words(value: &Option<impl ToString>) -> Option<String> {
        value.as_ref().map(ToString::to_string)
    }
    let DiskSpec {
        serial,
        format,
        target,
        bus,
        read_only,
        cache,
        discard,
        keep_owner,
        size: _,
        path: _,
        expect: _,
    } = given;
    let options = [
        ("format", words(format)),
        ("target", words(target)),
        ("bus", words(bus)),
        ("read_only", words(read_only)),
        ("cache", words(cache)),
        ("discard", words(discard)),
        ("keep_owner", words(keep_owner)),
    ];
    let effect = |(option, value)| set(format!("disks.{serial}.{option}"), None, value);
    options.into_iter().filter_map(effect).collect()
}

/// With a display, the address is part of the effect on `graphics`. Without one, it is only recorded.
fn unused_listen_address(old: Option<&Record>, new: &Record) -> Option<Effect> {
    if new.spec.graphics != Some(Graphics::None) {
        return None;
    }
    let key = SpecKey::GraphicsListen;
    set(
        key,
        old.and_then(|old| key.value_in(&old.spec)),
        key.value_in(&new.spec),
    )
}

fn of_disk(old: Option<&Disk>, new: &Disk, course: &Course) -> Vec<Effect> {
    let expectations = |disk: &Disk| {
        let words = serde_json::to_string(&disk.expect).expect("expectations are plain data");
        (disk.expect != Expect::default()).then_some(words)
    };
    let size = |disk: &Disk| disk.size.map(|size| size.to_string());
    let serial = &new.serial;
    let mut effects = Vec::from_iter(set(
        format!("disks.{serial}.expect"),
        old.and_then(expectations),
        expectations(new),
    ));
    let is_grown = course.growth.iter().any(|growth| growth.path == new.path);
    if let Some(old) = old.filter(|_| !is_grown) {
        effects.extend(set(format!("disks.{serial}.size"), size(old), size(new)));
    }
    effects
}
