//! Decides whether a caller may enter a guest, and writes that down.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostler_core::names::{LoginName, Name};
use hostler_core::observed::ObservedWorkspace;
use hostler_core::operation::{Operation, entry_of_visit};
use hostler_core::plan::for_admit_of_session;
use hostler_core::policy::{Decision, Hook};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::Record;
use hostler_core::request::Verb;
use hostler_core::session::{self, Access, Visit};
use tokio::time::Instant;

use super::seats::{Seat, Seats};
use super::session::Session;
use crate::access::{Caller, Permission};
use crate::clock::now;
use crate::errors::with_causes;
use crate::host::Host;
use crate::journal::{Journal, Write};
use crate::operations::events::Events;
use crate::operations::observer::Observer;
use crate::operations::registry::Registry;
use crate::operations::views::Views;
use crate::policy::Plugins;
use crate::sync::{blocking, lock};

/// A browser opens many connections, and an entry for each would push the operations out of the history. So those that
/// are alike share one entry for this long. Policy is still asked about each.
const SHARED_ENTRY_LASTS: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(5);

/// What makes two connections alike.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    caller: String,
    workspace_uuid: String,
    port: u16,
    was_refused: bool,
}

pub struct Doorman {
    host: Arc<dyn Host>,
    journal: Journal,
    registry: Registry,
    observer: Observer,
    views: Views,
    plugins: Arc<Plugins>,
    events: Events,
    seats: Seats,
    /// When each entry that connections share was written.
    shared_entries: Mutex<HashMap<Likeness, Instant>>,
}

impl Doorman {
    pub(in crate::operations) fn new(
        host: Arc<dyn Host>,
        journal: Journal,
        registry: Registry,
        observer: Observer,
        views: Views,
        plugins: Arc<Plugins>,
        events: Events,
    ) -> Self {
        Self {
            host,
            journal,
            registry,
            observer,
            views,
            plugins,
            events,
            seats: Seats::default(),
            shared_entries: Mutex::default(),
        }
    }

    pub async fn admit(&self, name: Name, access: &Access, caller: &Caller) -> Result<Session, Problem> {
        caller.check(Permission::Change(access.verb()), Some(&name))?;
        let (record, observed) = self.workspace(name, caller).await?;
        let live = session::live_guest(access, &record, &observed);
        let live = live.map_err(|problem| self.unless_about_to_run(access, &record.name, problem))?;
        let seat = match access {
            // A console has one user anyway, and must stay open to whoever has to find out what is wrong.
            Access::Console => Seat::default(),
            _ => self.seats.take(&record.name)?,
        };

        let caller = caller.to_string();
        let visit = Visit {
            access,
            record: &record,
            live,
            state: observed.state(),
            caller: &caller,
            time: now(),
        };
        let admission = self.ask_policy(&visit).await?;
        let entry = entry_of_visit(&visit, uuid::Uuid::now_v7().to_string(), admission);
        if self.needs_entry(&visit, &entry) {
            self.enter_in_history(&entry).await;
        }
        if let Some(refusal) = entry.problem {
            return Err(refusal);
        }
        let (domain, live) = (observed.domain_name().clone(), live.clone());
        Ok(Session::new(self.host.clone(), record, domain, live, seat))
    }

    /// As whom to log in to the guest, if that is known.
    pub async fn default_user(&self, name: Name, caller: &Caller) -> Result<Option<LoginName>, Problem> {
        caller.check(Permission::Change(Verb::Forward), Some(&name))?;
        let (record, _) = self.workspace(name, caller).await?;
        Ok(session::default_user(&record))
    }

    /// A rebuild boots the new root before it commits the record, so the record that describes the guest may be a plan's.
    async fn workspace(&self, name: Name, caller: &Caller) -> Result<(Record, ObservedWorkspace), Problem> {
        let (mut record, observed) = self.views.workspace(name, caller).await?;
        let has_booted = |planned: &Arc<Record>| {
            let root_and_guest = planned.root.as_ref().zip(observed.live());
            planned.name == record.name && root_and_guest.is_some_and(|(root, live)| live.refers_to(&root.path))
        };
        if let Some(planned) = self.registry.planned_records().into_iter().find(has_booted) {
            record.root.clone_from(&planned.root);
        }
        Ok((record, observed))
    }

    /// A client that waits for a port goes on waiting while an operation may yet boot the guest.
    fn unless_about_to_run(&self, access: &Access, name: &Name, problem: Problem) -> Problem {
        if !matches!(access, Access::Port(_)) || self.registry.running_on(name).is_none() {
            return problem;
        }
        let message = format!("`{name}` does not run, and an operation on it is under way");
        Problem::new(Reason::GuestUnreachable, message)
    }

    async fn ask_policy(&self, visit: &Visit<'_>) -> Result<Decision, Problem> {
        let plugins = self.plugins.current();
        let mut facts = for_admit_of_session(visit, self.host.config());
        if plugins.has_hook(Hook::Admit) {
            self.observer.census().await?.add_to(&mut facts);
        }
        let decide = move || {
            let decision = Decision::ask(&*plugins, Hook::Admit, facts);
            plugins.count(std::slice::from_ref(&decision));
            decision
        };
        Ok(blocking(decide).await)
    }

    fn needs_entry(&self, visit: &Visit, entry: &Operation) -> bool {
        let Access::Port(port) = visit.access else {
            return true;
        };
        let likeness = Likeness {
            caller: entry.caller.clone(),
            workspace_uuid: visit.record.uuid.clone(),
            port: port.get(),
            was_refused: entry.problem.is_some(),
        };
        let mut shared = lock(&self.shared_entries);
        shared.retain(|_, written| written.elapsed() < SHARED_ENTRY_LASTS);
        let is_new = !shared.contains_key(&likeness);
        shared.entry(likeness).or_insert_with(Instant::now);
        is_new
    }

    /// A full disk keeps nobody from a guest. The journal writes the entry with the next write that succeeds.
    async fn enter_in_history(&self, entry: &Operation) {
        let write = Write {
            operation: Some(entry.clone()),
            ..Write::default()
        };
        if let Err(error) = self.journal.write(write).await {
            tracing::error!("cannot record a session yet: {}", with_causes(&error));
        }
        let _span = tracing::info_span!("session", verb = %entry.verb, caller = %entry.caller).entered();
        self.events.announce(entry);
    }
}

/// An agent that was killed while it connected to a guest has left a port open on the host.
pub async fn close_forgotten_ports(host: Arc<dyn Host>, journal: Journal) {
    let records = journal.records();
    let uuids: Vec<String> = records.iter().map(|record| record.uuid.clone()).collect();
    while let Err(error) = host.close_forgotten_ports(&uuids).await {
        tracing::warn!("cannot close the ports to guests yet: {}", with_causes(&error));
        tokio::time::sleep(RETRY).await;
    }
}
