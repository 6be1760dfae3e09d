//! The facts about files, and what domains and records hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::domain::{Edit, Part, State};
use hostler_core::names::HostPath;
use hostler_core::observed::{FileKind, Look};
use hostler_core::plan::DomainAction;
use hostler_core::record::{Medium, Origin, Record, Root};
use hostler_core::spec::Format;
use hostler_core::units::Size;

use super::drives::new_disk;
use crate::scene::{BOOT, Scene, cdrom, disk, parsed, power_off, uuid_of};
use crate::stage::System;

const MAC: &str = "52:54:00:12:34:56";
const FS_UUID: &str = "0a0b0c0d-1111-4222-8333-444455556666";

pub async fn looks_and_inventories_tell_what_is_there(scene: &Scene) {
    the_host_names_its_boot_its_networks_and_its_pools(scene).await;
    a_look_gives_what_the_storage_policy_needs(scene).await;
    what_cannot_be_read_is_unknown_with_a_reason(scene).await;
    a_file_keeps_its_id_until_it_is_replaced(scene).await;
    the_inventory_has_both_definitions_the_chains_and_the_records(scene).await;
}

async fn the_host_names_its_boot_its_networks_and_its_pools(scene: &Scene) {
    let boot_id = scene.host.boot_id().await;
    assert!(!boot_id.is_empty());
    assert_eq!(scene.host.boot_id().await, boot_id);
    let networks = scene.host.networks().await.unwrap();
    assert_eq!(networks, Some([("default".to_owned(), true)].into()));

    assert_eq!(scene.host.pool_folder("pool").await.unwrap(), None);
    scene.stage.make_pool("pool", &scene.path("pool"));
    assert_eq!(scene.host.pool_folder("pool").await.unwrap(), Some(scene.path("pool")));
}

async fn a_look_gives_what_the_storage_policy_needs(scene: &Scene) {
    let path = scene.path("data.raw");
    let missing = scene.look(&path, Look::Inside(Format::Raw)).await;
    assert!(missing.is_missing());
    assert_eq!((missing.link.id, missing.size()), (None, None));
    assert_eq!(missing.link.resolved.as_ref(), Some(&path));

    scene.stage.make_ext4_disk(&path, FS_UUID);
    let plain = scene.look(&path, Look::Plain).await;
    assert!(plain.is_kind(FileKind::File) && plain.link.id.is_some() && plain.facts.allocated.is_some());
    assert_eq!((plain.size(), &plain.looks_like), (None, &None));
    let folder = scene.look(&path.parent().unwrap(), Look::Plain).await;
    assert!(folder.is_kind(FileKind::Folder) && !folder.link.is_same(&plain.link));
    for facts in [missing.facts, plain.facts, folder.facts] {
        assert!(facts.mount.is_some() && facts.free > Some(0), "{facts:?}");
        assert_eq!((facts.reachable, facts.problem), (Some(true), None));
    }

    let outside = scene.look(&path, Look::Disk(Format::Raw)).await;
    assert_eq!(outside.size(), Some(Size::mib(64)));
    assert_eq!(outside.facts.filesystems, None);

    let top = scene.path("top.qcow2");
    scene.stage.make_overlay(&top, &path);
    assert_eq!(scene.look(&top, Look::Image).await.chain, [outside.link]);
    for (path, format) in [(path, Format::Raw), (top, Format::Qcow2)] {
        let inside = scene.look(&path, Look::Inside(format)).await;
        let [filesystem] = &inside.facts.filesystems.unwrap()[..] else {
            panic!("{path} has one filesystem");
        };
        assert_eq!(filesystem.partition, Some(0));
        assert_eq!(filesystem.fs_type.as_deref(), Some("ext4"));
        assert_eq!(filesystem.uuid.as_deref(), Some(FS_UUID));
    }
}

async fn what_cannot_be_read_is_unknown_with_a_reason(scene: &Scene) {
    let problem_of = async |path: &HostPath| {
        let file = scene.look(path, Look::Inside(Format::Qcow2)).await;
        assert_eq!((file.facts.exists, file.size()), (Some(true), None));
        assert_eq!(file.facts.filesystems, None);
        file.facts.problem.unwrap()
    };
    let base = scene.path("data.raw");
    assert!(problem_of(&base).await.contains("no valid qcow2 header"));
    assert!(problem_of(&scene.path("pool")).await.contains("neither a file"));
    scene.stage.lose(&base);
    let top = scene.path("top.qcow2");
    assert!(problem_of(&top).await.contains("its backing file"));
    assert!(scene.look(&top, Look::Image).await.is_built_on(&base));
}

async fn a_file_keeps_its_id_until_it_is_replaced(scene: &Scene) {
    let path = new_disk(scene, "replaced").await;
    let id = async || scene.look(&path, Look::Plain).await.link.id.unwrap();
    let first = id().await;
    scene.stage.write_to_disk(&path);
    assert_eq!(id().await, first);
    scene.stage.replace(&path, "another");
    assert_ne!(id().await, first);
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Held {
    Read,
    Written,
    PrivatelyRead,
    PrivatelyWritten,
}

async fn claims(scene: &Scene, records: &[&Record]) -> BTreeSet<(HostPath, Held)> {
    let records = records.iter().map(|record| Arc::new((*record).clone()));
    let records: Vec<_> = records.collect();
    let inventory = scene.host.inventory(records.clone()).await.unwrap();
    let fresh = scene.host.fresh_inventory(records).await.unwrap();
    assert!(
        fresh
            .claims()
            .map(|claim| &claim.link)
            .eq(inventory.claims().map(|claim| &claim.link))
    );
    let mut claims = BTreeSet::new();
    for claim in inventory.claims() {
        assert_eq!(&*claim.owner, "vm");
        assert_eq!(claim.link, scene.look(&claim.link.path, Look::Plain).await.link);
        let held = match (claim.private, claim.writable) {
            (false, false) => Held::Read,
            (false, true) => Held::Written,
            (true, false) => Held::PrivatelyRead,
            (true, true) => Held::PrivatelyWritten,
        };
        claims.insert((claim.link.path.clone(), held));
    }
    claims
}

/// The record of `vm`, with a seed that its domain does not have.
fn record_with(scene: &Scene, root: &HostPath, seed: &HostPath) -> Record {
    let mut record = Record::new(parsed("vm"), Origin::Adopted, uuid_of("vm"), 0, scene.folder_of("vm"));
    record.root = Some(Root {
        path: root.clone(),
        format: Format::Qcow2,
        image: None,
        instance_id: None,
        ignition: None,
        element: None,
        machine_id: None,
        ssh_keys: Vec::new(),
    });
    record.seed = Some(Medium {
        target: parsed("sdb"),
        path: Some(seed.clone()),
    });
    record
}

async fn the_inventory_has_both_definitions_the_chains_and_the_records(scene: &Scene) {
    assert!(claims(scene, &[]).await.is_empty());
    let base = scene.stage.image(System::BootSector);
    let root = scene.path("root.qcow2");
    scene.stage.make_overlay(&root, &base);
    let iso = scene.stage.iso("tools");
    let data = new_disk(scene, "live-only").await;
    let nic = format!("<interface type='user'><mac address='{MAC}'/><model type='virtio'/></interface>");
    let devices = nic + &cdrom(Some(&iso)) + &disk("vdb", "virtio", &data);
    scene.define_on("vm", &root, &devices).await;
    scene.changes("vm", BOOT, State::Running).await;
    let drop_disk = DomainAction::Redefine(vec![Edit::remove(Part::drive("vdb"))]);
    scene.accepts("vm", drop_disk).await;

    let mut expected = BTreeSet::from([
        (root.clone(), Held::Written),
        (base, Held::Read),
        (iso, Held::Read),
        (data.clone(), Held::Written),
    ]);
    assert_eq!(claims(scene, &[]).await, expected);
    scene.changes("vm", DomainAction::Hibernate, State::Saved).await;
    assert_eq!(claims(scene, &[]).await, expected);
    scene.changes("vm", power_off(), State::Off).await;
    expected.remove(&(data, Held::Written));
    assert_eq!(claims(scene, &[]).await, expected);

    let seed = scene.path("missing-seed.iso");
    let record = record_with(scene, &root, &seed);
    expected.remove(&(root.clone(), Held::Written));
    expected.extend([(root, Held::PrivatelyWritten), (seed, Held::PrivatelyRead)]);
    assert_eq!(claims(scene, &[&record]).await, expected);

    let inventory = scene.host.inventory(vec![Arc::new(record.clone())]).await.unwrap();
    assert_eq!(Vec::from_iter(inventory.folders()), [&(record.name, record.folder)]);
    assert_eq!(Vec::from_iter(inventory.macs()), [&(MAC.to_owned(), "vm".into())]);
}
