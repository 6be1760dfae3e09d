use hostler_core::spec::{
    Boot, Cdrom, CloudInit, DiskSpec, Expect, Ignition, Labels, Nic, Ready, Share, Spec, Stop, Storage,
};

use super::words::{digest, even, nth, sensitive, some, value};

pub const BUSES: &str = "virtio scsi sata";
pub const CACHES: &str = "none writeback writethrough directsync unsafe";
pub const IMAGES: &str = "https://me:pw@example.org/base.qcow2?key=1 /srv/base.raw base";

pub fn labels() -> Labels {
    [(value("team"), value("data")), (value("a/b"), value("\"ü\" 'x'"))].into()
}

/// Every key is set.
pub fn full(number: usize) -> Spec {
    let flag = even(number);
    Spec {
        snapshots: None,
        ssh_keys: None,
        cpu_shares: None,
        disk_limits: None,
        network_limits: None,
        image: Some(nth(IMAGES, number)),
        image_sha256: Some(digest("image")),
        image_sha512: None,
        image_checksums: None,
        cpus: Some(4),
        memory: Some(nth("8GiB 1536MiB 3KiB 1000B 0B", number)),
        root_size: Some(nth("2TiB 1PiB 1024PiB", number)),
        clone: Some(nth("linked full", number)),
        guest_os: Some(nth("linux windows", number)),
        machine: Some(nth("q35 pc", number)),
        firmware: Some(nth("bios uefi", number)),
        secure_boot: Some(flag),
        tpm: Some(!flag),
        cpu_mode: Some(nth("host-passthrough host-model maximum baseline", number)),
        graphics: Some(nth("none vnc spice", number)),
        graphics_listen: Some(nth("127.0.0.1 ::1", number)),
        disk_bus: Some(nth(BUSES, number)),
        cdrom_bus: Some(nth(BUSES, number + 1)),
        autostart: Some(number < 2),
        restart: None,
        storage: Some(Storage {
            dir: some("/srv/pool"),
            pool: some("fast"),
        }),
        boot: Some(Boot {
            order: Some(vec![value("cdrom"), value("disk"), value("network")]),
            kernel: some("/srv/vmlinuz"),
            initrd: some("/srv/initrd"),
            cmdline: some("console=ttyS0"),
        }),
        labels: Some(labels()),
        ready: Some(ready(number)),
        stop: Some(Stop {
            timeout: some("90s"),
            force: Some(nth("never after-timeout", number)),
        }),
        networks: Some(vec![Nic {
            network: some("default"),
            bridge: some("br0"),
            user: Some(flag),
            mac: some("52:54:00:12:34:56"),
            vlan: Some(7),
            mtu: Some(9000),
            model: Some(nth("virtio e1000e e1000 rtl8139", number)),
            isolated: None,
        }]),
        cdroms: Some(vec![Cdrom { iso: some("tools") }]),
        shares: Some(vec![Share {
            path: value("/srv/src"),
            tag: value("src"),
            driver: Some(nth("virtiofs 9p", number)),
            read_only: Some(flag),
        }]),
        cloud_init: Some(CloudInit {
            user_data: Some(sensitive("#cloud-config\n")),
            user_data_base64: Some(sensitive("H4sI")),
            network_config: Some(sensitive("version: 2\n")),
            meta_data: Some(sensitive("local-hostname: a\n")),
        }),
        ignition: Some(Ignition {
            config: sensitive(r#"{"ignition": {}}"#),
            flavor: Some(nth("flatcar coreos", number)),
        }),
        disks: Some(vec![disk(number)]),
    }
}

/// Every table is there, with no optional key.
pub fn hollow() -> Spec {
    Spec {
        storage: Some(Storage::default()),
        boot: Some(Boot::default()),
        labels: Some(Labels::new()),
        ready: Some(Ready::default()),
        stop: Some(Stop::default()),
        networks: Some(vec![Nic::default()]),
        cdroms: Some(vec![Cdrom::default()]),
        shares: Some(vec![Share {
            path: value("/srv/src"),
            tag: value("src"),
            driver: None,
            read_only: None,
        }]),
        cloud_init: Some(CloudInit::default()),
        ignition: Some(Ignition {
            config: sensitive(""),
            flavor: None,
        }),
        disks: Some(vec![bare_disk()]),
        ..Spec::default()
    }
}

pub fn ready(number: usize) -> Ready {
    Ready {
        agent: Some(even(number)),
        console: some("login:"),
        tcp_port: Some(22),
        cloud_init: Some(!even(number)),
        cloud_init_errors: None,
        address: None,
        timeout: Some(nth("5m 48h 250ms 61s 0s", number)),
    }
}

pub fn expect() -> Expect {
    Expect {
        fs_type: some("xfs"),
        fs_uuid: some("0b1c"),
        size: some("400GiB"),
        mount: some("/mnt/ssd"),
    }
}

pub fn disk(number: usize) -> DiskSpec {
    DiskSpec {
        serial: value("db"),
        size: some("50GiB"),
        path: some("/mnt/ssd/db.raw"),
        format: Some(nth("raw qcow2", number)),
        target: some("sdc"),
        bus: Some(nth(BUSES, number)),
        read_only: Some(even(number)),
        cache: Some(nth(CACHES, number)),
        discard: Some(!even(number)),
        keep_owner: Some(number < 2),
        expect: Some(expect()),
    }
}

pub fn bare_disk() -> DiskSpec {
    DiskSpec {
        serial: value("bare"),
        size: None,
        path: None,
        format: None,
        target: None,
        bus: None,
        read_only: None,
        cache: None,
        discard: None,
        keep_owner: None,
        expect: None,
    }
}
