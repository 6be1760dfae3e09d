//! Runs an approved plan: forward step by step, and after a failure back again.
//!
//! The operation is written before each step, with the result of the one before. A new operation and a recovered one
//! run the same loop, since the core tells the next step from the stored operation alone.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::names::Name;
use hostler_core::operation::{Next, Operation, Status, StepStatus};
use hostler_core::plan::{Action, Approved, FileAction};
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Verb;
use hostler_core::text::printable;
use hostler_policy::PluginSet;
use tokio::time::Instant;

use super::{Agent, Handle, Performance};
use crate::clock::now;
use crate::journal::Write;

/// How long a step waits for libvirtd to come back. Recovery and undo wait for as long as it takes.
const OUTAGE: Duration = Duration::from_secs(60);

pub struct Execution<'a> {
    pub agent: &'a Arc<Agent>,
    pub handle: &'a Arc<Handle>,
    pub plan: Arc<Approved>,
    /// The set that planned it, whatever has been loaded since.
    pub plugins: Arc<PluginSet>,
}

impl<'a> Execution<'a> {
    pub fn new(agent: &'a Arc<Agent>, handle: &'a Arc<Handle>, plan: Arc<Approved>, plugins: Arc<PluginSet>) -> Self {
        Self {
            agent,
            handle,
            plan,
            plugins,
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Operation) -> T) -> T {
        read(&self.handle.state.borrow())
    }

    pub async fn run(self) {
        self.agent.announce(&self.handle.snapshot());
        loop {
            match self.read(|operation| operation.next(&self.plan)) {
                Next::Do(index) => self.forward(index).await,
                Next::Undo(index) => self.backward(index).await,
                Next::End => break,
            }
        }
        let mut operation = self.handle.snapshot();
        for target in &mut operation.targets {
            target.state = self.agent.host.state(&target.name).await.ok().map(|(state, _)| state);
        }
        let journal = &self.agent.journal;
        let changes = operation.records_after_failed_undo(&self.plan, &|name| journal.record(name).as_deref().cloned());
        operation.end(now());
        self.agent.conclude(self.handle, operation, changes).await;
    }

    /// Writes the operation as it stands. Until it has been accepted, the plan goes with it.
    pub async fn save(&self) -> Result<(), Problem> {
        let operation = self.handle.snapshot();
        let first = operation
            .steps
            .iter()
            .skip(1)
            .all(|step| step.status == StepStatus::Planned);
        let (request, plan) = first.then(|| (self.handle.request.clone(), self.plan.clone())).unzip();
        let result = self
            .agent
            .journal
            .write(Write {
                operation: Some(operation),
                request,
                plan,
                changes: Vec::new(),
            })
            .await;
        self.handle.accepted.cancel();
        Ok(result?)
    }

    /// As [`Execution::save`], for when going on matters more than the record.
    pub async fn save_or_warn(&self, what: &str) {
        if let Err(problem) = self.save().await {
            self.warn(format!("{what} could not be recorded: {problem}"));
        }
    }

    pub fn warn(&self, warning: String) {
        tracing::warn!(operation = %self.handle.id, "{}", printable(&warning));
        self.handle.update(|operation| {
            operation
                .warnings
                .extend((!operation.warnings.contains(&warning)).then_some(warning))
        });
    }

    fn mark(&self, index: usize, status: StepStatus) {
        self.handle.update(|operation| operation.steps[index].status = status);
        let step = &self.plan.steps[index];
        tracing::debug!(operation = %self.handle.id, step = step.action.kind(), %status, "{}", printable(&step.summary));
        self.agent.emit(
            "step",
            step.workspace.as_ref(),
            &self.handle.id,
            &format!("{status}: {}", step.summary),
        );
    }

    async fn forward(&self, index: usize) {
        let (step, started) = (&self.plan.steps[index], Instant::now());
        let waits = matches!(
            step.action,
            Action::ShutDown { .. } | Action::AwaitOff { .. } | Action::AwaitReady(_) | Action::DeliverSecrets { .. }
        );
        // Past the commit, a cancellation only ends a wait or holds back a boot: the rest tidies up.
        // The commit itself goes ahead too, since all that it records has been done.
        let stoppable =
            (index < self.plan.undoable && !matches!(step.action, Action::Commit(_))) || waits || step.action.is_boot();
        let result = if stoppable && self.handle.cancelled.is_cancelled() {
            Err(self.handle.cancellation())
        } else {
            self.mark(index, StepStatus::Running);
            // A copy takes as long as its image is large, and has its name only once it is whole.
            let copies = matches!(
                step.action,
                Action::File(FileAction::Store { .. } | FileAction::CreateRoot { .. })
            );
            self.attempt(index, &step.action, waits || copies).await
        };
        self.handle
            .update(|operation| operation.steps[index].millis = Some(started.elapsed().as_millis() as u64));
        match result {
            Ok(()) => self.mark(index, StepStatus::Done),
            Err(problem) => {
                self.agent.emit(
                    "step",
                    step.workspace.as_ref(),
                    &self.handle.id,
                    &format!("failed: {}", step.summary),
                );
                self.handle
                    .update(|operation| operation.fail_at(index, problem, &self.plan));
            }
        }
    }

    /// Records the intent, and performs the action.
    async fn attempt(&self, index: usize, action: &Action, interruptible: bool) -> Result<(), Problem> {
        let committed = self.plan.undoable > 0 && index >= self.plan.undoable;
        if committed || self.read(|operation| operation.verb == Verb::Stop) {
            self.save_or_warn("a step").await;
        } else if index == 0 || !matches!(action, Action::Commit(_)) {
            // A commit is atomic and safe to repeat, so it needs no intent of its own.
            self.save().await.map_err(|problem| Problem {
                message: format!("cannot record the next step: {problem}"),
                ..problem
            })?;
        }
        tokio::select! {
            result = self.perform(index, action, false) => result,
            () = self.handle.cancelled.cancelled(), if interruptible => Err(self.handle.cancellation()),
        }
    }

    async fn backward(&self, index: usize) {
        let step = &self.plan.steps[index];
        let undo = step.undo.as_ref().expect("only a step with an undo is undone");
        let failure = self.read(|operation| {
            Some(operation.steps[index].detail.clone()).filter(|_| operation.steps[index].status == StepStatus::Failed)
        });
        self.mark(index, StepStatus::Undoing);
        self.save_or_warn("an undo").await;
        let stays_off = |name: &Name| undo.is_boot() && self.handle.forced(name).is_some();
        let result = if step.workspace.as_ref().is_some_and(stays_off) {
            Ok(())
        } else {
            self.perform(index, undo, true).await
        };
        let status = if result.is_ok() {
            StepStatus::Undone
        } else {
            StepStatus::UndoFailed
        };
        let detail = result.err().map(|problem| problem.message).or(failure);
        self.handle
            .update(|operation| operation.steps[index].detail = detail.unwrap_or_default());
        self.mark(index, status);
    }

    /// Performs the action, and again if libvirtd went away meanwhile: every action looks before it changes anything.
    async fn perform(&self, index: usize, action: &Action, undoing: bool) -> Result<(), Problem> {
        let mut outage = None;
        loop {
            let problem = match self
                .agent
                .effects
                .perform(Performance {
                    execution: self,
                    index,
                    action,
                    undoing,
                })
                .await
            {
                Err(problem) if problem.reason == Reason::HostUnavailable => problem,
                result => return result,
            };
            let patient = self.read(|operation| operation.recovered || operation.status == Status::Undoing);
            let too_long = outage.get_or_insert_with(Instant::now).elapsed() > OUTAGE;
            if !undoing && self.handle.cancelled.is_cancelled() {
                return Err(self.handle.cancellation());
            }
            if too_long && !patient {
                return Err(problem);
            }
            self.handle
                .update(|operation| operation.steps[index].detail = "waiting for libvirt".to_owned());
            let mut wakeups = self.agent.host.wakeups();
            let _ = tokio::time::timeout(Duration::from_millis(500), wakeups.recv()).await;
            self.handle.update(|operation| operation.steps[index].detail.clear());
        }
    }
}
