//! Plans the stores and each workspace of a request, and joins their sections into one plan.

use super::context::{Context, Inputs};
use super::policy_log::PolicyLog;
use super::report::{Outcome, Plan, Report, Target};
use super::section::Section;
use super::step::{Action, Step};
use super::{effects, stores, verbs, workspace};
use crate::problem::SubjectKind;
use crate::request::Disruption;

/// Plans the request. A plan that holds a refusal is not approved.
pub fn plan(context: &Context) -> Plan {
    let verb = verbs::of(context.request);
    let implied = verb.ceiling(context.world.workspaces.first());
    let ceiling = context.request.ceiling.unwrap_or(implied);
    let mut report = Report {
        ceiling: Some(ceiling),
        ..Report::default()
    };
    let mut sections = match verb.store_intent(context) {
        Ok(intent) => vec![stores::plan(context, ceiling, intent)],
        Err(problem) => {
            report.refusal = Some(problem);
            return join(context, Vec::new(), report);
        }
    };

    let mut policy = PolicyLog::new(context.policy);
    // The source of a clone comes first, since the clone is made of the layers that it seals.
    let mut in_order: Vec<_> = context.world.workspaces.iter().collect();
    in_order.sort_by_key(|observed| context.request.source() != Some(&observed.name));
    for observed in in_order {
        let inputs = Inputs {
            context,
            ceiling,
            workspace: observed,
        };
        match workspace::plan(inputs, &*verb, &mut policy) {
            Ok((section, target)) => {
                sections.push(section);
                report.targets.push(target);
            }
            Err(mut problem) => {
                if problem.subject.is_none() {
                    problem = problem.about(SubjectKind::Workspace, &observed.name);
                }
                report.refusal.get_or_insert(problem);
                report.targets.push(Target {
                    outcome: Some(Outcome::Refused),
                    ..Target::new(observed.name.clone(), Some(observed.state()))
                });
            }
        }
    }
    report.decisions = policy.into_decisions();
    join(context, sections, report)
}

/// One commit changes all records at once, between the steps that can be undone and those that tidy up.
fn join(context: &Context, sections: Vec<Section>, mut report: Report) -> Plan {
    let mut steps = Vec::new();
    let mut changes = Vec::new();
    let mut after_commit = Vec::new();
    let mut contents = Vec::new();
    let mut irreversible = false;
    for section in sections {
        steps.extend(section.steps.before_commit);
        after_commit.extend(section.steps.after_commit);
        irreversible |= section.steps.irreversible;
        changes.extend(section.changes);
        contents.extend(section.contents);
        report.effects.extend(section.effects);
        report.admissions.extend(section.admission);
        for warning in section.warnings {
            report.warn(warning);
        }
    }
    if report.refusal.is_none() {
        report.digest = Some(effects::digest(&report.effects, &context.world.workspaces, &contents));
    }
    if !changes.is_empty() {
        steps.push(Step {
            workspace: context.request.workspace().cloned(),
            ..Step::new(Disruption::None, "update the records", Action::Commit(changes))
        });
    }
    let can_be_undone = |step: &&Step| !irreversible && step.disruption < Disruption::Destroy;
    let undoable = steps.iter().take_while(can_be_undone).count();
    steps.extend(after_commit);
    Plan {
        steps,
        undoable,
        report,
    }
}
