//! Counts the sessions that are open in each workspace.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hostler_core::limits;
use hostler_core::names::Name;
use hostler_core::problem::{Problem, Reason};

use crate::sync::lock;

#[derive(Default)]
pub struct Seats(Mutex<HashMap<Name, Seat>>);

/// Counts for as long as it is held. The default one counts nowhere.
#[derive(Default)]
pub struct Seat(Arc<()>);

impl Seat {
    /// [`Seats`] holds one more itself.
    fn taken(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl Seats {
    pub fn take(&self, name: &Name) -> Result<Seat, Problem> {
        let mut workspaces = lock(&self.0);
        workspaces.retain(|_, seats| seats.taken() > 0);
        let seats = workspaces.entry(name.clone()).or_default();
        if seats.taken() >= limits::SESSIONS {
            let limit = limits::SESSIONS;
            let message = format!("`{name}` has {limit} sessions open, which is the limit; try again later");
            return Err(Problem::new(Reason::LimitExceeded, message));
        }
        Ok(Seat(seats.0.clone()))
    }
}
