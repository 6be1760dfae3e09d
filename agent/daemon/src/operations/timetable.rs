//! What the agent does for a workspace when its time has come: a scheduled snapshot, the end of a backup that its
//! client has left, and a thaw that is owed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hostler_api::Submission;
use hostler_core::domain::State;
use hostler_core::names::{Name, PlainName};
use hostler_core::power::PowerRecord;
use hostler_core::problem::Problem;
use hostler_core::record::{Change, Record};
use hostler_core::request::{Request, Task};
use hostler_core::snapshot::Occasion;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep_until};

use super::descriptions::Descriptions;
use super::intake::Intake;
use super::registry::Registry;
use super::scheduler::Scheduler;
use super::tasks::Tasks;
use crate::access::Caller;
use crate::clock::now;
use crate::host::Host;
use crate::journal::{Journal, Write};

/// How long the files of a backup are held for its client.
const BACKUP_LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);
/// A chore that was refused or has failed is tried again after at most this long.
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// How soon a workspace that is being changed is looked at again, and a guest agent is asked again to thaw.
const SHORT_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Chore {
    Snapshot,
    /// The snapshot that holds the backup.
    EndBackup(PlainName),
    Thaw,
}

struct Due {
    chore: Chore,
    /// Seconds since the Unix epoch.
    at: i64,
    retry: Duration,
}

#[derive(Clone)]
pub struct Timetable {
    pub host: Arc<dyn Host>,
    pub journal: Journal,
    pub registry: Registry,
    pub scheduler: Scheduler,
    pub descriptions: Descriptions,
    pub intake: Intake,
    pub tasks: Tasks,
}

impl Timetable {
    /// Keeps the timetable for as long as it is polled. `touched` tells of each workspace that may have changed.
    pub async fn run(self, mut touched: Receiver<Name>) {
        // When each chore is next tried. A failed chore is still due, so its entry is what delays the retry.
        let mut tries: HashMap<(Name, Chore, i64), Instant> = HashMap::new();
        loop {
            let mut earlier = std::mem::take(&mut tries);
            for record in self.journal.records().iter().filter(|record| record.is_current()) {
                for due in chores(record, self.journal.power(&record.name)) {
                    let key = (record.name.clone(), due.chore.clone(), due.at);
                    let next_try = earlier.remove(&key).unwrap_or_else(|| instant_of(due.at));
                    tries.insert(key, self.begin_if_due(&record.name, due, next_try));
                }
            }
            let next = tries.values().min().copied();
            tokio::select! {
                name = touched.recv() => if name == Err(RecvError::Closed) { return },
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    /// Gives the time of the next try.
    fn begin_if_due(&self, name: &Name, due: Due, next_try: Instant) -> Instant {
        if next_try > Instant::now() {
            return next_try;
        }
        if due.chore != Chore::Thaw && self.registry.running_on(name).is_some() {
            return Instant::now() + SHORT_RETRY.min(due.retry);
        }
        let (timetable, name) = (self.clone(), name.clone());
        self.tasks.spawn(async move {
            if let Err(problem) = timetable.carry_out(&name, due.chore).await {
                tracing::warn!(workspace = %name, "{problem}");
            }
        });
        Instant::now() + due.retry
    }

    async fn carry_out(&self, name: &Name, chore: Chore) -> Result<(), Problem> {
        let task = match chore {
            Chore::Snapshot => Task::CreateSnapshot { snapshot: None },
            Chore::EndBackup(snapshot) => Task::RemoveSnapshot { snapshot },
            Chore::Thaw => return self.thaw(name).await,
        };
        let submission = Submission {
            request: Request::plain(name.clone(), task),
            request_id: None,
            dry_run: false,
            no_wait: true,
        };
        self.intake.submit(submission, Caller::Agent).await.map(drop)
    }

    /// The guest is asked at once. Only the record waits for the workspace's turn.
    async fn thaw(&self, name: &Name) -> Result<(), Problem> {
        self.host.thaw(name).await?;
        if self.registry.running_on(name).is_some() {
            return Ok(());
        }
        let _turn = self.scheduler.lock_workspace(name).await;
        let Some(record) = self.journal.record(name).filter(|record| record.thaw_owed) else {
            return Ok(());
        };
        // A record that is behind its folder's description must stay so, until it is adopted.
        if self.descriptions.has_later_version(&record).await {
            return Ok(());
        }
        tracing::info!(workspace = %name, "its filesystems are thawed");
        let settled = Record {
            thaw_owed: false,
            ..Record::clone(&record)
        };
        let write = Write {
            changes: vec![Change::Save(Box::new(settled))],
            ..Write::default()
        };
        self.journal.write(write).await?;
        Ok(self.descriptions.update(name).await?)
    }
}

fn instant_of(seconds: i64) -> Instant {
    let wait = u64::try_from(seconds.saturating_mul(1000) - now()).unwrap_or(0);
    Instant::now() + Duration::from_millis(wait)
}

fn chores(record: &Record, power: Option<PowerRecord>) -> Vec<Due> {
    let mut chores = Vec::from_iter(next_snapshot(record, power));
    for held in record.snapshots.iter().filter(|snapshot| snapshot.holds_a_backup()) {
        chores.push(Due {
            chore: Chore::EndBackup(held.name.clone()),
            at: held.created + BACKUP_LIFETIME.as_secs() as i64,
            retry: LONGEST_RETRY,
        });
    }
    if record.thaw_owed {
        chores.push(Due {
            chore: Chore::Thaw,
            at: 0,
            retry: SHORT_RETRY,
        });
    }
    chores
}

/// A hibernated guest gets no snapshot. A guest that has stopped gets one more, and then none until it has run again:
/// snapshots of one unchanged state would push the older ones out.
fn next_snapshot(record: &Record, power: Option<PowerRecord>) -> Option<Due> {
    let every = record.spec.snapshots.as_ref()?.every?.0;
    let scheduled = record
        .snapshots
        .iter()
        .filter(|snapshot| snapshot.occasion == Occasion::Schedule);
    let last = scheduled.map(|snapshot| snapshot.created).max();
    let is_idle = power.is_some_and(|power| match power.state {
        State::Saved => true,
        State::Off => last.is_some_and(|last| last > power.since / 1000),
        _ => false,
    });
    (!is_idle).then(|| Due {
        chore: Chore::Snapshot,
        at: last.map_or(0, |last| last + every.as_secs() as i64),
        retry: every.min(LONGEST_RETRY),
    })
}
