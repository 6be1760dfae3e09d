//! The stored spec.
//!
//! A spec's JSON is a public contract already, and it still has a stored form of its own. The public form is input: it
//! may gain an alias, a stricter check or another order of its keys. Any of those would make a record unreadable, or
//! change the fingerprint of a request. Here the order of the keys is part of the format.

use std::net::IpAddr;

use hostler_core::spec;

use super::convert::{stored_enum, stored_struct};
use super::values::{
    Digest, DriveName, HostPath, ImageSource, Labels, Line, Mac, PlainName, Rate, Sensitive, Serial, Size, Span, SshKey,
};

stored_enum! { CloneMode for spec::CloneMode { Linked = "linked", Full = "full" } }
stored_enum! { GuestOs for spec::GuestOs { Linux = "linux", Windows = "windows" } }
stored_enum! { Machine for spec::Machine { Q35 = "q35", Pc = "pc" } }
stored_enum! { Firmware for spec::Firmware { Bios = "bios", Uefi = "uefi" } }
stored_enum! { Graphics for spec::Graphics { None = "none", Vnc = "vnc", Spice = "spice" } }
stored_enum! { Bus for spec::Bus { Virtio = "virtio", Scsi = "scsi", Sata = "sata" } }
stored_enum! { BootDevice for spec::BootDevice { Disk = "disk", Cdrom = "cdrom", Network = "network" } }
stored_enum! { CloudInitErrors for spec::CloudInitErrors { Warn = "warn", Fail = "fail" } }
stored_enum! { StopForce for spec::StopForce { Never = "never", AfterTimeout = "after-timeout" } }
stored_enum! { RestartPolicy for spec::RestartPolicy { Never = "never", OnCrash = "on-crash" } }
stored_enum! { ShareDriver for spec::ShareDriver { Virtiofs = "virtiofs", NineP = "9p" } }
stored_enum! { Flavor for spec::Flavor { Flatcar = "flatcar", Coreos = "coreos" } }
stored_enum! { Format for spec::Format { Raw = "raw", Qcow2 = "qcow2" } }

stored_enum! {
    CpuMode for spec::CpuMode {
        HostPassthrough = "host-passthrough",
        HostModel = "host-model",
        Maximum = "maximum",
        Baseline = "baseline",
    }
}

stored_enum! {
    NicModel for spec::NicModel {
        Virtio = "virtio",
        E1000e = "e1000e",
        E1000 = "e1000",
        Rtl8139 = "rtl8139",
    }
}

stored_enum! {
    Cache for spec::Cache {
        None = "none",
        Writeback = "writeback",
        Writethrough = "writethrough",
        Directsync = "directsync",
        Unsafe = "unsafe",
    }
}

stored_struct! {
    Spec for spec::Spec {} if_set {
        image: ImageSource,
        image_sha256: Digest,
        image_sha512: super::values::Sha512,
        image_checksums: super::values::Url,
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
        storage: Storage,
        boot: Boot,
        labels: Labels,
        ready: Ready,
        stop: Stop,
        networks: Vec<Nic>,
        cdroms: Vec<Cdrom>,
        shares: Vec<Share>,
        cloud_init: CloudInit,
        ignition: Ignition,
        disks: Vec<DiskSpec>,
        restart: RestartPolicy,
        snapshots: AutoSnapshots,
        ssh_keys: Vec<SshKey>,
        cpu_shares: u32,
        disk_limits: DiskLimits,
        network_limits: NetworkLimits,
    }
}

stored_struct! {
    Storage for spec::Storage {} if_set {
        dir: HostPath,
        pool: Line,
    }
}

stored_struct! {
    Boot for spec::Boot {} if_set {
        order: Vec<BootDevice>,
        kernel: HostPath,
        initrd: HostPath,
        cmdline: Line,
    }
}

stored_struct! {
    Ready for spec::Ready {} if_set {
        agent: bool,
        console: Line,
        tcp_port: u16,
        cloud_init: bool,
        timeout: Span,
        cloud_init_errors: CloudInitErrors,
        address: bool,
    }
}

stored_struct! {
    Stop for spec::Stop {} if_set {
        timeout: Span,
        force: StopForce,
    }
}

stored_struct! {
    AutoSnapshots for spec::AutoSnapshots {} if_set {
        before_rebuild: bool,
        every: Span,
        keep: u32,
    }
}

stored_struct! {
    DiskLimits for spec::DiskLimits {} if_set {
        bandwidth: Rate,
        iops: u32,
    }
}

stored_struct! {
    NetworkLimits for spec::NetworkLimits {} if_set {
        inbound: Rate,
        outbound: Rate,
    }
}

stored_struct! {
    Cdrom for spec::Cdrom {} if_set {
        iso: PlainName,
    }
}

stored_struct! {
    Share for spec::Share {
        path: HostPath,
        tag: PlainName,
    } if_set {
        driver: ShareDriver,
        read_only: bool,
    }
}

stored_struct! {
    Ignition for spec::Ignition {
        config: Sensitive,
    } if_set {
        flavor: Flavor,
    }
}

stored_struct! {
    Expect for spec::Expect {} if_set {
        fs_type: Line,
        fs_uuid: Line,
        size: Size,
        mount: HostPath,
    }
}

stored_struct! {
    Nic for spec::Nic {} if_set {
        network: Line,
        bridge: Line,
        user: bool,
        mac: Mac,
        vlan: u16,
        mtu: u16,
        model: NicModel,
        isolated: bool,
    }
}

stored_struct! {
    CloudInit for spec::CloudInit {} if_set {
        user_data: Sensitive,
        user_data_base64: Sensitive,
        network_config: Sensitive,
        meta_data: Sensitive,
    }
}

stored_struct! {
    DiskSpec for spec::DiskSpec {
        serial: Serial,
    } if_set {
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
