//! An operation's record: what callers see, what the journal stores, and what recovery goes on from.
//!
//! ```text
//! queued ─> running ─┬─> succeeded
//!    │         │     └─> failed, cancelled         (after the commit, or with nothing to take back)
//!    │         └─> undoing ─> undone, cancelled, undo-failed
//!    └─> refused, cancelled
//! ```
//!
//! A step is marked before it runs and again after it, so [`Operation::next`] knows the way on from any stored copy.

use crate::difference::Difference;
use crate::domain::State;
use crate::names::Name;
use crate::plan::{Action, Plan};
use crate::policy::Decision;
use crate::problem::{Problem, Reason};
use crate::record::{Change, Disk, Origin, Record};
use crate::request::{Disruption, Request, Verb};
use crate::units::keywords;

keywords! {
    Status {
        Queued = "queued",
        Running = "running",
        Undoing = "undoing",
        Succeeded = "succeeded",
        Refused = "refused",
        Failed = "failed",
        Undone = "undone",
        UndoFailed = "undo-failed",
        Cancelled = "cancelled",
    }
}

keywords! {
    StepStatus {
        Planned = "planned",
        Running = "running",
        Done = "done",
        Failed = "failed",
        Undoing = "undoing",
        Undone = "undone",
        UndoFailed = "undo-failed",
    }
}

keywords! {
    Outcome {
        Unchanged = "unchanged",
        Changed = "changed",
        Deferred = "deferred",
        Refused = "refused",
        Failed = "failed",
        Undone = "undone",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub id: String,
    pub request_id: Option<String>,
    pub verb: Verb,
    pub subject: Option<Name>,
    pub caller: String,
    pub status: Status,
    pub dry_run: bool,
    pub disruption: Option<Disruption>,
    pub ceiling: Option<Disruption>,
    /// Milliseconds since the Unix epoch.
    pub created: i64,
    pub ended: Option<i64>,
    pub targets: Vec<Target>,
    pub steps: Vec<StepRecord>,
    pub decisions: Vec<Decision>,
    pub warnings: Vec<String>,
    pub problem: Option<Problem>,
    pub recovered: bool,
}

/// What an operation does to one workspace.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: Name,
    pub outcome: Option<Outcome>,
    pub disruption: Disruption,
    pub state_before: Option<State>,
    pub state: Option<State>,
    pub shutdown_method: Option<String>,
    pub unverified: bool,
    pub deferred: bool,
    pub device_path: Option<String>,
    pub addresses: Vec<String>,
    pub pending: Vec<Difference>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepRecord {
    pub workspace: Option<Name>,
    pub kind: String,
    pub summary: String,
    pub disruption: Disruption,
    pub status: StepStatus,
    pub detail: String,
    pub millis: Option<u64>,
    /// Bytes done, and their total or 0.
    pub progress: (u64, u64),
}

/// What the executor does next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Do(usize),
    Undo(usize),
    End,
}

impl Target {
    pub fn new(name: Name, state_before: Option<State>) -> Self {
        Self {
            name,
            outcome: None,
            disruption: Disruption::None,
            state_before,
            state: None,
            shutdown_method: None,
            unverified: false,
            deferred: false,
            device_path: None,
            addresses: Vec::new(),
            pending: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// The change is saved, and not in effect yet.
    pub fn defer(&mut self, note: impl Into<String>) {
        self.deferred = true;
        self.notes.push(note.into());
    }
}

impl Operation {
    pub fn new(
        id: String,
        request_id: Option<String>,
        request: &Request,
        caller: String,
        dry_run: bool,
        now: i64,
    ) -> Self {
        let workspace = request.task().and(request.subject());
        Self {
            id,
            request_id,
            verb: request.verb(),
            subject: request.subject().cloned(),
            caller,
            status: Status::Queued,
            dry_run,
            disruption: None,
            ceiling: request.ceiling,
            created: now,
            ended: None,
            targets: workspace
                .map(|name| Target::new(name.clone(), None))
                .into_iter()
                .collect(),
            steps: Vec::new(),
            decisions: Vec::new(),
            warnings: Vec::new(),
            problem: None,
            recovered: false,
        }
    }

    /// Takes over what planning found.
    pub fn adopt_plan(&mut self, plan: &Plan) {
        self.disruption = Some(plan.disruption());
        self.ceiling = plan.report.ceiling;
        self.targets.clone_from(&plan.report.targets);
        self.decisions.clone_from(&plan.report.decisions);
        self.warnings.extend(plan.report.warnings.iter().cloned());
        self.steps = (plan.steps.iter())
            .map(|step| StepRecord {
                workspace: step.workspace.clone(),
                kind: step.action.kind().to_owned(),
                summary: step.summary.clone(),
                disruption: step.disruption,
                status: StepStatus::Planned,
                detail: String::new(),
                millis: None,
                progress: (0, 0),
            })
            .collect();
    }

    pub fn target_mut(&mut self, name: &Name) -> Option<&mut Target> {
        self.targets.iter_mut().find(|target| target.name == *name)
    }

    fn first(&self, status: StepStatus) -> Option<usize> {
        self.steps.iter().position(|step| step.status == status)
    }

    /// The way on. A step that was running, or being undone, is simply done again.
    pub fn next(&self, plan: &Plan) -> Next {
        match self.status {
            Status::Running => self
                .steps
                .iter()
                .position(|step| step.status != StepStatus::Done)
                .map_or(Next::End, Next::Do),
            Status::Undoing => {
                // An undo that failed ends the undoing of its own workspace, and of no other.
                let is_stuck = |workspace: &Option<Name>| {
                    self.steps
                        .iter()
                        .any(|step| step.status == StepStatus::UndoFailed && step.workspace == *workspace)
                };
                let is_due = |index: &usize| {
                    let step = &self.steps[*index];
                    !matches!(step.status, StepStatus::Planned | StepStatus::Undone) && !is_stuck(&step.workspace)
                };
                let undos = (0..plan.undoable).rev().filter(is_due);
                // Power comes back once the definition is the old one again, and does not wait for files to go.
                let turn = |undo: &Action| match undo {
                    Action::Remove(_) | Action::RemoveIfBlank(_) | Action::Unstore(..) | Action::File(_) => 2,
                    _ => u8::from(undo.is_boot()),
                };
                let undos = undos.filter_map(|index| Some((index, turn(plan.steps[index].undo.as_ref()?))));
                undos
                    .min_by_key(|(_, turn)| *turn)
                    .map_or(Next::End, |(index, _)| Next::Undo(index))
            }
            _ => Next::End,
        }
    }

    /// Notes that step `index` failed, or was cancelled before it began, and turns to undoing if that is still allowed.
    pub fn fail_at(&mut self, index: usize, problem: Problem, plan: &Plan) {
        if self.steps[index].status == StepStatus::Running {
            self.steps[index].status = StepStatus::Failed;
            self.steps[index].detail.clone_from(&problem.message);
        }
        self.status = if index < plan.undoable {
            Status::Undoing
        } else {
            Status::Failed
        };
        self.problem = Some(problem);
    }

    /// Ends an operation that changed nothing.
    pub fn refuse(&mut self, problem: Problem, now: i64) {
        self.status = if problem.reason == Reason::Cancelled {
            Status::Cancelled
        } else {
            Status::Refused
        };
        let alone = self.targets.len() == 1;
        for target in &mut self.targets {
            target.state = target.state_before;
            target.outcome = target
                .outcome
                .or(Some(if alone { Outcome::Refused } else { Outcome::Unchanged }));
            (target.unverified, target.device_path) = (false, None);
        }
        self.problem = Some(problem);
        self.ended = Some(now);
    }

    /// Ends an operation that has begun, and that can be neither finished nor taken back.
    pub fn abandon(&mut self, problem: Problem, now: i64) {
        self.status = Status::Failed;
        for target in &mut self.targets {
            target.outcome = Some(Outcome::Failed);
        }
        self.problem = Some(problem);
        self.ended = Some(now);
    }

    /// Ends an operation that ran. The targets' states have been observed.
    pub fn end(&mut self, now: i64) {
        let (undone, stuck) = (
            self.first(StepStatus::Undone).is_some(),
            self.first(StepStatus::UndoFailed),
        );
        self.ended = Some(now);
        self.status = match &self.problem {
            None => Status::Succeeded,
            Some(_) if stuck.is_some() => Status::UndoFailed,
            Some(problem) if problem.reason == Reason::Cancelled => Status::Cancelled,
            Some(_) if undone => Status::Undone,
            Some(_) => Status::Failed,
        };
        for target in &mut self.targets {
            let own = self
                .steps
                .iter()
                .filter(|step| step.workspace.as_ref() == Some(&target.name));
            let changes = own
                .clone()
                .any(|step| step.kind != "await-ready" && step.status != StepStatus::Planned);
            let has = |kind, status| own.clone().any(|step| step.kind == kind && step.status == status);
            // An undo does not restart a guest a second time.
            let runs_as_planned = has("boot", StepStatus::Done) && has("redefine", StepStatus::Undone);
            if runs_as_planned && target.state == Some(State::Running) {
                let name = &target.name;
                self.warnings.push(format!("`{name}` may have booted with the change, and keeps it until its next cold boot; see `hostler get {name}`"));
            }
            target.outcome = match self.status {
                _ if self.dry_run => None,
                Status::Succeeded if target.deferred => Some(Outcome::Deferred),
                Status::Succeeded if changes => Some(Outcome::Changed),
                Status::Succeeded => Some(Outcome::Unchanged),
                _ if stuck.is_none() && own.clone().any(|step| step.status == StepStatus::Undone) => {
                    Some(Outcome::Undone)
                }
                _ if own.clone().any(|step| step.status != StepStatus::Planned) => Some(Outcome::Failed),
                _ => Some(Outcome::Unchanged),
            };
            if self.status != Status::Succeeded {
                (target.unverified, target.device_path, target.pending) = (false, None, Vec::new());
            }
        }
        let states = self.targets.iter().map(|it| {
            format!(
                "`{}` is {}",
                it.name,
                it.state.map_or("in an unknown state", State::as_str)
            )
        });
        let repair = stuck.map(|index| (self.steps[index].detail.clone(), self.repair_command()));
        let states: Vec<String> = states.take(5).collect();
        if let Some(problem) = &mut self.problem {
            let mut parts = vec![problem.message.clone()];
            match &repair {
                Some((why, _)) => parts.push(format!("taking it back failed too: {why}")),
                None if undone => parts.push("the changes were taken back".to_owned()),
                None => {}
            }
            parts.extend(states);
            parts.extend(
                repair
                    .as_ref()
                    .map(|(_, command)| format!("to repair it, run {command}")),
            );
            problem.message = parts.join("; ");
            problem.reason = match problem.reason {
                _ if repair.is_some() => Reason::UndoFailed,
                Reason::Cancelled | Reason::TimedOut => problem.reason,
                // Any other reason would promise that nothing has changed.
                _ => Reason::StepFailed,
            };
        }
    }

    /// Whether the new definition of `name` is still in place after an undo that failed.
    fn kept_new_definition(&self, name: &Name) -> bool {
        self.steps.iter().any(|step| {
            step.workspace.as_ref() == Some(name)
                && matches!(&*step.kind, "define" | "redefine")
                && match step.status {
                    StepStatus::Done | StepStatus::Undoing => true,
                    // It may be either. Start puts a recorded root back, but removes no drive and adopts no domain.
                    StepStatus::UndoFailed => self.disruption != Some(Disruption::Reimage),
                    _ => false,
                }
        })
    }

    fn creates_workspace(&self) -> bool {
        self.disruption != Some(Disruption::Reimage) && self.steps.iter().any(|step| step.kind == "create-root")
    }

    fn repair_command(&self) -> String {
        let stuck = self.first(StepStatus::UndoFailed).map(|index| &self.steps[index]);
        match stuck.and_then(|step| step.workspace.as_ref()) {
            Some(name) if self.disruption == Some(Disruption::Reimage) && self.kept_new_definition(name) => {
                format!("`hostler rollback {name} --force` once the guest may be stopped; both roots are kept")
            }
            Some(name) if self.creates_workspace() && !self.kept_new_definition(name) => {
                format!("`hostler delete {name} --keep-disks` once the cause is gone")
            }
            Some(name) => format!("`hostler start {name}` once the cause is gone"),
            None => "the command again".to_owned(),
        }
    }

    /// After an undo that failed: records that match what is in place, lose no file, and say how to repair it.
    pub fn records_after_failed_undo(&self, plan: &Plan, stored: &dyn Fn(&Name) -> Option<Record>) -> Vec<Change> {
        let Some(stuck) = self.first(StepStatus::UndoFailed).map(|index| &self.steps[index]) else {
            return Vec::new();
        };
        let mut changes = Vec::new();
        for name in self.targets.iter().map(|target| &target.name) {
            let mut record = match (stored(name), plan.record_of(name).cloned()) {
                (old, Some(mut new)) if self.kept_new_definition(name) => {
                    let replaced = old
                        .iter()
                        .flat_map(|old| &old.root)
                        .find(|root| new.root.as_ref() != Some(root));
                    new.kept_roots.retain(|root| Some(root) != replaced);
                    new.kept_roots.splice(0..0, replaced.cloned());
                    new.garbage
                        .retain(|path| replaced.is_none_or(|root| root.path != *path));
                    new
                }
                (Some(old), new) => self.with_leftovers(old, new.as_ref(), plan),
                (None, Some(new)) => {
                    let (uuid, folder) = (new.uuid.clone(), new.folder.clone());
                    let blank = Record::new(name.clone(), Origin::Retired, uuid, new.created, folder);
                    self.with_leftovers(blank, Some(&new), plan)
                }
                (None, None) => continue,
            };
            if stuck.workspace.as_ref() == Some(name) {
                record.needs_repair = Some(format!(
                    "a failed {} could not be taken back; run {}",
                    self.verb,
                    self.repair_command()
                ));
            }
            changes.push(Change::Save(Box::new(record)));
        }
        changes
    }

    /// Adds the files that the undo did not get to. A guest may have written to a data disk, so that is kept.
    fn with_leftovers(&self, mut record: Record, planned: Option<&Record>, plan: &Plan) -> Record {
        let name = Some(record.name.clone());
        for (step, progress) in plan
            .steps
            .iter()
            .zip(&self.steps)
            .filter(|(step, _)| step.workspace == name)
        {
            match &step.undo {
                Some(Action::Remove(path)) => record.garbage.push(path.clone()),
                Some(Action::RemoveIfBlank(path))
                    if !matches!(progress.status, StepStatus::Planned | StepStatus::Undone)
                        && record.disks.iter().all(|disk| disk.path != *path) =>
                {
                    let made = planned
                        .iter()
                        .flat_map(|new| &new.disks)
                        .find(|disk| disk.path == *path);
                    record.disks.extend(made.map(|disk| Disk {
                        attached: false,
                        ..disk.clone()
                    }));
                }
                _ => {}
            }
        }
        record
    }

    /// One line about an operation that has ended.
    pub fn summary(&self) -> String {
        let subject = self.subject.as_deref().unwrap_or("the image store");
        match (&self.problem, &self.targets[..]) {
            _ if self.ended.is_none() => String::new(),
            (Some(problem), _) => problem.message.clone(),
            _ if self.steps.is_empty() && self.targets.len() != 1 => format!("{subject}: nothing to do"),
            _ if self.dry_run => format!(
                "dry run: {} of {subject} would take {} step(s)",
                self.verb,
                self.steps.len()
            ),
            (None, [target]) if !matches!(self.verb, Verb::IsoPut | Verb::IsoRm) => self.summary_of(target),
            (None, []) => format!("{subject}: {}", self.deed()),
            (None, targets) => format!("{subject}: {}, in {} workspace(s) too", self.deed(), targets.len()),
        }
    }

    fn deed(&self) -> &'static str {
        match self.verb {
            Verb::Start if self.disruption == Some(Disruption::Reimage) => "rebuilt and started",
            Verb::Start => "started",
            Verb::Stop => "stopped",
            Verb::Rebuild => "rebuilt",
            Verb::Rollback => "rolled back",
            Verb::AttachDisk => "disk attached",
            Verb::DetachDisk => "disk detached",
            Verb::ResizeDisk => "disk resized",
            Verb::Delete => "deleted",
            Verb::Label => "labelled",
            Verb::Adopt => "adopted",
            Verb::Release => "released",
            Verb::IsoPut | Verb::ImagePut => "stored",
            Verb::IsoRm => "removed",
            Verb::IsoInsert => "ISO inserted",
            Verb::IsoEject => "ISO ejected",
            Verb::ImagePrune => "pruned",
        }
    }

    fn summary_of(&self, target: &Target) -> String {
        let mut parts = vec![match target.outcome {
            Some(Outcome::Unchanged) => "nothing to do".to_owned(),
            Some(Outcome::Deferred) if self.verb == Verb::Start => {
                "started; a change waits for the next cold boot".to_owned()
            }
            Some(Outcome::Deferred) => format!("{} as of the next cold boot", self.deed()),
            _ => self.deed().to_owned(),
        }];
        parts.extend(
            target
                .shutdown_method
                .as_ref()
                .map(|method| format!("shutdown method: {method}")),
        );
        parts.extend(target.unverified.then(|| "the new root is unverified".to_owned()));
        parts.extend(target.state.map(|state| format!("it is {state}")));
        format!("{}: {}", target.name, parts.join("; "))
    }
}
