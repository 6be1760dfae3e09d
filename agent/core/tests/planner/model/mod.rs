//! A host in memory: domains, files, records and the catalogue, and what others do to them behind the agent's back.

mod effects;
mod execute;
mod observe;
mod policy;

use std::collections::BTreeMap;

use hostler_core::domain::{Definition, Domain, Edit, Part, Pause, State};
use hostler_core::names::{Digest, HostPath, Name};
use hostler_core::observed::HostConfig;
use hostler_core::record::{Entry, Record, Shelf};
use hostler_core::units::Size;

pub use self::execute::Fault;
pub use self::policy::{Answers, graceful};
use crate::parsed;

pub const IMAGE_SIZE: Size = Size::mib(64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Not Hostler's.
    Theirs,
    Folder,
    Disposable,
    Data,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub kind: Kind,
    pub size: Size,
    pub backing: Option<HostPath>,
}

#[derive(Clone)]
pub struct Host {
    pub site: HostConfig,
    pub domains: BTreeMap<Name, Domain>,
    pub files: BTreeMap<HostPath, Node>,
    pub records: BTreeMap<Name, Record>,
    pub catalogue: Vec<Entry>,
    pub stored: BTreeMap<(Shelf, Digest), Size>,
    /// Every guest holds every tray shut.
    pub trays_locked: bool,
    /// Counts requests, and gives each its time and its nonce.
    pub clock: u32,
}

/// What a guest, an administrator or another tool does to a domain.
#[derive(Clone, Debug)]
pub enum Event {
    Enter(State),
    /// Takes a drive out of the saved definition. Indexes wrap around.
    DropDrive(usize),
    SetMemory,
    /// Its owner defines it afresh.
    DefineForeign,
    Undefine,
    LoseFile(usize),
    /// Another domain gets an external disk, or gives it up.
    ShareDisk(bool),
    LockTrays(bool),
}

fn foreign_domain(name: &str, root: &str) -> Domain {
    let xml = format!(
        "<domain type='kvm'><name>{name}</name><uuid>uuid-of-{name}</uuid><memory unit='KiB'>1048576</memory>\
         <vcpu>1</vcpu><os><type machine='pc'>hvm</type></os><devices><disk type='file' device='disk'>\
         <driver type='qcow2'/><source file='{root}'/><target dev='vda' bus='virtio'/></disk>\
         <disk type='file' device='cdrom'><source file='/srv/theirs.iso'/><target dev='sdn' bus='sata'/></disk>\
         <hostdev mode='subsystem'/></devices></domain>"
    );
    defined(Definition::parse(&xml).unwrap())
}

fn defined(saved: Definition) -> Domain {
    Domain {
        state: State::Off,
        pause: None,
        saved,
        live: None,
        persistent: true,
        autostart: false,
        snapshots: 0,
    }
}

fn enter(domain: &mut Domain, state: State) {
    domain.live = (state != State::Off).then(|| domain.current().clone());
    domain.pause = (state == State::Paused).then_some(Pause::User);
    domain.state = state;
}

impl Host {
    /// No workspace yet. `coder-1` is a foreign domain that a pattern adopts, and the catalogue has the ISO `tools`.
    pub fn new() -> Self {
        let site = HostConfig {
            hostname: "model".into(),
            state_dir: parsed("/state"),
            allowed_paths: vec![parsed("/srv")],
            adopt: vec!["coder-*".into()],
            kept_roots: 1,
            kvm: true,
        };
        let theirs = |backing: Option<&str>| Node {
            kind: Kind::Theirs,
            size: IMAGE_SIZE,
            backing: backing.map(parsed),
        };
        let plain = ["a.img", "b.img", "db.raw", "logs.raw", "theirs.iso"].map(|name| (name, theirs(None)));
        let roots = ["coder-1.qcow2", "ws.qcow2"].map(|name| (name, theirs(Some("/srv/a.img"))));
        let pool = (
            "pool",
            Node {
                kind: Kind::Folder,
                ..theirs(None)
            },
        );
        let files = plain.into_iter().chain(roots).chain([pool]);
        let digest = Digest::of("tools");
        let mut host = Self {
            site,
            domains: BTreeMap::new(),
            files: files
                .map(|(name, node)| (parsed(&format!("/srv/{name}")), node))
                .collect(),
            records: BTreeMap::new(),
            stored: [((Shelf::Isos, digest.clone()), IMAGE_SIZE)].into(),
            catalogue: vec![Entry {
                shelf: Shelf::Isos,
                name: parsed("tools"),
                digest,
                source: "upload".into(),
                created: 0,
            }],
            trays_locked: false,
            clock: 0,
        };
        host.suffer("coder-1", &Event::DefineForeign);
        host
    }

    pub fn state(&self, name: &str) -> State {
        self.domains.get(name).map_or(State::Absent, |domain| domain.state)
    }

    /// Does nothing if the event cannot happen in the domain's state.
    pub fn suffer(&mut self, name: &str, event: &Event) {
        let state = self.state(name);
        let edit = |domain: &mut Domain, edit| domain.saved = domain.saved.edited(&[edit]).unwrap();
        match (event, self.domains.get_mut(name)) {
            (Event::Enter(next), Some(domain))
                if state == State::Running || (state, *next) == (State::Off, State::Running) =>
            {
                enter(domain, *next)
            }
            (Event::DropDrive(index), Some(domain)) if !domain.saved.drives.is_empty() => {
                let part = Part::drive(&domain.saved.drives[index % domain.saved.drives.len()].target);
                edit(domain, Edit::remove(part));
            }
            (Event::SetMemory, Some(domain)) => {
                edit(
                    domain,
                    Edit::new(Part::all("memory"), ["<memory unit='KiB'>524288</memory>"]),
                );
            }
            (Event::DefineForeign, _) if matches!(state, State::Absent | State::Off) => {
                self.define_foreign(name, &format!("/srv/{name}.qcow2"));
            }
            (Event::Undefine, Some(_)) => drop(self.domains.remove(name)),
            (Event::LoseFile(index), Some(domain)) => {
                let paths: Vec<_> = domain
                    .current()
                    .drives
                    .iter()
                    .filter_map(|drive| drive.path.clone())
                    .collect();
                if let Some(path) = paths.get(index % paths.len().max(1)) {
                    self.lose(path);
                }
            }
            (Event::ShareDisk(true), _) => self.define_foreign("other", "/srv/db.raw"),
            (Event::ShareDisk(false), _) => drop(self.domains.remove("other")),
            (Event::LockTrays(locked), _) => self.trays_locked = *locked,
            _ => {}
        }
    }

    pub fn define_foreign(&mut self, name: &str, root: &str) {
        self.domains.insert(parsed(name), foreign_domain(name, root));
    }

    pub fn lose(&mut self, path: &HostPath) {
        self.files.remove(path);
        self.stored
            .retain(|(shelf, digest), _| *shelf != Shelf::Isos || self.site.iso_file(digest) != *path);
    }

    pub fn exists(&self, path: &HostPath) -> bool {
        self.files.contains_key(path)
            || self
                .stored
                .keys()
                .any(|(shelf, digest)| *shelf == Shelf::Isos && self.site.iso_file(digest) == *path)
    }

    /// Whether a definition of any domain has the file.
    pub fn is_in_use(&self, path: &HostPath) -> bool {
        self.domains
            .values()
            .flat_map(Domain::definitions)
            .any(|definition| definition.refers_to(path))
    }

    /// The files that Hostler made and that no record accounts for.
    pub fn orphans(&self) -> Vec<&HostPath> {
        let tracks = |record: &Record, path| {
            let disks = record.disks.iter().map(|disk| &disk.path);
            record
                .disposable_files()
                .chain(&record.garbage)
                .chain(disks)
                .any(|known| known == path)
        };
        let made = self
            .files
            .iter()
            .filter(|(_, node)| matches!(node.kind, Kind::Disposable | Kind::Data));
        made.map(|(path, _)| path)
            .filter(|path| !self.records.values().any(|record| tracks(record, *path)))
            .collect()
    }
}
