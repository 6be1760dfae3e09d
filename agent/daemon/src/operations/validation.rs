//! Has libvirt judge each definition that a plan would write, before the plan is approved. So a dry run and the real run
//! are refused alike, and no guest is stopped for a definition that it could not come back with.

use std::error::Error;

use hostler_core::domain::{Definition, Drive, Edit, Part};
use hostler_core::names::Name;
use hostler_core::observed::World;
use hostler_core::plan::{Action, DomainAction, Plan};
use hostler_core::problem::{Problem, Reason, SubjectKind};

use crate::errors::with_causes;
use crate::host::{Host, HostErrorKind, Moment};

/// Refuses a plan with a definition that libvirt rejects. Undos are not judged: they put back what libvirt had.
pub async fn validate(host: &dyn Host, plan: &Plan, world: &World) -> Result<(), Problem> {
    for workspace in &world.workspaces {
        let name = &workspace.name;
        let mut persistent = workspace.domain.as_ref().map(|domain| domain.persistent.clone());
        let steps = plan.steps.iter().filter(|step| step.workspace.as_ref() == Some(name));
        for step in steps {
            let (new, moments) = match (&step.action, &persistent) {
                (Action::Domain(DomainAction::Define { xml }), _) => (Definition::parse(xml)?, Moments::Both),
                (Action::Domain(DomainAction::Redefine(edits)), Some(old)) => {
                    let new = old.edited(edits)?;
                    let moments = moments_for(edits, old, &new);
                    (new, moments)
                }
                _ => continue,
            };
            let verdict = judge(host, name, persistent.as_ref(), &new, moments).await;
            verdict.map_err(|problem| problem.about(SubjectKind::Workspace, name))?;
            persistent = Some(new);
        }
    }
    Ok(())
}

/// When libvirt could object to a change.
#[derive(Clone, Copy, PartialEq)]
enum Moments {
    /// Any CD drive takes any file. One `iso put` may change the medium in hundreds of workspaces.
    Never,
    /// At a boot, libvirt only adds a look at the drives' files, and the storage check has that covered.
    DefineOnly,
    Both,
}

fn moments_for(edits: &[Edit], old: &Definition, new: &Definition) -> Moments {
    let mut moments = Moments::Never;
    for edit in edits {
        let (part, _) = edit.parts();
        let is_edited = |drive: &&Drive| Part::drive(&drive.target) == *part;
        match (old.drives.iter().find(is_edited), new.drives.iter().find(is_edited)) {
            (None, None) => return Moments::Both,
            (Some(before), Some(after)) if is_change_of_medium(before, after) => {}
            _ => moments = Moments::DefineOnly,
        }
    }
    moments
}

fn is_change_of_medium(before: &Drive, after: &Drive) -> bool {
    before.is_cdrom && after.is_cdrom && before.boot_order == after.boot_order
}

async fn judge(
    host: &dyn Host,
    name: &Name,
    old: Option<&Definition>,
    new: &Definition,
    moments: Moments,
) -> Result<(), Problem> {
    let (at_define, at_boot) = match moments {
        Moments::Never => return Ok(()),
        Moments::DefineOnly => (objection(host, new, Moment::Define).await?, None),
        Moments::Both => tokio::try_join!(objection(host, new, Moment::Define), objection(host, new, Moment::Boot))?,
    };
    if let Some(why) = at_define {
        return Err(Problem::wrong_state(format!(
            "libvirt rejects the new definition of `{name}`: {why}"
        )));
    }
    let Some(why) = at_boot else {
        return Ok(());
    };
    // The question about a boot is not exact. If the present definition fails it too, it says nothing about the change.
    if let Some(old) = old
        && objection(host, old, Moment::Boot).await?.is_some()
    {
        return Ok(());
    }
    Err(Problem::wrong_state(format!(
        "libvirt could not boot the new definition of `{name}`: {why}"
    )))
}

/// What libvirt has against the definition, in its own words.
async fn objection(host: &dyn Host, definition: &Definition, moment: Moment) -> Result<Option<String>, Problem> {
    let Err(error) = host.validate_definition(definition, moment).await else {
        return Ok(None);
    };
    match error.kind() {
        HostErrorKind::Failed => Ok(Some(with_causes(error.source().unwrap_or(&error)))),
        HostErrorKind::Unreachable | HostErrorKind::TimedOut => {
            Err(Problem::new(Reason::HostUnavailable, with_causes(&error)))
        }
    }
}
