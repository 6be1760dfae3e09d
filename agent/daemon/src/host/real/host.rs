//! Puts the parts of the real host together, and hands each call of the trait to the part whose job it is.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hostler_core::capabilities::{Capabilities, Network};
use hostler_core::domain::{Definition, Domain, Pause, State};
use hostler_core::layers::Layer;
use hostler_core::merge::Merge;
use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::{File, HostConfig, Integrity, Inventory, Link, Look};
use hostler_core::plan::{DomainAction, FileAction, StateSource};
use hostler_core::policy::Method;
use hostler_core::power::Sighting;
use hostler_core::record::{Record, Shelf};
use hostler_core::session::GuestCommand;
use hostler_core::spec::{GuestOs, Ready};
use hostler_core::units::Size;
use tokio::sync::broadcast;

use super::bounded::BoundedCalls;
use super::capabilities::CapabilityCache;
use super::console::ConsoleLogs;
use super::copies::Copier;
use super::description::DescriptionFiles;
use super::domains::Domains;
use super::guest_agent::GuestAgent;
use super::handover::Handover;
use super::inside::{self, Channel, GuestPorts};
use super::inspector::Inspector;
use super::inventory::InventoryCache;
use super::layers::LayerFiles;
use super::libvirt::{Connections, CounterReader, LibvirtEvents, Monitor, Queries, SerialPorts, Surveyor, Validator};
use super::readiness::Readiness;
use super::scratch::ScratchFolder;
use super::store::{Delivery, Shelved, Store};
use super::volumes::Volumes;
use super::{open_file, paths, usage};
use crate::host::cloud_init::Evidence;
use crate::host::contract::{
    DescriptionFile, GuestAddress, Host, ListedDomain, LogPart, LogText, MediumChange, Moment, OpenFile, Progress,
    Scratch, Scrutiny, SerialPort, Space, StoredFile, Swap, TpmState, Usage, View, Wakeup,
};
use crate::host::counters::Counters;
use crate::host::error::HostError;
use crate::host::inside::{ConnectError, Connection, Finished, GuestError, GuestFile, GuestWriter, NewGuestFile};
use crate::sync::blocking;

pub struct RealHostOptions {
    /// Its paths may have symlinks. The host resolves them.
    pub config: HostConfig,
    /// Of libvirt.
    pub uri: String,
    /// How long one disk may take to be inspected.
    pub probe_timeout: Duration,
    /// Of an upload or a download, and of an image once it is decompressed.
    pub largest_file: Size,
}

pub struct RealHost {
    config: Arc<HostConfig>,
    events: LibvirtEvents,
    queries: Queries,
    surveyor: Surveyor,
    validator: Validator,
    counters: CounterReader,
    capabilities: Arc<CapabilityCache>,
    inventory: InventoryCache,
    domains: Domains,
    guest_agent: GuestAgent,
    guest_ports: GuestPorts,
    readiness: Readiness,
    serial_ports: SerialPorts,
    console_logs: ConsoleLogs,
    inspector: Inspector,
    volumes: Volumes,
    layers: LayerFiles,
    copier: Copier,
    calls: BoundedCalls,
    handover: Handover,
    descriptions: DescriptionFiles,
    store: Store,
    scratch: ScratchFolder,
}

impl RealHost {
    /// It changes nothing and does not connect yet. It blocks briefly, to resolve the symlinks in the paths.
    pub fn new(options: RealHostOptions) -> Self {
        let RealHostOptions {
            config,
            uri,
            probe_timeout,
            largest_file,
        } = options;
        let config = Arc::new(without_symlinks(config));
        let state_dir = config.state_dir.clone();

        let connections = Connections::new(&uri);
        let events = LibvirtEvents::new(&uri);
        let queries = Queries::new(connections.clone());
        let surveyor = Surveyor::new(&uri, connections.clone(), events.clone());
        let capabilities = Arc::new(CapabilityCache::new(queries.clone(), events.clone()));
        let monitor = Monitor::new(connections.clone());
        let guest_agent = GuestAgent::new(monitor.clone(), queries.clone());

        let calls = BoundedCalls::default();
        let scratch = ScratchFolder::new(&state_dir);
        let store = Store::new(config.clone(), scratch.clone(), calls.clone(), largest_file);
        let volumes = Volumes::new(calls.clone(), scratch.clone(), store.clone());
        let layers = LayerFiles::new(calls.clone(), volumes.clone());
        let copier = Copier {
            calls: calls.clone(),
            volumes: volumes.clone(),
            store: store.clone(),
            scratch: scratch.clone(),
        };
        let console_logs = ConsoleLogs::new(calls.clone(), state_dir.clone());

        Self {
            inventory: InventoryCache::new(surveyor.clone(), calls.clone(), state_dir, probe_timeout),
            domains: Domains::new(
                &uri,
                &connections,
                events.clone(),
                console_logs.clone(),
                volumes.clone(),
                layers.clone(),
                copier.clone(),
            ),
            readiness: Readiness::new(guest_agent.clone(), console_logs.clone()),
            guest_ports: GuestPorts::new(guest_agent.clone(), queries.clone(), monitor),
            validator: Validator::new(connections.clone()),
            counters: CounterReader::new(connections.clone()),
            serial_ports: SerialPorts::new(connections),
            inspector: Inspector::new(config.clone(), calls.clone(), capabilities.clone(), probe_timeout),
            handover: Handover::new(calls.clone(), capabilities.clone(), store.clone()),
            descriptions: DescriptionFiles::new(calls.clone(), probe_timeout),
            calls,
            layers,
            copier,
            config,
            events,
            queries,
            surveyor,
            capabilities,
            guest_agent,
            console_logs,
            volumes,
            store,
            scratch,
        }
    }

    fn channel_to(&self, name: &str) -> Channel {
        Channel::new(self.guest_agent.clone(), name)
    }

    fn is_tpm_state(&self, path: &HostPath) -> bool {
        self.config.tpm_folder.iter().any(|folder| path.is_under(folder))
    }

    /// Whether each stored file holds what was stored. It changes nothing, so it can run beside the agent.
    pub async fn audit_store(&self, scrutiny: Scrutiny) -> Vec<(Shelved, io::Result<Integrity>)> {
        self.store.audit(scrutiny).await
    }
}

fn without_symlinks(config: HostConfig) -> HostConfig {
    let real = |path: &HostPath| paths::real_path(path).unwrap_or_else(|| path.clone());
    HostConfig {
        state_dir: real(&config.state_dir),
        allowed_paths: config.allowed_paths.iter().map(real).collect(),
        ..config
    }
}

#[async_trait]
impl Host for RealHost {
    fn config(&self) -> &HostConfig {
        &self.config
    }

    async fn boot_id(&self) -> String {
        // The line's end stays, since the state folder of an earlier version has the id with it.
        let read = || std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        blocking(read).await.unwrap_or_default()
    }

    async fn capabilities(&self) -> Result<Arc<Capabilities>, HostError> {
        self.capabilities.current().await
    }

    async fn fresh_capabilities(&self) -> Result<Arc<Capabilities>, HostError> {
        self.capabilities.fresh().await
    }

    async fn usage(&self) -> Result<Usage, HostError> {
        usage::measure().await
    }

    async fn space(&self, path: &HostPath) -> Result<Space, HostError> {
        self.inspector.space(path).await
    }

    async fn listen(&self) {
        self.events.listen().await;
    }

    fn wakeups(&self) -> broadcast::Receiver<Wakeup> {
        self.events.wakeups()
    }

    async fn state(&self, name: &str) -> Result<(State, Option<Pause>), HostError> {
        self.queries.state(name).await
    }

    async fn sighting(&self, name: &str) -> Result<Sighting, HostError> {
        self.queries.sighting(name).await
    }

    async fn domain(&self, name: &str) -> Result<Option<Domain>, HostError> {
        self.queries.domain(name).await
    }

    async fn running(&self, name: &str) -> Result<Option<Definition>, HostError> {
        self.queries.running(name).await
    }

    async fn persistent(&self, name: &str) -> Result<Option<Definition>, HostError> {
        self.queries.persistent(name).await
    }

    async fn list(&self) -> Result<Vec<ListedDomain>, HostError> {
        self.surveyor.list().await
    }

    async fn counters(&self, name: &str) -> Result<Option<Counters>, HostError> {
        self.counters.read(name).await
    }

    async fn networks(&self) -> Result<Option<BTreeMap<String, bool>>, HostError> {
        self.queries.networks().await
    }

    async fn network(&self, name: &str) -> Result<Option<Network>, HostError> {
        self.queries.network(name).await
    }

    async fn pool_folder(&self, pool: &str) -> Result<Option<HostPath>, HostError> {
        self.queries.pool_folder(pool).await
    }

    async fn locked_trays(&self, name: &str, live: &Definition) -> Option<BTreeSet<String>> {
        self.domains.locked_trays(name, live).await
    }

    async fn save_blockers(&self, name: &str) -> Vec<String> {
        self.domains.save_blockers(name).await
    }

    async fn inventory(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError> {
        self.inventory.current(records).await
    }

    async fn fresh_inventory(&self, records: Vec<Arc<Record>>) -> Result<Inventory, HostError> {
        self.inventory.fresh(&records).await
    }

    async fn validate_definition(&self, definition: &Definition, moment: Moment) -> Result<(), HostError> {
        self.validator.validate(definition, moment).await
    }

    async fn change_domain(&self, name: &str, action: &DomainAction, tpm: TpmState) -> Result<(), HostError> {
        self.domains.change(name, action, tpm).await?;
        // libvirt itself gives a TPM's state to swtpm's user.
        match action {
            DomainAction::ReplaceState { path, source }
                if *source != StateSource::Nothing && !self.is_tpm_state(path) =>
            {
                self.handover.give(vec![path.clone()]).await
            }
            _ => Ok(()),
        }
    }

    async fn ask_to_shut_down(&self, name: &str, method: Method) -> Result<(), HostError> {
        self.domains.ask_to_shut_down(name, method).await
    }

    async fn change_medium(&self, name: &str, change: &MediumChange<'_>) -> Result<Swap, HostError> {
        self.domains.change_medium(name, change).await
    }

    async fn seal(&self, name: &str, overlays: &[Layer]) -> Result<(), HostError> {
        self.domains.chains().seal(name, overlays).await
    }

    async fn await_copies(&self, name: &str, progress: Progress) -> Result<(), HostError> {
        self.domains.chains().await_copies(name, progress).await
    }

    async fn merge_layers(&self, name: &str, merge: &Merge, progress: Progress) -> Result<(), HostError> {
        self.domains.chains().merge(name, merge, progress).await
    }

    async fn abort_merge(&self, name: &str, merge: &Merge) -> Result<(), HostError> {
        self.domains.chains().abort_merge(name, merge).await
    }

    async fn flatten(&self, layer: &HostPath) -> Result<Digest, HostError> {
        self.copier.flatten(layer).await
    }

    async fn list_folder(&self, folder: &HostPath) -> Result<Vec<HostPath>, HostError> {
        self.layers.list_folder(folder).await
    }

    async fn open_file(&self, path: &HostPath, view: View) -> Result<Box<dyn OpenFile>, HostError> {
        self.calls
            .on_file("read", path, move |path| open_file::open(path, view))
            .await
    }

    async fn can_freeze(&self, name: &str) -> bool {
        self.guest_agent.can_freeze(name).await
    }

    async fn freeze(&self, name: &str) -> Result<(), HostError> {
        self.guest_agent.freeze(name).await
    }

    async fn thaw(&self, name: &str) -> Result<bool, HostError> {
        self.guest_agent.thaw(name).await
    }

    async fn agent_answers(&self, name: &str) -> bool {
        self.guest_agent.answers(name).await
    }

    async fn addresses(&self, name: &str, live: &Definition) -> Vec<GuestAddress> {
        self.guest_agent.addresses(name, live).await
    }

    async fn mounted_drives(&self, name: &str, live: &Definition) -> Option<BTreeMap<String, String>> {
        self.guest_agent.mounted_drives(name, live).await
    }

    async fn not_ready(&self, name: &str, live: &Definition, ready: &Ready) -> Result<Option<String>, HostError> {
        self.readiness.first_unmet(name, live, ready).await
    }

    async fn cloud_init(&self, name: &str, live: &Definition, final_message: Option<&str>) -> Evidence {
        self.readiness.cloud_init(name, live, final_message).await
    }

    async fn refresh_secrets(&self, name: &str, windows: bool) -> Result<(), HostError> {
        self.guest_agent.refresh_secrets(name, windows).await
    }

    async fn open_serial_port(&self, name: &str, take_over: bool) -> Result<SerialPort, HostError> {
        self.serial_ports.open(name, take_over).await
    }

    async fn read_console_log(&self, log: &HostPath, part: LogPart) -> Result<LogText, HostError> {
        self.console_logs.read(log, part).await
    }

    async fn connect(
        &self,
        name: &str,
        live: &Definition,
        port: NonZeroU16,
    ) -> Result<Box<dyn Connection>, ConnectError> {
        Ok(Box::new(self.guest_ports.connect(name, live, port).await?))
    }

    async fn close_forgotten_ports(&self, uuids: &[String]) -> Result<(), HostError> {
        if !inside::is_any_port_open().await? {
            return Ok(());
        }
        let mut domains = self.surveyor.list().await?;
        domains.retain(|domain| uuids.iter().any(|uuid| *uuid == *domain.uuid));
        self.guest_ports.close_ports_of(&domains).await
    }

    async fn run_in_guest(&self, name: &str, os: GuestOs, command: GuestCommand) -> Result<Finished, GuestError> {
        inside::programs::run(self.channel_to(name), os, command).await
    }

    async fn open_guest_file(&self, name: &str, path: &str) -> Result<GuestFile, GuestError> {
        inside::files::open(self.channel_to(name), path).await
    }

    async fn create_guest_file(&self, name: &str, file: &NewGuestFile) -> Result<Box<dyn GuestWriter>, GuestError> {
        inside::files::create(self.channel_to(name), file).await
    }

    async fn inspect(&self, wanted: &BTreeMap<HostPath, Look>) -> Result<BTreeMap<HostPath, File>, HostError> {
        self.inspector.inspect(wanted).await
    }

    async fn add_filesystems(&self, wanted: &BTreeMap<HostPath, Look>, files: &mut BTreeMap<HostPath, File>) {
        self.inspector.add_filesystems(wanted, files).await;
    }

    async fn change_files(&self, action: &FileAction, progress: Progress) -> Result<(), HostError> {
        match action {
            FileAction::Store {
                shelf,
                digest,
                source,
                format,
            } => {
                let delivery = Delivery {
                    shelf: *shelf,
                    digest: digest.clone(),
                    source: source.clone(),
                    format: *format,
                };
                self.store.put(delivery, progress).await
            }
            FileAction::MakeFolder(path) => self.volumes.make_folder(path).await,
            FileAction::RemoveFolder(path) => self.volumes.remove_folder(path).await,
            FileAction::CreateRoot {
                path,
                image,
                size,
                clone,
            } => self.volumes.create_root(path, image, *size, *clone).await,
            FileAction::CreateDisk { path, format, size } => self.volumes.create_disk(path, *format, *size).await,
            FileAction::WriteMedium { path, label, files } => self.volumes.write_medium(path, label, files).await,
            FileAction::WriteFile { path, content } => self.volumes.write_file(path, content).await,
            FileAction::CreateOverlay(layer) => self.layers.create_overlay(layer).await,
            FileAction::LinkLayer { path, from } => self.layers.link(path, from).await,
            FileAction::ImportLayer {
                path,
                upload,
                backing,
                largest,
            } => self.copier.import(path, upload, backing, *largest).await,
            FileAction::CopyFile { path, from } => self.copier.copy_file(path, from).await,
            FileAction::CopyDisk(copy) => self.copier.copy_disk(copy).await,
            FileAction::PrepareCopy(copy) => self.copier.prepare_copy(copy).await,
            FileAction::Protect(layers) => self.layers.protect(layers).await,
        }?;
        self.handover.after(action).await
    }

    async fn remove_file(&self, path: &HostPath) -> Result<(), HostError> {
        self.volumes.remove_file(path).await?;
        self.store.forget(path).await;
        Ok(())
    }

    async fn prune_folder(&self, folder: &HostPath) {
        self.volumes.prune_folder(folder).await;
    }

    async fn is_blank(&self, path: &HostPath) -> Result<bool, HostError> {
        self.volumes.is_blank(path).await
    }

    async fn read_description(&self, folder: &HostPath) -> Result<DescriptionFile, HostError> {
        self.descriptions.read(folder).await
    }

    async fn write_description(&self, folder: &HostPath, text: Option<String>) -> Result<(), HostError> {
        self.descriptions.write(folder, text).await
    }

    async fn stored(&self) -> BTreeMap<(Shelf, Digest), StoredFile> {
        self.store.list().await
    }

    async fn stored_link(&self, shelf: Shelf, digest: &Digest) -> Option<Link> {
        self.store.link(shelf, digest).await
    }

    async fn check_stored(
        &self,
        shelf: Shelf,
        digest: &Digest,
        scrutiny: Scrutiny,
    ) -> Result<Option<Integrity>, HostError> {
        self.store.check(shelf, digest, scrutiny).await
    }

    async fn digest_of(&self, path: &HostPath) -> Result<Digest, HostError> {
        self.store.digest_of(path).await
    }

    async fn download_checksum_list(&self, url: &hostler_core::spec::Url) -> Result<Vec<u8>, HostError> {
        self.store.download_checksum_list(url).await
    }

    async fn receive_upload(
        &self,
        expected: Option<Digest>,
        content: Box<dyn Read + Send>,
    ) -> Result<Digest, HostError> {
        self.store.receive_upload(expected, content).await
    }

    async fn has_upload(&self, digest: &Digest) -> bool {
        self.scratch.has_upload(digest).await
    }

    async fn discard_upload(&self, digest: &Digest) {
        self.scratch.discard_upload(digest).await;
    }

    async fn keep_upload_as_spare(&self, digest: &Digest) {
        self.scratch.keep_as_spare(digest).await;
    }

    async fn clear_scratch(&self, what: Scratch) {
        self.scratch.clear(what).await;
        if what == Scratch::Leftovers {
            self.store.tidy().await;
        }
    }
}
