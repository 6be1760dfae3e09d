//! Takes one operation from the queue to its end.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::names::Name;
use hostler_core::operation::{Operation, Status, StepRecord, StepStatus, Target};
use hostler_core::plan::{Action, Approved, DomainAction, Plan};
use hostler_core::problem::{Problem, Reason};
use hostler_policy::PluginSet;
use tracing::Instrument;

use super::executor::Executor;
use super::finisher::Finisher;
use super::handle::{ForcedStop, Handle};
use super::planner::{PlanRequest, Planner, Unplanned};
use super::registry::Registry;
use super::scheduler::{Scheduler, Turns};
use super::tasks::Tasks;
use super::transfer;
use crate::access::{Caller, Permission, Permit};
use crate::clock::now;
use crate::policy::Plugins;

#[derive(Clone)]
pub struct Runner {
    registry: Registry,
    scheduler: Scheduler,
    plugins: Arc<Plugins>,
    planner: Planner,
    executor: Executor,
    finisher: Finisher,
    tasks: Tasks,
}

/// An approved plan, and the plugins that approved it.
struct Prepared {
    plan: Approved,
    plugins: Arc<PluginSet>,
    /// The plan's first step, if it has been run ahead as a transfer.
    fetched: Option<StepRecord>,
}

impl Prepared {
    fn new(plan: Approved, plugins: Arc<PluginSet>) -> Self {
        Self {
            plan,
            plugins,
            fetched: None,
        }
    }
}

impl Runner {
    pub fn new(
        registry: Registry,
        scheduler: Scheduler,
        plugins: Arc<Plugins>,
        planner: Planner,
        executor: Executor,
        finisher: Finisher,
        tasks: Tasks,
    ) -> Self {
        Self {
            registry,
            scheduler,
            plugins,
            planner,
            executor,
            finisher,
            tasks,
        }
    }

    /// Runs a new operation in a task of its own.
    pub fn start(&self, handle: &Arc<Handle>, caller: Caller) {
        let (runner, own) = (self.clone(), handle.clone());
        self.spawn(handle, async move { runner.run(&own, &caller).await });
    }

    /// Goes on with a plan that an earlier run of the agent began, in a task of its own.
    pub fn resume(&self, handle: &Arc<Handle>, plan: Approved, turns: Turns) {
        let (runner, own) = (self.clone(), handle.clone());
        self.spawn(handle, async move {
            let plugins = runner.plugins_for(&own);
            runner.execute(&own, Prepared::new(plan, plugins)).await;
            drop(turns);
        });
    }

    /// As [`Runner::resume`], for an operation that was fetching a file and has the rest still to plan.
    pub fn resume_transfer(&self, handle: &Arc<Handle>, plan: Approved, turns: Turns, caller: Caller) {
        let (runner, own) = (self.clone(), handle.clone());
        self.spawn(handle, async move {
            let transfer = Prepared::new(plan, runner.plugins_for(&own));
            runner.transfer_and_go_on(&own, &caller, transfer, turns).await;
        });
    }

    fn plugins_for(&self, handle: &Handle) -> Arc<PluginSet> {
        handle.read(|operation| self.plugins.for_operation(operation, handle.request()))
    }

    /// The executor recovers from a panic in a step. After any other, the operation still ends, so that nobody waits
    /// for it for ever.
    fn spawn(&self, handle: &Arc<Handle>, task: impl Future<Output = ()> + Send + 'static) {
        let span = handle.span();
        let (finisher, handle) = (self.finisher.clone(), handle.clone());
        let guarded = async move {
            let panicked = AssertUnwindSafe(task).catch_unwind().await.is_err();
            if panicked && handle.read(|operation| operation.ended.is_none()) {
                let message =
                    "the agent hit a bug in this operation; see its log, and check the workspace with `hostler get`";
                let operation = Operation {
                    status: Status::Failed,
                    problem: Some(Problem::new(Reason::Internal, message)),
                    ended: Some(now()),
                    ..handle.current()
                };
                finisher.finish_unexecuted(&handle, operation).await;
            }
        };
        self.tasks.spawn(guarded.instrument(span));
    }

    async fn run(&self, handle: &Arc<Handle>, caller: &Caller) {
        let mut turns = Turns::default();
        let prepared = self.prepare_unless_stopped(handle, caller, &mut turns).await;
        if !handle.is_dry_run()
            && let Ok(Prepared { plan, plugins, .. }) = &prepared
            && let Some(plan) = transfer::split_from(handle.request(), plan)
        {
            handle.update(|operation| {
                operation.take_plan(&plan);
                operation.status = Status::Running;
            });
            handle.set_pins(handle.pins().files_alone());
            if transfer::keeps_turn(handle.request()) {
                turns.keep_workspaces();
            } else {
                turns.keep_only_store();
            }
            let transfer = Prepared::new(plan, plugins.clone());
            return self.transfer_and_go_on(handle, caller, transfer, turns).await;
        }
        self.carry_out(handle, prepared).await;
    }

    /// Fetches an ISO or an image, and then queues and plans the operation again.
    async fn transfer_and_go_on(&self, handle: &Arc<Handle>, caller: &Caller, transfer: Prepared, mut turns: Turns) {
        let plan = Arc::new(transfer.plan);
        self.executor.run(handle, &plan, &transfer.plugins).await;
        if handle.read(|operation| operation.problem.is_some()) {
            return self.finisher.finish_executed(handle, &plan).await;
        }
        handle.update(|operation| operation.status = Status::Queued);
        let mut prepared = self.prepare_unless_stopped(handle, caller, &mut turns).await;
        if prepared
            .as_ref()
            .is_ok_and(|prepared| transfer::has_stand_in(&prepared.plan))
        {
            let message = "the image was removed, or published anew, just after it was downloaded; run it again";
            prepared = Err(Problem::new(Reason::Busy, message).into());
        }
        if let Ok(prepared) = &mut prepared {
            prepared.fetched = handle.read(|operation| operation.steps.first().cloned());
        } else {
            self.finisher.take_back_transfer(handle, &plan).await;
            handle.update(|operation| operation.steps[0].status = StepStatus::Undone);
        }
        self.carry_out(handle, prepared).await;
    }

    /// Executes the plan if there is anything to execute, and ends the operation.
    async fn carry_out(&self, handle: &Arc<Handle>, prepared: Result<Prepared, Unplanned>) {
        let mut operation = handle.current();
        let is_busy = |target: &Target| self.registry.running_on(&target.name).is_some();
        if operation.dry_run && operation.targets.iter().any(is_busy) {
            let warning = "another operation is under way, so the real plan may differ";
            operation.warnings.push(warning.to_owned());
        }
        match prepared {
            Ok(prepared) if !operation.dry_run && !prepared.plan.steps.is_empty() => {
                operation.take_plan(&prepared.plan);
                operation.status = Status::Running;
                handle.update(|shared| *shared = operation);
                return self.execute(handle, prepared).await;
            }
            Ok(Prepared { plan, .. }) => {
                operation.take_plan(&plan);
                for target in &mut operation.targets {
                    target.state = target.state_before;
                }
                operation.end(now());
            }
            Err(Unplanned::Refused(refused)) => {
                operation.take_plan(&refused.plan);
                operation.refuse(refused.problem, now());
            }
            Err(Unplanned::Failed(mut problem)) => {
                // A libvirt that does not answer is as good as absent, and nothing has changed.
                if problem.reason == Reason::TimedOut {
                    problem.reason = Reason::HostUnavailable;
                }
                operation.refuse(problem, now());
            }
        }
        self.finisher.finish_unexecuted(handle, operation).await;
    }

    /// Until an operation has its plan, a cancel ends it at once, and so does the withdrawal of its caller.
    async fn prepare_unless_stopped(
        &self,
        handle: &Arc<Handle>,
        caller: &Caller,
        turns: &mut Turns,
    ) -> Result<Prepared, Unplanned> {
        let request = handle.request();
        let permit = Permit::to(Permission::Change(request.verb()), request.workspace(), caller.clone())?;
        tokio::select! {
            prepared = self.prepare(handle, caller, turns) => prepared,
            () = handle.cancelled() => Err(handle.cancellation().into()),
            refusal = permit.withdrawn() => Err(refusal.into()),
        }
    }

    /// Waits for the operation's turn, which a dry run does not need, and plans it.
    async fn prepare(&self, handle: &Arc<Handle>, caller: &Caller, turns: &mut Turns) -> Result<Prepared, Unplanned> {
        let request = handle.request();
        let mut workspaces = self.scheduler.targets(request);
        // This comes first, so that a caller does not join the queue of a workspace that it may not change.
        check_may_change(handle, caller, &workspaces)?;
        let mut _stored_names = Vec::new();
        if !handle.is_dry_run() {
            if request.is_forced_stop() {
                self.overtake(handle, caller).await?;
            }
            if let Some(name) = request.workspace().filter(|_| request.is_stop()) {
                self.registry
                    .ahead_of(handle, name)
                    .iter()
                    .for_each(|earlier| earlier.make_way());
            }
            workspaces = self.scheduler.queue(handle, turns).await;
            check_may_change(handle, caller, &workspaces)?;
            _stored_names = self.scheduler.hold_stored_names(handle).await;
        }
        let turns = (!handle.is_dry_run()).then_some(turns);
        let plugins = self.plugins_for(handle);
        let asked = PlanRequest {
            handle,
            caller,
            plugins: &plugins,
            workspaces,
        };
        let plan = self.planner.plan(asked, turns).await?;
        Ok(Prepared::new(plan, plugins))
    }

    /// Cancels what is ahead of a forced Stop, but only if policy lets that Stop go ahead.
    async fn overtake(&self, handle: &Arc<Handle>, caller: &Caller) -> Result<(), Unplanned> {
        let Some(name) = handle.request().workspace() else {
            return Ok(());
        };
        let in_the_way = || {
            let mut ahead = self.registry.ahead_of(handle, name);
            ahead.retain(|earlier| !earlier.request().is_forced_stop());
            ahead
        };
        if in_the_way().is_empty() {
            return Ok(());
        }
        let asked = PlanRequest {
            handle,
            caller,
            plugins: &self.plugins_for(handle),
            workspaces: BTreeSet::from([name.clone()]),
        };
        let stop = match self.planner.plan(asked, None).await {
            Ok(plan) => as_forced_stop(&plan),
            // A workspace that is being created has no record yet, and nothing to stop but its creation.
            Err(Unplanned::Refused(refused)) if refused.problem.reason == Reason::NotFound => {
                Some(ForcedStop { verdict: None })
            }
            Err(unplanned) => return Err(unplanned),
        };
        if let Some(stop) = stop {
            for earlier in in_the_way() {
                earlier.overtake(name, stop.clone());
            }
        }
        Ok(())
    }

    async fn execute(&self, handle: &Arc<Handle>, prepared: Prepared) {
        let plan = Arc::new(prepared.plan);
        self.executor.run(handle, &plan, &prepared.plugins).await;
        if let Some(fetched) = prepared.fetched {
            transfer::keep_figures(handle, &fetched);
        }
        self.finisher.finish_executed(handle, &plan).await;
    }
}

/// A refused operation gets the workspaces as its targets, since those decide who may read the refusal.
fn check_may_change(handle: &Handle, caller: &Caller, workspaces: &BTreeSet<Name>) -> Result<(), Problem> {
    let request = handle.request();
    let result = workspaces.iter().try_for_each(|name| {
        caller.check(Permission::Change(request.verb()), Some(name))?;
        match request.overrides {
            Some(_) => caller.check(Permission::Override, Some(name)),
            None => Ok(()),
        }
    });
    if result.is_err() {
        let targets = workspaces.iter().map(|name| Target::new(name.clone(), None)).collect();
        handle.update(|operation| operation.targets = targets);
    }
    result
}

/// `None` if policy wants the guest stopped gently, which can wait its turn.
fn as_forced_stop(plan: &Plan) -> Option<ForcedStop> {
    let mut actions = plan.steps.iter().map(|step| &step.action);
    match actions.find(|action| !matches!(action, Action::Commit(_))) {
        Some(Action::Domain(DomainAction::PowerOff(_))) => {
            let mut decisions = plan.report.decisions.iter();
            let verdict = decisions.find(|decision| decision.force_permit().is_some()).cloned();
            Some(ForcedStop { verdict })
        }
        Some(_) => None,
        None => Some(ForcedStop { verdict: None }),
    }
}
