//! A workspace's power: what is wanted, and what was last seen.

use crate::domain::State;
use crate::units::keywords;

keywords! {
    Wanted {
        Running = "running",
        Off = "off",
        /// It ran until the host was drained, and `host resume` starts it.
        Drained = "drained",
    }
}

keywords! {
    /// Why the supervisor is to start a workspace.
    Duty {
        /// Its guest has crashed.
        Restart = "restart",
        /// The host has booted, and it has `autostart` or its `host resume --keep-trying` has failed.
        Boot = "boot",
    }
}

keywords! {
    /// libvirt's reason for the state that a domain is in.
    Cause {
        Unknown = "unknown",
        Booted = "booted",
        Restored = "restored",
        Migrated = "migrated",
        Snapshot = "from snapshot",
        Unpaused = "unpaused",
        Wakeup = "wakeup",
        User = "user",
        IoError = "I/O error",
        Watchdog = "watchdog",
        /// libvirt is starting, saving, dumping, snapshotting or migrating it.
        Job = "job",
        Shutdown = "shutdown",
        Destroyed = "destroyed",
        /// The guest has reported a panic.
        Panicked = "panicked",
        /// QEMU has ended without being asked to.
        Crashed = "crashed",
        Saved = "saved",
        /// QEMU did not start.
        Failed = "failed",
    }
}

/// A domain's power at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub state: State,
    pub cause: Cause,
    /// libvirt's number for the QEMU process, if there is one.
    pub run: Option<u32>,
}

impl Sighting {
    /// For when nothing is known but the state.
    pub fn of_state(state: State) -> Self {
        Self {
            state,
            cause: Cause::Unknown,
            run: None,
        }
    }

    pub fn is_crash(self) -> bool {
        self.state == State::Crashed || (self.state == State::Off && self.cause == Cause::Crashed)
    }

    /// Whether the domain is on its way to another state.
    pub fn is_passing(self) -> bool {
        self.state == State::ShuttingDown || self.cause == Cause::Job
    }

    /// QEMU halts a guest that panics, and libvirt learns why only a moment later.
    pub fn is_unexplained_pause(self) -> bool {
        self.state == State::Paused && self.cause == Cause::Unknown
    }
}

/// A point in the life of the host.
#[derive(Clone, Copy, Debug)]
pub struct HostTime<'a> {
    /// Differs for each boot of the host.
    pub boot: &'a str,
    /// Milliseconds since the Unix epoch.
    pub now: i64,
}

/// The part of a workspace's record that is about its power. It changes far more often than the rest, and also without
/// a plan, so it is stored by itself.
#[derive(Clone, Debug, PartialEq)]
pub struct PowerRecord {
    pub wanted: Wanted,
    /// The last state that the history accounts for.
    pub state: State,
    /// The QEMU process of that state, if it is known.
    pub run: Option<u32>,
    /// The boot of the host in which that state began.
    pub boot: String,
    /// When it began, in milliseconds since the Unix epoch.
    pub since: i64,
    /// What took the guest down, or what kept it from starting.
    pub trouble: Option<String>,
    pub duty: Option<Duty>,
    /// How often in a row the supervisor has tried to restart it.
    pub restarts: u32,
}

impl PowerRecord {
    /// A workspace that is seen for the first time is wanted as it is.
    pub fn first(sighting: Sighting, time: HostTime) -> Self {
        Self {
            wanted: if sighting.state.is_active() {
                Wanted::Running
            } else {
                Wanted::Off
            },
            state: sighting.state,
            run: sighting.run,
            boot: time.boot.to_owned(),
            since: time.now,
            trouble: None,
            duty: None,
            restarts: 0,
        }
    }

    /// The record once its guest has entered this state.
    #[must_use]
    pub fn entered(self, sighting: Sighting, time: HostTime) -> Self {
        Self {
            state: sighting.state,
            run: sighting.run,
            boot: time.boot.to_owned(),
            since: time.now,
            ..self
        }
    }

    /// The record after a new wish, which ends all that the supervisor was doing.
    #[must_use]
    pub fn wanting(self, wanted: Wanted) -> Self {
        Self {
            wanted,
            trouble: None,
            duty: None,
            restarts: 0,
            ..self
        }
    }

    /// Why the workspace does not run, if it should.
    pub fn why_down(&self) -> Option<String> {
        let why = match (self.wanted, &self.trouble) {
            _ if self.state == State::Running => return None,
            (Wanted::Off, _) | (Wanted::Drained, None) => return None,
            (Wanted::Running | Wanted::Drained, Some(trouble)) => trouble.clone(),
            (Wanted::Running, None) => format!("it is {}", self.state),
        };
        Some(match self.duty {
            Some(Duty::Restart) => format!("{why}; the agent is going to restart it"),
            Some(Duty::Boot) => format!("{why}; the agent keeps trying to start it"),
            None => why,
        })
    }
}
