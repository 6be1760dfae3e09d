//! Works out the course, in the order in which its parts depend on each other.

use super::growth::{self, Growth};
use super::hot::{HotChange, HotChanges, Restart};
use super::power::{self, Means, PowerDown, UndoOfBoot};
use super::{isos, running, storage};
use crate::domain::{Definition, State};
use crate::plan::context::Inputs;
use crate::plan::desired::{self, Desired};
use crate::plan::intent::{Power, Scope};
use crate::plan::policy_log::PolicyLog;
use crate::plan::remedies;
use crate::plan::step::Loads;
use crate::policy::Purpose;
use crate::problem::Problem;
use crate::remedy::CommandLine;
use crate::request::Disruption;
use crate::roles;
use crate::spec::Ready;

pub struct Course {
    /// How the guest goes down, before its definition changes.
    pub power_down: Option<PowerDown>,
    pub power_up: Option<PowerUp>,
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

pub enum PowerUp {
    /// A guest that is saved, paused or asleep goes on from where it is.
    Wake,
    /// A cold boot. One that is the first of a root is taken back if the operation fails.
    Boot { undo: Option<UndoOfBoot> },
}

/// A restart that happens only if one of these drives does not take its file while the guest runs.
pub struct Fallback {
    pub loads: Loads,
    pub power_down: PowerDown,
}

impl Course {
    pub fn final_state(&self, present: State) -> State {
        match (&self.power_up, &self.power_down) {
            (Some(_), _) => State::Running,
            (None, Some(power_down)) if matches!(power_down.means, Means::Hibernate) => State::Saved,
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
    scope: &Scope,
    policy: &mut PolicyLog,
) -> Result<(Desired, Course), Problem> {
    let state = inputs.state();
    let mut transition = Transition::of(power, state);
    let guest = inputs.live().filter(|_| transition.keeps_guest());
    let mut hot = running::changes(inputs, &desired, guest, power, scope, policy)?;
    if hot.restart == Restart::Now {
        transition = Transition::Reboot(Purpose::Restart);
        hot = HotChanges::default();
    }
    desired.remarks.notes.append(&mut hot.notes);
    desired.remarks.warnings.append(&mut hot.warnings);

    let power_down = match transition {
        Transition::Stay | Transition::CarryOn => None,
        Transition::Reboot(purpose) if state == State::ShuttingDown && power != Power::Keep => {
            Some(power::awaited(inputs, purpose))
        }
        Transition::Down(purpose) | Transition::Reboot(purpose) => {
            power::power_down(inputs, &desired, state, purpose, policy)?
        }
    };
    let fallback = match &hot.restart {
        Restart::UnlessLoaded(loads) => fallback(inputs, &desired, loads, policy)?,
        Restart::No | Restart::Now => None,
    };
    let live = guest_afterwards(inputs, transition, power_down.as_ref(), &hot.changes)?;
    let mut course = Course {
        growth: growth::of(inputs, &desired, live.as_ref(), power, scope),
        power_down,
        power_up: None,
        hot: hot.changes,
        fallback,
        ready: None,
        delivers_secrets: false,
        live,
        deferrals: hot.deferrals,
    };
    let comes_back = matches!(transition, Transition::Reboot(_)) || course.fallback.is_some();
    if comes_back || course.final_state(state) == State::Saved {
        power::check_outlives_guest(inputs)?;
    }
    desired = check_files(inputs, desired, &course, transition, scope, policy)?;
    desired = with_remarks_on_power(inputs, desired, &course, transition);

    let checks = desired.record.spec.ready.clone().filter(Ready::has_check);
    match transition {
        Transition::Reboot(_) => {
            let undo = power::undo_of_boot(inputs, &desired, policy);
            course.power_up = Some(PowerUp::Boot { undo });
            course.ready = checks;
            desired.record.secrets_pending = false;
        }
        Transition::CarryOn => {
            course.power_up = (state != State::Running).then_some(PowerUp::Wake);
            course.ready = checks.filter(|_| !inputs.workspace.ready || course.fallback.is_some());
            course.delivers_secrets = inputs.ceiling >= Disruption::Live && has_secrets_to_deliver(&desired, &course);
        }
        Transition::Stay | Transition::Down(_) => {}
    }
    match &course.ready {
        // It is not known yet which devices a guest will have that may be restarted.
        Some(_) if course.fallback.is_some() => {}
        Some(checks) => {
            let guest = course.live.as_ref().unwrap_or(desired.persistent()).clone();
            desired = super::ready::check_can_hold(inputs, desired, checks, &guest)?;
        }
        None => desired.remarks.warnings.extend(inputs.workspace.ready_warning.clone()),
    }
    Ok((desired, course))
}

fn fallback(
    inputs: Inputs,
    desired: &Desired,
    loads: &Loads,
    policy: &mut PolicyLog,
) -> Result<Option<Fallback>, Problem> {
    let power_down = power::power_down(inputs, desired, State::Running, Purpose::Restart, policy)?;
    let loads = loads.clone();
    Ok(power_down.map(|power_down| Fallback { loads, power_down }))
}

fn guest_afterwards(
    inputs: Inputs,
    transition: Transition,
    power_down: Option<&PowerDown>,
    changes: &[HotChange],
) -> Result<Option<Definition>, Problem> {
    let goes_on = match power_down {
        Some(power_down) => matches!(power_down.means, Means::Hibernate),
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
    scope: &Scope,
    policy: &mut PolicyLog,
) -> Result<Desired, Problem> {
    let may_boot = matches!(transition, Transition::Reboot(_)) || course.fallback.is_some();
    let is_saved = inputs.state() == State::Saved;
    let is_started = is_saved && transition == Transition::CarryOn;
    if may_boot {
        desired::folder::check_is_not_away(inputs, &desired.record.folder)?;
    }
    if *scope == Scope::Everything && (may_boot || is_started) {
        desired = desired::isos::without_missing(inputs, desired)?;
    }
    isos::check_missing(inputs, &desired, policy)?;

    let persistent = desired.persistent().clone();
    let mut drives = Vec::new();
    if may_boot || *scope == Scope::Everything {
        drives.extend(persistent.disks().map(|drive| (&persistent, drive)));
    } else if let Scope::Attach { serial, .. } = scope {
        drives.extend(roles::drive_with_serial(&persistent, serial).map(|drive| (&persistent, drive)));
    }
    // Saved memory comes back with the disks and CDs that it had, whatever the persistent definition says by then.
    let is_woken = course.power_down.as_ref().is_some_and(PowerDown::wakes_guest);
    let restored = inputs.workspace.domain.as_ref().map(|domain| domain.current());
    let restored = restored.filter(|_| is_started || (is_saved && is_woken));
    if let Some(restored) = restored {
        drives.extend(restored.disks().map(|drive| (restored, drive)));
    }
    let desired = storage::check(inputs, desired, &drives, course.live.as_ref(), &|_| (), policy)?;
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
    let fallback = course.fallback.as_ref().map(|fallback| &fallback.power_down);
    let mut power_downs = course.power_down.iter().chain(fallback);
    let is_asked = power_downs.any(|power_down| matches!(power_down.means, Means::Ask { .. }));
    if is_asked && inputs.live().is_some_and(|live| live.restarts_on_poweroff) {
        desired = desired.with_warning(format!(
            "`{name}` has on_poweroff set to restart, so libvirt will boot it again"
        ));
    }
    if inputs.workspace.is_transient() && course.power_down.is_some() && !desired.disposition.is_deletion() {
        let define = remedies::define_again(inputs.workspace.domain_name());
        desired = desired.with_warning(format!(
            "another tool has undefined `{name}`, so the domain ends with its guest, unless {define} is run first"
        ));
    }
    if matches!(transition, Transition::Down(_)) && inputs.state() == State::Saved && course.power_down.is_none() {
        let force = CommandLine::hostler("stop", name, &["--force"]);
        desired = desired.with_note(format!(
            "its memory is saved, and the next start restores it; {force} discards it"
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
