//! Making files, and having the collector remove them.

use std::time::Duration;

use hostler_core::names::{Digest, HostPath};

use hostler_core::plan::{Action, FileAction};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Record, Shelf};
use hostler_core::request::Disruption;

use super::context::StepContext;
use crate::host::Progress;
use crate::operations::collector::{Collector, Holder, Removal};

/// How often callers are told how far a copy has come.
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

pub async fn change(step: &StepContext<'_>, action: &FileAction) -> Result<(), Problem> {
    if let FileAction::RemoveFolder(folder) = action
        && let Some(user) = collector(step)
            .files
            .domain_with(step.workspace(), &Record::nvram_in(folder))
            .await?
    {
        let warning = format!("{folder} is kept, because the domain `{user}` has its NVRAM there");
        step.handle().warn(warning);
        return Ok(step.host().write_description(folder, None).await?);
    }
    let change = |progress| async { Ok(step.host().change_files(action, progress).await?) };
    showing_progress(step, change).await
}

fn collector<'a>(step: &'a StepContext<'_>) -> &'a Collector {
    &step.execution().tools.collector
}

/// Runs `work`, and shows callers how far it says that it has come.
pub async fn showing_progress<Work: Future<Output = Result<(), Problem>>>(
    step: &StepContext<'_>,
    work: impl FnOnce(Progress) -> Work,
) -> Result<(), Problem> {
    let progress = Progress::default();
    let mut watcher = progress.subscribe();
    let show_progress = async {
        while watcher.changed().await.is_ok() {
            let so_far = *watcher.borrow_and_update();
            step.handle()
                .update(|operation| operation.steps[step.index()].progress = so_far);
            tokio::time::sleep(PROGRESS_EVERY).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        result = work(progress) => result,
        never = show_progress => never,
    }
}

pub async fn remove(step: &StepContext<'_>, path: &HostPath) -> Result<(), Problem> {
    let result = remove_unless_used(step, path).await;
    forgive_leftover(step, result)
}

pub async fn remove_if_blank(step: &StepContext<'_>, path: &HostPath) -> Result<(), Problem> {
    if step.host().is_blank(path).await? {
        return remove_unless_used(step, path).await;
    }
    let warning = format!("a guest has written to {path}, so it stays; it returns when its serial is used again");
    step.handle().warn(warning);
    Ok(())
}

pub async fn unstore(step: &StepContext<'_>, shelf: Shelf, digest: &Digest) -> Result<(), Problem> {
    let result = collector(step).stores.remove(shelf, digest, step.handle()).await;
    match result {
        Ok(Removal::StillNeeded) => step.show("kept for now: something still refers to it"),
        Ok(Removal::Gone) | Err(_) => step.show(""),
    }
    forgive_leftover(step, result.map(drop))
}

/// A file that is left over after the commit does not make the operation a failure. It is tried again later.
fn forgive_leftover(step: &StepContext<'_>, result: Result<(), Problem>) -> Result<(), Problem> {
    let is_tidying = step.execution().is_past_commit(step.index()) && step.planned().disruption == Disruption::None;
    match result {
        Err(problem) if is_tidying && problem.reason != Reason::HostUnavailable => {
            step.handle().warn(problem.message);
            Ok(())
        }
        other => other,
    }
}

async fn remove_unless_used(step: &StepContext<'_>, path: &HostPath) -> Result<(), Problem> {
    let name = step.workspace();
    // A snapshot that was recorded in the middle of the plan outlasts its undo.
    if step.is_undo() && step.journal().record(name).is_some_and(|record| record.holds(path)) {
        return Ok(());
    }
    if let Some(holder) = collector(step).files.remove(name, path, &doomed_files(step)).await? {
        let kept = format!("{path} is kept, because {holder}");
        match holder {
            // The record must not forget a data disk that is still there.
            _ if is_data_disk(step, path) => return Err(Problem::new(Reason::StepFailed, kept)),
            // Its own guest lets go of it when it stops, and the record's garbage holds it until then.
            Holder::Domain(domain) if domain == **name => step.show("kept for now: the domain still refers to it"),
            Holder::Domain(_) | Holder::UnknownFile(_) => step.handle().warn(kept),
        }
    }
    let forgets_workspace = step
        .plan()
        .changes()
        .iter()
        .any(|change| matches!(change, Change::Forget(_)));
    if forgets_workspace && let Some(folder) = path.parent() {
        step.host().prune_folder(&folder).await;
    }
    Ok(())
}

/// The files that the plan removes or, if it is being taken back, that it has made.
fn doomed_files<'a>(step: &'a StepContext<'_>) -> Vec<&'a HostPath> {
    let steps = step.plan().steps.iter();
    let actions = steps.filter_map(|planned| {
        if step.is_undo() {
            planned.undo.as_ref()
        } else {
            Some(&planned.action)
        }
    });
    let removed = actions.filter_map(|action| match action {
        Action::Remove(path) => Some(path),
        _ => None,
    });
    removed.collect()
}

fn is_data_disk(step: &StepContext<'_>, path: &HostPath) -> bool {
    let record = step.journal().record(step.workspace());
    record.is_some_and(|record| record.disks.iter().any(|disk| disk.path == *path))
}
