//! A workspace whose domain another tool has renamed. It can still be stopped, and `adopt` moves its record to the new
//! name. Until then nothing else acts on either name.

use super::{adopt, stop};
use crate::names::Digest;
use crate::observed::{Description, NewName, ObservedWorkspace, Renamed};
use crate::plan::context::Inputs;
use crate::plan::desired::{Disposition, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::{Problem, Reason};
use crate::record::{Disk, Record};
use crate::remedy::CommandLine;
use crate::request::Verb;

/// What the verb wants of the workspace. `None` if no renaming stands in its way.
pub fn intent(inputs: Inputs) -> Result<Option<Intent>, Problem> {
    let Some(renamed) = &inputs.workspace.renamed else {
        return Ok(None);
    };
    match (renamed, inputs.request().verb().acts_as()) {
        (Renamed::To(_), Verb::Stop) => Ok(inputs.old_record().map(|record| stop::unrecorded(inputs, record))),
        (Renamed::To(_), Verb::Release) => Ok(None),
        (Renamed::To(new), _) => inputs
            .old_record()
            .map_or(Ok(None), |record| Err(domain_was_renamed(record, new))),
        (Renamed::From(former), Verb::Adopt) => move_record(inputs, former).map(Some),
        (Renamed::From(former), _) if !former.is_current() || is_adopted_already(inputs, former) => Ok(None),
        (Renamed::From(former), _) => {
            let name = inputs.name().clone();
            let is_taken = inputs.old_record().is_some();
            Err(domain_was_renamed(former, &NewName { name, is_taken }))
        }
    }
}

/// The problem of the workspace that `record` is about.
pub fn domain_was_renamed(record: &Record, new: &NewName) -> Problem {
    let (workspace, new_name) = (&record.name, &new.name);
    let problem = Problem::wrong_state(format!(
        "the workspace `{workspace}` is now the domain `{new_name}`, which another tool has renamed"
    ));
    if new.is_taken {
        let free_name = format!("{workspace}-{}", Digest::of(&record.uuid).short());
        return problem.advise(CommandLine::virsh(&["domrename", new_name, &free_name]), |rename| {
            format!("another workspace has that name, so give the stopped domain a free one, as with {rename}")
        });
    }
    let rename_back = CommandLine::virsh(&["domrename", new_name, workspace]);
    problem.advise(CommandLine::hostler("adopt", new_name, &[]), |adopt| {
        format!("{adopt} moves its record to the new name, or {rename_back} gives it the old one back")
    })
}

/// An agent that did not follow renamings may have adopted the domain a second time, as somebody else's.
fn is_adopted_already(inputs: Inputs, former: &Record) -> bool {
    inputs.old_record().is_some_and(|own| own.uuid == former.uuid)
}

/// No file moves, so the workspace keeps its folder.
fn move_record(inputs: Inputs, former: &Record) -> Result<Intent, Problem> {
    check_may_take(inputs, former)?;
    check_name_is_free(inputs, former)?;
    let moved = ObservedWorkspace {
        record: Some(Record {
            name: inputs.name().clone(),
            ..former.clone()
        }),
        ..inputs.workspace.clone()
    };
    let inputs = Inputs {
        workspace: &moved,
        ..inputs
    };
    let mut desired = match &moved.description {
        Description::Ahead(described) => adopt::as_described(inputs, described)?,
        _ => open::adopting(inputs)?,
    };
    desired.disposition = Disposition::Moved;
    Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
}

/// The move ends the workspace of the former name, so the caller needs the verb there too.
fn check_may_take(inputs: Inputs, former: &Record) -> Result<(), Problem> {
    if (inputs.context.may_use)(Verb::Adopt, &former.name) {
        return Ok(());
    }
    let message = format!(
        "refused by the agent's access rules: the domain is the workspace `{}`, on which {} may not use `adopt`",
        former.name, inputs.context.caller
    );
    Err(Problem::new(Reason::NotAuthorized, message))
}

/// The record that has the new name now is replaced, so it must account for nothing.
fn check_name_is_free(inputs: Inputs, former: &Record) -> Result<(), Problem> {
    let Some(own) = &inputs.workspace.record else {
        return Ok(());
    };
    let has_files = own.disposable_files().next().is_some() || own.disks.iter().any(Disk::is_managed);
    let is_another_workspace = own.is_current() && own.uuid != former.uuid;
    if !has_files && !is_another_workspace {
        return Ok(());
    }
    let (name, former_name) = (inputs.name(), &former.name);
    let problem = Problem::wrong_state(format!(
        "the workspace `{former_name}` cannot become `{name}`, since another workspace has that name or has left files under it"
    ));
    Err(
        problem.advise(CommandLine::virsh(&["domrename", name, former_name]), |rename_back| {
            format!("give the stopped domain a free name, or its old one with {rename_back}")
        }),
    )
}
