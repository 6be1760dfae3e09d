//! The end of a workspace. Nothing here is undone, and the record goes last, so that a repeat finishes what failed.

use std::collections::BTreeSet;

use super::draft::{Draft, Phase};
use super::{Action, DomainAction, FileAction, Parts, Step};
use crate::names::HostPath;
use crate::problem::Problem;
use crate::record::{Change, Medium, Origin, Record};
use crate::request::{Disposal, Disruption};

/// What remains of a workspace that ends: nothing, or a record of the files that stay.
pub fn retired(record: &Record) -> Change {
    let disks: Vec<_> = record.disks.iter().filter(|disk| disk.is_managed()).cloned().collect();
    if disks.is_empty() && record.garbage.is_empty() && record.disposable_files().next().is_none() {
        return Change::Forget(record.name.clone());
    }
    let blank = Record::new(
        record.name.clone(),
        Origin::Retired,
        record.uuid.clone(),
        record.created,
        record.folder.clone(),
    );
    let Record {
        root,
        kept_roots,
        seed,
        secrets_medium,
        garbage,
        ..
    } = record.clone();
    Change::Save(Box::new(Record {
        root,
        kept_roots,
        seed,
        secrets_medium,
        garbage,
        disks,
        ..blank
    }))
}

impl Draft<'_> {
    pub fn delete(mut self, disposal: Option<Disposal>) -> Result<Parts, Problem> {
        let managed: Vec<_> = self
            .record
            .disks
            .iter()
            .filter(|disk| disk.is_managed())
            .cloned()
            .collect();
        if disposal.is_none() && !managed.is_empty() && self.record.is_current() {
            let serials: Vec<&str> = managed.iter().map(|disk| &*disk.serial).collect();
            return Err(Problem::wrong_state(format!(
                "`{}` has managed data disks ({}); pass --delete-disks or --keep-disks",
                self.seen.name,
                serials.join(", ")
            )));
        }
        let domain_stays = self.record.origin == Origin::Adopted && self.seen.domain.is_some();
        self.ends_disks = disposal == Some(Disposal::Delete);
        if !domain_stays {
            self.check_root_can_go()?;
            self.ends_root = true;
        }
        self.take_down("delete")?;
        let doomed = if self.ends_disks { managed } else { Vec::new() };
        doomed.iter().try_for_each(|disk| self.check_can_delete(disk))?;
        self.record.disks.retain(|disk| !doomed.contains(disk));
        let removals = doomed.iter().map(|disk| {
            Step::new(
                Disruption::Destroy,
                format!("delete the disk `{}`", disk.serial),
                Action::Remove(disk.path.clone()),
            )
        });
        let mut parts = if domain_stays {
            for disk in &doomed {
                self.remove_drive(&disk.serial, false)?;
            }
            let secrets = self.record.secrets_medium.take();
            if let Some(Medium {
                target,
                path: Some(path),
            }) = secrets
                && self.saved.drive(&target).is_some_and(|drive| drive.holds(Some(&path)))
            {
                self.save_medium(&target, None, "no CD")?;
            }
            self.record.kept_roots.retain(|root| root.image.is_none());
            let had_record = self.seen.current_record().is_some();
            let mut record = self.record.clone();
            // The rest is removed now.
            let old_files = self
                .seen
                .record
                .iter()
                .flat_map(|old| old.disposable_files().chain(&old.garbage));
            let stays =
                |path: &&HostPath| self.saved.refers_to(path) && self.record.disposable_files().all(|it| it != *path);
            record.garbage = old_files.filter(stays).cloned().collect();
            let mut parts = self.finish()?;
            parts
                .before
                .extend(std::mem::take(&mut parts.after).into_iter().chain(removals));
            // A domain that only a pattern adopts has no record to end.
            let changes = Vec::from_iter((had_record || !doomed.is_empty()).then(|| retired(&record)));
            Parts { changes, ..parts }
        } else {
            self.remove_all(removals.collect())
        };
        parts.irreversible = true;
        Ok(parts)
    }

    /// Undefines the domain and removes its files.
    fn remove_all(mut self, removals: Vec<Step>) -> Parts {
        let old = self.record.clone();
        if self.seen.domain.is_some() {
            let undefine = DomainAction::Undefine { uuid: old.uuid.clone() };
            self.push(
                Phase::Cold,
                Step::new(Disruption::Destroy, "undefine the domain", undefine),
            );
        }
        let files: BTreeSet<_> = old
            .disposable_files()
            .chain(&old.garbage)
            .filter(|path| !self.seen.file(path).is_missing())
            .collect();
        let files = files.into_iter().map(|path| {
            Step::new(
                Disruption::Destroy,
                format!("remove {path}"),
                Action::Remove(path.clone()),
            )
        });
        let steps: Vec<Step> = files.chain(removals).collect();
        // Going by the record, not by the files: a delete that failed may have removed them and left the folder.
        let had_files = old.disposable_files().chain(&old.garbage).next().is_some();
        if had_files || !steps.is_empty() || old.is_current() {
            let folder = Step::new(
                Disruption::Destroy,
                "remove the console log and NVRAM",
                FileAction::RemoveFolder(old.folder.clone()),
            );
            steps
                .into_iter()
                .chain([folder])
                .for_each(|step| self.push(Phase::Cold, step));
        }
        let mut left = Record::new(old.name, Origin::Retired, old.uuid, old.created, old.folder);
        left.disks = old
            .disks
            .into_iter()
            .filter(|disk| disk.is_managed())
            .map(|disk| crate::record::Disk {
                attached: false,
                ..disk
            })
            .collect();
        for disk in &left.disks {
            self.note(format!(
                "the disk `{}` is kept at {}, and returns when its name and serial are used again",
                disk.serial, disk.path
            ));
        }
        let changes = Vec::from_iter((self.seen.record.as_ref() != Some(&left)).then(|| retired(&left)));
        Parts {
            changes,
            ..self.into_steps()
        }
    }
}
