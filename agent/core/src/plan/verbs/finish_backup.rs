//! FinishBackup: lets go of a backup's files and, if its client has them all, records the backup for policy.

use super::contract::{Needs, VerbPlanner};
use crate::names::{HostPath, PlainName};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::open;
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::Problem;
use crate::record::Record;
use crate::request::Disruption;
use crate::snapshot::Snapshot;

pub struct FinishBackup<'a> {
    pub id: &'a PlainName,
    pub is_whole: bool,
}

impl VerbPlanner for FinishBackup<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::None
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::LAYERS
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let mut desired = open::existing(inputs)?;
        let record = &mut desired.record;
        let held = record.backup_under_way(self.id)?.clone();
        if self.is_whole {
            note_backup(record, &held);
        }
        record.snapshots.retain(|snapshot| snapshot.name != held.name);
        desired.merges = true;
        Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
    }
}

fn note_backup(record: &mut Record, held: &Snapshot) {
    let bottom = |layer: &HostPath| record.layers.bottom(layer).clone();
    let root = held.root.iter().map(|root| bottom(&root.path));
    let disks = held.disks.iter();
    let disks = disks.map(|disk| disk.copy_of.clone().unwrap_or_else(|| bottom(&disk.layer)));
    for disk in Vec::from_iter(root.chain(disks)) {
        match record.backups.iter_mut().find(|(known, _)| *known == disk) {
            Some((_, last)) => *last = held.created.max(*last),
            None => record.backups.push((disk, held.created)),
        }
    }
}
