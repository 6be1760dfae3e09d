//! Catalogue ISOs in a workspace's drives, and the `iso` hook.
//!
//! A swap is always tried politely first: many guests lock their tray and still open it when asked. So what policy
//! says about a locked tray is planned as a fallback.

use super::Tray;
use super::draft::Draft;
use super::power::Loads;
use crate::domain::State;
use crate::facts::{self, Snapshot};
use crate::names::{HostPath, Name, Target};
use crate::policy::{Answer, Hook};
use crate::problem::{Problem, Reason};
use crate::record::Shelf;
use crate::request::{Disruption, Verb};
use crate::spec::Cdrom;

/// The restarts that policy asked for.
#[derive(Default)]
pub struct Restarts {
    pub now: bool,
    pub unless_loaded: Loads,
}

impl Draft<'_> {
    /// The file of a catalogue ISO, if the catalogue has the name and the file.
    fn iso_file(&self, name: &Name) -> Option<HostPath> {
        let digest = &self.cx.world.entry(Shelf::Isos, name)?.digest;
        self.cx
            .world
            .stored
            .contains_key(&(Shelf::Isos, digest.clone()))
            .then(|| self.cx.site.iso_file(digest))
    }

    fn iso_facts(&self, name: &str, event: &str, target: &str, ejecting: bool) -> Snapshot {
        let drive = self
            .live
            .as_ref()
            .zip(self.live_cdrom(target))
            .filter(|_| self.state().is_active());
        let iso = facts::Iso {
            name: Some(name.to_owned()),
            event: Some(event.to_owned()),
            ejecting: Some(ejecting),
            tray_locked: match drive {
                _ if event == "locked" => Some(true),
                Some(_) => self.seen.locked_trays.as_ref().map(|locked| locked.contains(target)),
                None => Some(false),
            },
            booted_from: Some(drive.is_some_and(|(live, drive)| live.boots_from(drive))),
        };
        Snapshot {
            iso: Some(iso),
            ..self.snapshot(None)
        }
    }

    /// The verdict of `iso`, unless it refuses.
    fn ask_iso(&mut self, facts: Snapshot) -> Result<Answer, Problem> {
        let decision = self.ask(Hook::Iso, facts);
        if decision.verdict == Answer::Refuse {
            Err(Problem::refused_by(&decision))
        } else {
            Ok(decision.verdict)
        }
    }

    /// Asks whether the guest may boot with an empty drive.
    fn ask_missing(&mut self, name: &str, target: &str) -> Result<(), Problem> {
        self.ask_iso(self.iso_facts(name, "missing", target, true))?;
        self.note(format!("the ISO `{name}` is missing, so {target} is empty"));
        Ok(())
    }

    /// Gives each entry of the spec's `cdroms` a drive. A new managed domain gets at least one.
    pub fn save_iso_drives(&mut self) -> Result<(), Problem> {
        let wanted = self
            .record
            .spec
            .cdroms
            .as_ref()
            .map_or(0, Vec::len)
            .max(self.seen.domain.is_none().into());
        for index in 0..wanted.max(self.record.iso_drives.len()) {
            match self.record.iso_drives.get(index).cloned() {
                Some(target) if self.may_use(&target) => {
                    if self.saved.drive(&target).is_none() {
                        self.save_medium(&target, None, "an empty CD drive")?;
                    }
                }
                Some(_) => self.record.iso_drives[index] = self.spare_or_new_cdrom()?,
                None => {
                    let target = self.spare_or_new_cdrom()?;
                    self.record.iso_drives.push(target);
                }
            }
        }
        Ok(())
    }

    fn is_own_medium(&self, target: &str) -> bool {
        self.record
            .seed
            .iter()
            .chain(&self.record.secrets_medium)
            .any(|medium| *medium.target == *target)
    }

    fn spare_or_new_cdrom(&mut self) -> Result<Target, Problem> {
        let empty = self
            .saved
            .drives
            .iter()
            .filter(|drive| drive.is_cdrom && !drive.has_source);
        let spare = (empty.filter_map(|drive| drive.target.parse().ok()))
            .find(|target: &Target| !self.record.iso_drives.contains(target) && !self.is_own_medium(target));
        spare.map_or_else(|| self.new_cdrom(), Ok)
    }

    /// Loads every drive as the spec says. `boots` is whether a guest is about to open the files.
    pub fn load_isos(&mut self, boots: bool, restarts: &mut Restarts) -> Result<(), Problem> {
        let wanted: Vec<_> = self
            .record
            .isos()
            .map(|(target, iso)| (target.clone(), iso.cloned()))
            .collect();
        for (target, iso) in wanted {
            let file = iso.as_ref().and_then(|name| self.iso_file(name));
            match &iso {
                Some(name) if file.is_none() => {
                    if boots || self.seen.current_record().is_none_or(|old| !old.uses_iso(name)) {
                        self.ask_missing(name, &target)?;
                        self.save_medium(&target, None, "no CD")?;
                    }
                }
                _ => self.load_iso(&target, iso.as_ref(), file.as_ref(), restarts)?,
            }
        }
        if boots { self.eject_missing() } else { Ok(()) }
    }

    /// Empties, if policy lets it, each drive whose file would keep the guest from booting.
    pub fn eject_missing(&mut self) -> Result<(), Problem> {
        for (target, path) in self.missing_cds(&self.saved) {
            let iso = self
                .record
                .isos()
                .find(|(drive, _)| ***drive == *target)
                .and_then(|(_, iso)| iso.cloned());
            self.ask_missing(iso.as_deref().unwrap_or(&path), &target)?;
            self.save_medium(&target.parse()?, None, "no CD")?;
        }
        Ok(())
    }

    /// Makes one drive hold `file`, which is the ISO `iso`, or nothing.
    pub fn load_iso(
        &mut self,
        target: &Target,
        iso: Option<&Name>,
        file: Option<&HostPath>,
        restarts: &mut Restarts,
    ) -> Result<(), Problem> {
        let verb = self.cx.request.verb();
        let current = self.live_cdrom(target).or(self.saved.drive(target));
        let (in_use, differs) = (
            current.is_some_and(|it| it.has_source),
            current.is_some_and(|it| !it.holds(file)),
        );
        let what = iso
            .filter(|_| file.is_some())
            .map_or("no CD".to_owned(), |name| format!("the ISO `{name}`"));
        let changed = self.save_medium(target, file, &what)?;
        // A swap that was put off is tried again only by those who ask for just that.
        if !(changed || differs && matches!(verb, Verb::IsoInsert | Verb::IsoEject)) {
            return Ok(());
        }
        let held = self
            .seen
            .current_record()
            .and_then(|old| old.isos().find(|(drive, _)| *drive == target)?.1);
        let name = held.or(iso).map_or("", |name| name);
        let mut answer = Answer::Live;
        if in_use && differs {
            let event = if file.is_some() { "replace" } else { "remove" };
            answer = self.ask_iso(self.iso_facts(name, event, target, file.is_none()))?;
        }
        if self.live.is_none() || (!differs && self.live_cdrom(target).is_some()) {
            return Ok(());
        }
        let starting = verb == Verb::Start;
        let can_swap = self.live_cdrom(target).is_some()
            && if starting {
                self.cx.ceiling() >= Disruption::Live
            } else {
                self.check_can_change_live("").is_ok()
            };
        let mut tray = Tray::Force;
        if answer == Answer::Live && can_swap {
            let facts = self.iso_facts(name, "locked", target, file.is_none());
            tray = Tray::Ask(Box::new(facts.clone()));
            if self
                .seen
                .locked_trays
                .as_ref()
                .is_some_and(|locked| locked.contains(&**target))
            {
                tray = self.plan_for_lock(facts, target, file, restarts)?;
            }
        }
        match answer {
            Answer::Live | Answer::ForceTray if can_swap => {
                let how = if tray == Tray::Force { ", forcing the tray" } else { "" };
                self.swap_live(target, file, format!("put {what} in {target}{how}"), tray)
            }
            Answer::Restart if self.state().is_active() && self.may_restart() => {
                restarts.now = true;
                Ok(())
            }
            _ => {
                self.deferrals.push(format!("{target} changes at the next cold boot"));
                Ok(())
            }
        }
    }

    /// Start leaves pending what is above its ceiling. Other verbs plan it, and are refused.
    fn may_restart(&self) -> bool {
        self.cx.request.verb() != Verb::Start || self.cx.ceiling() >= Disruption::Shutdown
    }

    fn plan_for_lock(
        &mut self,
        facts: Snapshot,
        target: &Target,
        file: Option<&HostPath>,
        restarts: &mut Restarts,
    ) -> Result<Tray, Problem> {
        match self.ask_iso(facts)? {
            Answer::ForceTray => return Ok(Tray::Force),
            // Start resumes it first. Otherwise a paused guest cannot let go, so there is nothing to try.
            Answer::Restart if self.state() == State::Paused && self.cx.request.verb() != Verb::Start => {
                restarts.now = true
            }
            Answer::Restart if self.may_restart() => restarts.unless_loaded.push((target.to_string(), file.cloned())),
            _ => self.note(format!(
                "the guest has locked {target}; unless it lets go, the change waits for the next cold boot"
            )),
        }
        Ok(Tray::Leave)
    }

    /// Plans the restarts of an ISO command.
    pub fn restart_for_isos(&mut self, restarts: &Restarts) -> Result<(), Problem> {
        if restarts.now {
            self.take_down("restart")?;
            self.boot()
        } else if restarts.unless_loaded.is_empty() {
            Ok(())
        } else {
            self.restart_unless_loaded(&restarts.unless_loaded)
        }
    }

    /// Records that the drive is to hold `iso`.
    pub fn declare_iso(&mut self, target: &Target, iso: Option<&Name>) {
        let index = self
            .record
            .iso_drives
            .iter()
            .position(|drive| drive == target)
            .unwrap_or_else(|| {
                self.record.iso_drives.push(target.clone());
                self.record.iso_drives.len() - 1
            });
        if self
            .record
            .isos()
            .nth(index)
            .is_some_and(|(_, declared)| declared != iso)
        {
            let cdroms = self.record.spec.cdroms.get_or_insert_default();
            cdroms.resize(cdroms.len().max(index + 1), Cdrom::default());
            cdroms[index].iso = iso.cloned();
        }
    }

    /// A drive that the caller named. The seed's and the secrets' are not for ISOs.
    fn named_drive(&self, target: &Target) -> Result<Target, Problem> {
        match self.saved.drive(target) {
            Some(drive) if drive.is_cdrom && !self.is_own_medium(target) => Ok(target.clone()),
            _ => Err(Problem::wrong_state(format!(
                "{target} is not a CD drive for ISOs; `hostler get {}` lists them",
                self.seen.name
            ))),
        }
    }

    pub fn insert_iso(&mut self, iso: &Name, target: Option<&Target>) -> Result<(), Problem> {
        let missing = || {
            Problem::new(
                Reason::NotFound,
                format!("the catalogue has no ISO `{iso}`; see `hostler iso ls`"),
            )
        };
        let file = self.iso_file(iso).ok_or_else(missing)?;
        self.save_iso_drives()?;
        let holding = |wanted: Option<&Name>| {
            self.record
                .isos()
                .find(|(_, held)| *held == wanted)
                .map(|(drive, _)| drive.clone())
        };
        let target = match (
            target,
            holding(Some(iso)).or(holding(None)),
            &self.record.iso_drives[..],
        ) {
            (Some(target), ..) => self.named_drive(target)?,
            (None, Some(target), _) => target,
            (None, None, [only]) => only.clone(),
            (None, None, []) => self.spare_or_new_cdrom()?,
            (None, None, _) => return Err(Problem::wrong_state("every drive holds an ISO; name one with --target")),
        };
        self.declare_iso(&target, Some(iso));
        let mut restarts = Restarts::default();
        self.load_iso(&target, Some(iso), Some(&file), &mut restarts)?;
        self.restart_for_isos(&restarts)
    }

    /// Makes the drives that `targets` lists hold `file`, as the ISO `iso`, or nothing.
    pub fn change_drives(
        &mut self,
        targets: &[Target],
        iso: Option<&Name>,
        file: Option<&HostPath>,
    ) -> Result<(), Problem> {
        let mut restarts = Restarts::default();
        for target in targets {
            self.declare_iso(target, iso);
            self.load_iso(target, iso, file, &mut restarts)?;
        }
        self.restart_for_isos(&restarts)
    }

    /// Clears `iso` from the spec of a workspace that has no domain, if policy lets it.
    pub fn forget_iso(&mut self, iso: &Name) -> Result<(), Problem> {
        for target in self.record.drives_with(iso) {
            self.ask_iso(self.iso_facts(iso, "remove", &target, true))?;
            self.declare_iso(&target, None);
        }
        Ok(())
    }

    pub fn eject_isos(&mut self, target: Option<&Target>) -> Result<(), Problem> {
        let targets = match target {
            Some(target) => vec![self.named_drive(target)?],
            None => self
                .record
                .iso_drives
                .iter()
                .filter(|target| self.may_use(target))
                .cloned()
                .collect(),
        };
        self.change_drives(&targets, None, None)
    }
}
