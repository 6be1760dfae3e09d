//! The gate between planning and doing.

use std::ops::Deref;

use super::authority;
use super::context::Context;
use super::report::{Outcome, Plan};
use crate::policy::{Answer, Decision, Hook};
use crate::problem::{Problem, Reason, SubjectKind};
use crate::remedy::{Choice, RequestField};

/// A plan that nothing refused. Only [`approve`] makes one; the journal stores it and reads it back.
#[derive(Clone, Debug)]
pub struct Approved(Plan);

impl Approved {
    /// Only for a plan that was approved before: one that the journal reads back, or the first step of one.
    pub fn restore(plan: Plan) -> Self {
        Self(plan)
    }
}

impl Deref for Approved {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

#[derive(Debug)]
pub struct Refused {
    /// As far as it got.
    pub plan: Plan,
    pub problem: Problem,
}

/// Approves a plan that holds no refusal, is the one that was expected, is within the caller's rights and its ceiling,
/// and passes `admit` for each workspace that it changes.
pub fn approve(mut plan: Plan, context: &Context) -> Result<Approved, Box<Refused>> {
    let result = check(&mut plan, context);
    let of_policy: Vec<String> = plan.report.decisions.iter().flat_map(Decision::warnings).collect();
    for warning in of_policy {
        plan.report.warn(warning);
    }
    match result {
        Ok(()) => Ok(Approved(plan)),
        Err(problem) => Err(Box::new(Refused { plan, problem })),
    }
}

fn check(plan: &mut Plan, context: &Context) -> Result<(), Problem> {
    if let Some(refusal) = plan.report.refusal.take() {
        return Err(refusal);
    }
    check_expected(plan, context)?;
    for effect in &plan.report.effects {
        authority::check(effect, context)?;
    }
    check_ceiling(plan)?;
    check_admitted(plan, context)
}

fn check_expected(plan: &Plan, context: &Context) -> Result<(), Problem> {
    match (&context.request.expect_plan, &plan.report.digest) {
        (Some(expected), Some(digest)) if expected != digest => {
            let (expected, digest) = (expected.short(), digest.short());
            let message = format!(
                "refused: the plan has changed: its digest begins with {digest}, and {expected} was expected; \
                 look at a new dry run"
            );
            Err(Problem::new(Reason::PlanChanged, message))
        }
        _ => Ok(()),
    }
}

fn check_ceiling(plan: &mut Plan) -> Result<(), Problem> {
    let class = plan.disruption();
    let ceiling = plan.report.ceiling.filter(|ceiling| class > *ceiling);
    let step = plan.steps.iter().find(|step| step.disruption == class);
    let Some((ceiling, step)) = ceiling.zip(step) else {
        return Ok(());
    };
    for target in &mut plan.report.targets {
        if target.disruption > ceiling {
            target.outcome = Some(Outcome::Refused);
        }
    }
    let workspace = step.workspace.as_ref().map(|name| format!(" for `{name}`"));
    let message = format!(
        "refused by the ceiling `{ceiling}`: the plan{} is of class `{class}` ({})",
        workspace.unwrap_or_default(),
        step.summary
    );
    let raise = Choice::new(RequestField::MaxDisruption, class);
    let problem = Problem::new(Reason::AboveCeiling, message).retry_with([raise]);
    Err(match &step.workspace {
        Some(name) => problem.about(SubjectKind::Workspace, name),
        None => problem,
    })
}

/// Every workspace is put to `admit`, so that a dry run shows each refusal.
fn check_admitted(plan: &mut Plan, context: &Context) -> Result<(), Problem> {
    let mut result = Ok(());
    for mut facts in std::mem::take(&mut plan.report.admissions) {
        if let Some(census) = &context.world.census {
            census.add_to(&mut facts);
        }
        let decision = Decision::ask(context.policy, Hook::Admit, facts);
        if decision.verdict != Answer::Allow {
            result = result.and(Err(decision.refusal()));
            for target in &mut plan.report.targets {
                if decision.workspace() == Some(&*target.name) {
                    target.outcome = Some(Outcome::Refused);
                }
            }
        }
        plan.report.decisions.push(decision);
    }
    result
}
