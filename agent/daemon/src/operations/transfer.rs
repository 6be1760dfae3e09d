//! The fetching of an `iso put`'s file or of a rebuild's image, during which it holds no workspace's turn.
//!
//! ```text
//! queue, plan, approve ──> transfer ──────────> queue, plan, approve ──> execute
//!                          holds only the name
//! ```
//!
//! The first plan lets policy and the ceiling refuse before anything is fetched. Only its first step is run, as a plan
//! of its own, so it is journaled, shown, cancelled and recovered as any step is. The workspaces may change meanwhile,
//! so the rest is planned afresh.
//!
//! A download that only a SHA-512 vouches for is always a transfer, whatever the verb. Stored files go by their SHA-256,
//! for which the first plan has only a stand-in. Effects name such a file by its SHA-512, so both plans have one digest.

use hostler_core::effect::EffectKind;
use hostler_core::names::Digest;
use hostler_core::observed::World;
use hostler_core::operation::{Operation, StepRecord, StepStatus};
use hostler_core::plan::{Action, Approved, FileAction, Plan, Source};
use hostler_core::record::Shelf;
use hostler_core::request::{Command, Request, Task, Verb};

use super::handle::Handle;

fn begins_with_transfer(plan: &Plan) -> bool {
    let first = plan.steps.first().map(|step| &step.action);
    match first {
        Some(Action::File(FileAction::Store { shelf: Shelf::Isos, .. })) => true,
        Some(Action::File(FileAction::Store {
            source: Source::Url(_) | Source::UrlWithSha512(..),
            ..
        })) => plan.steps[0].workspace.is_some() || has_stand_in(plan),
        _ => false,
    }
}

/// Whether the plan stores an image whose SHA-256 is not known yet. Only its first step can be run.
pub fn has_stand_in(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| match &step.action {
        Action::File(FileAction::Store {
            digest,
            source: Source::UrlWithSha512(_, sha512),
            ..
        }) => *digest == sha512.stand_in(),
        _ => false,
    })
}

/// Start and Apply keep their turn. If a Stop that came later could pass a Start, the workspace would end up running.
pub fn keeps_turn(request: &Request) -> bool {
    request.verb().acts_as() == Verb::Start || matches!(request.task(), Some(Task::Apply { .. }))
}

/// Whether the operation gives new secrets. Its stored request lacks them, so only this run of the agent can plan it.
pub fn needs_secrets(operation: &Operation) -> bool {
    let mut settings = operation.effects.iter().filter(|effect| effect.kind == EffectKind::Set);
    settings.any(|effect| effect.subject == "secrets")
}

/// The part of the plan that fetches its file, if that is to be run ahead. That part changes no workspace.
pub fn split_from(request: &Request, plan: &Approved) -> Option<Approved> {
    if !begins_with_transfer(plan) || (keeps_turn(request) && !has_stand_in(plan)) {
        return None;
    }
    let mut transfer = Plan::clone(plan);
    transfer.steps.truncate(1);
    transfer.undoable = 1;
    if !keeps_turn(request) {
        transfer.report.targets.clear();
    }
    transfer.report.warnings.clear();
    Some(Approved::restore(transfer))
}

/// Whether a stored plan does nothing but fetch a file.
pub fn is_transfer(plan: &Plan) -> bool {
    plan.steps.len() == 1 && begins_with_transfer(plan)
}

/// Hides a file that this operation has fetched, so that its second plan is the one that a dry run shows. That plan's
/// first step then finds its work done, and its undo still removes the file.
pub fn hide_fetched_file(handle: &Handle, world: &mut World) {
    let has_fetched = handle.read(|operation| operation.steps.iter().any(|step| step.status == StepStatus::Done));
    if !has_fetched {
        return;
    }
    if let Command::PutIso { digest, .. } = &handle.request().command {
        world.stored.remove(&(Shelf::Isos, digest.clone()));
        world.uploaded = true;
        return;
    }
    let fetched = match &world.download {
        Some(Ok(download)) => Some(download.digest.clone()),
        Some(Err(_)) | None => handle.read(image_to_store),
    };
    if let Some(digest) = fetched {
        world.stored.remove(&(Shelf::Images, digest));
    }
}

fn image_to_store(operation: &Operation) -> Option<Digest> {
    let effect = operation
        .effects
        .iter()
        .find(|effect| effect.kind == EffectKind::Store)?;
    effect.subject.parse().ok()
}

/// Gives the second plan's first step the time and the bytes that the transfer took.
pub fn keep_figures(handle: &Handle, fetched: &StepRecord) {
    handle.update(|operation| {
        let step = &mut operation.steps[0];
        step.millis = fetched.millis;
        step.progress = fetched.progress;
    });
}
