//! Asking what libvirt would say to a definition.

use hostler_core::domain::{Definition, State};
use hostler_core::plan::{DomainAction, FileAction};
use hostlerd::host::{HostErrorKind, Moment};

use crate::scene::{BOOT, Scene, disk, kind};
use crate::stage::System;

const VM: &str = "vm";
const ACCEPTED: Option<HostErrorKind> = None;
const REJECTED: Option<HostErrorKind> = Some(HostErrorKind::Failed);

/// The answers for defining it and for booting it.
async fn answers(scene: &Scene, xml: &str) -> [Option<HostErrorKind>; 2] {
    let definition = Definition::parse(xml).unwrap();
    [
        kind(scene.host.validate_definition(&definition, Moment::Define).await),
        kind(scene.host.validate_definition(&definition, Moment::Boot).await),
    ]
}

pub async fn a_definition_is_judged_as_it_would_be_and_nothing_changes(scene: &Scene) {
    let missing = scene.path("missing.qcow2");
    let good = scene.xml(VM, &missing, "<interface type='user'/>");
    assert_eq!(answers(scene, &good).await, [ACCEPTED, ACCEPTED]);
    assert!(scene.host.list().await.unwrap().is_empty());

    let twice = scene.xml(VM, &missing, &disk("vda", "virtio", &missing));
    assert_eq!(answers(scene, &twice).await, [REJECTED, REJECTED]);
    scene.refuses(VM, DomainAction::Define { xml: twice }).await;

    let xml = scene.xml(VM, &scene.stage.image(System::BootSector), "");
    let xml = xml.replace("<devices>", &format!("{}<devices>", scene.stage.unbootable_element()));
    assert_eq!(answers(scene, &xml).await, [ACCEPTED, REJECTED]);
    scene.files_change(FileAction::MakeFolder(scene.folder_of(VM))).await;
    scene.changes(VM, DomainAction::Define { xml }, State::Off).await;
    scene.refuses(VM, BOOT).await;

    let before = scene.domain(VM).await.persistent;
    assert_eq!(answers(scene, &good).await, [ACCEPTED, ACCEPTED]);
    assert_eq!(scene.domain(VM).await.persistent.xml(), before.xml());
    assert_eq!(scene.host.list().await.unwrap().len(), 1);
}
