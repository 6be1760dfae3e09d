//! Observes the host for a request, and has the core plan and approve it.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::facts::Snapshot;
use hostler_core::names::Name;
use hostler_core::observed::{HostConfig, ObservedWorkspace, World};
use hostler_core::plan::{self, Approved, Context, Refused, wanted};
use hostler_core::policy::Hook;
use hostler_core::problem::Problem;
use hostler_core::record::Record;
use hostler_core::request::Command;
use hostler_policy::PluginSet;

use super::collector::Collector;
use super::handle::Handle;
use super::observer::Observer;
use super::pins::Pins;
use super::scheduler::{Scheduler, Turns};
use super::validation;
use crate::access::Caller;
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
}

impl Planner {
    pub fn new(
        host: Arc<dyn Host>,
        journal: Journal,
        scheduler: Scheduler,
        observer: Observer,
        collector: Collector,
    ) -> Self {
        Self {
            host,
            journal,
            scheduler,
            observer,
            collector,
        }
    }

    /// Observes, plans and approves. A plan that will be run has `turns`, which gain those of its new devices.
    pub async fn plan(&self, asked: PlanRequest<'_>, turns: Option<&mut Turns>) -> Result<Approved, Unplanned> {
        let (handle, plugins) = (asked.handle.clone(), asked.plugins.clone());
        let mut world = self.observe(asked, turns).await?;

        let _no_removals = self.collector.pause().await;
        self.add_stores(&handle, &mut world).await;
        let world = Arc::new(world);
        let planning = (self.host.clone(), handle.clone(), world.clone(), plugins.clone());
        let plan = blocking(move || {
            let (host, handle, world, plugins) = planning;
            with_context(host.config(), &handle, &world, &plugins, plan::plan)
        })
        .await;
        if let Err(problem) = validation::validate(&*self.host, &plan, &world).await {
            return Err(Unplanned::Refused(Box::new(Refused { plan, problem })));
        }
        let host = self.host.clone();
        let decide = move || {
            let approve = |context: &Context| plan::approve(plan, context);
            let approved = with_context(host.config(), &handle, &world, &plugins, approve)?;
            if !handle.is_dry_run() {
                handle.set_pins(Pins::of(&approved, host.config()));
            }
            Ok(approved)
        };
        blocking(decide).await.map_err(Unplanned::Refused)
    }

    async fn observe(&self, asked: PlanRequest<'_>, turns: Option<&mut Turns>) -> Result<World, Problem> {
        // The records say nothing about the files of another state folder.
        self.journal.check_in_place().await?;
        let request = asked.handle.request();
        let first_looks = self.observer.first_looks(request, asked.workspaces).await?;
        if let (Some(turns), [only]) = (turns, &first_looks[..]) {
            self.scheduler.claim_devices(request, &only.workspace, turns).await;
        }
        let mut world = self.observer.world(request, first_looks).await?;
        let is_unknown = |workspace: &ObservedWorkspace| workspace.current_record().is_none();
        if world.workspaces.iter().any(is_unknown) {
            world.known_names = self.observer.known_names(asked.caller);
        }
        if asked.plugins.has_hook(Hook::Admit) {
            world.peers = Some(self.observer.peers().await?);
        }
        Ok(world)
    }

    async fn add_stores(&self, handle: &Handle, world: &mut World) {
        world.catalogue = self.journal.catalogue();
        if wanted::needs_no_files(handle.request()) {
            return;
        }
        let stored = self.host.stored().await;
        world.stored = stored.into_iter().map(|(key, file)| (key, file.size)).collect();
        match &handle.request().command {
            Command::PutIso { digest, .. } | Command::PutImage { digest, .. } => {
                world.uploaded = self.host.has_upload(digest).await;
            }
            Command::PruneImages { .. } => world.images_in_use = self.collector.images_in_use(world, handle).await,
            Command::Workspace(..) | Command::RemoveIso { .. } => {}
        }
    }

    /// Checks the disks of `record` as they are now, and adds the decisions to the operation. `amend` brings the facts
    /// up to date.
    pub async fn check_storage(
        &self,
        handle: &Arc<Handle>,
        plugins: &Arc<PluginSet>,
        record: Record,
        amend: impl Fn(&mut Snapshot) + Send + 'static,
    ) -> Result<(), Problem> {
        let mut workspace = self.observer.record_and_domain(record.name.clone()).await?;
        workspace.record = Some(record.clone());
        let looks = wanted::files(self.host.config(), None, &workspace);
        workspace.files = self.observer.files(&looks).await?;
        let world = World {
            inventory: self.host.inventory(self.journal.records()).await?,
            ..World::default()
        };
        let (host, handle, plugins) = (self.host.clone(), handle.clone(), plugins.clone());
        blocking(move || {
            let check = |context: &Context| plan::check_before_boot(context, &workspace, record, &amend);
            let (decisions, result) = with_context(host.config(), &handle, &world, &plugins, check);
            handle.update(|operation| operation.decisions.extend(decisions));
            result
        })
        .await
    }
}

/// Calls into the core's planner. Blocks, since that asks plugins.
fn with_context<T>(
    config: &HostConfig,
    handle: &Handle,
    world: &World,
    plugins: &PluginSet,
    work: impl FnOnce(&Context) -> T,
) -> T {
    let caller = handle.read(|operation| operation.caller.clone());
    let nonce = uuid::Uuid::new_v4().to_string();
    work(&Context {
        site: config,
        world,
        request: handle.request(),
        policy: plugins,
        caller: &caller,
        now: now() / 1000,
        nonce: &nonce,
        preview: handle.is_dry_run(),
    })
}
