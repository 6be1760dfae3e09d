//! Holding a call up for as long as a test wants.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

/// The calls that a [`Hang`] holds up. Unless it says otherwise, each waits before it has any effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// A look at this path. As on the real host, the look gives up after the probe timeout and the file is unknown.
    Inspect(String),
    /// The slow half of a look at this path, with the same limit.
    ReadFilesystems(String),
    /// A file action of this step kind, such as `create-root` or `store`, for any workspace.
    Files(&'static str),
    /// An action of this step kind, such as `boot`, on the domain of this name.
    Domain(&'static str, String),
    /// The guest agent of this domain is asked for its addresses.
    Addresses(String),
    Inventory,
    /// A merge that has written to the base, and has not left the layer.
    HalfOfMerge,
    /// A merge that is done, and has not said so.
    EndOfMerge,
}

struct Gate {
    call: Call,
    is_open: watch::Sender<bool>,
    arrivals: watch::Sender<usize>,
}

/// Holds calls up until it is released or dropped.
#[must_use = "dropping it releases the calls"]
pub struct Hang(Arc<Gate>);

impl Hang {
    /// Returns once a call has been held up.
    pub async fn reached(&self) {
        let mut arrivals = self.0.arrivals.subscribe();
        let reached = arrivals.wait_for(|count| *count > 0).await;
        reached.expect("the gate holds the sender");
    }

    /// How many calls have been held up.
    pub fn arrivals(&self) -> usize {
        *self.0.arrivals.borrow()
    }

    pub fn release(self) {}
}

impl Drop for Hang {
    fn drop(&mut self) {
        self.0.is_open.send_replace(true);
    }
}

#[derive(Default)]
pub(crate) struct Hangs(Mutex<Vec<Arc<Gate>>>);

impl Hangs {
    pub fn add(&self, call: Call) -> Hang {
        let gate = Arc::new(Gate {
            call,
            is_open: watch::Sender::new(false),
            arrivals: watch::Sender::new(0),
        });
        self.0.lock().expect("no panic under the lock").push(gate.clone());
        Hang(gate)
    }

    pub fn holds_up(&self, call: &Call) -> bool {
        self.closed_gate(call).is_some()
    }

    /// Waits while anything holds `call` up.
    pub async fn pass(&self, call: &Call) {
        while let Some(gate) = self.closed_gate(call) {
            gate.arrivals.send_modify(|count| *count += 1);
            let mut is_open = gate.is_open.subscribe();
            let opened = is_open.wait_for(|is_open| *is_open).await;
            opened.expect("the gate holds the sender");
        }
    }

    fn closed_gate(&self, call: &Call) -> Option<Arc<Gate>> {
        let mut gates = self.0.lock().expect("no panic under the lock");
        gates.retain(|gate| !*gate.is_open.borrow());
        gates.iter().find(|gate| gate.call == *call).cloned()
    }
}
