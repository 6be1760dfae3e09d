//! RemoveSnapshot: forgets a snapshot. The layers that only it needed are removed, or merged.

use super::contract::{Needs, VerbPlanner};
use crate::names::PlainName;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{open, snapshots};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::Problem;
use crate::request::Disruption;

pub struct RemoveSnapshot<'a> {
    pub name: &'a PlainName,
}

impl VerbPlanner for RemoveSnapshot<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Destroy
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::LAYERS
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let desired = open::existing(inputs)?;
        let created = snapshots::find(&desired.record, self.name)?.created;
        let mut desired = desired.choosing("snapshot", self.name, created);
        desired.record.snapshots.retain(|snapshot| snapshot.name != *self.name);
        desired.merges = true;
        Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
    }
}
