//! Waiting for a domain, on any host. Events only cut a wait short: what counts is what the next look finds.

use std::time::Duration;

use hostler_core::domain::{Pause, State};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, timeout_at};

use super::contract::{Host, Wakeup};
use super::error::HostError;

/// How often a wait looks again, in case an event is lost.
const POLL: Duration = Duration::from_secs(1);

/// Returns when something happens to the domain, or at `until`.
pub async fn for_wakeup(wakeups: &mut Receiver<Wakeup>, name: &str, until: Instant) {
    let next = async {
        loop {
            match wakeups.recv().await {
                Ok(wakeup) if wakeup.domain.as_deref().is_some_and(|domain| domain != name) => {}
                Ok(_) | Err(RecvError::Lagged(_) | RecvError::Closed) => return,
            }
        }
    };
    let _ = timeout_at(until, next).await;
}

/// Whether `holds` became true before `deadline`. It is asked at each of the domain's events.
pub async fn until<F>(
    mut wakeups: Receiver<Wakeup>,
    name: &str,
    deadline: Instant,
    holds: impl Fn() -> F,
) -> Result<bool, HostError>
where
    F: Future<Output = Result<bool, HostError>>,
{
    while !holds().await? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        for_wakeup(&mut wakeups, name, deadline.min(Instant::now() + POLL)).await;
    }
    Ok(true)
}

/// Whether the guest reached a state for which `wanted` holds before `deadline`.
pub async fn for_state(
    host: &dyn Host,
    name: &str,
    deadline: Instant,
    wanted: fn(State) -> bool,
) -> Result<bool, HostError> {
    let is_there = || async {
        let (state, _) = host.state(name).await?;
        Ok(wanted(state))
    };
    until(host.wakeups(), name, deadline, is_there).await
}

/// Fails, with the cause, unless the guest is running.
pub fn check_running(state: State, pause: Option<Pause>) -> Result<(), HostError> {
    match (state, pause) {
        (State::Running, _) => Ok(()),
        (_, Some(Pause::IoError)) => Err(HostError::failed(
            "QEMU has paused the guest on an I/O error; a disk's host filesystem is full or failing",
        )),
        _ => Err(HostError::failed(format!("the guest is {state}, not running"))),
    }
}
