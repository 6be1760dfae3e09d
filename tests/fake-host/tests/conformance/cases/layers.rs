//! Sealing, sharing, merging and copying disks. What a chain reads back is the subject of the `own_bytes` tests.

use hostler_core::domain::State;
use hostler_core::domain::jobs::DiskCopy;
use hostler_core::layers::Layer;
use hostler_core::merge::Merge;
use hostler_core::names::HostPath;
use hostler_core::observed::{File, Look};
use hostler_core::plan::{DomainAction, FileAction};
use hostler_core::spec::Format;
use hostler_core::units::Size;
use hostlerd::host::{Progress, View};

use crate::scene::{Scene, assert_fails, disk, eventually, power_off};
use crate::stage::System;

async fn look_at(scene: &Scene, layer: &HostPath) -> File {
    scene.look(layer, Look::Disk(Format::Qcow2)).await
}

/// Asserts that both definitions have the first file in `vdb`, and that it is built on the others.
async fn assert_chain(scene: &Scene, expected: &[&HostPath]) {
    for definition in scene.domain("vm").await.definitions() {
        assert_eq!(definition.drive("vdb").unwrap().path.as_ref(), Some(expected[0]));
    }
    let top = look_at(scene, expected[0]).await;
    assert_eq!(Vec::from_iter(top.chain.iter().map(|link| &link.path)), expected[1..]);
    assert_eq!(top.size(), Some(Size::mib(8)));
}

async fn seal(scene: &Scene, base: &HostPath, name: &str) -> HostPath {
    let layer = Layer {
        path: base.sibling(name),
        base: base.clone(),
    };
    scene.files_change(FileAction::CreateOverlay(layer.clone())).await;
    assert!(look_at(scene, &layer.path).await.layer.is_blank);
    for _ in 0..2 {
        scene.host.seal("vm", std::slice::from_ref(&layer)).await.unwrap();
    }
    scene.files_change(FileAction::Protect(vec![base.clone()])).await;
    assert!(look_at(scene, base).await.layer.is_read_only);
    layer.path
}

async fn merge(scene: &Scene, layer: &HostPath, base: &HostPath, above: &[&HostPath]) {
    let merge = Merge {
        layer: layer.clone(),
        base: base.clone(),
        above: above.iter().copied().cloned().collect(),
    };
    for _ in 0..2 {
        scene
            .host
            .merge_layers("vm", &merge, Progress::default())
            .await
            .unwrap();
    }
    scene.host.abort_merge("vm", &merge).await.unwrap();
    assert!(!look_at(scene, base).await.layer.is_read_only);
    assert!(scene.stage.exists(layer));
    scene.host.remove_file(layer).await.unwrap();
}

pub async fn layers_are_sealed_shared_and_merged_with_or_without_a_guest(scene: &Scene) {
    let bottom = scene.folder_of("vm").join("bottom.qcow2");
    scene
        .define("vm", System::BootSector, &disk("vdb", "virtio", &bottom))
        .await;
    let create = FileAction::CreateDisk {
        path: bottom.clone(),
        format: Format::Qcow2,
        size: Size::mib(8),
    };
    scene.files_change(create).await;

    for is_running in [false, true] {
        if is_running {
            scene.boot("vm").await;
        }
        let middle = seal(scene, &bottom, "middle.qcow2").await;
        let top = seal(scene, &middle, "top.qcow2").await;
        assert_chain(scene, &[&top, &middle, &bottom]).await;
        a_shared_layer_has_two_names_and_can_be_read_after_one_has_gone(scene, &bottom).await;
        merge(scene, &middle, &bottom, &[&top]).await;
        assert_chain(scene, &[&top, &bottom]).await;
        merge(scene, &top, &bottom, &[]).await;
        assert_chain(scene, &[&bottom]).await;
    }

    let layer = Layer {
        path: bottom.sibling("late.qcow2"),
        base: bottom.clone(),
    };
    scene.files_change(FileAction::CreateOverlay(layer.clone())).await;
    scene.changes("vm", DomainAction::Hibernate, State::Saved).await;
    assert_fails(scene.host.seal("vm", &[layer]).await);
    assert_chain(scene, &[&bottom]).await;
}

async fn a_shared_layer_has_two_names_and_can_be_read_after_one_has_gone(scene: &Scene, layer: &HostPath) {
    let folder = scene.folder_of("twin");
    let path = folder.join(layer.file_name());
    assert_eq!(scene.host.list_folder(&folder).await.unwrap(), []);
    scene.files_change(FileAction::MakeFolder(folder.clone())).await;
    let link = FileAction::LinkLayer {
        path: path.clone(),
        from: layer.clone(),
    };
    scene.files_change(link).await;
    assert_eq!(
        scene.host.list_folder(&folder).await.unwrap(),
        std::slice::from_ref(&path)
    );
    assert_eq!(look_at(scene, layer).await.layer.names, 2);

    let file = scene.host.open_file(&path, View::WithoutBacking).await.unwrap();
    let version = file.version().unwrap();
    scene.host.remove_file(&path).await.unwrap();
    assert_eq!(look_at(scene, layer).await.layer.names, 1);
    file.read_exact_at(&mut vec![0; file.length() as usize], 0).unwrap();
    assert_eq!(file.version().unwrap(), version);
}

pub async fn a_running_guest_is_frozen_and_its_disks_are_copied(scene: &Scene) {
    let root = scene.define("vm", System::Linux, "").await;
    let copy = |name: &str| DiskCopy {
        from: root.clone(),
        format: Format::Raw,
        path: scene.folder_of("vm").join(name),
    };
    let (while_off, while_running) = (copy("off.qcow2"), copy("running.qcow2"));
    let begin = DomainAction::BeginCopies(vec![while_running.clone()]);
    scene.files_change(FileAction::CopyDisk(while_off.clone())).await;
    scene.refuses("vm", begin.clone()).await;
    assert!(!scene.host.can_freeze("vm").await && !scene.host.thaw("vm").await.unwrap());

    scene.boot("vm").await;
    eventually("the guest agent answers", async || scene.host.can_freeze("vm").await).await;
    assert_fails(scene.host.await_copies("vm", Progress::default()).await);
    scene.files_change(FileAction::PrepareCopy(while_running.clone())).await;
    scene.host.freeze("vm").await.unwrap();
    assert!(!scene.host.can_freeze("vm").await);
    assert_fails(scene.host.freeze("vm").await);
    scene.accepts("vm", begin).await;
    for was_frozen in [true, false] {
        assert_eq!(scene.host.thaw("vm").await.unwrap(), was_frozen);
    }
    for _ in 0..2 {
        scene.host.await_copies("vm", Progress::default()).await.unwrap();
    }
    scene.accepts("vm", DomainAction::AbortCopies).await;
    scene.changes("vm", power_off(), State::Off).await;

    let size = scene.look(&root, Look::Disk(Format::Raw)).await.size();
    for copy in [while_off, while_running] {
        let file = look_at(scene, &copy.path).await;
        assert_eq!((file.size(), file.chain.len()), (size, 0));
        assert!(!scene.host.is_blank(&copy.path).await.unwrap());
    }
}
