//! One action of a running plan: what it may use, and how it reports.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hostler_core::domain::State;
use hostler_core::facts::Facts;
use hostler_core::names::Name;
use hostler_core::operation::Target;
use hostler_core::plan::{Action, Plan, Step};
use hostler_core::policy::{Decision, Hook};
use hostler_core::problem::Problem;

use crate::clock::now;
use crate::host::Host;
use crate::journal::Journal;
use crate::operations::execution::Execution;
use crate::operations::handle::Handle;
use crate::sync::blocking;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Do,
    Undo,
}

pub struct StepContext<'a> {
    execution: &'a Execution<'a>,
    index: usize,
    direction: Direction,
    has_acted: AtomicBool,
}

impl<'a> StepContext<'a> {
    pub fn new(execution: &'a Execution<'a>, index: usize, direction: Direction) -> Self {
        Self {
            execution,
            index,
            direction,
            has_acted: AtomicBool::new(false),
        }
    }

    pub fn execution(&self) -> &Execution<'a> {
        self.execution
    }

    pub fn host(&self) -> &dyn Host {
        &*self.execution.tools.host
    }

    pub fn journal(&self) -> &Journal {
        &self.execution.tools.journal
    }

    pub fn handle(&self) -> &Arc<Handle> {
        self.execution.handle
    }

    pub fn plan(&self) -> &Plan {
        self.execution.plan
    }

    /// The step's place in the plan.
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn planned(&self) -> &Step {
        &self.plan().steps[self.index]
    }

    /// The step's action, or its undo.
    pub fn action(&self) -> &Action {
        let step = self.planned();
        match self.direction {
            Direction::Do => &step.action,
            Direction::Undo => step.undo.as_ref().expect("only a step with an undo is undone"),
        }
    }

    pub fn is_undo(&self) -> bool {
        self.direction == Direction::Undo
    }

    pub fn is_recovering(&self) -> bool {
        self.handle().read(|operation| operation.recovered)
    }

    /// Notes that the step is about to act. It is done again if libvirtd goes away before it has answered.
    pub fn begin_to_act(&self) {
        self.has_acted.store(true, Ordering::Relaxed);
    }

    /// Whether the step is certain not to have changed anything yet.
    pub fn is_first_attempt(&self) -> bool {
        !(self.is_undo() || self.is_recovering() || self.has_acted.load(Ordering::Relaxed))
    }

    pub fn workspace(&self) -> &Name {
        let workspace = self.planned().workspace.as_ref();
        workspace.expect("an action on a domain names its workspace")
    }

    /// The name by which libvirt knows the workspace's domain.
    pub fn domain(&self) -> &Name {
        self.plan().domain_of(self.workspace())
    }

    /// The state of the workspace's domain at this moment.
    pub async fn state(&self) -> Result<State, Problem> {
        let (state, _) = self.host().state(self.domain()).await?;
        Ok(state)
    }

    /// Shows callers what the step is doing.
    pub fn show(&self, detail: &str) {
        let handle = self.handle();
        if handle.read(|operation| operation.steps[self.index].detail != detail) {
            handle.update(|operation| operation.steps[self.index].detail = detail.to_owned());
        }
    }

    /// Changes what the operation reports of the workspace.
    pub fn report(&self, change: impl FnOnce(&mut Target)) {
        self.handle().update(|operation| {
            if let Some(target) = operation.target_mut(self.workspace()) {
                change(target);
            }
        });
    }

    /// A function that brings facts from the time of planning up to date.
    pub fn amendment(&self) -> impl Fn(&mut Facts) + Send + use<> {
        let (undoing, recovering) = (self.is_undo(), self.is_recovering());
        move |facts| {
            let request = facts.request.get_or_insert_default();
            request.time = Some(now() / 1000);
            request.undoing = Some(undoing);
            request.recovering = Some(recovering);
        }
    }

    /// Asks policy in the middle of the operation.
    pub async fn ask(&self, hook: Hook, mut facts: Facts) -> Decision {
        let amend = self.amendment();
        amend(&mut facts);
        let plugins = self.execution.plugins.clone();
        let decision = blocking(move || Decision::ask(&*plugins, hook, facts)).await;
        self.handle()
            .update(|operation| operation.add_decision(decision.clone()));
        decision
    }
}
