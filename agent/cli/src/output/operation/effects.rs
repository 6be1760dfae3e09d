//! One effect in words. Its kind and its time may be those of a newer agent.

use hostler_api::v1;
use hostler_core::difference::SECRETS;
use hostler_core::domain::State;
use hostler_core::effect::{EffectKind, FORCED_OFF, When};
use hostler_core::names::Checksum;
use hostler_core::spec::SpecKey;

use super::phrases::{disruption_tone, unless_obvious};
use crate::output::page::Page;
use crate::output::tone::Tone;
use crate::output::words;

const SHORT_DIGEST_DIGITS: usize = 12;

fn kind(effect: &v1::Effect) -> Option<EffectKind> {
    effect.kind.parse().ok()
}

pub fn when(effect: &v1::Effect) -> Option<When> {
    effect.when.parse().ok()
}

pub fn cuts_power(effect: &v1::Effect) -> bool {
    kind(effect) == Some(EffectKind::Power) && effect.after() == FORCED_OFF
}

/// Adds a line about the effect, which names its workspace if there are several.
pub fn line(page: &mut Page, operation: &v1::Operation, effect: &v1::Effect, text: &str) {
    let tone = if effect.loses_data {
        Tone::Bad
    } else {
        disruption_tone(effect.disruption())
    };
    let text = words::join(&[unless_obvious(operation, &effect.workspace), text], ": ");
    page.line(1, tone, &text, "");
}

/// The change, and when it comes about if that is not now.
pub fn with_time(effect: &v1::Effect, verbose: bool) -> String {
    let time = match when(effect) {
        Some(When::Now) => "",
        Some(When::NextBoot) => "at the next cold boot",
        Some(When::Rebuild) => "at the next rebuild",
        Some(When::Fallback) => "as a fallback",
        Some(When::Undo) => "on failure",
        None => &effect.when,
    };
    words::join(&[&with_loss(effect, verbose), time], ", ")
}

/// The change, marked if it loses data.
pub fn with_loss(effect: &v1::Effect, verbose: bool) -> String {
    let mark = if effect.loses_data { "(loses data)" } else { "" };
    words::join(&[&change(effect, verbose), mark], " ")
}

fn change(effect: &v1::Effect, verbose: bool) -> String {
    let (before, after) = values(effect, verbose);
    let transition = match (before, after) {
        (Some(before), Some(after)) => format!("{before} -> {after}"),
        (before, after) => before.or(after).unwrap_or_default().to_owned(),
    };
    let subject = subject(effect, verbose);
    let on_subject = |verb: &str| with_details(&words::join(&[verb, subject], " "), &transition);
    let Some(kind) = kind(effect) else {
        return on_subject(&effect.kind);
    };
    match kind {
        EffectKind::Create => words::join(&["create the workspace", &transition], " from "),
        EffectKind::Delete => "delete the workspace".to_owned(),
        EffectKind::Adopt if !transition.is_empty() => format!("move the record {transition}"),
        EffectKind::Adopt => "adopt the domain".to_owned(),
        EffectKind::Release => "release the domain".to_owned(),
        EffectKind::Power if cuts_power(effect) && is_hibernated(effect) => "discard the saved memory".to_owned(),
        EffectKind::Power if cuts_power(effect) => "cut the power".to_owned(),
        EffectKind::Power => format!("power {transition}"),
        EffectKind::Set if !verbose && is_shown_as_digests(subject) => match after {
            Some(_) => format!("set {subject} to a new value"),
            None => format!("unset {subject}"),
        },
        EffectKind::Set => setting(subject, before, after),
        EffectKind::Label => setting(&format!("label {subject}"), before, after),
        EffectKind::ReplaceRoot if before == after => with_details("replace the root", after.unwrap_or_default()),
        EffectKind::ReplaceRoot => with_details("replace the root", &transition),
        EffectKind::DropRoot if effect.loses_data => format!("delete a root that was made from {transition}"),
        EffectKind::DropRoot => with_details("forget a root", &transition),
        EffectKind::CreateDisk => on_subject("create disk"),
        EffectKind::AttachDisk => on_subject("attach disk"),
        EffectKind::DetachDisk => on_subject("detach disk"),
        EffectKind::GrowDisk => on_subject("grow disk"),
        EffectKind::DeleteDisk => on_subject("delete disk"),
        EffectKind::Medium if before == after => {
            with_details(&format!("renew the CD in {subject}"), after.unwrap_or_default())
        }
        EffectKind::Medium => setting(&format!("CD drive {subject}"), before, after),
        EffectKind::Store if verbose => on_subject("store"),
        EffectKind::Store if before.is_some() => format!("replace the stored {subject}"),
        EffectKind::Store if effect.subject.parse::<Checksum>().is_ok() => {
            format!("add the image {subject} to the store")
        }
        EffectKind::Store => format!("store {subject}"),
        EffectKind::Unstore if verbose => on_subject("remove the stored"),
        EffectKind::Unstore => format!("remove the stored {subject}"),
        EffectKind::CreateSnapshot => format!("take the snapshot {subject} of {transition}"),
        EffectKind::DeleteSnapshot => format!("remove the snapshot {subject}"),
        EffectKind::RestoreDisk if before == after => format!("restore disk {subject}"),
        EffectKind::RestoreDisk => on_subject("restore disk"),
        EffectKind::CopyDisk => format!("copy disk {subject} to {transition}"),
        EffectKind::TakeIn => format!("take in the overlay on disk {subject}"),
        EffectKind::Access => words::join(&["access to the guest:", subject, after.unwrap_or_default()], " "),
    }
}

/// What is gone after an effect that loses data.
pub fn loss(effect: &v1::Effect, verbose: bool) -> String {
    let (before, _) = values(effect, verbose);
    let before = before.unwrap_or_default();
    match kind(effect) {
        Some(EffectKind::DeleteDisk) => with_details(&format!("everything on disk {}", effect.subject), before),
        Some(EffectKind::DeleteSnapshot) => format!("the snapshot {} of {before}", effect.subject),
        Some(EffectKind::DropRoot | EffectKind::ReplaceRoot) => {
            words::join(&["what the guest wrote to a root", before], " made from ")
        }
        Some(EffectKind::Power) if is_hibernated(effect) => "the guest's saved memory".to_owned(),
        Some(EffectKind::Power) => "what the guest has not yet written to its disks".to_owned(),
        Some(EffectKind::DetachDisk) => format!("what the guest has not yet written to disk {}", effect.subject),
        Some(EffectKind::Delete) => words::join(&["what the guest wrote to its root", before], ", made from "),
        _ => change(effect, verbose),
    }
}

/// The thing that the effect changes.
pub fn noun(effect: &v1::Effect) -> String {
    let subject = subject(effect, false);
    let Some(kind) = kind(effect) else {
        return words::join(&[&effect.kind, subject], " ");
    };
    match kind {
        EffectKind::Create | EffectKind::Delete | EffectKind::Adopt | EffectKind::Release => "the workspace".to_owned(),
        EffectKind::Power => "the power state".to_owned(),
        EffectKind::Access => "the guest".to_owned(),
        EffectKind::Set => subject.to_owned(),
        EffectKind::Label => format!("label {subject}"),
        EffectKind::ReplaceRoot | EffectKind::DropRoot => "the root".to_owned(),
        EffectKind::CreateDisk
        | EffectKind::AttachDisk
        | EffectKind::DetachDisk
        | EffectKind::GrowDisk
        | EffectKind::DeleteDisk
        | EffectKind::RestoreDisk
        | EffectKind::CopyDisk
        | EffectKind::TakeIn => format!("disk {subject}"),
        EffectKind::CreateSnapshot | EffectKind::DeleteSnapshot => format!("snapshot {subject}"),
        EffectKind::Medium => format!("CD drive {subject}"),
        EffectKind::Store | EffectKind::Unstore => "the store".to_owned(),
    }
}

fn is_hibernated(power: &v1::Effect) -> bool {
    power.before().parse() == Ok(State::Saved)
}

fn setting(name: &str, before: Option<&str>, after: Option<&str>) -> String {
    match (before.map(visible), after.map(visible)) {
        (Some(before), Some(after)) => format!("{name} {before} -> {after}"),
        (None, Some(after)) => format!("set {name} to {after}"),
        (Some(before), None) => format!("unset {name} (was {before})"),
        (None, None) => format!("change {name}"),
    }
}

fn visible(value: &str) -> &str {
    if value.is_empty() { "\"\"" } else { value }
}

fn with_details(text: &str, details: &str) -> String {
    words::join(&[text, details], ": ")
}

fn is_shown_as_digests(key: &str) -> bool {
    key == SECRETS
        || matches!(
            key.parse(),
            Ok(SpecKey::CloudInit | SpecKey::Ignition | SpecKey::ImageSha256)
        )
}

/// A stored file that has no name goes by its digest.
fn subject(effect: &v1::Effect, verbose: bool) -> &str {
    let is_stored = matches!(kind(effect), Some(EffectKind::Store | EffectKind::Unstore));
    if is_stored
        && !verbose
        && let Ok(checksum) = effect.subject.parse::<Checksum>()
    {
        return &effect.subject[..checksum.short().len()];
    }
    &effect.subject
}

/// The values before and after. An image or an ISO keeps its digest only if nothing else tells the two apart.
fn values(effect: &v1::Effect, verbose: bool) -> (Option<&str>, Option<&str>) {
    let (before, after) = (effect.before.as_deref(), effect.after.as_deref());
    let names_content = match kind(effect) {
        Some(EffectKind::Create | EffectKind::Delete | EffectKind::Medium) => true,
        Some(EffectKind::ReplaceRoot | EffectKind::DropRoot) => true,
        Some(EffectKind::Set) => effect.subject.parse() == Ok(SpecKey::Image),
        _ => false,
    };
    let (short_before, short_after) = (before.map(without_digest), after.map(without_digest));
    let would_look_alike = short_before == short_after && before != after;
    if names_content && !verbose && !would_look_alike {
        (short_before, short_after)
    } else {
        (before, after)
    }
}

/// `debian (0123456789ab)` is `debian`.
fn without_digest(value: &str) -> &str {
    let is_digest = |text: &str| text.len() == SHORT_DIGEST_DIGITS && text.bytes().all(|it| it.is_ascii_hexdigit());
    match value.strip_suffix(')').and_then(|value| value.rsplit_once(" (")) {
        Some((name, digest)) if is_digest(digest) => name,
        _ => value,
    }
}
