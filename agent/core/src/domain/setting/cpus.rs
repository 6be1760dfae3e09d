//! `cpus`, and all that counts or lists vCPUs: the topology, their single states, NUMA cells and tuning.

use super::support::number_at;
use crate::domain::element::{Element, element};

pub fn summary(domain: &Element) -> String {
    enabled(domain).to_string()
}

fn maximum(domain: &Element) -> u64 {
    number_at(domain, "vcpu").unwrap_or(1)
}

fn enabled(domain: &Element) -> u64 {
    let current = domain.first("vcpu").and_then(|vcpu| vcpu.number("current"));
    current.unwrap_or_else(|| maximum(domain))
}

pub fn apply(domain: &mut Element, count: u64) {
    if enabled(domain) == count {
        return;
    }
    let old_maximum = maximum(domain);
    // A domain that has room to hot-plug vCPUs keeps it.
    let has_room = enabled(domain) < old_maximum;
    let maximum = if has_room { old_maximum.max(count) } else { count };
    let vcpu = domain.ensure("vcpu");
    vcpu.set_text(maximum);
    vcpu.set_or_unset("current", (count < maximum).then_some(count));
    if let Some(states) = domain.first_mut("vcpus") {
        fit_states(states, count, maximum);
    }
    if maximum == old_maximum {
        return;
    }
    if let Some(topology) = domain.first_mut("cpu/topology") {
        fit_topology(topology, maximum);
    }
    spread_over_cells(domain.all_mut("cpu/numa/cell"), maximum);
    if let Some(tuning) = domain.first_mut("cputune") {
        forget_missing_vcpus(tuning, maximum);
    }
}

/// Where `<vcpus>` lists each vCPU's state, libvirt goes by that and ignores the count.
fn fit_states(states: &mut Element, count: u64, maximum: u64) {
    states.remove_where(|vcpu| vcpu.number("id").is_some_and(|id| id >= maximum));
    for id in states.all("vcpu").len() as u64..maximum {
        let vcpu = element("vcpu").attr("id", id).attr("enabled", "no");
        states.push(vcpu.attr("hotpluggable", "yes"));
    }
    let vcpus = states.all_mut("vcpu");
    let (on, off): (Vec<_>, Vec<_>) = vcpus.into_iter().partition(|vcpu| vcpu.has("enabled", "yes"));
    // Those that are enabled already have the first claim.
    for (rank, vcpu) in (0..).zip(on.into_iter().chain(off)) {
        let is_enabled = rank < count;
        vcpu.set("enabled", if is_enabled { "yes" } else { "no" });
        if !is_enabled {
            vcpu.set("hotpluggable", "yes");
        }
        if !is_enabled || vcpu.number("order").is_some_and(|order| order > maximum) {
            vcpu.unset(&["order"]);
        }
    }
}

/// The cores take the change, since guests are licensed by the socket. The other levels stay as far as they divide.
fn fit_topology(topology: &mut Element, maximum: u64) {
    let mut cores = maximum;
    for level in ["threads", "sockets", "dies", "clusters"] {
        if let Some(old) = topology.number(level) {
            let divisor = (1..=old.min(cores)).rev().find(|size| cores.is_multiple_of(*size));
            let size = divisor.unwrap_or(1);
            topology.set(level, size);
            cores /= size;
        }
    }
    topology.set("cores", cores);
}

/// The cells that have vCPUs get equal runs of them, as the sockets do. With too few, the last cells keep only memory.
fn spread_over_cells(mut cells: Vec<&mut Element>, maximum: u64) {
    cells.retain(|cell| cell.get("cpus").is_some());
    let mut cells_left = cells.len() as u64;
    let mut next = 0;
    for cell in cells {
        let share = (maximum - next).div_ceil(cells_left);
        cell.set_or_unset("cpus", (share > 0).then(|| run(next, next + share - 1)));
        next += share;
        cells_left -= 1;
    }
}

/// Takes the vCPUs that no longer exist out of pins, schedulers, and cache and bandwidth groups with their monitors.
fn forget_missing_vcpus(tuning: &mut Element, maximum: u64) {
    for child in tuning.elements_mut() {
        if let Some(rest) = child.get("vcpus").and_then(|set| below(set, maximum)) {
            child.set("vcpus", rest);
        }
        forget_missing_vcpus(child, maximum);
    }
    tuning.remove_where(|child| child.has("vcpus", "") || child.number("vcpu").is_some_and(|id| id >= maximum));
}

/// The members of a set such as `0-3,6` that are below `limit`. `None` if it is not written as libvirt writes one.
fn below(set: &str, limit: u64) -> Option<String> {
    let mut runs = Vec::new();
    for text in set.split(',') {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
        if first < limit {
            runs.push(run(first, last.min(limit - 1)));
        }
    }
    Some(runs.join(","))
}

fn run(first: u64, last: u64) -> String {
    if first == last {
        return first.to_string();
    }
    format!("{first}-{last}")
}
