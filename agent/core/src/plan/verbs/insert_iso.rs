//! InsertIso: puts an ISO of the catalogue into one of the drives of a workspace.

use super::contract::{Needs, VerbPlanner};
use crate::names::{DriveName, PlainName};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Desired, isos, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::{Problem, Reason, SubjectKind};
use crate::remedy::{Choice, RequestField};
use crate::request::Disruption;

pub struct InsertIso<'a> {
    pub iso: &'a PlainName,
    pub drive: Option<&'a DriveName>,
}

impl VerbPlanner for InsertIso<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::ISOS
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let mut desired = open::existing(inputs)?;
        let Some(file) = isos::file_of(inputs, self.iso) else {
            let message = format!("the catalogue has no ISO `{}`; see `hostler iso ls`", self.iso);
            return Err(Problem::new(Reason::NotFound, message).about(SubjectKind::Iso, self.iso));
        };
        // A recorded drive that the caller names is used even if another tool has put a CD in it.
        let is_usable = |drive: &DriveName| {
            desired.record.iso_drives.contains(drive) && desired.persistent().drive(drive).is_some()
        };
        if !self.drive.is_some_and(is_usable) {
            desired = isos::with_drives(inputs, desired)?;
        }
        let drive = self.choose_drive(inputs, &desired)?;
        let desired = isos::put(inputs, desired, &drive, Some((self.iso, &file)))?;
        Ok(Intent::change(desired, Power::Keep, Scope::Isos(vec![drive])))
    }
}

impl InsertIso<'_> {
    /// The one that the caller named, or that has the ISO already, or that is empty, or the only one.
    fn choose_drive(&self, inputs: Inputs, desired: &Desired) -> Result<DriveName, Problem> {
        if let Some(drive) = self.drive {
            isos::check_is_for_isos(inputs, desired, drive)?;
            return Ok(drive.clone());
        }
        let holding = |wanted: Option<&PlainName>| desired.record.isos().find(|(_, iso)| *iso == wanted);
        if let Some((drive, _)) = holding(Some(self.iso)).or(holding(None)) {
            return Ok(drive.clone());
        }
        match &desired.record.iso_drives[..] {
            [] => isos::spare_or_free_drive(inputs, desired),
            [only] => Ok(only.clone()),
            several => {
                let choices = several.iter().map(|drive| Choice::new(RequestField::Target, drive));
                Err(Problem::wrong_state("every drive holds an ISO").retry_with(choices))
            }
        }
    }
}
