//! Changes to a domain, with the checks that come before a boot and before a cut of the power.

use hostler_core::domain::{Definition, Pause, State};
use hostler_core::facts::{Attempt, Facts};
use hostler_core::plan::DomainAction;
use hostler_core::policy::{Answer, Decision, ForcePermit, Hook};
use hostler_core::problem::{Problem, Reason};
use hostler_core::remedy::{Choice, RequestField};

use super::context::StepContext;
use super::guards;
use crate::host::TpmState;

pub async fn change_domain(step: &StepContext<'_>, action: &DomainAction) -> Result<(), Problem> {
    match action {
        DomainAction::PowerOff(permit) => cut_power_as_planned(step, permit).await,
        DomainAction::Boot { .. } => boot(step, action).await,
        DomainAction::Hibernate => {
            apply(step, action).await?;
            step.report(|target| target.shutdown_method = Some("hibernate".to_owned()));
            Ok(())
        }
        DomainAction::Plug { target, .. } => {
            if step.is_recovering() && !step.is_undo() {
                check_storage_again(step).await?;
            }
            apply(step, action).await?;
            guards::check_is_in_saved_guest(step, |saved| saved.drive(target).is_some()).await
        }
        DomainAction::Unplug { target } => {
            apply(step, action).await.map_err(|problem| match problem.reason {
                Reason::TimedOut if !step.is_undo() => problem.retry_with([Choice::new(RequestField::NextBoot, true)]),
                _ => problem,
            })?;
            guards::check_is_in_saved_guest(step, |saved| saved.drive(target).is_none()).await
        }
        DomainAction::Tune(tuning) => {
            apply(step, action).await?;
            let has_it = |saved: &Definition| saved.tuning_of(&tuning.subject).is_none_or(|its| its == *tuning);
            guards::check_is_in_saved_guest(step, has_it).await
        }
        DomainAction::Define { .. }
        | DomainAction::Redefine(_)
        | DomainAction::Undefine { .. }
        | DomainAction::Resume
        | DomainAction::Grow { .. }
        | DomainAction::BeginCopies(_)
        | DomainAction::AbortCopies
        | DomainAction::ReplaceState { .. } => apply(step, action).await,
    }
}

async fn apply(step: &StepContext<'_>, action: &DomainAction) -> Result<(), Problem> {
    let name = step.workspace();
    // An undo may undefine the domain of a workspace that lives on, which will want its TPM again.
    let lives_on = step.is_undo() && step.journal().record(name).is_some_and(|record| record.is_current());
    let tpm = if lives_on { TpmState::Keep } else { TpmState::Delete };
    Ok(step.host().change_domain(step.domain(), action, tpm).await?)
}

async fn boot(step: &StepContext<'_>, action: &DomainAction) -> Result<(), Problem> {
    let (state, pause) = step.host().state(step.domain()).await?;
    // Hostler neither pauses nor saves a guest that an undo would boot.
    if step.is_undo() && (state == State::Saved || pause == Some(Pause::User)) {
        let name = step.workspace();
        step.handle()
            .warn(format!("`{name}` is {state}, and the undo leaves it so"));
        return Ok(());
    }
    if state.is_active() {
        return apply(step, action).await;
    }
    if step.is_undo() || step.is_recovering() {
        check_storage_again(step).await?;
    }
    apply(step, action).await?;
    // What waited for a boot has had it.
    step.report(|target| target.deferred = false);
    Ok(())
}

/// Time has passed since planning, or the disks are not the ones that were checked.
async fn check_storage_again(step: &StepContext<'_>) -> Result<(), Problem> {
    let stored = step.journal().record(step.workspace()).as_deref().cloned();
    let planned = step.plan().record_of(step.workspace()).cloned();
    let record = if step.is_undo() {
        stored.or(planned)
    } else {
        planned.or(stored)
    };
    let Some(record) = record else {
        return Ok(());
    };
    let execution = step.execution();
    let planner = &execution.tools.planner;
    planner
        .check_storage(step.handle(), execution.plugins, record, step.amendment())
        .await
}

/// The verdict goes on record first. If it cannot, the reply and the log have it.
pub async fn cut_power(step: &StepContext<'_>, permit: &ForcePermit) -> Result<(), Problem> {
    tracing::warn!(workspace = %step.workspace(), "cutting the power, by {permit}");
    let verdict = format!("the verdict to cut the power ({permit})");
    step.execution().record_or_warn(&verdict).await;
    apply(step, &DomainAction::PowerOff(permit.clone())).await?;
    step.show("force");
    // Callers must learn of a cut of the power, also of one that an undo made.
    step.report(|target| target.shutdown_method = Some("force".to_owned()));
    Ok(())
}

/// A verdict from before a restart of the agent may be stale, so then `escalate` must confirm it.
async fn cut_power_as_planned(step: &StepContext<'_>, permit: &ForcePermit) -> Result<(), Problem> {
    let state = step.state().await?;
    if !step.is_recovering() || matches!(state, State::Absent | State::Off) {
        return cut_power(step, permit).await;
    }
    let facts = Facts {
        attempt: Some(Attempt {
            methods: Some(Vec::new()),
            elapsed_ms: Some(0),
            deadlines: Some(1),
        }),
        ..facts_of_shutdown(step, state).unwrap_or_default()
    };
    let decision = step.ask(Hook::Escalate, facts).await;
    match decision.force_permit() {
        Some(permit) => cut_power(step, &permit).await,
        None => Err(gave_up(&decision, "the agent restarted before it cut the power")),
    }
}

/// The facts on which `shutdown` decided for this workspace, with the state that it has now.
fn facts_of_shutdown(step: &StepContext<'_>, state: State) -> Option<Facts> {
    let is_wanted =
        |decision: &&Decision| decision.hook == Hook::Shutdown && decision.workspace() == Some(step.workspace());
    step.handle().read(|operation| {
        let decision = operation.decisions.iter().find(is_wanted)?;
        Some(in_state(&decision.snapshot, state))
    })
}

pub fn report_shutdown_method(step: &StepContext<'_>, method: &str) {
    step.show(method);
    if !step.is_undo() {
        step.report(|target| target.shutdown_method = Some(method.to_owned()));
    }
}

pub fn in_state(facts: &Facts, state: State) -> Facts {
    let mut facts = facts.clone();
    facts.workspace.get_or_insert_default().state = Some(state.to_string());
    facts
}

/// The problem of a guest that stays up, because `escalate` gave no permit to cut its power.
pub fn gave_up(decision: &Decision, what_happened: &str) -> Problem {
    let plugin = decision.plugin.as_deref().unwrap_or_default();
    let why = match decision.verdict {
        Answer::Force => format!("policy `{plugin}` answered `force`, but --never-force is never overridden"),
        _ => format!("policy `{plugin}` gave up: {}", decision.reason),
    };
    Problem::new(Reason::TimedOut, format!("{what_happened}, and {why}"))
}
