//! Starts one workspace for the supervisor: after a crash with growing pauses, and after the host's boot as soon as its
//! storage is there. Each try is an ordinary operation of the caller `agent`.

use std::time::Duration;

use hostler_api::Submission;
use hostler_core::names::Name;
use hostler_core::operation::Status;
use hostler_core::power::{Duty, PowerRecord};
use hostler_core::remedy::CommandLine;
use hostler_core::request::{Request, Task};
use tokio::time::{Instant, sleep};

use super::intake::Intake;
use super::witness::Witness;
use crate::access::Caller;
use crate::journal::Journal;
use crate::settings::Supervision;

/// How often a start that was refused after the host's boot is planned again.
const PROBE_EVERY: Duration = Duration::from_secs(5);
/// The pause before a restart grows no further than this, unless the first is longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Revival {
    journal: Journal,
    intake: Intake,
    witness: Witness,
    settings: Supervision,
}

impl Revival {
    pub fn new(journal: Journal, intake: Intake, witness: Witness, settings: Supervision) -> Self {
        Self {
            journal,
            intake,
            witness,
            settings,
        }
    }

    /// Returns once the workspace's present duty is done, given up or withdrawn.
    pub async fn run(&self, name: &Name) {
        match self.journal.power(name).and_then(|power| power.duty) {
            Some(Duty::Restart) => self.restart(name).await,
            Some(Duty::Boot) => self.start_after_boot(name).await,
            None => {}
        }
    }

    fn record_with(&self, duty: Duty, name: &Name) -> Option<PowerRecord> {
        self.journal.power(name).filter(|power| power.duty == Some(duty))
    }

    async fn restart(&self, name: &Name) {
        while let Some(PowerRecord { restarts, .. }) = self.record_with(Duty::Restart, name) {
            if restarts >= self.settings.restarts {
                let effort = format!("after {restarts} attempt(s) in a row");
                return self.give_up(name, Duty::Restart, &effort).await;
            }
            sleep(self.pause_after(restarts)).await;
            self.start(name).await;
        }
    }

    fn pause_after(&self, failures: u32) -> Duration {
        let first = self.settings.restart_pause.0;
        let doubled = first.saturating_mul(2_u32.saturating_pow(failures));
        doubled.min(LONGEST_PAUSE.max(first))
    }

    /// The history gets the first refusal and the last. Between them, a dry run tells when a try is worth making.
    async fn start_after_boot(&self, name: &Name) {
        let patience = self.settings.boot_patience;
        let deadline = Instant::now() + patience.0;
        let mut failures = 0;
        loop {
            let is_last = Instant::now() >= deadline;
            let status = self.start(name).await;
            if self.record_with(Duty::Boot, name).is_none() {
                return;
            }
            if is_last {
                let effort = format!("after trying for {patience}");
                return self.give_up(name, Duty::Boot, &effort).await;
            }
            if status != Status::Refused {
                sleep(self.pause_after(failures).min(deadline - Instant::now())).await;
                failures += 1;
            }
            self.wait_until_startable(name, deadline).await;
        }
    }

    async fn wait_until_startable(&self, name: &Name, deadline: Instant) {
        while Instant::now() < deadline {
            sleep(PROBE_EVERY.min(deadline - Instant::now())).await;
            let dry_run = Submission {
                dry_run: true,
                ..submission(name)
            };
            if self.submit(name, dry_run).await == Status::Succeeded {
                return;
            }
        }
    }

    async fn start(&self, name: &Name) -> Status {
        self.submit(name, submission(name)).await
    }

    async fn submit(&self, name: &Name, submission: Submission) -> Status {
        match self.intake.submit(submission, Caller::Agent).await {
            Ok(handle) => handle.ended().await.status,
            Err(problem) => {
                tracing::error!(workspace = %name, "cannot ask for its start: {problem}");
                Status::Refused
            }
        }
    }

    async fn give_up(&self, name: &Name, duty: Duty, effort: &str) {
        let decide = |record: PowerRecord| {
            let record = Some(record).filter(|record| record.duty == Some(duty))?;
            let why = record.trouble.as_deref().unwrap_or("it did not start");
            let start = CommandLine::hostler("start", name, &[]);
            let note = format!("the agent has given up on it {effort}: {why}; it stays down until {start} succeeds");
            let given_up = PowerRecord {
                duty: None,
                trouble: Some(note.clone()),
                ..record
            };
            Some((given_up, note))
        };
        self.witness.note(name, decide).await;
    }
}

fn submission(name: &Name) -> Submission {
    Submission {
        request: Request::plain(name.clone(), Task::Revive),
        request_id: None,
        dry_run: false,
        no_wait: false,
    }
}
