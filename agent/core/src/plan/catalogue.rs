//! Plans for the ISO catalogue and the image store. Changing an ISO is one plan over all workspaces that use it.

use std::collections::BTreeSet;

use super::draft::{self, Draft};
use super::{Action, Context, FileAction, Parts, Report, Source, Step, snapshot};
use crate::names::{Digest, HostPath, Name};
use crate::problem::{Problem, Reason};
use crate::record::{Change, Entry, Shelf};
use crate::request::{Command, Disruption};
use crate::spec::Url;
use crate::text;

pub fn plan(cx: &Context, report: &mut Report) -> Result<Parts, Problem> {
    let mut parts = match &cx.request.command {
        Command::PutIso { name, digest, url } => put(cx, Shelf::Isos, name, digest, url.as_ref())?,
        Command::PutImage { name, digest, url } => put(cx, Shelf::Images, name, digest, url.as_ref())?,
        Command::RemoveIso { name, .. } => remove_iso(cx, name)?,
        Command::PruneImages { all } => prune(cx, *all, report),
        Command::Workspace(..) => unreachable!("a workspace's task is not for the catalogue"),
    };
    if !(parts.before.is_empty() && parts.changes.is_empty() && parts.after.is_empty()) {
        report.admissions.push(snapshot::for_admit(cx, None, &parts));
    }
    match &cx.request.command {
        Command::PutIso { name, digest, .. } => {
            change_users(cx, name, Some(cx.site.iso_file(digest)), report, &mut parts)
        }
        Command::RemoveIso { name, .. } => change_users(cx, name, None, report, &mut parts),
        _ => {}
    }
    Ok(parts)
}

fn put(cx: &Context, shelf: Shelf, name: &Name, digest: &Digest, url: Option<&Url>) -> Result<Parts, Problem> {
    let mut parts = Parts::default();
    let source = url.map_or("upload".to_owned(), Url::public);
    if !cx.world.stored.contains_key(&(shelf, digest.clone())) {
        // A client does not upload for a dry run.
        if url.is_none() && !cx.world.uploaded && !cx.preview {
            return Err(Problem::invalid(format!(
                "no upload has the SHA-256 {digest}; upload the file, or give a URL"
            )));
        }
        let action = FileAction::Store {
            shelf,
            digest: digest.clone(),
            source: url.cloned().map_or(Source::Upload, Source::Url),
        };
        let summary = url.map_or(format!("store the uploaded {shelf}"), |url| {
            format!("download {}", url.public())
        });
        parts
            .before
            .push(Step::new(Disruption::None, summary, action).undone_by(Action::Unstore(shelf, digest.clone())));
    }
    let old = cx.world.entry(shelf, name);
    if old.is_none_or(|old| old.digest != *digest) {
        parts.changes.push(Change::List(Entry {
            shelf,
            name: name.clone(),
            digest: digest.clone(),
            source,
            created: cx.now,
        }));
        parts
            .after
            .extend(old.filter(|_| shelf == Shelf::Isos).map(unstore_iso));
    }
    Ok(parts)
}

fn unstore_iso(entry: &Entry) -> Step {
    let summary = format!(
        "remove the old file ({}) once nothing refers to it",
        entry.digest.short()
    );
    Step::new(
        Disruption::None,
        summary,
        Action::Unstore(Shelf::Isos, entry.digest.clone()),
    )
}

fn remove_iso(cx: &Context, name: &Name) -> Result<Parts, Problem> {
    let Some(entry) = cx.world.entry(Shelf::Isos, name) else {
        let names = cx
            .world
            .catalogue
            .iter()
            .filter(|entry| entry.shelf == Shelf::Isos)
            .map(|entry| &*entry.name);
        let hint = text::nearest(name, names)
            .map(|nearest| format!("; did you mean `{nearest}`?"))
            .unwrap_or_default();
        return Err(Problem::new(
            Reason::NotFound,
            format!("the catalogue has no ISO `{name}`{hint}"),
        ));
    };
    Ok(Parts {
        changes: vec![Change::Unlist(Shelf::Isos, name.clone())],
        after: vec![unstore_iso(entry)],
        ..Parts::default()
    })
}

fn change_users(cx: &Context, iso: &Name, file: Option<HostPath>, report: &mut Report, parts: &mut Parts) {
    for seen in &cx.world.workspaces {
        let own = draft::run(cx, seen, report, |report| {
            if seen.domain.is_none() {
                // Start loads the drives from the record when it defines the domain again.
                let Some(record) = seen.record.clone().filter(|_| file.is_none()) else {
                    return Ok(Parts::default());
                };
                let mut draft = Draft::without_domain(cx, seen, report, record)?;
                draft.forget_iso(iso)?;
                return Ok(draft.finish_record());
            }
            let mut draft = Draft::open(cx, seen, report, false)?;
            draft.save_iso_drives()?;
            draft.change_drives(
                &draft.record.drives_with(iso),
                Some(iso).filter(|_| file.is_some()),
                file.as_ref(),
            )?;
            draft.finish()
        });
        parts.before.extend(own.before);
        parts.changes.extend(own.changes);
        parts.after.extend(own.after);
    }
}

fn prune(cx: &Context, all: bool, report: &mut Report) -> Parts {
    for claim in cx
        .world
        .inventory
        .claims()
        .filter(|claim| claim.link.resolved.is_none())
    {
        let (path, owner) = (&claim.link.path, &claim.owner);
        report.warn(format!(
            "every image is kept: {path} of the domain `{owner}` cannot be inspected, and may be built on one"
        ));
    }
    let mut parts = Parts::default();
    let mut needed: BTreeSet<&Digest> = cx.world.images_in_use.iter().collect();
    for entry in cx.world.catalogue.iter().filter(|entry| entry.shelf == Shelf::Images) {
        if all && !cx.world.images_in_use.contains(&entry.digest) {
            parts.changes.push(Change::Unlist(Shelf::Images, entry.name.clone()));
        } else {
            needed.insert(&entry.digest);
        }
    }
    for (_, digest) in cx
        .world
        .stored
        .keys()
        .filter(|(shelf, digest)| *shelf == Shelf::Images && !needed.contains(digest))
    {
        let summary = format!("remove the image {}", digest.short());
        parts.after.push(Step::new(
            Disruption::None,
            summary,
            Action::Unstore(Shelf::Images, digest.clone()),
        ));
    }
    parts
}
