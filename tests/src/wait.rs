//! Waits for a condition by polling, so that no test sleeps for a guessed time.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for an emulated guest on a busy machine. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Returns once `condition` holds. `what` completes the sentence "waited until ...".
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_until_within(PATIENCE, what, condition);
}

#[track_caller]
pub fn wait_until_within(limit: Duration, what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(limit, condition), "waited {limit:?} until {what}, in vain");
}

pub(crate) fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if condition() {
            return true;
        }
        if start.elapsed() > limit {
            return false;
        }
        sleep(pause(start.elapsed(), asked.elapsed()));
    }
}

/// Backs off, so that short waits end promptly and long ones leave the processor to the guest. It backs off further
/// from a costly question, such as one that runs a program in a guest that is still booting.
fn pause(waited: Duration, cost_of_asking: Duration) -> Duration {
    let longest = (cost_of_asking * 10).clamp(Duration::from_millis(200), Duration::from_secs(3));
    (waited / 10).clamp(Duration::from_millis(2), longest)
}
