//! SSH keys, limits and isolated NICs, and the action that gives limits to a running guest.

use hostler_core::domain::{Tunable, Tuning};
use hostler_core::plan::{Action, DomainAction};
use hostler_core::record::{Change, Origin, Record, Root};
use hostler_core::spec::{DiskLimits, NetworkLimits, Nic, Spec};

use super::layers;
use super::words::{some, value};
use crate::journal::Write;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGMNhvKVoHg3MQv4F+WKyRh2v7RXmfz2QLD36fjjCI4j me@laptop";

pub fn writes() -> Vec<Write> {
    let save = |record| Change::Save(Box::new(record));
    vec![Write {
        changes: vec![save(limited()), save(no_longer_limited())],
        ..Write::default()
    }]
}

fn limited() -> Record {
    let nic = |isolated| Nic {
        isolated: Some(isolated),
        ..Nic::default()
    };
    let spec = Spec {
        ssh_keys: Some(vec![value(KEY)]),
        cpu_shares: Some(200),
        disk_limits: Some(DiskLimits {
            bandwidth: some("100MiB/s"),
            iops: Some(2000),
        }),
        network_limits: Some(NetworkLimits {
            inbound: some("12MiB/s"),
            outbound: some("0B/s"),
        }),
        networks: Some(vec![nic(true), nic(false)]),
        ..Spec::default()
    };
    let root = Root {
        path: value("/srv/limited/root-1.qcow2"),
        format: value("qcow2"),
        image: None,
        instance_id: None,
        ignition: None,
        element: None,
        machine_id: None,
        ssh_keys: vec![value(KEY)],
    };
    Record {
        spec,
        root: Some(root),
        ..layers::record("limited", Origin::Managed)
    }
}

fn no_longer_limited() -> Record {
    let spec = Spec {
        disk_limits: Some(DiskLimits::default()),
        network_limits: Some(NetworkLimits::default()),
        ..Spec::default()
    };
    Record {
        spec,
        ..layers::record("no-longer-limited", Origin::Managed)
    }
}

pub fn actions() -> Vec<Action> {
    let tunings = [
        (Tunable::Cpu, "cpu_shares"),
        (Tunable::Disk(value("vda")), "total_iops_sec"),
        (Tunable::Nic(value("52:54:00:12:34:56")), "inbound.average"),
    ];
    let action = |(subject, name): (Tunable, &str)| {
        let values = [(name.to_owned(), 200)].into();
        DomainAction::Tune(Tuning { subject, values }).into()
    };
    tunings.map(action).into()
}
