//! Asks many guests for their addresses, without waiting for those whose guest agents are slow or mute.
//!
//! A question goes on when its asker has stopped waiting, and its answer serves the next asker. A guest has one open
//! question at most, so listings that follow each other quickly cannot use up libvirtd's workers.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use hostler_core::domain::Definition;
use tokio::sync::{Semaphore, watch};

use crate::host::{GuestAddress, Host};
use crate::sync::lock;

/// libvirtd has 20 workers by default, and a mute guest agent holds one for seconds.
const MOST_OPEN_QUESTIONS: usize = 8;

#[derive(Default)]
struct Knowledge {
    is_asking: bool,
    latest_answer: Option<Vec<GuestAddress>>,
}

struct Guest {
    /// What one QEMU process has answered does not hold for the next.
    run: Option<u32>,
    knowledge: watch::Sender<Knowledge>,
}

impl Guest {
    fn unasked(run: Option<u32>) -> Self {
        let knowledge = watch::Sender::default();
        Self { run, knowledge }
    }
}

pub struct Question(watch::Receiver<Knowledge>);

impl Question {
    pub async fn answered(&mut self) {
        // It fails only if the task that asks has ended, and then there is nothing to wait for either.
        let _ = self.0.wait_for(|knowledge| !knowledge.is_asking).await;
    }

    /// The answer to this question or, while it is open, to the one before.
    pub fn latest_answer(&self) -> Option<Vec<GuestAddress>> {
        self.0.borrow().latest_answer.clone()
    }
}

#[derive(Clone)]
pub struct AddressBook {
    host: Arc<dyn Host>,
    /// By the UUID of the domain.
    guests: Arc<Mutex<HashMap<String, Guest>>>,
    turns: Arc<Semaphore>,
}

impl AddressBook {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            guests: Arc::default(),
            turns: Arc::new(Semaphore::new(MOST_OPEN_QUESTIONS)),
        }
    }

    /// Begins to ask a running guest, or joins the question that is open.
    pub fn ask(&self, name: &str, live: &Definition) -> Question {
        let mut guests = lock(&self.guests);
        let guest = guests
            .entry(live.uuid.clone())
            .or_insert_with(|| Guest::unasked(live.run));
        if guest.run != live.run {
            *guest = Guest::unasked(live.run);
        }
        if !guest.knowledge.borrow().is_asking {
            guest.knowledge.send_modify(|knowledge| knowledge.is_asking = true);
            let answer = self
                .clone()
                .ask_in_turn(name.to_owned(), live.clone(), guest.knowledge.clone());
            tokio::spawn(answer);
        }
        Question(guest.knowledge.subscribe())
    }

    async fn ask_in_turn(self, name: String, live: Definition, knowledge: watch::Sender<Knowledge>) {
        let _turn = self.turns.acquire().await;
        let addresses = self.host.addresses(&name, &live).await;
        knowledge.send_replace(Knowledge {
            is_asking: false,
            latest_answer: Some(addresses),
        });
    }

    /// What the host knows without the guest agent, as from DHCP leases.
    pub async fn known_to_host(&self, name: &str, live: &Definition) -> Vec<GuestAddress> {
        let mut without_agent = live.clone();
        without_agent.agent_connected = false;
        self.host.addresses(name, &without_agent).await
    }

    pub fn forget_all_but(&self, uuids: &HashSet<&str>) {
        lock(&self.guests).retain(|uuid, _| uuids.contains(uuid.as_str()));
    }
}
