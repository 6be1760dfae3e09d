//! Adopt: takes on a domain that somebody else made, or takes back a workspace that the database has lost.

use super::contract::{Needs, VerbPlanner};
use crate::description;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Fate, open};
use crate::plan::intent::{Intent, Power, Reach};
use crate::problem::Problem;
use crate::record::{Record, Shelf};
use crate::request::Disruption;

pub struct Adopt;

impl VerbPlanner for Adopt {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::None
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::NOTHING
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        Ok(Intent::change(open::adopting(inputs)?, Power::Keep, Reach::Nothing))
    }
}

pub fn take_back(inputs: Inputs, described: &Record) -> Result<Intent, Problem> {
    let name = inputs.name();
    let record = description::taken_back(described, inputs.workspace.record.as_ref());
    let mut notes = vec!["it is taken back as a managed workspace, as its folder describes it".to_owned()];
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
    desired.fate = Fate::TakenBack;
    desired.remarks.notes = notes;
    Ok(Intent::change(desired, Power::Keep, Reach::Nothing))
}
