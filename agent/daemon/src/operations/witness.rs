//! Keeps each workspace's power record, and writes into the history what no operation did.
//!
//! A change counts as unasked if the guest is not as the record has it while no plan is changing its state. An
//! operation records the state that it has brought about together with its own end, so the two never overlap.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::power::{HostTime, PowerRecord, Sighting};
use hostler_core::request::Request;
use hostler_core::spec::RestartPolicy;
use hostler_core::supervision::{self, CrashRule, Noticed, OperationEnd};
use hostler_core::text::printable;
use hostler_core::units::Span;
use tokio::sync::{Mutex, MutexGuard, broadcast};
use tokio::time::{Instant, sleep};

use super::events::Events;
use super::identity;
use super::registry::Registry;
use crate::clock::now;
use crate::errors::with_causes;
use crate::host::{Host, HostError};
use crate::journal::{Journal, JournalError, Write};
use crate::metrics::Metrics;

const EXPLANATION_PATIENCE: Duration = Duration::from_secs(2);
const EXPLANATION_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Witness {
    host: Arc<dyn Host>,
    journal: Journal,
    registry: Registry,
    events: Events,
    metrics: Arc<Metrics>,
    /// The id of the host's present boot.
    boot: Arc<str>,
    stable_after: Span,
    /// Held from reading a power record until its next version is written.
    turn: Arc<Mutex<()>>,
    touched: broadcast::Sender<Name>,
}

/// Power records that nobody else changes until this is dropped, which must be after they are written.
pub struct NewPowerRecords<'a> {
    pub records: Vec<(Name, PowerRecord)>,
    _turn: MutexGuard<'a, ()>,
}

impl Witness {
    pub async fn new(
        host: Arc<dyn Host>,
        journal: Journal,
        registry: Registry,
        events: Events,
        metrics: Arc<Metrics>,
        stable_after: Span,
    ) -> Self {
        Self {
            boot: host.boot_id().await.trim().into(),
            host,
            journal,
            registry,
            events,
            metrics,
            stable_after,
            turn: Arc::default(),
            touched: broadcast::Sender::new(1024),
        }
    }

    fn time(&self) -> HostTime<'_> {
        HostTime {
            boot: &self.boot,
            now: now(),
        }
    }

    /// The workspaces that are due for another look, because their power records may have changed.
    pub fn touched(&self) -> broadcast::Receiver<Name> {
        self.touched.subscribe()
    }

    pub fn touch(&self, name: &Name) {
        // It fails only if the supervisor has ended.
        let _ = self.touched.send(name.clone());
    }

    fn is_workspace(&self, name: &Name) -> bool {
        self.journal.record(name).is_some_and(|record| record.is_current())
    }

    fn is_being_changed(&self, name: &Name) -> bool {
        let live = self.registry.live_on(name);
        live.iter().any(|handle| handle.changes_state_of(name))
    }

    /// What an operation that has ended makes of its workspaces' power records.
    pub async fn after_operation(
        &self,
        operation: &Operation,
        request: &Request,
        sightings: &BTreeMap<Name, Sighting>,
    ) -> NewPowerRecords<'_> {
        let turn = self.turn.lock().await;
        let mut records = Vec::new();
        for target in operation.targets.iter().filter(|it| self.is_workspace(&it.name)) {
            let end = OperationEnd {
                operation,
                task: request.task(),
                target,
                sighting: sightings.get(&target.name).copied(),
            };
            let known = self.journal.power(&target.name);
            let record = supervision::after_operation(known.clone(), &end, self.time());
            if record != known {
                records.extend(record.map(|record| (target.name.clone(), record)));
            }
        }
        NewPowerRecords { records, _turn: turn }
    }

    /// Compares the workspace's guest with its record, and writes a difference into the history. One that an operation is
    /// changing is left for the look that follows that operation's end.
    pub async fn look(&self, name: &Name) -> Result<(), HostError> {
        let Some(record) = self.journal.record(name).filter(|record| record.is_current()) else {
            return Ok(());
        };
        if self.is_being_changed(name) {
            return Ok(());
        }
        let known = self.journal.power(name);
        let mut sighting = self.sighting(name).await?;
        let was_paused = known.as_ref().is_some_and(|known| known.state == State::Paused);
        if sighting.is_unexplained_pause() && !was_paused {
            sighting = self.await_explanation(name).await?;
        }

        let _turn = self.turn.lock().await;
        if self.is_being_changed(name) || !self.is_workspace(name) || sighting.is_passing() {
            return Ok(());
        }
        if self.journal.power(name) != known {
            self.touch(name);
            return Ok(());
        }
        let Some(known) = known else {
            let first = PowerRecord::first(sighting, self.time());
            self.save_or_warn(vec![(name.clone(), first)]).await;
            return Ok(());
        };
        let rule = CrashRule {
            restart: record.spec.restart.unwrap_or(RestartPolicy::Never),
            stable_after: self.stable_after,
        };
        let Noticed { record, change } = supervision::notice(known.clone(), sighting, rule, self.time());
        match change {
            Some(change) => {
                self.metrics.count_unasked_change(sighting);
                self.enter_in_history(name, known.state, record, change).await;
            }
            None if record != known => self.save_or_warn(vec![(name.clone(), record)]).await,
            None => {}
        }
        Ok(())
    }

    /// Compares every workspace with its record. One list of the domains settles it for those that were and are down.
    /// Each of the others gets a look, since the list shows neither a reason nor a new QEMU process.
    pub async fn look_at_all(&self) -> Result<(), HostError> {
        let listed = self.host.list().await?;
        let states: BTreeMap<&str, State> = listed.iter().map(|domain| (&*domain.uuid, domain.state)).collect();
        let mut to_look_at = Vec::new();
        let mut new = Vec::new();
        let turn = self.turn.lock().await;
        for record in self.journal.records().iter().filter(|record| record.is_current()) {
            let name = record.name.clone();
            let down = states.get(&*record.uuid).copied().filter(|state| !state.is_active());
            match (self.journal.power(&name), down) {
                (Some(known), Some(state)) if known.state == state => {}
                (None, Some(state)) if !self.is_being_changed(&name) => {
                    new.push((name, PowerRecord::first(Sighting::of_state(state), self.time())));
                }
                _ => to_look_at.push(name),
            }
        }
        self.save_or_warn(new).await;
        drop(turn);
        for name in &to_look_at {
            self.look(name).await?;
        }
        Ok(())
    }

    /// Looks until libvirt knows why the guest has halted, or until it seems that it never will.
    async fn await_explanation(&self, name: &Name) -> Result<Sighting, HostError> {
        let deadline = Instant::now() + EXPLANATION_PATIENCE;
        loop {
            sleep(EXPLANATION_PAUSE).await;
            let sighting = self.sighting(name).await?;
            if !sighting.is_unexplained_pause() || Instant::now() >= deadline {
                return Ok(sighting);
            }
        }
    }

    /// It follows a domain that another tool has renamed.
    async fn sighting(&self, name: &Name) -> Result<Sighting, HostError> {
        let sighting = self.host.sighting(name).await?;
        if sighting.state != State::Absent {
            return Ok(sighting);
        }
        let workspace = identity::record_and_domain(&*self.host, &self.journal, name.clone()).await?;
        self.host.sighting(workspace.domain_name()).await
    }

    /// Changes the power records of these workspaces, all at once and with no entry in the history.
    pub async fn change(
        &self,
        names: &[Name],
        change: impl Fn(PowerRecord) -> PowerRecord,
    ) -> Result<(), JournalError> {
        let _turn = self.turn.lock().await;
        let changed = |name: &Name| Some((name.clone(), change(self.journal.power(name)?)));
        self.save(names.iter().filter_map(changed).collect()).await?;
        names.iter().for_each(|name| self.touch(name));
        Ok(())
    }

    /// Writes what the agent has decided into the history. `decide` gives the new power record and the words for it, or
    /// `None` if the record no longer calls for that.
    pub async fn note(&self, name: &Name, decide: impl FnOnce(PowerRecord) -> Option<(PowerRecord, String)>) {
        let _turn = self.turn.lock().await;
        if let Some((record, note)) = self.journal.power(name).and_then(decide) {
            self.enter_in_history(name, record.state, record, note).await;
        }
    }

    async fn enter_in_history(&self, name: &Name, before: State, record: PowerRecord, note: String) {
        tracing::warn!(workspace = %name, "{}", printable(&note));
        let id = uuid::Uuid::now_v7().to_string();
        let entry = supervision::history_entry(id, name, [before, record.state], note, now());
        let write = Write {
            operation: Some(entry.clone()),
            power: vec![(name.clone(), record)],
            ..Write::default()
        };
        // The journal keeps what it cannot write of an entry, and writes it with the next write that succeeds.
        if let Err(error) = self.journal.write(write).await {
            tracing::error!(workspace = %name, "cannot record that yet: {}", with_causes(&error));
        }
        self.events.publish(&entry);
        self.touch(name);
    }

    async fn save(&self, power: Vec<(Name, PowerRecord)>) -> Result<(), JournalError> {
        if power.is_empty() {
            return Ok(());
        }
        let write = Write {
            power,
            ..Write::default()
        };
        self.journal.write(write).await
    }

    /// For what the next look finds again.
    async fn save_or_warn(&self, power: Vec<(Name, PowerRecord)>) {
        if let Err(error) = self.save(power).await {
            tracing::warn!("cannot record the state of a workspace: {}", with_causes(&error));
        }
    }
}
