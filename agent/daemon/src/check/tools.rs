//! The programs that the agent runs itself.

use super::distribution::{Family, Package};
use super::report::Report;
use crate::host::real::find_tool;

/// Each with what needs it.
const OPTIONAL: [(&str, &str, Package); 3] = [
    ("xorriso", "cloud-init and secrets", Package::Xorriso),
    ("blkid", "external disks", Package::UtilLinux),
    ("partx", "partitioned external disks", Package::UtilLinux),
];

pub fn check(report: &mut Report, family: Family) {
    match find_tool("qemu-img") {
        Some(path) => report.ok("qemu-img", path.display()),
        None => report.error("qemu-img", "it is not installed", family.install(Package::QemuImg)),
    }
    for (name, needed_for, package) in OPTIONAL {
        match find_tool(name) {
            Some(path) => report.ok(name, path.display()),
            None => report.warning(
                name,
                format_args!("it is not installed, and {needed_for} need it"),
                family.install(package),
            ),
        }
    }
}
