//! How much room the removal of a snapshot would free.

use std::collections::{BTreeMap, BTreeSet};

use crate::names::HostPath;
use crate::observed::File;
use crate::record::Record;
use crate::snapshot::Snapshot;

/// The bytes that only this snapshot needs, at most. Nothing is counted for a file that `files` does not tell of.
pub fn taken_by(snapshot: &Snapshot, record: &Record, files: &BTreeMap<HostPath, File>) -> u64 {
    let mut without = record.clone();
    without.snapshots.retain(|other| other.name != snapshot.name);
    without.forget_unneeded_layers();
    let own_bytes = |path: &HostPath| {
        let unshared = files.get(path).filter(|file| file.layer.names == 1);
        unshared.and_then(|file| file.facts.allocated).unwrap_or(0)
    };

    let freed: BTreeSet<&HostPath> = record.disposable_files().filter(|path| !without.holds(path)).collect();
    // A merge frees the blocks that the layer above has written again, which are no more than either of them has.
    let overwritten = |layer: &HostPath| {
        let is_named = without
            .snapshots
            .iter()
            .flat_map(Snapshot::layers)
            .any(|other| other == layer);
        match without.layers.above(layer)[..] {
            [above] if !is_named => own_bytes(layer).min(own_bytes(above)),
            _ => 0,
        }
    };
    freed.into_iter().map(own_bytes).sum::<u64>() + snapshot.layers().map(overwritten).sum::<u64>()
}
