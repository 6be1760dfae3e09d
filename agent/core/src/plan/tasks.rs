//! The plan of each verb that names a workspace.

use std::collections::BTreeSet;

use super::declare::not_found;
use super::draft::{Draft, Phase};
use super::isos::Restarts;
use super::{Action, Context, DomainAction, FileAction, Parts, Report, Step, wanted};
use crate::domain::{Definition, State, render};
use crate::limits;
use crate::observed::Seen;
use crate::problem::{Problem, Reason};
use crate::record::{Change, Medium, Origin, Record, Secrets};
use crate::request::{Disposal, Disruption, Task};
use crate::spec::{DiskSpec, Machine, Spec};

pub fn plan(cx: &Context, seen: &Seen, task: &Task, report: &mut Report) -> Result<Parts, Problem> {
    let known = seen.current_record().is_some() || (seen.domain.is_some() && cx.site.adopts(&seen.name));
    let lost = seen.domain.is_none();
    let name = &seen.name;
    let mut draft = match task {
        Task::Start { .. } if !known && !lost => {
            return Err(Problem::wrong_state(format!(
                "the domain `{name}` is not Hostler's; `hostler adopt {name}` takes it on"
            )));
        }
        Task::Start { spec, .. }
            if lost && seen.current_record().is_none_or(|record| record.origin == Origin::Managed) =>
        {
            Draft::create_domain(cx, seen, report, spec.as_ref())?
        }
        Task::Stop { if_exists, .. } if (*if_exists && !known) || (known && lost) => return Ok(Parts::default()),
        Task::Delete { .. } | Task::Release if !known && (!lost || seen.record.is_none()) => {
            if !lost {
                report.target().notes.push(format!("the domain `{name}` is not Hostler's, and was left alone"));
            }
            return Ok(Parts::default());
        }
        Task::Release => {
            return Ok(Parts { changes: seen.current_record().map(retired).into_iter().collect(), ..Parts::default() });
        }
        Task::Delete { .. } | Task::Label { .. } if lost => {
            let record = seen.record.clone().filter(|_| known || !matches!(task, Task::Label { .. }));
            Draft::new(cx, seen, report, record.ok_or_else(|| not_found(cx, seen))?, Definition::parse("<domain/>")?)
        }
        Task::Adopt if lost && !known => {
            return Err(Problem::new(Reason::NotFound, format!("libvirt has no domain `{name}`")));
        }
        _ => Draft::open(cx, seen, report, matches!(task, Task::Adopt))?,
    };
    match task {
        Task::Start { spec, secrets, rebuild_key } => draft.start(spec.as_ref(), secrets, rebuild_key.as_ref())?,
        Task::Stop { .. } => draft.stop()?,
        Task::Rebuild { spec } => draft.replace_root(spec.as_ref(), Draft::new_root)?,
        Task::Rollback => draft.replace_root(None, Draft::previous_root)?,
        Task::AttachDisk { disk, next_boot } => draft.attach(disk, *next_boot)?,
        Task::DetachDisk { serial, next_boot, delete } => draft.detach(serial, *next_boot, *delete)?,
        Task::ResizeDisk { serial, size } => draft.resize(serial, *size)?,
        Task::Delete { disks } => return draft.delete(*disks),
        Task::InsertIso { iso, target } => draft.insert_iso(iso, target.as_ref())?,
        Task::EjectIso { target } => draft.eject_isos(target.as_ref())?,
        Task::Label { set, remove } => {
            draft.record.labels.retain(|key, _| !remove.contains(key));
            draft.record.labels.extend(set.clone());
            limits::count("labels", draft.record.labels.len(), limits::LABELS)?;
            if lost {
                let changed = Some(&draft.record) != seen.record.as_ref();
                return Ok(Parts {
                    changes: Vec::from_iter(changed.then(|| Change::Save(draft.record.into()))),
                    ..Parts::default()
                });
            }
        }
        Task::Adopt | Task::Release => {}
    }
    draft.finish()
}

/// What remains of a workspace that ends: nothing, or a record of the files that stay.
fn retired(record: &Record) -> Change {
    let disks: Vec<_> = record.disks.iter().filter(|disk| disk.is_managed()).cloned().collect();
    if disks.is_empty() && record.garbage.is_empty() && record.disposable_files().next().is_none() {
        return Change::Forget(record.name.clone());
    }
    let blank =
        Record::new(record.name.clone(), Origin::Retired, record.uuid.clone(), record.created, record.folder.clone());
    let Record { root, kept_roots, seed, secrets_medium, garbage, .. } = record.clone();
    Change::Save(Box::new(Record { root, kept_roots, seed, secrets_medium, garbage, disks, ..blank }))
}

impl Draft<'_> {
    /// Brings the saved definition into line with the record, the root aside.
    fn save_devices(&mut self, spec: Option<&Spec>, secrets: &Secrets) -> Result<(), Problem> {
        // Without a spec, a setting that somebody changed by hand stays, and `get` shows it.
        if spec.is_some() || self.seen.domain.is_none() {
            self.apply_settings()?;
        }
        self.declare_disks()?;
        self.save_disks(None)?;
        // libvirt boots only from the first CD drive.
        self.save_iso_drives()?;
        self.save_seed()?;
        self.save_secrets(secrets)?;
        self.record.needs_repair = None;
        if self.seen.domain.is_none() && self.record.spec.machine == Some(Machine::Q35) {
            let virtio = self.saved.disks().filter(|drive| drive.bus == "virtio").count();
            self.edit("PCIe ports", vec![render::root_ports(&self.record.spec, virtio)])?;
        }
        Ok(())
    }

    fn start(&mut self, spec: Option<&Spec>, secrets: &Secrets, key: Option<&String>) -> Result<(), Problem> {
        self.check_not_in_job()?;
        let (state, ceiling) = (self.state(), self.cx.ceiling());
        let creating = self.seen.current_record().is_none() && state == State::Absent;
        if state != State::Absent {
            self.declare(spec)?;
        }
        let rekeyed = self.cx.request.task().is_some_and(|task| wanted::has_new_key(task, self.seen));
        let reimage = !creating && (rekeyed || (ceiling >= Disruption::Reimage && self.root_is_outdated()));
        if reimage {
            self.check_root_can_go()?;
        }
        self.reconcile_root()?;
        if creating || reimage {
            self.new_root()?;
        }
        self.record.rebuild_key = key.cloned().or(self.record.rebuild_key.take());
        self.save_devices(spec, secrets)?;

        let mut cold = reimage || !state.can_continue();
        if cold {
            self.drop_live();
        }
        let mut restarts = Restarts::default();
        self.load_isos(cold || state == State::Saved, &mut restarts)?;
        if !cold && ceiling >= Disruption::Live {
            let mut awaits_boot = self.swap_own_media()? || self.settings_await_boot()?;
            for disk in self.attached(None) {
                awaits_boot |= self.plug(&disk)?.is_err();
                awaits_boot |= self
                    .live
                    .as_ref()
                    .and_then(|live| live.drive_of(&disk))
                    .is_some_and(|it| !it.has_options_of(&disk));
            }
            cold = restarts.now || (awaits_boot && ceiling >= Disruption::Shutdown);
        }
        match state {
            _ if !cold => self.go_on(&restarts)?,
            State::ShuttingDown => self.await_off(),
            _ => self.take_down(if reimage { "rebuild" } else { "restart" })?,
        }
        if cold {
            self.grow_disks(None);
            self.boot()?;
        }
        self.report.target().unverified = reimage && !self.has_ready_check();
        self.report_pending()
    }

    /// The rest of a Start whose guest is not booted afresh.
    fn go_on(&mut self, restarts: &Restarts) -> Result<(), Problem> {
        self.carry_on()?;
        let live = self.cx.ceiling() >= Disruption::Live;
        if live {
            self.grow_disks(None);
            self.restart_for_isos(restarts)?;
        }
        if !self.seen.ready || !restarts.unless_loaded.is_empty() {
            self.await_ready(Phase::Finish);
        }
        if live {
            self.deliver_secrets();
        }
        Ok(())
    }

    fn has_ready_check(&self) -> bool {
        self.record.spec.ready.as_ref().is_some_and(|ready| ready.has_check())
    }

    fn stop(&mut self) -> Result<(), Problem> {
        self.take_down("stop")?;
        if self.state() == State::Saved && self.live.is_some() {
            self.note("its memory is saved, and the next start restores it; `stop --force` discards it");
        }
        Ok(())
    }

    /// Rebuild and rollback. A guest that was stopped stays so.
    fn replace_root(
        &mut self,
        spec: Option<&Spec>,
        switch: fn(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let ran = self.state().is_active() && self.state() != State::ShuttingDown;
        self.check_root_can_go()?;
        self.declare(spec)?;
        self.reconcile_root()?;
        switch(self)?;
        self.ends_root = true;
        self.save_devices(spec, &Secrets::new())?;
        self.drop_live();
        self.load_isos(ran, &mut Restarts::default())?;
        self.grow_disks(None);
        self.check_storage()?;
        self.take_down("rebuild")?;
        if ran {
            self.boot()?;
        }
        self.report.target().unverified = !(ran && self.has_ready_check());
        self.report_pending()
    }

    fn attach(&mut self, spec: &DiskSpec, next_boot: bool) -> Result<(), Problem> {
        let serial = &spec.serial;
        self.declare_disks()?;
        self.save_disks(Some(serial))?;
        self.check_disk(serial)?;
        for disk in self.attached(Some(serial)) {
            self.report.target().device_path = Some(disk.device_path());
            match self.live.as_ref().map(|live| live.drive_of(&disk).map(|drive| drive.has_options_of(&disk))) {
                None | Some(Some(true)) => {}
                Some(Some(false)) => self.report.target().defer("the disk's new options apply at the next cold boot"),
                Some(None) if next_boot => self.report.target().defer("the guest gets the disk at its next cold boot"),
                Some(None) => {
                    self.check_can_change_live("take a disk")?;
                    self.plug(&disk)?.map_err(|why| {
                        Problem::wrong_state(format!("{why}; pass --next-boot to attach it at the next boot"))
                    })?;
                }
            }
        }
        if !next_boot && self.check_can_change_live("").is_ok() {
            self.grow_disks(Some(serial));
        }
        self.report_pending()?;
        let key = format!("disks.{serial}");
        self.report.target().pending.retain(|it| it.key == key || it.key.strip_suffix(".size") == Some(&key));
        Ok(())
    }

    fn delete(mut self, disposal: Option<Disposal>) -> Result<Parts, Problem> {
        let managed: Vec<_> = self.record.disks.iter().filter(|disk| disk.is_managed()).cloned().collect();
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
            if let Some(Medium { target, .. }) =
                self.record.secrets_medium.take().filter(|medium| self.may_use(&medium.target))
            {
                self.save_medium(&target, None, "no CD")?;
            }
            self.record.kept_roots.retain(|root| root.image.is_none());
            let record = self.record.clone();
            let mut parts = self.finish()?;
            parts.before.extend(std::mem::take(&mut parts.after).into_iter().chain(removals));
            Parts { changes: vec![retired(&Record { garbage: Vec::new(), ..record })], ..parts }
        } else {
            self.remove_all(removals.collect())
        };
        parts.irreversible = true;
        Ok(parts)
    }

    /// Undefines the domain and removes its files. The record goes last, so that a repeat finishes what failed.
    fn remove_all(mut self, removals: Vec<Step>) -> Parts {
        let old = self.record.clone();
        if self.seen.domain.is_some() {
            let undefine = DomainAction::Undefine { uuid: old.uuid.clone() };
            self.push(Phase::Cold, Step::new(Disruption::Destroy, "undefine the domain", undefine));
        }
        let files: BTreeSet<_> =
            old.disposable_files().chain(&old.garbage).filter(|path| !self.seen.file(path).is_missing()).collect();
        let files = files
            .into_iter()
            .map(|path| Step::new(Disruption::Destroy, format!("remove {path}"), Action::Remove(path.clone())));
        let steps: Vec<Step> = files.chain(removals).collect();
        if !steps.is_empty() || old.is_current() {
            let folder = Step::new(
                Disruption::Destroy,
                "remove the console log and NVRAM",
                FileAction::RemoveFolder(old.folder.clone()),
            );
            steps.into_iter().chain([folder]).for_each(|step| self.push(Phase::Cold, step));
        }
        let mut left = Record::new(old.name, Origin::Retired, old.uuid, old.created, old.folder);
        left.disks = old
            .disks
            .into_iter()
            .filter(|disk| disk.is_managed())
            .map(|disk| crate::record::Disk { attached: false, ..disk })
            .collect();
        for disk in &left.disks {
            self.note(format!(
                "the disk `{}` is kept at {}, and returns when its name and serial are used again",
                disk.serial, disk.path
            ));
        }
        let changes = Vec::from_iter((self.seen.record.as_ref() != Some(&left)).then(|| retired(&left)));
        Parts { changes, ..self.into_steps() }
    }
}
