//! What the kernel offers to guests, and what it forbids them.

use hostler_core::observed::HostConfig;

use super::report::Report;
use crate::settings::{Accelerator, Settings};

/// libvirt's AppArmor helper refuses to write a rule for a disk in these places.
const BARRED_BY_APPARMOR: &[&str] = &[
    "/bin",
    "/boot",
    "/etc",
    "/lib",
    "/proc",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/sbin",
    "/usr/share",
    "/usr/local",
];

pub fn check_accelerator(report: &mut Report, settings: &Settings) {
    let mut automatic = settings.clone();
    automatic.libvirt.accelerator = Accelerator::Auto;
    let is_usable = automatic.uses_kvm();
    let remedy = "turn on virtualisation in the firmware, and give this user access to /dev/kvm";
    match settings.libvirt.accelerator {
        Accelerator::Tcg => report.ok("KVM", "not used, as libvirt.accelerator says"),
        Accelerator::Auto | Accelerator::Kvm if is_usable => report.ok("KVM", "usable"),
        Accelerator::Auto => report.warning("KVM", "it is not usable, so guests are emulated and slow", remedy),
        Accelerator::Kvm => report.error("KVM", "libvirt.accelerator asks for it, and it is not usable", remedy),
    }
}

pub fn check_apparmor(report: &mut Report, config: &HostConfig) {
    let switch = std::fs::read_to_string("/sys/module/apparmor/parameters/enabled");
    if !switch.is_ok_and(|enabled| enabled.starts_with('Y')) {
        return report.ok("AppArmor", "not enabled");
    }
    let folders = config.allowed_paths.iter().chain([&config.state_dir]);
    let barred: Vec<_> = folders
        .filter(|path| BARRED_BY_APPARMOR.iter().any(|place| path.as_path().starts_with(place)))
        .collect();
    for path in &barred {
        report.warning(
            "AppArmor",
            format_args!("libvirt's profile lets no guest open a disk under {path}"),
            "keep disks under /var/lib, /srv or /mnt",
        );
    }
    if barred.is_empty() {
        report.ok("AppArmor", "no folder is in a place that libvirt's profile bars");
    }
}
