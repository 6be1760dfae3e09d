//! What libvirt, the records and the files show, for comparing one state of a host with another.

use std::collections::BTreeSet;

use hostler_core::description;
use hostler_core::domain::Definition;
use hostler_core::record::{Origin, Record};
use hostler_fake_host::Role;
use hostlerd::journal;

use crate::requests::parsed;
use crate::rig::{Rig, caller};

/// The files that Hostler makes for a workspace, and must account for.
pub const WORKSPACE_FILES: [Role; 4] = [Role::Root, Role::DataDisk, Role::Medium, Role::Copy];

#[derive(Debug, PartialEq)]
pub struct View {
    /// What an undo puts back.
    pub state: Vec<String>,
    /// An image that was stored on the way stays for the next attempt, until it is pruned.
    pub images: Vec<String>,
}

impl View {
    pub fn of(rig: &Rig) -> Self {
        let mut state = Vec::new();
        for record in rig.journal().records() {
            state.push(record_in_words(&record));
        }
        for entry in rig.journal().catalogue() {
            state.push(format!("{} {} {}", entry.shelf, entry.name, entry.digest));
        }
        for (name, domain) in rig.host.virsh().domains() {
            let definitions: Vec<_> = domain.definitions().map(drives_in_words).collect();
            state.push(format!("{name} is {}, with {definitions:?}", domain.state));
        }
        let mut files = rig.host.files().below("/state/workspaces");
        files.extend(rig.host.files().below("/state/isos"));
        files.retain(|path| rig.host.files().get(path).unwrap().role() != Role::ConsoleLog);
        // A failure can leave a chain longer, until the next merge.
        let records = rig.journal().records();
        files.retain(|path| !records.iter().any(|record| record.is_sealed(path)));
        files.sort_by_key(|path| without_random_parts(path));
        state.push(format!("{files:?}"));
        let images = rig.host.files().below("/state/images");
        let images = images.iter().map(ToString::to_string).collect();
        Self { state, images }
    }

    /// Without what differs from one host to the next.
    pub fn shape(&self) -> String {
        without_random_parts(&format!("{}\n{:?}", self.state.join("\n"), self.images))
    }
}

fn record_in_words(record: &Record) -> String {
    let roots: Vec<_> = record.roots().map(|root| (&root.path, &root.image)).collect();
    let isos: Vec<_> = record.isos().collect();
    let snapshots: Vec<_> = record.snapshots.iter().map(|it| (it.occasion, it.covered())).collect();
    let Record {
        name,
        origin,
        labels,
        disks,
        needs_repair,
        ..
    } = record;
    format!("{name} {origin} {labels:?} {roots:?} {disks:?} {isos:?} {snapshots:?} {needs_repair:?}")
}

fn drives_in_words(definition: &Definition) -> BTreeSet<String> {
    let drives = definition.drives.iter();
    drives
        .map(|drive| format!("{} {} {:?} {:?}", drive.target, drive.bus, drive.path, drive.serial))
        .collect()
}

/// Drops the eight random digits in the names that Hostler gives to files.
pub fn without_random_parts(text: &str) -> String {
    let is_random = |part: &&str| part.len() == 9 && part[..8].bytes().all(|byte| byte.is_ascii_hexdigit());
    let parts = text.split_inclusive(|character: char| !character.is_ascii_alphanumeric());
    parts.filter(|part| !is_random(part)).collect()
}

/// Asserts that the record, the definition and the description agree, that nothing needs repair, and that no file of
/// the workspace is an orphan.
pub async fn assert_sound(rig: &Rig, name: &str) {
    let details = rig.agent().views().details(parsed(name), &caller()).await.unwrap();
    let record = &details.summary.listed.record;
    assert_eq!(record.needs_repair, None);
    assert_eq!(details.differences, []);

    let domain = details.observed.domain.as_ref().unwrap();
    let defined: BTreeSet<_> = domain
        .persistent
        .disks()
        .filter_map(|drive| drive.path.as_ref())
        .collect();
    let root = details.root.iter().map(|root| &root.path);
    let recorded: BTreeSet<_> = record.attached_disks().map(|disk| &disk.path).chain(root).collect();
    assert_eq!(recorded, defined, "the record and the definition of {name}");

    let disks = record.disks.iter().map(|disk| &disk.path);
    let known: BTreeSet<_> = record.disposable_files().chain(disks).collect();
    let mut orphans = rig.host.files().with_roles(&WORKSPACE_FILES);
    orphans.retain(|path| path.is_under(&record.folder) && !known.contains(path) && !domain.current().refers_to(path));
    assert!(orphans.is_empty(), "nothing refers to {orphans:?}");

    if record.origin == Origin::Managed {
        let text = rig
            .host
            .files()
            .description(&record.folder)
            .expect("the folder describes it");
        let (described, _) = journal::description::decode(&text).unwrap();
        assert_eq!(described, description::without_secrets(record));
    }
}
