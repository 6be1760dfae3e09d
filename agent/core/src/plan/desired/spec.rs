//! Brings a spec into the record. A new spec changes only the keys that it gives.

use std::collections::BTreeSet;

use super::folder;
use super::state::Desired;
use crate::difference::Difference;
use crate::limits;
use crate::names::Mac;
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::spec::{Application, Spec, SpecKey};

/// Lays `given` over the recorded spec. Its disks are left to [`super::disks::declare`].
pub fn lay_over(inputs: Inputs, mut desired: Desired, given: Option<&Spec>) -> Result<Desired, Problem> {
    let Some(given) = given else {
        return Ok(desired);
    };
    let old = desired.record.spec.clone();
    // The defaults of a new workspace hold the given spec's own digests, which stand for nothing.
    let recorded = inputs
        .old_record()
        .map(|record| record.spec.clone())
        .unwrap_or_default();
    let given = Spec {
        disks: None,
        ..inputs.context.digest_key.reveal(given, &recorded)?
    };
    let mut spec = given.clone().over(&old);
    if given.image.is_some() {
        spec.image_sha256.clone_from(&given.image_sha256);
        spec.image_sha512.clone_from(&given.image_sha512);
        spec.image_checksums.clone_from(&given.image_checksums);
    }
    for key in SpecKey::ALL
        .iter()
        .filter(|key| key.application() == Application::Fixed)
    {
        if let (Some(had), Some(asked)) = (key.value_in(&old), key.value_in(&spec))
            && had != asked
        {
            spec = key.copied(&old, spec);
            desired.remarks.fixed.push(Difference::fixed(key, asked, had));
        }
    }
    if let Some(labels) = &given.labels {
        let earlier = old.labels.clone().unwrap_or_default();
        desired.record.labels.retain(|key, _| !earlier.contains_key(key));
        desired.record.labels.extend(labels.clone());
        limits::count("labels", desired.record.labels.len(), limits::LABELS)?;
    }
    desired.record.spec = Spec {
        storage: old.storage.clone(),
        ..spec
    };
    if given.storage.is_some() && given.storage != old.storage {
        desired = folder::place(inputs, desired, &given)?;
    }
    assign_macs(inputs, desired, &old)
}

/// A NIC with no address keeps the one that its place in the list had, or gets one that no domain has.
fn assign_macs(inputs: Inputs, mut desired: Desired, old: &Spec) -> Result<Desired, Problem> {
    let Some(mut nics) = desired.record.spec.networks.clone() else {
        return Ok(desired);
    };
    let interfaces = &desired.persistent().interfaces;
    let other_owner = |mac: &Mac| {
        let mut macs = inputs.world().inventory.macs();
        let (_, owner) = macs.find(|(theirs, owner)| *theirs == **mac && **owner != **inputs.name())?;
        Some(owner)
    };
    let mut taken: BTreeSet<Mac> = nics.iter().filter_map(|nic| nic.mac.clone()).collect();
    for mac in &taken {
        let is_new = interfaces.iter().all(|interface| interface.mac != **mac);
        if is_new && let Some(other) = other_owner(mac) {
            return Err(Problem::wrong_state(format!(
                "the domain `{other}` has the MAC address {mac}; choose another, or leave `mac` out"
            )));
        }
    }
    for (index, nic) in nics.iter_mut().enumerate().filter(|(_, nic)| nic.mac.is_none()) {
        let recorded = old.networks.as_ref().and_then(|nics| nics.get(index)?.mac.clone());
        let defined = interfaces.get(index).and_then(|interface| interface.mac.parse().ok());
        let derived = (0..).map(|attempt| Mac::derived(&format!("{}/{index}/{attempt}", desired.record.uuid)));
        let unused = derived.filter(|mac| other_owner(mac).is_none());
        let mut candidates = recorded.into_iter().chain(defined).chain(unused);
        nic.mac = candidates.find(|mac| !taken.contains(mac));
        taken.extend(nic.mac.clone());
    }
    desired.record.spec.networks = Some(nics);
    Ok(desired)
}
