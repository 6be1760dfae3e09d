//! The verbs about one disk: attach, detach and resize.

use super::draft::{Draft, Phase};
use super::root::root_drive;
use super::rules;
use super::{Action, DomainAction, Step};
use crate::domain::{Definition, Edit, Part, State};
use crate::names::Serial;
use crate::problem::{Problem, Reason};
use crate::record::Disk;
use crate::request::Disruption;
use crate::spec::DiskSpec;
use crate::units::Size;

impl Draft<'_> {
    pub fn check_can_delete(&self, disk: &Disk) -> Result<(), Problem> {
        let link = self.seen.file(&disk.path).link;
        match rules::other_users(&self.cx.world.inventory, &self.seen.name, &link).first() {
            Some((other, _)) => Err(Problem::host_rule(format!(
                "the domain `{other}` refers to the disk `{}`, so it is not deleted; detach it there first",
                disk.serial
            ))),
            None => Ok(()),
        }
    }

    pub fn attach(&mut self, spec: &DiskSpec, next_boot: bool) -> Result<(), Problem> {
        let serial = &spec.serial;
        self.declare_disks()?;
        self.save_disks(Some(serial))?;
        self.check_disk(serial)?;
        for disk in self.attached(Some(serial)) {
            self.report.target().device_path = Some(disk.device_path());
            match self
                .live
                .as_ref()
                .map(|live| live.drive_of(&disk).map(|drive| drive.has_options_of(&disk)))
            {
                None | Some(Some(true)) => {}
                Some(Some(false)) => self
                    .report
                    .target()
                    .defer("the disk's new options apply at the next cold boot"),
                Some(None) if next_boot => self
                    .report
                    .target()
                    .defer("the guest gets the disk at its next cold boot"),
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
        self.report
            .target()
            .pending
            .retain(|it| it.key == key || it.key.strip_suffix(".size") == Some(&key));
        Ok(())
    }

    /// Without its overlay a disk is back in the past, and the guest would not see it grow.
    fn check_no_overlay(&self, serial: &Serial) -> Result<(), Problem> {
        match self.record.disk(serial).and_then(|disk| self.overlay_on(disk)) {
            Some(top) => Err(Problem::wrong_state(format!(
                "a snapshot keeps the newest data of the disk `{serial}` in {top}; merge it back with `virsh blockcommit`"
            ))),
            None => Ok(()),
        }
    }

    pub fn detach(&mut self, serial: &Serial, next_boot: bool, delete: bool) -> Result<(), Problem> {
        let Some(disk) = self.record.disk(serial).cloned() else {
            if delete && self.saved.disks().any(|drive| drive.serial.as_deref() == Some(serial)) {
                return Err(Problem::host_rule(format!(
                    "`{serial}` is not a managed disk; leave out --delete-disk"
                )));
            }
            return self.detach_unrecorded(serial, next_boot);
        };
        if delete && !disk.is_managed() {
            return Err(Problem::host_rule(format!(
                "{} is an external disk, which Hostler never deletes",
                disk.path
            )));
        }
        self.check_no_overlay(serial)?;
        self.remove_drive(serial, next_boot)?;
        if delete && self.live.as_ref().is_some_and(|live| live.refers_to(&disk.path)) {
            return Err(Problem::wrong_state(
                "a disk cannot be deleted while the guest has it; leave out --next-boot",
            ));
        }
        self.record
            .disks
            .retain(|known| known.serial != *serial || (known.is_managed() && !delete));
        self.record
            .disks
            .iter_mut()
            .filter(|known| known.serial == *serial)
            .for_each(|known| known.attached = false);
        if delete {
            self.check_can_delete(&disk)?;
            // Before the commit, so that the record accounts for the disk for as long as it exists.
            self.push(
                Phase::Destroy,
                Step::new(
                    Disruption::Destroy,
                    format!("delete the disk `{serial}`"),
                    Action::Remove(disk.path),
                ),
            );
        }
        Ok(())
    }

    /// A drive that somebody else added, or what is left of a detach that waits for the next boot.
    fn detach_unrecorded(&mut self, serial: &Serial, next_boot: bool) -> Result<(), Problem> {
        let root = root_drive(&self.record, &self.saved).and_then(|drive| drive.serial.as_deref());
        if **serial == *Serial::ROOT || root == Some(serial) {
            return Err(Problem::wrong_state("the root disk cannot be detached"));
        }
        if !self.remove_drive(serial, next_boot)? {
            self.note(format!("it has no disk `{serial}`"));
        }
        Ok(())
    }

    /// Takes the drive out of both definitions, and says whether either had it.
    pub fn remove_drive(&mut self, serial: &Serial, next_boot: bool) -> Result<bool, Problem> {
        let find = |it: &Definition| {
            it.disks()
                .find(|drive| drive.serial.as_deref() == Some(serial))
                .cloned()
        };
        let (saved, live) = (find(&self.saved), self.live.as_ref().and_then(find));
        if let Some(drive) = &saved {
            self.edit(
                format!("no disk `{serial}`"),
                vec![Edit::remove(Part::drive(&drive.target))],
            )?;
        }
        match &live {
            Some(_) if next_boot => self
                .report
                .target()
                .defer("the guest keeps the disk until it is next stopped"),
            Some(drive) if self.state() != State::Running || matches!(&*drive.bus, "sata" | "ide") => {
                return Err(Problem::wrong_state(format!(
                    "a guest that is {} cannot let go of a {} disk; pass --next-boot",
                    self.state(),
                    drive.bus
                )));
            }
            Some(drive) => {
                let action = DomainAction::Unplug {
                    target: drive.target.clone(),
                };
                self.push(
                    Phase::Live,
                    Step::new(Disruption::Live, format!("unplug the disk `{serial}`"), action),
                );
                self.edit_live(Edit::remove(Part::drive(&drive.target)))?;
            }
            None => {}
        }
        Ok(saved.is_some() || live.is_some())
    }

    pub fn resize(&mut self, serial: &Serial, size: Size) -> Result<(), Problem> {
        self.check_no_overlay(serial)?;
        let size = size.rounded_up(512);
        let in_use = self.root_path();
        let (path, declared) = match self.record.disks.iter_mut().find(|disk| disk.serial == *serial) {
            Some(disk) if disk.is_managed() => (disk.path.clone(), &mut disk.size),
            Some(disk) => {
                return Err(Problem::host_rule(format!(
                    "{} is an external disk, which Hostler never resizes",
                    disk.path
                )));
            }
            None if **serial == *Serial::ROOT => {
                match self
                    .record
                    .root
                    .as_ref()
                    .filter(|root| Some(&root.path) == in_use.as_ref())
                {
                    Some(root) => (root.path.clone(), &mut self.record.spec.root_size),
                    None => {
                        return Err(Problem::host_rule(
                            "the domain boots from a disk that Hostler did not make, and never resizes",
                        ));
                    }
                }
            }
            None => {
                return Err(Problem::new(
                    Reason::NotFound,
                    format!("`{}` has no disk `{serial}`", self.seen.name),
                ));
            }
        };
        *declared = Some(size);
        match self.seen.file(&path).size() {
            None => return Err(Problem::wrong_state(format!("the size of {path} cannot be read"))),
            Some(now) if now > size => {
                return Err(Problem::wrong_state(format!(
                    "the disk `{serial}` has {now}, and is never shrunk"
                )));
            }
            Some(now) if now < size && !matches!(self.state(), State::Off | State::Running | State::Paused) => {
                return Err(Problem::wrong_state(format!(
                    "the guest is {}; start or stop it first",
                    self.state()
                )));
            }
            Some(_) => self.grow_disks(Some(serial)),
        }
        Ok(())
    }
}
