//! The desired state of one workspace.

use super::rewrite::Rewrite;
use crate::difference::Difference;
use crate::domain::jobs::DiskCopy;
use crate::domain::{Definition, Edit};
use crate::layers::Layer;
use crate::names::{Digest, DriveName, HostPath, PlainName, Sensitive, Serial};
use crate::plan::context::Inputs;
use crate::plan::step::{Backing, Source, StateSource};
use crate::problem::Problem;
use crate::record::{Disk, Entry, Image, Record};
use crate::roles;
use crate::spec::{CloneMode, Format};
use crate::units::{Size, keywords};

pub struct Desired {
    /// Of a workspace that ends: as it is just before that.
    pub record: Record,
    pub definition: Rewrite,
    pub disposition: Disposition,
    pub root_change: RootChange,
    /// In the order in which they are made.
    pub new_files: Vec<NewFile>,
    /// The managed disks to delete. The record no longer has them.
    pub disks_to_delete: Vec<Disk>,
    /// The disks that leave the workspace along with other changes. A guest that can let go of one does so at once.
    pub disks_to_unplug: Vec<Serial>,
    /// The managed disk that passes to another workspace. The record no longer has it.
    pub disk_given_away: Option<Disk>,
    /// The well-known name that a creation adds to the image store.
    pub pulled: Option<Entry>,
    /// The drives that are left empty, which policy must allow.
    pub missing_isos: Vec<MissingIso>,
    pub taken_in: Option<TakenIn>,
    pub capture: Option<Capture>,
    pub state_changes: Vec<StateChange>,
    /// The serials of the disks that go back to a snapshot.
    pub restored_disks: Vec<String>,
    pub exports: Vec<Export>,
    pub publication: Option<Publication>,
    /// Stands for the snapshot or the backup that the plan reads or removes, which its effects do not tell apart.
    pub chosen: Option<Digest>,
    /// The plan ends by merging the layers that nothing needs by themselves.
    pub merges: bool,
    pub remarks: Remarks,
}

/// What the domain had that the record did not know.
pub struct TakenIn {
    /// The record with that, and with no other change.
    pub record: Record,
    /// The disks that had an overlay.
    pub serials: Vec<String>,
}

/// What happens at the instant of a snapshot.
#[derive(Default)]
pub struct Capture {
    pub overlays: Vec<Layer>,
    pub state_copies: Vec<StateCopy>,
    pub disk_copies: Vec<DiskCopy>,
    /// The record of just after the instant, if that is committed before the rest of the plan runs.
    pub interim_record: Option<Record>,
}

pub struct StateCopy {
    pub from: HostPath,
    pub path: HostPath,
}

/// Replaces the UEFI variables, or a TPM's state.
pub struct StateChange {
    pub path: HostPath,
    pub source: StateSource,
    pub undo: StateSource,
}

/// A disk whose contents become available outside the workspace.
pub struct Export {
    pub serial: String,
    /// Where to, in words.
    pub destination: String,
}

pub struct Publication {
    pub image: PlainName,
    pub layer: HostPath,
}

/// What becomes of the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Lives,
    /// Its record is the one that its folder describes.
    TakenBack,
    /// Its record moves here from the name that its domain had before.
    Moved,
    /// Its record is missing or outdated, and nothing is recorded.
    Unrecorded,
    /// The agent forgets it, and leaves its domain and files as they are.
    Released,
    /// An adopted domain stays, without what Hostler added to it.
    Abandoned,
    /// Its domain and its files are removed.
    Destroyed,
}

impl Disposition {
    pub fn is_deletion(self) -> bool {
        matches!(self, Self::Abandoned | Self::Destroyed)
    }

    pub fn ends_workspace(self) -> bool {
        self == Self::Released || self.is_deletion()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootChange {
    /// Also for the first root of a new workspace.
    Kept,
    Replaced,
}

keywords! {
    /// A CD that Hostler writes.
    OwnMedium { Seed = "seed", Secrets = "secrets" }
}

pub enum NewFile {
    /// An image that is not in the store yet.
    Image {
        image: Image,
        source: Source,
        /// With none, it is detected.
        format: Option<Format>,
    },
    Root {
        path: HostPath,
        image: Image,
        clone: CloneMode,
        /// With none, it is as large as its image.
        size: Option<Size>,
        /// Unknown until the image is in the store.
        image_size: Option<Size>,
        /// The size of the root that it replaces, if that is to be kept.
        at_least: Option<Size>,
    },
    Ignition {
        path: HostPath,
        config: Sensitive,
    },
    Disk(Disk),
    Medium {
        path: HostPath,
        medium: OwnMedium,
        /// Each file's name, and its content in base64.
        files: Vec<(String, Sensitive)>,
    },
    Overlay {
        layer: Layer,
        size: Option<Size>,
    },
    /// A sealed layer that another workspace has too.
    SharedLayer {
        path: HostPath,
        from: HostPath,
        size: Option<Size>,
    },
    /// A layer of a backup.
    ImportedLayer {
        path: HostPath,
        upload: Digest,
        backing: Backing,
        size: Option<Size>,
    },
}

impl NewFile {
    /// Where it goes in the workspace's folder.
    pub fn path(&self) -> Option<&HostPath> {
        match self {
            Self::Image { .. } => None,
            Self::Root { path, .. } | Self::Ignition { path, .. } | Self::Medium { path, .. } => Some(path),
            Self::Disk(disk) => Some(&disk.path),
            Self::Overlay { layer, .. } => Some(&layer.path),
            Self::SharedLayer { path, .. } | Self::ImportedLayer { path, .. } => Some(path),
        }
    }

    pub fn size(&self) -> Option<Size> {
        match self {
            Self::Root { size, image_size, .. } => size.or(*image_size),
            Self::Disk(disk) => disk.size,
            Self::Overlay { size, .. } | Self::SharedLayer { size, .. } | Self::ImportedLayer { size, .. } => *size,
            Self::Image { .. } | Self::Ignition { .. } | Self::Medium { .. } => None,
        }
    }
}

pub struct MissingIso {
    /// Its name in the catalogue, or the path of a CD that is not from there.
    pub name: String,
    pub drive: DriveName,
}

/// What the caller is told.
#[derive(Default)]
pub struct Remarks {
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// The keys that were given, and that cannot change.
    pub fixed: Vec<Difference>,
}

impl Desired {
    /// The record and the definition as they are.
    pub fn new(record: Record, definition: Rewrite) -> Self {
        Self {
            record,
            definition,
            disposition: Disposition::Lives,
            root_change: RootChange::Kept,
            new_files: Vec::new(),
            disks_to_delete: Vec::new(),
            disks_to_unplug: Vec::new(),
            disk_given_away: None,
            pulled: None,
            missing_isos: Vec::new(),
            taken_in: None,
            capture: None,
            state_changes: Vec::new(),
            restored_disks: Vec::new(),
            exports: Vec::new(),
            publication: None,
            chosen: None,
            merges: false,
            remarks: Remarks::default(),
        }
    }

    pub fn persistent(&self) -> &Definition {
        self.definition.current()
    }

    /// The file that the persistent definition boots from.
    pub fn root_path(&self) -> Option<&HostPath> {
        roles::root_drive(&self.record, self.persistent())?.path.as_ref()
    }

    pub fn replaces_root(&self) -> bool {
        self.root_change == RootChange::Replaced
    }

    /// A root that a snapshot has captured lives on in that.
    pub fn ends_root(&self) -> bool {
        (self.replaces_root() && self.capture.is_none()) || self.disposition == Disposition::Destroyed
    }

    /// The record from before the verb, with what was taken in. It may be that of a deleted workspace.
    pub fn record_before<'a>(&'a self, inputs: Inputs<'a>) -> Option<&'a Record> {
        let taken_in = self.taken_in.as_ref().map(|taken_in| &taken_in.record);
        taken_in.or(inputs.workspace.record.as_ref())
    }

    /// Whether `path` is the overlay in which a disk goes on after a capture.
    pub fn goes_on_in(&self, path: &HostPath) -> bool {
        let mut overlays = self.capture.iter().flat_map(|capture| &capture.overlays);
        overlays.any(|overlay| overlay.path == *path)
    }

    /// Ties the plan, and so its digest, to one snapshot or backup.
    #[must_use]
    pub fn choosing(mut self, kind: &str, name: &str, created: i64) -> Self {
        let time = jiff::Timestamp::from_second(created).unwrap_or_default();
        let words = format!("the {kind} `{name}` was taken at {time}");
        self.chosen = Some(Digest::of(&words));
        self.with_note(words)
    }

    /// Notes that the contents of each of these disks go to `destination`.
    #[must_use]
    pub fn exporting(mut self, serials: Vec<String>, destination: &str) -> Self {
        self.exports.extend(serials.into_iter().map(|serial| Export {
            serial,
            destination: destination.to_owned(),
        }));
        self
    }

    /// The data disk with that serial, also if the plan removes it from the record.
    pub fn data_disk<'a>(&'a self, inputs: Inputs<'a>, serial: &str) -> Option<&'a Disk> {
        let to_delete = || self.disks_to_delete.iter().find(|disk| *disk.serial == *serial);
        let earlier = || inputs.old_record()?.disk(serial);
        self.record.disk(serial).or_else(to_delete).or_else(earlier)
    }

    pub fn new_file_at(&self, path: &HostPath) -> Option<&NewFile> {
        self.new_files.iter().find(|file| file.path() == Some(path))
    }

    /// The size that a guest sees of a file that exists, or that the plan makes.
    pub fn size_of(&self, inputs: Inputs, path: &HostPath) -> Option<Size> {
        match self.new_file_at(path) {
            Some(file) => file.size(),
            None => inputs.file(path).size(),
        }
    }

    /// `purpose` names the change in the summary of the step that makes it.
    pub fn edited(self, purpose: impl Into<String>, edits: Vec<Edit>) -> Result<Self, Problem> {
        Ok(Self {
            definition: self.definition.edited(purpose.into(), edits)?,
            ..self
        })
    }

    #[must_use]
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.remarks.notes.push(note.into());
        self
    }

    #[must_use]
    pub fn with_warning(mut self, warning: impl Into<String>) -> Self {
        self.remarks.warnings.push(warning.into());
        self
    }
}
