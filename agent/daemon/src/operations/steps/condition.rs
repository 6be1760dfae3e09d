//! Whether a fallback step is called for.

use hostler_core::operation::Operation;
use hostler_core::plan::{Condition, Loads};
use hostler_core::problem::Problem;

use super::context::StepContext;

/// The answer goes on record before the step acts, since a guest that the step has taken down holds no tray shut.
pub async fn holds(step: &StepContext<'_>) -> Result<bool, Problem> {
    let Some(condition) = &step.planned().condition else {
        return Ok(true);
    };
    let (handle, index) = (step.handle(), step.index());
    if let Some(held) = handle.read(|operation| operation.steps[index].condition_held) {
        return Ok(held);
    }
    let holds = match condition {
        Condition::TrayStaysLocked(loads) => lacks_a_medium(step, loads).await?,
        Condition::FallbackBegan => {
            let was_taken =
                |operation: &Operation| operation.steps[..index].last().is_some_and(|it| !it.was_passed_over());
            handle.read(was_taken)
        }
    };
    handle.update(|operation| operation.steps[index].condition_held = Some(holds));
    if holds {
        step.execution().record().await?;
    }
    Ok(holds)
}

async fn lacks_a_medium(step: &StepContext<'_>, loads: &Loads) -> Result<bool, Problem> {
    // With no guest, the persistent definition decides, and that has the files.
    let Some(live) = step.host().running(step.domain()).await? else {
        return Ok(false);
    };
    let is_loaded = |drive: &str, file| live.drive(drive).is_some_and(|drive| drive.holds(file));
    Ok(!loads.iter().all(|(drive, file)| is_loaded(drive, file.as_ref())))
}
