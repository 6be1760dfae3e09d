//! Plain domains, such as another tool would define.

use std::fmt;
use std::path::Path;

use crate::{Guest, Lab};

/// A domain with a root disk, a serial log, a guest-agent channel and a panic device. It displays as its XML.
pub struct Domain {
    name: String,
    memory_mib: u32,
    machine: &'static str,
    firmware: &'static str,
    os: String,
    acpi: bool,
    elements: String,
    devices: String,
}

impl Lab {
    /// A q35 domain on a new copy of the guest's image, to pass to `define` or `boot`.
    pub fn domain(&self, name: &str, guest: impl Into<Guest>) -> Domain {
        let guest = guest.into();
        let memory_mib = guest.memory_mib();
        let console = self.files().join(format!("{name}.console"));
        let devices = format!(
            "<serial type='file'><source path='{}'/></serial>
             <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
             <controller type='usb' model='none'/>
             <memballoon model='none'/>
             <panic model='isa'/>",
            console.display()
        );
        let (firmware, os, elements) = Default::default();
        Domain {
            name: name.to_owned(),
            memory_mib,
            machine: "q35",
            firmware,
            os,
            acpi: true,
            elements,
            devices,
        }
        .disk("vda", &self.image(guest), "root")
    }

    /// Defines and starts a domain, without waiting for its guest.
    #[track_caller]
    pub fn boot(&self, domain: Domain) {
        self.define(&domain);
        self.virsh(&["start", &domain.name]).ok();
    }
}

impl Domain {
    /// The older `pc` machine in place of q35.
    pub fn pc(self) -> Self {
        Self { machine: "pc", ..self }
    }

    /// UEFI without Secure Boot.
    pub fn uefi(mut self) -> Self {
        self.os += "<firmware><feature enabled='no' name='secure-boot'/></firmware>";
        Self {
            firmware: " firmware='efi'",
            ..self
        }
    }

    pub fn kernel(mut self, kernel: &Path, initramfs: &Path, arguments: &str) -> Self {
        let (kernel, initramfs) = (kernel.display(), initramfs.display());
        self.os += &format!("<kernel>{kernel}</kernel><initrd>{initramfs}</initrd><cmdline>{arguments}</cmdline>");
        self
    }

    pub fn without_acpi(self) -> Self {
        Self { acpi: false, ..self }
    }

    /// A virtio disk, which is raw unless its name ends in `.qcow2`.
    pub fn disk(self, target: &str, path: &Path, serial: &str) -> Self {
        let format = if path.extension().is_some_and(|extension| extension == "qcow2") {
            "qcow2"
        } else {
            "raw"
        };
        self.device(&format!(
            "<disk type='file'><driver name='qemu' type='{format}'/><source file='{}'/>
             <target dev='{target}' bus='virtio'/><serial>{serial}</serial></disk>",
            path.display()
        ))
    }

    /// One CD drive, `sda`, on virtio-scsi.
    pub fn cdrom(self, iso: &Path) -> Self {
        self.device(&format!(
            "<controller type='scsi' model='virtio-scsi'/>
             <disk type='file' device='cdrom'><source file='{}'/><target dev='sda' bus='scsi'/></disk>",
            iso.display()
        ))
    }

    /// A NIC on a system lab's default network.
    pub fn network(self) -> Self {
        self.device("<interface type='network'><source network='default'/><model type='virtio'/></interface>")
    }

    /// Adds XML under `<devices>`.
    pub fn device(mut self, xml: &str) -> Self {
        self.devices += xml;
        self
    }

    /// Adds XML under `<domain>`.
    pub fn element(mut self, xml: &str) -> Self {
        self.elements += xml;
        self
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            name,
            memory_mib,
            machine,
            firmware,
            os,
            acpi,
            elements,
            devices,
        } = self;
        let acpi = if *acpi { "<acpi/>" } else { "" };
        write!(
            f,
            "<domain type='qemu'>
               <name>{name}</name>
               <memory unit='MiB'>{memory_mib}</memory>
               <os{firmware}><type arch='x86_64' machine='{machine}'>hvm</type>{os}</os>
               <features>{acpi}<apic/></features>
               {elements}
               <devices>{devices}</devices>
             </domain>"
        )
    }
}
