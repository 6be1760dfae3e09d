//! Delete: ends a workspace. Nothing is undone, and the record goes last, so that a repeat finishes what failed.

use super::contract::{Needs, VerbPlanner};
use super::release;
use crate::domain::State;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Desired, Disposition, disks, folder, media, open, root};
use crate::plan::intent::{Intent, Power, Scope};
use crate::policy::Purpose;
use crate::problem::Problem;
use crate::record::{Disk, Origin};
use crate::remedy::{Choice, CommandLine, RequestField};
use crate::request::{Disposal, Disruption};
use crate::snapshot::Snapshot;
use crate::text;

pub struct Delete {
    pub disks: Option<Disposal>,
}

impl VerbPlanner for Delete {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Destroy
    }

    fn needs(&self, workspace: Option<&ObservedWorkspace>) -> Needs {
        // A saved guest is restored to be shut down.
        if workspace.is_none_or(|workspace| workspace.state() == State::Saved) {
            Needs::BOOT
        } else {
            Needs::FILES
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let name = inputs.name();
        let desired = match &inputs.workspace.record {
            _ if inputs.has_domain() && inputs.is_known() => open::existing(inputs)?,
            Some(record) if !inputs.has_domain() => open::record_only(record.clone())?,
            _ => return Ok(release::not_a_workspace(inputs)),
        };
        if open::has_released_files(inputs) && !inputs.has_domain() && self.disks != Some(Disposal::Delete) {
            let delete = CommandLine::hostler("delete", name, &["--delete-disks"]);
            let note = format!("it was released, so its files stay; {delete} removes them");
            return Ok(Intent::Nothing { note: Some(note) });
        }
        let mut desired = self.dispose_of_disks(inputs, desired)?;
        if desired.record.origin == Origin::Adopted && inputs.has_domain() {
            desired = abandon(inputs, desired)?;
        } else {
            root::check_can_go(inputs, &desired)?;
            desired.disposition = Disposition::Destroyed;
        }
        Ok(Intent::change(desired, Power::Off(Purpose::Delete), Scope::Nothing))
    }
}

impl Delete {
    fn dispose_of_disks(&self, inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
        folder::check_is_not_away(inputs, &desired.record.folder)?;
        let managed: Vec<Disk> = desired
            .record
            .disks
            .iter()
            .filter(|disk| disk.is_managed())
            .cloned()
            .collect();
        desired.record.snapshots.retain(|snapshot| !snapshot.holds_a_backup());
        let data = data_in_words(&managed, &desired.record.snapshots);
        match self.disks {
            None if !data.is_empty() && desired.record.is_current() => {
                let message = format!("`{}` has {data}", inputs.name());
                let choices =
                    [RequestField::DeleteDisks, RequestField::KeepDisks].map(|field| Choice::new(field, true));
                return Err(Problem::wrong_state(message).retry_with(choices));
            }
            Some(Disposal::Delete) => {
                desired.record.snapshots.clear();
                for disk in managed {
                    desired = disks::mark_for_deletion(inputs, desired, disk)?;
                }
            }
            None | Some(Disposal::Keep) => {
                // An adopted domain stays, and goes on using its overlays.
                for disk in managed.iter().filter(|_| desired.record.origin == Origin::Managed) {
                    disks::check_no_overlay(inputs, &desired, disk)?;
                }
            }
        }
        Ok(desired)
    }
}

/// Empty if the workspace has no data that the caller must decide about.
fn data_in_words(managed: &[Disk], snapshots: &[Snapshot]) -> String {
    let serials: Vec<&str> = managed.iter().map(|disk| &*disk.serial).collect();
    let names: Vec<&str> = snapshots.iter().map(|snapshot| &*snapshot.name).collect();
    text::named_lists(&[("managed data disks", &serials), ("snapshots", &names)])
}

/// An adopted domain stays. It loses the disks that are deleted, its secrets, and the roots that it does not use.
fn abandon(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    for disk in desired.disks_to_delete.clone() {
        desired = disks::undefine(desired, &disk.serial)?;
    }
    let mut desired = media::without_secrets(inputs, desired)?;
    desired.record.kept_roots.retain(|root| root.image.is_none());
    desired.disposition = Disposition::Abandoned;
    Ok(desired)
}
