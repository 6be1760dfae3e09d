//! The part of the journal that is also held in memory, so that reading it never waits for the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostler_core::names::{Digest, Name, PlainName};
use hostler_core::power::PowerRecord;
use hostler_core::record::{Change, Entry, Record, Shelf};

use super::revision::Revision;
use super::tables::set_aside::SetAside;
use super::write::PreparedWrite;

#[derive(Default)]
pub struct Memory {
    records: BTreeMap<Name, (Arc<Record>, Revision)>,
    power: BTreeMap<String, PowerRecord>,
    catalogue: BTreeMap<(Shelf, PlainName), Entry>,
    isos_to_remove: BTreeSet<Digest>,
    set_aside: Vec<SetAside>,
}

impl Memory {
    pub fn new(
        records: Vec<(Record, Revision)>,
        power: Vec<(String, PowerRecord)>,
        catalogue: Vec<Entry>,
        isos_to_remove: Vec<Digest>,
    ) -> Self {
        let mut memory = Self::default();
        for (record, revision) in records {
            memory.records.insert(record.name.clone(), (record.into(), revision));
        }
        memory.power.extend(power);
        for entry in catalogue {
            memory.list(entry);
        }
        memory.isos_to_remove.extend(isos_to_remove);
        memory
    }

    pub fn record(&self, name: &str) -> Option<(Arc<Record>, Revision)> {
        self.records.get(name).cloned()
    }

    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.records.values().map(|(record, _)| record)
    }

    pub fn power(&self, name: &str) -> Option<&PowerRecord> {
        self.power.get(name)
    }

    pub fn catalogue(&self) -> impl Iterator<Item = &Entry> {
        self.catalogue.values()
    }

    pub fn isos_to_remove(&self) -> &BTreeSet<Digest> {
        &self.isos_to_remove
    }

    pub fn set_aside(&self) -> &[SetAside] {
        &self.set_aside
    }

    /// Takes the new list, and names in the log each row that is new in it.
    pub fn update_set_aside(&mut self, rows: Vec<SetAside>) {
        if rows == self.set_aside {
            return;
        }
        let known: BTreeSet<String> = self.set_aside.iter().map(SetAside::to_string).collect();
        for row in rows.iter().filter(|row| !known.contains(&row.to_string())) {
            tracing::warn!("{row}");
        }
        self.set_aside = rows;
    }

    /// The power records of the workspaces that `changes` move to another name, each under its new name.
    pub fn moved_power(&self, changes: &[Change]) -> Vec<(Name, PowerRecord)> {
        let moved = |change: &Change| {
            let Change::Forget(old_name) = change else {
                return None;
            };
            let (former, _) = self.records.get(old_name)?;
            let mut saved = changes.iter().filter_map(Change::saved);
            let successor = saved.find(|record| record.uuid == former.uuid)?;
            Some((successor.name.clone(), self.power(old_name)?.clone()))
        };
        changes.iter().filter_map(moved).collect()
    }

    /// The revisions that the records get which `changes` save.
    pub fn next_revisions(&self, changes: &[Change], now: i64) -> BTreeMap<Name, Revision> {
        let mut revisions = BTreeMap::new();
        for record in changes.iter().filter_map(Change::saved) {
            let previous = self.records.get(&record.name).map(|(_, revision)| *revision);
            revisions.insert(record.name.clone(), Revision::after(previous, now));
        }
        revisions
    }

    pub fn apply(&mut self, prepared: &PreparedWrite) {
        for change in &prepared.write.changes {
            match change {
                Change::Save(record) => self.save(record, prepared.revisions[&record.name]),
                Change::Forget(name) => {
                    self.records.remove(name);
                }
                Change::List(entry) => self.list(entry.clone()),
                Change::Unlist(shelf, name) => {
                    self.catalogue.remove(&(*shelf, name.clone()));
                }
            }
        }
        for (name, record) in &prepared.write.power {
            self.power.insert(name.to_string(), record.clone());
        }
        for name in prepared.ended_workspaces() {
            self.power.remove(&**name);
        }
        for (digest, waits) in &prepared.awaits_removal {
            if *waits {
                self.isos_to_remove.insert(digest.clone());
            } else {
                self.isos_to_remove.remove(digest);
            }
        }
    }

    /// A record that is as it was keeps its `Arc`, by which caches know that they are still valid.
    fn save(&mut self, record: &Record, revision: Revision) {
        let shared = match self.records.get(&record.name) {
            Some((old, _)) if **old == *record => old.clone(),
            _ => Arc::new(record.clone()),
        };
        self.records.insert(record.name.clone(), (shared, revision));
    }

    fn list(&mut self, entry: Entry) {
        self.catalogue.insert((entry.shelf, entry.name.clone()), entry);
    }
}
