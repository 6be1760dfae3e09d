//! Swapping the medium in a running guest, whose tray may be locked.

use hostler_core::difference::Difference;
use hostler_core::domain::Definition;
use hostler_core::names::HostPath;
use hostler_core::plan::{Condition, Tray};
use hostler_core::policy::{Answer, Hook};
use hostler_core::problem::Problem;

use super::context::StepContext;
use super::guards;
use crate::host::{MediumChange, Swap};

pub async fn change(
    step: &StepContext<'_>,
    drive: &str,
    file: Option<&HostPath>,
    element: &str,
    tray: &Tray,
) -> Result<(), Problem> {
    let (host, name) = (step.host(), step.domain());
    let change = MediumChange {
        drive,
        file,
        element,
        force: *tray == Tray::Force,
    };
    if host.change_medium(name, &change).await? == Swap::Done {
        let has_medium = |saved: &Definition| saved.drive(drive).is_some_and(|drive| drive.holds(file));
        return guards::check_is_in_saved_guest(step, has_medium).await;
    }
    if let Tray::Ask(facts) = tray {
        let decision = step.ask(Hook::Iso, (**facts).clone()).await;
        match decision.verdict {
            Answer::Refuse => return Err(decision.refusal()),
            Answer::ForceTray => {
                host.change_medium(name, &MediumChange { force: true, ..change })
                    .await?;
                return Ok(());
            }
            // The plan showed no restart, so there is none.
            _ => {}
        }
    }
    step.show("the guest keeps its tray locked");
    if !step.is_undo() && !has_fallback(step, drive) {
        report_pending(step, drive, file);
    }
    Ok(())
}

/// Whether the plan restarts the guest if this drive does not take its file.
fn has_fallback(step: &StepContext<'_>, drive: &str) -> bool {
    let steps = step.plan().steps.iter();
    let own = steps.filter(|other| other.workspace.as_ref() == Some(step.workspace()));
    own.flat_map(|other| &other.condition).any(|condition| match condition {
        Condition::TrayStaysLocked(loads) => loads.iter().any(|(awaited, _)| awaited == drive),
        Condition::FallbackBegan => false,
    })
}

fn report_pending(step: &StepContext<'_>, drive: &str, file: Option<&HostPath>) {
    let wanted = if file.is_some() { "the new ISO" } else { "none" };
    let difference = Difference {
        key: format!("cdroms.{drive}"),
        declared: wanted.to_owned(),
        saved: wanted.to_owned(),
        live: Some("the old ISO".to_owned()),
        remedy: "the guest has locked the tray; it applies at the next cold boot".to_owned(),
    };
    step.report(|target| {
        target.deferred = true;
        target.pending.push(difference);
    });
}
