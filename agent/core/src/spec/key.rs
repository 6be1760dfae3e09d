//! The top-level keys of a spec, for code that treats them alike.

use super::tables::Spec;
use crate::units::keywords;

/// Declares [`SpecKey`]. The pattern that names every field fails to compile if a key of the spec is left out.
macro_rules! spec_keys {
    ($($variant:ident: $field:ident = $word:literal,)*) => {
        keywords!(SpecKey { $($variant = $word),* });

        impl SpecKey {
            /// `spec`, with the value that `source` has for this key, or with none if `source` has none.
            #[must_use]
            pub fn copied(self, source: &Spec, mut spec: Spec) -> Spec {
                let Spec { $($field),* } = source;
                match self {
                    $(Self::$variant => spec.$field.clone_from($field),)*
                }
                spec
            }
        }
    };
}

spec_keys! {
    Image: image = "image",
    ImageSha256: image_sha256 = "image_sha256",
    ImageSha512: image_sha512 = "image_sha512",
    ImageChecksums: image_checksums = "image_checksums",
    Cpus: cpus = "cpus",
    Memory: memory = "memory",
    RootSize: root_size = "root_size",
    Clone: clone = "clone",
    GuestOs: guest_os = "guest_os",
    Machine: machine = "machine",
    Firmware: firmware = "firmware",
    SecureBoot: secure_boot = "secure_boot",
    Tpm: tpm = "tpm",
    CpuMode: cpu_mode = "cpu_mode",
    Graphics: graphics = "graphics",
    GraphicsListen: graphics_listen = "graphics_listen",
    DiskBus: disk_bus = "disk_bus",
    CdromBus: cdrom_bus = "cdrom_bus",
    Autostart: autostart = "autostart",
    Restart: restart = "restart",
    Storage: storage = "storage",
    Boot: boot = "boot",
    Labels: labels = "labels",
    Ready: ready = "ready",
    Stop: stop = "stop",
    Snapshots: snapshots = "snapshots",
    CpuShares: cpu_shares = "cpu_shares",
    DiskLimits: disk_limits = "disk_limits",
    NetworkLimits: network_limits = "network_limits",
    Networks: networks = "networks",
    Cdroms: cdroms = "cdroms",
    Shares: shares = "shares",
    SshKeys: ssh_keys = "ssh_keys",
    CloudInit: cloud_init = "cloud_init",
    Ignition: ignition = "ignition",
    Disks: disks = "disks",
}

/// How a new value of a key comes into force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Application {
    /// It is part of the domain's definition, or of the workspace's labels or disks.
    Devices,
    /// The next root is made with it.
    Rebuild,
    /// The agent goes by it as soon as it is recorded.
    Record,
    /// It cannot change once it has a value.
    Fixed,
}

impl SpecKey {
    pub fn application(self) -> Application {
        match self {
            Self::Cpus
            | Self::Memory
            | Self::Tpm
            | Self::CpuMode
            | Self::Graphics
            | Self::GraphicsListen
            | Self::Boot
            | Self::Labels
            | Self::CpuShares
            | Self::DiskLimits
            | Self::NetworkLimits
            | Self::Networks
            | Self::Cdroms
            | Self::Shares
            | Self::Disks => Application::Devices,
            Self::Image
            | Self::ImageSha256
            | Self::ImageSha512
            | Self::ImageChecksums
            | Self::Clone
            | Self::SshKeys
            | Self::Ignition => Application::Rebuild,
            Self::RootSize
            | Self::Autostart
            | Self::Restart
            | Self::Storage
            | Self::Ready
            | Self::Stop
            | Self::Snapshots
            | Self::CloudInit => Application::Record,
            Self::GuestOs | Self::Machine | Self::Firmware | Self::SecureBoot | Self::DiskBus | Self::CdromBus => {
                Application::Fixed
            }
        }
    }

    /// Whether it says which image a root is made from, or how that is verified.
    pub fn is_about_image(self) -> bool {
        matches!(
            self,
            Self::Image | Self::ImageSha256 | Self::ImageSha512 | Self::ImageChecksums
        )
    }

    /// The key's value as a spec writes it, a table as JSON. It may hold secret text.
    pub fn value_in(self, spec: &Spec) -> Option<String> {
        let alone = self.copied(spec, Spec::default());
        let table = serde_json::to_value(alone).expect("a spec is plain data");
        let value = table.get(self.as_str())?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }
}
