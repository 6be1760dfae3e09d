//! Rebuild: replaces the root with a new one, and keeps everything else. A guest that was stopped stays so.

use super::contract::{Needs, VerbPlanner};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{devices, open, rebuilding, root, spec};
use crate::plan::intent::{Intent, Power, Scope};
use crate::policy::Purpose;
use crate::problem::Problem;
use crate::record::Secrets;
use crate::request::Disruption;
use crate::spec::Spec;

pub struct Rebuild<'a> {
    pub spec: Option<&'a Spec>,
}

impl VerbPlanner for Rebuild<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Reimage
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs {
            image: true,
            ..Needs::BOOT
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let desired = spec::lay_over(inputs, open::existing(inputs)?, self.spec)?;
        let desired = rebuilding::replace_root(inputs, desired, root::make)?;
        let desired = devices::align(inputs, desired, self.spec, &Secrets::new())?;
        Ok(Intent::change(
            desired,
            Power::Cycle(Purpose::Rebuild),
            Scope::Everything,
        ))
    }
}
