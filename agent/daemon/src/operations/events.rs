//! The stream of events. Sending never waits: a reader that falls behind loses events, and is told so.

use std::sync::Arc;

use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::text::printable;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{Receiver, Sender};

use crate::clock::now;
use crate::host::Host;
use crate::journal::Journal;

/// How many events wait for one reader.
const BACKLOG: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// An operation began or ended.
    Operation,
    Step,
    /// A workspace's state changed, whoever caused it.
    State,
    /// The reader fell behind.
    Lost,
}

#[derive(Clone, Debug)]
pub struct Event {
    /// Milliseconds since the Unix epoch.
    pub time: i64,
    pub kind: EventKind,
    pub workspace: Option<Name>,
    pub operation_id: Option<String>,
    pub message: String,
}

impl Event {
    /// Stands for the events that a reader has missed.
    pub fn lost(count: u64) -> Self {
        Self {
            time: now(),
            kind: EventKind::Lost,
            workspace: None,
            operation_id: None,
            message: format!("{count} events were lost, because they were not read in time"),
        }
    }
}

#[derive(Clone)]
pub struct Events {
    sender: Sender<Event>,
}

impl Events {
    pub(super) fn new() -> Self {
        Self {
            sender: Sender::new(BACKLOG),
        }
    }

    pub fn subscribe(&self) -> Receiver<Event> {
        self.sender.subscribe()
    }

    pub(super) fn emit(&self, kind: EventKind, workspace: Option<&Name>, operation_id: Option<&str>, message: &str) {
        // Sending fails only if nobody reads.
        let _ = self.sender.send(Event {
            time: now(),
            kind,
            workspace: workspace.cloned(),
            operation_id: operation_id.map(str::to_owned),
            message: printable(message),
        });
    }

    /// Tells the log and the readers that an operation has begun or ended.
    pub(super) fn announce(&self, operation: &Operation) {
        let Operation { id, verb, status, .. } = operation;
        let message = if operation.ended.is_some() {
            let summary = printable(&operation.summary());
            tracing::info!(%status, "{summary}");
            format!("{verb} {status}: {summary}")
        } else {
            tracing::info!(%status, "began");
            format!("{verb} {status}")
        };
        if operation.targets.is_empty() {
            self.emit(EventKind::Operation, None, Some(id), &message);
        }
        for target in &operation.targets {
            self.emit(EventKind::Operation, Some(&target.name), Some(id), &message);
        }
    }

    /// Reports each change of a workspace's state, for as long as it is polled.
    pub(super) async fn follow_states(self, host: Arc<dyn Host>, journal: Journal) {
        let mut wakeups = host.wakeups();
        let mut last_reported = None;
        loop {
            let wakeup = match wakeups.recv().await {
                Ok(wakeup) => wakeup,
                Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => return,
            };
            if !wakeup.is_lifecycle || self.sender.receiver_count() == 0 {
                continue;
            }
            let record = wakeup.domain.and_then(|name| journal.record(&name));
            let Some(record) = record.filter(|record| record.is_current()) else {
                continue;
            };
            let Ok((state, _)) = host.state(&record.name).await else {
                continue;
            };
            let report = Some((record.name.clone(), state));
            if report != last_reported {
                self.emit(EventKind::State, Some(&record.name), None, state.as_str());
                last_reported = report;
            }
        }
    }
}
