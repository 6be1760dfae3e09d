//! Taking a guest down as policy says, and what must hold before one comes up.

use crate::domain::{Definition, State};
use crate::facts::{Attempt, Facts};
use crate::observed::Networks;
use crate::plan::context::Inputs;
use crate::plan::desired::{Base, Desired, isos, settings};
use crate::plan::facts::FactsBuilder;
use crate::plan::policy_log::PolicyLog;
use crate::plan::remedies;
use crate::policy::{Answer, Decision, ForcePermit, Graceful, Hook, Purpose};
use crate::problem::{Problem, SubjectKind};
use crate::remedy::CommandLine;
use crate::request::{Disruption, Force};
use crate::units::Span;

/// How long a guest that is already on its way down may take, unless the caller says.
const AWAIT_OFF: Span = Span::seconds(120);

/// How a guest goes down.
pub struct PowerDown {
    pub from: State,
    pub purpose: Purpose,
    pub means: Means,
}

pub enum Means {
    /// It is on its way already.
    Await(Span),
    Ask {
        how: Graceful,
        facts: Box<Facts>,
        /// Policy may cut the power if the guest misses its deadline.
        may_force: bool,
    },
    Hibernate,
    Cut(ForcePermit),
}

impl PowerDown {
    /// Whether the guest must run again before it can go down.
    pub fn wakes_guest(&self) -> bool {
        match self.means {
            Means::Ask { .. } => matches!(self.from, State::Saved | State::Paused | State::Suspended),
            Means::Hibernate => self.from == State::Suspended,
            Means::Await(_) | Means::Cut(_) => false,
        }
    }

    /// Whether an undo boots the guest again.
    pub fn is_undone_by_boot(&self) -> bool {
        let ran = matches!(self.from, State::Running | State::Paused | State::Suspended);
        ran && matches!(self.purpose, Purpose::Rebuild | Purpose::Restart)
    }

    pub fn disruption(&self) -> Disruption {
        match self.means {
            Means::Await(_) => Disruption::None,
            // Nothing runs that a restart could disturb.
            Means::Cut(_) if self.from == State::Crashed && self.purpose == Purpose::Restart => Disruption::Live,
            Means::Ask { .. } | Means::Hibernate | Means::Cut(_) => Disruption::Shutdown,
        }
    }
}

/// How an undo takes down the guest that the plan has booted. Policy is asked then.
pub struct UndoOfBoot {
    pub facts: Box<Facts>,
    pub may_force: bool,
}

pub fn awaited(inputs: Inputs, purpose: Purpose) -> PowerDown {
    PowerDown {
        from: State::ShuttingDown,
        purpose,
        means: Means::Await(inputs.request().timeout.unwrap_or(AWAIT_OFF)),
    }
}

/// Asks policy how a guest in the state `from` goes down. `None` if it is as far down as it has to be.
pub fn power_down(
    inputs: Inputs,
    desired: &Desired,
    from: State,
    purpose: Purpose,
    policy: &mut PolicyLog,
) -> Result<Option<PowerDown>, Problem> {
    let is_stop = purpose == Purpose::Stop;
    let is_forced = inputs.request().force == Force::Now;
    if matches!(from, State::Absent | State::Off) || (from == State::Saved && is_stop && !is_forced) {
        return Ok(None);
    }
    if !is_forced {
        inputs.check_not_in_job()?;
    }
    let facts = FactsBuilder::new(inputs, desired).for_shutdown(purpose);
    let decision = policy.ask(Hook::Shutdown, facts.clone());
    let means = match (&decision.verdict, from) {
        (Answer::Force, _) => cut(&decision)?,
        (Answer::Graceful(_) | Answer::Hibernate, State::Saved) if is_stop => return Ok(None),
        (Answer::Graceful(how), State::Crashed) => {
            // A crashed guest hears no request, so its deadline has as good as passed.
            cut(&policy.ask(Hook::Escalate, after_deadline(facts, how, Span::seconds(0))))?
        }
        (Answer::Graceful(how), _) => {
            let foreseen = policy.foresee(Hook::Escalate, after_deadline(facts.clone(), how, how.timeout));
            let may_force = may_lead_to_force(inputs, &foreseen);
            if inputs.context.dry_run {
                policy.keep(foreseen);
            }
            Means::Ask {
                how: how.clone(),
                facts: Box::new(facts),
                may_force,
            }
        }
        (Answer::Hibernate, State::Running | State::Paused | State::Suspended) if is_stop => Means::Hibernate,
        (Answer::Hibernate, _) => {
            return Err(Problem::wrong_state(format!(
                "a guest that is {from} cannot hibernate for a {purpose}"
            )));
        }
        _ => return Err(decision.refusal()),
    };
    Ok(Some(PowerDown { from, purpose, means }))
}

fn cut(decision: &Decision) -> Result<Means, Problem> {
    if decision.verdict != Answer::Force {
        return Err(decision.refusal());
    }
    decision.force_permit().map(Means::Cut).ok_or_else(|| {
        let plugin = decision.plugin.as_deref().unwrap_or_default();
        Problem::host_rule(format!(
            "policy `{plugin}` answered `force`, and --never-force is never overridden"
        ))
    })
}

/// A policy that waits longer is asked again, and may then cut the power.
fn may_lead_to_force(inputs: Inputs, foreseen: &Decision) -> bool {
    inputs.request().force != Force::Never && matches!(foreseen.verdict, Answer::Force | Answer::Wait { .. })
}

/// The facts for `escalate` once the first deadline has passed.
fn after_deadline(facts: Facts, how: &Graceful, elapsed: Span) -> Facts {
    let attempt = Attempt {
        methods: Some(how.methods.iter().map(ToString::to_string).collect()),
        elapsed_ms: Some(elapsed.as_millis()),
        deadlines: Some(1),
    };
    Facts {
        attempt: Some(attempt),
        ..facts
    }
}

/// `None` if a failure leaves the guest running, because its root and its domain stay.
pub fn undo_of_boot(inputs: Inputs, desired: &Desired, policy: &PolicyLog) -> Option<UndoOfBoot> {
    let purpose = match desired.definition.base() {
        _ if desired.replaces_root() => Purpose::Rebuild,
        Base::New => Purpose::Delete,
        Base::Existing | Base::None => return None,
    };
    let facts = FactsBuilder::new(inputs, desired).for_undo_of_boot(purpose);
    let mut then = facts.clone();
    then.request.get_or_insert_default().undoing = Some(true);
    then.workspace.get_or_insert_default().state = Some(State::Running.to_string());
    let mut foreseen = policy.foresee(Hook::Shutdown, then.clone());
    if let Answer::Graceful(how) = &foreseen.verdict {
        foreseen = policy.foresee(Hook::Escalate, after_deadline(then, how, how.timeout));
    }
    Some(UndoOfBoot {
        facts: Box::new(facts),
        may_force: may_lead_to_force(inputs, &foreseen),
    })
}

/// libvirt forgets a transient domain when its guest ends, so it can be neither booted again nor hibernated.
pub fn check_outlives_guest(inputs: Inputs) -> Result<(), Problem> {
    if !inputs.workspace.is_transient() {
        return Ok(());
    }
    let name = inputs.name();
    let problem = Problem::wrong_state(format!(
        "another tool has undefined `{name}`, so the domain would end with its guest"
    ));
    let define = remedies::define_again(inputs.workspace.domain_name());
    Err(problem.advise(define, |define| format!("{define} defines it again")))
}

pub fn check_can_restore(inputs: Inputs, saved: &Definition) -> Result<(), Problem> {
    let Some((_, path)) = isos::missing_files(inputs, saved).into_iter().next() else {
        return Ok(());
    };
    // That would lose the guest's memory, so it is no remedy for a program to run.
    let force = CommandLine::hostler("stop", inputs.name(), &["--force"]);
    let message = format!(
        "the saved guest had the CD {path}, which is gone; put it back, or discard the saved memory with {force}"
    );
    Err(Problem::wrong_state(message).about(SubjectKind::Path, path))
}

/// A boot that would fail is refused before anything stops.
pub fn check_can_boot(inputs: Inputs, desired: &Desired) -> Result<(), Problem> {
    settings::check_paths(inputs, &desired.record)?;
    check_networks(inputs, desired.persistent())?;
    let Some((drive, path)) = isos::missing_files(inputs, desired.persistent()).into_iter().next() else {
        return Ok(());
    };
    let problem = Problem::wrong_state(format!("the guest could not boot, since {path} in {drive} is gone"));
    let start = CommandLine::hostler("start", inputs.name(), &[]);
    Err(problem
        .about(SubjectKind::Path, path)
        .advise(start, |start| format!("run {start} first, or eject it")))
}

fn check_networks(inputs: Inputs, definition: &Definition) -> Result<(), Problem> {
    for nic in definition.interfaces.iter().filter(|nic| nic.on_network) {
        let name = &nic.source;
        check_network(&inputs.world().networks, name).map_err(|problem| problem.about(SubjectKind::Network, name))?;
    }
    Ok(())
}

fn check_network(networks: &Networks, name: &str) -> Result<(), Problem> {
    let is_active = match networks {
        Networks::NotNeeded => return Ok(()),
        Networks::Unlisted => {
            return Err(Problem::wrong_state(format!(
                "the guest needs the network `{name}`, and libvirt cannot list its networks; see `hostlerd check`"
            )));
        }
        Networks::Listed(is_active) => is_active.get(name),
    };
    match is_active {
        Some(true) => Ok(()),
        Some(false) => Err(Problem::wrong_state(format!("the network `{name}` is not active"))
            .advise(CommandLine::virsh(&["net-start", name]), |start| format!("run {start}"))),
        None => Err(Problem::wrong_state(format!(
            "libvirt has no network `{name}`; see `virsh net-list --all`"
        ))),
    }
}
