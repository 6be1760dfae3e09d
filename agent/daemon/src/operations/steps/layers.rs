//! The long steps on sealed layers: merging them, and flattening one into an image.

use hostler_core::names::{Digest, HostPath, LoginName, PlainName};
use hostler_core::plan::{FileAction, Source};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Entry, Shelf};
use hostler_core::spec::Format;

use super::context::StepContext;
use super::files::showing_progress;
use crate::clock::now;
use crate::host::Progress;
use crate::journal::Write;
use crate::operations::integrity;

/// A merge only saves room. So one that fails or has to make way leaves the operation a success.
pub async fn merge(step: &StepContext<'_>) -> Result<(), Problem> {
    match merge_all(step).await {
        Err(problem) if problem.reason != Reason::HostUnavailable => {
            let later = "the layers are merged with the next snapshot or backup";
            step.handle().warn(format!("{later}: {problem}"));
            Ok(())
        }
        result => result,
    }
}

async fn merge_all(step: &StepContext<'_>) -> Result<(), Problem> {
    let (name, handle) = (step.workspace(), step.handle());
    let merger = &step.execution().tools.collector.merges;
    if let Some(planned) = step.plan().record_of(name) {
        merger.remove_merged(name, planned).await?;
    }
    while let Some(merge) = merger.begin_next(name).await? {
        step.show(merge.layer.file_name());
        let result = tokio::select! {
            biased;
            () = handle.cancelled() => Err(handle.cancellation()),
            () = handle.asked_to_make_way() => Err(Problem::new(Reason::Cancelled, "the guest is to stop")),
            result = showing_progress(step, |progress| merger.carry_out(name, &merge, progress)) => result,
        };
        match result {
            Ok(()) => merger.complete(name, &merge).await?,
            Err(problem) if problem.reason == Reason::HostUnavailable => return Err(problem),
            Err(problem) => {
                merger.give_up(name, &merge).await?;
                return Err(problem);
            }
        }
    }
    step.show("");
    Ok(())
}

/// The image's digest is known only once it has been made, so this step lists it itself.
pub async fn publish(step: &StepContext<'_>, image: &PlainName, layer: &HostPath) -> Result<(), Problem> {
    if let Some(record) = step.journal().record(step.workspace()) {
        integrity::check_image_below(step.host(), &record, layer).await?;
    }
    let digest = step.host().flatten(layer).await?;
    let result = store_and_list(step, image, &digest).await;
    step.host().discard_upload(&digest).await;
    result
}

fn user_of_published_root(step: &StepContext<'_>) -> Option<LoginName> {
    let record = step.journal().record(step.workspace())?;
    let root = match step.handle().request().task()?.snapshot_to_read() {
        Some(name) => &record.snapshot(name)?.root,
        None => &record.root,
    };
    root.as_ref()?.image.as_ref()?.user.clone()
}

async fn store_and_list(step: &StepContext<'_>, image: &PlainName, digest: &Digest) -> Result<(), Problem> {
    let store = FileAction::Store {
        shelf: Shelf::Images,
        digest: digest.clone(),
        source: Source::Upload,
        format: Some(Format::Qcow2),
    };
    step.host().change_files(&store, Progress::default()).await?;
    let entry = Entry {
        shelf: Shelf::Images,
        name: image.clone(),
        digest: digest.clone(),
        source: "published".to_owned(),
        created: now() / 1000,
        sha512: None,
        user: user_of_published_root(step),
    };
    let write = Write {
        changes: vec![Change::List(entry)],
        ..Write::default()
    };
    Ok(step.journal().write(write).await?)
}
