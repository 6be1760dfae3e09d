//! One domain: its persistent definition, and the guest that it may have.

use std::sync::Arc;

use hostler_core::domain::{self as observed, Definition, State};
use hostler_core::power::{Cause, Sighting};

use super::guest::Guest;

/// What has happened to the guests of one name, whoever did it. The counts outlive the domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Cold boots.
    pub boots: u32,
    /// Starts from saved memory.
    pub restores: u32,
    /// Presses of the power button, and requests through the guest agent.
    pub shutdown_requests: u32,
    pub clean_shutdowns: u32,
    /// Saved memory that was discarded counts too. A reboot of the host does not.
    pub power_cuts: u32,
    pub secrets_refreshes: u32,
}

#[derive(Clone)]
pub struct Domain {
    /// What the next cold boot uses.
    pub definition: Arc<Definition>,
    pub guest: Option<Guest>,
    /// Of its present state.
    pub cause: Cause,
    /// One that is not vanishes with its guest.
    pub is_persistent: bool,
    pub autostart: bool,
    pub snapshots: usize,
}

impl Domain {
    pub fn new(definition: Arc<Definition>) -> Self {
        Self {
            definition,
            guest: None,
            cause: Cause::Unknown,
            is_persistent: true,
            autostart: false,
            snapshots: 0,
        }
    }

    pub fn state(&self) -> State {
        self.guest.as_ref().map_or(State::Off, Guest::state)
    }

    pub fn sighting(&self) -> Sighting {
        Sighting {
            state: self.state(),
            cause: self.cause,
            run: self.active_guest().map(Guest::run),
        }
    }

    /// The guest, if it has a QEMU process.
    pub fn active_guest(&self) -> Option<&Guest> {
        self.guest.as_ref().filter(|guest| guest.state().is_active())
    }

    /// The guest's definition, if there is a guest, and then the persistent one.
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.guest.iter().map(Guest::definition).chain([&*self.definition])
    }

    pub fn report(&self) -> observed::Domain {
        observed::Domain {
            state: self.state(),
            pause: self.guest.as_ref().and_then(Guest::pause),
            persistent: (*self.definition).clone(),
            live: self.guest.as_ref().map(Guest::report),
            is_persistent: self.is_persistent,
            autostart: self.autostart,
            snapshots: self.snapshots,
        }
    }
}
