//! A workspace whose folder knows more than the database does. `adopt` takes it back, and until then nothing acts on a
//! record that is missing or outdated.

use super::draft::Draft;
use super::{Context, Parts, Report};
use crate::description;
use crate::observed::{Description, ObservedWorkspace};
use crate::problem::Problem;
use crate::record::{Change, Record, Shelf};
use crate::request::Verb;

/// What the request comes to because of the workspace's description. `None` if it is planned as usual.
pub fn instead_of_plan(
    cx: &Context,
    workspace: &ObservedWorkspace,
    report: &mut Report,
) -> Option<Result<Parts, Problem>> {
    let (name, verb) = (&workspace.name, cx.request.verb());
    let has_record = workspace.current_record().is_some();
    let would_adopt = !has_record && (verb == Verb::Adopt || cx.site.adopts(name));
    match &workspace.description {
        Description::Ahead(described) => match verb {
            Verb::Adopt => Some(Ok(adopt(cx, described, workspace, report))),
            Verb::Stop => Some(stop(cx, described, workspace, report)),
            _ => Some(Err(Problem::wrong_state(description::database_is_behind(workspace)))),
        },
        // The description may be the only one that knows of the workspace's kept roots and managed disks.
        Description::Unreadable { file, why } if verb != Verb::Stop && (would_adopt || has_record) => {
            let message = description::cannot_be_read(workspace, file, why);
            Some(Err(Problem::wrong_state(message)))
        }
        Description::Ignored(why) if would_adopt => {
            report.warn(why.clone());
            None
        }
        Description::Absent | Description::Unreadable { .. } | Description::Ignored(_) | Description::Known { .. } => {
            None
        }
    }
}

fn adopt(cx: &Context, described: &Record, workspace: &ObservedWorkspace, report: &mut Report) -> Parts {
    let name = &workspace.name;
    let record = description::taken_back(described, workspace.record.as_ref());
    let notes = &mut report.target().notes;
    notes.push("it is taken back as a managed workspace, as its folder describes it".to_owned());
    let lost = description::lost_secrets(&record);
    if !lost.is_empty() {
        let lost = lost.join(" and ");
        notes.push(format!(
            "the guest keeps its {lost}, but the agent has no copy; give that again before its next rebuild"
        ));
    }
    for iso in record.isos().filter_map(|(_, iso)| iso) {
        if cx.world.entry(Shelf::Isos, iso).is_none() {
            notes.push(format!(
                "`{name}` uses the ISO `{iso}`, which the catalogue lacks; put it there again before its next start"
            ));
        }
    }
    Parts {
        changes: vec![Change::Save(Box::new(record))],
        ..Parts::default()
    }
}

/// Policy decides by the described labels and disks. Nothing is recorded, so `adopt` can still take it back.
fn stop(
    cx: &Context,
    described: &Record,
    workspace: &ObservedWorkspace,
    report: &mut Report,
) -> Result<Parts, Problem> {
    let Some(domain) = &workspace.domain else {
        return Ok(Parts::default());
    };
    let mut draft = Draft::new(cx, workspace, report, described.clone(), domain.saved.clone());
    draft.stop()?;
    Ok(draft.into_steps())
}
