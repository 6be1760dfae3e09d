//! One workspace's record and definition as they will be, and the steps that get there.
//!
//! The saved definition changes in one step, whatever number of edits it takes. A file that the new record no longer
//! holds is removed after the commit, and stays in the record's garbage for as long as it exists.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Context, DomainAction, FileAction, Parts, Report, Step, highest, snapshot, take_back};
use crate::difference::{self, Difference};
use crate::domain::{Definition, DriveAddress, DrivePlace, Edit, State};
use crate::facts::Snapshot;
use crate::names::{HostPath, Serial, Target as DriveTarget};
use crate::observed::ObservedWorkspace;
use crate::operation::{Outcome, Target};
use crate::policy::{Decision, Hook};
use crate::problem::Problem;
use crate::record::{Change, Record};
use crate::request::Disruption;
use crate::spec::Bus;
use crate::units::Size;

/// The order of a workspace's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Files that nothing uses yet. The guest still runs.
    Prepare,
    Down,
    Define,
    /// While no guest runs.
    Cold,
    Up,
    Live,
    /// A restart, for a tray that stayed locked.
    Fallback,
    /// What must hold before the commit.
    Prove,
    /// What cannot be taken back.
    Destroy,
    /// After the commit.
    Clean,
    Finish,
}

pub struct Draft<'a> {
    pub cx: &'a Context<'a>,
    pub seen: &'a ObservedWorkspace,
    pub report: &'a mut Report,
    pub record: Record,
    pub saved: Definition,
    /// What the guest will have, if one goes on running or stays saved.
    pub live: Option<Definition>,
    /// The sizes that files will have, where the plan makes or grows them.
    pub sizes: BTreeMap<HostPath, Size>,
    /// The disks that are attached for the first time, or with new expectations.
    pub fresh: BTreeSet<Serial>,
    /// The files that have had their storage check, each with whether it was for reading only.
    pub checked: BTreeSet<(HostPath, bool)>,
    /// What waits for a cold boot. It is reported unless this plan takes the guest down.
    pub deferrals: Vec<String>,
    /// The plan replaces or deletes the root.
    pub ends_root: bool,
    /// The plan deletes the managed data disks.
    pub ends_disks: bool,
    edits: Vec<Edit>,
    edited: Vec<String>,
    steps: Vec<(Phase, Step)>,
}

/// Plans one workspace with `plan`, and enters it in the report whether or not it is refused.
pub fn run(
    cx: &Context,
    seen: &ObservedWorkspace,
    report: &mut Report,
    plan: impl FnOnce(&mut Report) -> Result<Parts, Problem>,
) -> Parts {
    report.targets.push(Target::new(seen.name.clone(), Some(seen.state())));
    let planned = take_back::instead_of_plan(cx, seen, report).unwrap_or_else(|| plan(report));
    let mut parts = planned.unwrap_or_else(|problem| {
        report.refusal.get_or_insert(problem);
        report.target().outcome = Some(Outcome::Refused);
        Parts::default()
    });
    for step in parts.before.iter_mut().chain(&mut parts.after) {
        step.workspace = Some(seen.name.clone());
    }
    report.target().disruption = highest(parts.before.iter().chain(&parts.after));
    if !(parts.before.is_empty() && parts.changes.is_empty() && parts.after.is_empty()) {
        report.admissions.push(snapshot::for_admit(cx, Some(seen), &parts));
    }
    parts
}

impl Report {
    /// The workspace that is being planned.
    pub(super) fn target(&mut self) -> &mut Target {
        self.targets.last_mut().expect("`run` has entered it")
    }

    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

impl<'a> Draft<'a> {
    pub fn new(
        cx: &'a Context<'a>,
        seen: &'a ObservedWorkspace,
        report: &'a mut Report,
        record: Record,
        saved: Definition,
    ) -> Self {
        Self {
            cx,
            seen,
            report,
            record,
            saved,
            live: seen.domain.as_ref().and_then(|domain| domain.live.clone()),
            sizes: BTreeMap::new(),
            fresh: BTreeSet::new(),
            checked: BTreeSet::new(),
            deferrals: Vec::new(),
            ends_root: false,
            ends_disks: false,
            edits: Vec::new(),
            edited: Vec::new(),
            steps: Vec::new(),
        }
    }

    pub fn state(&self) -> State {
        self.seen.state()
    }

    pub fn push(&mut self, phase: Phase, step: Step) {
        self.steps.push((phase, step));
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.report.target().notes.push(note.into());
    }

    pub fn pending(&mut self, difference: Difference) {
        self.report.target().pending.push(difference);
    }

    /// Edits the saved definition. `what` names the change in the step's summary.
    pub fn edit(&mut self, what: impl Into<String>, edits: Vec<Edit>) -> Result<(), Problem> {
        self.saved = self.saved.edited(&edits)?;
        self.edits.extend(edits);
        self.edited.push(what.into());
        Ok(())
    }

    /// Notes a change that a step makes to the running guest.
    pub fn edit_live(&mut self, edit: Edit) -> Result<(), Problem> {
        self.live = self.live.as_ref().map(|live| live.edited(&[edit])).transpose()?;
        Ok(())
    }

    /// The guest goes down or is down, so nothing is done to it live.
    pub fn drop_live(&mut self) {
        self.live = None;
        self.deferrals.clear();
        self.steps
            .retain(|(phase, _)| !matches!(phase, Phase::Live | Phase::Fallback));
    }

    pub fn ask(&mut self, hook: Hook, snapshot: Snapshot) -> Decision {
        let decision = Decision::ask(self.cx.policy, hook, snapshot);
        self.report.decisions.push(decision.clone());
        decision
    }

    /// Adds a step that makes `path` in the workspace's folder, and the folder first if need be.
    pub fn create(&mut self, summary: String, action: FileAction, undo: Action) -> Result<(), Problem> {
        let folder = self.record.folder.clone();
        let made = self
            .steps
            .iter()
            .any(|(_, step)| matches!(step.action, Action::File(FileAction::MakeFolder(_))));
        if !made && self.seen.file(&folder).is_missing() {
            let mut known = self.seen.record.iter().flat_map(|record| record.disposable_files());
            if self.seen.current_record().is_some() && known.any(|file| file.is_under(&folder)) {
                return Err(Problem::wrong_state(format!(
                    "the workspace's folder {folder} is gone; mount its storage again, or delete the workspace"
                )));
            }
            let step = Step::new(
                Disruption::None,
                format!("make the folder {folder}"),
                FileAction::MakeFolder(folder.clone()),
            );
            self.push(Phase::Prepare, step.undone_by(FileAction::RemoveFolder(folder)));
        }
        self.push(
            Phase::Prepare,
            Step::new(Disruption::None, summary, action).undone_by(undo),
        );
        Ok(())
    }

    /// The first target from `from` on that no definition, record or request has.
    pub fn free_target(&self, prefix: &'static str, from: &str) -> Result<DriveTarget, Problem> {
        let drives = self
            .live
            .iter()
            .chain([&self.saved])
            .flat_map(|definition| &definition.drives);
        let asked = self
            .cx
            .request
            .task()
            .into_iter()
            .flat_map(|task| task.disks())
            .filter_map(|disk| disk.target.as_deref());
        // A drive that another tool has dropped keeps its name, since it is put back.
        let media = self
            .record
            .seed
            .iter()
            .chain(&self.record.secrets_medium)
            .map(|medium| &medium.target);
        let disks = self.record.attached_disks().map(|disk| &disk.target);
        let recorded = disks
            .chain(media)
            .chain(&self.record.iso_drives)
            .map(|target| &**target);
        let taken: BTreeSet<&str> = drives
            .map(|drive| &*drive.target)
            .chain(asked)
            .chain(recorded)
            .collect();
        let later = |target: &DriveTarget| !from.starts_with(prefix) || (target.len(), &**target) >= (from.len(), from);
        DriveTarget::series(prefix)
            .find(|target| later(target) && !taken.contains(&**target))
            .ok_or_else(|| Problem::wrong_state("the domain has no free drive name"))
    }

    /// A free address for a drive on `bus`. Adds a controller if none has room.
    pub fn free_address(&mut self, bus: Bus) -> Result<Option<DriveAddress>, Problem> {
        let place = DrivePlace::find(bus, &self.saved, self.live.as_ref());
        if let Some(edit) = place.new_controller {
            self.edit("SCSI controller", vec![edit])?;
        }
        Ok(place.address)
    }

    /// Everything that will not be as declared once the plan has run.
    pub fn report_pending(&mut self) -> Result<(), Problem> {
        let size_of = |path: &HostPath| self.sizes.get(path).copied().or_else(|| self.seen.file(path).size());
        let found = difference::find(
            &self.record,
            &self.saved,
            self.live.as_ref(),
            self.cx.site,
            self.cx.world,
            &size_of,
        )?;
        self.report.target().pending.extend(
            found
                .into_iter()
                .filter(|difference| difference.declared != difference::NONE),
        );
        Ok(())
    }

    fn define(&mut self) -> Result<(), Problem> {
        let class = if self.ends_root {
            Disruption::Reimage
        } else {
            Disruption::None
        };
        let step = match &self.seen.domain {
            None => Step::new(
                class,
                "define the domain",
                DomainAction::Define {
                    xml: self.saved.xml().to_owned(),
                },
            )
            .undone_by(DomainAction::Undefine {
                uuid: self.saved.uuid.clone(),
            }),
            Some(_) if self.edits.is_empty() => return Ok(()),
            Some(domain) => {
                let summary = format!("change the saved definition: {}", self.edited.join(", "));
                Step::new(class, summary, DomainAction::Redefine(self.edits.clone()))
                    .undone_by(DomainAction::Redefine(domain.saved.inverse(&self.edits)?))
            }
        };
        self.push(Phase::Define, step);
        Ok(())
    }

    fn collect_garbage(&mut self) {
        let Some(old) = &self.seen.record else { return };
        let kept: BTreeSet<&HostPath> = self.record.disposable_files().collect();
        let garbage: BTreeSet<HostPath> = (old.disposable_files().chain(&old.garbage))
            .filter(|path| !kept.contains(path) && !self.seen.file(path).is_missing())
            .cloned()
            .collect();
        for path in &garbage {
            let in_use = self
                .live
                .iter()
                .chain([&self.saved])
                .any(|definition| definition.refers_to(path));
            if !in_use && self.seen.files.contains_key(path) {
                self.push(
                    Phase::Clean,
                    Step::new(Disruption::None, format!("remove {path}"), Action::Remove(path.clone())),
                );
            }
        }
        self.record.garbage = garbage.into_iter().collect();
    }

    /// The steps so far, in order, with no change of the definition or the record.
    pub fn into_steps(mut self) -> Parts {
        self.steps.sort_by_key(|(phase, _)| *phase);
        let mut parts = Parts::default();
        for (phase, step) in self.steps {
            if phase < Phase::Clean {
                &mut parts.before
            } else {
                &mut parts.after
            }
            .push(step);
        }
        parts
    }

    pub fn finish(mut self) -> Result<Parts, Problem> {
        self.define()?;
        self.collect_garbage();
        self.deferrals
            .drain(..)
            .for_each(|note| self.report.target().defer(note));
        Ok(self.finish_record())
    }

    /// The steps so far and the change of the record, with no change of the definition.
    pub fn finish_record(self) -> Parts {
        // Garbage that is gone is dropped with the next real change.
        let unchanged = self.seen.record.as_ref().is_some_and(|old| {
            *old == Record {
                garbage: old.garbage.clone(),
                ..self.record.clone()
            }
        });
        let changes = Vec::from_iter((!unchanged).then(|| Change::Save(Box::new(self.record.clone()))));
        Parts {
            changes,
            ..self.into_steps()
        }
    }
}
