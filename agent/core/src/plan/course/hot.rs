//! The changes that a guest takes while it runs.

use crate::domain::{Definition, Drive, Edit, Part, Tuning};
use crate::names::{HostPath, Serial};
use crate::plan::step::{Loads, Tray};
use crate::problem::Problem;
use crate::spec::{Bus, Format};

pub enum HotChange {
    Swap {
        drive: String,
        to: Load,
        from: Load,
        tray: Tray,
        summary: String,
    },
    Plug {
        serial: Serial,
        drive: String,
        file: HostPath,
        element: String,
        bus: Bus,
    },
    Unplug {
        serial: Serial,
        drive: String,
        file: Option<HostPath>,
        /// The drive as the guest has it.
        element: String,
    },
    Tune {
        to: Tuning,
        from: Tuning,
        edit: Edit,
    },
}

/// A CD drive with a file in it, or with none.
pub struct Load {
    pub file: Option<HostPath>,
    /// The drive's whole element.
    pub element: String,
}

impl HotChange {
    /// Gives `file` to one of the CD drives of `live`.
    pub fn swap(
        live: &Definition,
        drive: &Drive,
        file: Option<&HostPath>,
        tray: Tray,
        summary: String,
    ) -> Result<Self, Problem> {
        let load = |file: Option<&HostPath>| -> Result<Load, Problem> {
            Ok(Load {
                file: file.cloned(),
                element: live.drive_with_file(&drive.target, file.map(|file| (file, Format::Raw)))?,
            })
        };
        Ok(Self::Swap {
            drive: drive.target.clone(),
            to: load(file)?,
            from: load(drive.path.as_ref())?,
            tray,
            summary,
        })
    }

    /// What it does to the running guest's definition.
    pub fn edit(&self) -> Edit {
        match self {
            Self::Swap { drive, to, .. } => Edit::new(Part::drive(drive), [&to.element]),
            Self::Plug { drive, element, .. } => Edit::new(Part::drive(drive), [element]),
            Self::Unplug { drive, .. } => Edit::remove(Part::drive(drive)),
            Self::Tune { edit, .. } => edit.clone(),
        }
    }
}

/// Whether a guest that would go on running is restarted for a change.
#[derive(Default, PartialEq)]
pub enum Restart {
    #[default]
    No,
    /// Only if one of these drives does not take its file.
    UnlessLoaded(Loads),
    Now,
}

#[derive(Default)]
pub struct HotChanges {
    pub changes: Vec<HotChange>,
    pub restart: Restart,
    /// What waits for the next cold boot, in words.
    pub deferrals: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl HotChanges {
    pub fn restart_unless_loaded(&mut self, drive: &str, file: Option<&HostPath>) {
        let load = (drive.to_owned(), file.cloned());
        match &mut self.restart {
            Restart::No => self.restart = Restart::UnlessLoaded(vec![load]),
            Restart::UnlessLoaded(loads) => loads.push(load),
            Restart::Now => {}
        }
    }
}

/// The guest's CD drive of that name.
pub fn cd_drive<'a>(live: &'a Definition, drive: &str) -> Option<&'a Drive> {
    live.drive(drive).filter(|drive| drive.is_cdrom)
}
