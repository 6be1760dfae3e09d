//! CreateSnapshot: captures the root and every managed disk at one instant, and leaves the guest as it is.

use super::contract::{Needs, VerbPlanner};
use crate::names::PlainName;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::coverage::Coverage;
use crate::plan::desired::{capture, open, snapshots};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::{Problem, SubjectKind};
use crate::remedy::CommandLine;
use crate::request::Disruption;
use crate::snapshot::Occasion;

pub struct CreateSnapshot<'a> {
    /// `None` for a scheduled one.
    pub name: Option<&'a PlainName>,
}

impl VerbPlanner for CreateSnapshot<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::CAPTURE
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let desired = open::existing(inputs)?;
        capture::check_state(inputs)?;
        if Coverage::of(inputs, &desired).tops().is_empty() {
            let backup = CommandLine::hostler("backup create", inputs.name(), &["DIR", "--external"]);
            return Err(Problem::wrong_state(format!(
                "`{}` has no root and no qcow2 disk that Hostler made, so a snapshot would hold nothing; \
                 {backup} copies its disks",
                inputs.name()
            )));
        }
        let desired = match self.name {
            Some(name) if desired.record.snapshot(name).is_some() => {
                let message = format!(
                    "`{}` has a snapshot `{name}` already; choose another name",
                    inputs.name()
                );
                return Err(Problem::wrong_state(message).about(SubjectKind::Snapshot, name));
            }
            Some(name) => snapshots::take(inputs, desired, name.clone(), Occasion::Manual)?,
            None => {
                let name = snapshots::automatic_name(inputs, &desired.record, Occasion::Schedule)?;
                snapshots::take(inputs, desired, name, Occasion::Schedule)?
            }
        };
        Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
    }
}
