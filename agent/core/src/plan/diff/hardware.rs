//! A domain's settings and drives, in a form that can be compared.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::setting::{Setting, Summaries};
use crate::domain::{Definition, Drive};
use crate::names::HostPath;
use crate::observed::{HostConfig, World};
use crate::problem::Problem;
use crate::record::{Record, Shelf};
use crate::roles::{self, DiskOptions};

/// One thing that a domain can have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Setting(Setting),
    Root,
    /// A data disk, by its serial, or by its drive if it has none.
    Disk(String),
    /// A CD drive.
    Medium(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A setting, or the name of an ISO that the catalogue lacks.
    Words(String),
    /// A CD drive with no medium.
    Empty,
    /// A root or a medium. `None` is a source that is no file on this host.
    File(Option<HostPath>),
    Disk(Option<HostPath>, DiskOptions),
}

impl Value {
    pub fn file(&self) -> Option<&HostPath> {
        match self {
            Self::File(file) | Self::Disk(file, _) => file.as_ref(),
            Self::Words(_) | Self::Empty => None,
        }
    }
}

/// An item that two views disagree on. `None` is a view that does not have it.
#[derive(Clone, Debug, PartialEq)]
pub struct Delta {
    pub item: Item,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Hardware(BTreeMap<Item, Value>);

impl Hardware {
    /// A persistent definition. `is_data` knows the serials of the workspace's data disks.
    pub fn of(definition: &Definition, is_data: &dyn Fn(&str) -> bool) -> Result<Self, Problem> {
        Ok(Self::with_settings(definition, definition.settings()?, is_data))
    }

    /// A running guest. libvirt rewrites some settings as it starts one, and those are put in the words of `persistent`.
    pub fn of_guest(live: &Definition, persistent: &Self, is_data: &dyn Fn(&str) -> bool) -> Result<Self, Problem> {
        let settings = live.live_settings(&persistent.settings())?;
        Ok(Self::with_settings(live, settings, is_data))
    }

    fn with_settings(definition: &Definition, settings: Summaries, is_data: &dyn Fn(&str) -> bool) -> Self {
        let mut items = BTreeMap::new();
        for (setting, words) in settings {
            items.insert(Item::Setting(setting), Value::Words(words));
        }
        let root = roles::boot_disk(&definition.drives, is_data);
        for drive in &definition.drives {
            let file = drive.path.clone();
            let (item, value) = match (drive.is_cdrom, drive.has_source) {
                (true, true) => (Item::Medium(drive.target.clone()), Value::File(file)),
                (true, false) => (Item::Medium(drive.target.clone()), Value::Empty),
                (false, _) if root == Some(drive) => (Item::Root, Value::File(file)),
                (false, _) => (disk_item(drive), Value::Disk(file, DiskOptions::of_drive(drive))),
            };
            items.entry(item).or_insert(value);
        }
        Self(items)
    }

    /// Only what the record declares. `persistent` supplies what a setting leaves as it is.
    pub fn declared(
        record: &Record,
        persistent: &Definition,
        host: &HostConfig,
        world: &World,
    ) -> Result<Self, Problem> {
        let mut items = BTreeMap::new();
        for setting in Setting::ALL {
            let edits = setting.edits(&record.spec, persistent)?;
            if !edits.is_empty() {
                items.insert(Item::Setting(*setting), Value::Words(setting.summary_after(&edits)?));
            }
        }
        if let Some(root) = &record.root {
            items.insert(Item::Root, Value::File(Some(root.path.clone())));
        }
        for disk in record.attached_disks() {
            let value = Value::Disk(Some(disk.path.clone()), DiskOptions::of_disk(disk));
            items.insert(Item::Disk(disk.serial.to_string()), value);
        }
        for (drive, iso) in record.isos() {
            let value = match iso.map(|name| (name, world.entry(Shelf::Isos, name))) {
                Some((_, Some(entry))) => Value::File(Some(host.iso_file(&entry.digest))),
                Some((name, None)) => Value::Words(name.to_string()),
                None => Value::Empty,
            };
            items.insert(Item::Medium(drive.to_string()), value);
        }
        Ok(Self(items))
    }

    fn settings(&self) -> Summaries {
        let settings = self.0.iter().filter_map(|entry| match entry {
            (Item::Setting(setting), Value::Words(words)) => Some((*setting, words.clone())),
            _ => None,
        });
        settings.collect()
    }

    pub fn get(&self, item: &Item) -> Option<&Value> {
        self.0.get(item)
    }

    /// What turns this view into `other`.
    pub fn deltas_to(&self, other: &Self) -> Vec<Delta> {
        let items: BTreeSet<&Item> = self.0.keys().chain(other.0.keys()).collect();
        let differing = items.into_iter().filter(|item| self.get(item) != other.get(item));
        let delta = |item: &Item| Delta {
            item: item.clone(),
            before: self.get(item).cloned(),
            after: other.get(item).cloned(),
        };
        differing.map(delta).collect()
    }
}

fn disk_item(drive: &Drive) -> Item {
    Item::Disk(drive.serial.as_ref().unwrap_or(&drive.target).clone())
}
