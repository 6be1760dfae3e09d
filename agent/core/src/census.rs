//! What `admit` is told of the whole host: its capacity, and every workspace.
//!
//! A workspace that an operation is changing counts as the more that it may come to. That operation may still fail, so
//! what it would free is not free yet, and what it would take is taken already.

use std::collections::BTreeMap;

use crate::domain::State;
use crate::effect::EffectKind;
use crate::facts::{Facts, Workspace};
use crate::policy::Decision;
use crate::units::Size;

#[derive(Clone, Debug, Default)]
pub struct Census {
    cpus: Option<u32>,
    memory: Option<Size>,
    workspaces: BTreeMap<Option<String>, Workspace>,
}

impl Census {
    pub fn new(cpus: Option<u32>, memory: Option<Size>, present: Vec<Workspace>, promised: Vec<Workspace>) -> Self {
        let by_name = present.into_iter().map(|workspace| (workspace.name.clone(), workspace));
        let mut workspaces: BTreeMap<_, _> = by_name.collect();
        for planned in promised {
            let counted = match workspaces.remove(&planned.name) {
                Some(present) => while_changing(present, planned),
                None if state_of(&planned) == Some(State::Absent) => continue,
                None => planned,
            };
            workspaces.insert(counted.name.clone(), counted);
        }
        Self {
            cpus,
            memory,
            workspaces,
        }
    }

    /// Adds the host to the facts of an `admit`, without the workspace that they are about.
    pub fn add_to(&self, facts: &mut Facts) {
        let own = facts.workspace.as_ref().and_then(|workspace| workspace.name.as_ref());
        let former = former_name(facts);
        let is_another = |other: &&Workspace| other.name.as_ref() != own && other.name.as_ref() != former;
        let others = self.workspaces.values().filter(is_another).cloned().collect();
        let host = facts.host.get_or_insert_default();
        host.workspaces = Some(others);
        host.cpus = self.cpus;
        host.memory = self.memory.map(|memory| memory.0);
    }
}

/// The workspaces as the plan with these decisions leaves them. One that it ends is `absent`.
pub fn promised_by(decisions: &[Decision]) -> Vec<Workspace> {
    let promised = |decision: &Decision| {
        let Facts { workspace, plan, .. } = &decision.snapshot;
        let planned = match &plan.as_ref()?.workspace {
            Some(planned) => planned.clone(),
            None => Workspace {
                state: Some(State::Absent.to_string()),
                ..workspace.clone()?
            },
        };
        Some(Workspace {
            disks: None,
            spec: None,
            ..planned
        })
    };
    decisions.iter().filter_map(promised).collect()
}

/// The name from which `adopt` moves the record of a domain that was renamed.
fn former_name(facts: &Facts) -> Option<&String> {
    let mut effects = facts.plan.as_ref()?.effects.as_ref()?.iter();
    let adoption = effects.find(|effect| effect.kind.as_deref() == Some(EffectKind::Adopt.as_str()))?;
    adoption.before.as_ref()
}

fn state_of(workspace: &Workspace) -> Option<State> {
    workspace.state.as_deref()?.parse().ok()
}

fn while_changing(present: Workspace, planned: Workspace) -> Workspace {
    let is_active = |workspace| state_of(workspace).is_some_and(State::is_active);
    let state = if is_active(&planned) {
        planned.state.clone()
    } else if is_active(&present) {
        Some(State::ShuttingDown.to_string())
    } else {
        present.state
    };
    let labels = present.labels.into_iter().chain(planned.labels.clone()).flatten();
    Workspace {
        state,
        labels: Some(labels.collect()),
        cpus: present.cpus.max(planned.cpus),
        memory: present.memory.max(planned.memory),
        ..planned
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shown(present: Value, promised: Value, own: &str) -> Value {
        let [present, promised] = [present, promised].map(|list| serde_json::from_value(list).unwrap());
        let mut facts: Facts = serde_json::from_value(json!({ "workspace": { "name": own } })).unwrap();
        Census::new(Some(8), None, present, promised).add_to(&mut facts);
        json!(facts.host)
    }

    #[test]
    fn a_workspace_that_takes_a_new_name_is_not_among_the_others_under_its_old_one() {
        let present = serde_json::from_value(json!([{ "name": "old" }, { "name": "other" }])).unwrap();
        let effects = json!([{ "kind": "adopt", "before": "old", "after": "new" }]);
        let facts = json!({ "workspace": { "name": "new" }, "plan": { "effects": effects } });
        let mut facts: Facts = serde_json::from_value(facts).unwrap();
        Census::new(None, None, present, Vec::new()).add_to(&mut facts);
        assert_eq!(json!(facts.host), json!({ "workspaces": [{ "name": "other" }] }));
    }

    #[test]
    fn what_an_operation_takes_is_taken_and_what_it_frees_is_not_yet_free() {
        let present = json!([
            { "name": "a", "state": "running", "cpus": 4, "memory": 1, "labels": { "hold": "x" } },
            { "name": "b", "state": "off", "cpus": 1 },
            { "name": "own", "state": "off" },
        ]);
        let promised = json!([
            { "name": "a", "state": "off", "cpus": 2, "memory": 2, "labels": { "owner": "ada" } },
            { "name": "b", "state": "running", "cpus": 1 },
            { "name": "gone", "state": "absent" },
            { "name": "new", "state": "off" },
        ]);
        let workspaces = json!([
            { "name": "a", "state": "shutting-down", "cpus": 4, "memory": 2, "labels": { "hold": "x", "owner": "ada" } },
            { "name": "b", "state": "running", "cpus": 1, "labels": {} },
            { "name": "new", "state": "off" },
        ]);
        assert_eq!(
            shown(present, promised, "own"),
            json!({ "cpus": 8, "workspaces": workspaces })
        );
    }
}
