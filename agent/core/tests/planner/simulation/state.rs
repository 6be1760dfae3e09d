//! The fake host, and what an agent would remember about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostler_core::domain::{Domain, Edit, Part, State};
use hostler_core::names::{Digest, HostPath, Name, PlainName};
use hostler_core::observed::{HostConfig, Inventory};
use hostler_core::record::{Change, Entry, Record, Shelf};
use hostler_fake_host::{FakeFile, FakeHost, Role, foreign_domain};
use hostlerd::host::Host;
use tokio::runtime::{Builder, Runtime};

use crate::parsed;

pub struct Simulation {
    pub host: FakeHost,
    pub records: BTreeMap<Name, Record>,
    pub catalogue: Vec<Entry>,
    /// Counts requests, and gives each its time and its nonce.
    pub clock: u32,
    /// Every guest holds every tray shut.
    trays_locked: bool,
}

impl Clone for Simulation {
    fn clone(&self) -> Self {
        Self {
            host: self.host.fork(),
            records: self.records.clone(),
            catalogue: self.catalogue.clone(),
            clock: self.clock,
            trays_locked: self.trays_locked,
        }
    }
}

/// Finishes a call to the fake host. The clock is paused, so a wait takes no time.
pub fn block_on<T>(call: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: Runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(call))
}

/// Defines a domain on `root` that has a CD of its owner's, and a device that Hostler does not know.
pub fn define_with_extras(host: &FakeHost, name: &str, root: &str) {
    let cd = "<disk type='file' device='cdrom'><source file='/srv/theirs.iso'/><target dev='sdn' bus='sata'/></disk>";
    let extras = [
        Edit::new(Part::drive("sdn"), [cd]),
        Edit::new(Part::all("devices/hostdev"), ["<hostdev mode='subsystem'/>"]),
    ];
    host.virsh().define(&foreign_domain(name, root));
    host.virsh().edit(name, &extras);
}

impl Simulation {
    /// No workspace yet. `coder-1` is a foreign domain that a pattern adopts, and the catalogue has the ISO `tools`.
    pub fn new() -> Self {
        let host = FakeHost::new(HostConfig {
            adopt: vec!["coder-*".into()],
            ..FakeHost::default_config()
        });
        let files = host.files();
        for name in ["a.img", "b.img", "db.raw", "logs.raw", "theirs.iso"] {
            files.put(&format!("/srv/{name}"), FakeFile::image(name));
        }
        for root in ["/srv/coder-1.qcow2", "/srv/ws.qcow2"] {
            files.put(root, FakeFile::overlay("/srv/a.img"));
        }
        files.put("/srv/pool", FakeFile::folder());
        files.serve("https://example.org/c.img", FakeFile::image("c"));
        files.put_upload(FakeFile::image("v1"));
        files.put_upload(FakeFile::image("v2"));
        define_with_extras(&host, "coder-1", "/srv/coder-1.qcow2");

        let iso = FakeFile::image("tools");
        let entry = Entry {
            shelf: Shelf::Isos,
            name: parsed("tools"),
            digest: iso.digest(),
            source: "upload".into(),
            sha512: None,
            user: None,
            created: 0,
        };
        files.put(&host.config().iso_file(&entry.digest), iso);
        Self {
            host,
            records: BTreeMap::new(),
            catalogue: vec![entry],
            clock: 0,
            trays_locked: false,
        }
    }

    pub fn config(&self) -> &HostConfig {
        self.host.config()
    }

    pub fn state(&self, name: &str) -> State {
        self.host.virsh().state(name)
    }

    pub fn domain(&self, name: &str) -> Option<Domain> {
        self.host.virsh().domain(name)
    }

    pub fn domains(&self) -> BTreeMap<String, Domain> {
        self.host.virsh().domains()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.host.files().exists(path)
    }

    pub fn lose(&self, path: &str) {
        self.host.files().lose(path);
    }

    pub fn role(&self, path: &str) -> Option<Role> {
        self.host.files().get(path).map(|file| file.role())
    }

    /// The files and folders, but for the stores and the console logs, which each boot changes.
    pub fn files(&self) -> BTreeMap<HostPath, FakeFile> {
        let shelves = [Shelf::Images, Shelf::Isos].map(|shelf| self.config().shelf(shelf));
        let mut files = self.host.files().all();
        files.retain(|path, file| file.role() != Role::ConsoleLog && !shelves.iter().any(|it| path.is_under(it)));
        files
    }

    pub fn trays_locked(&self) -> bool {
        self.trays_locked
    }

    pub fn lock_trays(&mut self, locked: bool) {
        self.trays_locked = locked;
        for name in self.domains().keys() {
            self.tell_guest_about_trays(name);
        }
    }

    /// For a guest that may just have started, and so behaves as its image says.
    pub fn tell_guest_about_trays(&self, name: &str) {
        if self.state(name).is_active() {
            let guest = self.host.guest(name);
            guest.change(|behaviour| behaviour.locks_trays = self.trays_locked);
        }
    }

    pub fn commit(&mut self, change: &Change) {
        match change {
            Change::Save(record) => {
                self.records.insert(record.name.clone(), (**record).clone());
            }
            Change::Forget(name) => {
                self.records.remove(name);
            }
            Change::List(entry) => {
                self.unlist(entry.shelf, &entry.name);
                self.catalogue.push(entry.clone());
            }
            Change::Unlist(shelf, name) => self.unlist(*shelf, name),
        }
    }

    fn unlist(&mut self, shelf: Shelf, name: &PlainName) {
        self.catalogue
            .retain(|entry| entry.shelf != shelf || entry.name != *name);
    }

    pub fn inventory(&self) -> Inventory {
        let records = self.records.values().cloned().map(Arc::new).collect();
        block_on(self.host.inventory(records)).unwrap()
    }

    pub fn images_in_use(&self) -> BTreeSet<Digest> {
        self.records.values().flat_map(Record::images).cloned().collect()
    }

    /// Whether any domain has the file, or a disk that is built on it.
    pub fn is_in_use(&self, path: &HostPath) -> bool {
        let inventory = block_on(self.host.inventory(Vec::new())).unwrap();
        inventory.claims().any(|claim| claim.link.path == *path)
    }

    /// The files that Hostler made and that no record accounts for.
    pub fn orphans(&self) -> Vec<HostPath> {
        let mut made = self
            .host
            .files()
            .with_roles(&[Role::Root, Role::Medium, Role::DataDisk]);
        for record in self.records.values() {
            let disks = record.disks.iter().map(|disk| &disk.path);
            for known in record.disposable_files().chain(&record.garbage).chain(disks) {
                made.retain(|path| path != known);
            }
        }
        made
    }
}
