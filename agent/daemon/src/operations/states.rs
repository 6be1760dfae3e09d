//! Follows the state of every domain, whether or not anybody watches, and sends an event for each change of a
//! workspace's.
//!
//! The state that a wakeup tells is reported as it is, since a look would miss one that has passed by then. A look
//! follows once no wakeup waits, and corrects what the wakeups got wrong or left out.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostler_core::domain::{Pause, State};
use hostler_core::names::Name;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::events::{EventKind, Events};
use super::registry::Registry;
use crate::host::{Host, HostError, Wakeup};
use crate::journal::Journal;
use crate::sync::lock;

/// How soon a look that failed is tried again.
const RETRY: Duration = Duration::from_secs(5);
/// Above this many domains, those that no longer exist are forgotten.
const MOST_REMEMBERED: usize = 50_000;

#[derive(Clone, Copy)]
struct LastState {
    state: State,
    /// An event has said so. That is not the case for a domain that is no workspace, nor for what the agent found when
    /// it started.
    is_reported: bool,
}

#[derive(Clone)]
pub struct States {
    host: Arc<dyn Host>,
    journal: Journal,
    registry: Registry,
    events: Events,
    /// Every domain that this run of the agent has seen.
    last: Arc<Mutex<HashMap<String, LastState>>>,
}

/// The looks that are due.
#[derive(Default)]
struct DueLooks {
    /// Wakeups may have been missed.
    at_all_domains: bool,
    at_domains: BTreeSet<String>,
    /// The first look at all domains has been made. It finds no changes, only how things are.
    has_baseline: bool,
}

impl States {
    pub fn new(host: Arc<dyn Host>, journal: Journal, registry: Registry, events: Events) -> Self {
        Self {
            host,
            journal,
            registry,
            events,
            last: Arc::default(),
        }
    }

    /// Whether a workspace or a domain has this name, or had it while the agent ran. It does not wait for libvirt.
    pub fn knows(&self, name: &str) -> bool {
        let is_domain = lock(&self.last).contains_key(name);
        is_domain || self.journal.record(name).is_some() || self.is_planned(name)
    }

    fn is_planned(&self, name: &str) -> bool {
        let planned = self.registry.planned_records();
        planned.iter().any(|record| &*record.name == name)
    }

    fn is_workspace(&self, name: &str) -> bool {
        // The plans are read first, because an operation commits its record before it lets go of its plan.
        self.is_planned(name) || self.journal.record(name).is_some_and(|record| record.is_current())
    }

    /// Reports changes for as long as it is polled.
    pub async fn follow(self, mut wakeups: Receiver<Wakeup>) {
        let mut due = DueLooks::default();
        loop {
            let has_failed = wakeups.is_empty() && self.look(&mut due, &wakeups).await.is_err();
            let received = tokio::select! {
                received = wakeups.recv() => received,
                () = tokio::time::sleep(RETRY), if has_failed => continue,
            };
            match received {
                Ok(Wakeup { domain: None, .. }) | Err(RecvError::Lagged(_)) => due.at_all_domains = true,
                Ok(Wakeup {
                    domain: Some(name),
                    is_lifecycle: true,
                    entered,
                }) => {
                    if let Some(state) = entered {
                        self.note_change(&name, state);
                    }
                    due.at_domains.insert(name);
                }
                Ok(_) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    /// Makes the looks that are due. One that a wakeup has overtaken does not count, and stays due: it may show a later
    /// state than that wakeup does.
    async fn look(&self, due: &mut DueLooks, wakeups: &Receiver<Wakeup>) -> Result<(), HostError> {
        if due.at_all_domains {
            self.compare_all(due).await?;
        }
        while let Some(name) = due.at_domains.first().cloned() {
            let (state, pause) = self.host.state(&name).await?;
            if !wakeups.is_empty() {
                break;
            }
            // libvirt pauses a guest while it boots or saves it, and sends a wakeup when that is over.
            if pause != Some(Pause::Job) && self.last_state(&name) != Some(state) {
                self.note_change(&name, state);
            }
            due.at_domains.remove(&name);
        }
        Ok(())
    }

    /// Makes a look due at each domain that is not as it was last seen.
    async fn compare_all(&self, due: &mut DueLooks) -> Result<(), HostError> {
        let listed = self.host.list().await?;
        let present: HashMap<&str, State> = listed.iter().map(|domain| (&*domain.name, domain.state)).collect();
        let mut last = lock(&self.last);
        for (name, &state) in &present {
            if last.contains_key(*name) {
                continue;
            }
            if due.has_baseline {
                due.at_domains.insert((*name).to_owned());
            } else {
                let is_reported = false;
                last.insert((*name).to_owned(), LastState { state, is_reported });
            }
        }
        for (name, known) in last.iter() {
            if known.state != present.get(name.as_str()).copied().unwrap_or(State::Absent) {
                due.at_domains.insert(name.clone());
            }
        }
        due.at_all_domains = false;
        due.has_baseline = true;
        Ok(())
    }

    fn last_state(&self, name: &str) -> Option<State> {
        lock(&self.last).get(name).map(|last| last.state)
    }

    /// Sends an event, unless the domain is no workspace or the last event about it said the same.
    fn note_change(&self, name: &str, state: State) {
        let before = lock(&self.last).get(name).copied();
        if before.is_some_and(|before| before.is_reported && before.state == state) {
            return;
        }
        // The record of a deleted workspace may be gone before the wakeup comes.
        let was_deleted = state == State::Absent && before.is_some_and(|before| before.is_reported);
        let workspace = name.parse::<Name>().ok();
        let workspace = workspace.filter(|name| was_deleted || self.is_workspace(name));
        if let Some(workspace) = &workspace {
            self.events
                .emit(EventKind::State, Some(workspace), None, state.as_str());
        }
        let mut last = lock(&self.last);
        if last.len() >= MOST_REMEMBERED {
            last.retain(|_, known| known.state != State::Absent);
        }
        let is_reported = workspace.is_some();
        last.insert(name.to_owned(), LastState { state, is_reported });
    }
}
