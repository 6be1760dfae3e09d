//! Finds the parts of the stored format that no golden document shows.
//!
//! A sample notes each choice that it makes, with the other choices at that place: a variant, a flag's value, an option
//! being set or not, a list having items. Any part of the format lies behind such choices, so once none is left out,
//! every field and variant has a sample.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

#[derive(Default)]
pub struct Coverage {
    possible: BTreeSet<String>,
    seen: BTreeSet<String>,
}

impl Coverage {
    pub fn note(&mut self, place: &str, choices: &[&str], chosen: &str) {
        let possible = choices.iter().map(|choice| format!("{place}: {choice}"));
        self.possible.extend(possible);
        self.seen.insert(format!("{place}: {chosen}"));
    }

    pub fn missing(&self) -> Vec<&String> {
        self.possible.difference(&self.seen).collect()
    }
}

pub trait Sample {
    /// Notes the choices in this value. `place` names the field that holds it.
    fn cover(&self, place: &str, coverage: &mut Coverage);
}

macro_rules! without_choices {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            fn cover(&self, _: &str, _: &mut Coverage) {}
        }
    )*};
}

without_choices!(u16, u32, u64, usize, i64, String, IpAddr, (String, String, String));

impl Sample for bool {
    fn cover(&self, place: &str, coverage: &mut Coverage) {
        coverage.note(place, &["true", "false"], &self.to_string());
    }
}

impl<S: Sample> Sample for Option<S> {
    fn cover(&self, place: &str, coverage: &mut Coverage) {
        let chosen = if self.is_some() { "set" } else { "unset" };
        coverage.note(place, &["set", "unset"], chosen);
        if let Some(value) = self {
            value.cover(place, coverage);
        }
    }
}

impl<S: Sample> Sample for Box<S> {
    fn cover(&self, place: &str, coverage: &mut Coverage) {
        S::cover(self, place, coverage);
    }
}

impl<A: Sample, B: Sample> Sample for (A, B) {
    fn cover(&self, place: &str, coverage: &mut Coverage) {
        self.0.cover(&format!("{place}.0"), coverage);
        self.1.cover(&format!("{place}.1"), coverage);
    }
}

fn cover_items<'a, S: Sample + 'a>(items: impl ExactSizeIterator<Item = &'a S>, place: &str, coverage: &mut Coverage) {
    let chosen = if items.len() == 0 { "empty" } else { "with items" };
    coverage.note(place, &["with items"], chosen);
    for item in items {
        item.cover(&format!("{place}[]"), coverage);
    }
}

impl<S: Sample> Sample for Vec<S> {
    fn cover(&self, place: &str, coverage: &mut Coverage) {
        cover_items(self.iter(), place, coverage);
    }
}

impl<K, V: Sample> Sample for BTreeMap<K, V> {
    fn cover(&self, place: &str, coverage: &mut Coverage) {
        cover_items(self.values(), place, coverage);
    }
}
