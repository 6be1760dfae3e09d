//! The programs and the firmware that must be installed.

use std::fs;
use std::path::PathBuf;

use super::report::Report;
use crate::host::real::find_tool;

const VIRTIOFSD_PLACES: [&str; 2] = ["/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"];
const FIRMWARE_DESCRIPTOR_FOLDERS: [&str; 2] = ["/usr/share/qemu/firmware", "/etc/qemu/firmware"];

pub fn check(report: &mut Report) {
    match find_tool("qemu-img") {
        Some(path) => report.ok("qemu-img", path.display()),
        None => report.error("qemu-img", "it is not installed", "install qemu-utils"),
    }

    let mut optional = |name: &str, found: Option<PathBuf>, needed_for: &str, package: &str| match found {
        Some(path) => report.ok(name, path.display()),
        None => report.warning(
            name,
            format_args!("it is not installed, and {needed_for} need it"),
            format_args!("install {package}"),
        ),
    };
    optional("xorriso", find_tool("xorriso"), "cloud-init and secrets", "xorriso");
    optional("blkid", find_tool("blkid"), "external disks", "util-linux");
    optional("partx", find_tool("partx"), "partitioned external disks", "util-linux");
    let swtpm = find_tool("swtpm_setup").and(find_tool("swtpm"));
    optional("swtpm", swtpm, "guests with a TPM", "swtpm and swtpm-tools");
    let virtiofsd = VIRTIOFSD_PLACES
        .map(PathBuf::from)
        .into_iter()
        .find(|path| path.exists());
    optional("virtiofsd", virtiofsd, "virtiofs shares", "virtiofsd");

    if has_uefi_firmware() {
        report.ok("firmware", "UEFI is installed");
    } else {
        report.warning("firmware", "there is none for UEFI guests", "install ovmf");
    }
}

fn has_uefi_firmware() -> bool {
    let folders = FIRMWARE_DESCRIPTOR_FOLDERS
        .into_iter()
        .filter_map(|folder| fs::read_dir(folder).ok());
    let mut descriptors = folders
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    descriptors.any(|text| text.contains("\"uefi\"") && text.contains("\"x86_64\""))
}
