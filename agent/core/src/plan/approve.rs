//! The gate between planning and doing.

use std::ops::Deref;

use super::{Context, Plan};
use crate::operation::Outcome;
use crate::policy::{Answer, Decision, Hook};
use crate::problem::{Problem, Reason};

/// A plan that nothing refused. Only [`approve`] makes one; the journal stores it and reads it back.
#[derive(Clone, Debug)]
pub struct Approved(Plan);

impl Approved {
    /// Only for the journal, which stores a plan once it is approved and reads it back after a restart.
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

/// Approves a plan that holds no refusal, is within its ceiling, and passes `admit` for each workspace that it changes.
pub fn approve(mut plan: Plan, cx: &Context) -> Result<Approved, Box<Refused>> {
    match plan
        .report
        .refusal
        .take()
        .or_else(|| above_ceiling(&mut plan, cx))
        .or_else(|| not_admitted(&mut plan, cx))
    {
        Some(problem) => Err(Box::new(Refused { plan, problem })),
        None => Ok(Approved(plan)),
    }
}

fn above_ceiling(plan: &mut Plan, cx: &Context) -> Option<Problem> {
    let (class, ceiling) = (plan.disruption(), cx.ceiling());
    let step = plan
        .steps
        .iter()
        .find(|step| step.disruption == class)
        .filter(|_| class > ceiling)?;
    for target in plan
        .report
        .targets
        .iter_mut()
        .filter(|target| target.disruption > ceiling)
    {
        target.outcome = Some(Outcome::Refused);
    }
    let workspace = step
        .workspace
        .as_ref()
        .map(|name| format!(" for `{name}`"))
        .unwrap_or_default();
    Some(Problem::new(
        Reason::AboveCeiling,
        format!(
            "refused by the ceiling `{ceiling}`: the plan{workspace} is of class `{class}` ({}); \
             pass --max-disruption {class} to allow it",
            step.summary
        ),
    ))
}

fn not_admitted(plan: &mut Plan, cx: &Context) -> Option<Problem> {
    let mut refusal = None;
    for snapshot in std::mem::take(&mut plan.report.admissions) {
        let decision = Decision::ask(cx.policy, Hook::Admit, snapshot);
        if decision.verdict != Answer::Allow {
            refusal.get_or_insert(Problem::refused_by(&decision));
            let refused = plan
                .report
                .targets
                .iter_mut()
                .filter(|target| Some(&*target.name) == decision.workspace());
            refused.for_each(|target| target.outcome = Some(Outcome::Refused));
        }
        plan.report.decisions.push(decision);
    }
    refusal
}
