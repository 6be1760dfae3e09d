//! Steps that depend on what runs inside the guest: its readiness, and its secrets.

use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::plan::{Action, DomainAction, StepKind};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Record};
use hostler_core::remedy::CommandLine;
use hostler_core::spec::Ready;
use tokio::time::{Instant, timeout_at};

use super::context::StepContext;
use crate::errors::with_causes;
use crate::host::{HostError, wait};
use crate::journal::Write;
use crate::operations::readiness::{Beginning, ReadinessWatch, Verdict};

/// Even the shortest timeout allows one whole look at a guest, which may take this long.
const ONE_LOOK: Duration = Duration::from_secs(5);
/// How long the agent in a guest that was just woken has to connect again.
const RECONNECT: Duration = Duration::from_secs(10);

/// Waits until every check holds. What cloud-init complains of becomes a warning, however the wait ends.
pub async fn await_ready(step: &StepContext<'_>, checks: &Ready) -> Result<(), Problem> {
    let workspace = step.workspace();
    let recorded = step.journal().record(workspace);
    let record = step.plan().record_of(workspace).or(recorded.as_deref());
    let spec = record.map(|record| &record.spec);
    let mut watch = ReadinessWatch::new(workspace, checks, spec, beginning(step));
    let result = look_until_decided(step, checks, &mut watch).await;
    if let Some(warning) = watch.warning() {
        step.handle().warn(warning);
    }
    result
}

fn beginning(step: &StepContext<'_>) -> Beginning {
    let workspace = step.workspace();
    let has_booted_cold = step.handle().read(|operation| {
        let mut own_steps = operation.steps.iter().filter(|it| it.is_of(workspace));
        let has_booted = own_steps.any(|it| it.kind == StepKind::Boot && it.condition_held != Some(false));
        let target = operation.targets.iter().find(|target| target.name == *workspace);
        has_booted && target.is_some_and(|target| target.state_before != Some(State::Saved))
    });
    if has_booted_cold && !step.is_recovering() {
        Beginning::JustAfterColdBoot
    } else {
        Beginning::AnyTime
    }
}

async fn look_until_decided(
    step: &StepContext<'_>,
    checks: &Ready,
    watch: &mut ReadinessWatch<'_>,
) -> Result<(), Problem> {
    let (host, name) = (step.host(), step.domain());
    let mut wakeups = host.wakeups();
    let started = Instant::now();
    let deadline = started + checks.timeout().0;
    let mut missing = "it could not be asked in time".to_owned();
    loop {
        let Some(domain) = host.domain(name).await? else {
            return Err(Problem::new(Reason::StepFailed, "the domain has been undefined"));
        };
        wait::check_running(domain.state, domain.pause)?;
        let look = watch.look(host, name, domain.current());
        if let Ok(verdict) = timeout_at(deadline.max(started + ONE_LOOK), look).await {
            match verdict? {
                Verdict::Ready => {
                    step.show("");
                    return Ok(());
                }
                Verdict::Failed(why) => {
                    let message = format!("the guest cannot become ready: {why}");
                    return Err(Problem::new(Reason::StepFailed, message));
                }
                Verdict::Waiting(why) => missing = why,
            }
        }
        if Instant::now() >= deadline {
            let timeout = checks.timeout();
            let logs = CommandLine::hostler("logs", step.workspace(), &[]);
            let message = format!("the guest was not ready within {timeout}: {missing}; see {logs}");
            return Err(Problem::new(Reason::TimedOut, message));
        }
        step.show(&missing);
        let next_look = Instant::now() + pause_between_looks(checks, started.elapsed());
        wait::for_wakeup(&mut wakeups, name, deadline.min(next_look)).await;
    }
}

/// The pause grows with the wait, so that it adds little to a quick boot and costs little during a slow one.
fn pause_between_looks(checks: &Ready, waited: Duration) -> Duration {
    // Asking cloud-init costs the guest a few processes each time.
    let shortest = match checks.cloud_init {
        Some(true) => Duration::from_secs(1),
        Some(false) | None => Duration::from_millis(25),
    };
    (waited / 20).clamp(shortest, Duration::from_secs(2))
}

/// A guest that does not take its secrets leaves them pending, and the Start succeeds.
pub async fn deliver_secrets(step: &StepContext<'_>, windows: bool) {
    if let Err(error) = tell_guest(step, windows).await {
        let why = with_causes(&error);
        step.show(&why);
        step.report(|target| target.notes.push(format!("the new secrets are pending: {why}")));
        return;
    }
    step.report(|target| target.pending.retain(|difference| !difference.is_about_secrets()));
    let Some(record) = step.journal().record(step.workspace()) else {
        return;
    };
    let delivered = Record {
        secrets_pending: false,
        ..Record::clone(&record)
    };
    let write = Write {
        changes: vec![Change::Save(Box::new(delivered))],
        ..Write::default()
    };
    // If this is lost, the next Start tells the guest once more.
    let _ = step.journal().write(write).await;
}

async fn tell_guest(step: &StepContext<'_>, windows: bool) -> Result<(), HostError> {
    let (host, name) = (step.host(), step.domain());
    let wakes_guest =
        |action: &Action| matches!(action, Action::Domain(DomainAction::Boot { .. } | DomainAction::Resume));
    let was_woken = step.plan().steps.iter().any(|step| wakes_guest(&step.action));
    let patience = if was_woken { RECONNECT } else { Duration::ZERO };
    let is_connected = || async {
        let live = host.running(name).await.ok().flatten();
        Ok(live.is_some_and(|live| live.agent_connected))
    };
    if !wait::until(host.wakeups(), name, Instant::now() + patience, is_connected).await? {
        return Err(HostError::failed("no guest agent is connected"));
    }
    host.refresh_secrets(name, windows).await
}
