//! The image store, the ISO shelf and uploads.

use hostler_core::names::{Digest, Sha512};
use hostler_core::observed::{Integrity, Look};
use hostler_core::plan::{FileAction, Source};
use hostler_core::record::Shelf;
use hostler_core::spec::Format;
use hostler_core::units::Size;
use hostlerd::host::{HostError, Progress, Scratch, Scrutiny};

use crate::scene::{Scene, assert_fails, parsed};
use crate::stage::System;

pub async fn the_store_keeps_only_what_has_its_digest(scene: &Scene) {
    assert!(scene.host.stored().await.is_empty());
    an_upload_is_kept_until_it_is_discarded(scene).await;
    each_upload_is_a_file_of_its_own(scene).await;
    each_source_fills_each_shelf(scene).await;
    a_download_by_sha512_is_stored_under_its_sha256(scene).await;
    a_damaged_file_is_found_and_mended(scene).await;
    a_file_with_no_checksum_is_judged_by_its_name(scene).await;
    a_declared_format_is_held_to(scene).await;
    an_image_that_is_built_on_another_is_flattened(scene).await;
}

fn store(shelf: Shelf, text: &str, source: Source) -> FileAction {
    FileAction::Store {
        shelf,
        digest: Digest::of(text),
        source,
        format: None,
    }
}

async fn upload(scene: &Scene, digest: Digest, text: &'static str) -> Result<Digest, HostError> {
    scene.host.receive_upload(Some(digest), Box::new(text.as_bytes())).await
}

async fn a_download_by_sha512_is_stored_under_its_sha256(scene: &Scene) {
    const TEXT: &str = "published";
    let url = scene.stage.serve("published", TEXT);
    let gone = format!("{url}-gone");
    assert_eq!(
        scene.host.download_checksum_list(&parsed(&url)).await.unwrap(),
        TEXT.as_bytes()
    );
    assert_fails(scene.host.download_checksum_list(&parsed(&gone)).await);

    let download = |url: &str, text: &str| FileAction::Store {
        shelf: Shelf::Images,
        digest: Sha512::of(text).stand_in(),
        source: Source::UrlWithSha512(parsed(url), Sha512::of(text)),
        format: None,
    };
    scene.files_refuse(download(&url, "other bytes")).await;
    // A file that is stored already gains its SHA-512.
    scene
        .files_change(store(Shelf::Images, TEXT, Source::Url(parsed(&url))))
        .await;
    scene.files_change(download(&url, TEXT)).await;
    scene.files_change(download(&gone, TEXT)).await;
    let stored = scene.host.stored().await;
    let found = Vec::from_iter(stored.into_iter().map(|((_, digest), file)| (digest, file.sha512)));
    assert_eq!(found, [(Digest::of(TEXT), Some(Sha512::of(TEXT)))]);
    let place = scene.host.config().image_file(&Digest::of(TEXT), Format::Raw);
    scene.host.remove_file(&place).await.unwrap();
}

async fn an_upload_is_kept_until_it_is_discarded(scene: &Scene) {
    let digest = Digest::of("content");
    assert_fails(upload(scene, digest.clone(), "other content").await);
    assert!(!scene.host.has_upload(&digest).await);
    scene.files_refuse(store(Shelf::Isos, "content", Source::Upload)).await;

    let leftover = scene.host.config().state_dir.join("tmp/half-written");
    scene.stage.write(&leftover, "half");
    upload(scene, digest.clone(), "content").await.unwrap();
    for (what, leftover_stays) in [(Scratch::OldUploads, true), (Scratch::Leftovers, false)] {
        scene.host.clear_scratch(what).await;
        assert!(scene.host.has_upload(&digest).await);
        assert_eq!(scene.stage.exists(&leftover), leftover_stays);
    }
    for _ in 0..2 {
        scene.host.discard_upload(&digest).await;
        assert!(!scene.host.has_upload(&digest).await);
    }
}

async fn each_upload_is_a_file_of_its_own(scene: &Scene) {
    let digest = Digest::of("twice");
    for _ in 0..2 {
        let received = scene.host.receive_upload(None, Box::new("twice".as_bytes())).await;
        assert_eq!(received.unwrap(), digest);
    }
    scene.host.keep_upload_as_spare(&digest).await;
    upload(scene, digest.clone(), "twice").await.unwrap();
    for is_one_left in [true, false] {
        scene.host.discard_upload(&digest).await;
        assert_eq!(scene.host.has_upload(&digest).await, is_one_left);
    }
}

async fn check(scene: &Scene, shelf: Shelf, text: &str, scrutiny: Scrutiny) -> Option<Integrity> {
    scene
        .host
        .check_stored(shelf, &Digest::of(text), scrutiny)
        .await
        .unwrap()
}

async fn a_damaged_file_is_found_and_mended(scene: &Scene) {
    let source = scene.path("good");
    scene.stage.write(&source, "good");
    let action = store(Shelf::Images, "good", Source::Path(source));
    let place = scene.host.config().image_file(&Digest::of("good"), Format::Raw);
    let integrity = || check(scene, Shelf::Images, "good", Scrutiny::Quick);
    assert_eq!(integrity().await, None);
    scene.files_change(action.clone()).await;
    assert_eq!(integrity().await, Some(Integrity::Intact));

    scene.stage.replace(&place, "damaged");
    assert_eq!(integrity().await, Some(Integrity::Damaged));
    scene.files_change(action).await;
    assert_eq!(scene.stage.read(&place), "good");
    assert_eq!(integrity().await, Some(Integrity::Intact));
    scene.host.remove_file(&place).await.unwrap();
}

async fn a_file_with_no_checksum_is_judged_by_its_name(scene: &Scene) {
    let config = scene.host.config();
    let digest = Digest::of("old");
    for (shelf, place, if_unlike) in [
        (Shelf::Isos, config.iso_file(&digest), Integrity::Damaged),
        (
            Shelf::Images,
            config.image_file(&digest, Format::Raw),
            Integrity::Unknown,
        ),
    ] {
        scene.stage.write(&place, "unlike");
        assert_eq!(
            check(scene, shelf, "old", Scrutiny::Quick).await,
            Some(Integrity::Unknown)
        );
        assert_eq!(check(scene, shelf, "old", Scrutiny::Full).await, Some(if_unlike));
        scene.stage.write(&place, "old");
        assert_eq!(
            check(scene, shelf, "old", Scrutiny::Full).await,
            Some(Integrity::Intact)
        );
        scene.host.remove_file(&place).await.unwrap();
    }
}

async fn a_declared_format_is_held_to(scene: &Scene) {
    let source = scene.path("plain");
    scene.stage.write(&source, "plain");
    let action = FileAction::Store {
        shelf: Shelf::Images,
        digest: Digest::of("plain"),
        source: Source::Path(source),
        format: Some(Format::Qcow2),
    };
    scene.files_refuse(action).await;
}

async fn each_source_fills_each_shelf(scene: &Scene) {
    const TEXT: &str = "the bytes of a file";
    let digest = Digest::of(TEXT);
    let path = scene.path("source");
    scene.stage.write(&path, TEXT);
    assert_eq!(scene.host.digest_of(&path).await.unwrap(), digest);
    upload(scene, digest.clone(), TEXT).await.unwrap();
    let url = scene.stage.serve("source", TEXT);

    let config = scene.host.config();
    let places = [
        (Shelf::Isos, config.iso_file(&digest)),
        (Shelf::Images, config.image_file(&digest, Format::Raw)),
    ];
    let missing = scene.path("missing");
    assert_fails(scene.host.digest_of(&missing).await);
    for (shelf, place) in places {
        for source in [
            Source::Path(missing.clone()),
            Source::Url(parsed(&format!("{url}-gone"))),
        ] {
            scene.files_refuse(store(shelf, TEXT, source)).await;
        }
        for source in [Source::Path(path.clone()), Source::Upload, Source::Url(parsed(&url))] {
            scene.files_refuse(store(shelf, "other bytes", source.clone())).await;
            assert!(scene.host.stored().await.is_empty());
            assert_eq!(scene.host.stored_link(shelf, &digest).await, None);

            let action = store(shelf, TEXT, source);
            let progress = Progress::default();
            scene.host.change_files(&action, progress.clone()).await.unwrap();
            assert_eq!(progress.borrow().0, TEXT.len() as u64);
            // What is stored needs its source no longer.
            let again = store(shelf, TEXT, Source::Path(missing.clone()));
            scene.files_change(again).await;

            let link = scene.host.stored_link(shelf, &digest).await.unwrap();
            assert_eq!(link, scene.look(&place, Look::Plain).await.link);
            assert_eq!(scene.stage.read(&place), TEXT);
            let stored = scene.host.stored().await;
            assert_eq!(stored.len(), 1);
            assert_eq!(stored[&(shelf, digest.clone())].size, Size(TEXT.len() as u64));
            scene.host.remove_file(&place).await.unwrap();
        }
    }
    assert!(scene.host.has_upload(&digest).await, "storing leaves the upload");

    scene.stage.write(&path, "");
    scene.files_refuse(store(Shelf::Images, "", Source::Path(path))).await;
}

async fn an_image_that_is_built_on_another_is_flattened(scene: &Scene) {
    let base = scene.stage.image(System::BootSector);
    let top = scene.path("top.qcow2");
    scene.stage.make_overlay(&top, &base);
    let first_digest = scene.host.digest_of(&top).await.unwrap();
    scene.stage.write_to_disk(&base);
    let digest = scene.host.digest_of(&top).await.unwrap();
    assert_ne!(digest, first_digest, "the digest covers the backing file");

    let action = FileAction::Store {
        shelf: Shelf::Images,
        digest: digest.clone(),
        source: Source::Path(top.clone()),
        format: None,
    };
    scene.files_change(action).await;
    let place = scene.host.config().image_file(&digest, Format::Qcow2);
    let stored = scene.look(&place, Look::Image).await;
    assert_eq!(stored.size(), scene.look(&base, Look::Image).await.size());
    assert!(stored.chain.is_empty());

    scene.stage.lose(&base);
    assert_fails(scene.host.digest_of(&top).await);
}
