//! Sends a request and follows its operation to the end, across lost connections and restarts of the agent.
//!
//! ```text
//! connect -> send -> watch -> ended
//!              ^       |
//!              |     lost -> reconnect -> watch again; an id that the agent does not know is sent again
//!              +-----------------------------+
//! ```
//!
//! Once the request may have been sent, only the agent's own word about it gives an exit code other than 6.

use std::time::Duration;

use hostler_api::{status, v1};
use hostler_core::units::Span;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tonic::{Code, Status};

use super::progress::Progress;
use super::request::Request;
use super::state::has_ended;
use crate::connect::{Agent, Client, reconnect_patience};
use crate::failure::{self, Exit, Failure};
use crate::output::words::shell_quoted;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// An attempt gets this long to reach the agent, however little patience is left.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);

/// How a follower reaches the agent.
pub enum Link {
    Own(Box<Agent>),
    /// A connection that many followers share. It opens again by itself at the next call.
    Shared(Box<Client>),
}

impl From<Agent> for Link {
    fn from(agent: Agent) -> Self {
        Self::Own(Box::new(agent))
    }
}

impl From<Client> for Link {
    fn from(client: Client) -> Self {
        Self::Shared(Box::new(client))
    }
}

impl Link {
    async fn connect(&self) -> Result<Client, Failure> {
        match self {
            Self::Own(agent) => agent.connect().await,
            Self::Shared(client) => Ok(Client::clone(client)),
        }
    }
}

pub struct Follower {
    agent: Link,
    /// `None` for `hostler wait`, which only watches.
    request: Option<Request>,
    request_id: String,
    /// What to watch after a lost connection. `None` means sending the request again.
    watch_id: Option<String>,
    /// Whether the agent has shown the operation.
    seen: bool,
    no_wait: bool,
    patience: Span,
    /// When to give up. Set only while the agent is out of reach.
    deadline: Option<Instant>,
    progress: Progress,
}

enum Interruption {
    /// Trying again may help.
    Lost(String),
    Final(Failure),
}

impl Follower {
    pub fn watching(agent: impl Into<Link>, id: &str) -> Result<Self, Failure> {
        let patience = reconnect_patience()?;
        Ok(Self {
            agent: agent.into(),
            request: None,
            request_id: id.to_owned(),
            watch_id: Some(id.to_owned()),
            seen: false,
            no_wait: false,
            patience,
            deadline: None,
            progress: Progress::with_steps(),
        })
    }

    /// `fresh` says that `request_id` was made up for this run. An id that the caller chose may name an earlier
    /// operation, and watching would take that for this one. Sending it again has the agent sort that out.
    pub fn sending(
        agent: impl Into<Link>,
        request: Request,
        request_id: &str,
        fresh: bool,
        no_wait: bool,
    ) -> Result<Self, Failure> {
        let watch_id = fresh.then(|| request_id.to_owned());
        Ok(Self {
            request: Some(request),
            watch_id,
            no_wait,
            ..Self::watching(agent, request_id)?
        })
    }

    /// For one operation among many, whose steps would mingle with the others'.
    pub fn without_steps(mut self) -> Self {
        self.progress.hide_steps();
        self
    }

    /// Returns the operation once it has ended or, with `no_wait`, begun.
    pub async fn run(mut self) -> Result<v1::Operation, Failure> {
        let client = self.agent.connect().await?;
        let interrupted = self.unknown("interrupted, and the operation goes on");
        tokio::select! {
            // The handler is in place before the request leaves.
            biased;
            Ok(()) = tokio::signal::ctrl_c() => Err(interrupted),
            result = self.follow(client) => result,
        }
    }

    async fn follow(&mut self, mut client: Client) -> Result<v1::Operation, Failure> {
        let mut result = if self.request.is_some() {
            self.send(&mut client).await
        } else {
            self.attach(client).await
        };
        loop {
            let why = match result {
                Ok(operation) => return Ok(operation),
                Err(Interruption::Final(failure)) => return Err(failure),
                Err(Interruption::Lost(why)) => why,
            };
            let patience = self.patience;
            let deadline = *self.deadline.get_or_insert_with(|| {
                self.progress
                    .warn(&format!("lost the agent ({why}); trying again for {patience}"));
                Instant::now() + patience.0
            });
            if Instant::now() >= deadline {
                return Err(self.unknown(&format!(
                    "outcome unknown: the agent stayed out of reach for {patience}"
                )));
            }
            sleep(RETRY_PAUSE).await;
            result = match self.in_time(self.agent.connect()).await {
                Ok(Ok(client)) => self.attach(client).await,
                Ok(Err(failure)) => Err(Interruption::Lost(failure.message)),
                Err(interruption) => Err(interruption),
            };
        }
    }

    /// Holds a call to the deadline, since an agent that is frozen accepts connections and never answers.
    async fn in_time<T>(&self, call: impl Future<Output = T>) -> Result<T, Interruption> {
        let Some(deadline) = self.deadline else {
            return Ok(call.await);
        };
        let deadline = deadline.max(Instant::now() + SHORTEST_ATTEMPT);
        timeout_at(deadline, call)
            .await
            .map_err(|_| Interruption::Lost("it does not answer".into()))
    }

    async fn attach(&mut self, mut client: Client) -> Result<v1::Operation, Interruption> {
        if let Some(id) = self.watch_id.clone()
            && let Some(operation) = self.watch(&mut client, id).await?
        {
            return Ok(operation);
        }
        self.send(&mut client).await
    }

    async fn send(&mut self, client: &mut Client) -> Result<v1::Operation, Interruption> {
        let Some(request) = &self.request else {
            return Err(Interruption::Final(
                self.unknown("outcome unknown: the agent no longer knows the operation"),
            ));
        };
        let operation = match self.in_time(request.send(client)).await? {
            Ok(operation) => operation.ok_or_else(|| Interruption::Lost("its reply was empty".into()))?,
            Err(status) => return self.refusal(client, status).await,
        };
        if self.note(&operation) {
            return Ok(operation);
        }
        (self.watch(client, operation.id).await?).ok_or_else(|| Interruption::Lost("it forgot the operation".into()))
    }

    /// `None` if the agent does not know `id`.
    async fn watch(&mut self, client: &mut Client, id: String) -> Result<Option<v1::Operation>, Interruption> {
        let mut updates = match self
            .in_time(client.watch_operation(v1::WatchOperationRequest { id }))
            .await?
        {
            Ok(response) => response.into_inner(),
            Err(status) => return self.unwatchable(status),
        };
        loop {
            let due = self.progress.slow_step_is_due();
            let update = tokio::select! {
                biased;
                update = self.in_time(updates.message()) => update?,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.progress.announce_slow_step();
                    continue;
                }
            };
            match update {
                Ok(Some(v1::WatchOperationResponse {
                    operation: Some(operation),
                })) if self.note(&operation) => {
                    return Ok(Some(operation));
                }
                Ok(Some(_)) => {}
                Ok(None) => return Err(Interruption::Lost("it ended the stream".into())),
                Err(status) => return self.unwatchable(status),
            }
        }
    }

    fn unwatchable(&self, status: Status) -> Result<Option<v1::Operation>, Interruption> {
        match status.code() {
            _ if failure::is_lost_connection(&status) => Err(Interruption::Lost(failure::cause(&status))),
            _ if self.request.is_none() && !self.seen => Err(Interruption::Final(status.into())),
            Code::NotFound => Ok(None),
            Code::Unavailable | Code::ResourceExhausted => Err(Interruption::Lost(status.message().into())),
            _ => Err(Interruption::Final(
                self.unknown(&format!("outcome unknown: {}", status.message())),
            )),
        }
    }

    /// Takes in the agent's latest word, and says whether it is the last that is needed.
    fn note(&mut self, operation: &v1::Operation) -> bool {
        (self.seen, self.deadline, self.watch_id) = (true, None, Some(operation.id.clone()));
        if !self.no_wait {
            self.progress.update(operation);
        }
        self.no_wait || has_ended(operation)
    }

    /// The operation that a request's error status stands for.
    async fn refusal(&mut self, client: &mut Client, status: Status) -> Result<v1::Operation, Interruption> {
        if failure::is_withdrawal(&status) {
            let unknown = self.unknown(&format!("outcome unknown: {}", status.message()));
            return Err(Interruption::Final(unknown));
        }
        let attached = status::operation_in(&status);
        // After a lost connection, being turned away at the door says nothing about the first attempt.
        let turned_away = attached.is_none() && matches!(status.code().into(), Exit::Unreachable | Exit::Refused);
        if failure::is_lost_connection(&status) || (self.deadline.is_some() && turned_away) {
            return Err(Interruption::Lost(failure::cause(&status)));
        }
        let whole = match &attached {
            Some(operation) => {
                let request = v1::GetOperationRequest {
                    id: operation.id.clone(),
                    include_snapshots: false,
                };
                let reply = self
                    .in_time(client.get_operation(request))
                    .await
                    .ok()
                    .and_then(Result::ok);
                reply.and_then(|reply| reply.into_inner().operation).filter(has_ended)
            }
            None => None,
        };
        let mut operation = whole
            .or(attached)
            .unwrap_or_else(|| unrecorded(&self.request_id, &status));
        let error = status::error_in(&status).unwrap_or_else(|| bare_error(status));
        if operation.summary.is_empty() {
            operation.summary.clone_from(&error.message);
        }
        operation.error.get_or_insert(error);
        self.note(&operation);
        Ok(operation)
    }

    fn unknown(&self, what: &str) -> Failure {
        let (id, quoted) = (&self.request_id, shell_quoted(&self.request_id));
        let advice = format!("follow it with `hostler wait {quoted}`, or stop it with `hostler cancel {quoted}`");
        Failure::new(Exit::Unknown, format!("{what}; its request id is {id}: {advice}"))
    }
}

/// The error of a status that has none in its details, as those of an older agent.
fn bare_error(status: Status) -> v1::Error {
    v1::Error {
        reason: status::reason_in(&status).unwrap_or_default(),
        code: status.code().into(),
        message: Failure::from(status).message,
        ..Default::default()
    }
}

/// Stands for a request that the agent rejected before it became an operation, so that `--json` has one shape.
fn unrecorded(request_id: &str, status: &Status) -> v1::Operation {
    let failed = Exit::from(status.code()) == Exit::Failed;
    let state = if failed {
        v1::OperationState::Failed
    } else {
        v1::OperationState::Refused
    };
    v1::Operation {
        request_id: request_id.to_owned(),
        state: state.into(),
        ..Default::default()
    }
}
