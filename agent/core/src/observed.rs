//! What the agent saw on the host before planning. What is not here is unknown to the planner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::capabilities::{Accelerator, Capabilities, Network};
use crate::census::Census;
use crate::domain::{Definition, Domain, State};
use crate::download::Download;
use crate::facts;
use crate::folder_name::FolderName;
use crate::names::{Digest, HostPath, Name, PlainName};
use crate::power::PowerRecord;
use crate::problem::{Problem, Reason};
use crate::record::{Entry, Record, Shelf};
use crate::spec::{Format, Nic, Spec};
use crate::units::{Size, keywords};

/// The agent's settings, as far as plans depend on them.
#[derive(Clone, Debug)]
pub struct HostConfig {
    pub hostname: String,
    /// After symlinks, like `allowed_paths`.
    pub state_dir: HostPath,
    pub allowed_paths: Vec<HostPath>,
    /// Patterns for the domains to adopt on first use.
    pub adopt: Vec<String>,
    pub kept_roots: usize,
    pub accelerator: Accelerator,
    /// Where libvirt keeps the state of each TPM. `None` if that is not known.
    pub tpm_folder: Option<HostPath>,
}

impl HostConfig {
    /// Holds the folders of the workspaces whose specs name no `storage`.
    pub fn workspaces_folder(&self) -> HostPath {
        self.state_dir.join("workspaces")
    }

    pub fn default_folder(&self, name: &FolderName) -> HostPath {
        self.workspaces_folder().join(name.as_str())
    }

    pub fn shelf(&self, shelf: Shelf) -> HostPath {
        self.state_dir.join(&format!("{shelf}s"))
    }

    /// Each version of an ISO has its own file name, since libvirt ignores a change to the same path.
    pub fn iso_file(&self, digest: &Digest) -> HostPath {
        self.shelf(Shelf::Isos).join(&format!("{digest}.iso"))
    }

    /// The extension records the format, and is what AppArmor's helper goes by.
    pub fn image_file(&self, digest: &Digest, format: Format) -> HostPath {
        self.shelf(Shelf::Images).join(&format!("{digest}.{format}"))
    }

    pub fn tpm_state_file(&self, uuid: &str) -> Option<HostPath> {
        let folder = self.tpm_folder.as_ref()?;
        Some(folder.join(&format!("{uuid}/tpm2/tpm2-00.permall")))
    }

    pub fn adopts(&self, name: &str) -> bool {
        self.adopt
            .iter()
            .any(|pattern| wildmatch::WildMatch::new(pattern).matches(name))
    }
}

/// Tells whether two paths are the same thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileId {
    Inode { device: u64, inode: u64 },
    BlockDevice(u64),
}

/// A path, and what it leads to.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub path: HostPath,
    /// After symlinks. For a missing file, where it would be. `None` if that cannot be told.
    pub resolved: Option<HostPath>,
    pub id: Option<FileId>,
}

impl Link {
    pub fn unknown(path: HostPath) -> Self {
        Self {
            path,
            resolved: None,
            id: None,
        }
    }

    /// By device and inode where both are known, and otherwise by path.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self.id, other.id) {
            (Some(mine), Some(theirs)) => mine == theirs,
            _ => self.path == other.path || (self.resolved.is_some() && self.resolved == other.resolved),
        }
    }
}

keywords!(FileKind { File = "file", Block = "block", Folder = "folder", Other = "other" });

/// How closely to look at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Look {
    /// What it is and where it lies.
    Plain,
    /// Also its size and backing files, in the format that its first bytes suggest.
    Image,
    /// Also its size and backing files, in this format.
    Disk(Format),
    /// Also its filesystems.
    Inside(Format),
}

/// A file, block device or folder.
#[derive(Clone, Debug)]
pub struct File {
    pub link: Link,
    /// Only the observed facts are set. `kind` may also be `folder` or `other`.
    pub facts: facts::Disk,
    /// What its first bytes suggest, such as `qcow2`, `vmdk` or `gzip`. `raw` if nothing.
    pub looks_like: Option<String>,
    /// The backing and data files that QEMU would open with it, the nearest first.
    pub chain: Vec<Link>,
    pub access: Access,
    /// For a block device that is named by a link which only root can have made, as `/dev/vg0/data` is: that link,
    /// after the symlinks in its folders.
    pub device_link: Option<HostPath>,
    pub layer: LayerFacts,
}

/// What matters about a file as a part of a chain.
#[derive(Clone, Copy, Debug, Default)]
pub struct LayerFacts {
    /// Its hard links. Each clone that shares a layer adds one. It is 0 if it is unknown.
    pub names: u64,
    /// Not even its owner may write to it, as with a sealed layer.
    pub is_read_only: bool,
    /// It is a qcow2 file to which nothing was ever written.
    pub is_blank: bool,
}

/// What QEMU's user may do with a file as it is. `facts.reachable` covers only the folders above it.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub readable: bool,
    pub writable: bool,
    /// libvirt can make that user its owner.
    pub can_be_handed_over: bool,
    /// It lies on a filesystem whose server denies root its rights, so QEMU could not open a file that the agent makes.
    pub is_root_squashed: bool,
}

impl Access {
    pub const FULL: Self = Self {
        readable: true,
        writable: true,
        can_be_handed_over: true,
        is_root_squashed: false,
    };
}

impl File {
    /// The format that libvirt chose for the UEFI variables in this file. `None` if there are none.
    pub fn format_as_nvram(&self) -> Option<Format> {
        let seen = self.looks_like.as_deref()?;
        // A guest can write any header into a raw file, so one that leads to another file is not believed.
        let stands_alone = self.chain.is_empty() && self.facts.problem.is_none();
        let believed = seen.parse().ok().filter(|_| stands_alone);
        Some(believed.unwrap_or(Format::Raw))
    }

    pub fn unknown(path: HostPath, why: impl Into<String>) -> Self {
        let facts = facts::Disk {
            problem: Some(why.into()),
            ..facts::Disk::default()
        };
        Self {
            link: Link::unknown(path),
            facts,
            looks_like: None,
            chain: Vec::new(),
            access: Access::FULL,
            device_link: None,
            layer: LayerFacts::default(),
        }
    }

    pub fn is_missing(&self) -> bool {
        self.facts.exists == Some(false)
    }

    pub fn is_kind(&self, kind: FileKind) -> bool {
        self.facts.kind.as_deref() == Some(kind.as_str())
    }

    /// Whether `path` is among its backing and data files.
    pub fn is_built_on(&self, path: &HostPath) -> bool {
        self.chain.iter().any(|link| link.path == *path)
    }

    pub fn size(&self) -> Option<Size> {
        self.facts.size.map(Size)
    }
}

/// A file that a domain or a workspace's record refers to.
#[derive(Clone, Debug)]
pub struct Claim {
    pub owner: Arc<str>,
    pub link: Link,
    pub writable: bool,
    /// The root or the seed of a workspace, which no client may name.
    pub private: bool,
}

/// What some domains and records hold.
#[derive(Debug, Default)]
pub struct Holdings {
    pub claims: Vec<Claim>,
    pub macs: Vec<(String, Arc<str>)>,
    pub folders: Vec<(Name, HostPath)>,
    pub shares: Vec<(Name, HostPath)>,
}

/// What all domains and workspaces hold. It is in parts, so that the next inventory can share those that still hold.
///
/// The default is one that was not taken. It lists nothing, which does not mean that nothing is held.
#[derive(Clone, Debug, Default)]
pub struct Inventory(Option<Vec<Arc<Holdings>>>);

impl Inventory {
    pub fn new(parts: impl IntoIterator<Item = Arc<Holdings>>) -> Self {
        Self(Some(parts.into_iter().collect()))
    }

    pub fn was_taken(&self) -> bool {
        self.0.is_some()
    }

    fn parts(&self) -> impl Iterator<Item = &Arc<Holdings>> {
        self.0.iter().flatten()
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.parts().flat_map(|part| &part.claims)
    }

    /// Each MAC address, with a domain that has it.
    pub fn macs(&self) -> impl Iterator<Item = &(String, Arc<str>)> {
        self.parts().flat_map(|part| &part.macs)
    }

    /// The folder of each record.
    pub fn folders(&self) -> impl Iterator<Item = &(Name, HostPath)> {
        self.parts().flat_map(|part| &part.folders)
    }

    /// The folders that workspaces share with their guests.
    pub fn shares(&self) -> impl Iterator<Item = &(Name, HostPath)> {
        self.parts().flat_map(|part| &part.shares)
    }
}

/// What a workspace's folder says about it, compared with the database.
#[derive(Clone, Debug, Default)]
pub enum Description {
    /// The folder has none, or a Stop did not wait for it.
    #[default]
    Absent,
    /// There may be one.
    Unreadable { file: HostPath, why: String },
    /// There is one that does not count. This says why.
    Ignored(String),
    /// The database knows all that it says. It names this root.
    Known { root: Option<HostPath> },
    /// It is newer than the database's record, or the database has none.
    Ahead(Box<Record>),
}

/// A record and a domain belong together if they have the same UUID, even once another tool has renamed the domain.
#[derive(Clone, Debug)]
pub enum Renamed {
    /// The workspace's domain has this name now.
    To(NewName),
    /// The domain is recorded under its former name, with this record.
    From(Box<Record>),
}

#[derive(Clone, Debug)]
pub struct NewName {
    pub name: Name,
    /// Another workspace has that name, so the record cannot move there.
    pub is_taken: bool,
}

/// One workspace.
#[derive(Clone, Debug)]
pub struct ObservedWorkspace {
    pub name: Name,
    pub record: Option<Record>,
    pub power: Option<PowerRecord>,
    pub domain: Option<Domain>,
    pub renamed: Option<Renamed>,
    /// What a new folder for it would be called.
    pub folder_name: FolderName,
    pub description: Description,
    pub files: BTreeMap<HostPath, File>,
    /// Of the file that a new root would be made from.
    pub image_digest: Option<Digest>,
    /// The folder of the pool that the request's spec names.
    pub pool_folder: Option<HostPath>,
    /// The running guest passes the readiness checks now.
    pub ready: bool,
    /// What cloud-init has complained of in a guest that is ready all the same.
    pub ready_warning: Option<String>,
    /// The targets of the drives whose trays the guest holds shut. `None` if QEMU did not say.
    pub locked_trays: Option<BTreeSet<String>>,
    /// The drives that the guest has mounted, each with a mount point. `None` if its guest agent did not say.
    pub mounted_drives: Option<BTreeMap<String, String>>,
    /// QEMU's reasons why the guest's memory cannot be saved now, as far as it has given any.
    pub save_blockers: Vec<String>,
    /// Its guest agent has said that it can freeze the guest's filesystems.
    pub can_freeze: bool,
    /// For a clone that is yet to be made: the spec of its source, which tells what to look at.
    pub inherited_spec: Option<Spec>,
    /// For a workspace that is to get layers from elsewhere: the files that its folder holds already.
    pub folder_entries: Vec<HostPath>,
}

impl ObservedWorkspace {
    pub fn new(name: Name, record: Option<Record>, domain: Option<Domain>) -> Self {
        let files = BTreeMap::new();
        Self {
            folder_name: FolderName::first_choice(&name),
            name,
            record,
            power: None,
            domain,
            renamed: None,
            description: Description::Absent,
            files,
            image_digest: None,
            pool_folder: None,
            ready: false,
            ready_warning: None,
            locked_trays: None,
            mounted_drives: None,
            save_blockers: Vec::new(),
            can_freeze: false,
            inherited_spec: None,
            folder_entries: Vec::new(),
        }
    }

    pub fn state(&self) -> State {
        self.domain.as_ref().map_or(State::Absent, |domain| domain.state)
    }

    /// Whether its guest runs with no persistent definition.
    pub fn is_transient(&self) -> bool {
        self.domain.as_ref().is_some_and(|domain| !domain.is_persistent)
    }

    /// The name that another tool has given to its domain.
    pub fn new_domain_name(&self) -> Option<&Name> {
        match &self.renamed {
            Some(Renamed::To(new)) => Some(&new.name),
            Some(Renamed::From(_)) | None => None,
        }
    }

    /// The name by which libvirt knows its domain.
    pub fn domain_name(&self) -> &Name {
        self.new_domain_name().unwrap_or(&self.name)
    }

    /// The record that its domain has under a former name.
    pub fn former_record(&self) -> Option<&Record> {
        match &self.renamed {
            Some(Renamed::From(record)) => Some(record),
            Some(Renamed::To(_)) | None => None,
        }
    }

    /// The record, unless the workspace was deleted or released.
    pub fn current_record(&self) -> Option<&Record> {
        self.record.as_ref().filter(|record| record.is_current())
    }

    /// What the guest has now, or had when its memory was saved.
    pub fn live(&self) -> Option<&Definition> {
        self.domain.as_ref()?.live.as_ref()
    }

    /// What was seen at `path`, or through a symbolic link that leads there.
    pub fn file(&self, path: &HostPath) -> File {
        let through_link = || {
            self.files
                .values()
                .find(|file| file.link.resolved.as_ref() == Some(path))
        };
        match self.files.get(path).or_else(through_link) {
            Some(file) => file.clone(),
            None => File::unknown(path.clone(), "it was not inspected"),
        }
    }
}

/// libvirt's networks.
#[derive(Clone, Debug, Default)]
pub enum Networks {
    /// The request boots nothing.
    #[default]
    NotNeeded,
    /// libvirt has no network driver, or cannot reach it.
    Unlisted,
    /// Whether each is active.
    Listed(BTreeMap<String, bool>),
}

/// Whether a stored image or ISO holds what was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integrity {
    Intact,
    Damaged,
    /// It has no checksum, since version 0.1.0 stored it.
    Unknown,
}

/// All that one plan is made from.
#[derive(Clone, Debug, Default)]
pub struct World {
    /// The plan's targets.
    pub workspaces: Vec<ObservedWorkspace>,
    pub inventory: Inventory,
    pub catalogue: Vec<Entry>,
    /// The files in the ISO catalogue's folder and the image store, with the size that a guest sees.
    pub stored: BTreeMap<(Shelf, Digest), Size>,
    /// Of the stored files that have been checked: the one that is put again, or one that a root is to be made from.
    pub integrity: BTreeMap<(Shelf, Digest), Integrity>,
    /// The format in which the image that the request puts is stored already.
    pub stored_format: Option<Format>,
    /// The stored images that a root, a domain or an operation in flight needs.
    pub images_in_use: BTreeSet<Digest>,
    /// What the agent has found out about the image that [`crate::plan::needs::image_lookup`] names.
    pub download: Option<Result<Download, Problem>>,
    /// The upload that the request names has arrived.
    pub uploaded: bool,
    /// The files of the request's backup that have arrived.
    pub uploaded_files: BTreeSet<Digest>,
    /// A domain or a workspace has the UUID of the request's backup.
    pub is_uuid_taken: bool,
    pub networks: Networks,
    /// The networks on which a NIC has a VLAN tag, or is to get one.
    pub vlan_networks: BTreeMap<String, Network>,
    /// `None` for a request that cannot depend on them.
    pub capabilities: Option<Arc<Capabilities>>,
    /// What a new workspace gets if its spec has no `networks`.
    pub default_nic: Option<Nic>,
    /// Taken just before a plan is approved, if a plugin has the `admit` hook.
    pub census: Option<Census>,
    /// The workspaces that a name which was not found may be a slip for.
    pub known_names: Vec<Name>,
}

impl World {
    pub fn workspace(&self, name: &Name) -> Option<&ObservedWorkspace> {
        self.workspaces.iter().find(|workspace| workspace.name == *name)
    }

    /// The image that was looked up, or why there is none.
    pub fn download(&self) -> Result<&Download, Problem> {
        match &self.download {
            Some(found) => found.as_ref().map_err(Problem::clone),
            None => Err(Problem::new(Reason::Internal, "the image was not looked up")),
        }
    }

    pub fn integrity_of(&self, shelf: Shelf, digest: &Digest) -> Option<Integrity> {
        self.integrity.get(&(shelf, digest.clone())).copied()
    }

    pub fn is_damaged(&self, shelf: Shelf, digest: &Digest) -> bool {
        self.integrity_of(shelf, digest) == Some(Integrity::Damaged)
    }

    pub fn entry(&self, shelf: Shelf, name: &PlainName) -> Option<&Entry> {
        self.catalogue
            .iter()
            .find(|entry| entry.shelf == shelf && entry.name == *name)
    }
}
