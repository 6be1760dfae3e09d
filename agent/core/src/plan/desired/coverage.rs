//! Which of a workspace's disks are chains that a snapshot can hold, and which are not.

use super::state::Desired;
use super::{disks, root};
use crate::domain::Drive;
use crate::names::{HostPath, Serial};
use crate::plan::context::Inputs;
use crate::problem::{Problem, SubjectKind};
use crate::record::{Disk, Root};
use crate::remedy::CommandLine;
use crate::roles;
use crate::spec::Format;

pub struct Coverage {
    /// `None` if the domain boots from a disk that Hostler did not make.
    pub root: Option<Root>,
    pub disks: Vec<Disk>,
    pub outside: Vec<Outside>,
}

/// A disk that is in no chain.
pub struct Outside {
    /// Its serial, `root`, or else its drive.
    pub name: String,
    pub why: &'static str,
    /// `None` if it is detached.
    pub drive: Option<Drive>,
}

impl Coverage {
    pub fn of(inputs: Inputs, desired: &Desired) -> Self {
        let record = &desired.record;
        let disks = record.disks.iter().filter(|disk| why_outside(disk).is_none());
        Self {
            root: record.root.clone(),
            disks: disks.cloned().collect(),
            outside: outside(inputs, desired),
        }
    }

    /// The root and each disk, with its top.
    pub fn tops(&self) -> Vec<(String, HostPath)> {
        let root = self
            .root
            .iter()
            .map(|root| (Serial::ROOT.to_owned(), root.path.clone()));
        let disks = self
            .disks
            .iter()
            .map(|disk| (disk.serial.to_string(), disk.path.clone()));
        root.chain(disks).collect()
    }

    /// Has the root or the disk whose file is `top` name `layer` instead.
    pub fn replace(&mut self, top: &HostPath, layer: &HostPath) {
        let root = self.root.iter_mut().map(|root| &mut root.path);
        let disks = self.disks.iter_mut().map(|disk| &mut disk.path);
        for path in root.chain(disks).filter(|path| *path == top) {
            path.clone_from(layer);
        }
    }

    /// What the plan says of the disks that are left out.
    pub fn words_on_outside(&self) -> Option<String> {
        let words = |disk: &Outside| format!("`{}` ({})", disk.name, disk.why);
        let listed: Vec<String> = self.outside.iter().map(words).collect();
        (!listed.is_empty()).then(|| format!("not covered: {}", listed.join(", ")))
    }

    /// Each top must be the file that the domain really uses, or the newest data would be left out.
    pub fn check_is_in_use(&self, inputs: Inputs, desired: &Desired) -> Result<(), Problem> {
        if self.tops().is_empty() {
            return Ok(());
        }
        root::check_can_go(inputs, desired)?;
        for disk in &self.disks {
            disks::check_no_overlay(inputs, desired, disk)?;
        }
        for (serial, top) in self.tops() {
            check_top(inputs, desired, &serial, &top).map_err(|problem| problem.about(SubjectKind::Disk, &serial))?;
        }
        Ok(())
    }
}

fn check_top(inputs: Inputs, desired: &Desired, serial: &str, top: &HostPath) -> Result<(), Problem> {
    let definitions = inputs.workspace.domain.iter().flat_map(|domain| domain.definitions());
    let mut drives = definitions.filter_map(|definition| roles::drive_of(&desired.record, definition, serial));
    if let Some(drive) = drives.find(|drive| !drive.holds(Some(top))) {
        let get = CommandLine::hostler("get", inputs.name(), &[]);
        return Err(Problem::wrong_state(format!(
            "the drive {} does not hold {top}; {get} says what puts that right",
            drive.target
        )));
    }
    check_is_readable(inputs, top)
}

/// A layer, and all that it is built on.
pub fn check_is_readable(inputs: Inputs, layer: &HostPath) -> Result<(), Problem> {
    let file = inputs.file(layer);
    if file.size().is_some() {
        return Ok(());
    }
    let why = file.facts.problem.as_deref().unwrap_or("it does not exist");
    Err(Problem::wrong_state(format!("{layer} cannot be read: {why}")))
}

fn why_outside(disk: &Disk) -> Option<&'static str> {
    if !disk.is_managed() {
        Some("external")
    } else if disk.format != Format::Qcow2 {
        Some("raw")
    } else if disk.read_only {
        Some("read-only")
    } else {
        None
    }
}

fn outside(inputs: Inputs, desired: &Desired) -> Vec<Outside> {
    let record = &desired.record;
    let definition = inputs.live().unwrap_or(desired.persistent());
    let root = roles::drive_of(record, definition, Serial::ROOT);
    let mut found = Vec::new();
    for drive in definition.disks().filter(|drive| drive.has_source) {
        let serial = drive.serial.as_ref().unwrap_or(&drive.target);
        let (name, why) = match record.disk(serial) {
            Some(disk) => (&**serial, why_outside(disk)),
            None if root == Some(drive) => (Serial::ROOT, record.root.is_none().then_some("the domain's own")),
            None => (&**serial, Some("the domain's own")),
        };
        found.extend(why.map(|why| Outside {
            name: name.to_owned(),
            why,
            drive: Some(drive.clone()),
        }));
    }
    for disk in record.disks.iter().filter(|disk| !definition.refers_to(&disk.path)) {
        found.extend(why_outside(disk).map(|why| Outside {
            name: disk.serial.to_string(),
            why,
            drive: None,
        }));
    }
    found
}
