//! What the agent remembers. The journal stores these through types of its own.

use std::collections::BTreeMap;

use crate::layers::Layers;
use crate::names::{
    Checksum, Digest, DriveName, HostPath, LoginName, Name, PlainName, SecretName, Sensitive, Serial, Sha512,
};
use crate::problem::{Problem, Reason};
pub use crate::root::{IgnitionFile, Image, Root};
use crate::snapshot::Snapshot;
use crate::spec::{Bus, Cache, DiskSpec, Expect, Format, Labels, Spec};
use crate::units::{Size, keywords};

keywords! {
    Origin {
        /// Hostler made the domain.
        Managed = "managed",
        /// Somebody else did.
        Adopted = "adopted",
        /// Deleted. The record only accounts for the files that were kept.
        Retired = "retired",
        /// As `Retired`, but its files were handed over with the domain, and go only if the caller says so.
        Released = "released",
    }
}

/// The file in a workspace's folder that holds its UEFI variables.
pub const NVRAM_FILE: &str = "nvram.fd";

pub type Secrets = BTreeMap<SecretName, Sensitive>;

/// One workspace.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub name: Name,
    pub origin: Origin,
    pub uuid: String,
    /// Seconds since the Unix epoch.
    pub created: i64,
    /// Holds the files that Hostler makes for it.
    pub folder: HostPath,
    /// The mount point on which a folder outside the state folder was last seen.
    pub folder_mount: Option<String>,
    /// What was declared, with its defaults. Its disks are in `disks`.
    pub spec: Spec,
    /// The spec's labels and those set by `label`.
    pub labels: Labels,
    /// `None` while an adopted domain has its own.
    pub root: Option<Root>,
    /// What rollback returns to, the next first.
    pub kept_roots: Vec<Root>,
    pub disks: Vec<Disk>,
    /// The drive for each entry of `spec.cdroms`, and then any spare ones.
    pub iso_drives: Vec<DriveName>,
    pub seed: Option<Medium>,
    pub secrets_medium: Option<Medium>,
    pub secrets: Secrets,
    /// The guest was running when its secrets changed, and has not confirmed that it took them.
    pub secrets_pending: bool,
    pub rebuild_key: Option<String>,
    /// Files that Hostler made and no longer needs. Each stays until nothing refers to it.
    pub garbage: Vec<HostPath>,
    /// After an undo that failed: what is wrong, and the command that repairs it.
    pub needs_repair: Option<String>,
    pub layers: Layers,
    /// The oldest first.
    pub snapshots: Vec<Snapshot>,
    /// For each disk, the instant of its last backup that a client has confirmed. A chain goes by its bottom file.
    pub backups: Vec<(HostPath, i64)>,
    /// The guest was asked to freeze its filesystems, and has not answered the request to thaw them.
    pub thaw_owed: bool,
}

/// A CD drive of Hostler's own, and the file that belongs in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Medium {
    pub target: DriveName,
    pub path: Option<HostPath>,
}

/// A data disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    pub serial: Serial,
    pub path: HostPath,
    pub format: Format,
    /// The declared size of a managed disk. `None` makes it an external one.
    pub size: Option<Size>,
    pub target: DriveName,
    pub bus: Bus,
    pub read_only: bool,
    pub cache: Option<Cache>,
    pub discard: bool,
    pub keep_owner: bool,
    pub expect: Expect,
    pub known_fs_uuid: Option<String>,
    pub known_mount: Option<String>,
    /// A detached external disk is forgotten. A managed one stays, with this false.
    pub attached: bool,
}

keywords!(Shelf { Isos = "iso", Images = "image" });

/// A name in the ISO catalogue or the image store.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub shelf: Shelf,
    pub name: PlainName,
    pub digest: Digest,
    pub source: String,
    /// Seconds since the Unix epoch.
    pub created: i64,
    /// If the file was verified by this, and not by its SHA-256.
    pub sha512: Option<Sha512>,
    /// The account that an image's guests are logged in to.
    pub user: Option<LoginName>,
}

impl Entry {
    /// What plans call its content.
    pub fn checksum(&self) -> Checksum {
        Checksum::of_file(&self.digest, self.sha512.as_ref())
    }
}

/// One change to what the agent remembers.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Save(Box<Record>),
    Forget(Name),
    List(Entry),
    Unlist(Shelf, PlainName),
}

impl Change {
    pub fn saved(&self) -> Option<&Record> {
        if let Self::Save(record) = self {
            Some(record)
        } else {
            None
        }
    }
}

impl Record {
    pub fn new(name: Name, origin: Origin, uuid: String, created: i64, folder: HostPath) -> Self {
        Self {
            name,
            origin,
            uuid,
            created,
            folder,
            folder_mount: None,
            spec: Spec::default(),
            labels: Labels::new(),
            root: None,
            kept_roots: Vec::new(),
            disks: Vec::new(),
            iso_drives: Vec::new(),
            seed: None,
            secrets_medium: None,
            secrets: Secrets::new(),
            secrets_pending: false,
            rebuild_key: None,
            garbage: Vec::new(),
            needs_repair: None,
            layers: Layers::default(),
            snapshots: Vec::new(),
            backups: Vec::new(),
            thaw_owed: false,
        }
    }

    /// Whether it is a workspace, and not what remains of one.
    pub fn is_current(&self) -> bool {
        matches!(self.origin, Origin::Managed | Origin::Adopted)
    }

    pub fn roots(&self) -> impl Iterator<Item = &Root> {
        self.root.iter().chain(&self.kept_roots)
    }

    /// The default user of the image that its present root was made from, if that is known.
    pub fn user(&self) -> Option<&LoginName> {
        self.root.as_ref()?.image.as_ref()?.user.as_ref()
    }

    /// The stored images that its roots were made from, those in its snapshots too.
    pub fn images(&self) -> impl Iterator<Item = &Digest> {
        let in_snapshots = self.snapshots.iter().flat_map(|snapshot| &snapshot.root);
        let roots = self.roots().chain(in_snapshots);
        roots.filter_map(|root| root.image.as_ref()).map(|image| &image.digest)
    }

    pub fn snapshot(&self, name: &str) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| *snapshot.name == *name)
    }

    /// The snapshot that holds the files of the backup with this id.
    pub fn backup_under_way(&self, id: &PlainName) -> Result<&Snapshot, Problem> {
        let held = self.snapshot(&Snapshot::name_for_backup(id));
        held.filter(|snapshot| snapshot.holds_a_backup()).ok_or_else(|| {
            let message = format!("no backup `{id}` of `{}` is under way", self.name);
            Problem::new(Reason::NotFound, message)
        })
    }

    /// The instant of the newest snapshot of the root or disk whose file is `top`.
    pub fn last_snapshot_of(&self, top: &HostPath) -> Option<i64> {
        let bottom = self.layers.bottom(top);
        let has_it = |snapshot: &&Snapshot| snapshot.layers().any(|layer| self.layers.bottom(layer) == bottom);
        let snapshots = self.snapshots.iter().filter(|snapshot| !snapshot.holds_a_backup());
        snapshots.filter(has_it).map(|snapshot| snapshot.created).max()
    }

    pub fn last_backup_of(&self, top: &HostPath) -> Option<i64> {
        let bottom = self.layers.bottom(top);
        let (_, instant) = self.backups.iter().find(|(disk, _)| disk == bottom)?;
        Some(*instant)
    }

    /// The layers that nothing may write to. One may be listed twice.
    pub fn sealed_layers(&self) -> impl Iterator<Item = &HostPath> {
        let bases = self.layers.overlays.iter().map(|layer| &layer.base);
        bases.chain(self.snapshots.iter().flat_map(Snapshot::layers))
    }

    pub fn is_sealed(&self, path: &HostPath) -> bool {
        self.sealed_layers().any(|layer| layer == path)
    }

    /// Whether it needs the file.
    pub fn holds(&self, path: &HostPath) -> bool {
        let disks = self.disks.iter().map(|disk| &disk.path);
        self.disposable_files().chain(disks).any(|held| held == path)
    }

    /// Makes `to` the file of the root or the disk whose file is `from`.
    pub fn move_top(&mut self, from: &HostPath, to: &HostPath) {
        let root = self.root.iter_mut().map(|root| &mut root.path);
        let disks = self.disks.iter_mut().map(|disk| &mut disk.path);
        for path in root.chain(disks).filter(|path| *path == from) {
            path.clone_from(to);
        }
    }

    /// Forgets the layers that no root, disk or snapshot is built on.
    pub fn forget_unneeded_layers(&mut self) {
        let roots = self.roots().map(|root| &root.path);
        let disks = self.disks.iter().map(|disk| &disk.path);
        let in_snapshots = self.snapshots.iter().flat_map(Snapshot::layers);
        let needed: Vec<HostPath> = roots.chain(disks).chain(in_snapshots).cloned().collect();
        self.layers.keep_only(&needed);
    }

    pub fn attached_disks(&self) -> impl Iterator<Item = &Disk> {
        self.disks.iter().filter(|disk| disk.attached)
    }

    pub fn disk(&self, serial: &str) -> Option<&Disk> {
        self.disks.iter().find(|disk| &*disk.serial == serial)
    }

    /// A managed disk is kept, and an external one is forgotten.
    pub fn detach(&mut self, serial: &Serial) {
        self.disks.retain(|disk| disk.serial != *serial || disk.is_managed());
        for kept in self.disks.iter_mut().filter(|disk| disk.serial == *serial) {
            kept.attached = false;
        }
    }

    /// The ISO that the spec wants in each ISO drive.
    pub fn isos(&self) -> impl Iterator<Item = (&DriveName, Option<&PlainName>)> {
        let cdroms = self.spec.cdroms.as_deref().unwrap_or_default();
        self.iso_drives
            .iter()
            .enumerate()
            .map(|(index, target)| (target, cdroms.get(index).and_then(|c| c.iso.as_ref())))
    }

    /// The drives in which the spec wants `iso`.
    pub fn drives_with(&self, iso: &PlainName) -> Vec<DriveName> {
        self.isos()
            .filter(|(_, held)| *held == Some(iso))
            .map(|(drive, _)| drive.clone())
            .collect()
    }

    pub fn uses_iso(&self, name: &PlainName) -> bool {
        self.is_current() && self.isos().any(|(_, iso)| iso == Some(name))
    }

    /// The files that Hostler made for it and may delete unasked once they are not needed. Never the top of a
    /// data disk.
    pub fn disposable_files(&self) -> impl Iterator<Item = &HostPath> {
        let roots = self.roots().filter(|root| root.image.is_some()).map(|root| &root.path);
        let ignition = self
            .roots()
            .filter_map(|root| root.ignition.as_ref())
            .map(|file| &file.path);
        let media = self
            .seed
            .iter()
            .chain(&self.secrets_medium)
            .filter_map(|medium| medium.path.as_ref());
        let of_snapshots = self.snapshots.iter().flat_map(Snapshot::other_files);
        let own = roots.chain(ignition).chain(media);
        own.chain(self.sealed_layers()).chain(of_snapshots)
    }

    /// Where a new root goes. `suffix` makes its name unique.
    pub fn root_file(&self, suffix: &str) -> HostPath {
        self.folder.join(&Self::layer_name(Serial::ROOT, suffix))
    }

    /// Whether `path` has the place and the name that Hostler gives to this workspace's roots.
    pub fn may_have_made_root(&self, path: &HostPath) -> bool {
        let stem = path.as_path().file_stem().and_then(|stem| stem.to_str());
        let suffix = stem.and_then(|stem| stem.strip_prefix("root-"));
        let suffix = suffix.filter(|suffix| suffix.bytes().all(|byte| byte.is_ascii_hexdigit()));
        suffix.is_some_and(|suffix| self.root_file(suffix) == *path)
    }

    /// Where a managed disk goes in `folder`.
    pub fn disk_file(folder: &HostPath, serial: &Serial, format: Format) -> HostPath {
        folder.join(&format!("disk-{serial}.{format}"))
    }

    /// What a layer of a disk, or of the root, is called. `suffix` makes the name unique.
    pub fn layer_name(serial: &str, suffix: &str) -> String {
        match serial {
            Serial::ROOT => format!("root-{suffix}.qcow2"),
            _ => format!("disk-{serial}-{suffix}.qcow2"),
        }
    }

    /// The spec that describes the workspace as it is recorded, with its attached disks.
    pub fn whole_spec(&self) -> Spec {
        let disks: Vec<DiskSpec> = self.attached_disks().map(Disk::spec).collect();
        Spec {
            disks: Some(disks).filter(|disks| !disks.is_empty()),
            ..self.spec.clone()
        }
    }

    pub fn console_log(&self) -> HostPath {
        self.folder.join("console.log")
    }

    pub fn nvram(&self) -> HostPath {
        Self::nvram_in(&self.folder)
    }

    pub fn nvram_in(folder: &HostPath) -> HostPath {
        folder.join(NVRAM_FILE)
    }
}

impl Disk {
    pub fn is_managed(&self) -> bool {
        self.size.is_some()
    }

    pub fn spec(&self) -> DiskSpec {
        DiskSpec {
            serial: self.serial.clone(),
            size: self.size,
            path: Some(self.path.clone()).filter(|_| !self.is_managed()),
            format: Some(self.format),
            target: Some(self.target.clone()),
            bus: Some(self.bus),
            read_only: Some(self.read_only),
            cache: self.cache,
            discard: Some(self.discard),
            keep_owner: Some(self.keep_owner),
            expect: Some(self.expect.clone()).filter(|expect| *expect != Expect::default()),
        }
    }

    /// Where udev puts it in a Linux guest.
    pub fn device_path(&self) -> String {
        let prefix = match self.bus {
            Bus::Virtio => "virtio-",
            Bus::Scsi => "scsi-0QEMU_QEMU_HARDDISK_",
            Bus::Sata => "ata-QEMU_HARDDISK_",
        };
        format!("/dev/disk/by-id/{prefix}{}", self.serial)
    }
}
