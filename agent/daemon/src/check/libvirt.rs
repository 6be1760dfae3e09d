//! Whether libvirt answers, can run guests, and has the network that new workspaces get.

use std::sync::Arc;

use hostler_core::capabilities::{Capabilities, Version};

use super::distribution::{Family, Package};
use super::report::Report;
use crate::agent_user;
use crate::errors::with_causes;
use crate::host::Host;
use crate::settings::Settings;

const OLDEST_SUPPORTED: Version = Version::new(8, 0);

/// `None` if libvirt does not answer.
pub async fn check(
    report: &mut Report,
    settings: &Settings,
    host: &dyn Host,
    family: Family,
) -> Option<Arc<Capabilities>> {
    let capabilities = match host.capabilities().await {
        Ok(capabilities) => capabilities,
        Err(error) => {
            let (install, start) = (family.install(Package::Libvirt), family.start_libvirt());
            let remedy = format!("run {start}, or correct libvirt.uri; if libvirt is missing, {install}");
            report.error("libvirt", with_causes(&error), remedy);
            return None;
        }
    };
    check_versions(report, settings, &capabilities, family);
    if let Some(objection) = capabilities.objection_to_agent_user() {
        report.error("user", objection, agent_user::REMEDY);
    }
    check_default_network(report, settings, host, family).await;
    Some(capabilities)
}

fn check_versions(report: &mut Report, settings: &Settings, capabilities: &Capabilities, family: Family) {
    let version = capabilities.libvirt;
    if version < OLDEST_SUPPORTED {
        report.warning(
            "libvirt",
            format_args!("{version} is older than {OLDEST_SUPPORTED}, so only the main verbs are expected to work"),
            "upgrade the distribution",
        );
    } else {
        report.ok("libvirt", format_args!("{}, version {version}", settings.uri()));
    }
    match &capabilities.qemu {
        Some(qemu) => report.ok("QEMU", &qemu.program),
        None => report.error("libvirt", "it has no QEMU for x86-64", family.install(Package::Qemu)),
    }
}

async fn check_default_network(report: &mut Report, settings: &Settings, host: &dyn Host, family: Family) {
    let listed = host.networks().await.ok().flatten();
    let Some(nic) = settings.default_nic(listed.as_ref()) else {
        return report.ok("network", "new workspaces get none");
    };
    let Some(name) = nic.network else {
        return report.ok("network", "new workspaces get QEMU's own NAT");
    };
    let needed = "a spec with no `networks` needs it";
    let Some(is_active) = listed else {
        return report.warning(
            "network",
            format_args!("libvirt cannot list its networks, `{name}` among them, and {needed}"),
            format_args!("run {}, or set libvirt.default_network", family.start_libvirt()),
        );
    };
    match is_active.get(&*name) {
        Some(true) => report.ok("network", format_args!("`{name}` is active")),
        Some(false) => report.warning(
            "network",
            format_args!("`{name}` is not active, and {needed}"),
            format_args!("run `virsh net-start {name}` and `virsh net-autostart {name}`"),
        ),
        None => report.warning(
            "network",
            format_args!("libvirt has no `{name}`, and {needed}"),
            "define it, or set libvirt.default_network",
        ),
    }
}
