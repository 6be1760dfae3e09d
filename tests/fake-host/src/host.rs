//! The fake host: the host trait, and the way to each group of controls.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hostler_core::capabilities::{Accelerator, Capabilities, Network};
use hostler_core::domain::{Definition, Domain, Pause, State};
use hostler_core::layers::Layer;
use hostler_core::merge::Merge;
use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::{File, HostConfig, Integrity, Inventory, Link, Look};
use hostler_core::plan::{Action, DomainAction, FileAction};
use hostler_core::policy::Method;
use hostler_core::power::Sighting;
use hostler_core::record::{Record, Shelf};
use hostler_core::session::GuestCommand;
use hostler_core::spec::{GuestOs, Ready};
use hostler_core::units::{Size, Span};
use hostlerd::host::cloud_init::Evidence;
use hostlerd::host::counters::Counters;
use hostlerd::host::inside::{ConnectError, Connection, Finished, GuestError, GuestFile, GuestWriter, NewGuestFile};
use hostlerd::host::{
    DESCRIPTION_FILE, DescriptionFile, GuestAddress, Host, HostError, ListedDomain, LogPart, LogText, MediumChange,
    Moment, OpenFile, Progress, Scratch, Scrutiny, SerialPort, Space, StoredFile, Swap, TpmState, Usage, View, Wakeup,
};
use tokio::sync::broadcast;
use tokio::time::{Instant, timeout_at};

use crate::actions;
use crate::controls::{Files, GuestControl, Libvirtd, Virsh};
use crate::file::FakeFile;
use crate::hang::{Call, Hang, Hangs};
use crate::machine::{
    Daemon, Guest, Machine, chains, console, description, devices, inside, inspect, inventory, layers, readiness,
    volumes,
};
use crate::shared::Shared;

/// A host in memory. The crate's documentation shows how to use it.
pub struct FakeHost {
    config: Arc<HostConfig>,
    shared: Shared,
    hangs: Hangs,
    probe_timeout: Duration,
}

impl FakeHost {
    /// It has no domain, the active network `default`, the allowed folders and an empty state folder.
    pub fn new(config: impl Into<Arc<HostConfig>>) -> Self {
        let config = config.into();
        Self {
            shared: Shared::new(Machine::new(config.clone())),
            config,
            hangs: Hangs::default(),
            probe_timeout: Duration::from_secs(10),
        }
    }

    /// The state folder is `/state`, clients may name the files below `/srv`, and no pattern adopts a domain.
    pub fn default_config() -> HostConfig {
        HostConfig {
            hostname: "fake".to_owned(),
            state_dir: "/state".parse().expect("an absolute path"),
            allowed_paths: vec!["/srv".parse().expect("an absolute path")],
            adopt: Vec::new(),
            kept_roots: 1,
            accelerator: Accelerator::Auto,
            tpm_folder: Some("/tpm".parse().expect("an absolute path")),
        }
    }

    /// How long a look waits for a path that hangs. The default is the agent's, 10 seconds.
    #[must_use]
    pub fn with_probe_timeout(self, probe_timeout: Duration) -> Self {
        Self { probe_timeout, ..self }
    }

    /// A copy that shares nothing with this host. No call hangs on it, and nobody listens to it.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self {
            config: self.config.clone(),
            shared: Shared::new(self.shared.with(|machine| machine.clone())),
            hangs: Hangs::default(),
            probe_timeout: self.probe_timeout,
        }
    }

    pub fn files(&self) -> Files<'_> {
        Files::new(&self.shared)
    }

    pub fn virsh(&self) -> Virsh<'_> {
        Virsh::new(&self.shared)
    }

    pub fn guest<'a>(&'a self, name: &'a str) -> GuestControl<'a> {
        GuestControl::new(&self.shared, name)
    }

    pub fn libvirtd(&self) -> Libvirtd<'_> {
        Libvirtd::new(&self.shared)
    }

    /// Changes what the host can do, which at first is everything. The agent sees it when it next reads them.
    pub fn change_capabilities(&self, change: impl FnOnce(&mut Capabilities)) {
        self.shared.with(|machine| change(&mut machine.abilities.actual));
    }

    /// Ends every active guest without an event, and changes the boot id. Saved memory and files stay.
    pub fn reboot(&self) {
        self.shared.with(|machine| {
            machine.reboots += 1;
            machine.domains.reboot(&mut machine.files);
        });
    }

    /// Holds up every such call from now on, until the result is released or dropped.
    pub fn hang(&self, call: Call) -> Hang {
        self.hangs.add(call)
    }

    /// Whether a look that began at `began` gets its answer within the probe timeout.
    async fn answers_in_time(&self, call: &Call, began: Instant) -> bool {
        if !self.hangs.holds_up(call) {
            return true;
        }
        let answered = timeout_at(began + self.probe_timeout, self.hangs.pass(call)).await;
        answered.is_ok()
    }

    fn no_answer_from(&self, path: &HostPath) -> String {
        let limit = Span(self.probe_timeout);
        format!("{path} did not answer within {limit}; its mount may be hung")
    }

    /// Asks the guest that has a QEMU process. `None` if there is none, or if libvirtd is away.
    async fn ask_guest<T>(&self, name: &str, question: impl FnOnce(&Guest) -> T) -> Option<T> {
        let ask = |machine: &mut Machine| Ok(machine.domains.active_guest(name).map(question));
        self.shared.call(ask).await.ok().flatten()
    }
}

#[async_trait]
impl Host for FakeHost {
    fn config(&self) -> &HostConfig {
        &self.config
    }

    async fn boot_id(&self) -> String {
        self.shared.with(|machine| format!("boot-{}", machine.reboots))
    }

    async fn capabilities(&self) -> Result<Arc<Capabilities>, HostError> {
        self.shared.call(|machine| Ok(machine.abilities.current())).await
    }

    async fn fresh_capabilities(&self) -> Result<Arc<Capabilities>, HostError> {
        self.shared.with(|machine| machine.abilities.forget());
        self.capabilities().await
    }

    async fn usage(&self) -> Result<Usage, HostError> {
        Ok(Usage {
            cpus: 16,
            busy_cpus: 1.5,
            memory: Size::mib(64 << 10),
            used_memory: Size::mib(8 << 10),
        })
    }

    async fn space(&self, _: &HostPath) -> Result<Space, HostError> {
        let free = self.shared.with(|machine| machine.files.free());
        let used = Size::mib(10 << 10);
        Ok(Space {
            total: Size(free.0 + used.0),
            used,
            free,
        })
    }

    async fn listen(&self) {
        self.shared.listen().await;
    }

    fn wakeups(&self) -> broadcast::Receiver<Wakeup> {
        self.shared.wakeups()
    }

    async fn state(&self, name: &str) -> Result<(State, Option<Pause>), HostError> {
        self.shared.call(|machine| Ok(machine.domains.state(name))).await
    }

    async fn sighting(&self, name: &str) -> Result<Sighting, HostError> {
        let look = |machine: &mut Machine| Ok(machine.domains.get(name).map(|domain| domain.sighting()));
        let sighting = self.shared.call(look).await?;
        Ok(sighting.unwrap_or(Sighting::of_state(State::Absent)))
    }

    async fn domain(&self, name: &str) -> Result<Option<Domain>, HostError> {
        let describe = |machine: &mut Machine| Ok(machine.domains.get(name).map(|domain| domain.report()));
        self.shared.call(describe).await
    }

    async fn running(&self, name: &str) -> Result<Option<Definition>, HostError> {
        let describe = |machine: &mut Machine| Ok(machine.domains.active_guest(name).map(Guest::report));
        self.shared.call(describe).await
    }

    async fn persistent(&self, name: &str) -> Result<Option<Definition>, HostError> {
        Ok(self.domain(name).await?.map(|domain| domain.persistent))
    }

    async fn list(&self) -> Result<Vec<ListedDomain>, HostError> {
        let list = |machine: &mut Machine| {
            let listed = machine.domains.all().map(|(name, domain)| {
                let definition = domain.active_guest().map_or(&*domain.definition, Guest::definition);
                ListedDomain {
                    name: name.clone(),
                    uuid: definition.uuid.as_str().into(),
                    state: domain.state(),
                    cpus: definition.cpus,
                    memory: definition.memory,
                }
            });
            Ok(listed.collect())
        };
        self.shared.call(list).await
    }

    async fn counters(&self, name: &str) -> Result<Option<Counters>, HostError> {
        let read = |machine: &mut Machine| Ok(machine.domains.active_guest(name).map(Guest::counters));
        self.shared.call(read).await
    }

    async fn networks(&self) -> Result<Option<BTreeMap<String, bool>>, HostError> {
        let list = |machine: &mut Machine| Ok(machine.domains.networks().cloned());
        self.shared.call(list).await
    }

    async fn network(&self, name: &str) -> Result<Option<Network>, HostError> {
        self.shared.call(|machine| Ok(machine.domains.network(name))).await
    }

    async fn pool_folder(&self, pool: &str) -> Result<Option<HostPath>, HostError> {
        let find = |machine: &mut Machine| Ok(machine.domains.pool_folder(pool).cloned());
        self.shared.call(find).await
    }

    async fn locked_trays(&self, name: &str, _live: &Definition) -> Option<BTreeSet<String>> {
        self.ask_guest(name, Guest::locked_trays).await
    }

    async fn save_blockers(&self, name: &str) -> Vec<String> {
        self.ask_guest(name, Guest::save_blockers).await.unwrap_or_default()
    }

    async fn inventory(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError> {
        self.hangs.pass(&Call::Inventory).await;
        let take = |machine: &mut Machine| Ok(inventory::take(&machine.domains, &machine.files, &records));
        self.shared.call(take).await
    }

    async fn fresh_inventory(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError> {
        self.inventory(records).await
    }

    async fn validate_definition(&self, definition: &Definition, moment: Moment) -> Result<(), HostError> {
        let validate = |machine: &mut Machine| machine.domains.validate(definition, moment);
        self.shared.call(validate).await
    }

    async fn change_domain(&self, name: &str, action: &DomainAction, tpm: TpmState) -> Result<(), HostError> {
        let kind = Action::Domain(action.clone()).kind().as_str();
        self.hangs.pass(&Call::Domain(kind, name.to_owned())).await;
        actions::apply(&self.shared, name, action, tpm).await
    }

    async fn ask_to_shut_down(&self, name: &str, method: Method) -> Result<(), HostError> {
        actions::ask_to_shut_down(&self.shared, name, method).await
    }

    async fn change_medium(&self, name: &str, change: &MediumChange<'_>) -> Result<Swap, HostError> {
        self.hangs.pass(&Call::Domain("change-medium", name.to_owned())).await;
        let swap = |machine: &mut Machine| devices::change_medium(&mut machine.domains, &machine.files, name, change);
        self.shared.call(swap).await
    }

    async fn seal(&self, name: &str, overlays: &[Layer]) -> Result<(), HostError> {
        self.shared.call(|machine| chains::seal(machine, name, overlays)).await
    }

    async fn await_copies(&self, name: &str, _: Progress) -> Result<(), HostError> {
        self.shared.call(|machine| chains::check_copies(machine, name)).await
    }

    async fn merge_layers(&self, name: &str, merge: &Merge, _: Progress) -> Result<(), HostError> {
        self.shared
            .call(|machine| chains::write_into_base(machine, name, merge))
            .await?;
        self.hangs.pass(&Call::HalfOfMerge).await;
        self.shared
            .call(|machine| chains::leave_layer(machine, name, merge))
            .await?;
        self.hangs.pass(&Call::EndOfMerge).await;
        Ok(())
    }

    async fn abort_merge(&self, _: &str, _: &Merge) -> Result<(), HostError> {
        self.shared.call(|_| Ok(())).await
    }

    async fn flatten(&self, layer: &HostPath) -> Result<Digest, HostError> {
        self.shared.with(|machine| {
            let flat = layers::flattened(&machine.files, layer)?;
            machine.store.receive(&mut machine.files, None, flat)
        })
    }

    async fn list_folder(&self, folder: &HostPath) -> Result<Vec<HostPath>, HostError> {
        Ok(self.shared.with(|machine| layers::list_folder(&machine.files, folder)))
    }

    async fn open_file(&self, path: &HostPath, view: View) -> Result<Box<dyn OpenFile>, HostError> {
        self.shared.with(|machine| layers::open(&machine.files, path, view))
    }

    async fn can_freeze(&self, name: &str) -> bool {
        self.ask_guest(name, |guest| guest.agent_answers() && !guest.is_frozen)
            .await
            == Some(true)
    }

    async fn freeze(&self, name: &str) -> Result<(), HostError> {
        self.shared.call(|machine| chains::freeze(machine, name)).await
    }

    async fn thaw(&self, name: &str) -> Result<bool, HostError> {
        self.shared.call(|machine| chains::thaw(machine, name)).await
    }

    async fn agent_answers(&self, name: &str) -> bool {
        self.ask_guest(name, Guest::agent_answers).await == Some(true)
    }

    async fn addresses(&self, name: &str, live: &Definition) -> Vec<GuestAddress> {
        if live.agent_connected {
            self.hangs.pass(&Call::Addresses(name.to_owned())).await;
        }
        let addresses = self.ask_guest(name, |guest| readiness::addresses(guest, live)).await;
        addresses.unwrap_or_default()
    }

    async fn mounted_drives(&self, name: &str, _live: &Definition) -> Option<BTreeMap<String, String>> {
        self.ask_guest(name, Guest::mounted_drives).await.flatten()
    }

    async fn not_ready(&self, name: &str, live: &Definition, ready: &Ready) -> Result<Option<String>, HostError> {
        self.shared.with(|machine| {
            let guest = machine.domains.active_guest(name);
            let reachable = guest.filter(|_| machine.daemon == Daemon::Running);
            readiness::not_ready(reachable, &machine.files, live, ready)
        })
    }

    async fn cloud_init(&self, name: &str, live: &Definition, final_message: Option<&str>) -> Evidence {
        self.shared.with(|machine| {
            let guest = machine.domains.active_guest(name);
            let reachable = guest.filter(|_| machine.daemon == Daemon::Running);
            readiness::cloud_init(reachable, &machine.files, live, final_message)
        })
    }

    async fn refresh_secrets(&self, name: &str, windows: bool) -> Result<(), HostError> {
        let refresh = |machine: &mut Machine| actions::refresh_secrets(machine, name, windows);
        self.shared.call(refresh).await
    }

    async fn open_serial_port(&self, name: &str, take_over: bool) -> Result<SerialPort, HostError> {
        let open = |machine: &mut Machine| machine.domains.active_guest_mut(name)?.open_serial_port(take_over);
        self.shared.call(open).await
    }

    async fn read_console_log(&self, log: &HostPath, part: LogPart) -> Result<LogText, HostError> {
        Ok(self.shared.with(|machine| console::read(&machine.files, log, part)))
    }

    async fn connect(
        &self,
        name: &str,
        live: &Definition,
        port: NonZeroU16,
    ) -> Result<Box<dyn Connection>, ConnectError> {
        self.shared
            .call(|machine| Ok(inside::connect(machine, name, live, port)))
            .await?
    }

    async fn close_forgotten_ports(&self, _: &[String]) -> Result<(), HostError> {
        // No port on this host leads to a guest.
        Ok(())
    }

    async fn run_in_guest(&self, name: &str, _: GuestOs, command: GuestCommand) -> Result<Finished, GuestError> {
        self.shared
            .call(|machine| Ok(inside::run(machine, name, command)))
            .await?
    }

    async fn open_guest_file(&self, name: &str, path: &str) -> Result<GuestFile, GuestError> {
        self.shared
            .call(|machine| Ok(inside::open_file(machine, name, path)))
            .await?
    }

    async fn create_guest_file(&self, name: &str, file: &NewGuestFile) -> Result<Box<dyn GuestWriter>, GuestError> {
        self.shared
            .call(|machine| Ok(inside::create_file(machine, name, file)))
            .await?
    }

    async fn inspect(&self, wanted: &BTreeMap<HostPath, Look>) -> Result<BTreeMap<HostPath, File>, HostError> {
        let began = Instant::now();
        let mut files = BTreeMap::new();
        for (path, look) in wanted {
            let file = if self.answers_in_time(&Call::Inspect(path.to_string()), began).await {
                self.shared
                    .with(|machine| inspect::inspect(&machine.files, path, *look))
            } else {
                File::unknown(path.clone(), self.no_answer_from(path))
            };
            files.insert(path.clone(), file);
        }
        Ok(files)
    }

    async fn add_filesystems(&self, wanted: &BTreeMap<HostPath, Look>, files: &mut BTreeMap<HostPath, File>) {
        let began = Instant::now();
        for (path, file) in files {
            if !inspect::has_filesystems_to_read(file, wanted.get(path)) {
                continue;
            }
            let call = Call::ReadFilesystems(path.to_string());
            if self.answers_in_time(&call, began).await {
                self.shared
                    .with(|machine| inspect::add_filesystems(&machine.files, file));
            } else {
                let limit = Span(self.probe_timeout);
                file.facts.problem = Some(format!("its filesystems could not be read within {limit}"));
            }
        }
    }

    async fn change_files(&self, action: &FileAction, progress: Progress) -> Result<(), HostError> {
        let kind = Action::File(action.clone()).kind().as_str();
        self.hangs.pass(&Call::Files(kind)).await;
        self.shared
            .with(|machine| volumes::apply(&mut machine.files, &mut machine.store, action, &progress))
    }

    async fn remove_file(&self, path: &HostPath) -> Result<(), HostError> {
        self.hangs.pass(&Call::Files("remove-file")).await;
        self.shared.with(|machine| machine.files.remove_file(path))
    }

    async fn prune_folder(&self, folder: &HostPath) {
        self.shared.with(|machine| machine.files.remove_folder_if_empty(folder));
    }

    async fn is_blank(&self, path: &HostPath) -> Result<bool, HostError> {
        Ok(self.files().get(path).is_none_or(|file| file.is_blank()))
    }

    async fn read_description(&self, folder: &HostPath) -> Result<DescriptionFile, HostError> {
        let path = folder.join(DESCRIPTION_FILE);
        if !self
            .answers_in_time(&Call::Inspect(path.to_string()), Instant::now())
            .await
        {
            return Err(HostError::timed_out(self.no_answer_from(&path)));
        }
        Ok(self.shared.with(|machine| description::read(&machine.files, folder)))
    }

    async fn write_description(&self, folder: &HostPath, text: Option<String>) -> Result<(), HostError> {
        self.shared
            .with(|machine| description::write(&mut machine.files, folder, text.as_deref()))
    }

    async fn stored(&self) -> BTreeMap<(Shelf, Digest), StoredFile> {
        self.shared.with(|machine| machine.store.list(&machine.files))
    }

    async fn stored_link(&self, shelf: Shelf, digest: &Digest) -> Option<Link> {
        self.shared.with(|machine| {
            let path = machine.store.find(&machine.files, shelf, digest)?;
            Some(machine.files.link(&path))
        })
    }

    async fn check_stored(
        &self,
        shelf: Shelf,
        digest: &Digest,
        scrutiny: Scrutiny,
    ) -> Result<Option<Integrity>, HostError> {
        Ok(self
            .shared
            .with(|machine| machine.store.check(&machine.files, shelf, digest, scrutiny)))
    }

    async fn digest_of(&self, path: &HostPath) -> Result<Digest, HostError> {
        self.shared
            .with(|machine| machine.store.digest_of(&machine.files, path))
    }

    async fn download_checksum_list(&self, url: &hostler_core::spec::Url) -> Result<Vec<u8>, HostError> {
        self.shared.with(|machine| machine.store.download_checksum_list(url))
    }

    async fn receive_upload(
        &self,
        expected: Option<Digest>,
        mut content: Box<dyn Read + Send>,
    ) -> Result<Digest, HostError> {
        const FAILURE: &str = "cannot take the upload";
        // The reader may wait for a client that runs on this runtime, so this one call needs a thread.
        let read = tokio::task::spawn_blocking(move || {
            let mut bytes = Vec::new();
            content.read_to_end(&mut bytes).map(|_| bytes)
        });
        let bytes = read.await.expect("the reader does not panic");
        let file = FakeFile::with_bytes(bytes.map_err(|cause| HostError::failed(FAILURE).caused_by(cause))?);
        self.shared
            .with(|machine| machine.store.receive(&mut machine.files, expected.as_ref(), file))
            .map_err(|cause| HostError::failed(FAILURE).caused_by(cause))
    }

    async fn has_upload(&self, digest: &Digest) -> bool {
        self.shared
            .with(|machine| machine.store.find_upload(&machine.files, digest).is_some())
    }

    async fn discard_upload(&self, digest: &Digest) {
        self.shared
            .with(|machine| machine.store.discard_upload(&mut machine.files, digest));
    }

    async fn keep_upload_as_spare(&self, digest: &Digest) {
        self.shared
            .with(|machine| machine.store.keep_as_spare(&machine.files, digest));
    }

    async fn clear_scratch(&self, what: Scratch) {
        self.shared
            .with(|machine| machine.store.clear_scratch(&mut machine.files, what));
    }
}
