//! Performs one action of a plan.

use std::time::Duration;

use async_trait::async_trait;
use hostler_core::difference::Difference;
use hostler_core::domain::State;
use hostler_core::facts::Snapshot;
use hostler_core::names::{HostPath, Name};
use hostler_core::observed::{Link, World};
use hostler_core::operation::{StepStatus, Target};
use hostler_core::plan::{self, Action, DomainAction, FileAction, Tray, wanted};
use hostler_core::policy::{Answer, Decision, Hook};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Record};
use hostler_core::spec::Ready;
use hostler_core::units::Span;
use tokio::time::Instant;

use super::execute::Execution;
use crate::clock::now;
use crate::errors::with_causes;
use crate::host::{HostError, MediumChange, Progress, Swap, TpmState, wait};
use crate::journal::Write;
use crate::sync::blocking;

/// Every effect on the host passes through here, so that a test can fail, repeat or cut off any step.
#[async_trait]
pub trait Effects: Send + Sync {
    async fn perform(&self, step: Performance<'_>) -> Result<(), Problem>;
}

/// Does what the plan says.
pub struct Direct;

#[async_trait]
impl Effects for Direct {
    async fn perform(&self, step: Performance<'_>) -> Result<(), Problem> {
        step.run().await
    }
}

/// One action that is about to be performed.
#[derive(Clone, Copy)]
pub struct Performance<'a> {
    pub(super) execution: &'a Execution<'a>,
    /// The step's place in the plan.
    pub index: usize,
    pub action: &'a Action,
    /// `action` is the step's undo.
    pub undoing: bool,
}

impl Performance<'_> {
    pub async fn run(self) -> Result<(), Problem> {
        let Execution {
            agent, handle, plan, ..
        } = self.execution;
        let host = &agent.host;
        if !self.undoing && self.is_not_needed(&plan.steps[self.index].unless_loaded).await? {
            self.tell("not needed: the guest opened its tray");
            return Ok(());
        }
        match self.action {
            Action::File(action) => self.change_files(action).await,
            Action::Domain(DomainAction::PowerOff(permit)) => self.cut_power_as_planned(permit).await,
            Action::Domain(action) => self.change_domain(action).await,
            Action::ShutDown { how, facts } => self.shut_down(how, facts).await,
            Action::StopNewRoot { facts } => self.stop_new_root(facts).await,
            Action::AwaitOff { timeout } => self.await_off(*timeout).await,
            Action::ChangeMedium {
                target,
                file,
                element,
                tray,
            } => self.change_medium(target, file.as_ref(), element, tray).await,
            Action::DeliverSecrets { windows } => self.deliver_secrets(*windows).await,
            Action::AwaitReady(ready) => {
                self.await_ready(ready).await?;
                self.tell("");
                Ok(())
            }
            Action::Commit(changes) => self.commit(changes).await,
            Action::Remove(path) => self.tidying(self.remove(path).await),
            Action::RemoveIfBlank(path) if host.is_blank(path).await? => self.remove(path).await,
            Action::RemoveIfBlank(path) => {
                self.execution.warn(format!(
                    "a guest has written to {path}, so it stays; it returns when its serial is used again"
                ));
                Ok(())
            }
            Action::Unstore(shelf, digest) => {
                let removed = agent.unstore(*shelf, digest, &handle.id).await;
                self.tell(if matches!(removed, Ok(false)) {
                    "kept for now: something still refers to it"
                } else {
                    ""
                });
                self.tidying(removed.map(drop))
            }
        }
    }

    pub(super) fn name(&self) -> &Name {
        self.execution.plan.steps[self.index]
            .workspace
            .as_ref()
            .expect("an action on a domain names its workspace")
    }

    /// Says what the step is doing.
    pub(super) fn tell(&self, detail: &str) {
        self.execution.handle.state.send_if_modified(|operation| {
            std::mem::replace(&mut operation.steps[self.index].detail, detail.to_owned()) != detail
        });
    }

    pub(super) fn report(&self, change: impl FnOnce(&mut Target)) {
        self.execution.handle.update(|operation| {
            if let Some(target) = operation.target_mut(self.name()) {
                change(target);
            }
        });
    }

    pub(super) fn is_recovering(&self) -> bool {
        self.execution.read(|operation| operation.recovered)
    }

    /// Brings facts from the time of planning up to date.
    pub(super) fn amendment(&self) -> impl Fn(&mut Snapshot) + Send + use<> {
        let (undoing, recovering) = (self.undoing, self.is_recovering());
        move |facts| {
            let request = facts.request.get_or_insert_default();
            (request.time, request.undoing, request.recovering) = (Some(now() / 1000), Some(undoing), Some(recovering));
        }
    }

    /// Asks policy in the middle of the operation.
    pub(super) async fn ask(&self, hook: Hook, mut facts: Snapshot) -> Decision {
        self.amendment()(&mut facts);
        let plugins = self.execution.plugins.clone();
        let decision = blocking(move || Decision::ask(&*plugins, hook, facts)).await;
        self.execution
            .handle
            .update(|operation| operation.decisions.push(decision.clone()));
        decision
    }

    /// A file that is left over after the commit does not make the operation a failure. It is tried again later.
    fn tidying(&self, result: Result<(), Problem>) -> Result<(), Problem> {
        let plan = &self.execution.plan;
        let is_garbage = plan.undoable > 0
            && self.index >= plan.undoable
            && plan.steps[self.index].disruption == hostler_core::request::Disruption::None;
        match result {
            Err(problem) if is_garbage && problem.reason != Reason::HostUnavailable => {
                self.execution.warn(problem.message);
                Ok(())
            }
            other => other,
        }
    }

    async fn is_not_needed(&self, loads: &[(String, Option<HostPath>)]) -> Result<bool, Problem> {
        for (target, file) in loads {
            let live = self.execution.agent.host.running(self.name()).await?;
            if live.is_some_and(|live| !live.drive(target).is_some_and(|drive| drive.holds(file.as_ref()))) {
                return Ok(false);
            }
        }
        Ok(!loads.is_empty())
    }

    async fn change_files(&self, action: &FileAction) -> Result<(), Problem> {
        if let FileAction::RemoveFolder(folder) = action
            && let Some(user) = self.user_of(&Record::nvram_in(folder)).await?
        {
            self.execution.warn(format!(
                "{folder} is kept, because the domain `{user}` has its NVRAM there"
            ));
            return Ok(());
        }
        let transfer = Progress::default();
        let mut progress = transfer.subscribe();
        let show = async {
            while progress.changed().await.is_ok() {
                self.execution
                    .handle
                    .update(|operation| operation.steps[self.index].progress = *progress.borrow_and_update());
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            result = self.execution.agent.host.change_files(action, transfer) => Ok(result?),
            never = show => never,
        }
    }

    async fn change_domain(&self, action: &DomainAction) -> Result<(), Problem> {
        let agent = self.execution.agent;
        let name = self.name();
        let boots = matches!(action, DomainAction::Boot { .. }) && !agent.host.state(name).await?.0.is_active();
        if boots && (self.undoing || self.is_recovering()) {
            self.check_storage_again().await?;
        }
        let lives_on = self.undoing && agent.journal.record(name).is_some_and(|record| record.is_current());
        let tpm = if lives_on { TpmState::Keep } else { TpmState::Delete };
        agent.host.change_domain(name, action, tpm).await?;
        match action {
            DomainAction::Hibernate => self.report(|target| target.shutdown_method = Some("hibernate".to_owned())),
            // What waited for a boot has had it.
            DomainAction::Boot { .. } if boots => self.report(|target| target.deferred = false),
            _ => {}
        }
        Ok(())
    }

    /// Time has passed since planning, or the disks are not the ones that were checked.
    async fn check_storage_again(&self) -> Result<(), Problem> {
        let Execution {
            agent,
            handle,
            plan,
            plugins,
        } = self.execution;
        let mut seen = agent.record_and_domain(self.name().clone()).await?;
        let planned = plan.record_of(&seen.name).cloned();
        let Some(record) = (if self.undoing {
            seen.record.clone().or(planned)
        } else {
            planned.or(seen.record.clone())
        }) else {
            return Ok(());
        };
        seen.record = Some(record.clone());
        let looks = wanted::files(agent.host.config(), None, &seen);
        seen.files = agent.host.inspect(&looks).await?;
        agent.host.add_filesystems(&looks, &mut seen.files).await;
        let world = World {
            inventory: agent.host.inventory(agent.journal.records()).await?,
            ..World::default()
        };
        let (agent, own, plugins, amend) = ((*agent).clone(), (*handle).clone(), plugins.clone(), self.amendment());
        let (decisions, result) = blocking(move || {
            agent.with_context(&own, &world, &plugins, |cx| {
                plan::check_before_boot(cx, &seen, record, &amend)
            })
        })
        .await;
        handle.update(|operation| operation.decisions.extend(decisions));
        result
    }

    /// Waits until every check holds. `tell` hears what is still missing.
    async fn await_ready(&self, ready: &Ready) -> Result<(), HostError> {
        let host = &self.execution.agent.host;
        let name = self.name();
        let (started, mut wakeups) = (Instant::now(), host.wakeups());
        let deadline = started + ready.timeout().0;
        let mut missing = "it could not be asked in time".to_owned();
        loop {
            let Some(domain) = host.domain(name).await? else {
                return Err(HostError::failed("the domain has been undefined".to_owned()));
            };
            wait::check_running(domain.state, domain.pause)?;
            // Even the shortest timeout allows one whole look.
            match tokio::time::timeout_at(
                deadline.max(started + Duration::from_secs(5)),
                host.not_ready(name, domain.current(), ready),
            )
            .await
            {
                Ok(Ok(None)) => return Ok(()),
                Ok(found) => missing = found?.unwrap_or_default(),
                Err(_) => {}
            }
            if Instant::now() >= deadline {
                return Err(HostError::timed_out(format!(
                    "the guest was not ready within {}: {missing}; see `hostler logs {name}`",
                    ready.timeout()
                )));
            }
            self.tell(&missing);
            // Asking cloud-init costs the guest a few processes each time.
            let least = Duration::from_millis(if ready.cloud_init == Some(true) { 1000 } else { 25 });
            wait::for_wakeup(
                &mut wakeups,
                name,
                deadline.min(Instant::now() + (started.elapsed() / 20).clamp(least, Duration::from_secs(2))),
            )
            .await;
        }
    }

    async fn await_off(&self, timeout: Span) -> Result<(), Problem> {
        match wait::for_state(
            &*self.execution.agent.host,
            self.name(),
            Instant::now() + timeout.0,
            |state| state != State::ShuttingDown,
        )
        .await?
        {
            true => Ok(()),
            false => Err(Problem::new(
                Reason::TimedOut,
                format!("the guest is still shutting down after {timeout}; `stop --force` ends it"),
            )),
        }
    }

    async fn change_medium(
        &self,
        target: &str,
        file: Option<&HostPath>,
        element: &str,
        tray: &Tray,
    ) -> Result<(), Problem> {
        let swap = |force| async move {
            let change = MediumChange {
                drive: target,
                file,
                element,
                force,
            };
            self.execution.agent.host.change_medium(self.name(), &change).await
        };
        if let Swap::Done = swap(*tray == Tray::Force).await? {
            return Ok(());
        }
        if let Tray::Ask(facts) = tray {
            let decision = self.ask(Hook::Iso, (**facts).clone()).await;
            match decision.verdict {
                Answer::Refuse => return Err(Problem::refused_by(&decision)),
                Answer::ForceTray => return Ok(swap(true).await.map(drop)?),
                // The plan showed no restart, so there is none.
                _ => {}
            }
        }
        self.tell("the guest keeps its tray locked");
        let restarts = |step: &plan::Step| {
            step.workspace.as_ref() == Some(self.name()) && step.unless_loaded.iter().any(|(drive, _)| drive == target)
        };
        if !self.undoing && !self.execution.plan.steps.iter().any(restarts) {
            let remedy = "the guest has locked the tray; it applies at the next cold boot".to_owned();
            let (key, new) = (
                format!("cdroms.{target}"),
                file.map_or("none", |_| "the new ISO").to_owned(),
            );
            self.report(|it| {
                it.deferred = true;
                it.pending.push(Difference {
                    key,
                    declared: new.clone(),
                    saved: new,
                    live: Some("the old ISO".to_owned()),
                    remedy,
                });
            });
        }
        Ok(())
    }

    /// A guest that does not take its secrets leaves them pending, and the Start succeeds.
    async fn deliver_secrets(&self, windows: bool) -> Result<(), Problem> {
        let agent = self.execution.agent;
        let woken = self
            .execution
            .plan
            .steps
            .iter()
            .any(|step| matches!(step.action.kind(), "boot" | "resume"));
        if woken {
            let is_connected = || async {
                let live = agent.host.running(self.name()).await.ok().flatten();
                Ok(live.is_some_and(|live| live.agent_connected))
            };
            let deadline = Instant::now() + Duration::from_secs(10);
            wait::until(agent.host.wakeups(), self.name(), deadline, is_connected).await?;
        }
        match (
            agent.host.refresh_secrets(self.name(), windows).await,
            agent.journal.record(self.name()),
        ) {
            (Ok(()), Some(record)) => {
                self.report(|target| target.pending.retain(|difference| difference.key != "secrets"));
                let changes = vec![Change::Save(Box::new(Record {
                    secrets_pending: false,
                    ..(*record).clone()
                }))];
                // If this is lost, the next Start tells the guest once more.
                let _ = agent
                    .journal
                    .write(Write {
                        changes,
                        ..Write::default()
                    })
                    .await;
                Ok(())
            }
            (result, _) => {
                let why = result.err().map(|error| with_causes(&error)).unwrap_or_default();
                self.tell(&why);
                self.report(|target| target.notes.push(format!("the new secrets are pending: {why}")));
                Ok(())
            }
        }
    }

    /// The records change together with the mark that says so.
    async fn commit(&self, changes: &[Change]) -> Result<(), Problem> {
        let mut operation = self.execution.handle.snapshot();
        operation.steps[self.index].status = StepStatus::Done;
        let written = self
            .execution
            .agent
            .journal
            .write(Write {
                operation: Some(operation),
                changes: changes.to_vec(),
                ..Write::default()
            })
            .await;
        match written {
            // All that a Stop commits is an adoption by pattern, which the next use repeats.
            Err(error) if self.execution.handle.request.verb() == hostler_core::request::Verb::Stop => {
                self.execution
                    .warn(format!("the adoption could not be recorded: {error}"));
                Ok(())
            }
            other => Ok(other?),
        }
    }

    /// Looks once more at every domain and every other record, and names one that refers to the file.
    async fn user_of(&self, path: &HostPath) -> Result<Option<String>, Problem> {
        let agent = self.execution.agent;
        let mut others = agent.journal.records();
        others.retain(|record| record.name != *self.name());
        let inventory = agent.host.inventory(others).await?;
        let own = agent
            .host
            .inspect(&[(path.clone(), wanted::Look::Plain)].into())
            .await?
            .remove(path);
        let link = own.map_or_else(|| Link::unknown(path.clone()), |file| file.link);
        Ok(inventory
            .claims()
            .find(|claim| claim.link.is_same(&link))
            .map(|claim| claim.owner.to_string()))
    }

    async fn remove(&self, path: &HostPath) -> Result<(), Problem> {
        let agent = self.execution.agent;
        let is_data = |record: std::sync::Arc<Record>| record.disks.iter().any(|disk| disk.path == *path);
        match self.user_of(path).await? {
            // The record must not forget a data disk that is still there.
            Some(user) if agent.journal.record(self.name()).is_some_and(is_data) => {
                return Err(Problem::new(
                    Reason::StepFailed,
                    format!("{path} is kept, because the domain `{user}` refers to it"),
                ));
            }
            // Its own guest lets go of it when it stops, and the record's garbage holds it until then.
            Some(user) if user == **self.name() => self.tell("kept for now: the domain still refers to it"),
            Some(user) => self
                .execution
                .warn(format!("{path} is kept, because the domain `{user}` refers to it")),
            None => agent.host.remove_file(path).await?,
        }
        let forgotten = self
            .execution
            .plan
            .changes()
            .iter()
            .any(|change| matches!(change, Change::Forget(_)));
        if let Some(folder) = path.parent().filter(|_| forgotten) {
            agent.host.prune_folder(&folder).await;
        }
        Ok(())
    }
}
