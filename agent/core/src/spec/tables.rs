//! The tables of a spec, and their defaults.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::image::{ImageSource, Url};
use super::rate::Rate;
use super::ssh_key::SshKey;
use crate::names::{Digest, DriveName, HostPath, LabelKey, Line, Mac, PlainName, Sensitive, Serial};
use crate::units::{Size, Span, keywords};

keywords!(CloneMode { Linked = "linked", Full = "full" });
keywords!(GuestOs { Linux = "linux", Windows = "windows" });
keywords!(Machine { Q35 = "q35", Pc = "pc" });
keywords!(Firmware { Bios = "bios", Uefi = "uefi" });
keywords!(CpuMode {
    HostPassthrough = "host-passthrough",
    HostModel = "host-model",
    Maximum = "maximum",
    Baseline = "baseline",
});
keywords!(Graphics { None = "none", Vnc = "vnc", Spice = "spice" });
keywords!(Bus { Virtio = "virtio", Scsi = "scsi", Sata = "sata" });
keywords!(BootDevice { Disk = "disk", Cdrom = "cdrom", Network = "network" });
keywords!(CloudInitErrors { Warn = "warn", Fail = "fail" });
keywords!(StopForce { Never = "never", AfterTimeout = "after-timeout" });
keywords!(RestartPolicy { Never = "never", OnCrash = "on-crash" });
keywords!(NicModel { Virtio = "virtio", E1000e = "e1000e", E1000 = "e1000", Rtl8139 = "rtl8139" });
keywords!(ShareDriver { Virtiofs = "virtiofs", NineP = "9p" });
keywords!(Flavor { Flatcar = "flatcar", Coreos = "coreos" });
keywords!(Format { Raw = "raw", Qcow2 = "qcow2" });
keywords!(Cache {
    None = "none",
    Writeback = "writeback",
    Writethrough = "writethrough",
    Directsync = "directsync",
    Unsafe = "unsafe",
});

pub type Labels = BTreeMap<LabelKey, Line>;

/// Declares a table of the spec: its required keys in braces, then its optional ones.
macro_rules! table {
    ($(#[$meta:meta])* $name:ident { $($needed:ident: $needed_type:ty,)* } { $($field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a table")]
        pub struct $name {
            $(pub $needed: $needed_type,)*
            $(#[serde(default, skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }

        impl $name {
            /// This table, with every key that it omits taken from `older`.
            #[must_use]
            pub fn over(self, older: &Self) -> Self {
                Self { $($needed: self.$needed,)* $($field: self.$field.or_else(|| older.$field.clone()),)* }
            }
        }
    };
}

table! {
    #[derive(Default)]
    Spec {} {
        image: ImageSource,
        image_sha256: Digest,
        image_sha512: crate::names::Sha512,
        image_checksums: Url,
        cpus: u32,
        memory: Size,
        root_size: Size,
        clone: CloneMode,
        guest_os: GuestOs,
        machine: Machine,
        firmware: Firmware,
        secure_boot: bool,
        tpm: bool,
        cpu_mode: CpuMode,
        graphics: Graphics,
        graphics_listen: IpAddr,
        disk_bus: Bus,
        cdrom_bus: Bus,
        autostart: bool,
        restart: RestartPolicy,
        storage: Storage,
        boot: Boot,
        labels: Labels,
        ready: Ready,
        stop: Stop,
        snapshots: AutoSnapshots,
        cpu_shares: u32,
        disk_limits: DiskLimits,
        network_limits: NetworkLimits,
        networks: Vec<Nic>,
        cdroms: Vec<Cdrom>,
        shares: Vec<Share>,
        ssh_keys: Vec<SshKey>,
        cloud_init: CloudInit,
        ignition: Ignition,
        disks: Vec<DiskSpec>,
    }
}

table!(#[derive(Default)] Storage {} { dir: HostPath, pool: Line, });
table!(#[derive(Default)] Boot {} { order: Vec<BootDevice>, kernel: HostPath, initrd: HostPath, cmdline: Line, });
table!(#[derive(Default)] Stop {} { timeout: Span, force: StopForce, });
table!(#[derive(Default)] AutoSnapshots {} { before_rebuild: bool, every: Span, keep: u32, });
table!(#[derive(Default)] DiskLimits {} { bandwidth: Rate, iops: u32, });
table!(#[derive(Default)] NetworkLimits {} { inbound: Rate, outbound: Rate, });
table!(#[derive(Default)] Cdrom {} { iso: PlainName, });
table!(Share { path: HostPath, tag: PlainName, } { driver: ShareDriver, read_only: bool, });
table!(Ignition { config: Sensitive, } { flavor: Flavor, });
table!(#[derive(Default)] Expect {} { fs_type: Line, fs_uuid: Line, size: Size, mount: HostPath, });

table! {
    #[derive(Default)]
    Ready {} {
        agent: bool,
        console: Line,
        address: bool,
        tcp_port: u16,
        cloud_init: bool,
        cloud_init_errors: CloudInitErrors,
        timeout: Span,
    }
}

table! {
    #[derive(Default)]
    Nic {} { network: Line, bridge: Line, user: bool, mac: Mac, vlan: u16, mtu: u16, model: NicModel, isolated: bool, }
}

table! {
    #[derive(Default)]
    CloudInit {} { user_data: Sensitive, user_data_base64: Sensitive, network_config: Sensitive, meta_data: Sensitive, }
}

table! {
    /// A data disk: managed with `size`, external with `path` and `format`.
    DiskSpec { serial: Serial, } {
        size: Size,
        path: HostPath,
        format: Format,
        target: DriveName,
        bus: Bus,
        read_only: bool,
        cache: Cache,
        discard: bool,
        keep_owner: bool,
        expect: Expect,
    }
}

impl Spec {
    /// Fills in what a new workspace records for the keys that its spec omits.
    #[must_use]
    pub fn with_defaults(self, kvm: bool, default_nic: Option<Nic>) -> Self {
        let windows = self.is_windows();
        let uefi = self.firmware == Some(Firmware::Uefi) || (self.firmware.is_none() && windows);
        let secure_boot = self
            .secure_boot
            .unwrap_or(windows && uefi && self.machine != Some(Machine::Pc));
        self.over(&Self {
            cpus: Some(2),
            memory: Some(Size::mib(if windows { 4096 } else { 2048 })),
            clone: Some(CloneMode::Linked),
            guest_os: Some(GuestOs::Linux),
            machine: Some(Machine::Q35),
            firmware: Some(if uefi || secure_boot {
                Firmware::Uefi
            } else {
                Firmware::Bios
            }),
            secure_boot: Some(secure_boot),
            tpm: Some(windows),
            cpu_mode: Some(if kvm {
                CpuMode::HostPassthrough
            } else {
                CpuMode::Maximum
            }),
            graphics: Some(if windows { Graphics::Vnc } else { Graphics::None }),
            disk_bus: Some(if windows { Bus::Sata } else { Bus::Virtio }),
            // Debian's cloud kernel has no SATA driver, and Windows has no virtio ones until they are installed.
            cdrom_bus: Some(if windows { Bus::Sata } else { Bus::Scsi }),
            autostart: Some(false),
            networks: Some(default_nic.into_iter().collect()),
            ..Self::default()
        })
    }

    pub fn is_windows(&self) -> bool {
        self.guest_os == Some(GuestOs::Windows)
    }
}

impl Ready {
    /// Whether it asks for more than a running QEMU.
    pub fn has_check(&self) -> bool {
        let switches = [self.agent, self.address, self.cloud_init];
        switches.contains(&Some(true)) || self.console.is_some() || self.tcp_port.is_some()
    }

    pub fn timeout(&self) -> Span {
        self.timeout.unwrap_or(Span::seconds(300))
    }
}

impl AutoSnapshots {
    /// How many scheduled snapshots stay, and how many from before a rebuild.
    pub fn kept(&self) -> usize {
        self.keep.unwrap_or(7) as usize
    }
}

impl Flavor {
    /// The fw_cfg key under which its Ignition looks.
    pub fn key(self) -> &'static str {
        match self {
            Self::Flatcar => "opt/org.flatcar-linux/config",
            Self::Coreos => "opt/com.coreos/config",
        }
    }
}
