//! What the host can do, and what was last read of that.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::capabilities::{Capabilities, Kvm, Qemu, SecurityDriver, SystemDaemon, Uefi, Version};
use hostler_core::names::HostPath;
use hostler_core::spec::{Format, Machine};
use hostler_core::units::Size;

#[derive(Clone)]
pub struct Abilities {
    pub actual: Capabilities,
    remembered: Option<Arc<Capabilities>>,
}

fn path(text: &str) -> HostPath {
    text.parse().expect("an absolute path")
}

fn uefi(name: &str, secure_boot: bool) -> Uefi {
    Uefi {
        code: path(&format!("/firmware/{name}-code.fd")),
        template: path(&format!("/firmware/{name}-vars.fd")),
        format: Format::Raw,
        machines: Machine::ALL.to_vec(),
        has_secure_boot: secure_boot,
        has_enrolled_keys: secure_boot,
    }
}

impl Default for Abilities {
    /// A system libvirt that lacks nothing.
    fn default() -> Self {
        let actual = Capabilities {
            libvirt: Version::new(11, 3),
            qemu: Some(Qemu {
                program: path("/usr/bin/qemu-system-x86_64"),
                version: Some(Version::new(10, 0)),
            }),
            kvm: Kvm::Usable,
            security_driver: SecurityDriver::None,
            system: Some(SystemDaemon {
                qemu_uid: 107,
                qemu_gid: 107,
                has_dynamic_ownership: true,
            }),
            agent_uid: 0,
            firmware: Some(vec![uefi("secure", true), uefi("plain", false)]),
            missing: BTreeSet::new(),
            cpus: Some(16),
            memory: Some(Size::mib(64 << 10)),
            default_cpu_shares: Some(100),
        };
        Self {
            actual,
            remembered: None,
        }
    }
}

impl Abilities {
    pub fn current(&mut self) -> Arc<Capabilities> {
        self.remembered
            .get_or_insert_with(|| Arc::new(self.actual.clone()))
            .clone()
    }

    pub fn forget(&mut self) {
        self.remembered = None;
    }
}
