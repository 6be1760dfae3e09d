//! The digest by which a caller asks for just the plan that a dry run showed.

use serde_json::json;

use crate::effect::Effect;
use crate::names::Digest;
use crate::observed::ObservedWorkspace;

/// It covers the effects, the UUID of each workspace that exists, and the images, ISOs, snapshot or backup involved.
/// The present time, free space and the names of new files are not among those.
pub fn digest(effects: &[Effect], workspaces: &[ObservedWorkspace], contents: &[Digest]) -> Digest {
    let effects: Vec<_> = effects.iter().map(as_list).collect();
    let uuids: Vec<_> = workspaces
        .iter()
        .map(|workspace| (&workspace.name, uuid(workspace)))
        .collect();
    Digest::of(json!([effects, uuids, contents]).to_string())
}

fn as_list(effect: &Effect) -> serde_json::Value {
    let Effect {
        workspace,
        kind,
        subject,
        before,
        after,
        when,
        disruption,
        loses_data,
    } = effect;
    json!([workspace, kind, subject, before, after, when, disruption, loses_data])
}

fn uuid(workspace: &ObservedWorkspace) -> Option<&str> {
    let defined = workspace.domain.as_ref().map(|domain| &*domain.persistent.uuid);
    defined.or(workspace.current_record().map(|record| &*record.uuid))
}
