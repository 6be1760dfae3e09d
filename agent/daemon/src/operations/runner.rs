//! Takes one operation from the queue to its end.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::operation::{Operation, Status, Target};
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
use crate::access::{Caller, Permission};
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
            let plugins = runner.plugins.current();
            runner.execute(&own, Prepared { plan, plugins }).await;
            drop(turns);
        });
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
        let prepared = tokio::select! {
            prepared = self.prepare(handle, caller, &mut turns) => prepared,
            () = handle.cancelled() => Err(handle.cancellation().into()),
        };
        let mut operation = handle.current();
        let is_busy = |target: &Target| self.registry.running_on(&target.name).is_some();
        if operation.dry_run && operation.targets.iter().any(is_busy) {
            let warning = "another operation is under way, so the real plan may differ";
            operation.warnings.push(warning.to_owned());
        }
        match prepared {
            Ok(prepared) if !operation.dry_run && !prepared.plan.steps.is_empty() => {
                operation.adopt_plan(&prepared.plan);
                operation.status = Status::Running;
                handle.update(|shared| *shared = operation);
                return self.execute(handle, prepared).await;
            }
            Ok(Prepared { plan, .. }) => {
                operation.adopt_plan(&plan);
                for target in &mut operation.targets {
                    target.state = target.state_before;
                }
                operation.end(now());
            }
            Err(Unplanned::Refused(refused)) => {
                operation.adopt_plan(&refused.plan);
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

    /// Waits for the operation's turn, which a dry run does not need, and plans it.
    async fn prepare(&self, handle: &Arc<Handle>, caller: &Caller, turns: &mut Turns) -> Result<Prepared, Unplanned> {
        let request = handle.request();
        let (workspaces, turns) = if handle.is_dry_run() {
            (self.scheduler.targets(request), None)
        } else {
            if request.is_forced_stop() {
                self.overtake(handle, caller).await?;
            }
            (self.scheduler.queue(handle, turns).await, Some(turns))
        };
        for name in &workspaces {
            caller.check(Permission::Change(request.verb()), Some(name))?;
        }
        let plugins = self.plugins.current();
        let asked = PlanRequest {
            handle,
            caller,
            plugins: &plugins,
            workspaces,
        };
        let plan = self.planner.plan(asked, turns).await?;
        Ok(Prepared { plan, plugins })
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
            plugins: &self.plugins.current(),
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
        self.finisher.finish_executed(handle, &plan).await;
    }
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
