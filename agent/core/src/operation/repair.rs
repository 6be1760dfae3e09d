//! After an undo that failed: records that match what is in place, and the command that repairs the workspace.

use super::progress::{StepRecord, StepStatus};
use crate::names::Name;
use crate::plan::{Action, Plan, StepKind};
use crate::record::{Disk, Origin, Record};
use crate::remedy::CommandLine;
use crate::request::Disruption;

/// The steps of an operation whose undo has failed.
pub struct FailedUndo<'a> {
    steps: &'a [StepRecord],
    /// The first step that could not be taken back.
    failed: &'a StepRecord,
}

/// A command that repairs a workspace, and when to run it.
pub struct Repair {
    pub command: CommandLine,
    pub occasion: &'static str,
}

impl<'a> FailedUndo<'a> {
    pub fn among(steps: &'a [StepRecord]) -> Option<Self> {
        let failed = steps.iter().find(|step| step.status == StepStatus::UndoFailed)?;
        Some(Self { steps, failed })
    }

    pub fn step(&self) -> &StepRecord {
        self.failed
    }

    fn replaces_root(&self) -> bool {
        self.steps.iter().map(|step| step.disruption).max() == Some(Disruption::Reimage)
    }

    /// A restore keeps what it replaces as a snapshot, and so no root for a rollback.
    fn restores_snapshot(&self) -> bool {
        let has = |kind| self.steps.iter().any(|step| step.kind == kind);
        self.replaces_root() && has(StepKind::Seal) && !has(StepKind::CreateRoot)
    }

    /// A clone and a restored backup get their roots as layers. A start that defines a lost domain again makes none.
    fn creates_workspace(&self, name: &Name) -> bool {
        let has = |kind| self.steps.iter().any(|step| step.is_of(name) && step.kind == kind);
        let is_made_of_layers = has(StepKind::Define) && has(StepKind::CreateLayer);
        !self.replaces_root() && (has(StepKind::CreateRoot) || is_made_of_layers)
    }

    fn left_new_definition(&self, name: &Name) -> bool {
        let defines = |step: &&StepRecord| matches!(step.kind, StepKind::Define | StepKind::Redefine);
        let mut definitions = self.steps.iter().filter(|step| step.is_of(name)).filter(defines);
        definitions.any(|step| match step.status {
            StepStatus::Done | StepStatus::Undoing => true,
            // It may be either. Start moves a drive from a sealed layer to its top, and never back, so only the
            // restore's record suits both.
            StepStatus::UndoFailed if self.restores_snapshot() => true,
            // It may be either. Start puts a recorded root back, but removes no drive and adopts no domain.
            StepStatus::UndoFailed => !self.replaces_root(),
            StepStatus::Planned | StepStatus::Running | StepStatus::Failed | StepStatus::Undone => false,
        })
    }

    /// Whether the new disks stand without the firmware's state that belongs with them.
    fn left_other_firmware_state(&self, name: &Name) -> bool {
        let own = self.steps.iter().filter(|step| step.is_of(name));
        let mut replacements = own.filter(|step| step.kind == StepKind::ReplaceState);
        self.left_new_definition(name) && replacements.any(|step| step.status != StepStatus::Done)
    }

    /// Whether a disk that was moving has stayed with its receiver. Its source must then give it up, or both would own it.
    /// A move is the only plan of two workspaces in which one of them loses a disk.
    fn left_disk_with_receiver(&self, stored: &Record, planned: &Record) -> bool {
        let gives_disk_away = planned.disks.len() < stored.disks.len();
        let receiver = self.failed.workspace.as_ref();
        gives_disk_away && receiver.is_some_and(|name| self.left_new_definition(name))
    }

    /// `None` if the step was about a store, and the request itself is the repair.
    pub fn repair(&self) -> Option<Repair> {
        let name = self.failed.workspace.as_ref()?;
        let has_new_definition = self.left_new_definition(name);
        if self.replaces_root() && has_new_definition && !self.restores_snapshot() {
            return Some(Repair {
                command: CommandLine::hostler("rollback", name, &["--force"]),
                occasion: "once the guest may be stopped; both roots are kept",
            });
        }
        let has_other_firmware_state = self.left_other_firmware_state(name);
        let may_have_old_definition = self.failed.kind == StepKind::Redefine;
        if self.restores_snapshot() && (may_have_old_definition || has_other_firmware_state) {
            // A start puts the drives right, which a restore needs. Only a restore brings the rest of the snapshot.
            return Some(Repair {
                command: CommandLine::hostler("start", name, &[]),
                occasion: "once the cause is gone, and then restore the snapshot again",
            });
        }
        let is_incomplete = !has_new_definition || has_other_firmware_state;
        let command = if self.creates_workspace(name) && is_incomplete {
            CommandLine::hostler("delete", name, &["--keep-disks"])
        } else {
            CommandLine::hostler("start", name, &[])
        };
        Some(Repair {
            command,
            occasion: "once the cause is gone",
        })
    }

    /// The workspace's record as the host now bears it out. It loses track of no file.
    pub fn record_of(&self, name: &Name, stored: Option<Record>, plan: &Plan) -> Option<Record> {
        let planned = plan.record_of(name);
        match (stored, planned) {
            (stored, Some(planned)) if self.left_new_definition(name) => {
                Some(keeping_old_root(planned.clone(), stored.as_ref()))
            }
            (Some(stored), Some(planned)) if self.left_disk_with_receiver(&stored, planned) => Some(planned.clone()),
            (Some(stored), _) => Some(self.with_leftovers(stored, plan)),
            (None, Some(planned)) => {
                let (uuid, folder) = (planned.uuid.clone(), planned.folder.clone());
                let remains = Record::new(name.clone(), Origin::Retired, uuid, planned.created, folder);
                Some(self.with_leftovers(remains, plan))
            }
            (None, None) => None,
        }
    }

    /// Adds the files that the undo did not get to. A guest may have written to a data disk, so that is kept.
    fn with_leftovers(&self, mut record: Record, plan: &Plan) -> Record {
        let name = record.name.clone();
        let planned_disks = plan.record_of(&name).map_or(&[][..], |planned| &planned.disks);
        let steps = plan.steps.iter().zip(self.steps);
        for (step, progress) in steps.filter(|(_, progress)| progress.is_of(&name)) {
            let may_exist = !matches!(progress.status, StepStatus::Planned | StepStatus::Undone);
            match &step.undo {
                Some(Action::Remove(path)) if !record.holds(path) => record.garbage.push(path.clone()),
                Some(Action::RemoveIfBlank(path))
                    if may_exist && record.disks.iter().all(|disk| disk.path != *path) =>
                {
                    let made = planned_disks.iter().find(|disk| disk.path == *path);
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
}

/// The root that the plan replaced becomes the first to return to, whatever the plan meant to do with it.
fn keeping_old_root(mut planned: Record, stored: Option<&Record>) -> Record {
    let old_root = stored.and_then(|stored| stored.root.as_ref());
    if let Some(replaced) =
        old_root.filter(|root| planned.root.as_ref() != Some(root) && !planned.is_sealed(&root.path))
    {
        planned.kept_roots.retain(|root| root != replaced);
        planned.kept_roots.insert(0, replaced.clone());
        planned.garbage.retain(|path| *path != replaced.path);
    }
    planned
}
