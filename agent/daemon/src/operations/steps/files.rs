//! Making and removing files. A removal always looks afresh at what refers to the file.

use std::collections::BTreeMap;
use std::time::Duration;

use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::{Link, Look};
use hostler_core::plan::FileAction;
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Record, Shelf};
use hostler_core::request::Disruption;

use super::context::StepContext;
use crate::host::Progress;
use crate::operations::collector::Removal;

/// How often callers are told how far a copy has come.
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

pub async fn change(step: &StepContext<'_>, action: &FileAction) -> Result<(), Problem> {
    if let FileAction::RemoveFolder(folder) = action
        && let Some(user) = user_of(step, &Record::nvram_in(folder)).await?
    {
        let warning = format!("{folder} is kept, because the domain `{user}` has its NVRAM there");
        step.handle().warn(warning);
        return Ok(step.host().write_description(folder, None).await?);
    }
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
        result = step.host().change_files(action, progress) => Ok(result?),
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
    let collector = &step.execution().tools.collector;
    let result = collector.remove(shelf, digest, step.handle()).await;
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
    match user_of(step, path).await? {
        None => step.host().remove_file(path).await?,
        Some(user) => {
            let kept = format!("{path} is kept, because the domain `{user}` refers to it");
            if is_data_disk(step, path) {
                // The record must not forget a data disk that is still there.
                return Err(Problem::new(Reason::StepFailed, kept));
            } else if user == **step.workspace() {
                // Its own guest lets go of it when it stops, and the record's garbage holds it until then.
                step.show("kept for now: the domain still refers to it");
            } else {
                step.handle().warn(kept);
            }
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

fn is_data_disk(step: &StepContext<'_>, path: &HostPath) -> bool {
    let record = step.journal().record(step.workspace());
    record.is_some_and(|record| record.disks.iter().any(|disk| disk.path == *path))
}

/// Looks once more at every domain and every other record, and names one that refers to the file.
async fn user_of(step: &StepContext<'_>, path: &HostPath) -> Result<Option<String>, Problem> {
    let mut other_records = step.journal().records();
    other_records.retain(|record| record.name != *step.workspace());
    let inventory = step.host().fresh_inventory(other_records).await?;
    let looks = BTreeMap::from([(path.clone(), Look::Plain)]);
    let link = match step.host().inspect(&looks).await?.remove(path) {
        Some(file) => file.link,
        None => Link::unknown(path.clone()),
    };
    let claim = inventory.claims().find(|claim| claim.link.is_same(&link));
    Ok(claim.map(|claim| claim.owner.to_string()))
}
