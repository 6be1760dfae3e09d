//! Taking a guest down and bringing it up, from every state.

use super::draft::{Draft, Phase};
use super::{Action, DomainAction, Step};
use crate::domain::{Pause, State};
use crate::facts::{Attempt, Snapshot};
use crate::names::HostPath;
use crate::policy::{Answer, Decision, Graceful, Hook};
use crate::problem::{Problem, Reason};
use crate::request::{Disruption, Force};
use crate::units::Span;

/// Drives, each with the file that it should hold.
pub type Loads = Vec<(String, Option<HostPath>)>;

impl Draft<'_> {
    /// A guest that libvirt paused for a job of its own must not be resumed under it.
    pub fn check_not_in_job(&self) -> Result<(), Problem> {
        match self.seen.domain.as_ref().and_then(|domain| domain.pause) {
            Some(Pause::Job) => Err(Problem::new(
                Reason::Busy,
                format!(
                    "libvirt is saving, snapshotting or migrating `{}`; try again when it has finished",
                    self.seen.name
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Takes the guest down as policy says. An undo boots it again if it ran.
    pub fn take_down(&mut self, purpose: &str) -> Result<(), Problem> {
        let steps = self.down_steps(purpose, self.state())?;
        let stays_saved = self.state() == State::Saved && steps.is_empty();
        if !stays_saved && !steps.iter().any(|step| step.action == DomainAction::Hibernate.into()) {
            self.drop_live();
        }
        steps.into_iter().for_each(|step| self.push(Phase::Down, step));
        Ok(())
    }

    fn down_steps(&mut self, purpose: &str, state: State) -> Result<Vec<Step>, Problem> {
        let stopping = purpose == "stop";
        let forcing = self.cx.request.force == Force::Now;
        if matches!(state, State::Absent | State::Off) || (state == State::Saved && stopping && !forcing) {
            return Ok(Vec::new());
        }
        if !forcing {
            self.check_not_in_job()?;
        }
        let facts = self.snapshot(Some(purpose));
        let decision = self.ask(Hook::Shutdown, facts.clone());
        let mut steps = match (&decision.verdict, state) {
            (Answer::Force, _) => vec![self.power_off(&decision, purpose)?],
            (Answer::Graceful(_) | Answer::Hibernate, State::Saved) if stopping => Vec::new(),
            (Answer::Graceful(how), State::Crashed) => {
                // A crashed guest hears no request, so its deadline has as good as passed.
                let decision = self.ask(Hook::Escalate, after_deadline(facts, how, Span::seconds(0)));
                if decision.verdict != Answer::Force {
                    return Err(Problem::refused_by(&decision));
                }
                vec![self.power_off(&decision, purpose)?]
            }
            (Answer::Graceful(how), _) => {
                if state == State::Saved {
                    self.check_restorable()?;
                }
                self.wake_step(state)
                    .into_iter()
                    .chain([self.graceful(how, facts)])
                    .collect()
            }
            (Answer::Hibernate, State::Running | State::Paused | State::Suspended) if stopping => {
                let save = Step::new(
                    Disruption::Shutdown,
                    "save the guest's memory and stop it",
                    DomainAction::Hibernate,
                );
                self.wake_step(state)
                    .filter(|_| state == State::Suspended)
                    .into_iter()
                    .chain([save])
                    .collect()
            }
            (Answer::Hibernate, _) => {
                return Err(Problem::wrong_state(format!(
                    "a guest that is {state} cannot hibernate for a {purpose}"
                )));
            }
            _ => return Err(Problem::refused_by(&decision)),
        };
        let ran = matches!(state, State::Running | State::Paused | State::Suspended);
        if let Some(last) = steps
            .last_mut()
            .filter(|_| ran && matches!(purpose, "rebuild" | "restart"))
        {
            last.undo = Some(DomainAction::Boot { root: None }.into());
        }
        Ok(steps)
    }

    fn power_off(&self, decision: &Decision, purpose: &str) -> Result<Step, Problem> {
        let permit = decision.force_permit().ok_or_else(|| {
            let plugin = decision.plugin.as_deref().unwrap_or_default();
            Problem::host_rule(format!(
                "policy `{plugin}` answered `force`, and --never-force is never overridden"
            ))
        })?;
        let (class, summary) = match self.state() {
            State::Saved => (Disruption::Shutdown, "discard the saved memory"),
            // Nothing runs that a restart could disturb.
            State::Crashed if purpose == "restart" => (Disruption::Live, "cut the crashed guest's power"),
            _ => (Disruption::Shutdown, "cut the power"),
        };
        Ok(Step::new(class, summary, DomainAction::PowerOff(permit)))
    }

    fn graceful(&mut self, how: &Graceful, facts: Snapshot) -> Step {
        if self.cx.preview {
            let preview = Decision::ask(
                self.cx.policy,
                Hook::Escalate,
                after_deadline(facts.clone(), how, how.timeout),
            );
            self.report.decisions.push(Decision {
                preview: true,
                ..preview
            });
        }
        if self
            .seen
            .domain
            .as_ref()
            .is_some_and(|domain| domain.current().restarts_on_poweroff)
        {
            self.report.warn(format!(
                "`{}` has on_poweroff set to restart, so libvirt will boot it again",
                self.seen.name
            ));
        }
        let methods: Vec<&str> = how.methods.iter().map(|method| method.as_str()).collect();
        let summary = format!(
            "shut the guest down by {}, within {}",
            methods.join(", then "),
            how.timeout
        );
        Step::new(
            Disruption::Shutdown,
            summary,
            Action::ShutDown {
                how: how.clone(),
                facts: Box::new(facts),
            },
        )
    }

    /// The step that gets a guest in `state` running again from where it is.
    fn wake_step(&self, state: State) -> Option<Step> {
        let (summary, action) = match state {
            State::Saved => ("restore the saved guest", DomainAction::Boot { root: None }),
            State::Paused => ("resume the paused guest", DomainAction::Resume),
            State::Suspended => ("wake the suspended guest", DomainAction::Resume),
            _ => return None,
        };
        Some(Step::new(Disruption::Live, summary, action))
    }

    /// Lets a guest that can go on do so.
    pub fn carry_on(&mut self) -> Result<(), Problem> {
        self.check_storage()?;
        self.check_restorable()?;
        if let Some(step) = self.wake_step(self.state()) {
            self.push(Phase::Up, step);
        }
        Ok(())
    }

    /// Waits for a guest that is on its way down.
    pub fn await_off(&mut self) {
        let timeout = self.cx.request.timeout.unwrap_or(Span::seconds(120));
        self.drop_live();
        self.push(
            Phase::Down,
            Step::new(
                Disruption::None,
                "wait until the guest has shut down",
                Action::AwaitOff { timeout },
            ),
        );
    }

    fn boot_step(&mut self) -> Result<Step, Problem> {
        self.check_storage()?;
        self.check_spec_paths()?;
        self.check_networks()?;
        if let Some((target, path)) = self.missing_cds(&self.saved).first() {
            return Err(Problem::wrong_state(format!(
                "the guest could not boot, since {path} in {target} is gone; run `hostler start {}` first, or eject it",
                self.seen.name
            )));
        }
        Ok(Step::new(
            Disruption::Live,
            "boot",
            DomainAction::Boot { root: self.root_path() },
        ))
    }

    /// Boots from the saved definition, and waits until the guest is ready. A new root must be, or it is taken back.
    pub fn boot(&mut self) -> Result<(), Problem> {
        let mut step = self.boot_step()?;
        if self.ends_root || self.seen.domain.is_none() {
            let facts = self.snapshot_of(&self.saved, Some(if self.ends_root { "rebuild" } else { "delete" }));
            step.undo = Some(Action::StopNewRoot { facts: Box::new(facts) });
        }
        self.push(Phase::Up, step);
        self.record.secrets_pending = false;
        self.await_ready(if self.ends_root { Phase::Prove } else { Phase::Finish });
        Ok(())
    }

    pub fn await_ready(&mut self, phase: Phase) {
        if let Some(ready) = self.record.spec.ready.clone().filter(|ready| ready.has_check()) {
            let summary = format!("wait up to {} until the guest is ready", ready.timeout());
            self.push(phase, Step::new(Disruption::None, summary, Action::AwaitReady(ready)));
        }
    }

    /// Plans a restart that happens only if one of these drives does not take its file live.
    pub fn restart_unless_loaded(&mut self, loads: &Loads) -> Result<(), Problem> {
        let mut steps = self.down_steps("restart", State::Running)?;
        steps.push(self.boot_step()?);
        // The boot needs no condition: a guest that runs is left alone.
        for mut step in steps {
            step.summary = format!("if the guest keeps its tray locked: {}", step.summary);
            step.unless_loaded = if step.action.is_boot() {
                Vec::new()
            } else {
                loads.clone()
            };
            self.push(Phase::Fallback, step);
        }
        Ok(())
    }
}

/// The facts for `escalate` once the first deadline has passed.
fn after_deadline(facts: Snapshot, how: &Graceful, elapsed: Span) -> Snapshot {
    let methods = Some(how.methods.iter().map(ToString::to_string).collect());
    Snapshot {
        attempt: Some(Attempt {
            methods,
            elapsed_ms: Some(elapsed.as_millis()),
            deadlines: Some(1),
        }),
        ..facts
    }
}
