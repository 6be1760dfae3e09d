//! What the settings have in common.

use std::collections::BTreeSet;

use crate::domain::element::Element;
use crate::spec::Spec;

const SEPARATOR: &str = ", ";

pub fn words<'a>(words: impl IntoIterator<Item = Option<&'a str>>) -> String {
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// The summaries of the devices at `path`, as a list.
pub fn list(domain: &Element, path: &str, summary: impl Fn(&Element) -> String) -> String {
    let items: Vec<String> = domain.all(path).into_iter().map(summary).collect();
    if items.is_empty() {
        return "none".to_owned();
    }
    items.join(SEPARATOR)
}

/// Whether `item` is among those of a summary that [`list`] has made.
pub fn lists(summary: &str, item: &str) -> bool {
    summary.split(SEPARATOR).any(|listed| listed == item)
}

/// The limits that all of these devices have, however many they are. If they differ, each set of limits once.
pub fn each_alike(devices: impl Iterator<Item = Vec<String>>) -> String {
    let in_words = |limits: Vec<String>| {
        if limits.is_empty() {
            return "none".to_owned();
        }
        limits.join(SEPARATOR)
    };
    let different: BTreeSet<String> = devices.map(in_words).collect();
    if different.is_empty() {
        return "none".to_owned();
    }
    Vec::from_iter(different).join(" or ")
}

/// The limit to set, where 0 is none. `None` leaves it as it is, which an omitted key means for an adopted domain.
pub fn wanted_limit(given: Option<u64>, has_defaults: bool) -> Option<u64> {
    given.or(has_defaults.then_some(0))
}

/// The number that the element at `path` holds.
pub fn number_at(parent: &Element, path: &str) -> Option<u64> {
    parent.first(path)?.content().trim().parse().ok()
}

/// Whether an option that the spec omits means its default, and not "as it is". Every version records these keys
/// when it creates a workspace, and none does for an adopted domain.
pub fn has_defaults(spec: &Spec) -> bool {
    spec.guest_os.is_some() && spec.clone.is_some() && spec.disk_bus.is_some() && spec.cdrom_bus.is_some()
}

/// For each item of a spec's list, the device among `old` that it is about: the one that `is_same` names, or else the one
/// at its place in the list if no other item names that.
pub fn counterparts<T>(items: &[T], old: Vec<Element>, is_same: impl Fn(&T, &Element) -> bool) -> Vec<Option<Element>> {
    let mut unclaimed: Vec<Option<Element>> = old.into_iter().map(Some).collect();
    let mut found = Vec::new();
    for item in items {
        let mut claims = unclaimed.iter_mut();
        found.push(claims.find_map(|device| device.take_if(|device| is_same(item, device))));
    }
    for (counterpart, at_its_place) in found.iter_mut().zip(unclaimed) {
        if counterpart.is_none() {
            *counterpart = at_its_place;
        }
    }
    found
}
