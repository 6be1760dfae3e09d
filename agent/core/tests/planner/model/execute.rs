//! Runs a plan as the agent's executor does, by following `Operation::next`.

use hostler_core::operation::{Next, Operation, Status, StepStatus};
use hostler_core::plan::{Approved, Step};
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Request;

use super::Host;

/// A step that is made to fail, before or after it has had its effect.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub step: usize,
    pub took_effect: bool,
}

impl Host {
    /// `watch` sees the host just before each step that is not skipped.
    pub fn run(
        &mut self,
        request: &Request,
        plan: &Approved,
        fault: Option<Fault>,
        watch: &dyn Fn(&Host, &Step),
    ) -> Operation {
        let mut operation = Operation::new("id".into(), None, request, "unix:test".into(), false, 0);
        operation.adopt_plan(plan);
        operation.status = Status::Running;
        loop {
            match operation.next(plan) {
                Next::Do(index) => {
                    let (step, fault) = (&plan.steps[index], fault.filter(|fault| fault.step == index));
                    operation.steps[index].status = StepStatus::Running;
                    let mut result = Ok(());
                    if fault.is_none_or(|fault| fault.took_effect) && !self.skips(step) {
                        watch(self, step);
                        result = self.apply(step.workspace.as_ref(), &step.action);
                    }
                    match result.err().or(fault.map(|_| "it was made to fail".to_owned())) {
                        None => operation.steps[index].status = StepStatus::Done,
                        Some(why) => operation.fail_at(index, Problem::new(Reason::StepFailed, why), plan),
                    }
                }
                Next::Undo(index) => {
                    let (step, record) = (&plan.steps[index], &mut operation.steps[index]);
                    (record.status, record.detail) =
                        match self.apply(step.workspace.as_ref(), step.undo.as_ref().unwrap()) {
                            Ok(()) => (StepStatus::Undone, String::new()),
                            Err(why) => (StepStatus::UndoFailed, why),
                        };
                }
                Next::End => break,
            }
        }
        let repairs = operation.records_after_failed_undo(plan, &|name| self.records.get(name).cloned());
        repairs.iter().for_each(|change| self.record(change));
        for target in &mut operation.targets {
            target.state = self.domains.get(&target.name).map(|domain| domain.state);
        }
        operation.end(1);
        operation
    }

    fn skips(&self, step: &Step) -> bool {
        let domain = step.workspace.as_ref().and_then(|name| self.domains.get(name));
        let drive = |target: &str| domain.and_then(|domain| domain.current().drive(target));
        !step.unless_loaded.is_empty()
            && step
                .unless_loaded
                .iter()
                .all(|(target, file)| drive(target).is_some_and(|it| it.holds(file.as_ref())))
    }
}
