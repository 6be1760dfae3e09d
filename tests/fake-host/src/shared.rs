//! The machine behind a lock, with its clock and its events.
//!
//! No task runs for a guest. What it does later is a deadline, and each use of the machine first catches up on those.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hostlerd::host::{HostError, Wakeup};
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::machine::{Daemon, Machine};

/// How long the real host waits for libvirt to answer a question.
const ANSWER_LIMIT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(100);

pub struct Shared {
    machine: Mutex<Machine>,
    wakeups: broadcast::Sender<Wakeup>,
    /// When a guest next does something by itself. Each listener holds a receiver.
    next_deadline: watch::Sender<Option<Instant>>,
}

impl Shared {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine: Mutex::new(machine),
            wakeups: broadcast::Sender::new(64),
            next_deadline: watch::Sender::new(None),
        }
    }

    /// Uses the machine directly, whatever libvirtd does.
    pub fn with<T>(&self, work: impl FnOnce(&mut Machine) -> T) -> T {
        // A test that failed under the lock must not hide its message behind a second panic.
        let mut machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        machine.catch_up();
        let result = work(&mut machine);
        machine.catch_up();

        let events = machine.domains.take_events();
        if machine.daemon == Daemon::Running {
            events.into_iter().for_each(|event| self.wake(event));
        }
        let next = machine.domains.next_deadline();
        self.next_deadline
            .send_if_modified(|known| std::mem::replace(known, next) != next);
        result
    }

    /// Uses the machine through libvirtd.
    pub async fn call<T>(&self, work: impl FnOnce(&mut Machine) -> Result<T, HostError>) -> Result<T, HostError> {
        let deadline = Instant::now() + ANSWER_LIMIT;
        loop {
            match self.with(|machine| machine.daemon) {
                Daemon::Running => return self.with(work),
                Daemon::Stopped => return Err(HostError::unreachable("libvirtd is stopped")),
                Daemon::Frozen if Instant::now() >= deadline => {
                    return Err(HostError::unreachable("libvirtd does not answer"));
                }
                Daemon::Frozen => sleep(POLL).await,
            }
        }
    }

    /// Whether `holds` became true within `limit`. It is asked through libvirtd.
    pub async fn wait_until(&self, limit: Duration, holds: impl Fn(&Machine) -> bool) -> Result<bool, HostError> {
        let deadline = Instant::now() + limit;
        while !self.call(|machine| Ok(holds(machine))).await? {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            sleep(POLL).await;
        }
        Ok(true)
    }

    pub fn set_daemon(&self, daemon: Daemon) {
        let before = self.with(|machine| std::mem::replace(&mut machine.daemon, daemon));
        if daemon == Daemon::Stopped {
            self.with(|machine| machine.abilities.forget());
        }
        if daemon == Daemon::Running && before != Daemon::Running {
            self.announce_connection();
        }
    }

    pub fn wakeups(&self) -> broadcast::Receiver<Wakeup> {
        self.wakeups.subscribe()
    }

    /// Lets wakeups through, and has the guests act on time even if nobody looks at them.
    pub async fn listen(&self) {
        let mut next_deadline = self.next_deadline.subscribe();
        if self.with(|machine| machine.daemon) == Daemon::Running {
            self.announce_connection();
        }
        loop {
            let deadline = *next_deadline.borrow_and_update();
            tokio::select! {
                _ = next_deadline.changed() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => self.with(|_| ()),
            }
        }
    }

    fn announce_connection(&self) {
        self.wake(Wakeup {
            domain: None,
            is_lifecycle: false,
            entered: None,
        });
    }

    fn wake(&self, wakeup: Wakeup) {
        let is_listened_to = self.next_deadline.receiver_count() > 0;
        if is_listened_to {
            // It fails only if nobody has subscribed.
            let _ = self.wakeups.send(wakeup);
        }
    }
}
