//! The state machine of an operation.
//!
//! ```text
//! queued ─> running ─┬─> succeeded
//!    │         │     └─> failed, cancelled         (after the commit, or with nothing to take back)
//!    │         └─> undoing ─> undone, cancelled, undo-failed
//!    └─> refused, cancelled
//! ```
//!
//! A step is marked before it runs and again after it, so [`Operation::next`] knows the way on from any stored copy.

use super::progress::{Status, StepFailure, StepRecord, StepStatus};
use super::repair::FailedUndo;
use super::sentences;
use crate::domain::State;
use crate::effect::Effect;
use crate::names::{Digest, Name};
use crate::plan::{Action, Outcome, Plan, StepKind, Target};
use crate::policy::Decision;
use crate::problem::{Problem, Reason};
use crate::record::{Change, Record};
use crate::remedy::{CommandLine, Remedy};
use crate::request::{Disruption, Request, Verb};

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
    pub effects: Vec<Effect>,
    pub plan_digest: Option<Digest>,
    pub steps: Vec<StepRecord>,
    pub decisions: Vec<Decision>,
    pub warnings: Vec<String>,
    pub problem: Option<Problem>,
    pub recovered: bool,
}

/// What the executor does next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Do(usize),
    Undo(usize),
    End,
}

/// The order of undos. Power comes back once the definition is the old one again, and does not wait for files to go.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum UndoRound {
    Domain,
    Power,
    Files,
}

impl UndoRound {
    fn of(undo: &Action) -> Self {
        match undo.kind() {
            kind if kind.is_about_files() => Self::Files,
            StepKind::Boot => Self::Power,
            _ => Self::Domain,
        }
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
        let target = request.workspace().map(|name| Target::new(name.clone(), None));
        Self {
            id,
            request_id,
            verb: request.verb(),
            subject: request.subject(),
            caller,
            status: Status::Queued,
            dry_run,
            disruption: None,
            ceiling: request.ceiling,
            created: now,
            ended: None,
            targets: Vec::from_iter(target),
            effects: Vec::new(),
            plan_digest: None,
            steps: Vec::new(),
            decisions: Vec::new(),
            warnings: Vec::new(),
            problem: None,
            recovered: false,
        }
    }

    /// Takes over what planning found.
    pub fn take_plan(&mut self, plan: &Plan) {
        self.disruption = Some(plan.disruption());
        self.ceiling = plan.report.ceiling;
        self.targets.clone_from(&plan.report.targets);
        self.effects.clone_from(&plan.report.effects);
        self.plan_digest.clone_from(&plan.report.digest);
        self.decisions.clone_from(&plan.report.decisions);
        self.add_warnings(plan.report.warnings.iter().cloned());
        self.steps = plan.steps.iter().map(StepRecord::planned).collect();
    }

    /// Keeps a decision that policy has made while the plan runs.
    pub fn add_decision(&mut self, decision: Decision) {
        self.add_warnings(decision.warnings());
        self.decisions.push(decision);
    }

    fn add_warnings(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    pub fn target_mut(&mut self, name: &Name) -> Option<&mut Target> {
        self.targets.iter_mut().find(|target| target.name == *name)
    }

    /// The way on. A step that was running, or being undone, is simply done again.
    pub fn next(&self, plan: &Plan) -> Next {
        match self.status {
            Status::Running => {
                let open = self.steps.iter().position(|step| step.status != StepStatus::Done);
                open.map_or(Next::End, Next::Do)
            }
            Status::Undoing => self.next_undo(plan).map_or(Next::End, Next::Undo),
            _ => Next::End,
        }
    }

    fn next_undo(&self, plan: &Plan) -> Option<usize> {
        // An undo that failed ends the undoing of its own workspace, and of no other.
        let has_failed_undo = |workspace: &Option<Name>| {
            let mut own = self.steps.iter().filter(|step| step.workspace == *workspace);
            own.any(|step| step.status == StepStatus::UndoFailed)
        };
        let is_due = |index: &usize| {
            let step = &self.steps[*index];
            step.may_have_acted() && !has_failed_undo(&step.workspace)
        };
        let due = (0..plan.undoable).rev().filter(is_due);
        let undos = due.filter_map(|index| Some((index, plan.steps[index].undo.as_ref()?)));
        let (index, _) = undos.min_by_key(|(_, undo)| UndoRound::of(undo))?;
        Some(index)
    }

    /// Whether a cancellation keeps step `index` from beginning.
    ///
    /// It holds back all that can still be undone, and the first step that destroys something. After that it only ends a
    /// wait or holds back a change of power: the rest tidies up. The commit goes ahead, since all that it records has been done.
    pub fn is_held_back_by_cancel(&self, index: usize, plan: &Plan) -> bool {
        let step = &self.steps[index];
        let destroys = |step: &StepRecord| step.disruption == Disruption::Destroy;
        let is_first_to_destroy = self.steps.iter().position(destroys) == Some(index);
        match step.kind {
            StepKind::Record => false,
            // A merge follows the commit, even in `snapshot rm`, and only saves room. It gives itself up, with a warning.
            StepKind::MergeLayers => false,
            StepKind::Boot | StepKind::Resume | StepKind::ShutDown | StepKind::PowerOff | StepKind::AwaitOff => true,
            StepKind::AwaitReady | StepKind::DeliverSecrets | StepKind::Publish => true,
            _ => index < plan.undoable || (is_first_to_destroy && step.status == StepStatus::Planned),
        }
    }

    /// Notes that step `index` failed, or was cancelled before it began, and turns to undoing if that is still allowed.
    pub fn fail_at(&mut self, index: usize, problem: Problem, plan: &Plan) {
        let step = &mut self.steps[index];
        let has_begun = step.status == StepStatus::Running;
        if has_begun {
            step.status = StepStatus::Failed;
            step.failure.get_or_insert(StepFailure::Attempted);
            step.detail.clone_from(&problem.message);
        }
        let is_destruction_averted = index == plan.undoable && step.disruption == Disruption::Destroy && !has_begun;
        self.status = if index < plan.undoable || is_destruction_averted {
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
        let otherwise = match self.targets.len() {
            1 => Outcome::Refused,
            _ => Outcome::Unchanged,
        };
        for target in &mut self.targets {
            target.state = target.state_before;
            target.outcome.get_or_insert(otherwise);
            target.unverified = false;
            target.device_path = None;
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
        let has = |status| self.steps.iter().any(|step| step.status == status);
        self.status = match &self.problem {
            None => Status::Succeeded,
            Some(_) if has(StepStatus::UndoFailed) => Status::UndoFailed,
            Some(problem) if problem.reason == Reason::Cancelled => Status::Cancelled,
            Some(_) if has(StepStatus::Undone) => Status::Undone,
            Some(_) => Status::Failed,
        };
        self.ended = Some(now);
        self.targets = self.targets.iter().map(|target| self.ended_target(target)).collect();
        let warnings: Vec<String> = self.targets.iter().filter_map(|it| self.kept_change(it)).collect();
        self.warnings.extend(warnings);
        self.problem = self.problem.as_ref().map(|cause| self.final_problem(cause));
    }

    fn steps_of<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a StepRecord> {
        self.steps.iter().filter(|step| step.is_of(&target.name))
    }

    fn ended_target(&self, target: &Target) -> Target {
        let begun = || self.steps_of(target).filter(|step| step.status != StepStatus::Planned);
        let outcome = match self.status {
            Status::Succeeded if target.deferred => Outcome::Deferred,
            Status::Succeeded if begun().any(|step| step.kind != StepKind::AwaitReady) => Outcome::Changed,
            Status::Succeeded => Outcome::Unchanged,
            status if status != Status::UndoFailed && begun().any(|step| step.status == StepStatus::Undone) => {
                Outcome::Undone
            }
            _ if begun().next().is_some() => Outcome::Failed,
            _ => Outcome::Unchanged,
        };
        let mut ended = target.clone();
        ended.outcome = Some(outcome).filter(|_| !self.dry_run);
        if self.status != Status::Succeeded {
            ended.unverified = false;
            ended.device_path = None;
            ended.pending.clear();
        }
        ended
    }

    /// An undo does not restart a guest a second time, so the guest keeps what it booted with.
    fn kept_change(&self, target: &Target) -> Option<String> {
        let has = |kind, status| {
            let mut taken = self.steps_of(target).filter(|step| !step.was_passed_over());
            taken.any(|step| step.kind == kind && step.status == status)
        };
        let booted_with_it = has(StepKind::Boot, StepStatus::Done) && has(StepKind::Redefine, StepStatus::Undone);
        let name = &target.name;
        (booted_with_it && target.state == Some(State::Running)).then(|| {
            let get = CommandLine::hostler("get", name, &[]);
            format!("`{name}` may have booted with the change, and keeps it until its next cold boot; see {get}")
        })
    }

    fn final_problem(&self, cause: &Problem) -> Problem {
        let failed = self
            .steps
            .iter()
            .find(|step| step.failure == Some(StepFailure::Attempted));
        let unanswered = failed.filter(|_| matches!(cause.reason, Reason::TimedOut | Reason::Cancelled));
        let mut problem = cause.clone();
        problem.message = sentences::failure(&cause.message, &self.steps, &self.targets, unanswered);
        if let Some(undo) = FailedUndo::among(&self.steps) {
            problem.reason = Reason::UndoFailed;
            problem.remedy = undo.repair().map(|repair| Box::new(Remedy::Run(repair.command)));
        } else if !matches!(cause.reason, Reason::Cancelled | Reason::TimedOut) {
            // Any other reason would promise that nothing has changed.
            problem.reason = Reason::StepFailed;
        }
        problem
    }

    /// After an undo that failed: records that match what is in place, lose no file, and say how to repair it.
    pub fn records_after_failed_undo(&self, plan: &Plan, stored: &dyn Fn(&Name) -> Option<Record>) -> Vec<Change> {
        let Some(undo) = FailedUndo::among(&self.steps) else {
            return Vec::new();
        };
        let mut changes = Vec::new();
        for name in self.targets.iter().map(|target| &target.name) {
            let Some(mut record) = undo.record_of(name, stored(name), plan) else {
                continue;
            };
            if undo.step().is_of(name) {
                let how = sentences::how_to_repair(&undo);
                record.needs_repair = Some(format!("a failed {} could not be taken back; run {how}", self.verb));
            }
            changes.push(Change::Save(Box::new(record)));
        }
        changes
    }

    /// A root that was taken back has run with the data disks, and what it wrote to them stays. So the message of such an
    /// operation names the snapshot that takes those writes back too.
    pub fn name_snapshot_from_before(&mut self, record: &Record) {
        let has_booted = |step: &StepRecord| step.kind == StepKind::Boot && step.status == StepStatus::Undone;
        let was_rebuild = self.disruption == Some(Disruption::Reimage) && self.verb != Verb::SnapshotRestore;
        let snapshot = record.snapshots.iter().rfind(|snapshot| !snapshot.holds_a_backup());
        if let (Some(problem), Some(snapshot)) = (&mut self.problem, snapshot)
            && was_rebuild
            && self.steps.iter().any(has_booted)
        {
            problem.message += &sentences::way_back(&record.name, &snapshot.name);
        }
    }

    /// One line about an operation that has ended.
    pub fn summary(&self) -> String {
        let subject = self.subject.as_deref().unwrap_or("the image store");
        let (verb, steps) = (self.verb, self.steps.len());
        let deed = sentences::deed(verb, self.disruption);
        match (&self.problem, &self.targets[..]) {
            _ if self.ended.is_none() => String::new(),
            (Some(problem), _) => problem.message.clone(),
            (None, [target]) if !verb.has_request() => format!("{subject}: {}", target.notes.join("; ")),
            _ if steps == 0 && self.targets.len() != 1 => format!("{subject}: nothing to do"),
            _ if self.dry_run => format!("dry run: {verb} of {subject} would take {steps} step(s)"),
            (None, [target]) if !matches!(verb, Verb::IsoPut | Verb::IsoRm) => sentences::success(verb, deed, target),
            (None, [_, _]) if verb == Verb::Clone => format!("{subject}: {deed}; it is off"),
            (None, [_, _]) if verb == Verb::AttachDisk => format!("{subject}: disk moved here"),
            (None, []) => format!("{subject}: {deed}"),
            (None, targets) => format!("{subject}: {deed}, in {} workspace(s) too", targets.len()),
        }
    }
}
