//! `cpu_mode`. The topology, the NUMA cells and the features of `<cpu>` stay.

use crate::domain::element::{Element, element};
use crate::spec::CpuMode;

/// QEMU's default, which libvirt writes into a definition that names no model.
const BASELINE_MODEL: &str = "qemu64";
const BASELINE_MODEL_32_BIT: &str = "qemu32";

pub fn summary(domain: &Element) -> String {
    if !is_custom(domain) {
        return domain.value("cpu", "mode").unwrap_or_default().to_owned();
    }
    match domain.first("cpu/model").map(Element::content) {
        None | Some(BASELINE_MODEL | BASELINE_MODEL_32_BIT) => CpuMode::Baseline.to_string(),
        Some(model) => format!("custom {model}"),
    }
}

/// Whether the CPU is a named model, and owes nothing to the host's.
pub fn is_custom(domain: &Element) -> bool {
    domain.value("cpu", "mode").is_none_or(|mode| mode == "custom")
}

pub fn apply(domain: &mut Element, mode: CpuMode) {
    if summary(domain) == mode.as_str() {
        return;
    }
    let cpu = domain.ensure("cpu");
    // These say which model the old mode meant.
    cpu.unset(&["match"]);
    cpu.remove(&["model", "vendor"]);
    match mode {
        CpuMode::HostPassthrough | CpuMode::Maximum => cpu.set("mode", mode),
        CpuMode::HostModel => {
            cpu.set("mode", mode);
            stop_passing_through(cpu);
        }
        CpuMode::Baseline => {
            cpu.set("mode", "custom");
            stop_passing_through(cpu);
            if cpu.first("feature").is_some() {
                // libvirt takes features only beside a model. This is what it would fill in without them.
                cpu.set("check", "none");
                cpu.push(element("model").attr("fallback", "forbid").text(BASELINE_MODEL));
            }
        }
    }
}

/// Removes what libvirt allows only where the guest gets the host's own CPU.
fn stop_passing_through(cpu: &mut Element) {
    cpu.unset(&["migratable"]);
    cpu.remove_where(|child| child.name() == "cache" && child.has("mode", "passthrough"));
}
