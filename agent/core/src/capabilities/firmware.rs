//! The builds of UEFI that a host has.

use crate::names::HostPath;
use crate::spec::{Format, Machine};

/// One build, as its descriptor tells of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Uefi {
    pub code: HostPath,
    /// What a new domain's NVRAM is copied from.
    pub template: HostPath,
    pub format: Format,
    pub machines: Vec<Machine>,
    pub has_secure_boot: bool,
    /// Without keys, Secure Boot is off and checks nothing.
    pub has_enrolled_keys: bool,
}

impl Uefi {
    /// A guest gets Secure Boot with its keys, or a build that has neither.
    pub fn suits(&self, machine: Machine, secure_boot: bool) -> bool {
        self.machines.contains(&machine) && self.has_secure_boot == secure_boot && self.has_enrolled_keys == secure_boot
    }
}

/// How a new definition asks for its build.
#[derive(Clone, Debug, PartialEq)]
pub enum FirmwareChoice {
    /// libvirt chooses by the features.
    Automatic,
    /// libvirt chooses among the builds that can read an NVRAM file of this format.
    OfFormat(Format),
    Named(Uefi),
}
