//! Checks that a step still finds what it was planned for. Recovery and undo pass through here too.
//!
//! A step whose guard does not hold fails before it acts, and is not undone. An undo leaves alone what has become
//! somebody else's, and takes back the rest.

use std::borrow::Cow;

use hostler_core::domain::{Definition, Edit, Part, State};
use hostler_core::operation::StepFailure;
use hostler_core::plan::{Action, DomainAction, Guard};
use hostler_core::problem::{Problem, Reason};

use super::context::StepContext;
use super::present::Present;

/// The step's action or its undo, as far as the guards allow it. `None` if an undo has nothing left to do.
pub async fn permitted_action<'a>(step: &'a StepContext<'_>) -> Result<Option<Cow<'a, Action>>, Problem> {
    let guards: Vec<&Guard> = step
        .planned()
        .guards
        .iter()
        .filter(|guard| applies(step, guard))
        .collect();
    // A step of the stores has neither guards nor a domain.
    let present = if guards.is_empty() {
        Present::default()
    } else {
        Present::look(step.host(), step.domain(), &guards).await?
    };
    let mut action = Some(Cow::Borrowed(step.action()));
    for guard in guards {
        let Some(change) = present.change_against(guard) else {
            continue;
        };
        if !step.is_undo() {
            let failure = step.is_first_attempt().then_some(StepFailure::Guarded);
            step.handle()
                .update(|operation| operation.steps[step.index()].failure = failure);
            let message = format!("the host has changed since the plan was made: {change}");
            return Err(Problem::new(Reason::StepFailed, message));
        }
        step.handle().warn(format!("{change}, so the undo leaves it alone"));
        action = action
            .and_then(|action| without_subject_of(guard, &action))
            .map(Cow::Owned);
    }
    step.begin_to_act();
    Ok(action)
}

fn applies(step: &StepContext<'_>, guard: &Guard) -> bool {
    match guard {
        Guard::Domain { .. } | Guard::Drive { .. } | Guard::Setting { .. } => true,
        Guard::Power { .. } | Guard::Disks { .. } => !step.is_undo(),
        Guard::Parts { .. } | Guard::NoSnapshots => step.is_first_attempt(),
        // An undo opens other files than its step does.
        Guard::File { .. } | Guard::Mount { .. } if step.is_undo() => false,
        // A reboot of the host may renumber its devices, so a recovered boot or plug gets a whole storage check instead.
        Guard::File { .. } => !step.is_recovering(),
        Guard::Mount { .. } => true,
    }
}

/// Of a change of the definition, the edits of other parts remain. Any other action is about the guard's subject alone.
fn without_subject_of(guard: &Guard, action: &Action) -> Option<Action> {
    let Action::Domain(DomainAction::Redefine(edits)) = action else {
        return None;
    };
    let subject = match guard {
        Guard::Drive { target, .. } => vec![Part::drive(target)],
        Guard::Setting { parts, .. } | Guard::Parts { parts, .. } => parts.clone(),
        Guard::Domain { .. }
        | Guard::Power { .. }
        | Guard::Disks { .. }
        | Guard::NoSnapshots
        | Guard::File { .. }
        | Guard::Mount { .. } => return None,
    };
    let is_about_another = |edit: &&Edit| !subject.contains(edit.part());
    let rest: Vec<Edit> = edits.iter().filter(is_about_another).cloned().collect();
    (!rest.is_empty()).then(|| DomainAction::Redefine(rest).into())
}

/// The host takes a change to a guest as done if no guest runs. One that somebody saved meanwhile comes back as it was,
/// so `has_change` must hold for it.
pub async fn check_is_in_saved_guest(
    step: &StepContext<'_>,
    has_change: impl Fn(&Definition) -> bool,
) -> Result<(), Problem> {
    if step.is_undo() || step.state().await? != State::Saved {
        return Ok(());
    }
    let domain = step.host().domain(step.domain()).await?;
    if domain
        .and_then(|domain| domain.live)
        .is_none_or(|saved| has_change(&saved))
    {
        return Ok(());
    }
    let message = "somebody else saved the guest before it took the change, and it will come back without it";
    Err(Problem::new(Reason::StepFailed, message))
}
