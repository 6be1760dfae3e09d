//! What a verb wants, in the terms that the later stages work with.

use super::desired::Desired;
use super::step::Source;
use crate::names::{Digest, DriveName, Serial};
use crate::policy::Purpose;
use crate::record::{Change, Shelf};
use crate::spec::Format;

/// What a verb wants of one workspace.
pub enum Intent {
    /// The note says why, where that is not plain.
    Nothing {
        note: Option<String>,
    },
    Change(Box<Goal>),
}

pub struct Goal {
    pub desired: Desired,
    pub power: Power,
    pub scope: Scope,
}

impl Intent {
    pub const NOTHING: Self = Self::Nothing { note: None };

    pub fn change(desired: Desired, power: Power, scope: Scope) -> Self {
        Self::Change(Box::new(Goal { desired, power, scope }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// A guest that is stopped stays so. One that runs is restarted only if a change calls for it.
    Keep,
    /// The guest runs afterwards, and goes on from where it is if it can.
    Run,
    /// The guest runs afterwards, from a cold boot.
    Reboot(Purpose),
    /// The guest goes down, and boots again if it ran.
    Cycle(Purpose),
    Off(Purpose),
}

/// Which of the differences between the guest and the desired state the verb is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Nothing,
    /// All that the ceiling allows. The rest stays pending.
    Everything,
    /// With `next_boot`, a running guest is left alone. Without it, one that cannot take the change is a refusal.
    Attach {
        serial: Serial,
        next_boot: bool,
    },
    Detach {
        serial: Serial,
        next_boot: bool,
    },
    Size(Serial),
    Isos(Vec<DriveName>),
}

/// What a verb wants of the image store and the ISO catalogue.
#[derive(Default)]
pub struct StoreIntent {
    pub fetch: Option<Fetch>,
    pub changes: Vec<Change>,
    /// The files to remove once nothing needs them.
    pub release: Vec<(Shelf, Digest)>,
    pub warnings: Vec<String>,
}

/// A file that is not there yet, or that cannot be trusted.
pub struct Fetch {
    pub shelf: Shelf,
    pub digest: Digest,
    pub source: Source,
    pub format: Option<Format>,
}
