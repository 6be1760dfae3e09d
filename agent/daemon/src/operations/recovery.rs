//! What the agent puts right when it starts.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::plan::Approved;
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Verb;
use tracing::Instrument;

use super::descriptions::Descriptions;
use super::finisher::Finisher;
use super::handle::Handle;
use super::pins::Pins;
use super::registry::Registry;
use super::runner::Runner;
use super::scheduler::{Scheduler, Turns};
use super::tasks::Tasks;
use super::transfer;
use crate::access::{Caller, Rules};
use crate::clock::now;
use crate::errors::with_causes;
use crate::host::{Host, HostErrorKind};
use crate::journal::{Journal, JournalError, Unfinished};

/// How often an absent libvirtd is asked again.
const RETRY: Duration = Duration::from_secs(5);

/// Takes up the operations that an earlier run of the agent did not end.
#[derive(Clone)]
pub struct Recovery {
    pub host: Arc<dyn Host>,
    pub journal: Journal,
    pub descriptions: Descriptions,
    pub registry: Registry,
    pub scheduler: Scheduler,
    pub runner: Runner,
    pub finisher: Finisher,
    pub rules: Rules,
}

impl Recovery {
    /// When this returns, each such operation holds its workspaces' turns, so it comes before any new work on them.
    pub async fn run(&self, tasks: &Tasks) -> Result<(), JournalError> {
        for unfinished in self.journal.unfinished().await? {
            let Unfinished {
                mut operation,
                request,
                plan,
            } = unfinished;
            operation.recovered = true;
            let handle = Handle::new(operation, request);
            let Some(plan) = plan else {
                self.give_up(&handle).instrument(handle.span()).await;
                continue;
            };
            handle.set_pins(handle.read(|operation| Pins::of(&plan, &operation.decisions, self.host.config())));
            handle.mark_accepted();
            self.registry.add_recovered(&handle);
            if transfer::is_transfer(&plan) {
                handle.set_pins(handle.pins().files_alone());
                self.take_up_transfer(&handle, plan).await;
                continue;
            }
            let turns = self.scheduler.requeue(&handle).await;
            let span = handle.span();
            tasks.spawn(self.clone().take_up(handle, plan, turns).instrument(span));
        }
        Ok(())
    }

    async fn take_up(self, handle: Arc<Handle>, plan: Approved, turns: Turns) {
        // Adopting is what brings an old database up to date.
        if handle.request().verb() != Verb::Adopt && self.is_from_old_copy(&handle, &plan).await {
            return self.give_up(&handle).await;
        }
        tracing::info!("recovering");
        self.runner.resume(&handle, plan, turns);
    }

    /// All that follows a transfer is planned from what holds then, so even an old copy of the database does no harm.
    async fn take_up_transfer(&self, handle: &Arc<Handle>, plan: Approved) {
        if handle.read(transfer::needs_secrets) {
            let mut operation = handle.current();
            let message =
                "the agent restarted while it downloaded the image, and has not kept the secrets; run it again";
            operation.abandon(Problem::new(Reason::Cancelled, message), now());
            return self.finisher.finish_unexecuted(handle, operation).await;
        }
        let turns = if transfer::keeps_turn(handle.request()) {
            self.scheduler.requeue(handle).await
        } else {
            handle.update(|operation| operation.targets.clear());
            self.scheduler.requeue_for_store(handle).await
        };
        let caller = handle.read(|operation| Caller::of_operation(operation, &self.rules));
        handle.span().in_scope(|| tracing::info!("recovering"));
        self.runner.resume_transfer(handle, plan, turns, caller);
    }

    /// A folder that knows more than the database shows that the database is an old copy, and the plan with it.
    async fn is_from_old_copy(&self, handle: &Handle, plan: &Approved) -> bool {
        for target in handle.current().targets {
            let recorded = self.journal.record(&target.name);
            let record = plan.record_of(&target.name).or(recorded.as_deref());
            if let Some(record) = record
                && self.descriptions.has_later_version(record).await
            {
                return true;
            }
        }
        false
    }

    async fn give_up(&self, handle: &Arc<Handle>) {
        let mut operation = handle.current();
        if operation.steps.is_empty() {
            // It was only queued, and cannot be planned now, because its secrets were never stored.
            let message = "the agent restarted before the operation began; run it again";
            operation.refuse(Problem::new(Reason::Cancelled, message), now());
        } else {
            let message = "the database was copied while this operation ran, so how it ended is not known";
            operation.abandon(Problem::new(Reason::StepFailed, message), now());
        }
        self.finisher.finish_unexecuted(handle, operation).await;
    }
}

/// Writes the descriptions that are missing or behind their records.
pub async fn catch_up_descriptions(journal: Journal, scheduler: Scheduler, descriptions: Descriptions) {
    for record in journal.records() {
        let name = record.name.clone();
        loop {
            let turn = scheduler.lock_workspace(&name).await;
            let result = descriptions.catch_up(&name).await;
            drop(turn);
            match result {
                Ok(()) => break,
                Err(error) if error.kind() == HostErrorKind::Unreachable => tokio::time::sleep(RETRY).await,
                Err(error) => {
                    tracing::warn!(workspace = %name, "cannot describe it in its folder: {}", with_causes(&error));
                    break;
                }
            }
        }
    }
}
