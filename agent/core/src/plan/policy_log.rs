//! Asks policy, and keeps its decisions for the operation's record, those that refuse included.

use crate::facts::Facts;
use crate::policy::{Decision, Hook, Policy};

pub struct PolicyLog<'a> {
    policy: &'a dyn Policy,
    decisions: Vec<Decision>,
}

impl<'a> PolicyLog<'a> {
    pub fn new(policy: &'a dyn Policy) -> Self {
        Self {
            policy,
            decisions: Vec::new(),
        }
    }

    pub fn ask(&mut self, hook: Hook, facts: Facts) -> Decision {
        let decision = Decision::ask(self.policy, hook, facts);
        self.keep(decision.clone());
        decision
    }

    /// What policy would answer if it came to that. The answer permits nothing, and is not kept.
    pub fn foresee(&self, hook: Hook, facts: Facts) -> Decision {
        Decision {
            preview: true,
            ..Decision::ask(self.policy, hook, facts)
        }
    }

    pub fn keep(&mut self, decision: Decision) {
        self.decisions.push(decision);
    }

    pub fn into_decisions(self) -> Vec<Decision> {
        self.decisions
    }
}
