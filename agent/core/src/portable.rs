//! The spec from which a workspace can be made again, as a clone or on another host.

use crate::domain::{Definition, Interface};
use crate::record::{Origin, Record};
use crate::roles;
use crate::snapshot::Snapshot;
use crate::spec::{Bus, ImageSource, Nic, Spec};

/// The spec as a snapshot keeps it.
pub fn without_secret_text(spec: &Spec) -> Spec {
    Spec {
        image: spec.image.as_ref().map(ImageSource::without_credentials),
        cloud_init: None,
        ignition: None,
        ..spec.clone()
    }
}

/// The keys that a restore takes from a snapshot: the virtual hardware, and what the root was made from.
pub fn hardware_of(spec: &Spec) -> Spec {
    Spec {
        image: spec.image.clone(),
        image_sha256: spec.image_sha256.clone(),
        image_sha512: spec.image_sha512.clone(),
        image_checksums: spec.image_checksums.clone(),
        root_size: spec.root_size,
        clone: spec.clone,
        cpus: spec.cpus,
        memory: spec.memory,
        cpu_mode: spec.cpu_mode,
        tpm: spec.tpm,
        graphics: spec.graphics,
        boot: spec.boot.clone(),
        networks: spec.networks.clone(),
        ..Spec::default()
    }
}

/// The snapshot's spec, with the workspace's present labels and first-boot text. An adopted domain's spec leaves most
/// keys out, and `definition` supplies those.
pub fn spec_of(record: &Record, snapshot: &Snapshot, definition: &Definition) -> Spec {
    // The copy has the keys that its root has, whatever was pending.
    let ssh_keys = snapshot.root.as_ref().map(|root| root.ssh_keys.clone());
    let spec = Spec {
        ssh_keys: ssh_keys.filter(|keys| !keys.is_empty()),
        labels: Some(record.labels.clone()),
        cloud_init: record.spec.cloud_init.clone(),
        ignition: record.spec.ignition.clone(),
        ..snapshot.spec.clone()
    };
    if record.origin != Origin::Adopted {
        return spec;
    }
    let root = roles::root_drive(record, definition);
    spec.over(&Spec {
        cpus: Some(definition.cpus),
        memory: Some(definition.memory),
        tpm: Some(definition.has_emulated_tpm()),
        disk_bus: root.map(|drive| nearest_bus(&drive.bus)),
        networks: Some(definition.interfaces.iter().filter_map(nic_like).collect()),
        ..Spec::default()
    })
}

/// Every guest that can use an IDE or a USB disk can use a SATA one.
pub fn nearest_bus(bus: &str) -> Bus {
    bus.parse().unwrap_or(Bus::Sata)
}

/// `None` for a kind of NIC that a spec cannot describe.
fn nic_like(interface: &Interface) -> Option<Nic> {
    let nic = Nic {
        mac: interface.mac.parse().ok(),
        model: interface.model.as_ref().and_then(|model| model.parse().ok()),
        ..Nic::default()
    };
    let source = interface.source.parse().ok();
    if interface.on_network {
        Some(Nic { network: source, ..nic })
    } else if interface.on_bridge {
        Some(Nic { bridge: source, ..nic })
    } else {
        let user = Some(true);
        (!interface.takes_connections()).then_some(Nic { user, ..nic })
    }
}
