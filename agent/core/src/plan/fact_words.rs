//! The facts that hold one of a few words, so that a rule which misspells one is not loaded.

use std::collections::BTreeMap;

use super::facts::DiskRole;
use super::spec_facts::NicKind;
use super::step::StepKind;
use crate::domain::State;
use crate::effect::{EffectKind, When};
use crate::policy::{IsoEvent, Method, Purpose};
use crate::request::{Disruption, Verb};
use crate::spec::StopForce;

/// Each key is a group and a fact.
pub fn fact_words() -> BTreeMap<&'static str, Vec<String>> {
    let is_told = |verb: &Verb| *verb != Verb::Observe && verb.acts_as() == *verb;
    let verbs: Vec<Verb> = Verb::ALL.iter().copied().filter(is_told).collect();
    BTreeMap::from([
        ("request.verb", words(&verbs)),
        ("request.max_disruption", words(Disruption::ALL)),
        ("request.purpose", words(Purpose::ALL)),
        ("workspace.state", words(State::ALL)),
        ("workspace.stop_force", words(StopForce::ALL)),
        ("nic.kind", words(NicKind::ALL)),
        ("attempt.methods", words(Method::ALL)),
        ("iso.event", words(IsoEvent::ALL)),
        ("disk.role", words(DiskRole::ALL)),
        ("plan.disruption", words(Disruption::ALL)),
        ("step.kind", words(StepKind::ALL)),
        ("step.disruption", words(Disruption::ALL)),
        ("effect.kind", words(EffectKind::ALL)),
        ("effect.when", words(When::ALL)),
        ("effect.disruption", words(Disruption::ALL)),
    ])
}

fn words(all: &[impl ToString]) -> Vec<String> {
    all.iter().map(ToString::to_string).collect()
}
