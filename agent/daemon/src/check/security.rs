//! What AppArmor or SELinux would forbid to guests.

use std::path::Path;

use hostler_core::capabilities::{Capabilities, SecurityDriver, apparmor};
use hostler_core::names::HostPath;
use hostler_core::observed::HostConfig;
use hostler_core::remedy::CommandLine;

use super::report::Report;

/// The type that the policy gives to libvirt's own state, and those that it has for disks.
const SUITABLE_TYPES: [&str; 3] = ["virt_var_lib_t", "virt_image_t", "nfs_t"];

pub fn check(report: &mut Report, capabilities: &Capabilities, config: &HostConfig) {
    match capabilities.security_driver {
        SecurityDriver::None => report.ok("security", "libvirt uses neither AppArmor nor SELinux"),
        SecurityDriver::AppArmor => check_apparmor(report, config),
        SecurityDriver::Selinux if capabilities.system.is_none() => report.ok("SELinux", "libvirt uses it"),
        SecurityDriver::Selinux => check_selinux(report, &config.state_dir),
    }
}

fn check_apparmor(report: &mut Report, config: &HostConfig) {
    let folders = config.allowed_paths.iter().chain([&config.state_dir]);
    let barred: Vec<_> = folders.filter(|folder| apparmor::bars(folder)).collect();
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

fn check_selinux(report: &mut Report, state_dir: &HostPath) {
    // A folder that the agent has yet to make takes its label from the one above it.
    let label = state_dir.as_path().ancestors().find_map(label_of);
    match label.as_deref().and_then(type_in) {
        Some(kind) if SUITABLE_TYPES.contains(&kind) => {
            report.ok("SELinux", format_args!("{state_dir} has the type {kind}"));
        }
        kind => report.warning(
            "SELinux",
            format_args!(
                "{state_dir} has the type {}, so the policy may keep libvirt from its files",
                kind.unwrap_or("unknown")
            ),
            relabel(state_dir),
        ),
    }
}

fn label_of(path: &Path) -> Option<String> {
    let mut label = [0; 256];
    let length = rustix::fs::getxattr(path, "security.selinux", &mut label[..]).ok()?;
    Some(String::from_utf8_lossy(&label[..length]).into_owned())
}

/// A label is a user, a role, a type and a level.
fn type_in(label: &str) -> Option<&str> {
    label.trim_end_matches('\0').split(':').nth(2)
}

fn relabel(state_dir: &HostPath) -> String {
    let pattern = format!("{state_dir}(/.*)?");
    let rule = CommandLine::new("semanage", &["fcontext", "-a", "-t", "virt_var_lib_t", &pattern]);
    let apply = CommandLine::new("restorecon", &["-R", state_dir]);
    format!("run {rule}, and {apply} once the folder exists")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_type_is_read_from_a_label_and_the_remedy_names_the_folder() {
        assert_eq!(type_in("system_u:object_r:var_lib_t:s0\0"), Some("var_lib_t"));
        assert_eq!(type_in("unlabeled\0"), None);
        let remedy = relabel(&"/var/lib/hostler".parse().unwrap());
        assert!(
            remedy.contains("`semanage fcontext -a -t virt_var_lib_t '/var/lib/hostler(/.*)?'`"),
            "{remedy}"
        );
        assert!(remedy.contains("`restorecon -R /var/lib/hostler`"), "{remedy}");
    }
}
