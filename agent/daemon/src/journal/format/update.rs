//! What one write adds to an operation that is stored already.

use hostler_core::operation::Operation;
use serde::{Deserialize, Serialize};

use super::convert::{Stored, declare_struct};
use super::effect::Effect;
use super::json::Damage;
use super::operation::{Status, Step, Target};
use super::policy::Decision;
use super::problem::Problem;
use super::request::Disruption;
use super::values::Digest;

declare_struct! {
    /// The operation's new state, and those items of its lists that are new or have changed.
    #[serde(deny_unknown_fields)]
    Update {
        status: Status,
        disruption: Option<Disruption>,
        ceiling: Option<Disruption>,
        ended: Option<i64>,
        problem: Option<Problem>,
        recovered: bool,
    } if_set {
        plan_digest: Digest,
        targets: ListUpdate<Target>,
        effects: ListUpdate<Effect>,
        steps: ListUpdate<Step>,
        decisions: ListUpdate<Decision>,
        warnings: ListUpdate<String>,
    }
}

impl Update {
    /// What turns `old` into `new`.
    pub fn between(old: &Operation, new: &Operation) -> Self {
        let Operation {
            // These are fixed when the operation is submitted.
            id: _,
            request_id: _,
            verb: _,
            subject: _,
            caller: _,
            dry_run: _,
            created: _,

            status,
            disruption,
            ceiling,
            ended,
            problem,
            recovered,
            plan_digest,
            targets,
            effects,
            steps,
            decisions,
            warnings,
        } = new;
        Self {
            status: Stored::store(status),
            disruption: Stored::store(disruption),
            ceiling: Stored::store(ceiling),
            ended: *ended,
            problem: Stored::store(problem),
            recovered: *recovered,
            plan_digest: Stored::store(plan_digest),
            targets: ListUpdate::between(&old.targets, targets),
            effects: ListUpdate::between(&old.effects, effects),
            steps: ListUpdate::between(&old.steps, steps),
            decisions: ListUpdate::between(&old.decisions, decisions),
            warnings: ListUpdate::between(&old.warnings, warnings),
        }
    }

    pub fn apply(self, operation: &mut Operation) -> Result<(), Damage> {
        let Self {
            status,
            disruption,
            ceiling,
            ended,
            problem,
            recovered,
            plan_digest,
            targets,
            effects,
            steps,
            decisions,
            warnings,
        } = self;
        operation.status = status.load();
        operation.disruption = disruption.load();
        operation.ceiling = ceiling.load();
        operation.ended = ended;
        operation.problem = problem.load();
        operation.recovered = recovered;
        operation.plan_digest = plan_digest.load();
        ListUpdate::apply(targets, &mut operation.targets)?;
        ListUpdate::apply(effects, &mut operation.effects)?;
        ListUpdate::apply(steps, &mut operation.steps)?;
        ListUpdate::apply(decisions, &mut operation.decisions)?;
        ListUpdate::apply(warnings, &mut operation.warnings)
    }
}

/// A list's new length, and the items that differ, each with its index.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ListUpdate<S> {
    length: usize,
    items: Vec<(usize, S)>,
}

impl<S: Stored<Core: PartialEq>> ListUpdate<S> {
    /// `None` if the list is as it was.
    fn between(old: &[S::Core], new: &[S::Core]) -> Option<Self> {
        let mut items = Vec::new();
        for (index, item) in new.iter().enumerate() {
            if old.get(index) != Some(item) {
                items.push((index, S::store(item)));
            }
        }
        let length = new.len();
        let differs = !items.is_empty() || length != old.len();
        differs.then_some(Self { length, items })
    }

    fn apply(update: Option<Self>, list: &mut Vec<S::Core>) -> Result<(), Damage> {
        let Some(Self { length, items }) = update else {
            return Ok(());
        };
        list.truncate(length);
        for (index, item) in items {
            if index == list.len() {
                list.push(item.load());
            } else {
                *list.get_mut(index).ok_or(Damage::Gap)? = item.load();
            }
        }
        if list.len() != length {
            return Err(Damage::Gap);
        }
        Ok(())
    }
}

#[cfg(test)]
impl<S: super::coverage::Sample> super::coverage::Sample for ListUpdate<S> {
    fn cover(&self, place: &str, coverage: &mut super::coverage::Coverage) {
        self.items.cover(place, coverage);
    }
}
