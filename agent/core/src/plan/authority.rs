//! Authority follows effects: a flag of one verb does not lend a client the power of another.

use super::context::Context;
use crate::effect::{Effect, EffectKind, When};
use crate::problem::{Problem, Reason, SubjectKind};
use crate::request::{Disruption, Verb};

/// The caller's rules allow a verb that stands for the effect.
pub fn check(effect: &Effect, context: &Context) -> Result<(), Problem> {
    let (Some(name), Some(needed)) = (&effect.workspace, needed_verb(effect, context.request.verb())) else {
        return Ok(());
    };
    let stands_for_it = |verb: &&Verb| **verb == needed || (needed == Verb::Stop && verb.traits().implies_stop);
    if Verb::ALL
        .iter()
        .filter(stands_for_it)
        .any(|verb| (context.may_use)(*verb, name))
    {
        return Ok(());
    }
    let message = format!(
        "refused by the agent's access rules: the plan has the effect `{}`, and {} may not use `{needed}` on `{name}`; \
         see [[clients]] in its settings",
        effect.kind, context.caller
    );
    Err(Problem::new(Reason::NotAuthorized, message).about(SubjectKind::Workspace, name))
}

/// `None` if the request's `own` verb is enough.
fn needed_verb(effect: &Effect, own: Verb) -> Option<Verb> {
    // An undo only takes back what the client was allowed to do.
    if effect.when == When::Undo {
        return None;
    }
    match effect.kind {
        EffectKind::ReplaceRoot if matches!(own, Verb::Rollback | Verb::SnapshotRestore) => None,
        EffectKind::ReplaceRoot => (effect.disruption >= Disruption::Reimage).then_some(Verb::Rebuild),
        EffectKind::Power => (effect.disruption >= Disruption::Shutdown).then_some(Verb::Stop),
        EffectKind::Create
        | EffectKind::Delete
        | EffectKind::Adopt
        | EffectKind::Release
        | EffectKind::Set
        | EffectKind::Label
        | EffectKind::DropRoot
        | EffectKind::CreateDisk
        | EffectKind::AttachDisk
        | EffectKind::DetachDisk
        | EffectKind::GrowDisk
        | EffectKind::DeleteDisk
        | EffectKind::Medium
        | EffectKind::Store
        | EffectKind::Unstore
        | EffectKind::RestoreDisk
        | EffectKind::CreateSnapshot
        | EffectKind::DeleteSnapshot
        | EffectKind::CopyDisk
        | EffectKind::TakeIn
        | EffectKind::Access => None,
    }
}
