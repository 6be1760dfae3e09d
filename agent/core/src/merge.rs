//! When a layer may be merged into its base, and what the record says afterwards.
//!
//! | A merge is safe if | Checked by |
//! |---|---|
//! | No snapshot, backup, kept root or other layer needs the base as it is | `may_change` |
//! | No clone shares a file that the merge writes to | `touches_shared_file` |
//! | The domain and the headers are as the record has them | `has_recorded_tops`, `is_as_recorded` |
//! | No unknown file and no other domain uses the base | `is_needed_by_unknown_file`, `is_held_by_another` |

use std::collections::BTreeMap;

use crate::domain::{Definition, Domain, State};
use crate::layers::Layer;
use crate::names::HostPath;
use crate::observed::{File, FileKind, Inventory};
use crate::record::Record;
use crate::roles;

/// The data of `layer` is written into `base`, which then takes its place.
#[derive(Clone, Debug, PartialEq)]
pub struct Merge {
    pub layer: HostPath,
    pub base: HostPath,
    /// The files that are built on `layer`, and will be built on `base`.
    pub above: Vec<HostPath>,
}

type Files = BTreeMap<HostPath, File>;

impl Merge {
    fn of(record: &Record, layer: &Layer) -> Self {
        Self {
            layer: layer.path.clone(),
            base: layer.base.clone(),
            above: record.layers.above(&layer.path).into_iter().cloned().collect(),
        }
    }

    /// The merge that the record says has begun.
    pub fn under_way(record: &Record) -> Option<Self> {
        let merging = record.layers.merging.as_ref()?;
        let layer = record.layers.overlays.iter().find(|layer| layer.path == *merging)?;
        Some(Self::of(record, layer))
    }

    /// Whether the record alone allows a merge.
    pub fn may_be_due(record: &Record) -> bool {
        record
            .layers
            .overlays
            .iter()
            .any(|layer| may_change(record, &layer.base))
    }

    /// The merges that the record and the workspace's own files allow.
    pub fn candidates(record: &Record, files: &Files) -> Vec<Self> {
        let all = record.layers.overlays.iter().map(|layer| Self::of(record, layer));
        let allowed = all.filter(|merge| may_change(record, &merge.base) && !merge.touches_shared_file(files));
        allowed.filter(|merge| is_worth_it(record, files, merge)).collect()
    }

    /// The next merge that harms nobody. `files` has every file of the workspace's folder, with its chain.
    pub fn next(record: &Record, domain: &Domain, files: &Files, inventory: &Inventory) -> Option<Self> {
        // Saved memory holds a list of the layers that it was saved with.
        if !matches!(domain.state, State::Off | State::Running | State::Paused) || domain.snapshots > 0 {
            return None;
        }
        if !domain
            .definitions()
            .all(|definition| has_recorded_tops(record, definition))
        {
            return None;
        }
        let mut candidates = Self::candidates(record, files).into_iter();
        candidates.find(|merge| {
            merge.is_as_recorded(domain, files)
                && !is_needed_by_unknown_file(record, files, &merge.base)
                && !merge.is_held_by_another(record, files, inventory)
        })
    }

    /// A merge writes to the base, and to the headers of the files above. A clone may have any of them as a hard link.
    fn touches_shared_file(&self, files: &Files) -> bool {
        let mut involved = [&self.base, &self.layer].into_iter().chain(&self.above);
        involved.any(|path| files.get(path).is_none_or(|file| file.layer.names != 1))
    }

    fn is_as_recorded(&self, domain: &Domain, files: &Files) -> bool {
        let layer = files.get(&self.layer).filter(|file| file.facts.problem.is_none());
        let base_in_header = layer.and_then(|file| file.chain.first());
        let is_written_to = domain.definitions().any(|definition| definition.refers_to(&self.base));
        base_in_header.is_some_and(|link| link.path == self.base) && !is_written_to
    }

    fn is_held_by_another(&self, record: &Record, files: &Files, inventory: &Inventory) -> bool {
        let Some(base) = files.get(&self.base) else {
            return true;
        };
        let mut others = inventory.claims().filter(|claim| *claim.owner != *record.name);
        others.any(|claim| claim.link.is_same(&base.link))
    }

    /// Whether the domain has left `layer` for `base`. From then on `layer` is out of date.
    pub fn has_moved(&self, domain: &Domain) -> bool {
        domain.current().refers_to(&self.base)
    }

    /// The record once the merge is done. `layer` is among its garbage.
    #[must_use]
    pub fn recorded_in(&self, mut record: Record) -> Record {
        record.layers.merging = None;
        record.layers.overlays.retain(|layer| layer.path != self.layer);
        let mut paths: Vec<&mut HostPath> = Vec::new();
        paths.extend(record.layers.overlays.iter_mut().map(|layer| &mut layer.base));
        paths.extend(record.root.iter_mut().map(|root| &mut root.path));
        paths.extend(record.kept_roots.iter_mut().map(|root| &mut root.path));
        paths.extend(record.disks.iter_mut().map(|disk| &mut disk.path));
        for snapshot in &mut record.snapshots {
            paths.extend(snapshot.root.iter_mut().map(|root| &mut root.path));
            paths.extend(snapshot.disks.iter_mut().map(|disk| &mut disk.layer));
        }
        for path in paths.into_iter().filter(|path| **path == self.layer) {
            path.clone_from(&self.base);
        }
        record.garbage.push(self.layer.clone());
        record
    }
}

/// The record with no merge under way. One that was cut off counts as done if the domain has moved to its base.
pub fn settled(mut record: Record, domain: &Domain) -> Record {
    match Merge::under_way(&record) {
        Some(merge) if merge.has_moved(domain) => merge.recorded_in(record),
        Some(_) | None => {
            record.layers.merging = None;
            record
        }
    }
}

/// Whether no other tool has moved the root or a managed disk to another file, which may be an overlay.
fn has_recorded_tops(record: &Record, definition: &Definition) -> bool {
    let has_root = record.root.iter().all(|root| definition.refers_to(&root.path));
    let has_disks = record.disks.iter().all(|disk| {
        let drive = roles::drive_with_serial(definition, &disk.serial);
        drive.is_none_or(|drive| drive.holds(Some(&disk.path)))
    });
    has_root && has_disks
}

/// Whether the record needs `base` for nothing but the one layer that is built on it.
fn may_change(record: &Record, base: &HostPath) -> bool {
    let is_needed_by_snapshot = record.snapshots.iter().any(|snapshot| {
        snapshot.layers().any(|layer| {
            let is_being_read = snapshot.holds_a_backup() && record.layers.chain(layer).any(|below| below == base);
            layer == base || is_being_read
        })
    });
    let is_a_top = record.roots().any(|root| root.path == *base) || record.disks.iter().any(|disk| disk.path == *base);
    record.layers.above(base).len() == 1 && !is_needed_by_snapshot && !is_a_top
}

/// The next backup sends a merged layer again. So in a workspace that is backed up, a layer waits until it is half as
/// large as its base. That keeps both the chain and the backups short.
fn is_worth_it(record: &Record, files: &Files, merge: &Merge) -> bool {
    let (Some(upper), Some(base)) = (files.get(&merge.layer), files.get(&merge.base)) else {
        return false;
    };
    let (Some(upper_bytes), Some(base_bytes)) = (upper.facts.allocated, base.facts.allocated) else {
        return false;
    };
    let is_backed_up = !record.backups.is_empty();
    !is_backed_up || upper_bytes >= base_bytes / 2
}

/// Whether a file that the record does not know is built on `path`, or may be.
pub fn is_needed_by_unknown_file(record: &Record, files: &Files, path: &HostPath) -> bool {
    let is_known = |file: &HostPath| record.holds(file) || record.garbage.contains(file);
    let mut unknown = files.values().filter(|file| !is_known(&file.link.path));
    unknown.any(|file| may_be_built_on(file, path))
}

/// A file that cannot be read may be built on anything.
pub fn may_be_built_on(file: &File, path: &HostPath) -> bool {
    let could_be_a_disk = file.facts.kind.is_none() || file.is_kind(FileKind::File);
    let is_unreadable = file.facts.problem.is_some() && file.chain.is_empty();
    file.link.path != *path && (file.is_built_on(path) || (could_be_a_disk && is_unreadable))
}
