//! `hostler backup restore`. A dry run comes first, so that nothing is uploaded for a restore that would be refused.

use std::collections::{BTreeMap, BTreeSet};

use hostler_api::v1;
use hostler_core::backup::Manifest;
use hostler_core::effect::EffectKind;
use hostler_core::names::Digest;

use super::folder::{Contents, Folder, Sharing, StoredBackup};
use super::interruption::until_interrupted;
use crate::args::{ChangeFlags, Globals, RestoreBackup};
use crate::failure::{Exit, Failure};
use crate::input::spec;
use crate::output;
use crate::{change, connect, upload};

pub async fn run(args: &RestoreBackup, globals: &Globals) -> Result<(), Failure> {
    let folder = Folder::open(&args.dir, Sharing::Shared)?;
    let contents = folder.contents()?;
    let manifest = choose(&contents, args)?;
    for file in manifest.files() {
        let lacking = |why| Failure::usage(format!("the backup `{}` is damaged: {why}", manifest.id));
        folder.check_length(file).map_err(lacking)?;
    }
    let request = v1::RestoreBackupRequest {
        name: args.name.to_string(),
        manifest_json: manifest.to_json(),
        spec: args.spec.as_deref().map(spec::load).transpose()?,
        ..Default::default()
    };

    output::hint(&format!(
        "restoring the backup {} of `{}`",
        manifest.id, manifest.workspace
    ));
    if !args.change.dry_run && !is_a_repeat(&args.change, globals).await? {
        let flags = ChangeFlags {
            dry_run: true,
            expect_plan: args.change.expect_plan.clone(),
            max_disruption: args.change.max_disruption,
            overrides: args.change.overrides.clone(),
            reason: args.change.reason.clone(),
            ..ChangeFlags::default()
        };
        let plan = change::perform(request.clone().into(), &flags, globals).await?;
        if let Some(refusal) = Failure::of_operation(&plan) {
            return if globals.json {
                change::report(&plan, globals)
            } else {
                Err(refusal)
            };
        }
        for digest in files_to_send(manifest, &plan) {
            until_interrupted(upload::send_known(&folder.file(digest), digest, globals)).await?;
        }
    }
    change::submit(request.into(), &args.change, globals).await
}

fn choose<'a>(contents: &'a Contents, args: &RestoreBackup) -> Result<&'a Manifest, Failure> {
    if let Some(id) = &args.backup {
        return contents.find(id);
    }
    if let Some((_, problem)) = contents.unreadable.first() {
        return Err(Failure::usage(format!(
            "{problem}; it may be the newest, so choose a backup with --backup"
        )));
    }

    // The backups are in order, so each workspace ends up with its newest.
    let mut newest = BTreeMap::new();
    for StoredBackup { manifest, .. } in &contents.backups {
        newest.insert((&manifest.workspace, &manifest.uuid), manifest);
    }
    let mut candidates: Vec<&Manifest> = newest.into_values().collect();
    if candidates.iter().any(|manifest| manifest.workspace == args.name) {
        candidates.retain(|manifest| manifest.workspace == args.name);
    }
    let dir = args.dir.display();
    match candidates[..] {
        [only] => Ok(only),
        [] => Err(Failure::new(Exit::NotFound, format!("{dir} has no backup"))),
        _ => {
            let words =
                |manifest: &&Manifest| format!("{} of `{}` ({})", manifest.id, manifest.workspace, manifest.uuid);
            let listed: Vec<String> = candidates.iter().map(words).collect();
            Err(Failure::usage(format!(
                "{dir} has backups of several workspaces, of which the newest are {}; choose one with --backup",
                listed.join(", ")
            )))
        }
    }
}

/// Whether the agent has an operation with the command's request id.
async fn is_a_repeat(flags: &ChangeFlags, globals: &Globals) -> Result<bool, Failure> {
    let Some(id) = flags.chosen_request_id() else {
        return Ok(false);
    };
    let request = v1::GetOperationRequest {
        id: id.to_owned(),
        include_snapshots: false,
    };
    Ok(connect::connect(globals).await?.get_operation(request).await.is_ok())
}

/// All of them, but for a base image that the host has.
fn files_to_send<'a>(manifest: &'a Manifest, plan: &v1::Operation) -> BTreeSet<&'a Digest> {
    let stores_base = plan
        .effects
        .iter()
        .any(|effect| effect.kind == EffectKind::Store.as_str());
    let base = manifest.root.base.as_ref().map(|base| &base.file);
    let wanted = manifest.files().filter(|file| stores_base || Some(*file) != base);
    wanted.filter_map(|file| file.sha256.as_ref()).collect()
}
