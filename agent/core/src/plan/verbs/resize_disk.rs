//! ResizeDisk: grows the root or a managed disk, also under a running guest.

use super::contract::{Needs, VerbPlanner};
use crate::domain::State;
use crate::names::{HostPath, Serial};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Desired, disks, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::{Problem, Reason, SubjectKind};
use crate::remedy::CommandLine;
use crate::request::Disruption;
use crate::spec::Format;
use crate::units::Size;

pub struct ResizeDisk<'a> {
    pub serial: &'a Serial,
    pub size: Size,
}

impl VerbPlanner for ResizeDisk<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::FILES
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let mut desired = open::existing(inputs)?;
        let size = match desired.record.disk(self.serial) {
            Some(disk) => disks::usable_size(self.size, disk.format, disk.cache)?,
            None => disks::usable_size(self.size, Format::Qcow2, None)?,
        };
        let checked = self
            .file(inputs, &desired)
            .and_then(|path| self.check_can_grow(inputs, &path, size));
        checked.map_err(|problem| problem.about(SubjectKind::Disk, self.serial))?;
        match desired.record.disks.iter_mut().find(|disk| disk.serial == *self.serial) {
            Some(disk) => disk.size = Some(size),
            None => desired.record.spec.root_size = Some(size),
        }
        Ok(Intent::change(desired, Power::Keep, Scope::Size(self.serial.clone())))
    }
}

impl ResizeDisk<'_> {
    /// The file to grow, if it is one that Hostler made.
    fn file(&self, inputs: Inputs, desired: &Desired) -> Result<HostPath, Problem> {
        let serial = self.serial;
        if let Some(disk) = desired.record.disk(serial) {
            disks::check_no_overlay(inputs, desired, disk)?;
            if !disk.is_managed() {
                let message = format!("{} is an external disk, which Hostler never resizes", disk.path);
                return Err(Problem::host_rule(message));
            }
            return Ok(disk.path.clone());
        }
        if **serial != *Serial::ROOT {
            return Err(Problem::new(
                Reason::NotFound,
                format!("`{}` has no disk `{serial}`", inputs.name()),
            ));
        }
        match &desired.record.root {
            Some(root) if desired.root_path() == Some(&root.path) => Ok(root.path.clone()),
            _ => Err(Problem::host_rule(
                "the domain boots from a disk that Hostler did not make, and never resizes",
            )),
        }
    }

    fn check_can_grow(&self, inputs: Inputs, path: &HostPath, size: Size) -> Result<(), Problem> {
        let Some(now) = inputs.file(path).size() else {
            return Err(Problem::wrong_state(format!("the size of {path} cannot be read")));
        };
        if now > size {
            return Err(Problem::wrong_state(format!(
                "the disk `{}` has {now}, and is never shrunk",
                self.serial
            )));
        }
        let state = inputs.state();
        if now < size && !matches!(state, State::Off | State::Running | State::Paused) {
            let start = CommandLine::hostler("start", inputs.name(), &[]);
            let problem = Problem::wrong_state(format!("the guest is {state}"));
            return Err(problem.advise(start, |start| format!("run {start} first")));
        }
        if now < size && inputs.live().is_some_and(|live| live.only_reads(path)) {
            let stop = CommandLine::hostler("stop", inputs.name(), &[]);
            let problem = Problem::wrong_state("a read-only disk cannot grow while the guest has it");
            return Err(problem.advise(stop, |stop| format!("run {stop} first")));
        }
        Ok(())
    }
}
