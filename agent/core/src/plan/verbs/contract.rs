//! What the planner asks of every verb.

use crate::names::Serial;
use crate::observed::ObservedWorkspace;
use crate::plan::context::{Context, Inputs};
use crate::plan::intent::{Intent, StoreIntent};
use crate::problem::Problem;
use crate::request::Disruption;

pub trait VerbPlanner {
    /// The highest disruption that a caller accepts by naming the verb.
    fn ceiling(&self, workspace: Option<&ObservedWorkspace>) -> Disruption;

    /// `workspace` has only its record and its domain so far. With none, this is what the verb needs of the stores.
    fn needs(&self, workspace: Option<&ObservedWorkspace>) -> Needs;

    /// What it wants of one workspace: the one that it names, or each that uses its ISO.
    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem>;

    fn store_intent(&self, _: &Context) -> Result<StoreIntent, Problem> {
        Ok(StoreIntent::default())
    }
}

/// What the agent must observe, besides the record, the domain and the folder's description.
#[derive(Clone, Debug)]
pub struct Needs {
    /// The workspace's files, and those of the stores.
    pub files: bool,
    pub filesystems: Filesystems,
    /// What all other domains hold.
    pub inventory: bool,
    /// Which networks are active, for a boot.
    pub networks: bool,
    /// The digest of the file that a new root would be made from.
    pub image: bool,
    pub locked_trays: bool,
    pub mounted_drives: bool,
    /// Whether the running guest passes its readiness checks.
    pub readiness: bool,
    /// What could keep the guest from hibernating.
    pub hibernation: bool,
    /// The sealed layers as disks, and the files of the firmware's state.
    pub layers: bool,
    /// Whether the guest agent can freeze the guest's filesystems.
    pub freezing: bool,
    /// What the folder of a workspace that is yet to be made holds already.
    pub folder_entries: bool,
    /// The request is planned even if the workspace's folder does not answer.
    pub is_urgent: bool,
}

/// The external disks whose filesystems are read. That starts a program for each, so it is done only for those that a
/// storage check may get.
#[derive(Clone, Debug)]
pub enum Filesystems {
    None,
    Of(Serial),
    All,
}

impl Needs {
    pub const NOTHING: Self = Self {
        files: false,
        filesystems: Filesystems::None,
        inventory: false,
        networks: false,
        image: false,
        locked_trays: false,
        mounted_drives: false,
        readiness: false,
        hibernation: false,
        layers: false,
        freezing: false,
        folder_entries: false,
        is_urgent: false,
    };

    /// For a verb that changes files and boots no guest.
    pub const FILES: Self = Self {
        files: true,
        inventory: true,
        ..Self::NOTHING
    };

    /// For a verb that may boot a guest.
    pub const BOOT: Self = Self {
        filesystems: Filesystems::All,
        networks: true,
        ..Self::FILES
    };

    /// For a verb that works on the workspace's own layers. What it removes or merges is looked at afresh then.
    pub const LAYERS: Self = Self {
        files: true,
        layers: true,
        ..Self::NOTHING
    };
    /// For a verb that captures a guest as it is.
    pub const CAPTURE: Self = Self {
        freezing: true,
        ..Self::LAYERS
    };
    /// For a verb that makes a workspace from layers.
    pub const OFFSPRING: Self = Self {
        folder_entries: true,
        ..Self::BOOT
    };
    /// For a verb that changes an ISO in a drive, which may restart the guest.
    pub const ISOS: Self = Self {
        locked_trays: true,
        ..Self::BOOT
    };
}
