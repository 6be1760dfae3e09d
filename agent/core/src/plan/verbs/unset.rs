//! Returns keys of the spec to their defaults.

use std::net::Ipv4Addr;

use crate::difference::{Difference, NONE};
use crate::domain::{Edit, Part};
use crate::plan::context::Inputs;
use crate::plan::desired::{Desired, platform, root, seed, spec};
use crate::problem::Problem;
use crate::record::Origin;
use crate::remedy::CommandLine;
use crate::spec::{Application, Boot, DiskLimits, Labels, NetworkLimits, Spec, SpecKey};

pub fn keys(inputs: Inputs, mut desired: Desired, keys: &[SpecKey]) -> Result<Desired, Problem> {
    // A new workspace has the default of every key that its spec leaves out.
    if inputs.is_known() {
        for key in keys {
            desired = unset(inputs, desired, *key)?;
        }
    }
    Ok(desired)
}

/// Returns one key to the value that it would have if no spec had ever given it.
fn unset(inputs: Inputs, mut desired: Desired, key: SpecKey) -> Result<Desired, Problem> {
    let name = inputs.name();
    match key {
        _ if key.is_about_image() => {
            return Err(Problem::invalid(format!(
                "`{key}` has no default; give another image instead"
            )));
        }
        SpecKey::Disks => {
            let get = CommandLine::hostler("get", name, &[]);
            return Err(Problem::invalid(format!(
                "`disks` cannot be unset; {get} lists them, and `hostler detach-disk` removes each"
            )));
        }
        SpecKey::CloudInit => desired = seed::without_text(inputs, desired)?,
        SpecKey::Ignition => desired = root::without_ignition(desired)?,
        SpecKey::CpuShares => desired = without_unusable_shares(inputs, desired)?,
        _ => {}
    }
    let recorded = desired.record.spec.clone();
    let Some(present) = key.value_in(&recorded) else {
        return Ok(desired);
    };
    let default = key.copied(&defaults(inputs, &desired)?, Spec::default());
    if default != Spec::default() {
        return spec::lay_over(inputs, desired, Some(&default));
    }
    if key.application() == Application::Fixed || key == SpecKey::Storage {
        desired.remarks.fixed.push(Difference::fixed(key, NONE, present));
    } else {
        desired.record.spec = key.copied(&default, recorded);
    }
    Ok(desired)
}

/// A host that has lost its cgroup controller has no default to return to, and boots no guest that has shares.
fn without_unusable_shares(inputs: Inputs, desired: Desired) -> Result<Desired, Problem> {
    let is_declared = desired.record.origin == Origin::Managed && desired.record.spec.cpu_shares.is_some();
    if !is_declared || inputs.capabilities()?.default_cpu_shares.is_some() {
        return Ok(desired);
    }
    desired.edited("no CPU shares", vec![Edit::remove(Part::all("cputune/shares"))])
}

/// A key that the record lacks leaves the definition alone, so a list or table that Hostler has filled in is unset by
/// giving it empty. An adopted domain has no other defaults: its settings are its owner's again.
fn defaults(inputs: Inputs, desired: &Desired) -> Result<Spec, Problem> {
    let record = &desired.record;
    let emptied = Spec {
        labels: Some(Labels::new()),
        cdroms: Some(Vec::new()),
        ..Spec::default()
    };
    if record.origin == Origin::Adopted {
        return Ok(emptied);
    }
    let managed = Spec {
        guest_os: record.spec.guest_os,
        graphics_listen: Some(Ipv4Addr::LOCALHOST.into()),
        boot: Some(Boot::default()),
        shares: Some(Vec::new()),
        cpu_shares: inputs.capabilities()?.default_cpu_shares,
        disk_limits: Some(DiskLimits::default()),
        network_limits: Some(NetworkLimits::default()),
        ..emptied
    };
    platform::with_defaults(inputs, managed)
}
