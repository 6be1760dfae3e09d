//! What a workspace asks of the host that it shares with others: whether it fits, and whether the host can hold it to
//! its limits.

use super::state::Desired;
use crate::capabilities::{Capabilities, Feature, NetworkKind};
use crate::domain::setting::Setting;
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::spec::{NetworkLimits, Nic};

/// Only the settings that the plan changes are judged, so that a host's lack holds up no other change.
pub fn check(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    let Some(capabilities) = &inputs.world().capabilities else {
        return Ok(desired);
    };
    let changed: Vec<Setting> = desired.definition.settings().iter().map(|it| it.setting).collect();
    if changed.contains(&Setting::CpuShares) {
        require(capabilities, Feature::CpuShares, "leave `cpu_shares` out of the spec")?;
    }
    let has_network_limits = desired.record.spec.network_limits.as_ref().is_some_and(limits_anything);
    if has_network_limits && (changed.contains(&Setting::NetworkLimits) || changed.contains(&Setting::Networks)) {
        check_network_limits(capabilities, &desired)?;
    }
    if changed.contains(&Setting::Networks) {
        let nics = desired.record.spec.networks.iter().flatten();
        for nic in nics.filter(|nic| nic.isolated == Some(true)) {
            check_isolation(inputs, capabilities, nic)?;
        }
    }

    let name = inputs.name();
    let (cpus, memory) = (desired.persistent().cpus, desired.persistent().memory);
    if let Some(present) = capabilities
        .cpus
        .filter(|it| cpus > *it && changed.contains(&Setting::Cpus))
    {
        desired = desired.with_warning(format!(
            "`{name}` asks for {cpus} CPUs, and the host has {present}; the guest will be slower than with {present}"
        ));
    }
    if let Some(present) = capabilities
        .memory
        .filter(|it| memory > *it && changed.contains(&Setting::Memory))
    {
        desired = desired.with_warning(format!(
            "`{name}` asks for {memory} of memory, and the host has {}; the guest may not boot, or be killed later",
            present.approximate()
        ));
    }
    Ok(desired)
}

fn require(capabilities: &Capabilities, feature: Feature, alternative: &str) -> Result<(), Problem> {
    match capabilities.lack_of(feature) {
        Some(cause) => Err(Problem::wrong_state(format!("{cause}; {alternative}"))),
        None => Ok(()),
    }
}

fn limits_anything(limits: &NetworkLimits) -> bool {
    let mut rates = limits.inbound.into_iter().chain(limits.outbound);
    rates.any(|rate| rate.bytes() > 0)
}

fn check_network_limits(capabilities: &Capabilities, desired: &Desired) -> Result<(), Problem> {
    if desired.persistent().has_nic_without_tap() {
        return Err(Problem::wrong_state(
            "`network_limits` cannot hold for a `user` NIC, or for another that has no tap device on the host; \
             put each NIC on a `network` or a `bridge`, or do without the limits",
        ));
    }
    require(
        capabilities,
        Feature::NetworkLimits,
        "leave `network_limits` out of the spec",
    )
}

/// libvirt takes the key when a domain is defined. At the boot it objects, or in a session ignores it.
fn check_isolation(inputs: Inputs, capabilities: &Capabilities, nic: &Nic) -> Result<(), Problem> {
    require(capabilities, Feature::IsolatedNics, "leave `isolated` out of the spec")?;
    let Some(name) = nic.network.as_deref() else {
        return Ok(());
    };
    match inputs.world().vlan_networks.get(name).map(|network| network.kind) {
        None | Some(NetworkKind::Untagged | NetworkKind::HostBridge) => Ok(()),
        Some(NetworkKind::Macvtap | NetworkKind::Tagging) => Err(Problem::wrong_state(format!(
            "a NIC on the network `{name}` cannot be isolated, since that network is no Linux bridge; \
             choose another, or leave `isolated` out of the spec"
        ))),
    }
}
