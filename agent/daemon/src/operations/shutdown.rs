//! Asking a guest to shut down, and cutting its power when policy says so.
//!
//! ```text
//! each method in turn ─> deadline ─> escalate ─┬─> give up: the guest keeps running
//!          ^                                   ├─> force, once the verdict is on record
//!          └────────── wait again ─────────────┘
//! ```

use std::future::pending;
use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::facts::{Attempt, Snapshot};
use hostler_core::plan::{Action, DomainAction};
use hostler_core::policy::{Answer, Decision, ForcePermit, Graceful, Hook, Method};
use hostler_core::problem::{Problem, Reason};
use hostler_core::units::Span;
use tokio::time::{Instant, sleep, timeout_at};

use super::Performance;
use crate::host::{TpmState, wait};

fn is_down(state: State) -> bool {
    !state.is_active()
}

impl Performance<'_> {
    async fn state(&self) -> Result<State, Problem> {
        Ok(self.execution.agent.host.state(self.name()).await?.0)
    }

    fn went_down_by(&self, method: &str) {
        self.tell(method);
        if !self.undoing {
            self.report(|target| target.shutdown_method = Some(method.to_owned()));
        }
    }

    pub(super) async fn shut_down(&self, how: &Graceful, facts: &Snapshot) -> Result<(), Problem> {
        let (host, started) = (&self.execution.agent.host, Instant::now());
        let (mut sent, mut timeout) = (Vec::new(), how.timeout);
        for deadlines in 1.. {
            let deadline = Instant::now() + timeout.0;
            // A crashed guest hears nothing, so there is no point in waiting for it.
            let ends = wait::for_state(&**host, self.name(), deadline, |state| {
                is_down(state) || state == State::Crashed
            });
            let asks = async {
                if !matches!(self.state().await, Ok(State::Running)) {
                    // One that is down or on its way needs no request, unless it turns out to be running after all.
                    let _ = wait::for_state(&**host, self.name(), deadline, |state| state == State::Running).await;
                }
                self.ask_guest(how, deadline, &mut sent).await;
                pending().await
            };
            tokio::select! {
                ended = ends => ended?,
                never = asks => never,
            };
            let state = self.state().await?;
            if state == State::Saved {
                return Err(Problem::new(
                    Reason::StepFailed,
                    "somebody else saved the guest while it was to shut down",
                ));
            }
            if is_down(state) {
                self.went_down_by(sent.last().map_or("guest", |method: &Method| method.as_str()));
                return Ok(());
            }

            let elapsed = Span(Duration::from_secs(started.elapsed().as_secs()));
            let methods = Some(sent.iter().map(ToString::to_string).collect());
            let attempt = Attempt {
                methods,
                elapsed_ms: Some(started.elapsed().as_millis() as u64),
                deadlines: Some(deadlines),
            };
            let decision = self
                .ask(
                    Hook::Escalate,
                    Snapshot {
                        attempt: Some(attempt),
                        ..in_state(facts, state)
                    },
                )
                .await;
            match (&decision.verdict, decision.force_permit()) {
                (_, Some(permit)) => return self.cut_power(&permit).await,
                (Answer::Wait { timeout: more }, _) if state != State::Crashed => timeout = *more,
                _ => {
                    return Err(gave_up(
                        &decision,
                        format!("the guest did not shut down within {elapsed}"),
                    ));
                }
            }
        }
        unreachable!("the deadlines never run out")
    }

    /// Tries each method for its share of the time that is left. `sent` gains those that reached the guest.
    async fn ask_guest(&self, how: &Graceful, deadline: Instant, sent: &mut Vec<Method>) {
        for (index, method) in how.methods.iter().enumerate() {
            let left = (how.methods.len() - index) as u32;
            let until = Instant::now() + deadline.saturating_duration_since(Instant::now()) / left;
            self.tell(&format!("asking by {method}"));
            let _ = timeout_at(until, self.ask_by(*method, how.resend, left == 1, sent)).await;
        }
    }

    /// Returns only if the method is of no use and another can be tried.
    async fn ask_by(&self, method: Method, resend: Option<Span>, is_last: bool, sent: &mut Vec<Method>) {
        let (host, name) = (&self.execution.agent.host, self.name());
        while resend.is_some() || !sent.contains(&method) {
            // The agent's call returns only when the guest is down, so a ping tells whether it is heard at all.
            let mut heard = method == Method::Acpi || host.agent_answers(name).await;
            if heard {
                let before = sent.clone();
                sent.retain(|earlier| *earlier != method);
                sent.push(method);
                heard = host.ask_to_shut_down(name, method).await.is_ok();
                // The call may also fail because the guest did go down.
                if !heard && matches!(self.state().await, Ok(State::Running)) {
                    if method == Method::Agent && !is_last {
                        sleep(Duration::from_secs(1)).await;
                    }
                    *sent = before;
                }
            }
            match (heard, method) {
                (true, Method::Agent) => break,
                (false, _) if !is_last => return,
                _ => sleep(resend.map_or(Duration::from_secs(1), |interval| interval.0)).await,
            }
        }
        pending().await
    }

    /// The verdict goes on record first. If it cannot, the reply and the log have it.
    async fn cut_power(&self, permit: &ForcePermit) -> Result<(), Problem> {
        tracing::warn!(operation = %self.execution.handle.id, workspace = %self.name(), "cutting the power, by {permit}");
        self.execution
            .save_or_warn(&format!("the verdict to cut the power ({permit})"))
            .await;
        self.execution
            .agent
            .host
            .change_domain(self.name(), &DomainAction::PowerOff(permit.clone()), TpmState::Keep)
            .await?;
        self.went_down_by("force");
        Ok(())
    }

    /// A verdict from before a restart of the agent may be stale, so then `escalate` must confirm it.
    pub(super) async fn cut_power_as_planned(&self, permit: &ForcePermit) -> Result<(), Problem> {
        let state = self.state().await?;
        if !self.is_recovering() || matches!(state, State::Absent | State::Off) {
            return self.cut_power(permit).await;
        }
        let asked = |decision: &&Decision| decision.hook == Hook::Shutdown && decision.workspace() == Some(self.name());
        let facts = self.execution.read(|operation| {
            operation
                .decisions
                .iter()
                .find(asked)
                .map(|it| in_state(&it.snapshot, state))
        });
        let attempt = Some(Attempt {
            methods: Some(Vec::new()),
            elapsed_ms: Some(0),
            deadlines: Some(1),
        });
        let decision = self
            .ask(
                Hook::Escalate,
                Snapshot {
                    attempt,
                    ..facts.unwrap_or_default()
                },
            )
            .await;
        match decision.force_permit() {
            Some(permit) => self.cut_power(&permit).await,
            None => Err(gave_up(
                &decision,
                "the agent restarted before it cut the power".to_owned(),
            )),
        }
    }

    /// Takes down a guest that the operation booted and must now take back.
    pub(super) async fn stop_new_root(&self, facts: &Snapshot) -> Result<(), Problem> {
        let Some(domain) = self
            .execution
            .agent
            .host
            .domain(self.name())
            .await?
            .filter(|it| it.state.is_active())
        else {
            return Ok(());
        };
        // Somebody else may have started the domain before the switch. That guest is not this operation's to stop.
        if let Action::Domain(DomainAction::Boot { root: Some(root) }) = &self.execution.plan.steps[self.index].action
            && !domain.current().refers_to(root)
        {
            return Ok(());
        }
        let mut facts = in_state(facts, domain.state);
        facts.workspace.get_or_insert_default().agent_connected = Some(domain.current().agent_connected);
        let by_policy = async {
            let decision = self.ask(Hook::Shutdown, facts.clone()).await;
            match (&decision.verdict, decision.force_permit()) {
                (_, Some(permit)) => self.cut_power(&permit).await,
                (Answer::Graceful(how), _) => self.shut_down(how, &facts).await,
                _ => Err(Problem::refused_by(&decision)),
            }
        };
        let handle = self.execution.handle;
        let by_forced_stop = async {
            handle.overtaken.cancelled().await;
            let verdict = handle.forced(self.name()).flatten();
            let Some(permit) = verdict.as_ref().and_then(Decision::force_permit) else {
                return pending().await;
            };
            // The Stop will find the guest off, so this is the operation that has to hold its verdict.
            handle.update(|operation| operation.decisions.extend(verdict));
            permit
        };
        tokio::select! {
            biased;
            permit = by_forced_stop => self.cut_power(&permit).await,
            result = by_policy => result,
        }
    }
}

fn in_state(facts: &Snapshot, state: State) -> Snapshot {
    let mut facts = facts.clone();
    facts.workspace.get_or_insert_default().state = Some(state.to_string());
    facts
}

fn gave_up(decision: &Decision, what: String) -> Problem {
    let plugin = decision.plugin.as_deref().unwrap_or_default();
    let why = match decision.verdict {
        Answer::Force => format!("policy `{plugin}` answered `force`, but --never-force is never overridden"),
        _ => format!("policy `{plugin}` gave up: {}", decision.reason),
    };
    Problem::new(Reason::TimedOut, format!("{what}, and {why}"))
}
