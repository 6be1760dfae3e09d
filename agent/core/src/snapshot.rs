//! A workspace as it was at one instant.

use crate::names::{HostPath, PlainName};
use crate::root::Root;
use crate::spec::{DiskSpec, Spec};
use crate::units::keywords;

keywords! {
    /// Why a snapshot was taken.
    Occasion {
        /// A caller named it.
        Manual = "manual",
        Schedule = "scheduled",
        Rebuild = "before-rebuild",
        Restore = "before-restore",
        /// It holds the files of a backup until its client has them.
        Backup = "backup",
    }
}

keywords! {
    /// What state the guest's filesystems are in.
    Consistency {
        /// The guest had shut down.
        Clean = "clean",
        /// The guest agent had flushed and frozen them.
        Quiesced = "quiesced",
        /// As after a cut of the power.
        Crash = "crash-consistent",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub name: PlainName,
    pub occasion: Occasion,
    /// Seconds since the Unix epoch.
    pub created: i64,
    pub consistency: Consistency,
    /// Without cloud-init and Ignition text, and without a URL's credentials.
    pub spec: Spec,
    /// Its path is a sealed layer. `None` if the root is not Hostler's.
    pub root: Option<Root>,
    pub disks: Vec<SnapshotDisk>,
    /// Copies of the UEFI variables and of the TPM's state.
    pub nvram: Option<HostPath>,
    pub tpm: Option<HostPath>,
    /// The serials of the disks that it does not hold.
    pub not_covered: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotDisk {
    /// It always has a size. The serial `root` stands for the copy of an adopted domain's own root.
    pub spec: DiskSpec,
    pub layer: HostPath,
    pub attached: bool,
    /// Only in a backup: the disk outside of any chain that `layer` is a full copy of.
    pub copy_of: Option<HostPath>,
}

impl Snapshot {
    /// The name of the snapshot that holds the backup with this id.
    pub fn name_for_backup(id: &PlainName) -> PlainName {
        let name = format!("{}-{id}", Occasion::Backup);
        name.parse().unwrap_or_else(|_| id.clone())
    }

    pub fn holds_a_backup(&self) -> bool {
        self.occasion == Occasion::Backup
    }

    /// Whether `snapshots.keep` may remove it.
    pub fn is_automatic(&self) -> bool {
        matches!(self.occasion, Occasion::Schedule | Occasion::Rebuild)
    }

    pub fn layers(&self) -> impl Iterator<Item = &HostPath> {
        let root = self.root.iter().map(|root| &root.path);
        root.chain(self.disks.iter().map(|disk| &disk.layer))
    }

    /// The files that it needs besides its layers.
    pub fn other_files(&self) -> impl Iterator<Item = &HostPath> {
        let ignition = self.root.iter().flat_map(|root| &root.ignition);
        ignition.map(|file| &file.path).chain(&self.nvram).chain(&self.tpm)
    }

    pub fn disk(&self, serial: &str) -> Option<&SnapshotDisk> {
        self.disks.iter().find(|disk| *disk.spec.serial == *serial)
    }

    /// `root`, and then the serial of each disk that it holds.
    pub fn covered(&self) -> Vec<String> {
        let root = self.root.iter().map(|_| crate::names::Serial::ROOT.to_owned());
        let disks = self.disks.iter().map(|disk| disk.spec.serial.to_string());
        root.chain(disks).collect()
    }
}
