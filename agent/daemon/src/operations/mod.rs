//! Operations: the one path that every change takes.
//!
//! ```text
//! submit ─> queue ─> observe ─> plan ─> approve ─> journal ─> execute ─> verify
//! mod.rs    run.rs   observe.rs └──── the core ───┘           execute.rs, perform.rs
//! ```
//!
//! An operation is a task of its own, so a caller that hangs up changes nothing. It holds the turn of each of its
//! workspaces from before it observes until it has ended.

mod events;
mod execute;
mod handle;
mod housekeeping;
mod observe;
mod perform;
mod run;
mod shutdown;
pub mod views;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use hostler_api::Submission;
use hostler_core::operation::{Operation, Status};
use hostler_core::problem::{Problem, Reason};
use tokio::sync::{RwLock, broadcast};

pub use self::events::Event;
pub use self::handle::Handle;
use self::handle::Registry;
pub use self::perform::{Direct, Effects, Performance};
use crate::access::{Caller, Rules};
use crate::host::Host;
use crate::journal::{Journal, fingerprint};
use crate::keyed::KeyedLocks;
use crate::metrics::Metrics;
use crate::policy::Plugins;
use crate::settings::Settings;
use crate::sync::{blocking, lock};

/// Operations that run or wait, over all workspaces.
const MOST_OPERATIONS: usize = 4096;

pub struct Agent {
    /// As they were at start-up. A reload changes only `plugins` and `rules`.
    pub settings: Settings,
    pub host: Arc<dyn Host>,
    pub journal: Journal,
    pub plugins: Plugins,
    pub rules: Rules,
    pub metrics: Metrics,
    settings_file: Option<PathBuf>,
    effects: Box<dyn Effects>,
    registry: Mutex<Registry>,
    turns: KeyedLocks<String>,
    /// Held shared from listing the store until a plan's needs are pinned, and alone to remove a stored file.
    store_gate: RwLock<()>,
    events: broadcast::Sender<Event>,
}

impl Agent {
    pub fn new(
        settings: Settings,
        settings_file: Option<PathBuf>,
        host: Arc<dyn Host>,
        journal: Journal,
        plugins: Plugins,
        effects: Box<dyn Effects>,
    ) -> Arc<Self> {
        let (rules, metrics, registry, turns, store_gate): (Rules, _, _, _, _) = Default::default();
        rules.replace(settings.clients.clone());
        let events = broadcast::Sender::new(1024);
        Arc::new(Self {
            settings,
            host,
            journal,
            plugins,
            rules,
            metrics,
            settings_file,
            effects,
            registry,
            turns,
            store_gate,
            events,
        })
    }

    /// Begins an operation, or finds the one that the request repeats.
    pub async fn submit(self: &Arc<Self>, submission: Submission, caller: Caller) -> Result<Arc<Handle>, Problem> {
        let Submission {
            request,
            request_id,
            dry_run,
            ..
        } = submission;
        let workspace = request.task().and(request.subject());
        caller.check(request.verb().as_str(), workspace.map(|name| &**name))?;

        let mut _turn = None;
        if let Some(id) = request_id.as_deref().filter(|_| !dry_run) {
            _turn = Some(self.turns.exclusive(format!("request {id}")).await);
            let reused = || {
                Problem::invalid(format!(
                    "the request id {id:?} was used for another request; choose a new one"
                ))
            };
            let live = lock(&self.registry).by_request_id(id, false);
            if let Some(handle) = live {
                return if fingerprint(&handle.request) == fingerprint(&request) {
                    Ok(handle)
                } else {
                    Err(reused())
                };
            }
            match self.journal.by_request_id(id).await? {
                Some((_, stored)) if stored != fingerprint(&request) => return Err(reused()),
                Some((operation, _)) if operation.status == Status::Succeeded => {
                    let handle = Handle::new(operation, request);
                    handle.accepted.cancel();
                    return Ok(handle);
                }
                _ => {}
            }
        }

        let operation = Operation::new(
            uuid::Uuid::now_v7().to_string(),
            request_id,
            &request,
            caller.to_string(),
            dry_run,
            crate::clock::now(),
        );
        let mut registry = lock(&self.registry);
        let waiting = registry
            .live
            .iter()
            .filter(|live| workspace.is_some_and(|name| live.concerns(name)))
            .count();
        let limit = self.settings.limits.queue_depth;
        // A forced Stop clears the queue, so a full one must not keep it out.
        if (waiting >= limit && !dry_run && !run::is_forced_stop(&request)) || registry.live.len() >= MOST_OPERATIONS {
            let what = if waiting >= limit {
                format!("limits.queue_depth, which is {limit}")
            } else {
                format!("{MOST_OPERATIONS} in all")
            };
            return Err(Problem::new(
                Reason::LimitExceeded,
                format!("too many operations are waiting: the limit is {what}; try again later"),
            ));
        }
        let handle = Handle::new(operation, request);
        registry.live.push(handle.clone());
        self.supervise(handle.clone(), self.clone().run(handle.clone(), caller));
        Ok(handle)
    }

    /// Runs an operation's task. Even one that panics ends, so that nobody waits for it for ever.
    fn supervise(self: &Arc<Self>, handle: Arc<Handle>, task: impl Future<Output = ()> + Send + 'static) {
        let (agent, task) = (self.clone(), tokio::spawn(task));
        tokio::spawn(async move {
            if task.await.is_err_and(|error| error.is_panic()) && handle.state.borrow().ended.is_none() {
                let problem = Problem::new(
                    Reason::Internal,
                    "the agent hit a bug in this operation; see its log, and check the workspace with `hostler get`",
                );
                let operation = Operation {
                    status: Status::Failed,
                    problem: Some(problem),
                    ended: Some(crate::clock::now()),
                    ..handle.snapshot()
                };
                agent.conclude(&handle, operation, Vec::new()).await;
            }
        });
    }

    /// The operation with that id or request id.
    pub async fn find(&self, id: &str) -> Result<Found, Problem> {
        let (handle, dry_run) = {
            let registry = lock(&self.registry);
            (
                registry.by_id(id).or_else(|| registry.by_request_id(id, false)),
                registry.by_request_id(id, true),
            )
        };
        if let Some(handle) = handle {
            return Ok(Found::Live(handle));
        }
        let stored = match self.journal.by_id(id).await? {
            None => self.journal.by_request_id(id).await?.map(|(operation, _)| operation),
            found => found,
        };
        let found = stored
            .map(|operation| Found::Past(operation.into()))
            .or(dry_run.map(Found::Live));
        found.ok_or_else(|| {
            Problem::new(
                Reason::NotFound,
                format!("there is no operation with the id or request id {id:?}"),
            )
        })
    }

    /// Reads the settings again, and puts their access rules and plugins in force.
    pub async fn reload(self: &Arc<Self>) -> Result<(), Problem> {
        let _turn = self.turns.exclusive("reload".to_owned()).await;
        let agent = self.clone();
        let reload = move || {
            let settings = Settings::load(agent.settings_file.as_deref()).map_err(|error| error.0)?;
            // A client can be withdrawn even while a plugin is broken.
            agent.rules.replace(settings.clients.clone());
            agent.plugins.reload(&settings).map_err(|error| error.problems)
        };
        let result = blocking(reload).await.map_err(|problems| {
            let why = hostler_core::text::printable(&problems.join("; "));
            Problem::invalid(format!("the reload failed, and the plugins stay as they were: {why}"))
        });
        match &result {
            Ok(()) => tracing::info!("reloaded the plugins and the access rules"),
            Err(problem) => tracing::error!("{problem}"),
        }
        result
    }
}

pub enum Found {
    Live(Arc<Handle>),
    Past(Box<Operation>),
}

impl Found {
    pub fn snapshot(&self) -> Operation {
        match self {
            Self::Live(handle) => handle.snapshot(),
            Self::Past(operation) => (**operation).clone(),
        }
    }
}
