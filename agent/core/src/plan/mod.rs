//! The planner: from a request and what was observed to the steps that fulfil it.
//!
//! ```text
//! wanted ──> (the agent observes) ──> plan ──> approve ──> Approved
//! ```
//!
//! Planning changes nothing, and asks policy everything that can refuse. Each workspace's part is worked out on a
//! `Draft`; the files beside this one each add one subject to it.

mod action;
mod approve;
mod catalogue;
mod declare;
mod delete;
mod disk_tasks;
mod disks;
mod draft;
mod isos;
mod lifecycle;
mod media;
mod power;
mod root;
pub mod rules;
pub mod snapshot;
mod storage;
mod take_back;
mod tasks;
pub mod wanted;

pub use self::action::{Action, DomainAction, FileAction, Source, Tray};
pub use self::approve::{Approved, Refused, approve};
pub use self::declare::not_found;
pub use self::root::{root_among, root_drive};
pub use self::storage::check_before_boot;
use crate::facts::Snapshot;
use crate::names::{HostPath, Name};
use crate::observed::{HostConfig, World};
use crate::operation::Target;
use crate::policy::{Decision, Policy};
use crate::problem::Problem;
use crate::record::{Change, Record};
use crate::request::{Command, Disruption, Request};

/// All that planning depends on.
pub struct Context<'a> {
    pub site: &'a HostConfig,
    pub world: &'a World,
    pub request: &'a Request,
    pub policy: &'a dyn Policy,
    pub caller: &'a str,
    /// Seconds since the Unix epoch.
    pub now: i64,
    /// A random UUID: a new domain's own, and the source of names for new files.
    pub nonce: &'a str,
    /// Also ask what policy would do if a guest missed its deadline.
    pub preview: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub workspace: Option<Name>,
    pub summary: String,
    pub disruption: Disruption,
    pub action: Action,
    /// Takes it back. It runs even if the action failed halfway.
    pub undo: Option<Action>,
    /// The step is skipped if each of these drives holds that file by then.
    pub unless_loaded: Vec<(String, Option<HostPath>)>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// A failure in one of this many first steps undoes them. A later one leaves what was done.
    pub undoable: usize,
    /// The rest is for the operation's record, and is not stored with the plan.
    pub report: Report,
}

/// What planning has to tell the caller.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub ceiling: Option<Disruption>,
    pub targets: Vec<Target>,
    pub decisions: Vec<Decision>,
    pub warnings: Vec<String>,
    /// The first refusal. Planning goes on with the other workspaces, so that a dry run shows them all.
    refusal: Option<Problem>,
    /// What `admit` is to be asked.
    admissions: Vec<Snapshot>,
}

/// Steps and changes of the records, before they are put in one order.
#[derive(Default)]
struct Parts {
    before: Vec<Step>,
    changes: Vec<Change>,
    after: Vec<Step>,
    irreversible: bool,
}

impl Step {
    fn new(disruption: Disruption, summary: impl Into<String>, action: impl Into<Action>) -> Self {
        Self {
            workspace: None,
            summary: summary.into(),
            disruption,
            action: action.into(),
            undo: None,
            unless_loaded: Vec::new(),
        }
    }

    fn undone_by(self, undo: impl Into<Action>) -> Self {
        Self {
            undo: Some(undo.into()),
            ..self
        }
    }
}

impl Plan {
    pub fn disruption(&self) -> Disruption {
        highest(&self.steps)
    }

    /// The action of each step, and each undo.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps
            .iter()
            .flat_map(|step| [&step.action].into_iter().chain(&step.undo))
    }

    /// The changes of the records that it commits.
    pub fn changes(&self) -> &[Change] {
        let commit = self.steps.iter().find_map(|step| match &step.action {
            Action::Commit(changes) => Some(changes.as_slice()),
            _ => None,
        });
        commit.unwrap_or_default()
    }

    /// The record that it commits for the workspace.
    pub fn record_of(&self, name: &Name) -> Option<&Record> {
        self.changes()
            .iter()
            .filter_map(Change::saved)
            .find(|record| record.name == *name)
    }
}

fn highest<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Disruption {
    steps
        .into_iter()
        .map(|step| step.disruption)
        .max()
        .unwrap_or(Disruption::None)
}

/// Plans the request. A plan that holds a refusal fails at [`approve`].
pub fn plan(cx: &Context) -> Plan {
    let mut report = Report {
        ceiling: Some(cx.ceiling()),
        ..Report::default()
    };
    let parts = match &cx.request.command {
        Command::Workspace(name, task) => match cx.world.workspaces.iter().find(|seen| seen.name == *name) {
            Some(seen) => draft::run(cx, seen, &mut report, |report| tasks::plan(cx, seen, task, report)),
            None => unreachable!("the request's workspace is always observed"),
        },
        _ => catalogue::plan(cx, &mut report).unwrap_or_else(|problem| {
            report.refusal.get_or_insert(problem);
            Parts::default()
        }),
    };
    let mut steps = parts.before;
    if !parts.changes.is_empty() {
        let workspace = cx.request.task().and(cx.request.subject()).cloned();
        steps.push(Step {
            workspace,
            ..Step::new(Disruption::None, "update the records", Action::Commit(parts.changes))
        });
    }
    let reversible = |step: &&Step| !parts.irreversible && step.disruption < Disruption::Destroy;
    let undoable = steps.iter().take_while(reversible).count();
    steps.extend(parts.after);
    Plan {
        steps,
        undoable,
        report,
    }
}

impl Context<'_> {
    fn ceiling(&self) -> Disruption {
        let rekeyed = |seen| self.request.task().is_some_and(|task| wanted::has_new_key(task, seen));
        let implied = match self.world.workspaces.iter().any(rekeyed) {
            true => Disruption::Reimage,
            false => self.request.implied_ceiling(),
        };
        self.request.ceiling.unwrap_or(implied)
    }

    /// Makes the name of a new file unique.
    fn suffix(&self) -> &str {
        self.nonce.get(..8).unwrap_or(self.nonce)
    }
}
