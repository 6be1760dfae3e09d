//! Release: forgets a workspace, and leaves its domain and its files as they are.

use super::contract::{Needs, VerbPlanner};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Disposition, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::Problem;
use crate::request::Disruption;

pub struct Release;

impl VerbPlanner for Release {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::None
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::NOTHING
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let Some(record) = inputs.old_record() else {
            return Ok(not_a_workspace(inputs));
        };
        let mut desired = open::record_only(record.clone())?;
        desired.disposition = Disposition::Released;
        Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
    }
}

/// To end what is no workspace succeeds, so that it can be repeated.
pub fn not_a_workspace(inputs: Inputs) -> Intent {
    let is_foreign = inputs.has_domain() && !inputs.is_known();
    let note = is_foreign.then(|| format!("the domain `{}` is not Hostler's, and was left alone", inputs.name()));
    Intent::Nothing { note }
}
