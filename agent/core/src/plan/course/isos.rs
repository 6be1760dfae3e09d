//! ISOs in a guest's drives, and the `iso` hook.
//!
//! A swap is always tried politely first: many guests lock their tray and still open it when asked. So what policy
//! says about a locked tray is planned as a fallback.

use super::hot::{self, HotChange, HotChanges, Restart};
use crate::domain::{Definition, Drive, State};
use crate::facts::{self, Facts};
use crate::names::{DriveName, HostPath};
use crate::plan::context::Inputs;
use crate::plan::desired::isos::{declared_in, words};
use crate::plan::desired::{Base, Desired};
use crate::plan::facts::FactsBuilder;
use crate::plan::intent::Power;
use crate::plan::policy_log::PolicyLog;
use crate::plan::step::Tray;
use crate::policy::{Answer, Hook, IsoEvent};
use crate::problem::Problem;
use crate::request::{Disruption, Verb};

/// What a plan may do to a guest that it finds running.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub may_change: bool,
    pub may_restart: bool,
    /// The guest is paused, and the plan does not resume it.
    stays_paused: bool,
}

impl Allowance {
    /// For a verb that leaves pending what is above its ceiling.
    pub fn within_ceiling(inputs: Inputs, power: Power) -> Self {
        let state = inputs.state();
        let is_woken = power == Power::Run;
        let runs = is_woken || (state.is_active() && state.can_continue());
        Self {
            may_change: inputs.ceiling >= Disruption::Live && (is_woken || inputs.can_change_devices()),
            may_restart: inputs.ceiling >= Disruption::Shutdown && runs,
            stays_paused: state == State::Paused && !is_woken,
        }
    }

    /// For a verb that plans all that its change takes, and is refused if that is above its ceiling.
    pub fn as_needed(inputs: Inputs) -> Self {
        Self {
            may_change: inputs.can_change_devices(),
            may_restart: true,
            stays_paused: inputs.state() == State::Paused,
        }
    }
}

/// Whether the record wants an ISO in the drive.
pub fn is_declared(desired: &Desired, drive: &str) -> bool {
    declared_in(&desired.record, drive).is_some()
}

/// One drive whose ISO may change.
struct DriveChange<'a> {
    inputs: Inputs<'a>,
    desired: &'a Desired,
    guest: Option<&'a Definition>,
    drive: &'a DriveName,
    /// What the persistent definition will have in it.
    file: Option<&'a HostPath>,
}

/// Asks policy about each of `drives` that gives up an ISO, and plans what it says.
pub fn changes(
    inputs: Inputs,
    desired: &Desired,
    guest: Option<&Definition>,
    drives: &[DriveName],
    allowance: Allowance,
    policy: &mut PolicyLog,
) -> Result<HotChanges, Problem> {
    let mut hot = HotChanges::default();
    for drive in drives {
        if desired.missing_isos.iter().any(|missing| missing.drive == *drive) {
            continue;
        }
        let change = DriveChange {
            inputs,
            desired,
            guest,
            drive,
            file: desired.persistent().drive(drive).and_then(|drive| drive.path.as_ref()),
        };
        if desired.definition.base() == Base::None {
            // A workspace that has lost its domain only forgets the ISO.
            ask(policy, change.facts(IsoEvent::Remove))?;
        } else if change.is_due() {
            change.plan(allowance, &mut hot, policy)?;
        }
    }
    Ok(hot)
}

/// Asks whether the guest may do without each ISO that is missing.
pub fn check_missing(inputs: Inputs, desired: &Desired, policy: &mut PolicyLog) -> Result<(), Problem> {
    for missing in &desired.missing_isos {
        let iso = facts::Iso {
            name: Some(missing.name.clone()),
            event: Some(IsoEvent::Missing.to_string()),
            ejecting: Some(true),
            tray_locked: Some(false),
            booted_from: Some(false),
        };
        ask(policy, FactsBuilder::new(inputs, desired).for_iso(iso))?;
    }
    Ok(())
}

/// The verdict of `iso`, unless it refuses.
fn ask(policy: &mut PolicyLog, facts: Facts) -> Result<Answer, Problem> {
    let decision = policy.ask(Hook::Iso, facts);
    if decision.verdict == Answer::Refuse {
        return Err(decision.refusal());
    }
    Ok(decision.verdict)
}

impl DriveChange<'_> {
    fn in_guest(&self) -> Option<(&Definition, &Drive)> {
        let live = self.guest?;
        Some((live, hot::cd_drive(live, self.drive)?))
    }

    fn defined_before(&self) -> Option<&Drive> {
        self.desired.definition.original().drive(self.drive)
    }

    /// The drive as the guest has it, or else as it was defined.
    fn present(&self) -> Option<&Drive> {
        self.in_guest().map(|(_, drive)| drive).or(self.defined_before())
    }

    fn differs(&self) -> bool {
        self.present().is_some_and(|drive| !drive.holds(self.file))
    }

    /// A swap that was put off is tried again for those who ask for just that, or who accept a restart.
    fn is_due(&self) -> bool {
        let is_new = match self.defined_before() {
            Some(drive) => !drive.holds(self.file),
            None => self.file.is_some(),
        };
        let insists = matches!(self.inputs.request().verb(), Verb::IsoInsert | Verb::IsoEject)
            || self.inputs.ceiling >= Disruption::Shutdown;
        is_new || (insists && self.differs())
    }

    /// `None` if QEMU did not say.
    fn is_locked(&self) -> Option<bool> {
        let locked = self.inputs.workspace.locked_trays.as_ref()?;
        Some(locked.contains(&**self.drive))
    }

    fn facts(&self, event: IsoEvent) -> Facts {
        let held = self.inputs.old_record().and_then(|old| declared_in(old, self.drive));
        let name = held.or(declared_in(&self.desired.record, self.drive));
        let running = self.in_guest().filter(|_| self.inputs.state().is_active());
        let iso = facts::Iso {
            name: Some(name.map(ToString::to_string).unwrap_or_default()),
            event: Some(event.to_string()),
            ejecting: Some(self.file.is_none()),
            tray_locked: match running {
                _ if event == IsoEvent::Locked => Some(true),
                Some(_) => self.is_locked(),
                None => Some(false),
            },
            booted_from: Some(running.is_some_and(|(live, drive)| live.boots_from(drive))),
        };
        FactsBuilder::new(self.inputs, self.desired).for_iso(iso)
    }

    fn plan(&self, allowance: Allowance, hot: &mut HotChanges, policy: &mut PolicyLog) -> Result<(), Problem> {
        let gives_one_up = self.differs() && self.present().is_some_and(|drive| drive.has_source);
        let answer = match self.file {
            _ if !gives_one_up => Answer::Live,
            Some(_) => ask(policy, self.facts(IsoEvent::Replace))?,
            None => ask(policy, self.facts(IsoEvent::Remove))?,
        };
        if self.guest.is_none() || (self.in_guest().is_some() && !self.differs()) {
            return Ok(());
        }
        match (&answer, self.in_guest()) {
            (Answer::Live | Answer::ForceTray, Some((live, drive))) if allowance.may_change => {
                let tray = match answer {
                    Answer::Live => self.if_locked(allowance, hot, policy)?,
                    _ => Tray::Force,
                };
                let what = words(self.file.and(declared_in(&self.desired.record, self.drive)));
                let how = if tray == Tray::Force { ", forcing the tray" } else { "" };
                let summary = format!("put {what} in {}{how}", self.drive);
                hot.changes
                    .push(HotChange::swap(live, drive, self.file, tray, summary)?);
            }
            (Answer::Restart, _) if self.inputs.state().is_active() && allowance.may_restart => {
                hot.restart = Restart::Now
            }
            _ => hot
                .deferrals
                .push(format!("{} changes at the next cold boot", self.drive)),
        }
        Ok(())
    }

    /// What to do if the guest does not open its tray. Policy is asked now if the tray is locked now, and else then.
    fn if_locked(&self, allowance: Allowance, hot: &mut HotChanges, policy: &mut PolicyLog) -> Result<Tray, Problem> {
        let facts = self.facts(IsoEvent::Locked);
        if self.is_locked() != Some(true) {
            return Ok(Tray::Ask(Box::new(facts)));
        }
        let drive = self.drive;
        match ask(policy, facts)? {
            Answer::ForceTray => return Ok(Tray::Force),
            // A paused guest cannot let go, so there is nothing to try.
            Answer::Restart if allowance.may_restart && allowance.stays_paused => hot.restart = Restart::Now,
            Answer::Restart if allowance.may_restart => hot.restart_unless_loaded(drive, self.file),
            _ => hot.notes.push(format!(
                "the guest has locked {drive}; unless it lets go, the change waits for the next cold boot"
            )),
        }
        Ok(Tray::Leave)
    }
}
