//! Checks the stored files that a plan depends on. A check may read a whole file, so it is made for no other.

use std::collections::BTreeSet;

use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::{Integrity, Look, World};
use hostler_core::plan::{Action, Backing, FileAction, Plan};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Record, Shelf};
use hostler_core::request::Command;
use hostler_core::spec::Format;

use super::handle::Handle;
use crate::host::{Host, Scrutiny};

/// Adds what is known of the file that the request puts, if that is stored already.
pub async fn add_file_to_put(host: &dyn Host, handle: &Handle, world: &mut World) -> Result<(), Problem> {
    let (shelf, digest) = match (&handle.request().command, &world.download) {
        (Command::PutIso { digest, .. }, _) => (Shelf::Isos, digest),
        (Command::PutImage { digest, .. }, _) => (Shelf::Images, digest),
        (Command::PullImage { .. }, Some(Ok(download))) => (Shelf::Images, &download.digest),
        _ => return Ok(()),
    };
    // After a transfer comes a second plan, when the file has just been stored.
    let is_first_plan = handle.read(|operation| operation.steps.is_empty());
    let scrutiny = if is_first_plan { Scrutiny::Full } else { Scrutiny::Quick };
    let Some(integrity) = host.check_stored(shelf, digest, scrutiny).await? else {
        return Ok(());
    };
    if integrity == Integrity::Damaged {
        warn_of_damage(handle, shelf, digest);
    }
    world.integrity.insert((shelf, digest.clone()), integrity);
    if shelf == Shelf::Images {
        world.stored_format = stored_format(host, digest).await;
    }
    Ok(())
}

async fn stored_format(host: &dyn Host, digest: &Digest) -> Option<Format> {
    let link = host.stored_link(Shelf::Images, digest).await?;
    let is_its_format = |format: &Format| host.config().image_file(digest, *format) == link.path;
    Format::ALL.iter().copied().find(is_its_format)
}

/// The stored images that the plan would make a root from, and that are damaged.
pub async fn damaged_images(host: &dyn Host, handle: &Handle, plan: &Plan) -> Result<Vec<Digest>, Problem> {
    let mut damaged = Vec::new();
    for step in &plan.steps {
        if let Action::File(
            FileAction::CreateRoot { image, .. }
            | FileAction::ImportLayer {
                backing: Backing::Image(image),
                ..
            },
        ) = &step.action
            && host.check_stored(Shelf::Images, image, Scrutiny::Quick).await? == Some(Integrity::Damaged)
        {
            warn_of_damage(handle, Shelf::Images, image);
            damaged.push(image.clone());
        }
    }
    Ok(damaged)
}

/// Reads all of a stored image that is about to be copied into a backup or into another image.
pub async fn check_image_to_copy(host: &dyn Host, image: &Digest) -> Result<(), Problem> {
    if host.check_stored(Shelf::Images, image, Scrutiny::Full).await? != Some(Integrity::Damaged) {
        return Ok(());
    }
    let message = format!(
        "the root is built on the stored image {}, which is damaged; `hostler image put` of its file mends it",
        image.short()
    );
    Err(Problem::new(Reason::StepFailed, message))
}

/// As [`check_image_to_copy`], for the image that a layer of the record is built on, if there is one.
pub async fn check_image_below(host: &dyn Host, record: &Record, layer: &HostPath) -> Result<(), Problem> {
    let looks = [(layer.clone(), Look::Disk(Format::Qcow2))].into();
    let chain = host
        .inspect(&looks)
        .await?
        .remove(layer)
        .map(|file| file.chain)
        .unwrap_or_default();
    for image in BTreeSet::from_iter(record.images()) {
        let stored = host.stored_link(Shelf::Images, image).await;
        if stored.is_some_and(|stored| chain.iter().any(|link| link.is_same(&stored))) {
            check_image_to_copy(host, image).await?;
        }
    }
    Ok(())
}

fn warn_of_damage(handle: &Handle, shelf: Shelf, digest: &Digest) {
    handle.warn(format!(
        "the stored {shelf} {} was found damaged; a guest that has it open sees a mended one only from its next cold boot",
        digest.short()
    ));
}
