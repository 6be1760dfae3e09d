//! The stream of events. Sending never waits: a reader that falls behind loses events, and is told so.

use std::sync::Arc;

use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::text::printable;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::Agent;

#[derive(Clone, Debug)]
pub struct Event {
    /// Milliseconds since the Unix epoch.
    pub time: i64,
    pub kind: &'static str,
    pub workspace: Option<Name>,
    pub operation_id: String,
    pub message: String,
}

impl Agent {
    pub fn events(&self) -> Receiver<Event> {
        self.events.subscribe()
    }

    pub(super) fn emit(&self, kind: &'static str, workspace: Option<&Name>, operation_id: &str, message: &str) {
        let (workspace, operation_id) = (workspace.cloned(), operation_id.to_owned());
        let _ = self.events.send(Event {
            time: crate::clock::now(),
            kind,
            workspace,
            operation_id,
            message: printable(message),
        });
    }

    /// Tells the log and the readers of events that an operation has begun or ended.
    pub(super) fn announce(&self, operation: &Operation) {
        let Operation {
            id,
            verb,
            caller,
            status,
            ..
        } = operation;
        let subject = operation.subject.as_deref().unwrap_or_default();
        let summary = printable(&operation.summary());
        tracing::info!(operation = %id, %verb, %subject, %caller, %status, "{}", if summary.is_empty() { "began" } else { &summary });
        let message = format!("{verb} {status}{}{summary}", if summary.is_empty() { "" } else { ": " });
        if operation.targets.is_empty() {
            self.emit("operation", None, id, &message);
        }
        for target in &operation.targets {
            self.emit("operation", Some(&target.name), id, &message);
        }
    }

    /// Reports each change of a workspace's state, whoever caused it.
    pub(super) async fn follow_states(self: Arc<Self>) {
        let (mut wakeups, mut last) = (self.host.wakeups(), None);
        loop {
            let record = match wakeups.recv().await {
                Ok(wakeup) if wakeup.is_lifecycle && self.events.receiver_count() > 0 => {
                    wakeup.domain.and_then(|name| self.journal.record(&name))
                }
                Err(RecvError::Closed) => return,
                _ => None,
            };
            let Some(record) = record.filter(|record| record.is_current()) else {
                continue;
            };
            if let Ok((state, _)) = self.host.state(&record.name).await
                && last.replace((record.name.clone(), state)) != Some((record.name.clone(), state))
            {
                self.emit("state", Some(&record.name), "", state.as_str());
            }
        }
    }
}
