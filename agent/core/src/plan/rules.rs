//! The host rules about paths and sharing. No plugin and no flag loosens them.

use std::collections::BTreeSet;

use crate::names::HostPath;
use crate::observed::{Claim, File, HostConfig, Inventory, Link};
use crate::problem::{Problem, SubjectKind};
use crate::record::Record;

fn resolved<'a>(link: &'a Link, file: &File) -> Result<&'a HostPath, Problem> {
    link.resolved.as_ref().ok_or_else(|| {
        let why = file.facts.problem.as_deref().unwrap_or("it cannot be followed");
        Problem::host_rule(format!("it is not known where {} leads: {why}", link.path))
    })
}

/// A path from a client, with its backing and data files, lies in an allowed place and is none of Hostler's own.
pub fn check_client_path(host: &HostConfig, inventory: &Inventory, file: &File) -> Result<(), Problem> {
    for (index, link) in [&file.link].into_iter().chain(&file.chain).enumerate() {
        let real = resolved(link, file)?;
        let subject = match (index, *real == link.path) {
            (0, true) => link.path.to_string(),
            (0, false) => format!("{}, which leads to {real},", link.path),
            _ => format!("{real}, which {} depends on,", file.link.path),
        };
        let refuse =
            |why: String| Err(Problem::host_rule(format!("{subject} {why}")).about(SubjectKind::Path, &file.link.path));
        if real.is_under(&host.state_dir) {
            return refuse("is part of the agent's own state".to_owned());
        }
        // The node of a logical volume or a ZFS volume has a number for a name, so its link counts too.
        let device_link = file.device_link.as_ref().filter(|_| index == 0);
        let is_allowed = |path: &HostPath| host.allowed_paths.iter().any(|allowed| path.is_under(allowed));
        if !is_allowed(real) && !device_link.is_some_and(is_allowed) {
            let allowed: Vec<&str> = host.allowed_paths.iter().map(|path| &**path).collect();
            return refuse(format!(
                "is not under storage.allowed_paths ({}); move it or allow its folder",
                allowed.join(", ")
            ));
        }
        let in_folder = inventory
            .folders()
            .find(|(_, folder)| real.is_under(folder))
            .map(|(owner, _)| &**owner);
        let private = inventory
            .claims()
            .find(|claim| claim.private && claim.link.is_same(link));
        if let Some(owner) = in_folder.or(private.map(|claim| &*claim.owner)) {
            return refuse(format!("belongs to the workspace `{owner}`"));
        }
    }
    Ok(())
}

/// The disks that workspaces other than `own` may write to. Other domains' disks are the administrator's to hand out.
fn others_writable_disks<'a>(inventory: &'a Inventory, own: &'a str) -> impl Iterator<Item = &'a Claim> {
    let workspaces: BTreeSet<&str> = inventory.folders().map(|(name, _)| &**name).collect();
    let others = inventory.claims().filter(move |claim| *claim.owner != *own);
    others.filter(move |claim| claim.writable && workspaces.contains(&*claim.owner))
}

/// A file whose bytes a guest gets, as its image or its kernel, is also no disk of another workspace.
pub fn check_source_file(host: &HostConfig, inventory: &Inventory, own: &str, file: &File) -> Result<(), Problem> {
    check_client_path(host, inventory, file)?;
    let is_read = |claim: &&Claim| {
        [&file.link]
            .into_iter()
            .chain(&file.chain)
            .any(|link| claim.link.is_same(link))
    };
    let Some(claim) = others_writable_disks(inventory, own).find(is_read) else {
        return Ok(());
    };
    let (path, owner) = (&file.link.path, &claim.owner);
    let message = format!("{path} is, or is built on, a disk that the workspace `{owner}` writes to");
    Err(Problem::host_rule(message).about(SubjectKind::Path, path))
}

/// A shared folder also contains nothing of Hostler's: a guest could otherwise rewrite it.
pub fn check_share(host: &HostConfig, inventory: &Inventory, own: &Record, share: &File) -> Result<(), Problem> {
    check_client_path(host, inventory, share)?;
    let real = resolved(&share.link, share)?;
    // A guest could make a link there that leads to any disk of the host.
    if real.as_path().starts_with("/dev") && !real.as_path().starts_with("/dev/shm") {
        let path = &share.link.path;
        let message = format!("the share {path} is among the host's devices; attach a device as a disk instead");
        return Err(Problem::host_rule(message).about(SubjectKind::Path, path));
    }
    let folders = inventory.folders().map(|(owner, folder)| (&**owner, folder));
    let private = inventory.claims().filter(|claim| claim.private);
    let claims = private.chain(others_writable_disks(inventory, &own.name));
    let files = claims.filter_map(|claim| Some((&*claim.owner, claim.link.resolved.as_ref()?)));
    let mut owned = [(&*own.name, &own.folder)].into_iter().chain(folders).chain(files);
    let inside = match owned.find(|(_, path)| path.is_under(real)) {
        _ if host.state_dir.is_under(real) => format!("{}, which is the agent's", host.state_dir),
        Some((owner, path)) => format!("{path} of the workspace `{owner}`"),
        None => return Ok(()),
    };
    let path = &share.link.path;
    let message = format!("the share {path} contains {inside}; share a folder below or beside it");
    Err(Problem::host_rule(message).about(SubjectKind::Path, path))
}

/// A new workspace's folder is not inside another's share.
pub fn check_not_shared(inventory: &Inventory, folder: &HostPath) -> Result<(), Problem> {
    match inventory.shares().find(|(_, share)| folder.is_under(share)) {
        Some((owner, share)) => Err(Problem::host_rule(format!(
            "{folder} is inside {share}, which the workspace `{owner}` shares with its guest"
        ))),
        None => Ok(()),
    }
}

/// The other domains and workspaces that have `link`, each with whether it may write to it.
pub fn other_users<'a>(inventory: &'a Inventory, own: &str, link: &Link) -> Vec<(&'a str, bool)> {
    let claims = inventory
        .claims()
        .filter(|claim| claim.link.is_same(link) && *claim.owner != *own);
    let mut users: Vec<_> = claims.map(|claim| (&*claim.owner, claim.writable)).collect();
    users.sort_by_key(|(owner, writable)| (*owner, !writable));
    users.dedup_by_key(|(owner, _)| *owner);
    users
}

/// A disk that anyone may write to has one user, and nobody writes to what another's disk is built on.
pub fn check_one_user(inventory: &Inventory, own: &str, file: &File, writable: bool) -> Result<(), Problem> {
    for (link, writable) in [(&file.link, writable)]
        .into_iter()
        .chain(file.chain.iter().map(|link| (link, false)))
    {
        if let Some((other, _)) = other_users(inventory, own, link)
            .into_iter()
            .find(|(_, theirs)| writable || *theirs)
        {
            return Err(Problem::host_rule(format!(
                "{} is also a disk of the domain `{other}`, and a writable disk has one user; detach it there first",
                link.path
            )));
        }
    }
    Ok(())
}
