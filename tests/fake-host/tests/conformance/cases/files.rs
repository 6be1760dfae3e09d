//! Making and removing a workspace's files.

use hostler_core::names::{Digest, HostPath, Sensitive};
use hostler_core::observed::Look;
use hostler_core::plan::FileAction::{self, CreateDisk, CreateRoot, MakeFolder, RemoveFolder, WriteFile, WriteMedium};
use hostler_core::plan::Source;
use hostler_core::record::{Record, Shelf};
use hostler_core::spec::{CloneMode, Format};
use hostler_core::units::Size;
use hostlerd::host::{DESCRIPTION_FILE, DescriptionFile, Flaw};

use crate::scene::{Scene, assert_fails};
use crate::stage::System;

pub async fn files_are_made_once_and_removed_with_care(scene: &Scene) {
    let folder = scene.folder_of("w");
    let source = scene.stage.image(System::BootSector);
    let image = scene.host.digest_of(&source).await.unwrap();
    let store = FileAction::Store {
        shelf: Shelf::Images,
        digest: image.clone(),
        source: Source::Path(source),
        format: None,
    };
    scene.files_change(store).await;

    nothing_is_made_without_its_folder(scene, &folder, &image).await;
    scene.files_change(MakeFolder(folder.clone())).await;
    a_file_that_exists_is_never_touched(scene, &folder, &image).await;
    a_root_is_linked_to_its_image_or_a_copy(scene, &folder, &image).await;
    a_disk_is_blank_until_it_is_written_to(scene, &folder).await;
    a_description_counts_only_if_it_is_trusted(scene, &folder).await;
    a_folder_goes_only_when_it_is_empty(scene, &folder).await;
}

fn root(path: &HostPath, image: &Digest, size: Option<Size>, clone: CloneMode) -> FileAction {
    CreateRoot {
        path: path.clone(),
        image: image.clone(),
        size,
        clone,
    }
}

/// Each action that makes a file at `path`.
fn ways_to_make(path: &HostPath, image: &Digest) -> [FileAction; 4] {
    [
        root(path, image, None, CloneMode::Linked),
        CreateDisk {
            path: path.clone(),
            format: Format::Raw,
            size: Size::mib(1),
        },
        WriteMedium {
            path: path.clone(),
            label: "cidata".to_owned(),
            files: vec![("user-data".to_owned(), Sensitive::new("dGV4dA=="))],
        },
        WriteFile {
            path: path.clone(),
            content: Sensitive::new("new"),
        },
    ]
}

async fn nothing_is_made_without_its_folder(scene: &Scene, folder: &HostPath, image: &Digest) {
    let path = folder.join("file");
    for action in ways_to_make(&path, image) {
        scene.files_refuse(action).await;
    }
    scene.files_refuse(MakeFolder(path.clone())).await;
    assert_fails(scene.host.write_description(folder, Some("{}".to_owned())).await);

    scene.host.write_description(folder, None).await.unwrap();
    assert_eq!(
        scene.host.read_description(folder).await.unwrap(),
        DescriptionFile::Absent
    );
    scene.host.remove_file(&path).await.unwrap();
    scene.files_change(RemoveFolder(folder.clone())).await;
    assert!(!scene.stage.exists(folder));
}

async fn a_file_that_exists_is_never_touched(scene: &Scene, folder: &HostPath, image: &Digest) {
    let path = folder.join("file");
    for action in ways_to_make(&path, image) {
        scene.stage.write(&path, "old");
        scene.files_change(action.clone()).await;
        scene.files_refuse(MakeFolder(path.clone())).await;
        assert_eq!(scene.stage.read(&path), "old");

        scene.host.remove_file(&path).await.unwrap();
        assert!(!scene.stage.exists(&path));
        scene.files_change(action).await;
        assert!(scene.look(&path, Look::Image).await.size() > Some(Size(0)));
    }
    assert_eq!(scene.stage.read(&path), "new");
    scene.host.remove_file(&path).await.unwrap();
}

async fn a_root_is_linked_to_its_image_or_a_copy(scene: &Scene, folder: &HostPath, image: &Digest) {
    let path = folder.join("root.qcow2");
    let stored = scene.host.stored_link(Shelf::Images, image).await.unwrap();
    let image_size = scene.look(&stored.path, Look::Image).await.size().unwrap();
    for clone in CloneMode::ALL.iter().copied() {
        scene
            .files_refuse(root(&path, &Digest::of("absent"), None, clone))
            .await;
        scene.files_refuse(root(&path, image, Some(Size(512)), clone)).await;
        assert!(!scene.stage.exists(&path));

        for size in [None, Some(Size::mib(100))] {
            scene.files_change(root(&path, image, size, clone)).await;
            let file = scene.look(&path, Look::Disk(Format::Qcow2)).await;
            assert_eq!(file.size(), Some(size.unwrap_or(image_size)));
            let expected_chain = Vec::from_iter((clone == CloneMode::Linked).then(|| stored.clone()));
            assert_eq!(file.chain, expected_chain);
            scene.host.remove_file(&path).await.unwrap();
        }
    }
}

async fn a_disk_is_blank_until_it_is_written_to(scene: &Scene, folder: &HostPath) {
    for format in Format::ALL.iter().copied() {
        let path = folder.join(&format!("disk.{format}"));
        assert!(scene.host.is_blank(&path).await.unwrap(), "a missing disk is blank");
        let size = Size::mib(8);
        let create = CreateDisk {
            path: path.clone(),
            format,
            size,
        };
        scene.files_change(create).await;
        let file = scene.look(&path, Look::Inside(format)).await;
        assert_eq!(file.size(), Some(size));
        assert_eq!(file.looks_like.as_deref(), Some(format.as_str()));
        assert_eq!(file.facts.filesystems, Some(Vec::new()));
        assert!(scene.host.is_blank(&path).await.unwrap());

        scene.stage.write_to_disk(&path);
        assert!(!scene.host.is_blank(&path).await.unwrap());
        scene.host.remove_file(&path).await.unwrap();
    }
}

async fn a_description_counts_only_if_it_is_trusted(scene: &Scene, folder: &HostPath) {
    scene.stage.plant_untrusted_description(folder);
    let untrusted = DescriptionFile::Untrusted(Flaw::ForeignFile);
    assert_eq!(scene.host.read_description(folder).await.unwrap(), untrusted);
    for text in [Some("one"), Some("two"), None, None] {
        let text = text.map(str::to_owned);
        scene.host.write_description(folder, text.clone()).await.unwrap();
        let expected = text.clone().map_or(DescriptionFile::Absent, DescriptionFile::Text);
        assert_eq!(scene.host.read_description(folder).await.unwrap(), expected);
        assert_eq!(scene.stage.exists(&folder.join(DESCRIPTION_FILE)), text.is_some());
    }
}

async fn a_folder_goes_only_when_it_is_empty(scene: &Scene, folder: &HostPath) {
    let kept = folder.join("disk.raw");
    let cleared = [
        folder.join("console.log"),
        folder.join("console.log.previous"),
        folder.join(DESCRIPTION_FILE),
        Record::nvram_in(folder),
    ];
    for path in cleared.iter().chain([&kept]) {
        scene.stage.write(path, "text");
    }
    scene.host.prune_folder(folder).await;
    assert!(cleared.iter().all(|path| scene.stage.exists(path)));
    assert_fails(scene.host.remove_file(folder).await);

    scene.files_change(RemoveFolder(folder.clone())).await;
    assert!(!cleared.iter().any(|path| scene.stage.exists(path)));
    assert!(scene.stage.exists(&kept));

    scene.stage.lose(&kept);
    scene.host.prune_folder(folder).await;
    assert!(!scene.stage.exists(folder));
    scene.files_change(MakeFolder(folder.clone())).await;
    scene.files_change(RemoveFolder(folder.clone())).await;
    assert!(!scene.stage.exists(folder));
}
