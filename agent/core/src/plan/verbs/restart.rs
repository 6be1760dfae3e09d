//! Restart: stops the guest by policy and boots it cold, which applies all that waits for that.

use super::contract::{Needs, VerbPlanner};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{devices, open, root};
use crate::plan::intent::{Intent, Power, Scope};
use crate::policy::Purpose;
use crate::problem::Problem;
use crate::record::Secrets;
use crate::request::Disruption;

pub struct Restart;

impl VerbPlanner for Restart {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Shutdown
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::BOOT
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let desired = root::reconcile(inputs, open::existing(inputs)?)?;
        let desired = devices::align(inputs, desired, None, &Secrets::new())?;
        Ok(Intent::change(
            desired,
            Power::Reboot(Purpose::Restart),
            Scope::Everything,
        ))
    }
}
