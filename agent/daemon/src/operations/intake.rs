//! Where requests come in, and where operations are found again.

use std::sync::Arc;

use hostler_api::Submission;
use hostler_core::names::Digest;
use hostler_core::operation::{Operation, Status};
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::{Request, Task, Verb};

use super::handle::Handle;
use super::registry::Registry;
use super::runner::Runner;
use super::scheduler::Scheduler;
use crate::access::{Caller, Permission, workspaces_of};
use crate::clock::now;
use crate::journal::{Journal, fingerprint};

#[derive(Clone)]
pub enum Found {
    Live(Arc<Handle>),
    Past(Box<Operation>),
}

impl Found {
    /// The operation as it stands.
    pub fn current(&self) -> Operation {
        self.read(Operation::clone)
    }

    pub async fn ended(&self) -> Operation {
        match self {
            Self::Live(handle) => handle.ended().await,
            Self::Past(operation) => Operation::clone(operation),
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Operation) -> T) -> T {
        match self {
            Self::Live(handle) => handle.read(read),
            Self::Past(operation) => read(operation),
        }
    }
}

/// One use of a request id.
struct EarlierUse {
    operation: Found,
    /// Of its request.
    fingerprint: Digest,
}

#[derive(Clone)]
pub struct Intake {
    journal: Journal,
    registry: Registry,
    scheduler: Scheduler,
    runner: Runner,
}

impl Intake {
    pub(super) fn new(journal: Journal, registry: Registry, scheduler: Scheduler, runner: Runner) -> Self {
        Self {
            journal,
            registry,
            scheduler,
            runner,
        }
    }

    /// Begins an operation, or finds the one that the request repeats.
    pub async fn submit(&self, submission: Submission, caller: Caller) -> Result<Arc<Handle>, Problem> {
        let Submission {
            request,
            request_id,
            dry_run,
            ..
        } = submission;
        caller.check(
            Permission::Change(request.verb()),
            request.workspace().map(|name| &**name),
        )?;
        // Whoever publishes an image could replace one that others use.
        if request.verb() == Verb::ImagePublish {
            caller.check(Permission::Change(Verb::ImagePut), None)?;
        }
        if request.overrides.is_some() {
            caller.check(Permission::Override, request.workspace().map(|name| &**name))?;
        }
        if request.task().is_some_and(Task::detaches_disks) {
            caller.check(
                Permission::Change(Verb::DetachDisk),
                request.workspace().map(|name| &**name),
            )?;
        }
        // This is held until the new operation is in the registry, where a second sender of the id will find it.
        let mut _request_id_turn = None;
        if !dry_run && let Some(id) = &request_id {
            _request_id_turn = Some(self.scheduler.lock_request_id(id).await);
            if let Some(earlier) = self.repeated_by(id, &request, &caller).await? {
                return Ok(earlier);
            }
        }

        let id = uuid::Uuid::now_v7().to_string();
        let operation = Operation::new(id, request_id, &request, caller.to_string(), dry_run, now());
        let handle = Handle::new(operation, request);
        self.registry.add_new(&handle)?;
        self.runner.start(&handle, caller);
        Ok(handle)
    }

    /// The operation that the request repeats, if it is under way or has succeeded. Any other may run again.
    async fn repeated_by(
        &self,
        request_id: &str,
        request: &Request,
        caller: &Caller,
    ) -> Result<Option<Arc<Handle>>, Problem> {
        let mut uses = self.uses_of(request_id).await?;
        let may_follow = |operation: &Operation| caller.check_may_follow(operation).is_ok();
        uses.retain(|earlier| earlier.operation.read(may_follow));

        let wanted = fingerprint(request);
        let Some(same) = uses.iter().find(|earlier| earlier.fingerprint == wanted) else {
            let takes_the_id = |operation: &Operation| takes_id_from(caller, operation);
            if uses.iter().any(|earlier| earlier.operation.read(takes_the_id)) {
                let message = format!("the request id {request_id:?} was used for another request; choose a new one");
                return Err(Problem::invalid(message));
            }
            return Ok(None);
        };
        match &same.operation {
            Found::Live(handle) => Ok(Some(handle.clone())),
            Found::Past(operation) if operation.status == Status::Succeeded => {
                let handle = Handle::new(Operation::clone(operation), request.clone());
                handle.mark_accepted();
                Ok(Some(handle))
            }
            Found::Past(_) => Ok(None),
        }
    }

    /// The real operations with that request id, whoever sent them. Those under way come first, and then the newest.
    async fn uses_of(&self, request_id: &str) -> Result<Vec<EarlierUse>, Problem> {
        // These are read first, because an operation is recorded as ended before it leaves the registry.
        let live = self.registry.live_by_request_id(request_id);
        let mut past = self.journal.by_request_id(request_id).await?;
        past.retain(|(operation, _)| live.iter().all(|handle| handle.id() != operation.id));
        past.sort_by_key(|(operation, _)| (operation.created, operation.id.clone()));

        let live = live.into_iter().map(|handle| EarlierUse {
            fingerprint: fingerprint(handle.request()),
            operation: Found::Live(handle),
        });
        let past = past.into_iter().rev().map(|(operation, fingerprint)| EarlierUse {
            operation: Found::Past(Box::new(operation)),
            fingerprint,
        });
        Ok(live.chain(past).collect())
    }

    /// The operation with that id or request id. One that is hidden from the caller is not found.
    pub async fn find(&self, id: &str, caller: &Caller) -> Result<Found, Problem> {
        caller.check_has_a_rule()?;
        let is_known = |found: &Found| found.read(|operation| caller.knows_of(operation));
        if let Some(found) = self.by_id(id).await?.filter(is_known) {
            return Ok(found);
        }
        let mut uses = self.uses_of(id).await?;
        uses.retain(|earlier| is_known(&earlier.operation));
        if let Some(found) = most_likely_meant(&uses, caller) {
            return Ok(found);
        }
        let dry_runs = self.registry.dry_runs_by_request_id(id);
        if let Some(found) = dry_runs.into_iter().map(Found::Live).find(is_known) {
            return Ok(found);
        }
        let message = format!("there is no operation with the id or request id {id:?}");
        Err(Problem::new(Reason::NotFound, message))
    }

    async fn by_id(&self, id: &str) -> Result<Option<Found>, Problem> {
        if let Some(handle) = self.registry.by_id(id) {
            return Ok(Some(Found::Live(handle)));
        }
        let past = self.journal.by_id(id).await?;
        Ok(past.map(|operation| Found::Past(Box::new(operation))))
    }
}

/// Whether an operation that the caller may follow keeps it from using that request id for another request. Many
/// clients may follow an operation on the stores alone, and those that are limited to their own workspaces must not get
/// in each other's way through it.
fn takes_id_from(caller: &Caller, operation: &Operation) -> bool {
    caller.has_sent(operation) || caller.sees_all() || !workspaces_of(operation).is_empty()
}

/// The latest run of the request that the caller itself sent with this id or, if it sent none, the latest of all.
fn most_likely_meant(uses: &[EarlierUse], caller: &Caller) -> Option<Found> {
    let is_own = |earlier: &&EarlierUse| earlier.operation.read(|operation| caller.has_sent(operation));
    let meant = uses.iter().find(is_own).or(uses.first())?;
    let latest = uses.iter().find(|earlier| earlier.fingerprint == meant.fingerprint)?;
    Some(latest.operation.clone())
}
