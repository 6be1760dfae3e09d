//! The one trait through which the agent observes and changes its host.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use hostler_core::capabilities::{Capabilities, Network};
use hostler_core::domain::{Definition, Domain, Pause, State};
use hostler_core::layers::Layer;
use hostler_core::merge::Merge;
use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::{File, HostConfig, Integrity, Inventory, Link, Look};
use hostler_core::plan::{DomainAction, FileAction};
use hostler_core::policy::Method;
use hostler_core::power::Sighting;
use hostler_core::record::{Record, Shelf};
use hostler_core::session::GuestCommand;
use hostler_core::spec::{GuestOs, Ready};
use hostler_core::units::Size;
use tokio::sync::{broadcast, mpsc, watch};

use super::cloud_init::Evidence;
use super::counters::Counters;
use super::error::HostError;
use super::inside::{ConnectError, Connection, Finished, GuestError, GuestFile, GuestWriter, NewGuestFile};

/// A host: libvirt, its guests, their files and the stores. It observes and acts, and decides nothing.
///
/// No method blocks the async runtime or waits without a limit. Every change looks before it acts, so it is safe to
/// repeat, and looks again before it reports success. A conformance suite holds the real host and the tests' fake one
/// to the same behaviour.
#[async_trait]
pub trait Host: Send + Sync {
    fn config(&self) -> &HostConfig;

    /// Differs for each boot of the host.
    async fn boot_id(&self) -> String;

    /// What the host can do, as it was last read. It is read again once the connection to libvirt has been lost.
    async fn capabilities(&self) -> Result<Arc<Capabilities>, HostError>;

    /// As [`Host::capabilities`], but it reads them now.
    async fn fresh_capabilities(&self) -> Result<Arc<Capabilities>, HostError>;

    /// The CPUs and the memory, and how much of them all processes use.
    async fn usage(&self) -> Result<Usage, HostError>;

    /// The size of the filesystem that holds `path`.
    async fn space(&self, path: &HostPath) -> Result<Space, HostError>;

    // Observing domains.

    /// Feeds [`Host::wakeups`] for as long as it is polled. It never returns.
    async fn listen(&self);

    /// Hints that something has changed. They may come late or not at all, so a receiver always looks for itself.
    fn wakeups(&self) -> broadcast::Receiver<Wakeup>;

    async fn state(&self, name: &str) -> Result<(State, Option<Pause>), HostError>;

    /// The state, with libvirt's reason for it.
    async fn sighting(&self, name: &str) -> Result<Sighting, HostError>;

    async fn domain(&self, name: &str) -> Result<Option<Domain>, HostError>;

    /// The definition of the guest that has a QEMU process, if one does. It is cheaper than [`Host::domain`].
    async fn running(&self, name: &str) -> Result<Option<Definition>, HostError>;

    /// The persistent definition, if there is such a domain. It is cheaper too.
    async fn persistent(&self, name: &str) -> Result<Option<Definition>, HostError>;

    /// Every domain, in the order of the names.
    async fn list(&self) -> Result<Vec<ListedDomain>, HostError>;

    /// What the guest has used so far. `None` if it has no QEMU process.
    async fn counters(&self, name: &str) -> Result<Option<Counters>, HostError>;

    /// Whether each network is active. `None` if this libvirt has no network driver.
    async fn networks(&self) -> Result<Option<BTreeMap<String, bool>>, HostError>;

    /// `None` if libvirt has no such network.
    async fn network(&self, name: &str) -> Result<Option<Network>, HostError>;

    /// The folder of an active pool that has one.
    async fn pool_folder(&self, pool: &str) -> Result<Option<HostPath>, HostError>;

    /// The drives whose trays the guest holds shut. `None` if QEMU does not say.
    async fn locked_trays(&self, name: &str, live: &Definition) -> Option<BTreeSet<String>>;

    /// QEMU's reasons why the guest's memory cannot be saved now. It is empty too if QEMU does not say.
    async fn save_blockers(&self, name: &str) -> Vec<String>;

    /// What all domains and these records hold at this moment.
    async fn inventory(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError>;

    /// As [`Host::inventory`], but it asks libvirt for every definition again. That is slow, and is for deletions.
    async fn fresh_inventory(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError>;

    /// Whether libvirt would take `definition` at that moment. It changes nothing, and the files that the definition names
    /// need not exist. A rejection is an error of the kind `Failed`, with libvirt's words as its source.
    async fn validate_definition(&self, definition: &Definition, moment: Moment) -> Result<(), HostError>;

    // Changing domains.

    async fn change_domain(&self, name: &str, action: &DomainAction, tpm: TpmState) -> Result<(), HostError>;

    /// Only asks. With the guest agent, it may return only once the guest is down.
    async fn ask_to_shut_down(&self, name: &str, method: Method) -> Result<(), HostError>;

    /// Swaps the medium in a running guest. With no guest, there is nothing to do.
    async fn change_medium(&self, name: &str, change: &MediumChange<'_>) -> Result<Swap, HostError>;

    // Layers.

    /// Moves each drive that holds a base to the overlay on it, in both definitions. A running guest switches all its
    /// drives at one instant. A hibernated one is an error.
    async fn seal(&self, name: &str, overlays: &[Layer]) -> Result<(), HostError>;

    /// Waits for the copies that were last begun. It fails unless they are whole.
    async fn await_copies(&self, name: &str, progress: Progress) -> Result<(), HostError>;

    /// Writes the layer's data into its base, and has all that used the layer use the base. The layer's file stays, and
    /// the files involved are left writable. Wherever it is cut off, every chain reads as before.
    async fn merge_layers(&self, name: &str, merge: &Merge, progress: Progress) -> Result<(), HostError>;

    /// Ends what a [`Host::merge_layers`] that failed or was dropped has left running.
    async fn abort_merge(&self, name: &str, merge: &Merge) -> Result<(), HostError>;

    /// Makes one qcow2 file of a sealed layer's chain, keeps that as an upload, and gives its digest.
    async fn flatten(&self, layer: &HostPath) -> Result<Digest, HostError>;

    /// The files directly in a folder. One that is missing has none.
    async fn list_folder(&self, folder: &HostPath) -> Result<Vec<HostPath>, HostError>;

    async fn open_file(&self, path: &HostPath, view: View) -> Result<Box<dyn OpenFile>, HostError>;

    // Inside a guest.

    /// Whether the guest agent answers, and says that the guest's filesystems are not frozen.
    async fn can_freeze(&self, name: &str) -> bool;

    /// After an error, the guest may be frozen all the same, or may yet freeze.
    async fn freeze(&self, name: &str) -> Result<(), HostError>;

    /// Says whether any filesystem was frozen. With no guest there is nothing to thaw.
    async fn thaw(&self, name: &str) -> Result<bool, HostError>;

    async fn agent_answers(&self, name: &str) -> bool;

    async fn addresses(&self, name: &str, live: &Definition) -> Vec<GuestAddress>;

    /// The targets of the drives that the guest has mounted a filesystem from, each with one mount point. `None` if no
    /// guest agent answers soon, or if it reports a mount that may lie on a drive and does not say on which.
    async fn mounted_drives(&self, name: &str, live: &Definition) -> Option<BTreeMap<String, String>>;

    /// Says which readiness check does not hold now. `None` means that all of them hold. It leaves cloud-init out.
    async fn not_ready(&self, name: &str, live: &Definition, ready: &Ready) -> Result<Option<String>, HostError>;

    /// What the guest agent and the console say of cloud-init. `final_message` is the one in the guest's user-data.
    async fn cloud_init(&self, name: &str, live: &Definition, final_message: Option<&str>) -> Evidence;

    /// Has the guest agent run the script that reads the secrets CD again. The error says why it did not.
    async fn refresh_secrets(&self, name: &str, windows: bool) -> Result<(), HostError>;

    /// A port has one user at a time. `take_over` ends the present one's session.
    async fn open_serial_port(&self, name: &str, take_over: bool) -> Result<SerialPort, HostError>;

    async fn read_console_log(&self, log: &HostPath, part: LogPart) -> Result<LogText, HostError>;

    /// Connects to a TCP port of this guest, and never of anybody else, whatever address the guest claims.
    async fn connect(
        &self,
        name: &str,
        live: &Definition,
        port: NonZeroU16,
    ) -> Result<Box<dyn Connection>, ConnectError>;

    /// Closes the ports on the host that an agent has left open to these domains, when it was killed while connecting.
    async fn close_forgotten_ports(&self, uuids: &[String]) -> Result<(), HostError>;

    /// Runs a caller's program. This one wait has no limit, and dropping it ends the program.
    async fn run_in_guest(&self, name: &str, os: GuestOs, command: GuestCommand) -> Result<Finished, GuestError>;

    async fn open_guest_file(&self, name: &str, path: &str) -> Result<GuestFile, GuestError>;

    async fn create_guest_file(&self, name: &str, file: &NewGuestFile) -> Result<Box<dyn GuestWriter>, GuestError>;

    // Files.

    /// Looks at all paths at once, and leaves their filesystems out. What cannot be read stays unknown.
    async fn inspect(&self, wanted: &BTreeMap<HostPath, Look>) -> Result<BTreeMap<HostPath, File>, HostError>;

    /// The slow half of a look: adds the filesystems to the files that were wanted with them.
    async fn add_filesystems(&self, wanted: &BTreeMap<HostPath, Look>, files: &mut BTreeMap<HostPath, File>);

    async fn change_files(&self, action: &FileAction, progress: Progress) -> Result<(), HostError>;

    /// Removes a file that Hostler made, a stored one too. The caller has seen that nothing refers to it.
    async fn remove_file(&self, path: &HostPath) -> Result<(), HostError>;

    /// Removes a folder if it is empty.
    async fn prune_folder(&self, folder: &HostPath);

    /// Whether no guest has written to a managed disk. One that is missing is blank.
    async fn is_blank(&self, path: &HostPath) -> Result<bool, HostError>;

    /// Reads [`DESCRIPTION_FILE`] in a workspace's folder.
    async fn read_description(&self, folder: &HostPath) -> Result<DescriptionFile, HostError>;

    /// Replaces the description in one step, or with `None` removes it. It never makes the folder.
    async fn write_description(&self, folder: &HostPath, text: Option<String>) -> Result<(), HostError>;

    // The image store and the ISO catalogue.

    /// All that is on the two shelves.
    async fn stored(&self) -> BTreeMap<(Shelf, Digest), StoredFile>;

    /// Where a stored image or ISO lies, if it is there.
    async fn stored_link(&self, shelf: Shelf, digest: &Digest) -> Option<Link>;

    /// Whether a stored image or ISO still holds what was stored. `None` if it is not there.
    async fn check_stored(
        &self,
        shelf: Shelf,
        digest: &Digest,
        scrutiny: Scrutiny,
    ) -> Result<Option<Integrity>, HostError>;

    /// The digest of an image at `path`. For one that is built on others, it covers them all.
    async fn digest_of(&self, path: &HostPath) -> Result<Digest, HostError>;

    /// Downloads a checksum list. One that is over the limit for those, or that takes long, is an error.
    async fn download_checksum_list(&self, url: &hostler_core::spec::Url) -> Result<Vec<u8>, HostError>;

    /// Keeps what `content` yields as an upload and gives its digest, unless another was expected. `content` may block.
    async fn receive_upload(
        &self,
        expected: Option<Digest>,
        content: Box<dyn Read + Send>,
    ) -> Result<Digest, HostError>;

    async fn has_upload(&self, digest: &Digest) -> bool;

    /// Removes one of the uploads with this digest.
    async fn discard_upload(&self, digest: &Digest);

    /// For an upload that its put has not used. It still serves, but the next one with this digest takes its place.
    async fn keep_upload_as_spare(&self, digest: &Digest);

    async fn clear_scratch(&self, what: Scratch);
}

/// How a file's bytes are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    AsItIs,
    /// A qcow2 file, with zeros in place of its backing file's name.
    WithoutBacking,
}

/// A file that can be read even after it has been removed. Its methods block.
pub trait OpenFile: Send {
    fn length(&self) -> u64;

    /// Differs for each file, and once the file has been written to.
    fn version(&self) -> std::io::Result<String>;

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> std::io::Result<()>;
}

/// The file in which a managed workspace's folder describes it.
pub const DESCRIPTION_FILE: &str = "workspace.json";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DescriptionFile {
    Absent,
    Untrusted(Flaw),
    Text(String),
}

/// Why a description may have been written by somebody other than the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("another user owns its folder, or may write to it")]
    ForeignFolder,
    #[error("another user owns it, or may write to it")]
    ForeignFile,
    #[error("it is a symbolic link, or no regular file")]
    NotAPlainFile,
}

/// Something happened to a domain or, with no name, to the connection.
#[derive(Clone, Debug)]
pub struct Wakeup {
    pub domain: Option<String>,
    /// The domain started, stopped, was paused or the like.
    pub is_lifecycle: bool,
    /// The state that it went into, if the event tells. It may have left that state since.
    pub entered: Option<State>,
}

pub struct ListedDomain {
    pub name: Arc<str>,
    pub uuid: Arc<str>,
    pub state: State,
    pub cpus: u32,
    pub memory: Size,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub cpus: u32,
    /// How many of them were at work over a short moment.
    pub busy_cpus: f64,
    pub memory: Size,
    /// Without the caches, which the kernel gives up when it needs to.
    pub used_memory: Size,
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub total: Size,
    pub used: Size,
    /// What QEMU can still write. It leaves out the part that is kept for root.
    pub free: Size,
}

/// When libvirt checks a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// As it is defined. The answer is exact, but for a clash with another domain's name or UUID.
    Define,
    /// As a guest is started from it. The answer leaves out NICs, host devices, and all that only QEMU checks.
    Boot,
}

/// What undefining a domain does with its TPM's state, and with a console log that Hostler has put among libvirt's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TpmState {
    Keep,
    Delete,
}

pub struct MediumChange<'a> {
    pub drive: &'a str,
    /// `None` ejects.
    pub file: Option<&'a HostPath>,
    /// The drive's whole element, with the new file.
    pub element: &'a str,
    /// Opens a tray that the guest has locked.
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swap {
    Done,
    TrayLocked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestAddress {
    pub mac: String,
    pub address: IpAddr,
}

/// An open serial port. Dropping `input` closes it, and `output` ends when it has closed.
pub struct SerialPort {
    pub input: mpsc::Sender<Vec<u8>>,
    pub output: mpsc::Receiver<Vec<u8>>,
}

#[derive(Clone, Copy, Debug)]
pub enum LogPart {
    ThisBoot,
    PreviousBoot,
    /// What the log has gained since an earlier [`LogText::end`].
    Since(u64),
}

pub struct LogText {
    pub bytes: Vec<u8>,
    /// The offset to go on from.
    pub end: u64,
}

/// Where a copy reports its bytes done, and their total or 0.
pub type Progress = watch::Sender<(u64, u64)>;

pub struct StoredFile {
    /// The size that a guest sees.
    pub size: Size,
    pub created: SystemTime,
    /// Of what was supplied, if a download of it has been verified by this.
    pub sha512: Option<hostler_core::names::Sha512>,
}

/// How closely to check a stored file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scrutiny {
    /// It is read only if it has been written to.
    Quick,
    /// It is read in any case, which also finds what a failing disk has done.
    Full,
}

/// Which temporary files to remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scratch {
    /// The uploads, once none has arrived for an hour.
    OldUploads,
    /// Those, and all that an earlier run of the agent left half written. Only for start-up, when it also makes the
    /// stored files of an earlier version read-only.
    Leftovers,
}
