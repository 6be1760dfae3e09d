//! Hostler's own CDs, the cloud-init seed and the secrets, and what all CD drives have in common.
//!
//! Each version of a medium has a new file name, since libvirt ignores a change to the same path.

use base64::Engine;

use super::draft::{Draft, Phase};
use super::{Action, FileAction, Step, Tray};
use crate::domain::render::{self, Slot};
use crate::domain::{Definition, Drive, Edit, Part};
use crate::names::{HostPath, Sensitive, Target};
use crate::problem::Problem;
use crate::record::{Medium, Origin, Record, Secrets, Shelf};
use crate::request::Disruption;
use crate::spec::{Bus, Format};

/// The volume label by which a guest finds its secrets.
const SECRETS_LABEL: &str = "HOSTLER";

impl Draft<'_> {
    /// Whether the drive at `target` is Hostler's to use. Another tool may have put something else there.
    pub fn may_use(&self, target: &str) -> bool {
        let isos = self.cx.site.shelf(Shelf::Isos);
        let ours = |path: &HostPath| path.is_under(&self.record.folder) || path.is_under(&isos);
        self.saved
            .drive(target)
            .is_none_or(|drive| drive.is_cdrom && (!drive.has_source || drive.path.as_ref().is_some_and(ours)))
    }

    fn cdrom_bus(&self) -> Bus {
        let has_sata = self
            .saved
            .drives
            .iter()
            .any(|drive| drive.is_cdrom && drive.bus == "sata");
        self.record
            .spec
            .cdrom_bus
            .unwrap_or(if has_sata { Bus::Sata } else { Bus::Scsi })
    }

    /// Adds an empty CD drive to the saved definition.
    pub fn new_cdrom(&mut self) -> Result<Target, Problem> {
        // SCSI drives leave the first names to data disks. A SATA drive's name is its port, and ports are few.
        let target = self.free_target("sd", if self.cdrom_bus() == Bus::Scsi { "sdm" } else { "" })?;
        self.save_medium(&target, None, "an empty CD drive")?;
        Ok(target)
    }

    /// Makes the saved definition's drive hold `file`, and says whether that is a change.
    pub fn save_medium(&mut self, target: &Target, file: Option<&HostPath>, what: &str) -> Result<bool, Problem> {
        let element = match self.saved.drive(target) {
            Some(drive) if drive.holds(file) => return Ok(false),
            Some(_) => self
                .saved
                .drive_with_file(target, file.map(|file| (file, Format::Raw)))?,
            None => {
                let bus = self.cdrom_bus();
                render::cdrom(
                    &Slot {
                        target,
                        bus: bus.as_str(),
                        address: self.free_address(bus)?,
                    },
                    file,
                )
            }
        };
        self.edit(
            format!("{what} in {target}"),
            vec![Edit::new(Part::drive(target), [element])],
        )?;
        Ok(true)
    }

    /// The CD drives whose file is gone, so that libvirt would not start the guest.
    pub fn missing_cds(&self, definition: &Definition) -> Vec<(String, HostPath)> {
        let needed = definition
            .drives
            .iter()
            .filter(|drive| drive.is_cdrom && !drive.optional);
        let loaded = needed.filter_map(|drive| Some((drive.target.clone(), drive.path.clone()?)));
        loaded.filter(|(_, path)| self.seen.file(path).is_missing()).collect()
    }

    /// The running guest's CD drive at `target`.
    pub fn live_cdrom(&self, target: &str) -> Option<&Drive> {
        self.live.as_ref()?.drive(target).filter(|drive| drive.is_cdrom)
    }

    /// Plans a swap in the running guest, if it has the drive and another medium in it.
    pub fn swap_live(
        &mut self,
        target: &str,
        file: Option<&HostPath>,
        summary: String,
        tray: Tray,
    ) -> Result<(), Problem> {
        let (Some(live), Some(drive)) = (&self.live, self.live_cdrom(target).filter(|drive| !drive.holds(file))) else {
            return Ok(());
        };
        let element = live.drive_with_file(target, file.map(|file| (file, Format::Raw)))?;
        let before = live.drive_with_file(target, drive.path.as_ref().map(|file| (file, Format::Raw)))?;
        let back = if tray == Tray::Force { Tray::Force } else { Tray::Leave };
        let undo = Action::ChangeMedium {
            target: target.to_owned(),
            file: drive.path.clone(),
            element: before,
            tray: back,
        };
        let action = Action::ChangeMedium {
            target: target.to_owned(),
            file: file.cloned(),
            element: element.clone(),
            tray,
        };
        self.push(
            Phase::Live,
            Step::new(Disruption::Live, summary, action).undone_by(undo),
        );
        self.edit_live(Edit::new(Part::drive(target), [element]))
    }

    fn write_medium(&mut self, stem: &str, label: &str, files: Vec<(String, Vec<u8>)>) -> Result<HostPath, Problem> {
        let path = self.record.folder.join(&format!("{stem}-{}.iso", self.cx.suffix()));
        let encode = |(name, bytes)| {
            (
                name,
                Sensitive::new(base64::engine::general_purpose::STANDARD.encode(bytes)),
            )
        };
        let action = FileAction::WriteMedium {
            path: path.clone(),
            label: label.to_owned(),
            files: files.into_iter().map(encode).collect(),
        };
        self.create(format!("write the {stem} CD"), action, Action::Remove(path.clone()))?;
        Ok(path)
    }

    fn is_usable(&self, medium: Option<&Medium>) -> bool {
        medium
            .and_then(|medium| medium.path.as_ref())
            .is_some_and(|path| !self.seen.file(path).is_missing())
    }

    /// Writes a new seed if its text or the instance id is new, and keeps it in the one seed drive.
    pub fn save_seed(&mut self) -> Result<(), Problem> {
        let Some(cloud_init) = self.record.spec.cloud_init.clone() else {
            return Ok(());
        };
        let id_of = |record: &Record| record.root.as_ref().and_then(|root| root.instance_id.clone());
        let old = self.seen.current_record();
        let new_text = old.is_none_or(|old| old.spec.cloud_init.as_ref() != Some(&cloud_init));
        let new_id = old.is_none_or(|old| id_of(old) != id_of(&self.record));
        let mut path = self.record.seed.as_ref().and_then(|seed| seed.path.clone());
        let mut names_instance = true;
        if new_text || new_id || !self.is_usable(self.record.seed.as_ref()) {
            let meta_data = cloud_init.meta_data_for(&self.record.name, id_of(&self.record).as_deref())?;
            names_instance = meta_data.lines().any(|line| line.starts_with("instance-id:"));
            let mut files = vec![
                ("user-data".to_owned(), cloud_init.user_data_bytes()?),
                ("meta-data".to_owned(), meta_data.into()),
            ];
            files.extend(
                cloud_init
                    .network_config
                    .map(|config| ("network-config".to_owned(), config.reveal().into())),
            );
            path = Some(self.write_medium("seed", "cidata", files)?);
        }
        if !names_instance {
            // Only the root of an adopted domain has an id that Hostler does not know.
            self.report.warn(format!(
                "cloud-init will take `{}` for a new instance and run its first-boot steps again, unless `meta_data` has the `instance-id` that it knows",
                self.seen.name
            ));
        } else if new_text && self.seen.domain.is_some() && !self.ends_root {
            self.note("the cloud-init text is new; its first-boot steps run again only after a rebuild");
        }
        let is_seed = |drive: &&Drive| {
            let found = drive
                .path
                .as_ref()
                .and_then(|path| self.seen.file(path).facts.filesystems)
                .unwrap_or_default();
            drive.is_cdrom
                && found.iter().any(|it| {
                    it.label
                        .as_ref()
                        .is_some_and(|label| label.eq_ignore_ascii_case("cidata"))
                })
        };
        let theirs = self
            .saved
            .drives
            .iter()
            .find(is_seed)
            .and_then(|drive| drive.target.parse().ok());
        let recorded = self.record.seed.as_ref().map(|seed| seed.target.clone());
        // A tool that redefines an adopted domain puts its own seed back in the drive that Hostler took over.
        let recorded = recorded.filter(|target| self.saved.drive(target).is_none_or(|drive| drive.is_cdrom));
        let target = theirs.or(recorded).map_or_else(|| self.new_cdrom(), Ok)?;
        self.save_medium(&target, path.as_ref(), "the cloud-init seed")?;
        self.record.seed = Some(Medium { target, path });
        Ok(())
    }

    /// Writes a new secrets CD if `given` are new. A managed domain has the drive from the start, so that it can
    /// take its first secrets while it runs.
    pub fn save_secrets(&mut self, given: &Secrets) -> Result<(), Problem> {
        let changed = !given.is_empty() && *given != self.record.secrets;
        if changed {
            self.record.secrets = given.clone();
            self.record.secrets_pending = true;
        }
        if self.record.secrets.is_empty() && self.record.origin == Origin::Adopted {
            return Ok(());
        }
        let medium = self.record.secrets_medium.clone();
        let mut path = medium.as_ref().and_then(|medium| medium.path.clone());
        if changed || !(self.record.secrets.is_empty() || self.is_usable(medium.as_ref())) {
            let files = self
                .record
                .secrets
                .iter()
                .map(|(name, value)| (name.to_string(), value.reveal().into()))
                .collect();
            path = Some(self.write_medium("secrets", SECRETS_LABEL, files)?);
        }
        let target = medium
            .map(|medium| medium.target)
            .filter(|target| self.may_use(target))
            .map_or_else(|| self.new_cdrom(), Ok)?;
        self.save_medium(&target, path.as_ref(), "the secrets CD")?;
        self.record.secrets_medium = Some(Medium { target, path });
        Ok(())
    }

    /// Puts the current seed and secrets into the running guest, where its own reboot finds them too. These drives
    /// are Hostler's, so their trays are forced. Says whether the guest lacks one of the drives.
    pub fn swap_own_media(&mut self) -> Result<bool, Problem> {
        let mut lacks_drive = false;
        for (medium, what) in [
            (self.record.seed.clone(), "seed"),
            (self.record.secrets_medium.clone(), "secrets"),
        ] {
            let Some(Medium {
                target,
                path: Some(path),
            }) = medium
            else {
                continue;
            };
            // What an earlier workspace of this name left in the record is not this domain's.
            if !self.saved.refers_to(&path) {
                continue;
            }
            lacks_drive |= self.live_cdrom(&target).is_none();
            self.swap_live(&target, Some(&path), format!("swap the {what} CD"), Tray::Force)?;
        }
        Ok(lacks_drive)
    }

    /// Tells a guest that goes on running about secrets that it has not confirmed.
    pub fn deliver_secrets(&mut self) {
        let loaded = |medium: &Medium| {
            self.live_cdrom(&medium.target)
                .is_some_and(|drive| drive.holds(medium.path.as_ref()))
        };
        if self.record.secrets_pending && self.record.secrets_medium.as_ref().is_some_and(loaded) {
            let action = Action::DeliverSecrets {
                windows: self.record.spec.is_windows(),
            };
            self.push(
                Phase::Finish,
                Step::new(Disruption::Live, "tell the guest that its secrets are new", action),
            );
        }
    }
}

impl Drive {
    pub fn holds(&self, file: Option<&HostPath>) -> bool {
        self.path.as_ref() == file && self.has_source == file.is_some()
    }
}
