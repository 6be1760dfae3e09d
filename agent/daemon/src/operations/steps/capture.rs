//! The steps around the instant of a snapshot.
//!
//! A freeze is on record as a step before it is asked for, and its undo is a thaw. So whichever way recovery goes, it
//! comes to a thaw within a step or two.

use hostler_core::domain::State;
use hostler_core::layers::Layer;
use hostler_core::plan::{Action, Guard};
use hostler_core::power::Cause;
use hostler_core::problem::Problem;
use hostler_core::record::{Change, Record};
use hostler_core::snapshot::Consistency;

use super::context::StepContext;
use super::files::showing_progress;
use crate::errors::with_causes;
use crate::host::HostErrorKind;
use crate::journal::Write;
use crate::operations::handle::Filesystems;

pub async fn freeze(step: &StepContext<'_>) -> Result<(), Problem> {
    // A guest that an earlier attempt froze refuses to freeze again, and has stood still for long enough.
    if step.is_recovering() {
        step.host().thaw(step.domain()).await.ok();
    }
    match step.host().freeze(step.domain()).await {
        Ok(()) => step.handle().note_filesystems(Filesystems::Frozen),
        Err(error) if error.kind() == HostErrorKind::Unreachable => return Err(error.into()),
        Err(error) => {
            let why = with_causes(&error);
            step.handle()
                .warn(format!("{why}, so the disks are captured as after a cut of the power"));
        }
    }
    Ok(())
}

pub async fn seal(step: &StepContext<'_>, overlays: &[Layer]) -> Result<(), Problem> {
    let (host, name) = (step.host(), step.domain());
    host.seal(name, overlays).await?;
    if step.handle().filesystems() == Filesystems::Unknown {
        let sighting = host.sighting(name).await?;
        let lost_power = matches!(sighting.cause, Cause::Destroyed | Cause::Crashed | Cause::Panicked);
        // A guest that was to be captured running may have gone down only after an earlier attempt.
        let was_off = step.planned().guards.contains(&Guard::Power { state: State::Off });
        if was_off && !lost_power {
            step.handle().note_filesystems(Filesystems::Found(Consistency::Clean));
        }
    }
    Ok(())
}

pub async fn thaw(step: &StepContext<'_>) -> Result<(), Problem> {
    match step.host().thaw(step.domain()).await {
        // Only filesystems that were still frozen now were so at the instant.
        Ok(was_frozen) if was_frozen && step.handle().filesystems() == Filesystems::Frozen => {
            step.handle()
                .note_filesystems(Filesystems::Found(Consistency::Quiesced));
            Ok(())
        }
        Ok(_) => Ok(()),
        Err(error) if error.kind() == HostErrorKind::Unreachable => Err(error.into()),
        Err(error) => owe_thaw(step, &with_causes(&error)).await,
    }
}

async fn owe_thaw(step: &StepContext<'_>, why: &str) -> Result<(), Problem> {
    step.handle()
        .warn(format!("{why}; the agent keeps asking it until it does"));
    let stored = step.journal().record(step.workspace());
    let Some(record) = stored.as_deref().or(step.plan().record_of(step.workspace())) else {
        return Ok(());
    };
    let owing = Record {
        thaw_owed: true,
        ..record.clone()
    };
    let write = Write {
        changes: vec![Change::Save(Box::new(owing))],
        ..Write::default()
    };
    Ok(step.journal().write(write).await?)
}

pub async fn await_copies(step: &StepContext<'_>) -> Result<(), Problem> {
    let has_sealed = |action: &Action| matches!(action, Action::Seal(overlays) if !overlays.is_empty());
    let was_frozen = step.handle().filesystems() == Filesystems::Found(Consistency::Quiesced);
    if !was_frozen && step.plan().actions().any(has_sealed) {
        let warning = "no guest agent froze the filesystems, so the copied disks are a moment newer than the others";
        step.handle().warn(warning.to_owned());
    }
    let wait = |progress| async { Ok(step.host().await_copies(step.domain(), progress).await?) };
    showing_progress(step, wait).await
}

/// Adds to a record that is about to be committed what only the running of the plan has shown. What an earlier run of
/// the agent found is lost, and such a snapshot claims the least.
pub fn add_findings(step: &StepContext<'_>, record: &mut Record) {
    let stored = step.journal().record(&record.name);
    record.thaw_owed = record.is_current() && stored.as_ref().is_some_and(|stored| stored.thaw_owed);
    for snapshot in &mut record.snapshots {
        let recorded = stored.as_ref().and_then(|stored| stored.snapshot(&snapshot.name));
        snapshot.consistency = match (recorded, step.handle().filesystems()) {
            (Some(recorded), _) => recorded.consistency,
            (None, Filesystems::Found(consistency)) => consistency,
            (None, Filesystems::Unknown | Filesystems::Frozen) => snapshot.consistency,
        };
    }
}
