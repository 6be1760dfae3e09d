//! The definition of a domain that another tool made.

use hostler_core::names::{Digest, Mac};

/// The XML of a `pc` domain with one CPU, 1 GiB of memory, a NIC, a channel for the guest agent, and the qcow2 file
/// `root` as `vda`. Its UUID and its MAC depend only on `name`.
pub fn foreign_domain(name: &str, root: &str) -> String {
    let uuid = uuid_for(name);
    let mac = Mac::derived(name);
    format!(
        "<domain type='kvm'>\
           <name>{name}</name>\
           <uuid>{uuid}</uuid>\
           <memory unit='KiB'>1048576</memory>\
           <vcpu>1</vcpu>\
           <os><type arch='x86_64' machine='pc'>hvm</type></os>\
           <features><acpi/></features>\
           <devices>\
             <disk type='file' device='disk'>\
               <driver name='qemu' type='qcow2'/><source file='{root}'/><target dev='vda' bus='virtio'/>\
             </disk>\
             <interface type='user'><mac address='{mac}'/></interface>\
             <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>\
           </devices>\
         </domain>"
    )
}

/// A UUID that depends only on `seed`.
pub(crate) fn uuid_for(seed: &str) -> String {
    let digest = Digest::of(seed);
    format!("{}-0000-4000-8000-{}", &digest[..8], &digest[8..20])
}
