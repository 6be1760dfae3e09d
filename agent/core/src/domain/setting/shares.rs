//! `shares`, and the shared memory that virtiofs needs.

use super::support::{counterparts, has_defaults, list, words};
use crate::domain::element::{Element, element};
use crate::spec::{Share, ShareDriver, Spec};

pub fn summary(domain: &Element) -> String {
    list(domain, "devices/filesystem", |filesystem| {
        words([
            filesystem.value("source", "dir"),
            Some("as"),
            filesystem.value("target", "dir"),
            Some(driver_of(filesystem).as_str()),
            filesystem.first("readonly").map(|_| "read-only"),
        ])
    })
}

fn driver_of(filesystem: &Element) -> ShareDriver {
    match filesystem.value("driver", "type") {
        Some("virtiofs") => ShareDriver::Virtiofs,
        _ => ShareDriver::NineP,
    }
}

pub fn apply(domain: &mut Element, shares: &[Share], spec: &Spec) {
    let has_same_tag = |share: &Share, filesystem: &Element| filesystem.value("target", "dir") == Some(&*share.tag);
    let has_defaults = has_defaults(spec);
    let devices = domain.ensure("devices");
    let old = counterparts(shares, devices.take("filesystem"), has_same_tag);
    let mut needs_shared_memory = false;
    for (share, old) in shares.iter().zip(old) {
        // A share with another tag and another folder is a new one, and inherits no way of access.
        let old = old.filter(|old| has_same_tag(share, old) || old.value("source", "dir") == Some(&*share.path));
        let old_driver = old.as_ref().map(driver_of);
        let unchanged = old_driver.filter(|_| !has_defaults);
        let driver = share.driver.or(unchanged).unwrap_or(ShareDriver::Virtiofs);
        let mut filesystem = old.unwrap_or_else(|| element("filesystem"));
        filesystem.set("type", "mount");
        if old_driver != Some(driver) {
            set_driver(&mut filesystem, driver);
        }
        *filesystem.ensure("source") = element("source").attr("dir", &share.path);
        filesystem.ensure("target").set("dir", &share.tag);
        filesystem.set_flag("readonly", share.read_only == Some(true));
        devices.push(filesystem);
        needs_shared_memory |= driver == ShareDriver::Virtiofs;
    }
    if needs_shared_memory {
        share_memory(domain);
    }
}

fn set_driver(filesystem: &mut Element, driver: ShareDriver) {
    // Each of these is an option of only one of the two drivers.
    filesystem.unset(&["model", "multidevs", "fmode", "dmode"]);
    filesystem.remove(&["driver", "binary", "idmap", "boot"]);
    match driver {
        ShareDriver::Virtiofs => {
            filesystem.set("accessmode", "passthrough");
            filesystem.push(element("driver").attr("type", "virtiofs"));
        }
        // This keeps a guest's root from making setuid files or device nodes on the host.
        ShareDriver::NineP => filesystem.set("accessmode", "mapped"),
    }
}

/// virtiofsd works on the guest's memory. Huge pages and files can be shared as they are.
fn share_memory(domain: &mut Element) {
    let backing = domain.ensure("memoryBacking");
    let is_anonymous = backing.value("source", "type").is_none_or(|kind| kind == "anonymous");
    let is_shared = backing.value("access", "mode") == Some("shared");
    if is_anonymous && !is_shared && backing.first("hugepages").is_none() {
        backing.ensure("source").set("type", "memfd");
    }
    backing.ensure("access").set("mode", "shared");
    for cell in domain.all_mut("cpu/numa/cell") {
        if cell.has("memAccess", "private") {
            cell.set("memAccess", "shared");
        }
    }
}
