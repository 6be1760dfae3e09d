//! Works out the course, in the order in which its parts depend on each other.

use super::growth::{self, Growth};
use super::hot::{HotChange, HotChanges, Restart};
use super::power::{self, Descent, UndoOfBoot, Way};
use super::{isos, running, storage};
use crate::domain::{Definition, State};
use crate::plan::context::Inputs;
use crate::plan::desired::{self, Desired};
use crate::plan::intent::{Power, Reach};
use crate::plan::jury::Jury;
use crate::plan::step::Loads;
use crate::policy::Purpose;
use crate::problem::Problem;
use crate::request::Disruption;
use crate::roles;
use crate::spec::Ready;

pub struct Course {
    /// How the guest goes down, before its definition changes.
    pub descent: Option<Descent>,
    pub ascent: Option<Ascent>,
    /// What is done to a guest that goes on running.
    pub hot: Vec<HotChange>,
    pub fallback: Option<Fallback>,
    pub growth: Vec<Growth>,
    /// The checks that the plan waits for.
    pub ready: Option<Ready>,
    pub delivers_secrets: bool,
    /// What the guest has afterwards, if it goes on running or stays saved.
    pub live: Option<Definition>,
    /// What waits for the next cold boot, in words.
    pub deferrals: Vec<String>,
}

pub enum Ascent {
    /// A guest that is saved, paused or asleep goes on from where it is.
    Wake,
    /// A cold boot. One that is the first of a root is taken back if the operation fails.
    Boot { undo: Option<UndoOfBoot> },
}

/// A restart that happens only if one of these drives does not take its file while the guest runs.
pub struct Fallback {
    pub loads: Loads,
    pub descent: Descent,
}

impl Course {
    pub fn final_state(&self, present: State) -> State {
        match (&self.ascent, &self.descent) {
            (Some(_), _) => State::Running,
            (None, Some(descent)) if matches!(descent.way, Way::Hibernate) => State::Saved,
            (None, Some(_)) => State::Off,
            (None, None) => present,
        }
    }
}

/// What happens to the guest's power.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Transition {
    Stay,
    CarryOn,
    Down(Purpose),
    Reboot(Purpose),
}

impl Transition {
    fn of(power: Power, state: State) -> Self {
        let ran = state.is_active() && state != State::ShuttingDown;
        match power {
            Power::Keep => Self::Stay,
            Power::Run if state.can_continue() => Self::CarryOn,
            Power::Run => Self::Reboot(Purpose::Restart),
            Power::Reboot(purpose) => Self::Reboot(purpose),
            Power::Cycle(purpose) if ran => Self::Reboot(purpose),
            Power::Cycle(purpose) | Power::Off(purpose) => Self::Down(purpose),
        }
    }

    fn keeps_guest(self) -> bool {
        matches!(self, Self::Stay | Self::CarryOn)
    }
}

/// The desired state comes back with what deciding has added: emptied drives, the identities of disks, and remarks.
pub fn decide(
    inputs: Inputs,
    mut desired: Desired,
    power: Power,
    reach: &Reach,
    jury: &mut Jury,
) -> Result<(Desired, Course), Problem> {
    let state = inputs.state();
    let mut transition = Transition::of(power, state);
    let guest = inputs.live().filter(|_| transition.keeps_guest());
    let mut hot = running::changes(inputs, &desired, guest, power, reach, jury)?;
    if hot.restart == Restart::Now {
        transition = Transition::Reboot(Purpose::Restart);
        hot = HotChanges::default();
    }
    desired.remarks.notes.append(&mut hot.notes);
    desired.remarks.warnings.append(&mut hot.warnings);

    let descent = match transition {
        Transition::Stay | Transition::CarryOn => None,
        Transition::Reboot(purpose) if state == State::ShuttingDown && power != Power::Keep => {
            Some(power::awaited(inputs, purpose))
        }
        Transition::Down(purpose) | Transition::Reboot(purpose) => {
            power::descent(inputs, &desired, state, purpose, jury)?
        }
    };
    let fallback = match &hot.restart {
        Restart::UnlessLoaded(loads) => fallback(inputs, &desired, loads, jury)?,
        Restart::No | Restart::Now => None,
    };
    let live = guest_afterwards(inputs, transition, descent.as_ref(), &hot.changes)?;
    let mut course = Course {
        growth: growth::of(inputs, &desired, live.as_ref(), power, reach),
        descent,
        ascent: None,
        hot: hot.changes,
        fallback,
        ready: None,
        delivers_secrets: false,
        live,
        deferrals: hot.deferrals,
    };
    desired = check_files(inputs, desired, &course, transition, reach, jury)?;
    desired = with_remarks_on_power(inputs, desired, &course, transition);

    let checks = desired.record.spec.ready.clone().filter(Ready::has_check);
    match transition {
        Transition::Reboot(_) => {
            let undo = power::undo_of_boot(inputs, &desired, jury);
            course.ascent = Some(Ascent::Boot { undo });
            course.ready = checks;
            desired.record.secrets_pending = false;
        }
        Transition::CarryOn => {
            course.ascent = (state != State::Running).then_some(Ascent::Wake);
            course.ready = checks.filter(|_| !inputs.workspace.ready || course.fallback.is_some());
            course.delivers_secrets = inputs.ceiling >= Disruption::Live && has_secrets_to_deliver(&desired, &course);
        }
        Transition::Stay | Transition::Down(_) => {}
    }
    Ok((desired, course))
}

fn fallback(inputs: Inputs, desired: &Desired, loads: &Loads, jury: &mut Jury) -> Result<Option<Fallback>, Problem> {
    let descent = power::descent(inputs, desired, State::Running, Purpose::Restart, jury)?;
    let loads = loads.clone();
    Ok(descent.map(|descent| Fallback { loads, descent }))
}

fn guest_afterwards(
    inputs: Inputs,
    transition: Transition,
    descent: Option<&Descent>,
    changes: &[HotChange],
) -> Result<Option<Definition>, Problem> {
    let goes_on = match descent {
        Some(descent) => matches!(descent.way, Way::Hibernate),
        None => !matches!(transition, Transition::Reboot(_)),
    };
    let Some(live) = inputs.live().filter(|_| goes_on) else {
        return Ok(None);
    };
    let edits: Vec<_> = changes.iter().map(HotChange::edit).collect();
    Ok(Some(live.edited(&edits)?))
}

/// Checks all that a guest is about to open: its CDs, its disks and, for a cold boot, its shares and networks.
fn check_files(
    inputs: Inputs,
    mut desired: Desired,
    course: &Course,
    transition: Transition,
    reach: &Reach,
    jury: &mut Jury,
) -> Result<Desired, Problem> {
    let may_boot = matches!(transition, Transition::Reboot(_)) || course.fallback.is_some();
    let is_saved = inputs.state() == State::Saved;
    let is_started = is_saved && transition == Transition::CarryOn;
    if *reach == Reach::Everything && (may_boot || is_started) {
        desired = desired::isos::without_missing(inputs, desired)?;
    }
    isos::check_missing(inputs, &desired, jury)?;

    let persistent = desired.persistent().clone();
    let mut drives = Vec::new();
    if may_boot || *reach == Reach::Everything {
        drives.extend(persistent.disks().map(|drive| (&persistent, drive)));
    } else if let Reach::Attach { serial, .. } = reach {
        drives.extend(roles::drive_with_serial(&persistent, serial).map(|drive| (&persistent, drive)));
    }
    // Saved memory comes back with the disks and CDs that it had, whatever the persistent definition says by then.
    let is_woken = course.descent.as_ref().is_some_and(Descent::wakes_guest);
    let restored = inputs.workspace.domain.as_ref().map(|domain| domain.current());
    let restored = restored.filter(|_| is_started || (is_saved && is_woken));
    if let Some(restored) = restored {
        drives.extend(restored.disks().map(|drive| (restored, drive)));
    }
    let desired = storage::check(inputs, desired, &drives, course.live.as_ref(), &|_| (), jury)?;
    if let Some(restored) = restored {
        power::check_can_restore(inputs, restored)?;
    }
    if may_boot {
        power::check_can_boot(inputs, &desired)?;
    }
    Ok(desired)
}

fn with_remarks_on_power(inputs: Inputs, mut desired: Desired, course: &Course, transition: Transition) -> Desired {
    let name = inputs.name();
    let fallback = course.fallback.as_ref().map(|fallback| &fallback.descent);
    let mut descents = course.descent.iter().chain(fallback);
    let is_asked = descents.any(|descent| matches!(descent.way, Way::Ask { .. }));
    if is_asked && inputs.live().is_some_and(|live| live.restarts_on_poweroff) {
        desired = desired.with_warning(format!(
            "`{name}` has on_poweroff set to restart, so libvirt will boot it again"
        ));
    }
    if matches!(transition, Transition::Down(_)) && inputs.state() == State::Saved && course.descent.is_none() {
        desired = desired.with_note(format!(
            "its memory is saved, and the next start restores it; `hostler stop {name} --force` discards it"
        ));
    }
    desired
}

/// Whether the guest has its secrets in a drive, and has not confirmed that it took them.
fn has_secrets_to_deliver(desired: &Desired, course: &Course) -> bool {
    let (Some(medium), Some(live)) = (&desired.record.secrets_medium, &course.live) else {
        return false;
    };
    let drive = live.drive(&medium.target);
    desired.record.secrets_pending && drive.is_some_and(|drive| drive.is_cdrom && drive.holds(medium.path.as_ref()))
}
