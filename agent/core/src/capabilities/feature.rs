//! The things that a workspace may ask for, and that not every host has.

use crate::units::keywords;

keywords! {
    Feature {
        Kvm = "kvm",
        MaximumCpu = "cpu-mode-maximum",
        Uefi = "uefi",
        SecureBoot = "secure-boot",
        Tpm = "tpm",
        Spice = "spice",
        NineP = "9p",
        Virtiofs = "virtiofs",
        /// Saving the memory of a guest that has a virtiofs share.
        VirtiofsHibernation = "virtiofs-hibernation",
        /// A VLAN tag on a bridge of the kernel's own, as opposed to Open vSwitch.
        BridgeVlan = "bridge-vlan",
        CpuShares = "cpu-shares",
        NetworkLimits = "network-limits",
        IsolatedNics = "isolated-nics",
        /// A balloon that gives the host the memory which its guest has freed.
        FreePageReporting = "free-page-reporting",
    }
}
