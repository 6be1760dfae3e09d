//! `disk_limits`, which hold for each disk by itself. A limit that stays the same keeps its bursts.

use super::support::{each_alike, has_defaults, number_at, wanted_limit};
use crate::domain::edit::Part;
use crate::domain::element::Element;
use crate::domain::tuning::is_limited_disk;
use crate::spec::{DiskLimits, Rate, Spec};
use crate::units::Size;

const BYTES: &str = "bytes_sec";
const OPERATIONS: &str = "iops_sec";
/// libvirt takes a limit on the total, or one on each direction, but not both.
const DIRECTIONS: [&str; 3] = ["total", "read", "write"];

fn disks(domain: &Element) -> impl Iterator<Item = &Element> {
    let drives = domain.all("devices/disk").into_iter();
    drives.filter(|drive| is_limited_disk(drive))
}

pub fn summarised_parts(domain: &Element) -> Vec<Part> {
    disks(domain).map(Part::of_device).collect()
}

pub fn summary(domain: &Element) -> String {
    each_alike(disks(domain).map(limits_in_words))
}

fn limits_in_words(drive: &Element) -> Vec<String> {
    let mut words = Vec::new();
    for direction in DIRECTIONS {
        let limit = |kind| number_at(drive, &format!("iotune/{direction}_{kind}")).filter(|limit| *limit > 0);
        let prefix = if direction == "total" {
            String::new()
        } else {
            format!("{direction} ")
        };
        words.extend(limit(BYTES).map(|bytes| format!("{prefix}bandwidth {}", Rate(Size(bytes)))));
        words.extend(limit(OPERATIONS).map(|count| format!("{prefix}iops {count}")));
    }
    words
}

pub fn apply(domain: &mut Element, limits: &DiskLimits, spec: &Spec) {
    for drive in domain.all_mut("devices/disk") {
        apply_to_drive(drive, limits, spec);
    }
}

pub fn apply_to_drive(drive: &mut Element, limits: &DiskLimits, spec: &Spec) {
    if !is_limited_disk(drive) {
        return;
    }
    let given = [
        (BYTES, limits.bandwidth.map(Rate::bytes)),
        (OPERATIONS, limits.iops.map(u64::from)),
    ];
    for (kind, limit) in given {
        if let Some(limit) = wanted_limit(limit, has_defaults(spec)) {
            set_total(drive.ensure("iotune"), kind, limit);
        }
    }
    // libvirt rejects a group that has no limits.
    let has_no_limit = |iotune: &Element| iotune.elements().all(|child| child.name() == "group_name");
    drive.remove_where(|child| child.name() == "iotune" && has_no_limit(child));
}

fn set_total(iotune: &mut Element, kind: &str, limit: u64) {
    let total = format!("total_{kind}");
    if limit > 0 && number_at(iotune, &total) == Some(limit) {
        return;
    }
    // The names of the bursts begin with those of their limits.
    let names = DIRECTIONS.map(|direction| format!("{direction}_{kind}"));
    iotune.remove_where(|child| names.iter().any(|name| child.name().starts_with(name)));
    if limit > 0 {
        iotune.ensure(&total).set_text(limit);
    }
}
