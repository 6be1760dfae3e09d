//! Data disks: declaring them, and bringing both definitions into line with the record.

use super::draft::{Draft, Phase};
use super::root::root_drive;
use super::{Action, DomainAction, FileAction, Step};
use crate::domain::{Definition, Drive, DriveAddress, Edit, Part, State, render};
use crate::limits;
use crate::names::{HostPath, Serial};
use crate::problem::Problem;
use crate::record::Disk;
use crate::request::{Disruption, Verb};
use crate::spec::{Bus, DiskSpec, Format};
use crate::units::Size;

impl Definition {
    /// The drive that is this data disk.
    pub fn drive_of(&self, disk: &Disk) -> Option<&Drive> {
        self.disks()
            .find(|drive| drive.serial.as_deref() == Some(&*disk.serial))
    }
}

impl Drive {
    pub fn has_options_of(&self, disk: &Disk) -> bool {
        (self.read_only, self.discard, self.keep_owner) == (disk.read_only, disk.discard, disk.keep_owner)
            && self.cache.as_deref() == disk.cache.map(|cache| cache.as_str())
    }
}

impl Draft<'_> {
    /// Enters the request's disks in the record, and plans the files of new managed ones.
    pub fn declare_disks(&mut self) -> Result<(), Problem> {
        for spec in self.cx.request.task().map(|task| task.disks()).unwrap_or_default() {
            let disk = match self.record.disk(&spec.serial).cloned() {
                Some(disk) => self.redeclared(disk, spec)?,
                None => self.new_disk(spec)?,
            };
            match self.record.disks.iter_mut().find(|known| known.serial == disk.serial) {
                Some(known) => *known = disk,
                None => self.record.disks.push(disk),
            }
        }
        Ok(limits::count("disks", self.record.disks.len(), limits::DISKS)?)
    }

    fn new_disk(&mut self, spec: &DiskSpec) -> Result<Disk, Problem> {
        let format = spec.format.unwrap_or(Format::Qcow2);
        let path = spec
            .path
            .clone()
            .unwrap_or_else(|| self.record.folder.join(&format!("disk-{}.{format}", spec.serial)));
        let size = spec.size.map(|size| size.rounded_up(512));
        if let Some(size) = size {
            let summary = format!("create the disk `{}` of {size}", spec.serial);
            self.create(
                summary,
                FileAction::CreateDisk {
                    path: path.clone(),
                    format,
                    size,
                },
                Action::RemoveIfBlank(path.clone()),
            )?;
            self.sizes.insert(path.clone(), size);
        }
        self.fresh.insert(spec.serial.clone());
        let (target, bus) = self.place(spec, None)?;
        Ok(Disk {
            serial: spec.serial.clone(),
            path,
            format,
            size,
            target,
            bus,
            read_only: spec.read_only.unwrap_or(false),
            cache: spec.cache,
            // Hostler's own sparse files give freed blocks back. Somebody else's file keeps its allocation.
            discard: spec.discard.unwrap_or(size.is_some()),
            keep_owner: spec.keep_owner.unwrap_or(false),
            expect: spec.expect.clone().unwrap_or_default(),
            known_fs_uuid: None,
            known_mount: None,
            attached: true,
        })
    }

    fn redeclared(&mut self, mut disk: Disk, spec: &DiskSpec) -> Result<Disk, Problem> {
        let (serial, name) = (&spec.serial, &self.seen.name);
        let same_file = spec
            .path
            .as_ref()
            .map_or(disk.is_managed(), |path| !disk.is_managed() && *path == disk.path);
        let moves = disk.attached
            && (spec.target.as_ref().is_some_and(|target| *target != disk.target)
                || spec.bus.is_some_and(|bus| bus != disk.bus));
        if !same_file || moves || spec.format.is_some_and(|format| format != disk.format) {
            let flag = if disk.is_managed() && !moves {
                " --delete-disk"
            } else {
                ""
            };
            return Err(Problem::wrong_state(format!(
                "the serial `{serial}` already belongs to {} ({} at {}); use another serial, or run `hostler detach-disk {name} --serial {serial}{flag}` first",
                disk.path, disk.format, disk.target
            )));
        }
        if !disk.attached {
            (disk.target, disk.bus) = self.place(spec, Some(&disk))?;
        }
        if let Some(expect) = spec.expect.clone().filter(|expect| *expect != disk.expect) {
            // A spec vouches only for what it names. AttachDisk accepts the disk anew.
            let anew = self.cx.request.verb() == Verb::AttachDisk;
            disk.known_fs_uuid.take_if(|_| anew || expect.fs_uuid.is_some());
            disk.known_mount.take_if(|_| anew || expect.mount.is_some());
            disk.expect = expect;
            self.fresh.insert(serial.clone());
        }
        Ok(Disk {
            size: spec.size.map(|size| size.rounded_up(512)),
            read_only: spec.read_only.unwrap_or(disk.read_only),
            cache: spec.cache.or(disk.cache),
            discard: spec.discard.unwrap_or(disk.discard),
            keep_owner: spec.keep_owner.unwrap_or(disk.keep_owner),
            attached: true,
            ..disk
        })
    }

    /// The target and bus for a disk that the record does not have attached.
    fn place(&self, spec: &DiskSpec, earlier: Option<&Disk>) -> Result<(crate::names::Target, Bus), Problem> {
        let mut drives = self
            .live
            .iter()
            .chain([&self.saved])
            .flat_map(|definition| &definition.drives);
        let path = spec.path.as_ref().or(earlier.map(|disk| &disk.path));
        if let Some(drive) = drives
            .clone()
            .find(|drive| drive.serial.as_deref() == Some(&*spec.serial))
        {
            let place = drive
                .target
                .parse()
                .ok()
                .zip(drive.bus.parse().ok())
                .filter(|_| drive.path.as_ref() == path);
            return place.ok_or_else(|| {
                Problem::wrong_state(format!(
                    "the drive {} already has the serial `{}`; use another",
                    drive.target, spec.serial
                ))
            });
        }
        let default = earlier
            .map(|disk| disk.bus)
            .or(self.record.spec.disk_bus)
            .unwrap_or(Bus::Virtio);
        let fitting = |target: &str| {
            [default, Bus::Virtio]
                .into_iter()
                .find(|bus| target.starts_with(bus.prefix()))
                .unwrap_or(Bus::Scsi)
        };
        let bus = spec.bus.or(spec.target.as_deref().map(fitting)).unwrap_or(default);
        let Some(target) = &spec.target else {
            return Ok((self.free_data_target(bus)?, bus));
        };
        if drives.any(|drive| drive.target == **target)
            || self.record.attached_disks().any(|disk| disk.target == *target)
        {
            return Err(Problem::wrong_state(format!(
                "the target {target} is taken; choose another, or leave it out"
            )));
        }
        Ok((target.clone(), bus))
    }

    /// One after the root's, since libvirt boots from the first.
    fn free_data_target(&self, bus: Bus) -> Result<crate::names::Target, Problem> {
        self.free_target(
            bus.prefix(),
            root_drive(&self.record, &self.saved).map_or("", |root| &root.target),
        )
    }

    fn element(&self, disk: &Disk, address: Option<DriveAddress>) -> String {
        render::disk(disk, self.seen.file(&disk.path).is_kind("block"), address)
    }

    /// The attached disks, or the one with that serial.
    pub fn attached(&self, only: Option<&Serial>) -> Vec<Disk> {
        self.record
            .attached_disks()
            .filter(|disk| only.is_none_or(|serial| disk.serial == *serial))
            .cloned()
            .collect()
    }

    /// The file that a snapshot has put on top of `disk`. It holds all that the guest has written since.
    pub fn overlay_on(&self, disk: &Disk) -> Option<HostPath> {
        let mut tops = self
            .live
            .iter()
            .chain([&self.saved])
            .filter_map(|it| it.drive_of(disk)?.path.clone());
        tops.find(|top| self.seen.file(top).is_built_on(&disk.path))
    }

    /// Makes the saved definition hold the disks as they are recorded.
    pub fn save_disks(&mut self, only: Option<&Serial>) -> Result<(), Problem> {
        for mut disk in self.attached(only) {
            match self.saved.drive_of(&disk).cloned() {
                Some(drive) if drive.path.as_ref() == Some(&disk.path) => {
                    if !drive.has_options_of(&disk) {
                        let element = self
                            .saved
                            .drive_in_place_of(&drive.target, &self.element(&disk, drive.address))?;
                        self.edit(
                            format!("options of disk `{}`", disk.serial),
                            vec![Edit::new(Part::drive(&drive.target), [element])],
                        )?;
                    }
                }
                Some(_) if self.overlay_on(&disk).is_some() => {}
                Some(drive) => {
                    return Err(Problem::wrong_state(format!(
                        "the drive {} has the serial `{}` and is not {}; put it right with `virsh edit`, or run `hostler detach-disk`",
                        drive.target, disk.serial, disk.path
                    )));
                }
                None => {
                    let live = self.live.as_ref().and_then(|live| live.drive_of(&disk)).cloned();
                    let is_taken = |it: &Definition| {
                        it.drive(&disk.target)
                            .is_some_and(|drive| drive.serial.as_deref() != Some(&*disk.serial))
                    };
                    if self.live.iter().chain([&self.saved]).any(is_taken) {
                        disk.target = self.free_data_target(disk.bus)?;
                    }
                    let free = self.free_address(disk.bus)?;
                    let element = self.element(&disk, live.and_then(|drive| drive.address).or(free));
                    self.edit(
                        format!("disk `{}` as {}", disk.serial, disk.target),
                        vec![Edit::new(Part::drive(&disk.target), [element])],
                    )?;
                    self.record
                        .disks
                        .iter_mut()
                        .filter(|known| known.serial == disk.serial)
                        .for_each(|known| known.target = disk.target.clone());
                }
            }
        }
        Ok(())
    }

    /// Plans the hot-plug of a disk that the running guest lacks. The inner error says why it cannot take it.
    pub fn plug(&mut self, disk: &Disk) -> Result<Result<(), &'static str>, Problem> {
        let (Some(live), Some(saved)) = (&self.live, self.saved.drive_of(disk)) else {
            return Ok(Ok(()));
        };
        if live.drive_of(disk).is_some() {
            return Ok(Ok(()));
        }
        let element = self.element(disk, saved.address);
        // Each virtio disk that this plan plugs is in `live` with no address yet.
        let before = self.seen.domain.as_ref().and_then(|domain| domain.live.as_ref());
        let plugged = live
            .disks()
            .filter(|drive| drive.bus == "virtio" && before.is_some_and(|it| it.drive(&drive.target).is_none()))
            .count();
        match disk.bus {
            Bus::Sata => return Ok(Err("a SATA disk cannot be hot-plugged")),
            Bus::Scsi if !live.has_scsi => return Ok(Err("the running guest has no SCSI controller")),
            Bus::Virtio if plugged >= live.free_slots => return Ok(Err("the running guest has no free PCI slot")),
            _ if live.drive(&disk.target).is_some() => {
                return Ok(Err("the running guest has another drive at that target"));
            }
            _ => {}
        }
        let target = disk.target.to_string();
        let summary = format!("hot-plug the disk `{}` as {target}", disk.serial);
        let step = Step::new(
            Disruption::Live,
            summary,
            DomainAction::Plug {
                target: target.clone(),
                element: element.clone(),
            },
        );
        self.push(
            Phase::Live,
            step.undone_by(DomainAction::Unplug { target: target.clone() }),
        );
        self.edit_live(Edit::new(Part::drive(&target), [element])).map(Ok)
    }

    /// Grows the root and the managed disks that are smaller than declared. It is not undone, and does no harm.
    pub fn grow_disks(&mut self, only: Option<&str>) {
        let root = self
            .record
            .root
            .as_ref()
            .zip(self.record.spec.root_size)
            .filter(|(root, _)| Some(&root.path) == self.root_path().as_ref());
        let root = root.map(|(root, size)| {
            (
                Serial::ROOT.to_owned(),
                root.path.clone(),
                root.format,
                size.rounded_up(512),
            )
        });
        let disks = self
            .record
            .disks
            .iter()
            .filter(|disk| self.overlay_on(disk).is_none())
            .filter_map(|it| Some((it.serial.to_string(), it.path.clone(), it.format, it.size?)));
        let declared: Vec<(String, HostPath, Format, Size)> = root.into_iter().chain(disks).collect();
        for (serial, path, format, size) in declared {
            let smaller = self.seen.file(&path).size().is_some_and(|now| now < size);
            if smaller && only.is_none_or(|only| only == serial) {
                let open = self.live.as_ref().is_some_and(|live| live.refers_to(&path));
                let (phase, class) = if open {
                    (Phase::Live, Disruption::Live)
                } else {
                    (Phase::Cold, Disruption::None)
                };
                self.sizes.insert(path.clone(), size);
                self.push(
                    phase,
                    Step::new(
                        class,
                        format!("grow the disk `{serial}` to {size}"),
                        DomainAction::Grow { path, format, size },
                    ),
                );
            }
        }
    }

    /// Whether devices can be changed in the guest right now, if there is one. If not, the error offers the next boot.
    pub fn check_can_change_live(&self, what: &str) -> Result<(), Problem> {
        self.check_not_in_job()?;
        match self.state() {
            State::Absent | State::Off | State::Running | State::Paused => Ok(()),
            state => Err(Problem::wrong_state(format!(
                "a guest that is {state} cannot {what}; start it first, or pass --next-boot"
            ))),
        }
    }
}
