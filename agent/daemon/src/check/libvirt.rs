//! Whether libvirt answers, can run guests, and has the network that new workspaces get.

use super::report::Report;
use crate::errors::with_causes;
use crate::host::Host;
use crate::host::real::RealHost;
use crate::settings::Settings;

/// Says whether libvirt answers.
pub async fn check(report: &mut Report, settings: &Settings, host: &RealHost) -> bool {
    match host.has_qemu_for_x86_64().await {
        Ok(true) => report.ok("libvirt", settings.uri()),
        Ok(false) => report.error("libvirt", "it has no QEMU for x86-64", "install qemu-system-x86"),
        Err(error) => {
            let remedy = "install libvirt-daemon-system and start libvirtd, or correct libvirt.uri";
            report.error("libvirt", with_causes(&error), remedy);
            return false;
        }
    }
    check_default_network(report, settings, host).await;
    true
}

async fn check_default_network(report: &mut Report, settings: &Settings, host: &RealHost) {
    let is_active = host.networks().await.ok().flatten().unwrap_or_default();
    let Some(nic) = settings.default_nic(Some(&is_active)) else {
        return report.ok("network", "new workspaces get none");
    };
    let Some(name) = nic.network else {
        return report.ok("network", "new workspaces get QEMU's own NAT");
    };
    let needed = "a spec with no `networks` needs it";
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
