//! Brings the whole persistent definition into line with the record, the root aside.

use super::rewrite::Base;
use super::state::Desired;
use super::{disks, isos, media, seed, settings};
use crate::domain::render;
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::record::Secrets;
use crate::spec::{Bus, Machine, Spec};

/// Without a spec, a setting that somebody changed by hand stays, and `get` shows it.
pub fn align(
    inputs: Inputs,
    mut desired: Desired,
    given: Option<&Spec>,
    secrets: &Secrets,
) -> Result<Desired, Problem> {
    let is_new = desired.definition.base() == Base::New;
    if given.is_some() || is_new {
        desired = settings::apply(inputs, desired)?;
    }
    let given_disks = given.and_then(|spec| spec.disks.as_deref());
    desired = disks::declare(inputs, desired, given_disks.unwrap_or_default())?;
    desired = disks::define(inputs, desired, None)?;
    // The ISOs get their drives first, since libvirt boots only from the first CD drive.
    desired = isos::with_drives(inputs, desired)?;
    desired = seed::align(inputs, desired)?;
    desired = media::with_secrets(inputs, desired, secrets)?;
    desired = media::with_note_on_bus(inputs, desired);
    desired = isos::load_all(inputs, desired)?;
    desired.record.needs_repair = None;
    if is_new && desired.record.spec.machine == Some(Machine::Q35) {
        let disks = desired.persistent().disks();
        let virtio_disks = disks.filter(|drive| drive.bus.parse() == Ok(Bus::Virtio)).count();
        let ports = render::root_ports(&desired.record.spec, virtio_disks);
        desired = desired.edited("PCIe ports", vec![ports])?;
    }
    Ok(desired)
}
