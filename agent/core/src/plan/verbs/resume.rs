//! The starts of `host resume` and of the supervisor. Each was decided on before its turn came, so it first sees that
//! nobody has stopped the workspace since.

use super::contract::{Needs, VerbPlanner};
use super::start::Start;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::intent::Intent;
use crate::power::{Duty, Wanted};
use crate::problem::Problem;
use crate::record::Secrets;
use crate::request::Disruption;
use crate::spec::RestartPolicy;

static NO_SECRETS: Secrets = Secrets::new();

const PLAIN_START: Start = Start {
    spec: None,
    secrets: &NO_SECRETS,
    rebuild_key: None,
    given_ceiling: None,
};

pub enum StartIfDue {
    /// The workspace is still drained.
    Drained,
    /// The supervisor is still to start it.
    OnDuty,
}

impl StartIfDue {
    fn is_due(&self, workspace: &ObservedWorkspace) -> bool {
        let (Some(record), Some(power)) = (workspace.current_record(), &workspace.power) else {
            return false;
        };
        match (self, power.duty) {
            (Self::Drained, _) => power.wanted == Wanted::Drained,
            (Self::OnDuty, Some(Duty::Restart)) => record.spec.restart == Some(RestartPolicy::OnCrash),
            (Self::OnDuty, Some(Duty::Boot)) => true,
            (Self::OnDuty, None) => false,
        }
    }
}

impl VerbPlanner for StartIfDue {
    fn ceiling(&self, workspace: Option<&ObservedWorkspace>) -> Disruption {
        PLAIN_START.ceiling(workspace)
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs {
            locked_trays: true,
            readiness: true,
            ..Needs::BOOT
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        if !self.is_due(inputs.workspace) {
            let note = Some("it is no longer waiting to be started".to_owned());
            return Ok(Intent::Nothing { note });
        }
        PLAIN_START.intent(inputs)
    }
}
