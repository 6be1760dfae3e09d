//! Hands each action to the code that performs it.

use hostler_core::operation::StepStatus;
use hostler_core::plan::Action;
use hostler_core::problem::Problem;
use hostler_core::record::Change;

use super::context::StepContext;
use super::{capture, condition, files, guards, guest, layers, media, power, shutdown};
use crate::errors::with_causes;
use crate::journal::Write;

pub async fn perform(step: &StepContext<'_>) -> Result<(), Problem> {
    if !step.is_undo() && !condition::holds(step).await? {
        step.show("not needed: the guest opened its tray, or is off");
        return Ok(());
    }
    let Some(action) = guards::permitted_action(step).await? else {
        return Ok(());
    };
    match &*action {
        Action::File(action) => files::change(step, action).await,
        Action::Domain(action) => power::change_domain(step, action).await,
        Action::ShutDown { how, facts } => shutdown::shut_down(step, how, facts).await,
        Action::StopNewRoot { facts } => shutdown::stop_new_root(step, facts).await,
        Action::AwaitOff { timeout } => shutdown::await_off(step, *timeout).await,
        Action::ChangeMedium {
            target,
            file,
            element,
            tray,
        } => media::change(step, target, file.as_ref(), element, tray).await,
        Action::DeliverSecrets { windows } => {
            guest::deliver_secrets(step, *windows).await;
            Ok(())
        }
        Action::AwaitReady(checks) => guest::await_ready(step, checks).await,
        Action::Commit(changes) => commit(step, changes).await,
        Action::Remove(path) => files::remove(step, path).await,
        Action::RemoveIfBlank(path) => files::remove_if_blank(step, path).await,
        Action::Unstore(shelf, digest) => files::unstore(step, *shelf, digest).await,
        Action::Freeze => capture::freeze(step).await,
        Action::Thaw => capture::thaw(step).await,
        Action::Seal(overlays) => capture::seal(step, overlays).await,
        Action::AwaitCopies => capture::await_copies(step).await,
        Action::MergeLayers => layers::merge(step).await,
        Action::Publish { image, layer } => layers::publish(step, image, layer).await,
    }
}

/// A creation that pulls an image holds no turn of the store. If somebody has stored that name meanwhile, theirs stays.
fn takes_stored_name(step: &StepContext<'_>, change: &Change) -> bool {
    let Change::List(new) = change else {
        return false;
    };
    let catalogue = step.journal().catalogue();
    catalogue
        .iter()
        .any(|entry| entry.shelf == new.shelf && entry.name == new.name)
}

/// The records change together with the mark that says so.
async fn commit(step: &StepContext<'_>, changes: &[Change]) -> Result<(), Problem> {
    let handle = step.handle();
    let mut operation = handle.current();
    operation.steps[step.index()].status = StepStatus::Done;
    let mut changes = changes.to_vec();
    if handle.request().workspace().is_some() {
        changes.retain(|change| !takes_stored_name(step, change));
    }
    for change in &mut changes {
        if let Change::Save(record) = change {
            capture::add_findings(step, record);
        }
    }
    let write = Write {
        operation: Some(operation),
        changes,
        ..Write::default()
    };
    match step.journal().write(write).await {
        // All that a Stop commits is an adoption by pattern, which the next use repeats.
        Err(error) if handle.request().is_stop() => {
            handle.warn(format!("the adoption could not be recorded: {}", with_causes(&error)));
            Ok(())
        }
        written => Ok(written?),
    }
}
