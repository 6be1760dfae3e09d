//! Rollback: returns to the root that was last replaced. A guest that was stopped stays so.

use super::contract::{Needs, VerbPlanner};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{devices, open, rebuilding, root};
use crate::plan::intent::{Intent, Power, Scope};
use crate::policy::Purpose;
use crate::problem::Problem;
use crate::record::Secrets;
use crate::request::Disruption;

pub struct Rollback;

impl VerbPlanner for Rollback {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Reimage
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::BOOT
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let desired = rebuilding::replace_root(inputs, open::existing(inputs)?, root::return_to_previous)?;
        let desired = devices::align(inputs, desired, None, &Secrets::new())?;
        Ok(Intent::change(
            desired,
            Power::Cycle(Purpose::Rebuild),
            Scope::Everything,
        ))
    }
}
