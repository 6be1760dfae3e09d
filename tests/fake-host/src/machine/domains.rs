//! libvirt's domains, and the calls that define them and change their power. Each refuses what libvirt refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostler_core::capabilities::{Network, NetworkKind};
use hostler_core::domain::{Definition, Drive, Edit, Part, Pause, State, Volumes};
use hostler_core::names::HostPath;
use hostler_core::power::Cause;
use hostler_core::spec::Firmware;
use hostlerd::host::{HostError, Moment, TpmState, Wakeup};
use tokio::time::Instant;

use super::domain::{Counts, Domain};
use super::filesystem::FileSystem;
use super::guest::Guest;
use super::{console, vlans};
use crate::behaviour::Behaviour;
use crate::file::{FakeFile, Role};
use crate::foreign::uuid_for;

#[derive(Clone)]
pub struct Domains {
    by_name: BTreeMap<Arc<str>, Domain>,
    counts: BTreeMap<Arc<str>, Counts>,
    /// The UUIDs for which a TPM has state.
    tpm_states: BTreeSet<String>,
    /// Whether each network is active.
    networks: BTreeMap<String, bool>,
    has_network_daemon: bool,
    /// The networks that do more with tags than NAT does.
    vlan_networks: BTreeMap<String, Network>,
    pools: BTreeMap<String, HostPath>,
    /// A definition with one of these texts in it is rejected at that moment.
    rejected: Vec<(String, Moment)>,
    last_run: u32,
    events: Vec<Wakeup>,
}

impl Default for Domains {
    fn default() -> Self {
        Self {
            by_name: BTreeMap::new(),
            counts: BTreeMap::new(),
            tpm_states: BTreeSet::new(),
            networks: BTreeMap::from([("default".to_owned(), true)]),
            has_network_daemon: true,
            vlan_networks: BTreeMap::new(),
            pools: BTreeMap::new(),
            rejected: Vec::new(),
            last_run: 0,
            events: Vec::new(),
        }
    }
}

/// The error of a call that libvirt refuses.
pub fn refused(action: &str, why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> HostError {
    HostError::failed(format!("libvirt cannot {action}")).caused_by(why)
}

impl Domains {
    pub fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Domain)> {
        self.by_name.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Domain> {
        self.by_name.get(name)
    }

    pub fn existing(&mut self, name: &str) -> Result<&mut Domain, HostError> {
        let domain = self.by_name.get_mut(name);
        domain.ok_or_else(|| HostError::failed("the domain has been undefined"))
    }

    pub fn state(&self, name: &str) -> (State, Option<Pause>) {
        match self.get(name) {
            Some(domain) => (domain.state(), domain.guest.as_ref().and_then(Guest::pause)),
            None => (State::Absent, None),
        }
    }

    pub fn active_guest(&self, name: &str) -> Option<&Guest> {
        self.get(name)?.active_guest()
    }

    pub fn active_guest_mut(&mut self, name: &str) -> Result<&mut Guest, HostError> {
        let guest = self.existing(name)?.guest.as_mut();
        let active = guest.filter(|guest| guest.state().is_active());
        active.ok_or_else(|| HostError::failed("the domain is not running"))
    }

    pub fn counts(&self, name: &str) -> Counts {
        self.counts.get(name).copied().unwrap_or_default()
    }

    pub fn counts_mut(&mut self, name: &str) -> &mut Counts {
        self.counts.entry(name.into()).or_default()
    }

    pub fn has_tpm_state(&self, uuid: &str) -> bool {
        self.tpm_states.contains(uuid)
    }

    pub fn networks(&self) -> Option<&BTreeMap<String, bool>> {
        self.has_network_daemon.then_some(&self.networks)
    }

    pub fn stop_network_daemon(&mut self) {
        self.has_network_daemon = false;
    }

    pub fn set_network(&mut self, name: &str, is_active: bool) {
        self.networks.insert(name.to_owned(), is_active);
    }

    pub fn network(&self, name: &str) -> Option<Network> {
        let nat = Network {
            kind: NetworkKind::Untagged,
            own_tags: BTreeSet::new(),
        };
        let network = self.vlan_networks.get(name).cloned().unwrap_or(nat);
        self.networks.contains_key(name).then_some(network)
    }

    pub fn add_vlan_network(&mut self, name: &str, network: Network) {
        self.set_network(name, true);
        self.vlan_networks.insert(name.to_owned(), network);
    }

    pub fn pool_folder(&self, pool: &str) -> Option<&HostPath> {
        self.pools.get(pool)
    }

    pub fn add_pool(&mut self, pool: &str, folder: HostPath) {
        self.pools.insert(pool.to_owned(), folder);
    }

    pub fn reject(&mut self, text: &str, moment: Moment) {
        self.rejected.push((text.to_owned(), moment));
    }

    /// The checks that depend on nothing but the definition. A boot repeats those that were made at defining it.
    pub fn validate(&self, definition: &Definition, moment: Moment) -> Result<(), HostError> {
        const ACTION: &str = "accept the definition";
        for (text, from) in &self.rejected {
            if (*from == Moment::Define || moment == Moment::Boot) && definition.xml().contains(text) {
                return Err(refused(ACTION, format!("{text} is not supported")));
            }
        }
        let mut targets = BTreeSet::new();
        match definition.drives.iter().find(|drive| !targets.insert(&drive.target)) {
            Some(drive) => Err(refused(ACTION, format!("target '{}' is duplicated", drive.target))),
            None => Ok(()),
        }
    }

    /// Defines a domain, or replaces the persistent definition of the one that has the same name and UUID.
    pub fn define(&mut self, xml: &str) -> Result<(), HostError> {
        let name = name_in(xml)?;
        let mut definition = Definition::parse(xml)?;
        if definition.uuid.is_empty() {
            let uuid = uuid_for(&format!("{name} {}", self.last_run));
            let element = format!("<uuid>{uuid}</uuid>");
            definition = definition.edited(&[Edit::new(Part::all("uuid"), [element])])?;
        }
        self.keep_definition(&name, definition)
    }

    pub fn redefine(&mut self, name: &str, edits: &[Edit]) -> Result<(), HostError> {
        let edited = self.existing(name)?.definition.edited(edits)?;
        self.keep_definition(name, edited)
    }

    fn keep_definition(&mut self, name: &str, definition: Definition) -> Result<(), HostError> {
        self.validate(&definition, Moment::Define)?;
        self.check_identity(name, &definition)
            .map_err(|why| refused("define the domain", why))?;
        let volumes = self.volumes_of(&definition);
        // With no symlinks, the text of an odd path tells where it leads.
        let followed = definition.odd_paths().map(|odd| (odd.clone(), odd.by_text())).collect();
        let definition = Arc::new(definition.with_volumes(volumes).with_followed_paths(followed));
        let domain = self.by_name.entry(name.into());
        let domain = domain.or_insert_with(|| Domain::new(definition.clone()));
        domain.definition = definition;
        domain.is_persistent = true;
        self.announce(name);
        Ok(())
    }

    fn check_identity(&self, name: &str, definition: &Definition) -> Result<(), String> {
        for (other, domain) in &self.by_name {
            let uuid = &domain.definition.uuid;
            let has_same_name = **other == *name;
            let has_same_uuid = *uuid == definition.uuid;
            if has_same_name != has_same_uuid {
                return Err(format!("domain '{other}' already exists with uuid {uuid}"));
            }
        }
        Ok(())
    }

    fn volumes_of(&self, definition: &Definition) -> Volumes {
        let mut paths = Volumes::new();
        for (pool, volume) in definition.drives.iter().filter_map(|drive| drive.volume.clone()) {
            if let Some(folder) = self.pools.get(&pool) {
                let path = folder.join(&volume);
                paths.insert((pool, volume), path);
            }
        }
        paths
    }

    /// A domain whose guest is active becomes transient.
    pub fn undefine(&mut self, name: &str, tpm: TpmState) -> Result<(), HostError> {
        const ACTION: &str = "undefine the domain";
        let domain = self.existing(name)?;
        match domain.state() {
            State::Saved => return Err(refused(ACTION, "it has a managed save image")),
            State::Off if domain.snapshots > 0 => return Err(refused(ACTION, "it has snapshots")),
            State::Off => {
                let uuid = domain.definition.uuid.clone();
                self.by_name.remove(name);
                if tpm == TpmState::Delete {
                    self.tpm_states.remove(&uuid);
                }
            }
            _ => {
                domain.is_persistent = false;
                domain.autostart = false;
            }
        }
        self.announce(name);
        Ok(())
    }

    pub fn rename(&mut self, name: &str, new_name: &str) -> Result<(), HostError> {
        const ACTION: &str = "rename the domain";
        if self.get(new_name).is_some() {
            return Err(refused(ACTION, "a domain has that name"));
        }
        let mut domain = self.existing(name)?.clone();
        if domain.state() != State::Off {
            return Err(refused(ACTION, "it is not shut off"));
        }
        let element = format!("<name>{}</name>", new_name.replace('&', "&amp;").replace('<', "&lt;"));
        domain.definition = Arc::new(domain.definition.edited(&[Edit::new(Part::all("name"), [element])])?);
        self.by_name.remove(name);
        self.by_name.insert(new_name.into(), domain);
        self.announce(name);
        self.announce(new_name);
        Ok(())
    }

    /// Boots a guest, or restores the one whose memory is saved.
    pub fn start(&mut self, files: &mut FileSystem, name: &str) -> Result<(), HostError> {
        let domain = self.existing(name)?.clone();
        let definition = domain.guest.as_ref().map_or(&*domain.definition, Guest::definition);
        let action = match domain.state() {
            State::Off => "boot the guest",
            State::Saved => "restore the guest",
            _ => return Err(refused("boot the guest", "the domain is already running")),
        };
        self.validate(definition, Moment::Boot)?;
        self.open_devices(files, name, definition)
            .map_err(|why| refused(action, why))?;
        if definition.xml().contains("<tpm") {
            self.tpm_states.insert(definition.uuid.clone());
        }

        self.last_run += 1;
        let behaviour = behaviour_on_root(files, definition);
        self.existing(name)?.cause = match domain.guest {
            Some(_) => Cause::Restored,
            None => Cause::Booted,
        };
        let guest = match domain.guest {
            Some(mut guest) => {
                self.counts_mut(name).restores += 1;
                guest.restore(self.last_run);
                guest
            }
            None => {
                self.counts_mut(name).boots += 1;
                let mut live = domain.definition;
                if !self.vlan_networks.is_empty() {
                    live = Arc::new(vlans::tagged(&live, &self.vlan_networks)?);
                }
                let guest = Guest::boot(live, behaviour, self.last_run);
                guest.print_line(files, &format!("boot {}", self.counts(name).boots));
                guest
            }
        };
        self.existing(name)?.guest = Some(guest);
        self.announce(name);
        Ok(())
    }

    fn open_devices(&self, files: &mut FileSystem, name: &str, definition: &Definition) -> Result<(), HostError> {
        for drive in &definition.drives {
            self.check_drive(files, name, drive)?;
        }
        for nic in definition.interfaces.iter().filter(|nic| nic.on_network) {
            if self.networks.get(&nic.source) != Some(&true) {
                return Err(HostError::failed(format!("network '{}' is not active", nic.source)));
            }
        }
        for path in &definition.other_files {
            if !files.exists(path) && is_nvram(definition, path)? {
                files.write(path, FakeFile::with_bytes("variables").in_role(Role::Nvram))?;
            }
            files.open(path)?;
        }
        match &definition.console_log {
            Some(log) => console::begin(files, log),
            None => Ok(()),
        }
    }

    /// Fails unless the QEMU of `name` could open the drive's files and lock them.
    pub fn check_drive(&self, files: &FileSystem, name: &str, drive: &Drive) -> Result<(), HostError> {
        let Some(path) = &drive.path else {
            return Ok(());
        };
        if drive.optional && !files.exists(path) {
            return Ok(());
        }
        files.base(path)?;
        if !drive.read_only && files.open(path)?.is_read_only() {
            return Err(HostError::failed(format!("could not open {path}: Permission denied")));
        }
        let conflicts = |theirs: &Drive| {
            let is_written = !(drive.read_only && theirs.read_only);
            let is_shared = drive.shareable && theirs.shareable;
            theirs.path == drive.path && is_written && !is_shared
        };
        let others = self.by_name.iter().filter(|(other, _)| ***other != *name);
        let mut guests = others.filter_map(|(_, domain)| domain.active_guest());
        if guests.any(|guest| guest.definition().drives.iter().any(conflicts)) {
            return Err(HostError::failed(format!("another process is using the image {path}")));
        }
        Ok(())
    }

    /// Moves a guest that has a QEMU process to another state than off.
    pub fn enter(&mut self, name: &str, state: State, pause: Option<Pause>) -> Result<(), HostError> {
        let before = self.active_guest_mut(name)?.state();
        self.active_guest_mut(name)?.enter(state, pause);
        self.existing(name)?.cause = match (state, pause) {
            (_, Some(Pause::User)) => Cause::User,
            (_, Some(Pause::IoError)) => Cause::IoError,
            (_, Some(Pause::Job)) => Cause::Job,
            (State::Running, _) if before == State::Suspended => Cause::Wakeup,
            (State::Running, _) => Cause::Unpaused,
            (State::Crashed, _) => Cause::Panicked,
            (State::Saved, _) => Cause::Saved,
            _ => Cause::Unknown,
        };
        self.announce(name);
        Ok(())
    }

    pub fn save(&mut self, name: &str) -> Result<(), HostError> {
        if !self.existing(name)?.is_persistent {
            return Err(refused("save the guest's memory", "the domain is transient"));
        }
        if let Some(blocker) = self.active_guest(name).and_then(|guest| guest.save_blockers().pop()) {
            return Err(refused("save the guest's memory", blocker));
        }
        self.enter(name, State::Saved, None)
    }

    /// Ends the guest, or discards its saved memory. With no guest there is nothing to do.
    pub fn cut_power(&mut self, name: &str) {
        if self.end_guest(name, Cause::Destroyed) {
            self.counts_mut(name).power_cuts += 1;
        }
    }

    /// The guest powers itself off.
    pub fn finish_shutdown(&mut self, name: &str) {
        if self.end_guest(name, Cause::Shutdown) {
            self.counts_mut(name).clean_shutdowns += 1;
        }
    }

    /// Says whether there was a guest.
    pub fn end_guest(&mut self, name: &str, cause: Cause) -> bool {
        let Some(domain) = self.by_name.get_mut(name).filter(|domain| domain.guest.is_some()) else {
            return false;
        };
        domain.guest = None;
        domain.cause = cause;
        if !domain.is_persistent {
            self.by_name.remove(name);
        }
        self.announce(name);
        true
    }

    /// Every QEMU process ends, and then libvirt starts the domains that are marked for it.
    pub fn reboot(&mut self, files: &mut FileSystem) {
        for name in self.names_where(|domain| domain.state().is_active()) {
            self.end_guest(&name, Cause::Unknown);
        }
        for name in self.names_where(|domain| domain.autostart) {
            // libvirt only logs a domain that does not start.
            let _ = self.start(files, &name);
        }
        self.events.clear();
    }

    /// Lets the guests do what is due by now.
    pub fn catch_up(&mut self, files: &mut FileSystem) {
        let mut noticed = Vec::new();
        let mut powered_off = Vec::new();
        for (name, domain) in &mut self.by_name {
            let Some(guest) = &mut domain.guest else {
                continue;
            };
            if guest.catch_up(files) {
                noticed.push(name.clone());
            }
            if guest.is_due_to_power_off() {
                powered_off.push(name.clone());
            }
        }
        noticed.iter().for_each(|name| self.announce_detail(name));
        powered_off.iter().for_each(|name| self.finish_shutdown(name));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let guests = self.by_name.values().filter_map(|domain| domain.guest.as_ref());
        guests.filter_map(Guest::next_deadline).min()
    }

    pub fn take_events(&mut self) -> Vec<Wakeup> {
        std::mem::take(&mut self.events)
    }

    /// Sends the event for a change of a device or of the guest agent.
    pub fn announce_detail(&mut self, name: &str) {
        self.events.push(Wakeup {
            domain: Some(name.to_owned()),
            is_lifecycle: false,
            entered: None,
        });
    }

    fn announce(&mut self, name: &str) {
        let (state, _) = self.state(name);
        self.events.push(Wakeup {
            domain: Some(name.to_owned()),
            is_lifecycle: true,
            entered: Some(state),
        });
    }

    fn names_where(&self, holds: impl Fn(&Domain) -> bool) -> Vec<Arc<str>> {
        let matching = self.by_name.iter().filter(|(_, domain)| holds(domain));
        matching.map(|(name, _)| name.clone()).collect()
    }
}

fn name_in(xml: &str) -> Result<String, HostError> {
    let document = roxmltree::Document::parse(xml).map_err(|error| refused("define the domain", error))?;
    let element = document
        .root_element()
        .children()
        .find(|node| node.has_tag_name("name"));
    let name = element.and_then(|element| element.text());
    name.map(str::to_owned)
        .ok_or_else(|| refused("define the domain", "it has no name"))
}

/// libvirt makes this one file by itself, at the first boot.
fn is_nvram(definition: &Definition, path: &HostPath) -> Result<bool, HostError> {
    let elements = definition.elements(&Part::all("os/nvram"))?;
    Ok(definition.firmware == Firmware::Uefi && elements.concat().contains(&**path))
}

/// The system on the first disk in the boot order decides. With no disk, nothing boots.
fn behaviour_on_root(files: &FileSystem, definition: &Definition) -> Behaviour {
    let root = definition
        .disks()
        .min_by_key(|disk| disk.boot_order.unwrap_or(u32::MAX));
    let image = root.and_then(|root| files.base(root.path.as_ref()?).ok());
    image.map_or_else(Behaviour::deaf, FakeFile::guest)
}
