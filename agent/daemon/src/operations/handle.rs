//! An operation while it lives in the agent: what callers watch, and how it is told to stop.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use hostler_core::names::{Digest, Name};
use hostler_core::operation::Operation;
use hostler_core::plan::{Action, Approved, FileAction};
use hostler_core::policy::Decision;
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Record};
use hostler_core::request::Request;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::sync::lock;

/// Dry runs are in no journal, and a full disk keeps others out of it.
const RECENT: usize = 32;

pub struct Handle {
    pub id: String,
    pub request: Arc<Request>,
    pub state: watch::Sender<Operation>,
    /// Fires once the operation is on record as queued or running, or has ended.
    pub accepted: CancellationToken,
    pub cancelled: CancellationToken,
    /// Fires when a forced Stop overtakes it, which also cuts an undo's wait short.
    pub overtaken: CancellationToken,
    /// The workspaces that must stay off, each with the Stop's `force` verdict if its guest was up.
    forced: Mutex<BTreeMap<Name, Option<Decision>>>,
    /// The stored images and ISOs that its plan depends on.
    pins: Mutex<BTreeSet<Digest>>,
    /// The records that its plan will commit.
    planned: Mutex<Vec<Arc<Record>>>,
}

impl Handle {
    pub fn new(operation: Operation, request: Request) -> Arc<Self> {
        let (accepted, cancelled, overtaken, forced, pins, planned) = Default::default();
        Arc::new(Self {
            id: operation.id.clone(),
            request: request.into(),
            state: watch::Sender::new(operation),
            accepted,
            cancelled,
            overtaken,
            forced,
            pins,
            planned,
        })
    }

    pub fn snapshot(&self) -> Operation {
        self.state.borrow().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Operation)) {
        self.state.send_modify(change);
    }

    pub async fn ended(&self) -> Operation {
        let ended = self
            .state
            .subscribe()
            .wait_for(|operation| operation.ended.is_some())
            .await
            .map(|it| it.clone());
        ended.expect("the handle holds the sender")
    }

    /// Whether it changes the workspace, or waits to.
    pub fn concerns(&self, name: &str) -> bool {
        let operation = self.state.borrow();
        !operation.dry_run && operation.targets.iter().any(|target| &*target.name == name)
    }

    pub fn overtake(&self, name: &Name, verdict: Option<Decision>) {
        lock(&self.forced).insert(name.clone(), verdict);
        self.cancelled.cancel();
        self.overtaken.cancel();
    }

    /// `Some` if a forced Stop wants the workspace off.
    pub fn forced(&self, name: &Name) -> Option<Option<Decision>> {
        lock(&self.forced).get(name).cloned()
    }

    pub fn cancellation(&self) -> Problem {
        Problem::new(
            Reason::Cancelled,
            if self.overtaken.is_cancelled() {
                "cancelled by a forced stop"
            } else {
                "cancelled"
            },
        )
    }

    /// Keeps what `plan` names, in its steps and in their undos, from being removed from the store.
    pub fn pin(&self, plan: &Approved, candidates: impl Iterator<Item = Digest>) {
        let text = serde_json::to_string(plan).expect("a plan is plain data");
        // A Store step names what is not there yet.
        let stores = plan.steps.iter().filter_map(|step| match &step.action {
            Action::File(FileAction::Store { digest, .. }) => Some(digest.clone()),
            _ => None,
        });
        *lock(&self.pins) = candidates
            .filter(|digest| text.contains(&**digest))
            .chain(stores)
            .collect();
        let saved = plan
            .changes()
            .iter()
            .filter_map(Change::saved)
            .filter(|record| record.is_current());
        *lock(&self.planned) = saved.cloned().map(Arc::new).collect();
    }

    pub fn planned_records(&self) -> Vec<Arc<Record>> {
        lock(&self.planned).clone()
    }

    pub fn pins(&self) -> BTreeSet<Digest> {
        lock(&self.pins).clone()
    }
}

/// The operations that have not ended, the oldest first, and the last few that have.
#[derive(Default)]
pub struct Registry {
    pub live: Vec<Arc<Handle>>,
    recent: VecDeque<Arc<Handle>>,
}

impl Registry {
    pub fn retire(&mut self, handle: &Arc<Handle>) {
        self.live.retain(|live| live.id != handle.id);
        lock(&handle.planned).clear();
        self.recent.push_front(handle.clone());
        self.recent.truncate(RECENT);
    }

    pub fn by_id(&self, id: &str) -> Option<Arc<Handle>> {
        self.live
            .iter()
            .chain(&self.recent)
            .find(|handle| handle.id == id)
            .cloned()
    }

    /// A dry run has a request id only so that its caller can fetch it.
    pub fn by_request_id(&self, id: &str, dry_run: bool) -> Option<Arc<Handle>> {
        let has_it = |handle: &&Arc<Handle>| {
            let operation = handle.state.borrow();
            operation.dry_run == dry_run && operation.request_id.as_deref() == Some(id)
        };
        self.live
            .iter()
            .chain(self.recent.iter().filter(|_| dry_run))
            .find(has_it)
            .cloned()
    }
}
