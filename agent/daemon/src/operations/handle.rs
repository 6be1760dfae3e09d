//! An operation while it lives in the agent: what callers watch, and how it is told to stop.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use hostler_core::download::Download;
use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::policy::Decision;
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Request;
use hostler_core::snapshot::Consistency;
use hostler_core::text::printable;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::pins::Pins;
use crate::sync::lock;

pub struct Handle {
    id: String,
    request: Arc<Request>,
    operation: watch::Sender<Operation>,
    accepted: CancellationToken,
    cancelled: CancellationToken,
    overtaken: CancellationToken,
    makes_way: CancellationToken,
    filesystems: Mutex<Filesystems>,
    forced_stops: Mutex<BTreeMap<Name, ForcedStop>>,
    pins: Mutex<Arc<Pins>>,
    /// The image that was looked up for its first plan.
    download: Mutex<Option<Download>>,
}

/// A forced Stop that has overtaken the operation, and wants a workspace to stay off.
#[derive(Clone)]
pub struct ForcedStop {
    /// The `force` verdict that the Stop got. There is none if the guest was not up.
    pub verdict: Option<Decision>,
}

/// What is known of the guest's filesystems at the instant that the operation captures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filesystems {
    Unknown,
    /// They have been frozen, and the thaw is yet to show that they stayed so.
    Frozen,
    Found(Consistency),
}

impl Handle {
    pub(super) fn new(operation: Operation, request: Request) -> Arc<Self> {
        Arc::new(Self {
            id: operation.id.clone(),
            request: Arc::new(request),
            operation: watch::Sender::new(operation),
            accepted: CancellationToken::new(),
            cancelled: CancellationToken::new(),
            overtaken: CancellationToken::new(),
            makes_way: CancellationToken::new(),
            filesystems: Mutex::new(Filesystems::Unknown),
            forced_stops: Mutex::default(),
            pins: Mutex::default(),
            download: Mutex::default(),
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn request(&self) -> &Arc<Request> {
        &self.request
    }

    /// A span that names the operation in every line that is logged on its behalf.
    pub(super) fn span(&self) -> Span {
        self.read(|operation| {
            let subject = operation.subject.as_deref().unwrap_or_default();
            // At this level the span is kept under any filter that lets one of its lines through.
            tracing::error_span!(
                parent: None,
                "operation",
                operation = %operation.id,
                verb = %operation.verb,
                %subject,
                caller = %operation.caller,
            )
        })
    }

    /// A copy of the operation as it stands.
    pub fn current(&self) -> Operation {
        self.read(Operation::clone)
    }

    pub fn watch(&self) -> watch::Receiver<Operation> {
        self.operation.subscribe()
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Operation) -> T) -> T {
        read(&self.operation.borrow())
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Operation)) {
        self.operation.send_modify(change);
    }

    /// Tells the log, and adds the warning to the operation unless it has it already.
    pub(super) fn warn(&self, warning: String) {
        tracing::warn!("{}", printable(&warning));
        self.update(|operation| {
            if !operation.warnings.contains(&warning) {
                operation.warnings.push(warning);
            }
        });
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.read(|operation| operation.dry_run)
    }

    /// Whether it changes the workspace, or waits to.
    pub(super) fn concerns(&self, name: &str) -> bool {
        self.read(|operation| !operation.dry_run && operation.targets.iter().any(|target| &*target.name == name))
    }

    /// Whether its plan has a step that changes the workspace's state.
    pub(super) fn changes_state_of(&self, name: &Name) -> bool {
        self.read(|operation| {
            let mut own = operation.steps.iter().filter(|step| step.is_of(name));
            own.any(|step| step.kind.resulting_state().is_some())
        })
    }

    /// Waits until the operation is on record as queued or running, or has ended.
    pub async fn accepted(&self) {
        self.accepted.cancelled().await;
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.accepted.is_cancelled()
    }

    pub(super) fn mark_accepted(&self) {
        self.accepted.cancel();
    }

    pub async fn ended(&self) -> Operation {
        let mut watcher = self.watch();
        let ended = watcher.wait_for(|operation| operation.ended.is_some()).await;
        ended.expect("the handle holds the sender").clone()
    }

    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    pub(super) async fn cancelled(&self) {
        self.cancelled.cancelled().await;
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.is_cancelled()
    }

    /// The problem with which a cancelled operation ends.
    pub(super) fn cancellation(&self) -> Problem {
        if self.overtaken.is_cancelled() {
            Problem::new(Reason::Cancelled, "cancelled by a forced stop")
        } else {
            Problem::new(Reason::Cancelled, "cancelled")
        }
    }

    /// Cancels the operation for a forced Stop. Unlike a plain cancel, that also cuts an undo's wait short.
    pub(super) fn overtake(&self, name: &Name, stop: ForcedStop) {
        lock(&self.forced_stops).insert(name.clone(), stop);
        self.overtaken.cancel();
        self.cancelled.cancel();
    }

    pub(super) async fn overtaken(&self) {
        self.overtaken.cancelled().await;
    }

    pub(super) fn forced_stop(&self, name: &Name) -> Option<ForcedStop> {
        lock(&self.forced_stops).get(name).cloned()
    }

    /// A Stop is waiting behind the operation, which gives up what can be done later.
    pub(super) fn make_way(&self) {
        self.makes_way.cancel();
    }

    pub(super) async fn asked_to_make_way(&self) {
        self.makes_way.cancelled().await;
    }

    pub(super) fn filesystems(&self) -> Filesystems {
        *lock(&self.filesystems)
    }

    pub(super) fn note_filesystems(&self, filesystems: Filesystems) {
        *lock(&self.filesystems) = filesystems;
    }

    pub(super) fn download(&self) -> Option<Download> {
        lock(&self.download).clone()
    }

    pub(super) fn keep_download(&self, download: Download) {
        *lock(&self.download) = Some(download);
    }

    pub(super) fn pins(&self) -> Arc<Pins> {
        lock(&self.pins).clone()
    }

    pub(super) fn set_pins(&self, pins: Pins) {
        *lock(&self.pins) = Arc::new(pins);
    }
}
