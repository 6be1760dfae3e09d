//! The operations that have not ended, and the last few that have.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use hostler_core::facts;
use hostler_core::names::{Digest, Name};
use hostler_core::operation::StepStatus;
use hostler_core::plan::StepKind;
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::Record;

use super::handle::Handle;
use super::pins::Pins;
use crate::sync::lock;

/// Operations that run or wait, over all workspaces.
const MOST_OPERATIONS: usize = 4096;
/// How many ended operations stay in memory. Dry runs are in no journal, and a full disk keeps others out of it.
const RECENT: usize = 32;

#[derive(Clone)]
pub struct Registry {
    handles: Arc<Mutex<Handles>>,
    /// Operations that run or wait, for one workspace.
    queue_depth: usize,
}

#[derive(Default)]
struct Handles {
    /// The oldest first.
    live: Vec<Arc<Handle>>,
    /// The newest first.
    recent: VecDeque<Arc<Handle>>,
}

impl Registry {
    pub fn new(queue_depth: usize) -> Self {
        Self {
            handles: Arc::default(),
            queue_depth,
        }
    }

    /// Adds a new operation, unless too many are waiting.
    pub fn add_new(&self, handle: &Arc<Handle>) -> Result<(), Problem> {
        let too_many = |limit: String| {
            let message = format!("too many operations are waiting: the limit is {limit}; try again later");
            Problem::new(Reason::LimitExceeded, message)
        };
        let mut handles = lock(&self.handles);
        // A forced Stop clears the queue, so a full one must not keep it out.
        let joins_queue = !handle.is_dry_run() && !handle.request().is_forced_stop();
        if joins_queue && let Some(name) = handle.request().workspace() {
            let waiting = handles.live.iter().filter(|live| live.concerns(name)).count();
            if waiting >= self.queue_depth {
                return Err(too_many(format!("limits.queue_depth, which is {}", self.queue_depth)));
            }
        }
        if handles.live.len() >= MOST_OPERATIONS {
            return Err(too_many(format!("{MOST_OPERATIONS} in all")));
        }
        handles.live.push(handle.clone());
        Ok(())
    }

    /// Adds an operation that an earlier run of the agent admitted.
    pub fn add_recovered(&self, handle: &Arc<Handle>) {
        lock(&self.handles).live.push(handle.clone());
    }

    pub fn retire(&self, handle: &Arc<Handle>) {
        let mut handles = lock(&self.handles);
        handles.live.retain(|live| live.id() != handle.id());
        handle.set_pins(Pins::default());
        handles.recent.push_front(handle.clone());
        handles.recent.truncate(RECENT);
    }

    pub fn by_id(&self, id: &str) -> Option<Arc<Handle>> {
        let handles = lock(&self.handles);
        let mut all = handles.live.iter().chain(&handles.recent);
        all.find(|handle| handle.id() == id).cloned()
    }

    /// The real operations with that request id that have not ended.
    pub fn live_by_request_id(&self, id: &str) -> Vec<Arc<Handle>> {
        let handles = lock(&self.handles);
        let real = handles.live.iter().filter(|handle| !handle.is_dry_run());
        real.filter(|handle| has_request_id(handle, id)).cloned().collect()
    }

    /// A dry run has a request id only so that its caller can fetch it.
    pub fn dry_runs_by_request_id(&self, id: &str) -> Vec<Arc<Handle>> {
        let handles = lock(&self.handles);
        let all = handles.live.iter().chain(&handles.recent);
        let dry_runs = all.filter(|handle| handle.is_dry_run());
        dry_runs.filter(|handle| has_request_id(handle, id)).cloned().collect()
    }

    /// The id of the operation that is changing the workspace.
    pub fn running_on(&self, name: &str) -> Option<String> {
        let handles = lock(&self.handles);
        let first = handles.live.iter().find(|live| live.concerns(name))?;
        Some(first.id().to_owned())
    }

    /// The operations that change the workspace, or wait to.
    pub fn live_on(&self, name: &str) -> Vec<Arc<Handle>> {
        let handles = lock(&self.handles);
        let own = handles.live.iter().filter(|live| live.concerns(name));
        own.cloned().collect()
    }

    /// The operations on the workspace that were admitted before `handle`.
    pub fn ahead_of(&self, handle: &Handle, name: &Name) -> Vec<Arc<Handle>> {
        let handles = lock(&self.handles);
        let earlier = handles.live.iter().take_while(|live| live.id() != handle.id());
        earlier.filter(|live| live.concerns(name)).cloned().collect()
    }

    /// The workspaces for which an operation has begun a freeze, and has not finished a thaw.
    pub fn possibly_frozen(&self) -> Vec<Name> {
        let mut names = Vec::new();
        for live in &lock(&self.handles).live {
            let steps = live.current().steps;
            let has_thawed = steps
                .iter()
                .any(|step| step.kind == StepKind::Thaw && step.status == StepStatus::Done);
            let freeze = steps
                .into_iter()
                .find(|step| step.kind == StepKind::Freeze && step.status != StepStatus::Planned);
            names.extend(freeze.filter(|_| !has_thawed).and_then(|step| step.workspace));
        }
        names
    }

    /// The records that running operations will commit.
    pub fn planned_records(&self) -> Vec<Arc<Record>> {
        let handles = lock(&self.handles);
        let mut records = Vec::new();
        for live in &handles.live {
            records.extend_from_slice(live.pins().records());
        }
        records
    }

    /// The workspaces as running operations will leave them.
    pub fn promised_workspaces(&self) -> Vec<facts::Workspace> {
        let handles = lock(&self.handles);
        let mut promised = Vec::new();
        for live in &handles.live {
            promised.extend_from_slice(live.pins().promised());
        }
        promised
    }

    /// Whether an operation other than `own` needs the stored file.
    pub fn is_pinned_by_another(&self, digest: &Digest, own: &Handle) -> bool {
        let handles = lock(&self.handles);
        let mut others = handles.live.iter().filter(|live| live.id() != own.id());
        others.any(|live| live.pins().holds(digest))
    }
}

fn has_request_id(handle: &Handle, id: &str) -> bool {
    handle.read(|operation| operation.request_id.as_deref() == Some(id))
}
