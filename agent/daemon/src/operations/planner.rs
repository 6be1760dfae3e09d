//! Observes the host for a request, and has the core plan and approve it.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::facts::Facts;
use hostler_core::names::Name;
use hostler_core::observed::{Integrity, ObservedWorkspace, World};
use hostler_core::plan::{self, Approved, Context, Plan, Refused, needs};
use hostler_core::policy::Hook;
use hostler_core::problem::Problem;
use hostler_core::record::{Record, Shelf};
use hostler_core::request::{Command, Disruption, Task, Verb};
use hostler_policy::PluginSet;

use super::collector::Collector;
use super::downloads::Downloads;
use super::handle::Handle;
use super::observer::Observer;
use super::pins::Pins;
use super::scheduler::{Scheduler, Turns};
use super::turnstile::Turnstile;
use super::witness::Witness;
use super::{integrity, transfer, validation};
use crate::access::{Caller, Permission};
use crate::clock::now;
use crate::host::Host;
use crate::journal::Journal;
use crate::sync::blocking;

/// Why there is no approved plan.
pub enum Unplanned {
    Refused(Box<Refused>),
    /// Planning did not begin.
    Failed(Problem),
}

impl From<Problem> for Unplanned {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

/// Who asks for what, and under which plugins.
pub struct PlanRequest<'a> {
    pub handle: &'a Arc<Handle>,
    pub caller: &'a Caller,
    pub plugins: &'a Arc<PluginSet>,
    pub workspaces: BTreeSet<Name>,
}

#[derive(Clone)]
pub struct Planner {
    host: Arc<dyn Host>,
    journal: Journal,
    scheduler: Scheduler,
    observer: Observer,
    collector: Collector,
    witness: Witness,
    downloads: Downloads,
    turnstile: Arc<Turnstile>,
}

impl Planner {
    pub fn new(
        host: Arc<dyn Host>,
        journal: Journal,
        scheduler: Scheduler,
        observer: Observer,
        collector: Collector,
        witness: Witness,
        downloads: Downloads,
    ) -> Self {
        Self {
            host,
            journal,
            scheduler,
            observer,
            collector,
            witness,
            downloads,
            turnstile: Arc::default(),
        }
    }

    /// Observes, plans and approves. A plan that will be run has `turns`, which gain those of its new devices.
    pub async fn plan(&self, asked: PlanRequest<'_>, turns: Option<&mut Turns>) -> Result<Approved, Unplanned> {
        let (handle, plugins) = (asked.handle.clone(), asked.plugins.clone());
        let caller = asked.caller.clone();
        plugins.check_overrides()?;
        let mut world = self.observe(asked, turns).await?;
        let workspace = handle.request().workspace().and_then(|name| world.workspace(name));
        world.download = self.downloads.look_up(&handle, &caller, workspace).await;
        integrity::add_file_to_put(&*self.host, &handle, &mut world).await?;

        let _no_removals = self.collector.stores.pause().await;
        self.add_stores(&handle, &mut world).await;
        let mut world = Arc::new(world);
        let mut plan = self.make_plan(&handle, &caller, &world, &plugins).await;
        // Only a plan tells which image is needed. The second one mends that image, or is a refusal.
        for image in integrity::damaged_images(&*self.host, &handle, &plan).await? {
            let checked = &mut Arc::make_mut(&mut world).integrity;
            checked.insert((Shelf::Images, image), Integrity::Damaged);
            plan = self.make_plan(&handle, &caller, &world, &plugins).await;
        }
        if let Err(problem) = validation::validate(&*self.host, &plan, &world).await {
            return Err(Unplanned::Refused(Box::new(Refused { plan, problem })));
        }
        self.approve_in_turn(&handle, &caller, world, &plugins, &plan).await
    }

    /// Approves the plan, and takes one that will be run through the [`Turnstile`].
    async fn approve_in_turn(
        &self,
        handle: &Arc<Handle>,
        caller: &Caller,
        mut world: Arc<World>,
        plugins: &Arc<PluginSet>,
        plan: &Plan,
    ) -> Result<Approved, Unplanned> {
        let reading = self.turnstile.reading();
        let mut approved = self.approve(handle, caller, &mut world, plugins, plan).await?;
        if handle.is_dry_run() || approved.steps.is_empty() {
            return Ok(approved);
        }
        // Without a census no verdict can be stale, and a forced Stop waits for nobody.
        let needs_turn = world.census.is_some() && !handle.request().is_forced_stop();
        let turn = if needs_turn {
            Some(self.turnstile.hold().await)
        } else {
            None
        };
        if turn.is_some() && self.turnstile.reading() != reading {
            approved = self.approve(handle, caller, &mut world, plugins, plan).await?;
        }
        handle.set_pins(Pins::of(&approved, &approved.report.decisions, self.host.config()));
        self.turnstile.count_pass();
        drop(turn);
        Ok(approved)
    }

    async fn approve(
        &self,
        handle: &Arc<Handle>,
        caller: &Caller,
        world: &mut Arc<World>,
        plugins: &Arc<PluginSet>,
        plan: &Plan,
    ) -> Result<Approved, Unplanned> {
        if plugins.has_hook(Hook::Admit) {
            Arc::make_mut(world).census = Some(self.observer.census().await?);
        }
        let (planner, handle, caller) = (self.clone(), handle.clone(), caller.clone());
        let (world, plugins, plan) = (world.clone(), plugins.clone(), plan.clone());
        let approve = |context: &Context| plan::approve(plan, context);
        let approved = blocking(move || planner.with_context(&handle, &caller, &world, &plugins, approve));
        approved.await.map_err(Unplanned::Refused)
    }

    async fn make_plan(
        &self,
        handle: &Arc<Handle>,
        caller: &Caller,
        world: &Arc<World>,
        plugins: &Arc<PluginSet>,
    ) -> Plan {
        let (planner, handle, caller) = (self.clone(), handle.clone(), caller.clone());
        let (world, plugins) = (world.clone(), plugins.clone());
        blocking(move || planner.with_context(&handle, &caller, &world, &plugins, plan::plan)).await
    }

    async fn observe(&self, asked: PlanRequest<'_>, turns: Option<&mut Turns>) -> Result<World, Problem> {
        // The records say nothing about the files of another state folder.
        self.journal.check_in_place().await?;
        let request = asked.handle.request();
        let mut first_looks = self.observer.first_looks(request, asked.workspaces).await?;
        if turns.is_some() {
            for first in &mut first_looks {
                self.account_for_state(&mut first.workspace).await?;
            }
        }
        if let (Some(turns), [only]) = (turns, &first_looks[..]) {
            self.scheduler.claim_devices(request, &only.workspace, turns).await;
        }
        let mut world = self.observer.world(request, first_looks).await?;
        let is_unknown = |workspace: &ObservedWorkspace| workspace.current_record().is_none();
        if world.workspaces.iter().any(is_unknown) {
            world.known_names = self.observer.known_names(asked.caller);
        }
        Ok(world)
    }

    /// A change that the witness has not seen yet goes into the history before the operation covers it up.
    async fn account_for_state(&self, workspace: &mut ObservedWorkspace) -> Result<(), Problem> {
        if workspace
            .power
            .as_ref()
            .is_some_and(|power| power.state != workspace.state())
        {
            self.witness.look(&workspace.name).await?;
            workspace.power = self.journal.power(&workspace.name);
        }
        Ok(())
    }

    async fn add_stores(&self, handle: &Handle, world: &mut World) {
        world.catalogue = self.journal.catalogue();
        let needs_files = |workspace| needs::of(handle.request(), workspace).files;
        if !world.workspaces.iter().map(Some).chain([None]).any(needs_files) {
            return;
        }
        let stored = self.host.stored().await;
        world.stored = stored.into_iter().map(|(key, file)| (key, file.size)).collect();
        match &handle.request().command {
            Command::PutIso { digest, .. } | Command::PutImage { digest, .. } => {
                world.uploaded = self.host.has_upload(digest).await;
            }
            Command::RemoveImage { .. } | Command::PruneImages { .. } => {
                world.images_in_use = self.collector.stores.images_in_use(world, handle).await
            }
            Command::Workspace(..) | Command::RemoveIso { .. } | Command::PullImage { .. } => {}
        }
        transfer::hide_fetched_file(handle, world);
    }

    /// Checks the disks of `record` as they are now, and adds the decisions to the operation. `amend` brings the facts
    /// up to date.
    pub async fn check_storage(
        &self,
        handle: &Arc<Handle>,
        plugins: &Arc<PluginSet>,
        record: Record,
        amend: impl Fn(&mut Facts) + Send + 'static,
    ) -> Result<(), Problem> {
        let mut workspace = self.observer.record_and_domain(record.name.clone()).await?;
        workspace.record = Some(record.clone());
        let looks = needs::files(self.host.config(), None, &workspace);
        workspace.files = self.observer.files(&looks).await?;
        let mut records = self.journal.records();
        // Until the commit, the workspace that gives a disk away has the same file on record, and in none of its drives.
        if let Some(Task::MoveDisk { source, disk, .. }) = handle.request().task()
            && let Some(giver) = records.iter_mut().find(|record| record.name == *source)
        {
            Arc::make_mut(giver).disks.retain(|kept| kept.serial != disk.serial);
        }
        let world = World {
            inventory: self.host.inventory(records).await?,
            ..World::default()
        };
        let (planner, handle, plugins) = (self.clone(), handle.clone(), plugins.clone());
        let ceiling = handle.read(|operation| operation.ceiling).unwrap_or(Disruption::None);
        blocking(move || {
            let check = |context: &Context| plan::check_before_boot(context, ceiling, &workspace, record, &amend);
            // The plan has been approved, so the caller's rights are not asked about again.
            let (decisions, result) = planner.with_context(&handle, &Caller::Agent, &world, &plugins, check);
            handle.update(|operation| {
                decisions
                    .into_iter()
                    .for_each(|decision| operation.add_decision(decision))
            });
            result
        })
        .await
    }

    /// Calls into the core's planner. Blocks, since that asks plugins.
    fn with_context<T>(
        &self,
        handle: &Handle,
        rights: &Caller,
        world: &World,
        plugins: &PluginSet,
        work: impl FnOnce(&Context) -> T,
    ) -> T {
        let caller = handle.read(|operation| operation.caller.clone());
        let nonce = uuid::Uuid::new_v4().to_string();
        work(&Context {
            host: self.host.config(),
            world,
            request: handle.request(),
            policy: plugins,
            caller: &caller,
            may_use: &|verb: Verb, name: &Name| rights.may(Permission::Change(verb), Some(name)),
            digest_key: self.journal.digest_key(),
            now: now() / 1000,
            nonce: &nonce,
            dry_run: handle.is_dry_run(),
        })
    }
}
