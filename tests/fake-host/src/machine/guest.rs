//! One boot of a guest. It lasts while it has a QEMU process or its memory is saved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostler_core::domain::{Definition, Edit, Part, Pause, State};
use hostler_core::units::Size;
use hostlerd::host::counters::{Counters, Traffic};
use hostlerd::host::{HostError, SerialPort};
use tokio::time::Instant;

use super::console;
use super::filesystem::FileSystem;
use super::inside::CopiedFiles;
use super::serial::Serial;
use crate::behaviour::{Behaviour, READY};

#[derive(Clone)]
pub struct Guest {
    definition: Arc<Definition>,
    behaviour: Behaviour,
    state: State,
    pause: Option<Pause>,
    /// libvirt's id of the QEMU process.
    run: u32,
    /// When that process began.
    began: Instant,
    is_ready: bool,
    ready_at: Option<Instant>,
    off_at: Option<Instant>,
    /// The drives that it has been asked to let go of, each with the time of the first request.
    unplugging: BTreeMap<String, Instant>,
    /// The drives that it has a filesystem mounted from, each with the mount point.
    mounts: BTreeMap<String, String>,
    /// The tags of the 9p shares that it has mounted.
    mounted_shares: BTreeSet<String>,
    serial: Serial,
    pub copied_files: CopiedFiles,
    pub is_frozen: bool,
    /// Its QEMU has made the copies of disks that it was last asked for.
    pub has_copied: bool,
}

impl Guest {
    pub fn boot(definition: Arc<Definition>, behaviour: Behaviour, run: u32) -> Self {
        Self {
            definition,
            behaviour,
            state: State::Running,
            pause: None,
            run,
            began: Instant::now(),
            is_ready: false,
            ready_at: behaviour.becomes_ready.deadline(),
            off_at: None,
            unplugging: BTreeMap::new(),
            mounts: BTreeMap::new(),
            mounted_shares: BTreeSet::new(),
            serial: Serial::default(),
            copied_files: CopiedFiles::default(),
            is_frozen: false,
            has_copied: false,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn pause(&self) -> Option<Pause> {
        self.pause
    }

    pub fn run(&self) -> u32 {
        self.run
    }

    pub fn behaviour(&self) -> Behaviour {
        self.behaviour
    }

    /// Its devices, without what libvirt adds about the process.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// The live definition as libvirt reports it.
    pub fn report(&self) -> Definition {
        let mut live = (*self.definition).clone();
        let is_active = self.state.is_active();
        live.run = is_active.then_some(self.run);
        live.agent_connected = is_active && self.has_started_agent();
        live
    }

    /// It keeps a quarter of a CPU busy and holds half of its memory. In each second it reads and receives 2,000 bytes,
    /// and writes and sends 1,000.
    pub fn counters(&self) -> Counters {
        let age = self.began.elapsed();
        let millis = age.as_millis() as u64;
        let traffic = Traffic {
            inward: 2 * millis,
            outward: millis,
        };
        let has_device_on_host = self.definition.interfaces.iter().any(|nic| nic.takes_connections());
        Counters {
            run: self.run,
            cpu_time: age / 4,
            resident_memory: Some(Size(self.definition.memory.0 / 2)),
            disk: Some(traffic),
            network: has_device_on_host.then_some(traffic),
        }
    }

    /// Whether it has finished booting, and runs.
    pub fn is_up(&self) -> bool {
        self.is_ready && self.state == State::Running
    }

    pub fn agent_answers(&self) -> bool {
        self.is_up() && self.has_started_agent()
    }

    fn has_started_agent(&self) -> bool {
        self.is_ready && self.behaviour.has_agent && self.definition.has_agent_channel
    }

    pub fn locked_trays(&self) -> BTreeSet<String> {
        let drives = self.definition.drives.iter();
        let locked = drives.filter(|drive| self.behaviour.locks_trays && drive.is_cdrom && drive.has_source);
        locked.map(|drive| drive.target.clone()).collect()
    }

    pub fn mount(&mut self, target: &str, mount_point: &str) -> Result<(), HostError> {
        if self.definition.drive(target).is_none() {
            return Err(HostError::failed(format!("it has no drive {target}")));
        }
        self.mounts.insert(target.to_owned(), mount_point.to_owned());
        Ok(())
    }

    pub fn mount_9p_share(&mut self, tag: &str) {
        self.mounted_shares.insert(tag.to_owned());
    }

    pub fn save_blockers(&self) -> Vec<String> {
        let blocker = |tag| format!("the share '{tag}' is mounted in the guest");
        self.mounted_shares.iter().map(blocker).collect()
    }

    pub fn unmount(&mut self, target: &str) -> Result<(), HostError> {
        match self.mounts.remove(target) {
            Some(_) => Ok(()),
            None => Err(HostError::failed(format!("it has not mounted {target}"))),
        }
    }

    /// What its guest agent says. `None` if that does not answer.
    pub fn mounted_drives(&self) -> Option<BTreeMap<String, String>> {
        self.agent_answers().then(|| self.mounts.clone())
    }

    /// A guest that is not ready yet starts its wait again.
    pub fn set_behaviour(&mut self, behaviour: Behaviour) {
        if !self.is_ready && behaviour.becomes_ready != self.behaviour.becomes_ready {
            self.ready_at = behaviour.becomes_ready.deadline();
        }
        self.behaviour = behaviour;
    }

    pub fn enter(&mut self, state: State, pause: Option<Pause>) {
        self.state = state;
        self.pause = pause;
        if !state.is_active() {
            self.serial.close();
        }
    }

    pub fn restore(&mut self, run: u32) {
        self.run = run;
        self.began = Instant::now();
        self.enter(State::Running, None);
    }

    /// Further requests do not hurry it.
    pub fn hear_shutdown_request(&mut self) {
        self.off_at = self.off_at.or_else(|| self.behaviour.shuts_down.deadline());
    }

    pub fn hear_unplug_request(&mut self, target: &str) {
        self.unplugging.entry(target.to_owned()).or_insert_with(Instant::now);
    }

    pub fn edit(&mut self, edit: Edit) -> Result<(), HostError> {
        self.definition = Arc::new(self.definition.edited(&[edit])?);
        self.mounts.retain(|target, _| self.definition.drive(target).is_some());
        Ok(())
    }

    pub fn open_serial_port(&mut self, take_over: bool) -> Result<SerialPort, HostError> {
        self.serial.open(take_over)
    }

    pub fn print_line(&self, files: &mut FileSystem, line: &str) {
        if let Some(log) = &self.definition.console_log {
            console::print_line(files, log, line);
        }
    }

    /// When it next does something by itself.
    pub fn next_deadline(&self) -> Option<Instant> {
        let releases = self.unplugging.values().filter_map(|asked| self.release_time(*asked));
        let deadlines = self.ready_at.into_iter().chain(self.off_at).chain(releases);
        deadlines.min().filter(|_| self.state == State::Running)
    }

    /// When it lets go of a disk that it was asked for at that time.
    fn release_time(&self, asked: Instant) -> Option<Instant> {
        let deadline = self.behaviour.release_takes.deadline_from(asked);
        deadline.filter(|_| self.behaviour.releases_disks)
    }

    pub fn is_due_to_power_off(&self) -> bool {
        self.is_due(self.off_at)
    }

    fn is_due(&self, deadline: Option<Instant>) -> bool {
        self.state == State::Running && deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Does what is due, short of powering off. Says whether libvirt would send an event about it.
    pub fn catch_up(&mut self, files: &mut FileSystem) -> bool {
        if self.state != State::Running {
            return false;
        }
        let mut is_noticed = false;
        if self.is_due(self.ready_at) {
            self.ready_at = None;
            self.is_ready = true;
            self.print_line(files, READY);
            is_noticed = self.has_started_agent();
        }
        for (target, asked) in self.unplugging.clone() {
            if self.is_due(self.release_time(asked)) {
                self.unplugging.remove(&target);
                let removed = self.edit(Edit::remove(Part::drive(&target)));
                removed.expect("a definition without one drive is well-formed");
                is_noticed = true;
            }
        }
        if self.behaviour.writes_to_disks {
            self.write_to_blank_disks(files);
        }
        is_noticed
    }

    fn write_to_blank_disks(&self, files: &mut FileSystem) {
        let writable = self.definition.disks().filter(|drive| !drive.read_only);
        for path in writable.filter_map(|drive| drive.path.as_ref()) {
            if files.get(path).is_some_and(|disk| disk.is_blank()) {
                // A disk whose backing file is lost takes no data.
                let _ = files.write_to_disk(path, b"written by the guest");
            }
        }
    }
}
