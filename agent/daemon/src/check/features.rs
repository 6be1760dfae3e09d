//! What guests can have on this host, and how to get what is missing.

use hostler_core::capabilities::{Accelerator, Capabilities, Component, Feature, Kvm};

use super::distribution::{Family, Package};
use super::report::Report;
use crate::host::real::find_tool;

pub fn check(report: &mut Report, capabilities: &Capabilities, accelerator: Accelerator, family: Family) {
    for &feature in Feature::ALL {
        let cause = capabilities.lack_of(feature).or_else(|| missing_tool(feature));
        let subject = subject(feature);
        match (cause, package_for(capabilities, feature)) {
            _ if feature == Feature::Kvm => check_kvm(report, capabilities, accelerator),
            (None, _) => report.ok(subject, "available"),
            (Some(cause), Some(package)) => report.warning(subject, cause, family.install(package)),
            // Nothing that can be installed helps, and a plan that needs it is refused with this cause.
            (Some(cause), None) => report.ok(subject, format_args!("not available: {cause}")),
        }
    }
}

fn subject(feature: Feature) -> &'static str {
    match feature {
        Feature::Uefi => "firmware",
        Feature::Tpm => "swtpm",
        Feature::Virtiofs => "virtiofsd",
        other => other.as_str(),
    }
}

/// An older libvirt does not say whether it has found swtpm.
fn missing_tool(feature: Feature) -> Option<String> {
    let is_missing = feature == Feature::Tpm && find_tool("swtpm_setup").and(find_tool("swtpm")).is_none();
    is_missing.then(|| "it is not installed, and guests with a TPM need it".to_owned())
}

fn package_for(capabilities: &Capabilities, feature: Feature) -> Option<Package> {
    match feature {
        Feature::Uefi => Some(Package::Uefi),
        // Where the firmware is installed and has no keys, no package of the distribution brings them.
        Feature::SecureBoot => capabilities.lack_of(Feature::Uefi).map(|_| Package::Uefi),
        Feature::Tpm => Some(Package::Swtpm),
        Feature::Virtiofs if capabilities.missing.contains(&Component::Virtiofsd) => Some(Package::Virtiofsd),
        Feature::Kvm
        | Feature::MaximumCpu
        | Feature::Spice
        | Feature::NineP
        | Feature::Virtiofs
        | Feature::VirtiofsHibernation
        | Feature::BridgeVlan
        | Feature::CpuShares
        | Feature::NetworkLimits
        | Feature::IsolatedNics
        | Feature::FreePageReporting => None,
    }
}

fn check_kvm(report: &mut Report, capabilities: &Capabilities, accelerator: Accelerator) {
    let remedy = match capabilities.kvm {
        Kvm::Absent => "turn on virtualisation in the firmware, and give QEMU's user access to /dev/kvm",
        Kvm::Usable | Kvm::WithoutCpuFlag => "turn on virtualisation in the firmware, or nesting on the outer host",
    };
    match (accelerator, capabilities.lack_of(Feature::Kvm)) {
        (Accelerator::Tcg, _) => report.ok("KVM", "not used, as libvirt.accelerator says"),
        (Accelerator::Auto | Accelerator::Kvm, None) => report.ok("KVM", "usable"),
        (Accelerator::Auto, Some(cause)) => {
            report.warning(
                "KVM",
                format_args!("{cause}, so new guests are emulated and slow"),
                remedy,
            );
        }
        (Accelerator::Kvm, Some(cause)) if capabilities.kvm == Kvm::WithoutCpuFlag => {
            report.warning(
                "KVM",
                format_args!("libvirt.accelerator asks for it, and {cause}, so guests may hang"),
                remedy,
            );
        }
        (Accelerator::Kvm, Some(cause)) => {
            report.error(
                "KVM",
                format_args!("libvirt.accelerator asks for it, and {cause}"),
                remedy,
            );
        }
    }
}
