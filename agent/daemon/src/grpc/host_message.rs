//! The report about the host as the proto's message.

use hostler_api::v1;
use hostler_core::capabilities::{Capabilities, Feature};

use crate::operations::host_report::{Filesystem, HostReport};

pub fn of(report: HostReport) -> v1::Host {
    v1::Host {
        hostname: report.hostname,
        agent_version: env!("CARGO_PKG_VERSION").to_owned(),
        capabilities: Some(capabilities(&report.capabilities, report.uses_kvm)),
        cpus: Some(v1::HostCpus {
            total: report.cpus,
            allotted: report.allotted.cpus,
            allotted_active: report.allotted_active.cpus,
            used: report.busy_cpus,
        }),
        memory: Some(v1::HostMemory {
            total_bytes: report.memory.0,
            allotted_bytes: report.allotted.memory.0,
            allotted_active_bytes: report.allotted_active.memory.0,
            used_bytes: report.used_memory.map(|used| used.0),
        }),
        storage: report.storage.into_iter().map(storage).collect(),
        unknown_paths: report.unknown_paths.iter().map(ToString::to_string).collect(),
    }
}

fn capabilities(capabilities: &Capabilities, uses_kvm: bool) -> v1::HostCapabilities {
    let feature = |feature: &Feature| {
        let cause = capabilities.lack_of(*feature);
        v1::HostFeature {
            name: feature.to_string(),
            available: cause.is_none(),
            cause: cause.unwrap_or_default(),
        }
    };
    let qemu_version = capabilities.qemu.as_ref().and_then(|qemu| qemu.version);
    v1::HostCapabilities {
        libvirt_version: capabilities.libvirt.to_string(),
        qemu_version: qemu_version.map(|version| version.to_string()).unwrap_or_default(),
        session: capabilities.system.is_none(),
        accelerator: if uses_kvm { "kvm" } else { "tcg" }.to_owned(),
        security_driver: capabilities.security_driver.to_string(),
        qemu_uid: capabilities.system.map(|system| system.qemu_uid),
        features: Feature::ALL.iter().map(feature).collect(),
    }
}

fn storage(filesystem: Filesystem) -> v1::HostStorage {
    v1::HostStorage {
        mount: filesystem.mount,
        total_bytes: filesystem.total.0,
        allotted_bytes: filesystem.allotted.0,
        allocated_bytes: filesystem.allocated.0,
        used_bytes: filesystem.used.map(|used| used.0),
        free_bytes: filesystem.free.map(|free| free.0),
    }
}
