//! One operation, from the queue to its end.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::names::Name;
use hostler_core::observed::World;
use hostler_core::operation::{Operation, Status, Target};
use hostler_core::plan::{self, Action, Approved, Context, DomainAction, Refused};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::Change;
use hostler_core::request::{Command, Force, Request, Verb};
use hostler_policy::PluginSet;

use super::execute::Execution;
use super::{Agent, Handle};
use crate::access::Caller;
use crate::clock::now;
use crate::journal::Write;
use crate::keyed::Turn;
use crate::sync::{blocking, lock};

pub fn is_forced_stop(request: &Request) -> bool {
    request.verb() == Verb::Stop && request.force == Force::Now
}

/// The key of a workspace's turn.
pub fn workspace_key(name: &Name) -> String {
    format!("workspace {name}")
}

/// Why there is no approved plan.
enum Unplanned {
    Refused(Box<Refused>),
    Unobserved(Problem),
}

impl From<Problem> for Unplanned {
    fn from(problem: Problem) -> Self {
        Self::Unobserved(problem)
    }
}

impl Agent {
    pub(super) async fn run(self: Arc<Self>, handle: Arc<Handle>, caller: Caller) {
        let (mut turns, dry_run) = (Vec::new(), handle.state.borrow().dry_run);
        let prepare = async {
            let names = if dry_run {
                self.targets(&handle.request)
            } else {
                self.queue(&handle, &caller, &mut turns).await?
            };
            for name in &names {
                caller.check(handle.request.verb().as_str(), Some(name))?;
            }
            let plugins = self.plugins.current();
            Ok((
                self.plan(&handle, &caller, names, &plugins, Some(&mut turns).filter(|_| !dry_run))
                    .await?,
                plugins,
            ))
        };
        let prepared = tokio::select! {
            prepared = prepare => prepared,
            () = handle.cancelled.cancelled() => Err(handle.cancellation().into()),
        };
        let mut operation = handle.snapshot();
        if dry_run
            && operation
                .targets
                .iter()
                .any(|target| self.running_on(&target.name).is_some())
        {
            operation
                .warnings
                .push("another operation is under way, so the real plan may differ".to_owned());
        }
        match prepared {
            Ok((plan, plugins)) if !dry_run && !plan.steps.is_empty() => {
                operation.adopt_plan(&plan);
                operation.status = Status::Running;
                handle.update(|shared| *shared = operation);
                Execution::new(&self, &handle, plan.into(), plugins).run().await;
            }
            Ok((plan, _)) => {
                operation.adopt_plan(&plan);
                operation
                    .targets
                    .iter_mut()
                    .for_each(|target| target.state = target.state_before);
                operation.end(now());
                self.conclude(&handle, operation, Vec::new()).await;
            }
            Err(unplanned) => {
                let problem = match unplanned {
                    Unplanned::Refused(refused) => {
                        operation.adopt_plan(&refused.plan);
                        refused.problem
                    }
                    // A libvirt that does not answer is as good as absent, and nothing has changed.
                    Unplanned::Unobserved(problem) if problem.reason == Reason::TimedOut => Problem {
                        reason: Reason::HostUnavailable,
                        ..problem
                    },
                    Unplanned::Unobserved(problem) => problem,
                };
                operation.refuse(problem, now());
                self.conclude(&handle, operation, Vec::new()).await;
            }
        }
    }

    /// The workspaces that the request is about, in the order in which their turns are taken.
    fn targets(&self, request: &Request) -> BTreeSet<Name> {
        match &request.command {
            Command::Workspace(name, _) => BTreeSet::from([name.clone()]),
            Command::PutIso { name, .. } | Command::RemoveIso { name, .. } => self
                .journal
                .records()
                .iter()
                .filter(|record| record.uses_iso(name))
                .map(|record| record.name.clone())
                .collect(),
            Command::PutImage { .. } | Command::PruneImages { .. } => BTreeSet::new(),
        }
    }

    /// The key of the catalogue entry that the request changes. Its turn comes before any workspace's.
    pub(super) fn catalogue_key(request: &Request) -> Option<String> {
        match &request.command {
            Command::Workspace(..) => None,
            Command::PutIso { name, .. } | Command::RemoveIso { name, .. } => Some(format!("iso {name}")),
            Command::PutImage { .. } | Command::PruneImages { .. } => Some("images".to_owned()),
        }
    }

    /// Waits for the turns that the operation needs, and gives its targets.
    async fn queue(
        self: &Arc<Self>,
        handle: &Arc<Handle>,
        caller: &Caller,
        turns: &mut Vec<Turn>,
    ) -> Result<BTreeSet<Name>, Unplanned> {
        if is_forced_stop(&handle.request) {
            self.overtake(handle, caller).await?;
        }
        if let Some(key) = Self::catalogue_key(&handle.request) {
            turns.push(self.wait_for_turn(handle, &key).await);
        }
        // It holds no workspace while it waits for another, or one that is stuck would delay them all.
        let mut awaited: Option<(Name, Turn)> = None;
        loop {
            // While it waited, other workspaces may have taken the ISO up.
            let names = self.targets(&handle.request);
            handle.update(|operation| {
                operation.targets = names.iter().map(|name| Target::new(name.clone(), None)).collect()
            });
            let take = |name: &'_ Name| match awaited.take_if(|(held, _)| held == name) {
                Some((_, turn)) => Ok(turn),
                None => self
                    .turns
                    .try_exclusive(workspace_key(name))
                    .ok_or_else(|| name.clone()),
            };
            let busy = match names.iter().map(take).collect::<Result<Vec<Turn>, Name>>() {
                Ok(all) => {
                    turns.extend(all);
                    return Ok(names);
                }
                Err(busy) => busy,
            };
            drop(awaited.take());
            awaited = Some((busy.clone(), self.wait_for_turn(handle, &workspace_key(&busy)).await));
        }
    }

    async fn wait_for_turn(&self, handle: &Handle, key: &str) -> Turn {
        let mut turn = pin!(self.turns.exclusive(key.to_owned()));
        // The first poll takes a place in the line, so an operation that is accepted later comes later.
        if let Some(turn) = tokio::task::unconstrained(turn.as_mut()).now_or_never() {
            return turn;
        }
        if !handle.accepted.is_cancelled() {
            let write = Write {
                operation: Some(handle.snapshot()),
                request: Some(handle.request.clone()),
                ..Write::default()
            };
            // If this fails, so does the write that comes before the first change.
            let _ = self.journal.write(write).await;
            handle.accepted.cancel();
        }
        turn.await
    }

    /// Cancels what is ahead of a forced Stop, but only if policy lets that Stop go ahead.
    async fn overtake(self: &Arc<Self>, handle: &Arc<Handle>, caller: &Caller) -> Result<(), Unplanned> {
        let Some(name) = handle.request.subject() else {
            return Ok(());
        };
        let ahead = || -> Vec<Arc<Handle>> {
            let registry = lock(&self.registry);
            let earlier = registry.live.iter().take_while(|live| live.id != handle.id);
            earlier
                .filter(|live| live.concerns(name) && !is_forced_stop(&live.request))
                .cloned()
                .collect()
        };
        if ahead().is_empty() {
            return Ok(());
        }
        let plan = match self
            .plan(
                handle,
                caller,
                BTreeSet::from([name.clone()]),
                &self.plugins.current(),
                None,
            )
            .await
        {
            // A workspace that is being created has no record yet, and nothing to stop but its creation.
            Err(Unplanned::Refused(refused)) if refused.problem.reason == Reason::NotFound => None,
            planned => Some(planned?),
        };
        let mut actions = plan.iter().flat_map(|plan| &plan.steps).map(|step| &step.action);
        let verdict = match actions.find(|action| !matches!(action, Action::Commit(_))) {
            Some(Action::Domain(DomainAction::PowerOff(_))) => plan
                .iter()
                .flat_map(|plan| &plan.report.decisions)
                .find(|decision| decision.force_permit().is_some()),
            // Policy wants it done gently, and that can wait its turn.
            Some(_) => return Ok(()),
            None => None,
        };
        ahead()
            .iter()
            .for_each(|earlier| earlier.overtake(name, verdict.cloned()));
        Ok(())
    }

    /// Observes, plans and approves. `turns` gains those of the disks and addresses that the request newly claims.
    async fn plan(
        self: &Arc<Self>,
        handle: &Arc<Handle>,
        caller: &Caller,
        names: BTreeSet<Name>,
        plugins: &Arc<PluginSet>,
        turns: Option<&mut Vec<Turn>>,
    ) -> Result<Approved, Unplanned> {
        let mut world = self.observe(&handle.request, names, caller, plugins, turns).await?;
        let _gate = self.store_gate.read().await;
        self.observe_store(handle, &mut world).await;
        let (agent, handle, plugins) = (self.clone(), handle.clone(), plugins.clone());
        let decide = move || {
            let approved = agent.with_context(&handle, &world, &plugins, |cx| plan::approve(plan::plan(cx), cx))?;
            if !approved.steps.is_empty() && !handle.state.borrow().dry_run {
                handle.pin(&approved, world.stored.into_keys().map(|(_, digest)| digest));
            }
            Ok(approved)
        };
        blocking(decide).await.map_err(Unplanned::Refused)
    }

    /// Calls into the planner. Blocks, since that asks plugins.
    pub(super) fn with_context<T>(
        &self,
        handle: &Handle,
        world: &World,
        policy: &PluginSet,
        work: impl FnOnce(&Context) -> T,
    ) -> T {
        let (caller, preview) = {
            let operation = handle.state.borrow();
            (operation.caller.clone(), operation.dry_run)
        };
        let nonce = uuid::Uuid::new_v4().to_string();
        work(&Context {
            site: self.host.config(),
            world,
            request: &handle.request,
            policy,
            caller: &caller,
            now: now() / 1000,
            nonce: &nonce,
            preview,
        })
    }

    /// The id of the operation that is changing the workspace.
    pub(super) fn running_on(&self, name: &str) -> Option<String> {
        let registry = lock(&self.registry);
        registry
            .live
            .iter()
            .find(|live| live.concerns(name))
            .map(|live| live.id.clone())
    }

    /// Records an operation that has ended, and only then lets its callers see that.
    pub(super) async fn conclude(
        self: &Arc<Self>,
        handle: &Arc<Handle>,
        mut operation: Operation,
        changes: Vec<Change>,
    ) {
        if !operation.dry_run {
            if operation.status == Status::Succeeded
                && matches!(operation.verb, Verb::Start | Verb::Rebuild | Verb::Rollback)
            {
                self.add_addresses(&mut operation).await;
            }
            let write = Write {
                operation: Some(operation.clone()),
                request: Some(handle.request.clone()),
                plan: None,
                changes,
            };
            if let Err(error) = self.journal.write(write).await {
                tracing::error!(operation = %operation.id, "cannot record the operation: {error}");
                operation.warnings.push(format!(
                    "this operation and its decisions could not be recorded: {error}"
                ));
                tokio::spawn(self.clone().settle_journal());
            }
            self.announce(&operation);
            self.metrics.count(&operation);
            self.tidy_after(handle, &operation).await;
        }
        lock(&self.registry).retire(handle);
        handle.update(|shared| *shared = operation);
        handle.accepted.cancel();
    }

    async fn add_addresses(&self, operation: &mut Operation) {
        for target in &mut operation.targets {
            let has_nics =
                |it: Arc<hostler_core::record::Record>| it.spec.networks.as_ref().is_none_or(|nics| !nics.is_empty());
            if self.journal.record(&target.name).is_some_and(has_nics)
                && let Ok(Some(live)) = self.host.running(&target.name).await
            {
                target.addresses = self
                    .host
                    .addresses(&target.name, &live)
                    .await
                    .iter()
                    .map(|found| found.address.to_string())
                    .collect();
            }
        }
    }
}
