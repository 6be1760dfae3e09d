//! Where requests come in, and where operations are found again.

use std::sync::Arc;

use hostler_api::Submission;
use hostler_core::operation::{Operation, Status};
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::Request;

use super::handle::Handle;
use super::registry::Registry;
use super::runner::Runner;
use super::scheduler::Scheduler;
use crate::access::{Caller, Permission};
use crate::clock::now;
use crate::journal::{Journal, fingerprint};

pub enum Found {
    Live(Arc<Handle>),
    Past(Box<Operation>),
}

impl Found {
    /// The operation as it stands.
    pub fn current(&self) -> Operation {
        match self {
            Self::Live(handle) => handle.current(),
            Self::Past(operation) => (**operation).clone(),
        }
    }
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

        // This is held until the new operation is in the registry, where a second sender of the id will find it.
        let mut _request_id_turn = None;
        if !dry_run && let Some(id) = &request_id {
            _request_id_turn = Some(self.scheduler.lock_request_id(id).await);
            if let Some(earlier) = self.repeated_by(id, &request).await? {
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

    /// The operation with that request id, if it is under way or has succeeded. Any other may run again.
    async fn repeated_by(&self, request_id: &str, request: &Request) -> Result<Option<Arc<Handle>>, Problem> {
        let check_same = |earlier| {
            if earlier == fingerprint(request) {
                return Ok(());
            }
            let message = format!("the request id {request_id:?} was used for another request; choose a new one");
            Err(Problem::invalid(message))
        };
        if let Some(live) = self.registry.live_by_request_id(request_id) {
            check_same(fingerprint(live.request()))?;
            return Ok(Some(live));
        }
        let Some((operation, earlier)) = self.journal.by_request_id(request_id).await? else {
            return Ok(None);
        };
        check_same(earlier)?;
        if operation.status != Status::Succeeded {
            return Ok(None);
        }
        let handle = Handle::new(operation, request.clone());
        handle.mark_accepted();
        Ok(Some(handle))
    }

    /// The operation with that id or request id.
    pub async fn find(&self, id: &str) -> Result<Found, Problem> {
        if let Some(handle) = self.registry.by_id(id).or_else(|| self.registry.live_by_request_id(id)) {
            return Ok(Found::Live(handle));
        }
        if let Some(operation) = self.journal.by_id(id).await? {
            return Ok(Found::Past(Box::new(operation)));
        }
        if let Some((operation, _)) = self.journal.by_request_id(id).await? {
            return Ok(Found::Past(Box::new(operation)));
        }
        if let Some(handle) = self.registry.dry_run_by_request_id(id) {
            return Ok(Found::Live(handle));
        }
        let message = format!("there is no operation with the id or request id {id:?}");
        Err(Problem::new(Reason::NotFound, message))
    }
}
