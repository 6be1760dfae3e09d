//! The steps and effects of a change to the image store or the ISO catalogue.

use super::context::Context;
use super::effects::of_listing;
use super::facts;
use super::intent::{Fetch, StoreIntent};
use super::section::Section;
use super::step::{Action, FileAction, Source, Step};
use crate::effect::{Effect, EffectKind, When};
use crate::names::{Checksum, Digest};
use crate::observed::Integrity;
use crate::record::{Change, Shelf};
use crate::request::Disruption;

pub fn plan(context: &Context, ceiling: Disruption, intent: StoreIntent) -> Section {
    let mut section = Section {
        effects: effects(context, &intent),
        changes: intent.changes,
        warnings: intent.warnings,
        ..Section::default()
    };
    section.steps.before_commit = Vec::from_iter(intent.fetch.map(|fetch| fetch_step(context, fetch)));
    section.steps.after_commit = intent.release.into_iter().map(release_step).collect();
    if section.has_work() {
        section.admission = Some(facts::for_admit_of_stores(context, ceiling, &section));
    }
    section
}

fn fetch_step(context: &Context, fetch: Fetch) -> Step {
    let Fetch {
        shelf,
        digest,
        source,
        format,
    } = fetch;
    let how = match &source {
        Source::Url(url) | Source::UrlWithSha512(url, _) => format!("download {}", url.public()),
        Source::Upload | Source::BaseOfBackup | Source::Path(_) => format!("store the uploaded {shelf}"),
    };
    let summary = match context.world.integrity_of(shelf, &digest) {
        Some(Integrity::Damaged) => format!("{how}, to mend the damaged file"),
        Some(Integrity::Unknown) => format!("{how}, in place of a file that cannot be verified"),
        Some(Integrity::Intact) | None => how,
    };
    let undo = Action::Unstore(shelf, digest.clone());
    let action = FileAction::Store {
        shelf,
        digest,
        source,
        format,
    };
    Step::new(Disruption::None, summary, action).undone_by(undo)
}

fn release_step((shelf, digest): (Shelf, Digest)) -> Step {
    let summary = match shelf {
        Shelf::Isos => format!("remove the old file ({}) once nothing refers to it", digest.short()),
        Shelf::Images => format!("remove the image {}", digest.short()),
    };
    Step::new(Disruption::None, summary, Action::Unstore(shelf, digest))
}

/// A name's effect has the name as its subject, and a file's has its digest.
fn effects(context: &Context, intent: &StoreIntent) -> Vec<Effect> {
    let listed = |shelf, name| {
        context
            .world
            .entry(shelf, name)
            .map(|entry| entry.checksum().to_string())
    };
    let unstore = |checksum: Checksum| Effect {
        before: Some(checksum.to_string()),
        ..Effect::new(EffectKind::Unstore, checksum)
    };
    let mut effects = Vec::new();
    for change in &intent.changes {
        match change {
            Change::List(entry) => effects.extend(of_listing(context.world.entry(entry.shelf, &entry.name), entry)),
            Change::Unlist(shelf, name) => effects.push(Effect {
                before: listed(*shelf, name),
                ..Effect::new(EffectKind::Unstore, name)
            }),
            Change::Save(_) | Change::Forget(_) => {}
        }
    }
    if let Some(Fetch { digest, source, .. }) = &intent.fetch {
        let checksum = match source {
            Source::UrlWithSha512(_, sha512) => Checksum::Sha512(sha512.clone()),
            Source::Url(_) | Source::Upload | Source::BaseOfBackup | Source::Path(_) => {
                Checksum::Sha256(digest.clone())
            }
        };
        // A file that was lost or damaged is stored again under the name that it still has.
        if effects.is_empty() {
            effects.push(Effect {
                after: Some(checksum.to_string()),
                ..Effect::new(EffectKind::Store, &checksum)
            });
        }
        effects.push(Effect {
            when: When::Undo,
            ..unstore(checksum)
        });
    }
    effects.extend(
        intent
            .release
            .iter()
            .map(|(_, digest)| unstore(Checksum::Sha256(digest.clone()))),
    );
    effects
}
