//! Ends an operation: records it, tidies up after it, and only then lets its callers see that it has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hostler_core::backup::Manifest;
use hostler_core::names::Name;
use hostler_core::operation::{Operation, Status, StepStatus};
use hostler_core::plan::{Action, Plan, StepKind};
use hostler_core::power::Sighting;
use hostler_core::record::Change;
use hostler_core::request::{Command, Request, Verb};
use tokio::sync::Mutex;

use super::descriptions::Descriptions;
use super::events::Events;
use super::execution::StepTools;
use super::handle::Handle;
use super::registry::Registry;
use super::statistics::Statistics;
use super::tasks::Tasks;
use super::witness::Witness;
use crate::clock::now;
use crate::errors::with_causes;
use crate::host::Scratch;
use crate::journal::Write;

/// How often what a full disk kept out of the journal is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(2);

/// What is recorded together with an operation's end.
#[derive(Default)]
struct Aftermath {
    repairs: Vec<Change>,
    /// The guests as the operation has left them.
    sightings: BTreeMap<Name, Sighting>,
}

#[derive(Clone)]
pub struct Finisher {
    tools: StepTools,
    descriptions: Descriptions,
    registry: Registry,
    events: Events,
    statistics: Statistics,
    witness: Witness,
    tasks: Tasks,
    /// Held by the one task that tries to write what the journal still owes.
    retrying: Arc<Mutex<()>>,
}

impl Finisher {
    pub fn new(
        tools: StepTools,
        descriptions: Descriptions,
        registry: Registry,
        events: Events,
        statistics: Statistics,
        witness: Witness,
        tasks: Tasks,
    ) -> Self {
        Self {
            tools,
            descriptions,
            registry,
            events,
            statistics,
            witness,
            tasks,
            retrying: Arc::default(),
        }
    }

    /// Ends an operation for which no step is taken: a dry run, a refusal, one with nothing to do or one that is given up.
    pub async fn finish_unexecuted(&self, handle: &Arc<Handle>, mut operation: Operation) {
        if !operation.dry_run {
            self.conclude(handle, &mut operation, Aftermath::default()).await;
        }
        self.publish(handle, operation);
    }

    /// Ends an operation that has no step left to do or to undo.
    pub async fn finish_executed(&self, handle: &Arc<Handle>, plan: &Plan) {
        let StepTools {
            host,
            journal,
            collector,
            ..
        } = &self.tools;
        if let Err(problem) = collector.stores.note_leftover_isos(plan).await {
            handle.warn(format!(
                "an ISO's old file stays, since its removal could not be recorded: {problem}"
            ));
        }
        let mut operation = handle.current();
        let mut sightings = BTreeMap::new();
        for target in &mut operation.targets {
            let sighting = host.sighting(plan.domain_of(&target.name)).await.ok();
            target.state = sighting.map(|sighting| sighting.state);
            sightings.extend(sighting.map(|sighting| (target.name.clone(), sighting)));
        }
        let repairs = operation.records_after_failed_undo(plan, &|name| journal.record(name).as_deref().cloned());
        let changed = changed_records(&operation, plan, &repairs);
        operation.end(now());
        if let Some(record) = handle.request().workspace().and_then(|name| journal.record(name)) {
            operation.name_snapshot_from_before(&record);
        }
        self.conclude(handle, &mut operation, Aftermath { repairs, sightings })
            .await;
        self.describe(&changed, &mut operation).await;
        collector.stores.sweep(handle).await;
        self.publish(handle, operation);
    }

    /// Removes the file that a transfer has fetched for an operation that does not go on.
    pub async fn take_back_transfer(&self, handle: &Handle, transfer: &Plan) {
        let collector = &self.tools.collector;
        match collector.stores.note_leftover_isos(transfer).await {
            Ok(()) => collector.stores.sweep(handle).await,
            Err(problem) => handle.warn(format!(
                "the ISO's file stays, since its removal could not be recorded: {problem}"
            )),
        }
    }

    /// What every operation but a dry run ends with.
    async fn conclude(&self, handle: &Handle, operation: &mut Operation, aftermath: Aftermath) {
        let succeeded = operation.status == Status::Succeeded;
        if succeeded && operation.verb.traits().gives_addresses {
            self.add_addresses(operation).await;
        }
        self.record(handle, operation, aftermath).await;
        self.events.announce(operation);
        self.statistics.count(operation);
        self.settle_upload(&handle.request().command, operation).await;
        self.discard_backup(handle.request()).await;
    }

    async fn record(&self, handle: &Handle, operation: &mut Operation, aftermath: Aftermath) {
        let request = handle.request();
        let power = self
            .witness
            .after_operation(operation, request, &aftermath.sightings)
            .await;
        let write = Write {
            operation: Some(operation.clone()),
            request: Some(request.clone()),
            changes: aftermath.repairs,
            power: power.records.clone(),
            ..Write::default()
        };
        if let Err(error) = self.tools.journal.write(write).await {
            let why = with_causes(&error);
            tracing::error!("cannot record the operation: {why}");
            let warning = format!("this operation and its decisions could not be recorded: {why}");
            operation.warnings.push(warning);
            self.tasks.spawn(self.clone().retry_owed_writes());
        }
    }

    async fn settle_upload(&self, command: &Command, operation: &Operation) {
        let (Command::PutIso { digest, url, .. } | Command::PutImage { digest, url, .. }) = command else {
            return;
        };
        let host = &self.tools.host;
        match url {
            Some(_) => {}
            None if uses_up_its_upload(operation) => host.discard_upload(digest).await,
            // A client may try again without sending the file.
            None => host.keep_upload_as_spare(digest).await,
        }
        host.clear_scratch(Scratch::OldUploads).await;
    }

    /// The files of a backup are large, and its client uploads them again for another try.
    async fn discard_backup(&self, request: &Request) {
        let files = request.manifest().into_iter().flat_map(Manifest::files);
        let digests: BTreeSet<_> = files.filter_map(|file| file.sha256.as_ref()).collect();
        for digest in digests {
            self.tools.host.discard_upload(digest).await;
        }
    }

    async fn add_addresses(&self, operation: &mut Operation) {
        let StepTools { host, journal, .. } = &self.tools;
        for target in &mut operation.targets {
            let Some(record) = journal.record(&target.name) else {
                continue;
            };
            if record.spec.networks.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            if let Ok(Some(live)) = host.running(&target.name).await {
                let found = host.addresses(&target.name, &live).await;
                target.addresses = found.iter().map(|found| found.address.to_string()).collect();
            }
        }
    }

    /// A description that cannot be written now is written at the next change, or the agent's next start.
    async fn describe(&self, changed: &[Name], operation: &mut Operation) {
        for name in operation.targets.iter().map(|target| &target.name) {
            let result = if changed.contains(name) {
                self.descriptions.update(name).await
            } else if operation.verb.acts_as() == Verb::Stop {
                // Stop does not wait for a folder.
                Ok(())
            } else {
                self.descriptions.catch_up(name).await
            };
            if let Err(error) = result {
                let warning = format!(
                    "the folder of `{name}` does not describe it as it is: {}",
                    with_causes(&error)
                );
                tracing::warn!("{warning}");
                operation.warnings.push(warning);
            }
        }
    }

    fn publish(&self, handle: &Arc<Handle>, operation: Operation) {
        self.registry.retire(handle);
        for target in operation.targets.iter().filter(|_| !operation.dry_run) {
            self.witness.touch(&target.name);
        }
        handle.update(|shared| *shared = operation);
        handle.mark_accepted();
    }

    /// Keeps trying to write what a full disk kept out of the journal.
    async fn retry_owed_writes(self) {
        let _turn = self.retrying.lock().await;
        while self.tools.journal.retry_owed().await {
            tokio::time::sleep(RETRY_EVERY).await;
        }
    }
}

/// Whether a put has succeeded, or has found that its file cannot be stored.
fn uses_up_its_upload(operation: &Operation) -> bool {
    let mut stores = operation.steps.iter().filter(|step| step.kind == StepKind::Store);
    match operation.status {
        Status::Succeeded => true,
        Status::Cancelled => false,
        _ => stores.any(|step| step.failure.is_some()),
    }
}

/// The workspaces whose records the plan has committed, or that `repairs` will change.
fn changed_records(operation: &Operation, plan: &Plan, repairs: &[Change]) -> Vec<Name> {
    let mut changes: Vec<&Change> = repairs.iter().collect();
    for (planned, step) in plan.steps.iter().zip(&operation.steps) {
        if let (Action::Commit(committed), StepStatus::Done) = (&planned.action, step.status) {
            changes.extend(committed);
        }
    }
    let saved = changes.into_iter().filter_map(Change::saved);
    saved.map(|record| record.name.clone()).collect()
}
