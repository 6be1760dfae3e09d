//! `host drain` and `host resume`. Each is one ordinary operation for each workspace, and they run side by side.
//!
//! ```text
//! drain ──> down
//!   └─ still up, at the host's shutdown ──> drain the other way ──> down
//!                                             └─ still up ──> wait ──> down, or a line in the history
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hostler_api::{HostSubmission, Submission};
use hostler_core::domain::State;
use hostler_core::names::Name;
use hostler_core::operation::{Operation, Status};
use hostler_core::power::{PowerRecord, Wanted};
use hostler_core::problem::Problem;
use hostler_core::request::{Force, Task, Verb};
use hostler_core::units::Span;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::handle::Handle;
use super::intake::{Found, Intake};
use super::observer::Observer;
use super::registry::Registry;
use super::tasks::Tasks;
use super::witness::Witness;
use crate::access::{Caller, Permission};
use crate::clock::now;
use crate::host::{Host, wait};
use crate::journal::Journal;

/// How long a drain waits for its turn at the host's shutdown.
const LONGEST_QUEUE: Duration = Duration::from_secs(300);

/// What became of the workspaces.
#[derive(Default)]
pub struct DrainReport {
    /// In the order of the workspaces' names.
    pub operations: Vec<Operation>,
    /// The workspaces that are not as they were asked to be.
    pub failed: Vec<Name>,
}

impl DrainReport {
    fn of(name: &Name, operation: Operation) -> Self {
        let has_failed = operation.ended.is_some() && operation.status != Status::Succeeded;
        Self {
            operations: vec![operation],
            failed: Vec::from_iter(has_failed.then(|| name.clone())),
        }
    }

    fn joined(reports: Vec<Self>) -> Self {
        let mut all = Self::default();
        for report in reports {
            all.operations.extend(report.operations);
            all.failed.extend(report.failed);
        }
        all
    }
}

/// A drain or a resume that is under way. It goes on whether or not anybody waits for it.
pub struct HostChange {
    begun: Vec<(Name, Found)>,
    report: oneshot::Receiver<DrainReport>,
}

impl HostChange {
    /// Waits until each workspace's operation is on record.
    pub async fn accepted(self) -> DrainReport {
        let mut reports = Vec::new();
        for (name, operation) in &self.begun {
            if let Found::Live(handle) = operation {
                handle.accepted().await;
            }
            reports.push(DrainReport::of(name, operation.current()));
        }
        DrainReport::joined(reports)
    }

    /// It never returns if the agent halts first.
    pub async fn ended(self) -> DrainReport {
        match self.report.await {
            Ok(report) => report,
            Err(_) => std::future::pending().await,
        }
    }
}

#[derive(Clone)]
pub struct Drainer {
    pub(super) host: Arc<dyn Host>,
    pub(super) journal: Journal,
    pub(super) registry: Registry,
    pub(super) observer: Observer,
    pub(super) intake: Intake,
    pub(super) witness: Witness,
    pub(super) tasks: Tasks,
    pub(super) shutdown_grace: Span,
}

impl Drainer {
    pub async fn submit(&self, asked: HostSubmission, caller: Caller) -> Result<HostChange, Problem> {
        let permission = Permission::Change(asked.task.verb());
        caller.check(permission, None)?;
        self.journal.check_in_place().await?;
        let mut begun = Vec::new();
        for (name, state) in &self.workspaces().await {
            if caller.may(permission, Some(name)) && self.is_concerned(&asked.task, name, *state) {
                begun.push((name.clone(), self.begin(&asked, name, &caller).await));
            }
        }
        let (sender, report) = oneshot::channel();
        let (drainer, to_follow) = (self.clone(), begun.clone());
        self.tasks.spawn(async move {
            let follow = |(name, first)| drainer.follow_to_the_end(&asked, name, first, &caller);
            let reports = join_all(to_follow.into_iter().map(follow)).await;
            // The caller may have hung up.
            let _ = sender.send(DrainReport::joined(reports));
        });
        Ok(HostChange { begun, report })
    }

    /// Every workspace with its state, and those that are being created.
    ///
    /// While libvirt is away, as it may be at the host's boot, the last states serve. Each operation is then refused by
    /// itself, and still leaves its workspace drained or hands it to the supervisor.
    async fn workspaces(&self) -> BTreeMap<Name, State> {
        // The plans are read first, because an operation commits its record before it lets go of its plan.
        let mut records = self.registry.planned_records();
        records.extend(self.journal.records());
        let mut states = BTreeMap::new();
        for record in records.iter().filter(|record| record.is_current()) {
            let last = self.journal.power(&record.name).map(|power| power.state);
            states.insert(record.name.clone(), last.unwrap_or(State::Absent));
        }
        for listed in self.observer.list().await.unwrap_or_default() {
            states.insert(listed.record.name.clone(), listed.state);
        }
        states
    }

    /// A workspace that an operation is changing may be concerned once that has ended. Its plan will tell.
    fn is_concerned(&self, task: &Task, name: &Name, state: State) -> bool {
        let power = self.journal.power(name);
        let live = self.registry.live_on(name);
        if task.verb() == Verb::Drain {
            return state.is_active() || !live.is_empty() || power.is_some_and(|power| power.duty.is_some());
        }
        let is_being_drained = live.iter().any(|handle| handle.request().verb() == Verb::Drain);
        is_being_drained || power.is_some_and(|power| power.wanted == Wanted::Drained)
    }

    async fn begin(&self, asked: &HostSubmission, name: &Name, caller: &Caller) -> Found {
        if asked.task.is_for_shutdown() && !asked.dry_run {
            self.cancel_all_but_stops(name, caller);
        }
        let found = self.send(asked.for_workspace(name), caller).await;
        if let Found::Live(handle) = &found
            && asked.task.verb() == Verb::Drain
        {
            self.warn_of_what_follows(asked, name, handle);
        }
        found
    }

    /// Tells the caller of a drain what its plan cannot, since that comes after the operation's end.
    fn warn_of_what_follows(&self, asked: &HostSubmission, name: &Name, handle: &Handle) {
        let power = self.journal.power(name);
        if power.is_some_and(|power| power.wanted == Wanted::Off && power.state.is_active()) {
            handle.warn(format!(
                "`{name}` had been told to stop, so `hostler host resume` will not start it"
            ));
        }
        if asked.dry_run && asked.task.is_for_shutdown() {
            let other_way = if asked.task.asks_to_hibernate() {
                "stop"
            } else {
                "hibernate"
            };
            handle.warn(format!("if `{name}` stays up, a second operation will {other_way} it"));
        }
    }

    /// The host's shutdown does not wait for a download, or for a guest to become ready.
    fn cancel_all_but_stops(&self, name: &Name, caller: &Caller) {
        for handle in self.registry.live_on(name) {
            let may_cancel = handle.read(|operation| caller.check_may_cancel(operation).is_ok());
            if may_cancel && !handle.request().is_stop() {
                handle.cancel();
            }
        }
    }

    /// A request that is turned away becomes a refused operation, so that the other workspaces still get theirs.
    async fn send(&self, submission: Submission, caller: &Caller) -> Found {
        let (id, request_id) = (String::new(), submission.request_id.clone());
        let (request, dry_run) = (&submission.request, submission.dry_run);
        let mut unrecorded = Operation::new(id, request_id, request, caller.to_string(), dry_run, now());
        match self.intake.submit(submission, caller.clone()).await {
            Ok(handle) => Found::Live(handle),
            Err(problem) => {
                unrecorded.refuse(problem, now());
                Found::Past(Box::new(unrecorded))
            }
        }
    }

    async fn follow_to_the_end(
        &self,
        asked: &HostSubmission,
        name: Name,
        first: Found,
        caller: &Caller,
    ) -> DrainReport {
        if !asked.task.is_for_shutdown() {
            return DrainReport::of(&name, first.ended().await);
        }
        let mut report = DrainReport::of(&name, ended_unless_stuck(&first).await);
        if report.failed.is_empty() {
            return report;
        }
        let second = self.send(the_other_way(asked, &name), caller).await;
        let DrainReport { operations, failed } = DrainReport::of(&name, ended_unless_stuck(&second).await);
        report.operations.extend(operations);
        if failed.is_empty() || (!asked.dry_run && self.goes_down_in_grace(&name).await) {
            report.failed.clear();
        }
        report
    }

    /// Gives a guest that was asked to shut down, or somebody who is logged in, a last chance.
    async fn goes_down_in_grace(&self, name: &Name) -> bool {
        let deadline = Instant::now() + self.shutdown_grace.0;
        // A crashed guest will not go down by itself, and has nothing more to write.
        let is_over = |state: State| !state.is_active() || state == State::Crashed;
        let _ = wait::for_state(&*self.host, name, deadline, is_over).await;
        let tense = match self.witness.look(name).await {
            Ok(()) => "is still",
            Err(_) => "when libvirt last answered it was",
        };

        let mut is_down = true;
        let decide = |record: PowerRecord| {
            is_down = !record.state.is_active();
            let note = format!(
                "it could be neither stopped nor hibernated, and {tense} {}; the host's shutdown goes on, and ends it",
                record.state
            );
            (!is_down).then_some((record, note))
        };
        self.witness.note(name, decide).await;
        is_down
    }
}

/// Cancels a drain whose turn does not come, as behind an undo that waits for libvirt.
async fn ended_unless_stuck(drain: &Found) -> Operation {
    if let Found::Live(handle) = drain {
        let mut watcher = handle.watch();
        let has_begun = watcher.wait_for(|operation| operation.status != Status::Queued);
        let is_stuck = timeout(LONGEST_QUEUE, has_begun).await.is_err();
        if is_stuck {
            handle.cancel();
        }
    }
    drain.ended().await
}

/// A guest that did not stop is hibernated, and one that could not be hibernated is stopped.
fn the_other_way(asked: &HostSubmission, name: &Name) -> Submission {
    let hibernate = !asked.task.asks_to_hibernate();
    let other = HostSubmission {
        task: Task::Drain {
            hibernate,
            for_shutdown: true,
        },
        force: if asked.force == Force::Now {
            Force::ByPolicy
        } else {
            asked.force
        },
        request_id: asked.request_id.as_ref().map(|id| format!("{id}/again")),
        ..asked.clone()
    };
    other.for_workspace(name)
}
