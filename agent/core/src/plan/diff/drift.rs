//! Where the record, the persistent definition and the running guest disagree, and what ends each disagreement.

use std::collections::BTreeSet;

use super::hardware::{Hardware, Item, Value};
use crate::difference::{Difference, NONE, SECRETS};
use crate::domain::{Definition, Drive};
use crate::names::{Checksum, Digest, HostPath};
use crate::observed::{HostConfig, ObservedWorkspace, World};
use crate::plan::remedies;
use crate::problem::Problem;
use crate::record::{Origin, Record, Shelf};
use crate::remedy::CommandLine;
use crate::roles;
use crate::spec::{Flavor, Format, ImageSource, SshKey};
use crate::units::Size;

const NEXT_BOOT: &str = "applies at the next cold boot";

pub struct Sides<'a> {
    pub record: &'a Record,
    pub persistent: &'a Definition,
    pub live: Option<&'a Definition>,
}

pub struct Drift {
    /// The serial of the data disk that it is about.
    pub disk: Option<String>,
    /// The record wants something here, as opposed to wanting nothing.
    pub is_declared: bool,
    pub difference: Difference,
}

impl Drift {
    fn declared(difference: Difference) -> Self {
        Self {
            disk: None,
            is_declared: true,
            difference,
        }
    }
}

/// All differences between a workspace's record and its domain as it was observed.
pub fn drift(
    record: &Record,
    workspace: &ObservedWorkspace,
    host: &HostConfig,
    world: &World,
) -> Result<Vec<Difference>, Problem> {
    let Some(domain) = &workspace.domain else {
        return Ok(Vec::new());
    };
    let sides = Sides {
        record,
        persistent: &domain.persistent,
        live: domain.live.as_ref(),
    };
    let found = find(&sides, workspace, host, world, &|path| workspace.file(path).size())?;
    Ok(found.into_iter().map(|drift| drift.difference).collect())
}

/// `size_of` gives the size that a guest sees of a file, where it is known.
pub fn find(
    sides: &Sides,
    workspace: &ObservedWorkspace,
    host: &HostConfig,
    world: &World,
    size_of: &dyn Fn(&HostPath) -> Option<Size>,
) -> Result<Vec<Drift>, Problem> {
    let record = sides.record;
    let mut found: Vec<Drift> = awaiting_rebuild(record, world)
        .into_iter()
        .map(Drift::declared)
        .collect();
    found.extend(of_hardware(sides, workspace, host, world)?);
    found.extend(of_sizes(sides, size_of));
    if workspace.is_transient() {
        let remedy = format!("{} defines it again", remedies::define_again(workspace.domain_name()));
        found.push(Drift::declared(Difference::new(
            "definition",
            "persistent",
            NONE,
            remedy,
        )));
    }
    if record.secrets_pending && sides.live.is_some() {
        let remedy = "the guest has not confirmed them; it reads them at its next boot";
        found.push(Drift::declared(Difference {
            live: Some("earlier values".to_owned()),
            ..Difference::new(SECRETS, "new values", "new values", remedy)
        }));
    }
    Ok(found)
}

/// What only a rebuild can bring about.
pub fn awaiting_rebuild(record: &Record, world: &World) -> Vec<Difference> {
    let remedy = format!("{} applies it", CommandLine::hostler("rebuild", &record.name, &[]));
    let mut found = Vec::new();
    if let Some(source) = &record.spec.image {
        let listed = match source {
            ImageSource::Stored(name) => world.entry(Shelf::Images, name),
            ImageSource::Path(_) | ImageSource::Url(_) => None,
        };
        let digest = match source {
            ImageSource::Stored(_) => listed.map(|entry| entry.digest.clone()),
            ImageSource::Path(_) | ImageSource::Url(_) => record.spec.image_sha256.clone(),
        };
        let sha512 = record.spec.image_sha512.clone();
        let wanted = digest.map(Checksum::Sha256).or(sha512.map(Checksum::Sha512));
        let in_use = record.root.as_ref().and_then(|root| root.image.as_ref());
        let is_in_use = in_use.is_some_and(|image| match &wanted {
            Some(Checksum::Sha256(digest)) => image.digest == *digest,
            Some(Checksum::Sha512(sha512)) => image.sha512.as_ref() == Some(sha512),
            None => image.source == *source,
        });
        if !is_in_use {
            let saved = in_use.map_or(NONE.to_owned(), |image| {
                image_words(&image.source, Some(image.checksum()))
            });
            let declared = image_words(source, listed.map(|entry| entry.checksum()).or(wanted));
            found.push(Difference::new("image", declared, saved, &remedy));
        }
    }
    if let Some(ignition) = &record.spec.ignition {
        let digest = Digest::of(ignition.config.reveal());
        let key = ignition.flavor.unwrap_or(Flavor::Flatcar).key();
        let file = record.root.as_ref().and_then(|root| root.ignition.as_ref());
        if !file.is_some_and(|file| file.digest == digest && file.key == key) {
            let saved = file.map_or(NONE, |_| "the config of the first boot");
            found.push(Difference::new("ignition", "a new config", saved, &remedy));
        }
    }
    let declared = record.spec.declared_ssh_keys();
    let installed = record.root.as_ref().map_or(&[][..], |root| &root.ssh_keys);
    if !SshKey::are_same_keys(declared, installed) {
        let words = |keys| SshKey::fingerprints(keys).unwrap_or(NONE.to_owned());
        found.push(Difference::new("ssh_keys", words(declared), words(installed), &remedy));
    }
    found
}

pub fn image_words(source: &ImageSource, digest: Option<Checksum>) -> String {
    match digest {
        Some(digest) => format!("{} ({})", source.public(), digest.short()),
        None => source.public(),
    }
}

fn of_hardware(
    sides: &Sides,
    workspace: &ObservedWorkspace,
    host: &HostConfig,
    world: &World,
) -> Result<Vec<Drift>, Problem> {
    let record = sides.record;
    let is_data = |serial: &str| record.disk(serial).is_some();
    let declared = Hardware::declared(record, sides.persistent, host, world)?;
    let persistent = Hardware::of(sides.persistent, &is_data)?;
    let guest = sides.live.map(|live| Hardware::of_guest(live, &persistent, &is_data));
    let guest = guest.transpose()?;

    let unapplied = persistent.deltas_to(&declared);
    let pending = guest.iter().flat_map(|guest| guest.deltas_to(&persistent));
    let items: BTreeSet<Item> = unapplied.into_iter().chain(pending).map(|delta| delta.item).collect();
    // An adopted domain's own disks are as they should be.
    let is_stray_disk = |item: &Item| {
        let is_own = record.origin == Origin::Adopted && persistent.get(item).is_some();
        matches!(item, Item::Disk(_)) && !is_own
    };

    let mut found = Vec::new();
    for item in items {
        let wanted = declared.get(&item);
        if wanted.is_none() && !is_stray_disk(&item) {
            continue;
        }
        let words_in = |view: &Hardware| words(record, &item, view.get(&item), wanted);
        let (declared, saved, live) = (words_in(&declared), words_in(&persistent), guest.as_ref().map(words_in));
        let live_differs = guest
            .as_ref()
            .is_some_and(|guest| !is_same(guest.get(&item), persistent.get(&item)));
        let remedy = match moved_file_remedy(sides, workspace, &item) {
            Some(remedy) => remedy,
            None if !is_same(persistent.get(&item), wanted) => {
                remedy_for_definition(record, &item, persistent.get(&item), wanted)
            }
            None if live_differs => remedy_for_guest(sides, &item)?,
            None => continue,
        };
        let (key, disk) = match &item {
            Item::Setting(setting) => (setting.to_string(), None),
            Item::Root => ("root".to_owned(), None),
            Item::Disk(serial) => (format!("disks.{serial}"), Some(serial.clone())),
            Item::Medium(drive) => (format!("cdroms.{drive}"), None),
        };
        found.push(Drift {
            disk,
            is_declared: !is_same(wanted, None),
            difference: Difference {
                live,
                ..Difference::new(key, declared, saved, remedy)
            },
        });
    }
    Ok(found)
}

fn remedy_for_guest(sides: &Sides, item: &Item) -> Result<String, Problem> {
    let record = sides.record;
    if let (Item::Setting(setting), Some(live)) = (item, sides.live)
        && !setting.tunings(&record.spec, live)?.is_empty()
    {
        return Ok(format!(
            "{} applies it",
            CommandLine::hostler("start", &record.name, &[])
        ));
    }
    Ok(NEXT_BOOT.to_owned())
}

/// An empty CD drive is as good as none.
fn is_same(one: Option<&Value>, other: Option<&Value>) -> bool {
    let is_something = |value: &&Value| **value != Value::Empty;
    one.filter(is_something) == other.filter(is_something)
}

fn words(record: &Record, item: &Item, value: Option<&Value>, wanted: Option<&Value>) -> String {
    let path_or = |file: &Option<HostPath>, otherwise: &str| file.as_deref().unwrap_or(otherwise).to_owned();
    match (item, value, wanted) {
        (_, None | Some(Value::Empty), _) => NONE.to_owned(),
        (_, Some(Value::Words(words)), _) => words.clone(),
        (Item::Medium(drive), Some(Value::File(file)), _) if value == wanted => {
            let iso = record.isos().find(|(target, _)| ***target == **drive);
            iso.and_then(|(_, iso)| iso)
                .map_or_else(|| path_or(file, NONE), ToString::to_string)
        }
        (_, Some(Value::File(file)), _) => path_or(file, NONE),
        (_, Some(Value::Disk(file, options)), Some(Value::Disk(_, declared))) if options != declared => {
            format!("{} with other options", path_or(file, "another disk"))
        }
        (_, Some(Value::Disk(file, _)), _) => path_or(file, "a disk"),
    }
}

fn remedy_for_definition(record: &Record, item: &Item, present: Option<&Value>, wanted: Option<&Value>) -> String {
    let name = &record.name;
    match (item, wanted) {
        (_, None) => "somebody else added it, and it stays".to_owned(),
        (Item::Setting(_), _) => format!("{} applies it", CommandLine::hostler("update", name, &[])),
        (Item::Medium(drive), Some(Value::Words(_))) => {
            let eject = CommandLine::hostler("iso eject", name, &["--target", drive]);
            format!("the catalogue lacks it; put it there again, or {eject} empties the drive")
        }
        // Start would leave another tool's CD where it is, and give the workspace one more drive.
        (Item::Medium(drive), _) if present.is_some_and(|value| value.file().is_some()) => {
            match record
                .isos()
                .find(|(target, _)| ***target == **drive)
                .and_then(|(_, iso)| iso)
            {
                Some(iso) => puts_it_right("iso insert", record, &[iso, "--target", drive]),
                None => puts_it_right("iso eject", record, &["--target", drive]),
            }
        }
        (Item::Root | Item::Disk(_) | Item::Medium(_), _) => puts_it_right("start", record, &[]),
    }
}

fn puts_it_right(verb: &str, record: &Record, rest: &[&str]) -> String {
    format!("{} puts it right", CommandLine::hostler(verb, &record.name, rest))
}

/// The remedy for a root or a disk whose drive another tool has moved to another file, which may hold newer data.
fn moved_file_remedy(sides: &Sides, workspace: &ObservedWorkspace, item: &Item) -> Option<String> {
    let record = sides.record;
    let definitions = || sides.live.into_iter().chain([sides.persistent]);
    let (recorded, format, drives): (&HostPath, Format, Vec<&Drive>) = match item {
        Item::Root => {
            let root = record.root.as_ref()?;
            let drives = definitions().filter_map(|definition| roles::root_drive(record, definition));
            (&root.path, root.format, drives.collect())
        }
        Item::Disk(serial) => {
            let disk = record.disk(serial).filter(|disk| disk.attached)?;
            let drives = definitions().filter_map(|definition| roles::drive_with_serial(definition, serial));
            (&disk.path, disk.format, drives.collect())
        }
        Item::Setting(_) | Item::Medium(_) => return None,
    };
    let moved = drives.into_iter().find(|drive| !drive.holds(Some(recorded)))?;
    let file = moved.path.as_ref()?;
    if workspace.file(file).is_built_on(recorded) {
        return Some(remedies::merges_it(&remedies::merge_back(
            &record.name,
            &moved.target,
            recorded,
        )));
    }
    // Start puts back a root in place of another that Hostler made, and accepts the one that an adopted domain got.
    if *item == Item::Root && (record.origin == Origin::Adopted || record.may_have_made_root(file)) {
        return None;
    }
    let command = remedies::copy_back(&record.name, &moved.target, recorded, format);
    Some(remedies::copies_it(&command))
}

fn of_sizes(sides: &Sides, size_of: &dyn Fn(&HostPath) -> Option<Size>) -> Vec<Drift> {
    let record = sides.record;
    let compare = |key: String, path: &HostPath, declared: Size, verb: &str| {
        let size = size_of(path).filter(|size| *size != declared)?;
        let remedy = if size < declared {
            puts_it_right(verb, record, &[])
        } else {
            "a disk is never shrunk".to_owned()
        };
        Some(Drift::declared(Difference::new(key, declared, size, remedy)))
    };
    let mut found = Vec::new();
    if let Some(size) = record.spec.root_size {
        let own_root = || roles::root_drive(record, sides.persistent)?.path.as_ref();
        // Hostler never resizes an adopted domain's own root.
        let root = match &record.root {
            Some(root) => Some((&root.path, "start")),
            None => own_root().map(|path| (path, "rebuild")),
        };
        let key = "root_size".to_owned();
        found.extend(root.and_then(|(path, verb)| compare(key, path, size.rounded_up(512), verb)));
    }
    for disk in &record.disks {
        let key = format!("disks.{}.size", disk.serial);
        let is_held_read_only = sides.live.is_some_and(|live| live.only_reads(&disk.path));
        let verb = if is_held_read_only { "restart" } else { "start" };
        let drift = disk.size.and_then(|size| compare(key, &disk.path, size, verb));
        found.extend(drift.map(|drift| Drift {
            disk: Some(disk.serial.to_string()),
            ..drift
        }));
    }
    found
}
