//! The stream of events. Each has a sequence number, and the latest are kept, so that a reader can go on from where it
//! was. Sending never waits: a reader whose next event is no longer kept is told so.

use std::collections::{BTreeSet, VecDeque};

use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::text::printable;
use tokio::sync::watch;

use crate::clock::now;
use crate::hiding::mentioned_by;

/// How many events are kept.
const BACKLOG: usize = 1024;
/// The numbers of a run of the agent begin at its start in microseconds, and so lie above those of every earlier run.
const NUMBERS_PER_MILLISECOND: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// An operation began or ended.
    Operation,
    Step,
    /// A workspace's state changed, whoever caused it.
    State,
    /// The reader has missed events.
    Lost,
}

#[derive(Clone, Debug)]
pub struct Event {
    /// One more than that of the event before it. A `Lost` event has the number of the last one that it stands for.
    pub sequence: u64,
    /// Milliseconds since the Unix epoch.
    pub time: i64,
    pub kind: EventKind,
    pub workspace: Option<Name>,
    pub operation_id: Option<String>,
    pub message: String,
    /// Workspaces that the message may name in any form.
    pub mentioned: BTreeSet<String>,
}

impl Event {
    /// It gets its number when it is sent.
    fn new(kind: EventKind, workspace: Option<&Name>, operation_id: Option<&str>, message: &str) -> Self {
        Self {
            sequence: 0,
            time: now(),
            kind,
            workspace: workspace.cloned(),
            operation_id: operation_id.map(str::to_owned),
            message: printable(message),
            mentioned: BTreeSet::new(),
        }
    }
}

struct Backlog {
    /// The number before this run's first.
    origin: u64,
    /// The number of the newest event, or the origin.
    newest: u64,
    /// The oldest first.
    kept: VecDeque<Event>,
}

impl Backlog {
    fn push(&mut self, mut event: Event) {
        self.newest += 1;
        event.sequence = self.newest;
        if self.kept.len() == BACKLOG {
            self.kept.pop_front();
        }
        self.kept.push_back(event);
    }

    /// What a reader gets after the event with this number. `None` if nothing has happened since.
    fn after(&self, sequence: u64) -> Option<Event> {
        let last_dropped = self.newest - self.kept.len() as u64;
        let message = if !(self.origin..=self.newest).contains(&sequence) {
            "events from before the agent last started are not kept".to_owned()
        } else if sequence < last_dropped {
            let count = last_dropped - sequence;
            format!("{count} events were lost, because they were not read in time")
        } else {
            return self.kept.get((sequence - last_dropped) as usize).cloned();
        };
        Some(Event {
            sequence: last_dropped,
            ..Event::new(EventKind::Lost, None, None, &message)
        })
    }
}

#[derive(Clone)]
pub struct Events {
    backlog: watch::Sender<Backlog>,
}

impl Events {
    pub(super) fn new() -> Self {
        let origin = now().unsigned_abs() * NUMBERS_PER_MILLISECOND;
        let backlog = Backlog {
            origin,
            newest: origin,
            kept: VecDeque::new(),
        };
        Self {
            backlog: watch::Sender::new(backlog),
        }
    }

    /// Reads the events after the one with that number or, with none, those from now on.
    pub fn subscribe(&self, after: Option<u64>) -> Subscription {
        let last_read = after.unwrap_or_else(|| self.backlog.borrow().newest);
        Subscription {
            backlog: self.backlog.subscribe(),
            last_read,
        }
    }

    pub(super) fn emit(&self, kind: EventKind, workspace: Option<&Name>, operation_id: Option<&str>, message: &str) {
        self.send(Event::new(kind, workspace, operation_id, message));
    }

    fn send(&self, event: Event) {
        self.backlog.send_modify(|backlog| backlog.push(event));
    }

    /// Tells the log and the readers that an operation has begun or ended.
    pub(super) fn announce(&self, operation: &Operation) {
        let status = operation.status;
        if operation.ended.is_some() {
            tracing::info!(%status, "{}", printable(&operation.summary()));
        } else {
            tracing::info!(%status, "began");
        }
        self.publish(operation);
    }

    /// Tells only the readers.
    pub(super) fn publish(&self, operation: &Operation) {
        let Operation { id, verb, status, .. } = operation;
        let message = if operation.ended.is_some() {
            format!("{verb} {status}: {}", printable(&operation.summary()))
        } else {
            format!("{verb} {status}")
        };
        let mut event = Event::new(EventKind::Operation, None, Some(id), &message);
        event.mentioned = mentioned_by(operation);
        event.mentioned.retain(|name| message.contains(name));
        for target in &operation.targets {
            self.send(Event {
                workspace: Some(target.name.clone()),
                ..event.clone()
            });
        }
        if operation.targets.is_empty() {
            self.send(event);
        }
    }
}

/// One reader's place in the stream.
pub struct Subscription {
    backlog: watch::Receiver<Backlog>,
    last_read: u64,
}

impl Subscription {
    /// Waits for the next event. `None` once the agent has ended.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            let next = self.backlog.borrow_and_update().after(self.last_read);
            if let Some(event) = next {
                self.last_read = event.sequence;
                return Some(event);
            }
            self.backlog.changed().await.ok()?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn emit(events: &Events, count: usize) {
        for number in 0..count {
            events.emit(EventKind::Step, None, None, &number.to_string());
        }
    }

    #[tokio::test]
    async fn a_reader_loses_nothing_until_the_backlog_is_full_and_is_then_told_how_much() {
        let events = Events::new();
        let (mut prompt, mut late) = (events.subscribe(None), events.subscribe(None));
        emit(&events, BACKLOG);
        assert_eq!(prompt.next().await.unwrap().message, "0");

        emit(&events, 3);
        let lost = late.next().await.unwrap();
        assert_eq!(lost.kind, EventKind::Lost);
        assert!(lost.message.starts_with("3 events"), "{lost:?}");
        for mut reader in [late, events.subscribe(Some(lost.sequence))] {
            let next = reader.next().await.unwrap();
            assert_eq!((next.sequence, &*next.message), (lost.sequence + 1, "3"));
        }
    }

    #[tokio::test]
    async fn a_number_that_this_run_did_not_give_is_a_gap_and_all_that_is_kept_follows() {
        let events = Events::new();
        emit(&events, 2);
        for sequence in [0, 1, u64::MAX] {
            let mut reader = events.subscribe(Some(sequence));
            assert_eq!(reader.next().await.unwrap().kind, EventKind::Lost);
            assert_eq!(reader.next().await.unwrap().message, "0");
        }
    }
}
