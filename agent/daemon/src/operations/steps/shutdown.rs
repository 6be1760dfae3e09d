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
use hostler_core::facts::{Attempt, Facts};
use hostler_core::plan::{Action, DomainAction};
use hostler_core::policy::{Answer, Decision, ForcePermit, Graceful, Hook, Method};
use hostler_core::problem::{Problem, Reason};
use hostler_core::remedy::CommandLine;
use hostler_core::units::Span;
use tokio::time::{Instant, sleep, timeout_at};

use super::context::StepContext;
use super::power::{cut_power, gave_up, in_state, report_shutdown_method};
use crate::host::wait;

/// How long to wait before a request that was not heard is sent again.
const RETRY: Duration = Duration::from_secs(1);

pub async fn shut_down(step: &StepContext<'_>, how: &Graceful, facts: &Facts) -> Result<(), Problem> {
    let started = Instant::now();
    let mut requests = Requests {
        step,
        how,
        sent: Vec::new(),
    };
    let mut timeout = how.timeout;
    let mut deadlines = 0;
    loop {
        let state = requests.send_until(Instant::now() + timeout.0).await?;
        if state == State::Saved {
            let message = "somebody else saved the guest while it was to shut down";
            return Err(Problem::new(Reason::StepFailed, message));
        }
        if !state.is_active() {
            report_shutdown_method(step, requests.sent.last().map_or("guest", |method| method.as_str()));
            return Ok(());
        }

        deadlines += 1;
        let elapsed = started.elapsed();
        let mut facts = in_state(facts, state);
        facts.attempt = Some(Attempt {
            methods: Some(requests.sent.iter().map(ToString::to_string).collect()),
            elapsed_ms: Some(elapsed.as_millis() as u64),
            deadlines: Some(deadlines),
        });
        let decision = step.ask(Hook::Escalate, facts).await;
        if let Some(permit) = decision.force_permit() {
            let what_happened = format!(
                "the guest did not shut down within {}",
                Span::seconds(elapsed.as_secs())
            );
            return cut_power_if_shown(step, &permit, &what_happened).await;
        }
        match decision.verdict {
            Answer::Wait { timeout: more } if state != State::Crashed => timeout = more,
            _ => {
                let elapsed = Span::seconds(elapsed.as_secs());
                return Err(gave_up(
                    &decision,
                    &format!("the guest did not shut down within {elapsed}"),
                ));
            }
        }
    }
}

/// Policy may answer otherwise than it did at planning. A cut of the power that the plan did not show is not made.
async fn cut_power_if_shown(step: &StepContext<'_>, permit: &ForcePermit, what_happened: &str) -> Result<(), Problem> {
    if !step.planned().forbids_force {
        return cut_power(step, permit).await;
    }
    let force = CommandLine::hostler("stop", step.workspace(), &["--force"]);
    let message = format!(
        "{what_happened}, and its power is not cut, since the plan did not show that ({permit}); \
         {force} asks for it"
    );
    Err(Problem::new(Reason::TimedOut, message))
}

/// The requests to shut down that one guest gets.
struct Requests<'a> {
    step: &'a StepContext<'a>,
    how: &'a Graceful,
    /// The methods that have reached the guest, the latest last.
    sent: Vec<Method>,
}

impl Requests<'_> {
    /// Asks the guest until it is down or the deadline passes, and gives its state then.
    async fn send_until(&mut self, deadline: Instant) -> Result<State, Problem> {
        let step = self.step;
        // A crashed guest hears nothing, so there is no point in waiting for it.
        let is_over = |state: State| !state.is_active() || state == State::Crashed;
        let ask = async {
            // One that is down or on its way needs no request, unless it turns out to be running after all.
            let _ = wait::for_state(step.host(), step.domain(), deadline, |state| state == State::Running).await;
            self.try_each_method(deadline).await;
            pending().await
        };
        tokio::select! {
            waited = wait::for_state(step.host(), step.domain(), deadline, is_over) => waited?,
            never = ask => never,
        };
        step.state().await
    }

    /// Gives each method an equal share of the time that is left.
    async fn try_each_method(&mut self, deadline: Instant) {
        let methods = &self.how.methods;
        for (index, method) in methods.iter().enumerate() {
            let methods_left = (methods.len() - index) as u32;
            let share = deadline.saturating_duration_since(Instant::now()) / methods_left;
            self.step.show(&format!("asking by {method}"));
            let _ = timeout_at(Instant::now() + share, self.keep_asking(*method, methods_left == 1)).await;
        }
    }

    /// Returns only if the method is of no use and another can be tried.
    async fn keep_asking(&mut self, method: Method, is_last: bool) {
        let resend = self.how.resend;
        while resend.is_some() || !self.sent.contains(&method) {
            let heard = self.ask_once(method, is_last).await;
            if heard && method == Method::Agent {
                break;
            }
            if !heard && !is_last {
                return;
            }
            sleep(resend.map_or(RETRY, |interval| interval.0)).await;
        }
        pending().await
    }

    /// Says whether the guest has heard the request.
    async fn ask_once(&mut self, method: Method, is_last: bool) -> bool {
        let (host, name) = (self.step.host(), self.step.domain());
        // The guest agent's call returns only when the guest is down, so a ping tells whether it is heard at all.
        if method == Method::Agent && !host.agent_answers(name).await {
            return false;
        }
        // It counts as sent from now on, because the guest may go down before the call returns.
        let sent_before = self.sent.clone();
        self.sent.retain(|earlier| *earlier != method);
        self.sent.push(method);
        if host.ask_to_shut_down(name, method).await.is_ok() {
            return true;
        }
        // The call may also fail because the guest did go down, and its state may take a moment to show that.
        if self.step.state().await == Ok(State::Running) {
            if method == Method::Agent && !is_last {
                sleep(RETRY).await;
            }
            self.sent = sent_before;
        }
        false
    }
}

/// Waits for a guest that is already on its way down.
pub async fn await_off(step: &StepContext<'_>, timeout: Span) -> Result<(), Problem> {
    let deadline = Instant::now() + timeout.0;
    let is_over = |state| state != State::ShuttingDown;
    if wait::for_state(step.host(), step.domain(), deadline, is_over).await? {
        return Ok(());
    }
    let force = CommandLine::hostler("stop", step.workspace(), &["--force"]);
    let message = format!("the guest is still shutting down after {timeout}; {force} ends it");
    Err(Problem::new(Reason::TimedOut, message))
}

/// Takes down a guest that the operation booted and must now take back.
pub async fn stop_new_root(step: &StepContext<'_>, facts: &Facts) -> Result<(), Problem> {
    let domain = step.host().domain(step.domain()).await?;
    let Some(domain) = domain.filter(|domain| domain.state.is_active()) else {
        return Ok(());
    };
    // Somebody else may have started the domain before the switch. That guest is not this operation's to stop.
    if let Action::Domain(DomainAction::Boot { root: Some(root) }) = &step.planned().action
        && !domain.current().refers_to(root)
    {
        return Ok(());
    }
    let mut facts = in_state(facts, domain.state);
    facts.workspace.get_or_insert_default().agent_connected = Some(domain.current().agent_connected);
    tokio::select! {
        biased;
        permit = permit_of_forced_stop(step) => cut_power(step, &permit).await,
        result = stop_by_policy(step, &facts) => result,
    }
}

async fn stop_by_policy(step: &StepContext<'_>, facts: &Facts) -> Result<(), Problem> {
    let decision = step.ask(Hook::Shutdown, facts.clone()).await;
    if let Some(permit) = decision.force_permit() {
        return cut_power_if_shown(step, &permit, "the new guest has to go").await;
    }
    match &decision.verdict {
        Answer::Graceful(how) => shut_down(step, how, facts).await,
        _ => Err(decision.refusal()),
    }
}

/// Returns only if a forced Stop that may cut the power overtakes the operation.
async fn permit_of_forced_stop(step: &StepContext<'_>) -> ForcePermit {
    let handle = step.handle();
    handle.overtaken().await;
    let verdict = handle.forced_stop(step.workspace()).and_then(|stop| stop.verdict);
    let Some(permit) = verdict.as_ref().and_then(Decision::force_permit) else {
        return pending().await;
    };
    // The Stop will find the guest off, so this is the operation that has to hold its verdict.
    handle.update(|operation| operation.decisions.extend(verdict));
    permit
}
