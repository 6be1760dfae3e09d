//! What a guest has used since its QEMU process began.

use std::time::Duration;

use hostler_core::units::Size;

/// A figure that the host cannot tell is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters {
    /// libvirt's number for the QEMU process. Another process counts from zero again.
    pub run: u32,
    /// Of the whole process, so it includes the emulation of devices.
    pub cpu_time: Duration,
    /// The host's memory that the process holds now.
    pub resident_memory: Option<Size>,
    /// Of all drives together.
    pub disk: Option<Traffic>,
    /// Of all NICs together. A `user` NIC has no device on the host, so nothing counts its bytes.
    pub network: Option<Traffic>,
}

/// Numbers of bytes, as the guest sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// Read or received.
    pub inward: u64,
    /// Written or sent.
    pub outward: u64,
}
