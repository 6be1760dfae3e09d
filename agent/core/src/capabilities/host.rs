//! The facts about a host, and the features that follow from them.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::feature::Feature;
use super::firmware::Uefi;
use super::version::Version;
use crate::names::HostPath;
use crate::spec::Machine;
use crate::units::{Size, keywords};

const FIRST_WITH_MAXIMUM_CPU: Version = Version::new(7, 1);
const FIRST_WITH_VIRTIOFS_IN_A_SESSION: Version = Version::new(10, 0);
/// No earlier libvirt saves a guest that has a virtiofs share. In a later one, virtiofsd has the last word.
const FIRST_THAT_MAY_SAVE_VIRTIOFS: Version = Version::new(10, 5);
const FIRST_WITH_BRIDGE_VLANS: Version = Version::new(11, 0);
const FIRST_WITH_ISOLATED_NICS: Version = Version::new(6, 1);
const FIRST_WITH_FREE_PAGE_REPORTING: Version = Version::new(6, 9);
const FIRST_QEMU_WITH_FREE_PAGE_REPORTING: Version = Version::new(5, 1);

#[derive(Clone, Debug, PartialEq)]
pub struct Capabilities {
    pub libvirt: Version,
    /// `None` if libvirt has no QEMU for x86-64.
    pub qemu: Option<Qemu>,
    pub kvm: Kvm,
    pub security_driver: SecurityDriver,
    /// `None` for a session, where QEMU runs as the user of libvirtd.
    pub system: Option<SystemDaemon>,
    pub agent_uid: u32,
    /// In libvirt's order of preference. `None` if libvirt has descriptors that the agent does not find.
    pub firmware: Option<Vec<Uefi>>,
    pub missing: BTreeSet<Component>,
    /// `None` if the kernel does not say, and so for the memory.
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    /// The weight of a guest that is given none. `None` if libvirt has no cgroup controller to weigh guests with.
    pub default_cpu_shares: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Qemu {
    pub program: HostPath,
    pub version: Option<Version>,
}

/// A libvirt that runs as root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemDaemon {
    pub qemu_uid: u32,
    pub qemu_gid: u32,
    /// It gives a guest's files to QEMU's user as the guest starts.
    pub has_dynamic_ownership: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kvm {
    Usable,
    /// libvirt offers it, and the CPU shows neither `vmx` nor `svm`. Guests hang on some such hosts.
    WithoutCpuFlag,
    Absent,
}

/// The setting that says what new workspaces run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    #[default]
    #[serde(alias = "AUTO", alias = "Auto")]
    Auto,
    #[serde(alias = "KVM", alias = "Kvm")]
    Kvm,
    #[serde(alias = "TCG", alias = "Tcg")]
    Tcg,
}

keywords! {
    /// What libvirt confines guests with.
    SecurityDriver { None = "none", AppArmor = "apparmor", Selinux = "selinux" }
}

/// Something that a host may not have installed, or that its QEMU may be built without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Spice,
    NineP,
    Swtpm,
    Virtiofsd,
    /// A virtiofsd that can write its state into a saved guest.
    VirtiofsdMigration,
    /// The program with which libvirt limits a NIC.
    Tc,
    /// The parts of the kernel that it does that with.
    TrafficControl,
}

impl Capabilities {
    /// Whether a workspace that is created now runs on KVM.
    pub fn uses_kvm(&self, accelerator: Accelerator) -> bool {
        match accelerator {
            Accelerator::Auto => self.kvm == Kvm::Usable,
            Accelerator::Kvm => true,
            Accelerator::Tcg => false,
        }
    }

    /// Why the agent's user cannot run workspaces on this libvirt. `None` if it can.
    pub fn objection_to_agent_user(&self) -> Option<String> {
        let qemu_uid = self.system?.qemu_uid;
        let agent_uid = self.agent_uid;
        (agent_uid != 0 && agent_uid != qemu_uid).then(|| {
            format!(
                "the agent runs as the user {agent_uid} and this libvirt runs QEMU as the user {qemu_uid}, \
                 so the two cannot share an image"
            )
        })
    }

    /// Why the host lacks the feature. `None` if it is not known to.
    pub fn lack_of(&self, feature: Feature) -> Option<String> {
        match feature {
            Feature::Kvm => match self.kvm {
                Kvm::Usable => None,
                Kvm::WithoutCpuFlag => Some("the CPU shows neither `vmx` nor `svm`".to_owned()),
                Kvm::Absent => Some("libvirt finds no /dev/kvm that QEMU can open".to_owned()),
            },
            Feature::MaximumCpu => self.older_than(FIRST_WITH_MAXIMUM_CPU, "the CPU mode `maximum`"),
            Feature::Uefi => self.without_firmware(false, "no UEFI firmware without Secure Boot is installed"),
            Feature::SecureBoot => {
                self.without_firmware(true, "no UEFI firmware with enrolled Secure Boot keys is installed")
            }
            Feature::Tpm => self.without(Component::Swtpm, "libvirt finds no swtpm"),
            Feature::Spice => self.without(Component::Spice, "this host's QEMU has no SPICE"),
            Feature::NineP => self.without(Component::NineP, "this host's QEMU has no 9p"),
            Feature::Virtiofs => {
                let too_old = self.older_than(FIRST_WITH_VIRTIOFS_IN_A_SESSION, "virtiofs in a session");
                let too_old = too_old.filter(|_| self.system.is_none());
                too_old.or_else(|| self.without(Component::Virtiofsd, "virtiofsd is not installed"))
            }
            Feature::VirtiofsHibernation if self.libvirt < FIRST_THAT_MAY_SAVE_VIRTIOFS => Some(format!(
                "libvirt {} cannot save a guest that has a virtiofs share",
                self.libvirt
            )),
            Feature::VirtiofsHibernation => self.without(
                Component::VirtiofsdMigration,
                "this host has no virtiofsd that can save its state",
            ),
            Feature::BridgeVlan => self.older_than(FIRST_WITH_BRIDGE_VLANS, "a VLAN on a Linux bridge"),
            Feature::CpuShares => self.in_a_session("give a guest CPU shares").or_else(|| {
                let cause = "libvirt has no cgroup controller `cpu`, which CPU shares need";
                self.default_cpu_shares.is_none().then(|| cause.to_owned())
            }),
            Feature::NetworkLimits => self
                .in_a_session("limit a NIC")
                .or_else(|| self.without(Component::Tc, "`tc`, with which libvirt limits a NIC, is not installed"))
                .or_else(|| {
                    let cause = "this kernel lacks a part of the traffic control with which libvirt limits a NIC";
                    self.without(Component::TrafficControl, cause)
                }),
            Feature::IsolatedNics => self
                .in_a_session("isolate a NIC")
                .or_else(|| self.older_than(FIRST_WITH_ISOLATED_NICS, "an isolated NIC")),
            Feature::FreePageReporting => self
                .older_than(FIRST_WITH_FREE_PAGE_REPORTING, "free page reporting")
                .or_else(|| self.qemu_older_than(FIRST_QEMU_WITH_FREE_PAGE_REPORTING, "free page reporting")),
        }
    }

    fn in_a_session(&self, what: &str) -> Option<String> {
        let is_session = self.system.is_none();
        is_session.then(|| format!("libvirt in a session has no right to {what}"))
    }

    fn qemu_older_than(&self, first: Version, what: &str) -> Option<String> {
        let qemu = self.qemu.as_ref()?.version?;
        (qemu < first).then(|| format!("{what} needs QEMU {first}, and this is {qemu}"))
    }

    fn older_than(&self, first: Version, what: &str) -> Option<String> {
        let libvirt = self.libvirt;
        (libvirt < first).then(|| format!("{what} needs libvirt {first}, and this is {libvirt}"))
    }

    fn without(&self, component: Component, cause: &str) -> Option<String> {
        self.missing.contains(&component).then(|| cause.to_owned())
    }

    fn without_firmware(&self, secure_boot: bool, cause: &str) -> Option<String> {
        let builds = self.firmware.as_ref()?;
        let has_one = builds.iter().any(|build| build.suits(Machine::Q35, secure_boot));
        (!has_one).then(|| cause.to_owned())
    }
}
