//! The checks that every disk passes before a guest gets it: the host rules, and then the `storage` hook.

use super::draft::Draft;
use super::{Context, Report, rules, snapshot};
use crate::domain::{Definition, Drive, State};
use crate::facts::{self, Snapshot};
use crate::names::HostPath;
use crate::observed::{File, ObservedWorkspace};
use crate::policy::{Answer, Decision, Hook};
use crate::problem::Problem;
use crate::record::{Disk, Record};
use crate::spec::Format;

/// Checks the disks again, for a boot by an undo or by recovery. `amend` says which of the two it is.
pub fn check_before_boot(
    cx: &Context,
    seen: &ObservedWorkspace,
    record: Record,
    amend: &dyn Fn(&mut Snapshot),
) -> (Vec<Decision>, Result<(), Problem>) {
    let mut report = Report::default();
    let result = match &seen.domain {
        Some(domain) => {
            let mut draft = Draft::new(cx, seen, &mut report, record, domain.saved.clone());
            let restored = domain.live.iter().filter(|_| domain.state == State::Saved);
            [&domain.saved]
                .into_iter()
                .chain(restored)
                .try_for_each(|definition| draft.check_drives(definition, amend))
        }
        None => Err(Problem::wrong_state("libvirt has lost the domain")),
    };
    (report.decisions, result)
}

impl Draft<'_> {
    /// Checks every disk of the saved definition.
    pub fn check_storage(&mut self) -> Result<(), Problem> {
        self.check_drives(&self.saved.clone(), &|_| ())
    }

    /// Saved memory comes back with the disks and CDs that it had, whatever the saved definition says by then.
    pub fn check_restorable(&mut self) -> Result<(), Problem> {
        let Some(domain) = self.seen.domain.as_ref().filter(|domain| domain.state == State::Saved) else {
            return Ok(());
        };
        self.check_drives(domain.current(), &|_| ())?;
        match self.missing_cds(domain.current()).first() {
            Some((_, path)) => Err(Problem::wrong_state(format!(
                "the saved guest had the CD {path}, which is gone; put it back, or discard the saved memory with `hostler stop {} --force`",
                self.seen.name
            ))),
            None => Ok(()),
        }
    }

    /// Each disk is checked once in a plan.
    fn check_drives(&mut self, definition: &Definition, amend: &dyn Fn(&mut Snapshot)) -> Result<(), Problem> {
        for drive in definition.disks() {
            if drive
                .path
                .clone()
                .is_none_or(|path| self.checked.insert((path, drive.read_only)))
            {
                self.check_drive(definition, drive, amend)?;
            }
        }
        Ok(())
    }

    /// Checks the one disk that an AttachDisk is about.
    pub fn check_disk(&mut self, serial: &str) -> Result<(), Problem> {
        let saved = self.saved.clone();
        let mut drives = saved.disks().filter(|drive| drive.serial.as_deref() == Some(serial));
        drives.try_for_each(|drive| self.check_drive(&saved, drive, &|_| ()))
    }

    fn check_drive(
        &mut self,
        definition: &Definition,
        drive: &Drive,
        amend: &dyn Fn(&mut Snapshot),
    ) -> Result<(), Problem> {
        let Some(path) = &drive.path else {
            return match drive.why_unknown() {
                Some(why) => Err(Problem::wrong_state(why)),
                // A network disk is not on this host.
                None => Ok(()),
            };
        };
        let recorded = drive
            .serial
            .as_deref()
            .and_then(|serial| self.record.disk(serial))
            .cloned();
        let external = recorded.as_ref().filter(|disk| !disk.is_managed());
        let to_be_created = !self.seen.files.contains_key(path) && self.sizes.contains_key(path);
        let file = if to_be_created {
            self.file_to_be(path)
        } else {
            self.seen.file(path)
        };
        let first_attach = recorded.as_ref().is_some_and(|disk| self.fresh.contains(&disk.serial));

        if let Some(disk) = external {
            // A path that leads nowhere known is left to the hook, which fails it and can say more.
            if file.link.resolved.is_some() {
                let own = if disk.path == *path {
                    file.clone()
                } else {
                    self.seen.file(&disk.path)
                };
                rules::check_client_path(self.cx.site, &self.cx.world.inventory, &own)?;
            }
            if self
                .seen
                .record
                .as_ref()
                .is_none_or(|old| old.disk(&disk.serial).is_none())
            {
                check_format(disk, &file)?;
            }
        }
        if !drive.shareable {
            self.check_sharing(definition, drive, &file)?;
        }

        let declared = snapshot::drive(&self.record, definition, drive);
        let others = rules::other_users(&self.cx.world.inventory, &self.seen.name, &file.link);
        let expect = external.map(|disk| disk.expect.clone()).unwrap_or_default();
        let disk = facts::Disk {
            role: declared.role,
            serial: declared.serial,
            path: declared.path,
            format: declared.format,
            read_only: declared.read_only,
            survives: declared.survives,
            to_be_created: Some(to_be_created),
            first_attach: Some(first_attach),
            expected_fs_type: expect.fs_type.map(|it| it.to_string()),
            expected_fs_uuid: expect.fs_uuid.map(|it| it.to_string()),
            expected_size: expect.size.map(|size| size.0),
            expected_mount: expect.mount.map(|it| it.to_string()),
            known_fs_uuid: external.and_then(|disk| disk.known_fs_uuid.clone()),
            known_mount: external.and_then(|disk| disk.known_mount.clone()),
            other_users: Some(others.into_iter().map(|(name, _)| name.to_owned()).collect()),
            ..file.facts_as_opened(drive)
        };
        let mut facts = Snapshot {
            disk: Some(disk),
            ..self.snapshot(None)
        };
        amend(&mut facts);
        let decision = self.ask(Hook::Storage, facts);
        if decision.verdict != Answer::Pass {
            return Err(Problem::refused_by(&decision));
        }
        if file.link.resolved.is_none() && !to_be_created {
            return Err(Problem::host_rule(format!(
                "nothing is known about {path}, and unknown fails a storage check"
            )));
        }
        if let Some(disk) = self
            .record
            .disks
            .iter_mut()
            .find(|disk| Some(&disk.serial) == external.map(|it| &it.serial))
        {
            learn_identity(disk, &file);
        }
        Ok(())
    }

    /// A file that the plan makes, described by its folder.
    fn file_to_be(&self, path: &HostPath) -> File {
        let folder = self
            .seen
            .files
            .values()
            .find(|file| file.link.resolved.as_ref() == Some(&self.record.folder));
        let folder = folder.map_or_else(|| self.seen.file(&self.record.folder).facts, |file| file.facts.clone());
        let size = self.sizes.get(path).map(|size| size.0).filter(|size| *size > 0);
        let facts = facts::Disk {
            exists: Some(false),
            kind: Some("file".to_owned()),
            size,
            allocated: Some(0),
            ..folder
        };
        File {
            facts,
            ..File::unknown(path.clone(), "")
        }
    }

    fn check_sharing(&mut self, definition: &Definition, drive: &Drive, file: &File) -> Result<(), Problem> {
        let inventory = &self.cx.world.inventory;
        rules::check_one_user(inventory, &self.seen.name, file, !drive.read_only)?;
        let conflicts = |other: &&Drive| other.serial != drive.serial || other.target != drive.target;
        let twin = (self
            .live
            .iter()
            .chain([definition])
            .flat_map(Definition::disks)
            .filter(conflicts))
        .filter(|other| {
            !(other.read_only && drive.read_only) && (other.serial != drive.serial || drive.serial.is_none())
        })
        .find(|other| {
            other
                .path
                .as_ref()
                .is_some_and(|path| self.seen.file(path).link.is_same(&file.link))
        });
        if let Some(twin) = twin {
            return Err(Problem::host_rule(format!(
                "{} is already the disk {} of this workspace",
                file.link.path, twin.target
            )));
        }
        let is_ours = drive
            .path
            .as_ref()
            .is_some_and(|path| path.is_under(&self.record.folder));
        for claim in inventory
            .claims()
            .filter(|claim| !is_ours && claim.link.resolved.is_none() && *claim.owner != *self.seen.name)
        {
            self.report.warn(format!(
                "{} of the domain `{}` could not be inspected, and was compared by its path",
                claim.link.path, claim.owner
            ));
        }
        Ok(())
    }
}

impl File {
    /// The facts, given whether libvirt may hand the file to QEMU's user.
    fn facts_as_opened(&self, drive: &Drive) -> facts::Disk {
        let mut facts = self.facts.clone();
        let denied = if drive.read_only {
            !self.access.readable
        } else {
            !self.access.writable
        };
        if facts.reachable == Some(true) && denied && (drive.keep_owner || !self.access.can_be_handed_over) {
            facts.reachable = Some(false);
            facts.blocked_by = Some(self.link.path.to_string());
        }
        facts
    }
}

/// Later on the content proves nothing: a guest can write any header into a raw disk.
fn check_format(disk: &Disk, file: &File) -> Result<(), Problem> {
    match file
        .looks_like
        .as_deref()
        .filter(|format| *format != disk.format.as_str())
    {
        Some(format) => Err(Problem::host_rule(format!(
            "{} is declared as {}, and its content looks like {format}; {}",
            disk.path,
            disk.format,
            if format.parse::<Format>().is_ok() {
                format!("pass --format {format}")
            } else {
                "convert it to raw or qcow2".to_owned()
            }
        ))),
        None => Ok(()),
    }
}

/// Remembers the first filesystem and mount that an external disk is seen with.
fn learn_identity(disk: &mut Disk, file: &File) {
    // Swap gets a new UUID whenever it is set up.
    let lasting = file
        .facts
        .filesystems
        .iter()
        .flatten()
        .filter(|found| found.fs_type.as_deref() != Some("swap"));
    let first = lasting.filter_map(|found| found.uuid.clone()).next();
    disk.known_fs_uuid = disk
        .known_fs_uuid
        .take()
        .or(disk.expect.fs_uuid.as_ref().map(ToString::to_string))
        .or(first);
    disk.known_mount = disk.known_mount.take().or(file.facts.mount.clone());
}
