//! Adopt: takes on a domain that somebody else made, or takes back a workspace that the database has lost. What it does
//! for a domain that was renamed is in [`renamed`](super::renamed).

use super::contract::{Needs, VerbPlanner};
use crate::description;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Desired, Disposition, folder, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::Problem;
use crate::record::{Record, Shelf};
use crate::request::Disruption;

pub struct Adopt;

impl VerbPlanner for Adopt {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::None
    }

    fn needs(&self, workspace: Option<&ObservedWorkspace>) -> Needs {
        let record = workspace.and_then(ObservedWorkspace::current_record);
        Needs {
            files: record.is_some_and(|record| record.folder_mount.is_some()),
            ..Needs::NOTHING
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let mut desired = open::adopting(inputs)?;
        if folder::check_is_not_a_copy_beneath(inputs).is_err() {
            let note = format!(
                "the files that {} holds now are its own from here on",
                desired.record.folder
            );
            desired = desired.with_note(note);
            desired.record.folder_mount = folder::mount_of(inputs, &desired.record.folder);
            desired.disposition = Disposition::TakenBack;
        }
        Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
    }
}

pub fn take_back(inputs: Inputs, described: &Record) -> Result<Intent, Problem> {
    Ok(Intent::change(
        as_described(inputs, described)?,
        Power::Keep,
        Scope::Nothing,
    ))
}

pub fn as_described(inputs: Inputs, described: &Record) -> Result<Desired, Problem> {
    let name = inputs.name();
    let record = description::taken_back(described, inputs.workspace.record.as_ref());
    let outcome = if record.is_current() {
        "it is taken back as a managed workspace, as its folder describes it"
    } else {
        "it has been deleted; the disks and snapshots that were kept return when its name is used again"
    };
    let mut notes = vec![outcome.to_owned()];
    let lost = description::lost_secrets(&record);
    if !lost.is_empty() {
        let lost = lost.join(" and ");
        notes.push(format!(
            "the guest keeps its {lost}, but the agent has no copy; give that again before its next rebuild"
        ));
    }
    for iso in record.isos().filter_map(|(_, iso)| iso) {
        if inputs.world().entry(Shelf::Isos, iso).is_none() {
            notes.push(format!(
                "`{name}` uses the ISO `{iso}`, which the catalogue lacks; put it there again before its next start"
            ));
        }
    }
    let mut desired = open::record_only(record)?;
    desired.disposition = Disposition::TakenBack;
    desired.remarks.notes = notes;
    Ok(desired)
}
