//! Label: sets and removes labels.

use super::contract::{Needs, VerbPlanner};
use crate::limits;
use crate::names::LabelKey;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::open;
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::Problem;
use crate::record::Record;
use crate::request::Disruption;
use crate::spec::Labels;

pub struct Label<'a> {
    pub set: &'a Labels,
    pub remove: &'a [LabelKey],
}

impl VerbPlanner for Label<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::None
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::NOTHING
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let mut desired = match inputs.old_record() {
            Some(record) if !inputs.has_domain() => open::record_only(record.clone())?,
            _ => open::existing(inputs)?,
        };
        desired.record.labels.retain(|key, _| !self.remove.contains(key));
        set(&mut desired.record, self.set)?;
        Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
    }
}

/// The recorded spec follows the record's labels, so that it changes nothing when it is sent back.
pub fn set(record: &mut Record, labels: &Labels) -> Result<(), Problem> {
    record.labels.extend(labels.clone());
    limits::count("labels", record.labels.len(), limits::LABELS)?;
    if let Some(declared) = &mut record.spec.labels {
        let present = record.labels.iter().filter(|(key, _)| declared.contains_key(*key));
        *declared = present.map(|(key, value)| (key.clone(), value.clone())).collect();
    }
    Ok(())
}
