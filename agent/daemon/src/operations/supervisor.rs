//! Has the witness look whenever a guest may have changed, and keeps one [`Revival`] going for each workspace that the
//! agent is to start.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use hostler_core::names::Name;
use hostler_core::problem::Problem;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;

use super::autostart::Autostart;
use super::revival::Revival;
use super::tasks::Tasks;
use super::witness::Witness;
use crate::errors::with_causes;
use crate::host::Wakeup;
use crate::journal::Journal;

/// How soon a look that failed is tried again.
const RETRY: Duration = Duration::from_secs(5);

pub struct Supervisor {
    journal: Journal,
    witness: Witness,
    revival: Revival,
    tasks: Tasks,
    /// It is done once, after the first look at all workspaces.
    autostart: Option<Autostart>,
    /// Cancelling a token ends that workspace's revival, and one that ends by itself cancels its own.
    revivals: HashMap<Name, CancellationToken>,
    is_look_at_all_due: bool,
    due: BTreeSet<Name>,
}

impl Supervisor {
    pub fn new(journal: Journal, witness: Witness, revival: Revival, autostart: Autostart, tasks: Tasks) -> Self {
        Self {
            journal,
            witness,
            revival,
            tasks,
            autostart: Some(autostart),
            revivals: HashMap::new(),
            is_look_at_all_due: true,
            due: BTreeSet::new(),
        }
    }

    /// Supervises for as long as it is polled.
    pub async fn run(mut self, mut wakeups: Receiver<Wakeup>) {
        let mut touched = self.witness.touched();
        loop {
            let is_quiet = wakeups.is_empty() && touched.is_empty();
            let has_failed = is_quiet && self.catch_up().await.is_err();
            tokio::select! {
                wakeup = wakeups.recv() => match wakeup {
                    Ok(Wakeup { domain: None, .. }) | Err(RecvError::Lagged(_)) => self.is_look_at_all_due = true,
                    Ok(Wakeup { domain: Some(domain), is_lifecycle: true, .. }) => self.due.extend(domain.parse().ok()),
                    Ok(_) => {}
                    Err(RecvError::Closed) => return,
                },
                name = touched.recv() => match name {
                    Ok(name) => self.due.extend([name]),
                    Err(_) => self.is_look_at_all_due = true,
                },
                () = tokio::time::sleep(RETRY), if has_failed => {}
            }
        }
    }

    /// What fails stays due.
    async fn catch_up(&mut self) -> Result<(), Problem> {
        if self.is_look_at_all_due {
            self.witness.look_at_all().await?;
            self.is_look_at_all_due = false;
            for record in self.journal.records() {
                self.tend(&record.name);
            }
        }
        while let Some(name) = self.due.first().cloned() {
            self.witness.look(&name).await?;
            self.tend(&name);
            self.due.remove(&name);
        }
        if let Some(autostart) = &self.autostart {
            let result = autostart.run().await;
            result.inspect_err(|error| tracing::error!("cannot autostart yet: {}", with_causes(error)))?;
            self.autostart = None;
        }
        Ok(())
    }

    /// Begins or ends the workspace's revival, as its power record says.
    fn tend(&mut self, name: &Name) {
        if self.journal.power(name).is_none_or(|power| power.duty.is_none()) {
            if let Some(ended) = self.revivals.remove(name) {
                ended.cancel();
            }
            return;
        }
        if self.revivals.get(name).is_some_and(|ended| !ended.is_cancelled()) {
            return;
        }
        let ended = CancellationToken::new();
        self.revivals.insert(name.clone(), ended.clone());
        let (revival, witness, name) = (self.revival.clone(), self.witness.clone(), name.clone());
        self.tasks.spawn(async move {
            ended.run_until_cancelled(revival.run(&name)).await;
            ended.cancel();
            // A new duty may have come while this one was ending.
            witness.touch(&name);
        });
    }
}
