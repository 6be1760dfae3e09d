//! Checks that a step still finds what it was planned for. Recovery and undo pass through here too.
//!
//! A step whose guard does not hold fails before it acts, and is not undone. An undo leaves alone what has become somebody else's, and
//! takes back the rest.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hostler_core::domain::{Definition, Domain, Edit, Part, State};
use hostler_core::names::HostPath;
use hostler_core::observed::{File, Look};
use hostler_core::operation::StepFailure;
use hostler_core::plan::{Action, DomainAction, Guard, Side};
use hostler_core::problem::{Problem, Reason};

use super::context::StepContext;

/// What the guards of one step are about, as it is now.
struct Present {
    domain: Option<Domain>,
    files: BTreeMap<HostPath, File>,
}

/// The step's action or its undo, as far as the guards allow it. `None` if an undo has nothing left to do.
pub async fn permitted_action<'a>(step: &'a StepContext<'_>) -> Result<Option<Cow<'a, Action>>, Problem> {
    let guards: Vec<&Guard> = step
        .planned()
        .guards
        .iter()
        .filter(|guard| applies(step, guard))
        .collect();
    let present = look(step, &guards).await?;
    let mut action = Some(Cow::Borrowed(step.action()));
    for guard in guards {
        let Some(change) = present.change_against(guard) else {
            continue;
        };
        if !step.is_undo() {
            let failure = step.is_first_attempt().then_some(StepFailure::Guarded);
            step.handle()
                .update(|operation| operation.steps[step.index()].failure = failure);
            let message = format!("the host has changed since the plan was made: {change}");
            return Err(Problem::new(Reason::StepFailed, message));
        }
        step.handle().warn(format!("{change}, so the undo leaves it alone"));
        action = action
            .and_then(|action| without_subject_of(guard, &action))
            .map(Cow::Owned);
    }
    step.begin_to_act();
    Ok(action)
}

fn applies(step: &StepContext<'_>, guard: &Guard) -> bool {
    match guard {
        Guard::Domain { .. } | Guard::Drive { .. } | Guard::Setting { .. } => true,
        Guard::Power { .. } | Guard::Disks { .. } => !step.is_undo(),
        Guard::Parts { .. } | Guard::NoSnapshots => step.is_first_attempt(),
        // An undo opens other files than its step does.
        Guard::File { .. } | Guard::Mount { .. } if step.is_undo() => false,
        // A reboot of the host may renumber its devices, so a recovered boot or plug gets a whole storage check instead.
        Guard::File { .. } => !step.is_recovering(),
        Guard::Mount { .. } => true,
    }
}

async fn look(step: &StepContext<'_>, guards: &[&Guard]) -> Result<Present, Problem> {
    let mut needs_domain = false;
    let mut looks = BTreeMap::new();
    for guard in guards {
        match guard {
            Guard::Domain { .. }
            | Guard::Power { .. }
            | Guard::Parts { .. }
            | Guard::Setting { .. }
            | Guard::Drive { .. }
            | Guard::Disks { .. }
            | Guard::NoSnapshots => needs_domain = true,
            Guard::File { path, .. } | Guard::Mount { path, .. } => {
                looks.insert(path.clone(), Look::Plain);
            }
        }
    }
    let mut present = Present {
        domain: None,
        files: BTreeMap::new(),
    };
    if needs_domain {
        present.domain = step.host().domain(step.domain()).await?;
    }
    if !looks.is_empty() {
        present.files = step.host().inspect(&looks).await?;
    }
    Ok(present)
}

impl Present {
    /// What has changed, if the guard does not hold. What cannot be seen counts as changed.
    fn change_against(&self, guard: &Guard) -> Option<String> {
        match guard {
            Guard::Domain { uuid } => {
                let found = &self.domain.as_ref()?.persistent.uuid;
                (found != uuid).then(|| format!("the name now belongs to another domain, with the UUID {found}"))
            }
            Guard::Power { state } => {
                let found = self.domain.as_ref()?.state;
                (found != *state && found != State::Off)
                    .then(|| format!("the guest was {state}, and now it is {found}"))
            }
            Guard::Parts { parts, digest } => {
                let found = self.domain.as_ref()?.persistent.digest_of(parts).ok();
                let change = "somebody else has edited the part of the definition that this step replaces";
                (found.as_ref() != Some(digest)).then(|| change.to_owned())
            }
            Guard::Setting { setting, values, .. } => {
                let mut settings = self.domain.as_ref()?.persistent.settings().unwrap_or_default();
                let found = settings.remove(setting).unwrap_or_default();
                (!values.contains(&found)).then(|| format!("somebody else has set `{setting}` to {found}"))
            }
            Guard::Drive { side, target, files } => {
                let domain = self.domain.as_ref()?;
                let definition = match side {
                    Side::Persistent => &domain.persistent,
                    Side::Live => domain.live.as_ref()?,
                };
                let drive = definition.drive(target).filter(|drive| drive.has_source)?;
                let is_planned = drive.path.as_ref().is_some_and(|path| files.contains(path));
                let held = drive.path.as_deref().unwrap_or("something else");
                (!is_planned).then(|| format!("the drive {target} now holds {held}"))
            }
            Guard::Disks { files } => {
                // A guest that is up already opens nothing more.
                let domain = self.domain.as_ref().filter(|domain| domain.state == State::Off)?;
                let mut found = domain.persistent.disks().filter_map(|drive| drive.path.as_ref());
                let unchecked = found.find(|path| !files.contains(path))?;
                Some(format!(
                    "somebody else has given the domain the disk {unchecked}, which has not been checked"
                ))
            }
            Guard::NoSnapshots => {
                let has_one = self.domain.as_ref()?.snapshots > 0;
                has_one.then(|| "somebody else has taken a snapshot of the domain".to_owned())
            }
            Guard::File { path, id } => {
                let found = self.files.get(path).and_then(|file| file.link.id);
                (found != Some(*id)).then(|| format!("{path} is no longer the file that was checked"))
            }
            Guard::Mount { path, mount } => {
                let found = self.files.get(path).and_then(|file| file.facts.mount.as_ref());
                (found != Some(mount)).then(|| format!("{path} is no longer on the filesystem at {mount}"))
            }
        }
    }
}

/// Of a change of the definition, the edits of other parts remain. Any other action is about the guard's subject alone.
fn without_subject_of(guard: &Guard, action: &Action) -> Option<Action> {
    let Action::Domain(DomainAction::Redefine(edits)) = action else {
        return None;
    };
    let subject = match guard {
        Guard::Drive { target, .. } => vec![Part::drive(target)],
        Guard::Setting { parts, .. } | Guard::Parts { parts, .. } => parts.clone(),
        Guard::Domain { .. }
        | Guard::Power { .. }
        | Guard::Disks { .. }
        | Guard::NoSnapshots
        | Guard::File { .. }
        | Guard::Mount { .. } => return None,
    };
    let is_about_another = |edit: &&Edit| !subject.contains(edit.part());
    let rest: Vec<Edit> = edits.iter().filter(is_about_another).cloned().collect();
    (!rest.is_empty()).then(|| DomainAction::Redefine(rest).into())
}

/// The host takes a change to a guest as done if no guest runs. One that somebody saved meanwhile comes back as it was,
/// so `has_change` must hold for it.
pub async fn check_is_in_saved_guest(
    step: &StepContext<'_>,
    has_change: impl Fn(&Definition) -> bool,
) -> Result<(), Problem> {
    if step.is_undo() || step.state().await? != State::Saved {
        return Ok(());
    }
    let domain = step.host().domain(step.domain()).await?;
    if domain
        .and_then(|domain| domain.live)
        .is_none_or(|saved| has_change(&saved))
    {
        return Ok(());
    }
    let message = "somebody else saved the guest before it took the change, and it will come back without it";
    Err(Problem::new(Reason::StepFailed, message))
}
